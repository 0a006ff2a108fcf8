// Package sequences tests that shards never issue the same key, and that a tenant's own numbers go on after a cutover.
package sequences

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// start has the tables on s0 and s1, the rows on s0, and bucket 9 on s1.
func start(t *testing.T, config, tables, rows string, initFlags ...string) (c *pgtest.Cluster, s0, s1 *pgtest.DB) {
	t.Helper()
	c = pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "max_pause = \"60s\"\n" + config})
	c.ExecAll(tables)
	c.DB("s0").Exec(rows)
	c.Must(append([]string{"init"}, initFlags...)...)
	c.Must("assign", "9", "s1")
	return c, c.DB("s0"), c.DB("s1")
}

// refused returns the errors of a check that must have some.
func refused(c *pgtest.Cluster, bucket, to string) (errors []pgtest.Finding) {
	var report struct{ Findings []pgtest.Finding }
	c.Run("check", bucket, "--to", to, "--json").Expect(refusal.Refused).JSON(&report)
	for _, f := range report.Findings {
		if f.Level == "error" {
			errors = append(errors, f)
		}
	}
	return errors
}

// follow pastes each remedy into a shell or into psql, and returns what the commands said.
func follow(c *pgtest.Cluster, errors []pgtest.Finding) (said string) {
	for _, f := range errors {
		line, _, _ := strings.Cut(f.Remedy, "\n")
		if command, ok := strings.CutPrefix(line, "bucketshift "); ok {
			said += c.Must(strings.Fields(command)...).Stderr
		} else {
			shard, statements, _ := strings.Cut(strings.TrimPrefix(line, "on "), ": ")
			c.DB(shard).Exec(statements)
		}
	}
	return said
}

const (
	orders    = "CREATE TABLE orders (id bigserial PRIMARY KEY, bucket int NOT NULL);"
	allStates = "SELECT sequencename, last_value, increment_by FROM pg_sequences WHERE schemaname = 'public' ORDER BY 1"
)

func TestOnlySequencesOfKeysWithoutTheBucketMustBeApart(t *testing.T) {
	t.Parallel()
	c, s0, s1 := start(t, "[tables.lines]\nfollows = \"orders\"\n[tables.users]\nshared = true\n[tables.logs]\nignore = true\n", orders+`
		CREATE SEQUENCE in_text; CREATE SEQUENCE drawn_by_hand; CREATE SEQUENCE wheel MAXVALUE 99 CYCLE;
		CREATE TABLE lines (id int GENERATED ALWAYS AS IDENTITY (INCREMENT -1) PRIMARY KEY, order_id bigint NOT NULL REFERENCES orders);
		CREATE TABLE users (id serial PRIMARY KEY);
		CREATE TABLE logs (id serial PRIMARY KEY);
		CREATE TABLE tickets (id bigint PRIMARY KEY, bucket int NOT NULL);
		CREATE TABLE kinds (bucket int, own serial, nowhere serial, included serial, partial serial, computed serial, deferred serial, input serial,
		  code text UNIQUE DEFAULT 'K' || nextval('in_text'), output bigint GENERATED ALWAYS AS (input * 2) STORED UNIQUE,
		  turn int DEFAULT nextval('wheel'), day date, UNIQUE (day, turn), PRIMARY KEY (bucket, own), UNIQUE (deferred) DEFERRABLE);
		CREATE UNIQUE INDEX ON kinds (included) INCLUDE (bucket);
		CREATE UNIQUE INDEX ON kinds (partial) WHERE bucket > 0;
		CREATE UNIQUE INDEX ON kinds (abs(computed));`,
		"INSERT INTO orders (bucket) VALUES (1); INSERT INTO lines (order_id) VALUES (1); INSERT INTO kinds (bucket) VALUES (1)")
	apart := []string{
		"drawn_by_hand", "in_text", "kinds_computed_seq", "kinds_deferred_seq", "kinds_included_seq", "kinds_input_seq", "kinds_partial_seq",
		"lines_id_seq", "orders_id_seq", "users_id_seq", "wheel",
	}
	before := s1.Value(allStates)
	c.Run("move", "1", "--to", "s1").Expect(refusal.Refused, append(apart, "sequences overlap")...)
	s1.Want(allStates, before)

	said := follow(c, refused(c, "1", "s1"))
	for _, shard := range []string{"s0", "s1"} {
		c.DB(shard).Want("SELECT sequencename FROM pg_sequences WHERE abs(increment_by) = 16 ORDER BY 1", strings.Join(apart, "\n"))
		for _, name := range apart {
			if !strings.Contains(said, shard+": ALTER SEQUENCE public."+name) {
				t.Errorf("init does not say that it altered %s on %s:\n%s", name, shard, said)
			}
		}
	}
	if again := c.Must("init", "--interleave-sequences", "16").Stderr; strings.Contains(again, "ALTER SEQUENCE") {
		t.Errorf("a second init alters more:\n%s", again)
	}
	// They stay apart when they begin again.
	const laps = "SELECT DISTINCT nextval('wheel') % 16 FROM generate_series(1, 50)"
	if ours, theirs := s0.Query(laps), s1.Query(laps); len(ours) != 1 || len(theirs) != 1 || ours[0] == theirs[0] {
		t.Errorf("the remainders of a sequence that cycles are %v and %v", ours, theirs)
	}
	s0.Exec("SELECT bucketshift.enter('1'); INSERT INTO lines (order_id) SELECT 1 FROM generate_series(1, 100)")
	c.Move("1", "s1")
	s1.Want("SELECT min(id) - nextval('lines_id_seq') <@ int8range(1, 17) FROM lines", "t")
	s1.Want("SELECT nextval('kinds_own_seq'), nextval('kinds_nowhere_seq'), nextval('logs_id_seq')", "2|2|1")
}

