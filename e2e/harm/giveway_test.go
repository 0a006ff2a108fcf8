package harm

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// alterBeside takes the lock of most DDL, which every query of the table would queue behind. The
// reads that it meets never end by themselves, so its timeout only has to outlast a busy machine.
func alterBeside(db *pgtest.DB, table string) {
	db.Exec("SET lock_timeout = '10s'; ALTER TABLE " + table + " ALTER bucket SET DEFAULT 0")
}

func TestCopyGivesWayToAMigrationOnEitherShard(t *testing.T) {
	t.Parallel()
	c := withTables(t, "", `
		CREATE TABLE events (bucket int NOT NULL, n int, line text);
		ALTER TABLE events REPLICA IDENTITY FULL`,
		"INSERT INTO events SELECT 42, n, repeat(md5(n::text), 30) FROM generate_series(1, 30000) n")
	const rows = "SELECT count(*), sum(n) FROM events"
	move := c.StartMove(bucket, "s1", pgtest.Flags("--max-copy-rate", "100kB"))
	for _, shard := range sides {
		c.DB("s0").Await("the one COPY of the table to fill its socket",
			"SELECT EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'COPY (%events%' AND wait_event = 'ClientWrite')")
		c.DB("s1").Await("the target to take rows", "SELECT EXISTS (SELECT FROM pg_stat_progress_copy WHERE relid = 'events'::regclass)")
		alterBeside(c.DB(shard), "events")
	}
	c.Must("tune", bucket, "--max-copy-rate", "0")
	move.Wait().Expect(refusal.Done, "giving way on s0 to pid", "giving way on s1 to pid")
	c.DB("s1").Want(rows, c.DB("s0").Value(rows))
}

// A statement that waits for an index or a row, while it has locked the table parents, stands for one that takes long.
func TestOtherCommandsGiveWayToAMigration(t *testing.T) {
	t.Parallel()
	c := withTables(t, "[tables.children]\nfollows = \"parents\"\n", `
		CREATE TABLE parents (id int PRIMARY KEY, bucket int NOT NULL);
		CREATE TABLE children (id int PRIMARY KEY, parent int NOT NULL REFERENCES parents)`,
		"INSERT INTO parents VALUES (1, 42); INSERT INTO children VALUES (1, 1)")
	source, holder := c.DB("s0"), c.DB("s0").Session("SELECT")
	meet := func(command *pgtest.Process) {
		t.Helper()
		source.Await("the command to wait", "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)")
		source.Exec("BEGIN; SET LOCAL lock_timeout = '5s'; LOCK parents; COMMIT")
		holder.Exec("COMMIT")
		command.Wait().Expect(refusal.Done, "giving way on s0")
	}
	c.Move(bucket, "s1")

	holder.Exec("BEGIN; ALTER INDEX parents_pkey SET TABLESPACE pg_default")
	meet(c.Start([]string{"verify", bucket}))

	cleanup := c.StartAt(hook.CleanupChecked, "cleanup", bucket, "--now")
	holder.Exec("BEGIN; SELECT FROM children FOR SHARE")
	cleanup.Release(hook.CleanupChecked)
	meet(cleanup)
	source.Want("SELECT count(*) FROM parents", "0")
}
