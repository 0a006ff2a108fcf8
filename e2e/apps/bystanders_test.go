package apps

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// subscribe makes a subscription that has nothing to copy, and ends it with the test.
func subscribe(t *testing.T, subscriber, publisher *pgtest.DB, publication string) {
	subscriber.Exec(fmt.Sprintf(`CREATE SUBSCRIPTION feed CONNECTION '%s' PUBLICATION %s WITH (copy_data = false)`, publisher.URL, publication))
	t.Cleanup(func() { subscriber.Exec(`DROP SUBSCRIPTION IF EXISTS feed`) })
}

func TestInitSparesSubscribersOfAllTables(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"narrowed", "allowed"} {
		t.Run(way, func(t *testing.T) {
			c := newShop(t, "s0", "s1")
			s0, s1, warehouse := c.DB("s0"), c.DB("s1"), pgtest.NewDB(t)
			s1.Exec(shopTables + `CREATE PUBLICATION everything FOR ALL TABLES`)
			warehouse.Exec(shopTables)
			subscribe(t, warehouse, s1, "everything")

			refused := c.Run("init").Expect(refusal.Refused, "publication everything on s1", "--allow-published")
			s0.Want(`SELECT to_regnamespace('bucketshift')`, "")
			s1.Want(`SELECT to_regnamespace('bucketshift')`, "")
			if way == "narrowed" {
				_, remedy, _ := strings.Cut(refused.String(), "BEGIN;")
				remedy, _, _ = strings.Cut(remedy, "COMMIT;")
				s1.Exec(remedy)
				c.Must("init")
				check(c).about("publication").none(t)
			} else {
				c.Must("init", "--allow-published")
				tables := s1.Tool("", "pg_dump", "--schema-only", "--schema=bucketshift", "--no-owner", "--no-acl", s1.URL)
				warehouse.Tool(tables, "psql", "-X", warehouse.URL)
				c.Run("init").Expect(refusal.Done, "publication everything includes")
				check(c).one(t, "warning", "s1", "publication everything includes")
				c.Run("uninstall").Expect(refusal.Done, "subscribers of publication everything")
			}
			s1.Exec(`INSERT INTO orders VALUES (1, 9, 'later')`)
			pgtest.Eventually(t, "the subscriber to get a later row", func() bool { return warehouse.Value(`SELECT note FROM orders`) == "later" })
		})
	}
}

func TestCheckNamesLogicalReplication(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, upstream := c.DB("s0"), pgtest.NewDB(t)
	upstream.Exec(shopTables + `CREATE PUBLICATION sales FOR TABLE events`)
	subscribe(t, s0, upstream, "sales")
	s0.Exec(`CREATE PUBLICATION ours FOR TABLES IN SCHEMA bucketshift, public`)
	report := check(c, "42", "--to", "s1")
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "subscription feed writes into public.events_low")
	findings{report.one(t, "error", "s0", "subscription feed"), report.one(t, "warning", "s0", "publication ours includes")}.paste(c)
	check(c).about("publication ours").none(t)
	c.Move("42", "s1")
}

func TestBackupsSurviveInit(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}, Config: shopRules})
	s0 := c.DB("s0")
	s0.Exec(`CREATE ROLE boss LOGIN; CREATE ROLE nightly LOGIN; CREATE ROLE auditor; CREATE ROLE clerk; ALTER DATABASE app OWNER TO boss;
		SET ROLE boss;` + shopTables + shopRows + `
		GRANT SELECT ON ALL TABLES IN SCHEMA public TO nightly; GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO nightly;
		GRANT SELECT ON orders TO clerk`)
	c.Must("init")
	s0.Exec(`GRANT SELECT, UPDATE ON bucketshift.guard TO auditor`)
	c.Must("init")
	c.Must("enforce", "on")
	s0.Want(`SELECT has_table_privilege('auditor', 'bucketshift.guard', 'SELECT'), has_table_privilege('auditor', 'bucketshift.guard', 'UPDATE'),
		has_table_privilege('clerk', 'bucketshift.guard', 'SELECT')`, "t|f|f")

	s0.Tool("", "pg_dump", s0.URL+"&user=nightly")
	whole := pgtest.NewDB(t)
	whole.Tool(s0.Tool("", "pg_dump", "-O", "-x", s0.URL+"&user=boss"), "psql", "-X", "-v", "ON_ERROR_STOP=1", whole.URL)
	whole.Want(`SELECT bucketshift.enter('42'), count(*) FROM orders`, "1|40")

	// Without our schema, as the remedy says.
	check(c).one(t, "info", "s0", "pg_dump -N")
	partial := pgtest.NewDB(t)
	partial.Tool(s0.Tool("", "pg_dump", "-O", "-x", "-N", "bucketshift", s0.URL), "psql", "-X", partial.URL)
	c.SetURL("s0", partial.URL)
	c.Must("init")
	c.Must("enforce", "on")
	partial.Want(`SELECT count(*) FROM marks`, "40")
	partial.WantCode(`INSERT INTO orders (bucket) VALUES (5)`, "BS005")
}

func TestSetUpGivesWayToTheApplication(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	for _, step := range []struct{ command, holder, locked string }{
		{"init", `UPDATE bucketshift.route SET epoch = epoch`, "schema bucketshift"},
		{"init --interleave-sequences 4", `SELECT nextval('orders_id_seq')`, "public.orders_id_seq"},
		{"enforce on", `UPDATE orders SET note = 'long' WHERE id = 701`, "public.orders"},
		{"enforce off", `TABLE events_low`, "public.events"},
		{"uninstall", `TABLE bucketshift.guard`, "schema bucketshift"}, // as pg_dump does
	} {
		holder := s0.Session("BEGIN;" + step.holder)
		command := c.Start(strings.Fields(step.command))
		says := fmt.Sprintf("%s, which is in use by pid %d", step.locked, holder.PID())
		pgtest.Eventually(t, step.command+" to say: "+says, func() bool { return command.Exited() || strings.Contains(command.Stderr(), says) })
		// Queued behind a lock that is awaited for good, this would not end before the command had failed.
		s0.Exec(`SELECT bucketshift.enter('42'); INSERT INTO orders (bucket) VALUES (42); TABLE events; TABLE bucketshift.route`)
		holder.Exec("COMMIT")
		command.Wait().Expect(refusal.Done, says)
	}
}

func TestCopySchemaTakesURLsOfPsqlAndNeedsNoProgram(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	const common = "&keepalives=1&keepalives_idle=30&gssencmode=disable&fallback_application_name=x&ssl_min_protocol_version=TLSv1.3&sslpassword=hunter%202"
	c.SetURL("s0", c.DB("s0").URL+common+"&host=localhost&hostaddr=127.0.0.1")
	c.SetURL("s1", c.DB("s1").URL+common)
	c.Start([]string{"init", "--copy-schema", "--interleave-sequences", "4"}, pgtest.Env("PGBIN="+t.TempDir(), "PATH="+t.TempDir())).Wait().Expect(refusal.Done)
	c.DB("s1").Want(`SELECT count(*) FROM orders`, "0")
	c.Move("42", "s1")
}
