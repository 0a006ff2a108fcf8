package apps

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

const (
	versionsTable = `CREATE TABLE versions (id integer PRIMARY KEY, item_type text, item_id bigint);`
	versionsRule  = "[tables.versions]\nfollows = { table = 'orders', on = { item_id = 'id' }, when = { item_type = 'Order' } }\n"
)

func TestATableWithRowsAndNoRuleRefusesEveryWayToMove(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.ExecAll(`CREATE TABLE uploads (id integer PRIMARY KEY, order_id bigint NOT NULL); CREATE TABLE settings (name text); CREATE TABLE drained (n integer)`)
	c.DB("s0").Exec(`INSERT INTO uploads VALUES (1, 4201), (2, 701); INSERT INTO settings VALUES ('x'); INSERT INTO drained VALUES (1); DELETE FROM drained`)
	const problem = "would stay behind: public.settings, public.uploads"
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, problem)
	c.Run("drain", "s0", "--yes").Expect(refusal.Refused, problem)
	if moves := c.Status().Moves; len(moves) > 0 {
		t.Fatalf("a move has begun: %+v", moves)
	}
	c.Must("rebalance", "--cancel")

	c.Configure(patientPause + shopRules + check(c, toS1...).one(t, "error", "s0", problem).Remedy)
	c.Move("42", "s1")
	c.DB("s1").Want(`TABLE uploads`, "1|4201")
}

func TestATypeThatIsNotListedRefusesTheMove(t *testing.T) {
	t.Parallel()
	for name, index := range map[string]string{"by reading": "", "by an index": "CREATE INDEX ON versions (item_type, item_id)"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := shop(t)
			s0 := c.DB("s0")
			c.ExecAll(versionsTable + index)
			c.Configure(patientPause + shopRules + versionsRule)
			s0.Exec(`INSERT INTO versions VALUES (1, 'Order', 4201), (2, NULL, NULL)`)
			check(c, toS1...).at("error").none(t)
			s0.Exec(`INSERT INTO versions VALUES (3, NULL, 5)`)
			check(c, toS1...).one(t, "error", "s0", "1 of NULL")
			s0.Exec(`INSERT INTO versions VALUES (4, 'User', 4201), (5, 'User', 1), (6, 'Line', 4202)`)
			c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "2 of 'User', 1 of 'Line', 1 of NULL")

			c.Configure(patientPause + shopRules + check(c, toS1...).one(t, "error", "s0", "follows does not list").Remedy)
			c.Move("42", "s1")
			c.Must("cleanup", "42", "--now")
			c.DB("s1").Want(`SELECT id FROM versions ORDER BY 1`, "1\n6")
			s0.Want(`SELECT id FROM versions ORDER BY 1`, "2\n3\n4\n5")
		})
	}
}

func TestAnIgnoredTypeIsTakenFromALaterEntry(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.ExecAll(versionsTable)
	c.Configure(patientPause + shopRules + "[tables.versions]\nfollows = [{ ignore = true, when = { item_type = 'User' } }, { table = 'orders', on = { item_id = 'id' } }]")
	c.DB("s0").Exec(`INSERT INTO versions VALUES (1, 'Order', 4201), (2, 'User', 4201), (3, 'User', 4202), (4, NULL, 4202)`)
	c.Must("enforce", "on")
	move := c.Hold("42", "s1")
	c.DB("s0").Exec(`UPDATE versions SET item_type = CASE id WHEN 1 THEN 'User' ELSE 'Order' END WHERE id IN (1, 3); INSERT INTO versions VALUES (5, 'User', 9)`)
	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)
	c.DB("s1").Want(`SELECT id FROM versions ORDER BY 1`, "3\n4")
}

func TestRowsThatFollowNothingAndReferToTheBucketRefuseTheMove(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.ExecAll(`CREATE TABLE refunds (id bigint PRIMARY KEY, line_id bigint REFERENCES lines, order_id bigint REFERENCES orders)`)
	c.Configure(patientPause + shopRules + "[tables.refunds]\nfollows = 'lines'")
	c.DB("s0").Exec(`INSERT INTO refunds VALUES (1, 4201, 4201), (2, NULL, NULL), (3, NULL, 701)`)
	check(c, toS1...).at("error").none(t)
	c.DB("s0").Exec(`INSERT INTO refunds VALUES (4, NULL, 4202)`)
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "refunds_order_id_fkey")
	c.Configure(patientPause + shopRules + check(c, toS1...).one(t, "error", "s0", "the key that they follow is NULL").Remedy)
	c.Move("42", "s1")
	c.DB("s1").Want(`SELECT id FROM refunds ORDER BY 1`, "1\n4")
}

