package engine

import (
	"fmt"
	"testing"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// counted is by how much an action raises a counter of the statistics, on both shards together.
func counted(c *pgtest.Cluster, counter string, action func()) int64 {
	read := func() (n int64) {
		for _, shard := range []string{"s0", "s1"} {
			db := c.DB(shard)
			db.Await("all sessions to end, and so to report", `SELECT count(*) = 1 FROM pg_stat_activity
				WHERE datname = current_database() AND backend_type IN ('client backend', 'walsender')`)
			n += db.Int(counter)
		}
		return n
	}
	before := read()
	action()
	return read() - before
}

// No index gives the tenant's rows in the key's order, so a query for each range would read them all each time.
func TestReadsGrowOnlyWithTheRows(t *testing.T) {
	t.Parallel()
	const tuples = `SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'docs')
		FROM pg_stat_user_tables WHERE relname = 'docs'`
	reads := func(rows int) (move, cleanup int64) {
		c := database{
			config: "chunk_rows = 250\nmax_pause = \"60s\"\n",
			both:   "CREATE TABLE docs (id uuid PRIMARY KEY, bucket int NOT NULL, n int) WITH (autovacuum_enabled = off); CREATE INDEX ON docs (bucket)",
			source: fmt.Sprintf(`
				INSERT INTO docs SELECT md5(n::text)::uuid, CASE WHEN n <= %d THEN 42 ELSE 100 + n %% 20 END, n FROM generate_series(1, 20 * %[1]d) n;
				ANALYZE docs`, rows),
		}.start(t)
		const all = "SELECT id, n FROM docs WHERE bucket = 42"
		want := c.DB("s0").Query(all)
		move = counted(c, tuples, func() { c.Move(bucket, "s1") })
		cleanup = counted(c, tuples, func() { c.Must("cleanup", bucket, "--now") })
		wantRows(t, c.DB("s1").Query(all), want)
		wantRows(t, c.DB("s0").Query(all), nil)
		t.Logf("%d rows: move read %d, and cleanup %d", rows, move, cleanup)
		return move, cleanup
	}
	smallMove, smallCleanup := reads(1000)
	largeMove, largeCleanup := reads(10000)
	if smallMove == 0 || largeMove > 12*smallMove {
		t.Error("with 10 times the rows, move read more than 12 times as many")
	}
	if smallCleanup == 0 || largeCleanup > 12*smallCleanup {
		t.Error("with 10 times the rows, cleanup read more than 12 times as many")
	}
}

// However many keys change in one part of a table, the old copy's digest of all the rest comes from the proof.
func TestSealingReadsOnlyTheChunksThatChanged(t *testing.T) {
	t.Parallel()
	const (
		rows   = 100_000
		tuples = `SELECT (seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'log')) * (SELECT name = 's0' FROM bucketshift.shard)::int
			FROM pg_stat_user_tables WHERE relname = 'log'`
	)
	c := database{
		config: "chunk_rows = 2000\nmax_pause = \"60s\"\n",
		both:   "CREATE TABLE log (bucket int, id int, n int, PRIMARY KEY (bucket, id)) WITH (autovacuum_enabled = off)",
		source: fmt.Sprintf("INSERT INTO log SELECT b, n, 0 FROM generate_series(42, 43) b, generate_series(1, %d) n; ANALYZE log", rows),
	}.start(t)
	source, target := c.DB("s0"), c.DB("s1")
	reads := func(bucket string, updated ...[2]int) int64 {
		return counted(c, tuples, func() {
			move := c.Hold(bucket, "s1")
			for _, ids := range updated {
				source.Exec("SELECT bucketshift.enter($1); UPDATE log SET n = 1 WHERE bucket = $1 AND id BETWEEN $2 AND $3", bucket, ids[0], ids[1])
				target.Await("the update to arrive", "SELECT n = 1 FROM log WHERE bucket = $1 AND id = $2", bucket, ids[1])
			}
			c.Must("cutover", bucket)
			move.Wait().Expect(refusal.Done)
		})
	}
	idle, written := reads("43"), reads("42", [2]int{1, change.KeysPerPage + 1000}, [2]int{rows / 2, rows / 2})
	if idle == 0 || written-idle > rows/2 {
		t.Errorf("the source has read %d rows for an idle move, and %d with the updates", idle, written)
	}
	c.Must("cleanup", bucket, "--now") // which refuses if a digest is out of date
	wantRows(t, target.Query("SELECT count(*), sum(n) FROM log WHERE bucket = 42"), []string{fmt.Sprintf("%d|%d", rows, change.KeysPerPage+1001)})
}

func TestSlotLostEarlyLeavesTheRestToCOPY(t *testing.T) {
	t.Parallel()
	const rows, chunkRows = 4000, 200
	c := database{
		config: settings + "copy_workers = 1\n",
		both:   "CREATE TABLE docs (id int PRIMARY KEY, bucket int NOT NULL, n int)",
		source: fmt.Sprintf("INSERT INTO docs SELECT n, 42, 0 FROM generate_series(1, %d) n", rows),
	}.start(t)
	source, target := c.DB("s0"), c.DB("s1")
	first := c.StartMoveAt(hook.ChunkCopied, bucket, "s1")
	first.Kill()
	pgtest.Eventually(t, "the slot to be dropped", func() bool {
		return source.Try("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots") == nil
	})
	source.Exec(enter + "UPDATE docs SET n = 1 WHERE id % 100 = 0; DELETE FROM docs WHERE id % 500 = 7")
	left := (rows - int(target.Int("SELECT count(*) FROM docs"))) / chunkRows

	second := c.StartMove(bucket, "s1")
	second.Wait().Expect(refusal.Done)
	wantRows(t, target.Query("TABLE docs"), source.Query("TABLE docs"))
	// A new plan may have a range that is partly there.
	if got := second.Count(hook.ChunkLoaded); left < 10 || got < left-1 {
		t.Errorf("%d chunks were left, and %d went by COPY", left, got)
	}
}

func TestUpdateBesideALargeValueDoesNotReadIt(t *testing.T) {
	t.Parallel()
	const (
		updates = 20
		blocks  = "SELECT toast_blks_read + toast_blks_hit FROM pg_statio_user_tables WHERE relname = 'docs'"
	)
	c := database{
		config: settings,
		both:   "CREATE TABLE docs (id int PRIMARY KEY, bucket int NOT NULL, n int, body text) WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL",
		source: "INSERT INTO docs SELECT b, b, 0, repeat('x', 2 << 20) FROM unnest('{42, 43}'::int[]) b",
	}.start(t)
	source, target := c.DB("s0"), c.DB("s1")
	oneRead := counted(c, blocks, func() { source.Exec("SELECT md5(body) FROM docs WHERE id = 42") })
	cost := func(bucket string, updates int) int64 {
		return counted(c, blocks, func() {
			move := c.Hold(bucket, "s1")
			for n := 1; n <= updates; n++ {
				source.Exec("SELECT bucketshift.enter($1); UPDATE docs SET n = $2 WHERE id = $1", bucket, n)
				target.Await("the update to arrive", "SELECT n = $2 FROM docs WHERE id = $1", bucket, n)
			}
			c.Must("cutover", bucket)
			move.Wait().Expect(refusal.Done)
		})
	}
	idle, updated := cost("43", 0), cost("42", updates)
	t.Logf("blocks: %d for one read, %d for an idle move, %d with %d updates", oneRead, idle, updated, updates)
	// The old copy's digest may have to read a row that has changed, and one comparison may read it on both shards.
	if oneRead == 0 || updated-idle > 7*oneRead/2 {
		t.Errorf("the updates cost %d more reads of the value", (updated-idle)/max(oneRead, 1))
	}
	const all = "SELECT id, n, md5(body) FROM docs"
	wantRows(t, target.Query(all), source.Query(all))
}