func TestTenantsOwnNumbersGoOnWithoutAGap(t *testing.T) {
	t.Parallel()
	c, s0, s1 := start(t, "", `
		CREATE SEQUENCE invoice_no; CREATE SEQUENCE far;
		CREATE TABLE invoices (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), bucket int NOT NULL,
		  number text DEFAULT lpad(nextval('invoice_no')::text, 6, '0'), UNIQUE (bucket, number))`,
		"INSERT INTO invoices (bucket) SELECT 1 FROM generate_series(1, 50); SELECT setval('far', 7000000)")
	s1.Exec("SELECT bucketshift.enter('9'); INSERT INTO invoices (bucket) VALUES (9)")
	before := s1.Value(allStates)
	held := c.Hold("1", "s1")
	c.Must("cancel", "1")
	held.Wait()
	s1.Want(allStates, before)

	c.Move("1", "s1")
	const next = "SELECT bucketshift.enter('1'); INSERT INTO invoices (bucket) VALUES (1);"
	s1.Exec(next)
	s1.Want("SELECT max(number), nextval('far') FROM invoices WHERE bucket = 1", "000051|7000001")
	c.Must("rollback", "1")
	s0.Exec(next)
	s0.Want("SELECT max(number), count(*) FROM invoices WHERE bucket = 1", "000052|52")
}

func TestIDsRiseThroughOppositeMovesAndRollbacks(t *testing.T) {
	t.Parallel()
	c, s0, s1 := start(t, "", "CREATE TABLE orders (id bigserial PRIMARY KEY, bucket int NOT NULL, at timestamptz DEFAULT clock_timestamp())",
		"INSERT INTO orders (bucket) VALUES (1)", "--interleave-sequences", "4")
	write := func(db *pgtest.DB, bucket string, rows int) {
		db.Exec("INSERT INTO orders (bucket) SELECT $1::text::int FROM bucketshift.enter($1), generate_series(1, $2::int)", bucket, rows)
	}
	there, back := c.Hold("1", "s1"), c.Hold("9", "s0")
	write(s0, "1", 300)
	write(s1, "9", 20)
	c.Must("cutover", "1")
	s1.Want("SELECT nextval('orders_id_seq') - max(id) <@ int8range(1, 5) FROM orders", "t")
	write(s1, "9", 20)
	c.Must("cutover", "9")
	there.Wait().Expect(refusal.Done)
	back.Wait().Expect(refusal.Done)
	write(s1, "1", 50)
	write(s0, "9", 50)
	c.Must("rollback", "1")
	c.Must("rollback", "9")
	write(s0, "1", 5)
	write(s1, "9", 5)
	const rising = "SELECT count(*), bool_and(id > previous) FROM (SELECT id, lag(id) OVER (ORDER BY at, id) AS previous FROM orders WHERE bucket = "
	s0.Want(rising+"1) o", "356|t")
	s1.Want(rising+"9) o", "95|t")
}