func TestAConstraintThatTheTargetLacksRefusesTheMove(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	// A restore spells the first two otherwise, and they are the same all the same.
	s0.Exec(`ALTER TABLE orders ADD state varchar(9) CHECK (state IN ('new', 'paid')), ADD n integer CHECK (n BETWEEN 1 AND 5 AND n <> 3);
		ALTER TABLE lines ADD CONSTRAINT worded CHECK (note <> '')`)
	c.Init("--copy-schema")
	check(c, toS1...).about("and not on").none(t)

	s0.Exec(`CREATE UNIQUE INDEX one_mark ON marks (line_id); ALTER TABLE events ADD FOREIGN KEY (id) REFERENCES orders;
		ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON orders USING (bucket::text = current_setting('app.tenant', true))`)
	s1.Exec(`ALTER TABLE lines DROP CONSTRAINT worded, ADD CONSTRAINT worded CHECK (note <> 'x')`)
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "one_mark", "events_id_fkey", "check worded", "ENABLE ROW LEVEL SECURITY", "policy own")
	report := check(c, toS1...)
	report.one(t, "error", "s0", "a rollback would be refused: check worded")
	findings{report.one(t, "error", "s1", "is on s0 and not on s1")}.paste(c)
	check(c, toS1...).at("error").none(t)
	c.Move("42", "s1")
	s1.WantCode(`UPDATE lines SET note = ''`, "23514")
	s1.Exec(`SET ROLE pg_read_all_data; SET app.tenant = '9'; DO $$ BEGIN ASSERT NOT EXISTS (TABLE orders); END $$`)
}

// Each of these happens after the last rehearsal, so only the pause itself can notice it.
func TestRowsWithoutARuleThatAppearInMidMoveRefuseTheCutover(t *testing.T) {
	t.Parallel()
	const uploads = `CREATE TABLE uploads (id integer PRIMARY KEY, order_id bigint NOT NULL);`
	const uploadsRule = versionsRule + "[tables.uploads]\nfollows = { table = \"public.orders\", on = { order_id = \"id\" } }"
	for name, test := range map[string]struct{ before, late, write, problem, rules, table string }{
		"a new table": {
			late: uploads, write: `INSERT INTO uploads VALUES (1, 4201)`, problem: "public.uploads", rules: uploadsRule, table: "uploads",
		},
		"a table that had been emptied": {
			before: uploads + `INSERT INTO uploads VALUES (1, 1); DELETE FROM uploads`,
			write:  `INSERT INTO uploads VALUES (1, 4201)`, problem: "public.uploads", rules: uploadsRule, table: "uploads",
		},
		"a new type": {
			write: `INSERT INTO versions VALUES (1, 'Line', 4201)`, problem: "1 of 'Line'", table: "versions",
			rules: "[tables.versions]\nfollows = [{ table = 'orders', on = { item_id = 'id' }, when = { item_type = 'Order' } },\n" +
				`{ table = "public.lines", on = { item_id = "id" }, when = { item_type = "Line" } }]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := shop(t)
			c.ExecAll(versionsTable + test.before)
			c.Configure(patientPause + shopRules + versionsRule)
			driver := c.Hold("42", "s1")
			driver.HoldAt(hook.BeforeFence)
			cutover := c.Start([]string{"cutover", "42"})
			driver.Await(hook.BeforeFence)
			c.ExecAll(test.late)
			c.DB("s0").Exec(`SELECT bucketshift.enter('42');` + test.write)
			driver.Release(hook.BeforeFence)
			cutover.Wait().Expect(refusal.Refused, "would stay behind", test.problem, test.rules[strings.LastIndex(test.rules, "\n")+1:])

			c.Configure(patientPause + shopRules + test.rules)
			c.Must("cutover", "42")
			c.DB("s1").Want("SELECT id FROM "+test.table, "1")
		})
	}
}

func TestACutoverWaitsForAConstraintThatOnlyTheSourceHasGot(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.Hold("42", "s1")
	const index = `CREATE UNIQUE INDEX one_mark ON marks (line_id)`
	c.DB("s0").Exec(index)
	cutover := c.Start([]string{"cutover", "42"})
	c.AwaitWaitingFor("42", "one_mark", "CREATE UNIQUE INDEX CONCURRENTLY")
	c.DB("s1").Exec(index)
	cutover.Wait().Expect(refusal.Done)
}
