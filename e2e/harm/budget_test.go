package harm

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// What bucketshift holds on a server, a row for each.
const (
	connections = "SELECT pid::text FROM pg_stat_activity WHERE application_name LIKE 'bucketshift%' AND backend_type = 'client backend'"
	walSenders  = "SELECT pid::text FROM pg_stat_replication"
	slots       = "SELECT slot_name::text FROM pg_replication_slots"
)

const sampleInterval = 20 * time.Millisecond

// peakOf samples a query until the result is asked for. A row counts once it has been
// there twice running, since a backend outlives its closed connection for a moment.
func peakOf(t *testing.T, db *pgtest.DB, sql string) func() int {
	conn := db.Connect()
	var peak int
	var before []string
	stop := repeat(t, "sampling", sampleInterval, func() error {
		rows, _ := conn.Query(context.Background(), sql)
		now, err := pgx.CollectRows(rows, pgx.RowTo[string])
		peak = max(peak, len(slices.DeleteFunc(before, func(row string) bool { return !slices.Contains(now, row) })))
		before = now
		return err
	})
	return func() int { stop(); return peak }
}

func wantAtMost(t *testing.T, what string, got, limit int) {
	t.Helper()
	t.Logf("%s: %d, of at most %d", what, got, limit)
	if got > limit {
		t.Errorf("%s: over the limit", what)
	}
}

func TestMoveKeepsToItsBudget(t *testing.T) {
	t.Parallel()
	const (
		workers    = 2
		perMove    = 4 + workers
		perProcess = 3
		lease      = 1
	)
	c := twoShards(t, fmt.Sprintf("copy_workers = %d\n", workers), ownCatalog)
	type limit struct {
		what string
		peak func() int
		most int
	}
	limits := []limit{{"connections to the catalog", peakOf(t, c.DB("catalog"), connections), lease + perProcess}}
	for side, shard := range sides {
		limits = append(limits,
			limit{"connections to the " + side, peakOf(t, c.DB(shard), connections), perMove + perProcess},
			limit{"WAL senders on the " + side, peakOf(t, c.DB(shard), walSenders), 1},
			limit{"slots on the " + side, peakOf(t, c.DB(shard), slots), 1})
	}
	writers := c.StartWriters(bucket)
	steps := []hook.Step{hook.ChunkLoaded, hook.Compared, hook.BeforeFence, hook.Routed}
	move := c.StartMove(bucket, "s1", pgtest.HoldAt(steps...))
	for _, step := range steps {
		move.Await(step)
		writers.AwaitCommits(10) // long enough for every worker to have begun, and to be seen
		move.Release(step)
	}
	move.Wait().Expect(refusal.Done)
	c.Must("rollback", bucket)
	c.Must("cleanup", bucket, "--now")
	for _, l := range limits {
		wantAtMost(t, l.what, l.peak(), l.most)
	}
	if limits[0].peak() == 0 {
		t.Error("no connection was seen")
	}
	c.AssertHolds("s0", bucket, writers.Stop())
}

// maxConnections leaves none to superusers alone, so that the tests' own role stands for any.
func maxConnections(n int) func(*pgtest.Options) {
	return func(o *pgtest.Options) {
		o.Settings = localpg.Settings{"max_connections": strconv.Itoa(n), "superuser_reserved_connections": "0"}
	}
}

// crowd opens connections until only so many are free, beside those that the test keeps open already.
func crowd(db *pgtest.DB, kept, free int) {
	for range int(db.Int("SHOW max_connections")) - kept - free {
		db.Connect()
	}
}

// watchReserve crowds a server, and has a neighbour connect to it again and again until the end is asked for.
func watchReserve(t *testing.T, c *pgtest.Cluster, shard string, free, reserve int) (end func()) {
	db := c.DB(shard)
	// A new connection sets itself up, counts the others, and leaves if it has cut into the reserve.
	peak := peakOf(t, db, connections+` AND query !~ '^$|pg_catalog.pg_backend_pid\(\)$|set_config\(name, value, false\)|reserved_connections'`)
	crowd(db, 1, free)
	stop := repeat(t, "a neighbour on "+shard, 50*time.Millisecond, func() error { return db.Try("SELECT") })
	return func() {
		t.Helper()
		stop()
		wantAtMost(t, "connections to "+shard, peak(), free-reserve)
	}
}

func TestMoveMakesDoWithFewConnections(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "copy_workers = 8\n", maxConnections(30))
	c.DB("s0").Exec(enter + "INSERT INTO request_log SELECT 42, generate_series(1, 5000)")
	want := ledgerOf(c, "s0")
	ends := []func(){watchReserve(t, c, "s0", 12, 3), watchReserve(t, c, "s1", 12, 3)}
	c.Move(bucket, "s1")
	c.Must("cleanup", bucket, "--now")
	for _, end := range ends {
		end()
	}
	c.AssertHolds("s1", bucket, want)
}