func TestBlocksOfIDsKeepTheirStepAndNeverOverlap(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "max_pause = \"60s\"\n"})
	// The remainders differ from those of a fresh copy, which keeps single values apart and not blocks.
	c.DB("s0").Exec(orders + `
		ALTER SEQUENCE orders_id_seq INCREMENT 50; CREATE SEQUENCE tickets_seq INCREMENT 50;
		CREATE TABLE tickets (id int PRIMARY KEY, bucket int NOT NULL);
		INSERT INTO orders SELECT g, 1 FROM generate_series(1, 137) g; INSERT INTO tickets SELECT * FROM orders;
		SELECT setval('orders_id_seq', 137), setval('tickets_seq', 137)`)
	c.Must("init", "--copy-schema")
	errors := refused(c, "1", "s1")
	if len(errors) != 2 {
		t.Errorf("want an error for each sequence: %v", errors)
	}
	follow(c, errors)
	c.Move("1", "s1")

	// A shard that joins later has a copy of another's range.
	s2 := pgtest.NewDB(t)
	c.AddShard("s2", s2)
	c.Must("init", "--copy-schema")
	follow(c, refused(c, "1", "s2"))
	c.Move("1", "s2")
	for _, db := range []*pgtest.DB{c.DB("s0"), c.DB("s1"), s2} {
		db.Want("SELECT DISTINCT increment_by FROM pg_sequences WHERE schemaname = 'public'", "50")
		db.Want("SELECT max_value < 2 ^ 53 FROM pg_sequences WHERE sequencename = 'orders_id_seq'", "t")
		// All of each shard's blocks fit into one table, whether they lie before their values or after them.
		for table, sequence := range map[string]string{"orders": "orders_id_seq", "tickets": "tickets_seq"} {
			first, last, _ := strings.Cut(db.Value("SELECT min(v), max(v) FROM (SELECT nextval($1) AS v FROM generate_series(1, 5)) drawn", sequence), "|")
			s2.Exec("INSERT INTO " + table + " SELECT g, 1 FROM generate_series(" + first + " - 49, " + last + " + 49) g")
		}
	}
}

func TestNumbersThatCouldRepeatAreRefusedUntilTheRemedy(t *testing.T) {
	t.Parallel()
	c, _, s1 := start(t, "", orders+"CREATE TABLE notes (bucket int, cached serial, short serial, PRIMARY KEY (bucket, cached), UNIQUE (bucket, short))", `
		INSERT INTO notes (bucket) SELECT 1 FROM generate_series(1, 30); INSERT INTO orders (bucket) SELECT 1 FROM generate_series(1, 30);
		ALTER SEQUENCE orders_id_seq INCREMENT 2 RESTART 31`)
	// Interleaved by hand, but from below: s0 has the even ids up to 30.
	s1.Exec("ALTER SEQUENCE notes_cached_seq CACHE 20; ALTER SEQUENCE notes_short_seq MAXVALUE 20; ALTER SEQUENCE orders_id_seq INCREMENT 2 RESTART 2")
	session := s1.Connect()
	draw := func() (n int) {
		if err := session.QueryRow(t.Context(), "SELECT nextval('notes_cached_seq')").Scan(&n); err != nil {
			t.Fatal(err)
		}
		return n
	}
	draw()
	c.Run("move", "1", "--to", "s1").Expect(refusal.Refused, "cache values of sequence public.notes_cached_seq",
		"public.notes_short_seq on s1 cannot be advanced", "public.orders_id_seq would issue 2, which s0 has already")
	follow(c, refused(c, "1", "s1"))
	c.Move("1", "s1")
	if n := draw(); n != 31 {
		t.Errorf("a session that had values cached draws %d", n)
	}
	s1.Want("SELECT nextval('notes_short_seq'), nextval('orders_id_seq') > 30", "31|t")
}

