package engine

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// polls matches the statements that timers send. That takes in both round trips of a batch, unless it compares keys too.
var polls = regexp.MustCompile(strings.Join([]string{
	`WITH holder AS`, `heartbeat = now\(\)`, `wal_status`, `pg_postmaster_start_time\(\), min\(`, `replay_lag`, `WITH locks AS`,
	`pg_snapshot_xmin`, `-- ping`, `^\s*SELECT pg_snapshot_xmax[^;]*$`, `bucketshift\.advance\(`, `-- A hash of all`,
}, "|"))

func TestSmallMoveTakesFewRoundTrips(t *testing.T) {
	t.Parallel()
	const tables = 100
	c := manyTables(tables, "max_pause = \"60s\"\n", 42, 43).start(t)
	relay := c.CountTrips()
	move := func(bucket string, most int) {
		result, trips, chain := relay.Of(c.StartMove(bucket, "s1"), polls)
		result.Expect(refusal.Done)
		if t.Logf("bucket %s: %d round trips:\n%s", bucket, trips, chain); trips > most {
			t.Errorf("bucket %s: want at most %d", bucket, most)
		}
	}
	move("42", 102)
	wantRows(t, manyRows(c.DB("s1"), tables, 42), manyRows(c.DB("s0"), tables, 42))

	// The writer goes from table to table until the bucket has moved.
	writer, refused := c.DB("s0").Connect(), make(chan error, 1)
	go func() {
		var err error
		for n := 0; err == nil; n++ {
			_, err = writer.Exec(t.Context(), fmt.Sprintf(
				"SELECT pg_sleep(0.01); SELECT bucketshift.enter('43'); UPDATE t%d SET val = val + 1 WHERE id = %d", n%tables, 43001+n/tables%100))
		}
		refused <- err
	}()
	move("43", 118)
	if err := <-refused; pg.Code(err) != pg.Moved {
		t.Errorf("the writer has ended with: %v", err)
	}
	wantRows(t, manyRows(c.DB("s1"), tables, 43), manyRows(c.DB("s0"), tables, 43))
}

// Small tables share a transaction, even if their rows turn out to be large.
func TestSmallTablesAreCopiedTogether(t *testing.T) {
	t.Parallel()
	d := database{config: "max_pause = \"60s\"\n"}
	var reads []string
	for i, kind := range []string{"text", "xml", "text"} { // xml travels as text, and the others in binary
		d.both += fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, bucket int NOT NULL, body %s);", i, kind)
		d.source += fmt.Sprintf(`INSERT INTO t%d VALUES (1, 42, E'\\.\n'), (2, 42, NULL), (3, 43, repeat('x', 3 << 20)::%s);`, i, kind)
		reads = append(reads, fmt.Sprintf("SELECT %[1]d, id, md5(body::text) FROM t%[1]d;", i))
	}
	c := d.start(t)
	for _, bucket := range []string{"42", "43"} {
		c.Move(bucket, "s1")
		got := c.DB("s1").Int(`
			SELECT count(DISTINCT xmin::text) FROM (
			  SELECT xmin, bucket FROM t0 UNION ALL SELECT xmin, bucket FROM t1 UNION ALL SELECT xmin, bucket FROM t2) t WHERE bucket = ` + bucket)
		if got != 1 {
			t.Errorf("bucket %s was written by %d transactions", bucket, got)
		}
	}
	wantRows(t, c.DB("s1").Query(strings.Join(reads, "")), c.DB("s0").Query(strings.Join(reads, "")))
}

// Reading a sequence locks it, and a schema of 2,000 tables has as many.
func TestManySequencesKeepToTheBudgetOfLocks(t *testing.T) {
	t.Parallel()
	const tables, serials, most = 3, 300, 800
	d := database{config: "max_pause = \"60s\"\n"}
	for i := range tables {
		d.both += fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, bucket int NOT NULL", i)
		for n := range serials {
			d.both += fmt.Sprintf(", n%d serial", n)
		}
		d.both += ");"
	}
	d.source = "INSERT INTO t2 (id, bucket) VALUES (1, 42)"
	c := d.start(t)
	move := c.StartMove("42", "s1")
	var peak int64
	for ; !move.Exited(); time.Sleep(5 * time.Millisecond) {
		for _, shard := range []string{"s0", "s1"} {
			peak = max(peak, c.DB(shard).Int("SELECT max(n) FROM (SELECT count(*) AS n FROM pg_locks GROUP BY pid) held"))
		}
	}
	move.Wait().Expect(refusal.Done)
	if t.Logf("%d locks", peak); peak > most {
		t.Errorf("want at most %d in one session", most)
	}
	// Each sequence must still be matched with its own twin.
	wantRows(t, c.DB("s1").Query("SELECT nextval('t0_n0_seq'), nextval('t2_n0_seq'), nextval('t2_n299_seq')"), []string{"1|2|2"})
}
