package apps

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Each changes bucket 42 without a word to the guard.
var bareWrites = []string{
	`INSERT INTO orders VALUES (4290, 42)`,
	`UPDATE orders SET note = 'x' WHERE id = 4201`,
	`UPDATE orders SET bucket = 7 WHERE id = 4202`,
	`DELETE FROM orders WHERE id = 4203`,
	`INSERT INTO lines VALUES (4290, 4204)`,
	`UPDATE marks SET note = 'x' WHERE id = 4205`,
	`DELETE FROM marks WHERE id = 4206`,
	`INSERT INTO events VALUES (42, 4290)`,
	`UPDATE events_low SET note = 'x' WHERE id = 4207`,
	`SET session_replication_role = replica; DELETE FROM events WHERE id = 4208`,
	`SET bucketshift.internal = on; DELETE FROM events WHERE id = 4209`,
}

func TestEnforceTurnedOnDuringAMove(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	move := c.Hold("42", "s1")
	s0.Exec(`UPDATE orders SET note = 'bare' WHERE id = 4210`)
	c.Run("cutover", "42").Expect(refusal.Refused, "unguarded write")
	c.Must("enforce", "on")
	s0.Exec(`UPDATE marks SET note = 'bare' WHERE id = 4210; DELETE FROM orders WHERE id = 4211`)
	s1.WantCode(`INSERT INTO orders VALUES (4291, 42)`, "BS004")
	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)
	s1.Want(`SELECT o.note, m.note FROM orders o JOIN marks m USING (id) WHERE id IN (4210, 4211)`, "bare|bare")

	for _, sql := range append([]string{`UPDATE orders SET bucket = 42 WHERE id = 701`, `UPDATE marks SET line_id = 4201 WHERE id = 701`}, bareWrites...) {
		s0.WantCode(sql, "BS002")
	}
	s0.Exec(`UPDATE orders SET note = 'x' WHERE bucket = 7; DELETE FROM orders WHERE id = 702`)
	s0.Want(`SELECT count(*) FROM marks WHERE id = 702`, "0")
	c.Must("assign", "8", "s1")
	c.Must("freeze", "42")
	for _, sql := range bareWrites {
		s1.WantCode(sql, "BS003")
	}
	c.Must("unfreeze", "42")
	s1.Exec(`UPDATE orders SET bucket = 8 WHERE id = 4212`)
	c.Must("cleanup", "42", "--now")
	s0.Want(`SELECT count(*) FROM orders WHERE bucket = 42`, "0")

	c.Must("enforce", "off")
	c.Must("freeze", "42")
	for _, sql := range bareWrites {
		s1.Exec(sql)
	}
	s0.Want(`SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal AND tgname NOT IN ('announce', 'zz_bucketshift_vacated') AND tgrelid::regclass::text !~ '^bucketshift'`, "0")
}

func TestEnforceCoversWhatIsCreatedLater(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`
		CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app;
		CREATE TABLE parts (id bigint PRIMARY KEY, order_id bigint NOT NULL REFERENCES orders) PARTITION BY RANGE (id);
		ALTER TABLE parts OWNER TO app; ALTER TABLE events OWNER TO app; GRANT REFERENCES ON orders TO app;
		ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC`)
	rules := patientPause + shopRules + "[tables.parts]\nfollows = \"orders\"\n"
	c.Configure(rules)
	c.Must("enforce", "on")
	c.Must("freeze", "7")
	c.ExecAll(`SET ROLE app;
		CREATE TABLE events_high PARTITION OF events FOR VALUES FROM (10000) TO (20000);
		CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (10000);
		CREATE TABLE first (bucket integer PRIMARY KEY)`)
	s0.WantCode(`INSERT INTO events_high VALUES (7, 10000)`, "BS003")
	s0.WantCode(`SET ROLE app; INSERT INTO parts VALUES (1, 701)`, "BS003") // though it may not read orders
	s0.Exec(`SET ROLE app; INSERT INTO parts VALUES (1, 4201)`)
	if f := check(c, toS1...).one(t, "warning", "s0", "does not yet cover"); f.Problem != "enforce does not yet cover public.first" {
		t.Error(f.Problem)
	}
	c.Must("enforce", "on")
	s0.WantCode(`INSERT INTO first VALUES (7)`, "BS003")

	c.ExecAll(`CREATE TABLE second (bucket integer PRIMARY KEY)`)
	c.Move("42", "s1")
	s0.WantCode(`INSERT INTO second VALUES (42)`, "BS002")
	s1.WantCode(`INSERT INTO second VALUES (7)`, "BS005")

	c.Configure(rules + "[tables.second]\nignore = true")
	c.Must("enforce", "on")
	s0.Exec(`INSERT INTO second VALUES (42)`)
}