func TestTableThatGetsASerialKeyInMidMoveWaitsForInterleaving(t *testing.T) {
	t.Parallel()
	c, s0, s1 := start(t, "", orders, "INSERT INTO orders (bucket) VALUES (1)", "--interleave-sequences", "4")
	move := c.Hold("1", "s1")
	c.ExecAll("CREATE TABLE refunds (id serial PRIMARY KEY, bucket int NOT NULL)")
	s0.Exec("SELECT bucketshift.enter('1'); INSERT INTO refunds (bucket) SELECT 1 FROM generate_series(1, 10)")
	cutover := c.Start([]string{"cutover", "1"})
	pgtest.Eventually(t, "status to name the remedy", func() bool {
		return strings.Contains(c.Must("status", "1").Stdout, "init --interleave-sequences 4")
	})
	s1.Want("SELECT count(*) FROM refunds", "0")
	c.Must("init", "--interleave-sequences", "4")
	cutover.Wait().Expect(refusal.Done)
	move.Wait().Expect(refusal.Done)
	s1.Want("SELECT count(*), nextval('refunds_id_seq') > max(id) FROM refunds", "10|t")
}

func TestSequenceThatTheRoleMayNotAdvanceIsRefused(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "max_pause = \"60s\"\n"})
	c.ExecAll(`CREATE ROLE mover LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO mover; GRANT SET ON PARAMETER session_replication_role TO mover;
		CREATE TABLE notes (bucket int, n int, PRIMARY KEY (bucket, n)); ALTER TABLE notes OWNER TO mover; CREATE SEQUENCE note_no`)
	c.DB("s0").Exec("INSERT INTO notes SELECT 1, nextval('note_no') FROM generate_series(1, 5)")
	c.ConnectAs("mover")
	c.Must("init")
	follow(c, refused(c, "1", "s1"))
	c.Move("1", "s1")
	c.DB("s1").Want("SELECT nextval('note_no')", "6")
}

func TestSequencesThatAreApartAlreadyStayAsTheyAre(t *testing.T) {
	t.Parallel()
	c, s0, s1 := start(t, "", orders+`
		CREATE TABLE odd (id serial PRIMARY KEY, bucket int NOT NULL); ALTER SEQUENCE odd_id_seq INCREMENT 2;
		CREATE SEQUENCE earlier INCREMENT 8; CREATE TABLE tickets (id bigint PRIMARY KEY, bucket int NOT NULL)`, `
		ALTER SEQUENCE orders_id_seq MAXVALUE 999; INSERT INTO orders (bucket) VALUES (1); INSERT INTO odd (bucket) VALUES (1);
		ALTER SEQUENCE earlier RESTART 1001`)
	// The last is as earlier releases have interleaved it, without a record.
	s1.Exec("ALTER SEQUENCE orders_id_seq RESTART 1000; ALTER SEQUENCE odd_id_seq RESTART 2; ALTER SEQUENCE earlier RESTART 1002")
	c.Run("check").Expect(refusal.Refused, "sequences overlap (public.earlier)")
	if said := c.Must("init", "--interleave-sequences", "8").Stderr; strings.Contains(said, "ALTER SEQUENCE") {
		t.Errorf("init says:\n%s", said)
	}
	c.Move("1", "s1")
	const next = "SELECT nextval('orders_id_seq'), nextval('odd_id_seq'), nextval('earlier')"
	s1.Want(next, "1000|2|1002")
	c.Must("rollback", "1")
	s0.Want(next, "2|3|1009")
}

func TestTheRemedyForATakenKeyKeepsTheRoomThatInitLeft(t *testing.T) {
	t.Parallel()
	c, _, s1 := start(t, "", orders, "INSERT INTO orders (bucket) VALUES (1)", "--interleave-sequences", "32")
	s1.Exec("INSERT INTO orders VALUES (1, 9)")
	c.Run("check", "1", "--to", "s1").Expect(refusal.Refused, "is taken on s1", "--interleave-sequences 32 keeps new ids apart")
}