func TestCheckCountsConnections(t *testing.T) {
	t.Parallel()
	for side, shard := range sides {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "", maxConnections(30))
			c.Must("check", bucket, "--to", "s1")
			crowd(c.DB(shard), 0, 6)
			var report struct{ Findings []pgtest.Finding }
			c.Run("check", bucket, "--to", "s1", "--json").Expect(refusal.Refused, "max_connections").JSON(&report)
			for _, finding := range report.Findings {
				if finding.Level == "error" && finding.Shard != shard {
					t.Errorf("only %s is crowded, and check finds %+v", shard, finding)
				}
			}
			c.StartMove(bucket, "s1").Wait().Expect(refusal.Refused, "max_connections")
			c.AssertNoLeftovers()
		})
	}
}

// Each counts the free connections at the same moment. One that does not fit may wait, or be refused.
func TestEightMovesAtOnceKeepTheReserve(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "", ownCatalog, maxConnections(100))
	var buckets []string
	for n := range 8 {
		name := strconv.Itoa(100 + n)
		c.Must("assign", name, "s0")
		c.Seed("s0", name, 2000)
		buckets = append(buckets, name)
	}
	ends := []func(){watchReserve(t, c, "s0", 50, 5), watchReserve(t, c, "s1", 50, 5)}
	var moves []*pgtest.Process
	for _, name := range buckets {
		moves = append(moves, c.StartMove(name, "s1"))
	}
	var refused []string
	for i, move := range moves {
		if result := move.Wait(); result.Status != refusal.Done {
			result.Expect(refusal.Refused, "max_connections")
			refused = append(refused, buckets[i])
		}
	}
	for _, name := range refused {
		c.Move(name, "s1")
	}
	for _, end := range ends {
		end()
	}
	c.DB("s1").Want("SELECT count(*) FROM items WHERE bucket >= 100", "16000")
}

// All sessions share one lock table. A statement on the parent locks every partition, and every index of each.
func TestManyPartitionsTakeFewLocks(t *testing.T) {
	t.Parallel()
	c := withTables(t, "", `
		CREATE TABLE hits (bucket int, id int, day int, a int, b int, c int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
		CREATE INDEX ON hits (bucket); CREATE INDEX ON hits (a); CREATE INDEX ON hits (b); CREATE INDEX ON hits (c);
		DO $$ BEGIN FOR n IN 1..300 LOOP EXECUTE format('CREATE TABLE hits_%s PARTITION OF hits FOR VALUES IN (%1$s)', n); END LOOP; END $$`,
		"INSERT INTO hits SELECT CASE WHEN n <= 900 THEN 42 ELSE 7 END, n, 1 + n % 300, 0, 0, 0 FROM generate_series(1, 1200) n")
	peaks := map[string]*int{}
	var stops []func()
	for side, shard := range sides {
		conn, peak := c.DB(shard).Connect(), new(0)
		peaks[side] = peak
		stops = append(stops, repeat(t, "sampling", sampleInterval, func() error {
			var locks int
			err := conn.QueryRow(context.Background(),
				"SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE application_name LIKE 'bucketshift%'").Scan(&locks)
			*peak = max(*peak, locks)
			return err
		}))
	}
	c.Hold(bucket, "s1")
	c.DB("s0").Exec(enter + "UPDATE hits SET a = 1 WHERE bucket = 42")
	c.Must("cutover", bucket)
	c.Must("cleanup", bucket, "--now")
	for _, stop := range stops {
		stop()
	}
	for side, peak := range peaks {
		wantAtMost(t, "locks on the "+side, *peak, 1999)
		if *peak == 0 {
			t.Errorf("no lock was seen on the %s", side)
		}
	}
	const rows = "SELECT bucket, count(*), sum(a) FROM hits GROUP BY 1"
	c.DB("s0").Want(rows, "7|300|0")
	c.DB("s1").Want(rows, "42|900|900")
}

// Advancing a sequence locks it until the commit.
func TestManySequencesTakeFewLocks(t *testing.T) {
	t.Parallel()
	c := withTables(t, "", `
		CREATE TABLE numbered (bucket int PRIMARY KEY);
		DO $$ BEGIN FOR n IN 1..900 LOOP EXECUTE format('CREATE SEQUENCE number_%s', n); END LOOP; END $$`,
		"INSERT INTO numbered VALUES (42); SELECT setval(seqrelid, 1000) FROM pg_sequence WHERE seqrelid::regclass::text LIKE 'number%'")
	// The offer is the last write of the transaction that advances them.
	c.DB("s1").Exec(`
		CREATE FUNCTION count_locks() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
		  ASSERT (SELECT count(*) <= 800 FROM pg_locks WHERE pid = pg_backend_pid()), 'too many locks';
		  RETURN NULL;
		END $$;
		CREATE TRIGGER count_locks AFTER INSERT ON bucketshift.offer EXECUTE FUNCTION count_locks();
		ALTER TABLE bucketshift.offer ENABLE ALWAYS TRIGGER count_locks`)
	c.Move(bucket, "s1")
	c.DB("s1").Want("SELECT count(*) FROM pg_sequences WHERE sequencename LIKE 'number%' AND last_value >= 1000", "900")
}
