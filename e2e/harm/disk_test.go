package harm

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Only root can make a small file system, so a check constraint raises the server's own error for a full disk.
func TestAFullDiskOnTheTargetCancelsTheMoveAndFreesTheSpace(t *testing.T) {
	t.Parallel()
	c := withTables(t, "copy_workers = 1\nmay_differ = 'function public.fits(integer)'\n", `
		CREATE FUNCTION fits(id int) RETURNS boolean LANGUAGE sql RETURN true;
		CREATE TABLE docs (id int PRIMARY KEY CHECK (fits(id)), bucket int NOT NULL, body text)`,
		`INSERT INTO docs SELECT g, 42, repeat('x', 1500) FROM generate_series(1, 1000) g; ANALYZE`)
	s1 := c.DB("s1")
	s1.Exec(`
		CREATE OR REPLACE FUNCTION fits(id int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
		  IF id > 900 THEN RAISE disk_full USING MESSAGE = 'No space left on device'; END IF;
		  RETURN true;
		END $$`)
	const reserved = `SELECT count(*) > 0 FROM pg_ls_tmpdir()`
	move := c.StartMove(bucket, "s1", pgtest.HoldAt(hook.Planned, hook.TargetClosed))
	move.Await(hook.Planned)
	s1.Want(reserved, "t")
	move.Release(hook.Planned)
	move.Await(hook.TargetClosed)
	s1.Want(reserved, "f")
	move.Release(hook.TargetClosed)
	move.Wait().Expect(refusal.Refused, "was cancelled, since a disk is full", "bucketshift move 42 --to s1")
	s1.Want(`SELECT count(*), pg_relation_size('docs') FROM docs`, "0|0")
	c.AssertNoLeftovers()
}

func TestAPausedMoveThatStopsDropsBothSlots(t *testing.T) {
	t.Parallel()
	c := withTables(t, "", `CREATE TABLE docs (id int PRIMARY KEY, bucket int NOT NULL, body text)`, `INSERT INTO docs VALUES (1, 42)`)
	c.DB("s1").Exec(`ALTER TABLE docs ADD CHECK (body <> 'refused')`)
	move := c.Hold(bucket, "s1")
	c.Must("pause", bucket)
	c.AwaitWaitingFor(bucket, "resume")
	c.DB("s0").Exec(enter + `UPDATE docs SET body = 'refused'`)
	move.Wait().Expect(refusal.Refused, "check constraint")
	c.AssertNoLeftovers()
}