func TestEnforceWaitsForALongTransactionWithoutStoppingWriters(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0")
	s0 := c.DB("s0")
	c.Must("init")
	for _, setting := range []string{"on", "off"} {
		long := s0.Session(`BEGIN; UPDATE orders SET note = 'long' WHERE id = 701`)
		enforce := c.Start([]string{"enforce", setting})
		s0.Await("enforce to queue for its lock", `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)`)
		s0.Exec(`UPDATE orders SET note = 'short' WHERE id = 4201`) // would wait for the commit below, behind a patient lock
		long.Exec(`COMMIT`)
		enforce.Wait().Expect(refusal.Done, "enforce is "+setting)
	}
}

func TestEnforceForgetsABucketWithItsLock(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	c.Must("enforce", "on")
	const writes = `INSERT INTO events VALUES (42, 1); UPDATE events SET note = 'x' WHERE bucket = 42;`
	app := s0.Session(writes + `DELETE FROM events WHERE id = 1; COMMIT; BEGIN; SAVEPOINT s; SELECT bucketshift.enter('42');` + writes + `ROLLBACK TO s`)
	c.Must("freeze", "42") // the transaction is open, and no longer holds the lock
	for _, sql := range []string{`INSERT INTO events VALUES (42, 1)`, `UPDATE events SET note = 'y' WHERE bucket = 42`, `DELETE FROM events WHERE bucket = 42`} {
		pgtest.WantRedirect(t, app.Try(`ROLLBACK TO s; INSERT INTO events VALUES (7, 1); UPDATE events SET note = 'x' WHERE bucket = 7;`+sql), "BS003")
	}
}

func TestEnforceRefusesASnapshotFromTheImportWhateverItsStatementEnters(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s1 := c.DB("s1")
	c.Must("enforce", "on")
	move := c.Hold("42", "s1")
	gate := s1.Session(`SELECT pg_advisory_lock(1)`)
	c.Must("assign", "8", "s1")
	app := s1.Session(`BEGIN; INSERT INTO events VALUES (8, 1), (8, 2); SELECT bucketshift.enter('8')`)
	late := app.Start(`
			WITH first AS (INSERT INTO events SELECT 42, bucketshift.enter('42') FROM pg_advisory_xact_lock(1) RETURNING id)
			UPDATE orders SET note = 'late' WHERE bucket = 42 AND EXISTS (TABLE first)`)
	s1.Await("the statement to have its snapshot", `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)`)
	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)
	gate.Close()
	pgtest.WantRedirect(t, <-late, "BS004")
}

func TestEnforceRejectsAFollowerWithoutItsParent(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`CREATE TABLE notes (kind text, about text, body text); ALTER TABLE notes REPLICA IDENTITY FULL`)
	c.Configure(patientPause + shopRules + `[tables.notes]
		follows = [{ table = "orders", on = { about = "id" }, when = { kind = "Order" } }, { table = "lines", on = { about = "id" }, when = { kind = "Line" } },
		           { ignore = true, when = { kind = "User" } }]`)
	s0.Exec(`INSERT INTO notes VALUES ('Order', '4201'), ('Order', '1'), ('User', 'ann'), ('User', 'bob')`)
	c.Must("enforce", "on")
	for _, sql := range []string{
		`INSERT INTO notes VALUES ('Order', '2')`, `INSERT INTO notes VALUES ('Line', 'no number')`, `UPDATE notes SET kind = 'Order' WHERE about = 'ann'`,
	} {
		s0.WantCode(sql, "23503")
	}
	s0.Exec(`INSERT INTO notes VALUES ('Order', '4290'), ('Order', '3'), ('Order', NULL), ('User', 'cy'); UPDATE notes SET body = 'x';
		INSERT INTO orders VALUES (4290, 42); DELETE FROM notes WHERE about = '3'`)

	c.Move("42", "s1")
	s1.Want(`SELECT string_agg(about, ' ' ORDER BY about) FROM notes`, "4201 4290")
	s0.WantCode(`INSERT INTO notes VALUES ('Line', '4201')`, "BS002")
	c.Must("cleanup", "42", "--now")
	s0.WantCode(`INSERT INTO notes VALUES ('Line', '4201')`, "23503")

	// The parent comes from another transaction, so only the commit can pass the guard.
	app := s1.Session(`BEGIN; INSERT INTO notes VALUES ('Order', '4291')`)
	s1.Exec(`INSERT INTO orders VALUES (4291, 42)`)
	c.Must("freeze", "42")
	pgtest.WantRedirect(t, app.Try(`COMMIT`), "BS003")
}

func TestInitRemovesALeftoverGuardTriggerWhileEnforceIsOff(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.Must("enforce", "on")
	c.ExecAll(`UPDATE bucketshift.shard SET enforced = false`) // as an enforce off that was killed leaves it
	const guarded = `SELECT count(*) > 0 FROM pg_trigger WHERE starts_with(tgname, 'zz_bucketshift_guard') AND tgrelid IN ('events'::regclass, 'events_low'::regclass)`
	c.DB("s0").Want(guarded, "t")
	c.Configure(shopRules + "[tables.events]\nignore = true\n")
	c.Must("init")
	for _, shard := range []string{"s0", "s1"} {
		c.DB(shard).Want(guarded, "f")
		c.DB(shard).Want(`SELECT enforced FROM bucketshift.shard`, "f")
	}
}
