package apps

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var toS1 = []string{"42", "--to", "s1"}

func TestCheckListsEveryFaultOfTheTablesAtOnce(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`
		CREATE TABLE keyless (bucket integer);
		CREATE UNLOGGED TABLE scratch (bucket integer PRIMARY KEY);
		CREATE TABLE receipts (id bigint PRIMARY KEY, order_id bigint REFERENCES orders);
		CREATE TABLE currencies (code text PRIMARY KEY);
		CREATE TABLE prices (bucket integer PRIMARY KEY, amount numeric(10, 4));
		CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
		CREATE TRIGGER ordinary AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION nothing()`)
	s0.Exec(`CREATE TABLE recent (bucket integer PRIMARY KEY); ALTER TABLE orders ADD extra text`)
	s1.Exec(`
		ALTER TABLE prices ALTER amount TYPE numeric(10, 2);
		CREATE TRIGGER stamp BEFORE UPDATE ON events_low FOR EACH ROW EXECUTE FUNCTION nothing();
		ALTER TABLE events_low ENABLE ALWAYS TRIGGER stamp;
		CREATE RULE swallow AS ON DELETE TO marks DO INSTEAD NOTHING;
		ALTER TABLE marks ENABLE REPLICA RULE swallow`)
	for _, args := range [][]string{toS1, nil} {
		report := check(c, args...)
		report.one(t, "error", "s0", "keyless has no primary key")
		report.one(t, "error", "s0", "scratch is unlogged")
		report.one(t, "error", "s1", "table public.recent")
		report.one(t, "error", "s1", "extra")
		report.one(t, "error", "s1", "numeric(10,2)")
		report.one(t, "error", "s1", "trigger stamp")
		report.one(t, "error", "s1", "rule swallow")
		report.one(t, "info", "s0", "would stay behind: public.currencies")
		report.about("ordinary").none(t)
	}
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "keyless", "scratch", "receipts", "recent", "stamp")
	s0.Want(`SELECT state FROM bucketshift.guard WHERE bucket = '42'`, "ACTIVE")
	c.AssertNoLeftovers()

	report := check(c, toS1...)
	report.about("would fire").paste(c)
	_, rule, _ := strings.Cut(report.one(t, "error", "s0", "receipts has no bucket column").Remedy, "\n")
	c.Configure(shopRules + rule)
	report = check(c, toS1...)
	report.about("would fire").none(t)
	report.at("error").about("receipts").none(t)
}

func TestCheckWarningsEndWithTheirRemedies(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	s0.Exec(`DROP INDEX orders_bucket_idx, marks_line_id_idx; ANALYZE`)
	report := check(c, toS1...)
	report.at("error").none(t)
	report.one(t, "info", "s0", "to copy: about 80 rows")
	findings{report.one(t, "warning", "s0", "max_slot_wal_keep_size"), report.one(t, "warning", "s0", "public.orders, public.marks")}.paste(c)
	c.Must(strings.Fields(report.one(t, "warning", "s0", "enforce is off").Remedy)[1:]...)
	check(c, toS1...).at("warning").none(t)
}

func TestCheckPrefersAParentThatEveryRowHas(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.ExecAll(`CREATE TABLE refunds (id bigint PRIMARY KEY, line_id bigint REFERENCES lines, order_id bigint NOT NULL REFERENCES orders)`)
	_, rule, _ := strings.Cut(check(c, toS1...).one(t, "error", "s0", "refunds has no bucket column, and refers to public.orders").Remedy, "\n")
	c.Configure(shopRules + rule)
	check(c, toS1...).about("can be NULL").none(t)

	c.Configure(shopRules + "[tables.refunds]\nfollows = \"lines\"")
	if remedy := check(c, toS1...).one(t, "warning", "s0", "refunds follows public.lines by a key that can be NULL").Remedy; !strings.Contains(remedy, "follow public.orders instead") {
		t.Errorf("the remedy is %q", remedy)
	}
}

func TestCheckServerSettings(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	s0.Restart(localpg.Settings{"wal_level": "replica", "max_replication_slots": "1", "max_wal_senders": "0"})
	s0.Exec(`SELECT pg_create_physical_replication_slot('taken')`)
	report := check(c, toS1...)
	findings{
		report.one(t, "error", "s0", "wal_level is replica"),
		report.one(t, "error", "s0", "no replication slot is free"),
		report.one(t, "error", "s0", "no WAL sender is free"),
	}.paste(c)
	s0.Restart()
	check(c, toS1...).at("error").none(t)
}

func TestCheckNamesOpenTransactions(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0")
	s0 := c.DB("s0")
	s0.Restart(localpg.Settings{"max_prepared_transactions": "1"})
	c.Must("init")
	s0.Exec(`BEGIN; UPDATE orders SET note = 'prepared' WHERE id = 701; PREPARE TRANSACTION 'forgotten'`)
	s0.Session(`BEGIN; UPDATE orders SET note = 'open' WHERE id = 702`)
	pgtest.Eventually(t, "the transaction to grow old", func() bool {
		return s0.Value(`SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '5 s'`) == "1"
	})
	report := check(c)
	report.one(t, "warning", "s0", "prepared transaction 'forgotten'")
	findings{report.one(t, "warning", "s0", "writing transaction open")}.paste(c)
	s0.Exec(`ROLLBACK PREPARED 'forgotten'`)
	pgtest.Eventually(t, "the warnings to end", func() bool { return len(check(c).about("transaction")) == 0 })
}

func TestWrongURLsAreFound(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	c.DB("s1").Exec(shopTables)
	c.SetURL("s1", c.DB("s0").URL+"&connect_timeout=60")
	c.Run("init").Expect(refusal.Usage, "s0 and s1 are the same database")
	c.SetURL("s1", c.DB("s1").URL)
	c.Must("init")
	c.Must("assign", "9", "s1")

	c.SetURL("s1", c.DB("s0").URL+"&connect_timeout=60")
	check(c, toS1...).one(t, "error", "s1", "leads to the database that was set up as s0")

	standby := c.DB("s1").Standby("copy")
	standby.Exec(`SELECT bucketshift.enter_read('9')`)
	c.SetURL("s1", standby.URL)
	check(c, toS1...).one(t, "error", "s1", "is a standby")
	c.Run("init").Expect(refusal.Refused, "s1 is a standby")
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "s1 is a standby")
}

func TestCheckComparesEncodings(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	c.DB("s1").Exec(`CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0`)
	c.SetURL("s1", c.DB("s1").Server.URL("latin"))
	c.Init("--copy-schema")
	check(c, toS1...).one(t, "error", "s1", "LATIN1 on s1")
}

// as is the URL of a database for another role.
func as(db *pgtest.DB, role string) string { return db.URL + "&user=" + role }

func TestPrintedGrantsSuffice(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	c.DB("s1").Exec(shopTables)
	c.ExecAll(`
		CREATE ROLE "The Mover" LOGIN; CREATE ROLE owner;
		REVOKE ALL ON DATABASE app FROM PUBLIC; GRANT CONNECT ON DATABASE app TO "The Mover";
		CREATE SCHEMA people; CREATE SCHEMA kinds; CREATE SCHEMA counters;
		CREATE TYPE kinds.mood AS ENUM ('glad');
		CREATE SEQUENCE counters.tickets;
		CREATE TABLE people.users (id serial PRIMARY KEY);
		ALTER TABLE orders ADD user_id integer REFERENCES people.users, ADD mood kinds.mood DEFAULT 'glad',
		  ADD ticket bigint DEFAULT nextval('counters.tickets'), OWNER TO owner, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		ALTER TABLE lines OWNER TO owner`)
	c.DB("s0").Exec(`INSERT INTO people.users DEFAULT VALUES; UPDATE orders SET user_id = 1`)
	for _, sequence := range []string{"orders_id_seq", "lines_id_seq", "people.users_id_seq"} {
		c.DB("s0").Exec("ALTER SEQUENCE " + sequence + " MAXVALUE 9999")
		c.DB("s1").Exec("ALTER SEQUENCE " + sequence + " RESTART 10000")
	}
	c.Configure(patientPause + shopRules + "[tables.\"people.users\"]\nshared = true")
	c.ConnectAs("The%20Mover")
	// One refusal has the statements for both shards. s0 takes them all. s1 takes only what init needs, and the rest from check.
	var refused struct{ Error, Remedy string }
	c.Run("init", "--json").Expect(refusal.Refused, "on s0 and s1").JSON(&refused)
	first, second, _ := strings.Cut(refused.Remedy, "-- on s1\n")
	_, first, _ = strings.Cut(first, "-- on s0\n")
	if !strings.Contains(second, "GRANT CREATE ON DATABASE") || !strings.Contains(second, "REPLICATION") {
		t.Errorf("the remedy is:\n%s", refused.Remedy)
	}
	c.DB("s0").Exec(first)
	c.DB("s1").Exec(`CREATE ROLE rds_replication ROLE "The Mover"; GRANT CREATE ON DATABASE app TO "The Mover";
		GRANT SELECT ON ALL TABLES IN SCHEMA public TO "The Mover"; ALTER TABLE orders DISABLE ROW LEVEL SECURITY`)
	c.Run("init").Expect(refusal.Done, `GRANT rds_replication TO "The Mover"`) // a role of that name alone gives nothing
	c.DB("s1").Exec(`DROP ROLE rds_replication; ALTER TABLE orders ENABLE ROW LEVEL SECURITY`)

	rows := shopRowsOf(c.DB("s0"), 42)
	report := check(c, toS1...)
	report.one(t, "error", "s1", "row-level security of orders")
	report.one(t, "error", "s1", "a rollback would be refused: the role may not stream changes")
	report.one(t, "error", "s1", "does not own")
	report.one(t, "warning", "s0", "cannot see how old")
	report.about("the role").paste(c)
	check(c, toS1...).about("the role").none(t)
	move := c.Hold("42", "s1")
	c.DB("s0").Exec(`SELECT bucketshift.enter('42'); UPDATE orders SET note = note; UPDATE marks SET note = note`)
	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)

	c.Must("enforce", "on")
	c.Must("rollback", "42")
	c.Must("cleanup", "42", "--now")
	if got := shopRowsOf(c.DB("s0"), 42); got != rows {
		t.Errorf("the bucket's rows are now:\n%s", got)
	}
	c.DB("s1").Want(`SELECT count(*), (SELECT count(*) FROM people.users) FROM orders`, "0|1")
}
