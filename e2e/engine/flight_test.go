package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/network"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestPauseTakesFewRoundTrips(t *testing.T) {
	t.Parallel()
	const most = 8
	for _, tables := range []int{4, 100} {
		t.Run(fmt.Sprint(tables, " tables"), func(t *testing.T) {
			t.Parallel()
			// A busy machine can add a generation, and never take one away. So the lowest count is the true one.
			buckets := []int{42, 43, 44}
			c := manyTables(tables, "max_pause = \"60s\"\n", buckets...).start(t)
			wire := newLockstep()
			c.SetURL("s0", wire.before(t, c.DB("s0"))) // with the catalog
			c.SetURL("s1", wire.before(t, c.DB("s1")))
			for _, b := range buckets {
				trips := countPause(t, c, wire, tables, b, 4*most)
				t.Logf("%d round trips", trips)
				if trips <= most {
					return
				}
			}
			t.Errorf("no pause took %d round trips or fewer", most)
		})
	}
}

// countPause moves a bucket, and counts from the fence to take_over, both included, but no further than the limit.
// The last transaction that the fence waits for has inserted, updated and deleted in every table.
func countPause(t *testing.T, c *pgtest.Cluster, wire *lockstep, tables, b, limit int) (trips int) {
	source, target, name := c.DB("s0"), c.DB("s1"), strconv.Itoa(b)
	writes := func(n int) string {
		sql := fmt.Sprintf("SELECT bucketshift.enter('%d');", b)
		for i := range tables {
			sql += fmt.Sprintf(`INSERT INTO t%[1]d (bucket, parent, val) VALUES (%[2]d, %[2]d * 1000 + 1, 0);
				UPDATE t%[1]d SET val = val + 1 WHERE id = %[2]d * 1000 + 2; DELETE FROM t%[1]d WHERE id = %[2]d * 1000 + 10 + %[3]d;`, i, b, n)
		}
		return sql
	}
	move := c.Hold(name, "s1", pgtest.HoldAt(hook.BeforeFence))
	source.Exec(writes(1))
	cutover := c.Start([]string{"cutover", name})
	move.Await(hook.BeforeFence)
	last := source.Session("BEGIN;" + writes(2))

	wire.halt()
	move.Release(hook.BeforeFence)
	pgtest.Eventually(t, "the fence", func() bool {
		wire.step()
		return source.Value("SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted") == "t"
	})
	last.Exec("COMMIT")
	wire.settle()
	trips = 1
	pgtest.Eventually(t, "take_over", func() bool {
		if wire.step() {
			trips++
		}
		return trips >= limit || target.Value("SELECT state FROM bucketshift.guard WHERE bucket = $1", name) == "ACTIVE"
	})
	wire.resume()

	cutover.Wait().Expect(refusal.Done)
	move.Wait().Expect(refusal.Done)
	wantRows(t, manyRows(target, tables, b), manyRows(source, tables, b))
	return trips
}

type rowID struct {
	table int
	id    int64
}

// scribe writes to manyTables, and keeps a ledger. It changes only rows of its own, so no clock is needed.
type scribe struct {
	bucket int
	ledger map[rowID]int // a row's val
	rows   []rowID
}

func (s *scribe) write(ctx context.Context, router *client.Client, tables int) error {
	made := rowID{table: rand.IntN(tables)}
	i := rand.IntN(len(s.rows))
	old, deleting := s.rows[i], rand.IntN(4) == 0
	err := router.WriteTx(ctx, strconv.Itoa(s.bucket), pgx.TxOptions{}, func(tx pgx.Tx) error {
		change := "UPDATE t%d SET val = val + 1 WHERE id = $1"
		if deleting {
			change = "DELETE FROM t%d WHERE id = $1"
		}
		if _, err := tx.Exec(ctx, fmt.Sprintf(change, old.table), old.id); err != nil {
			return err
		}
		insert := fmt.Sprintf("INSERT INTO t%d (bucket, parent, val) VALUES ($1, $2, 0) RETURNING id", made.table)
		return tx.QueryRow(ctx, insert, s.bucket, s.bucket*1000+1).Scan(&made.id)
	})
	if err != nil {
		return err
	}
	s.ledger[made] = 0
	if deleting {
		delete(s.ledger, old)
		s.rows[i] = made
	} else {
		s.ledger[old]++
		s.rows = append(s.rows, made)
	}
	return nil
}

func TestHundredWrittenTablesMoveOverANetwork(t *testing.T) {
	t.Parallel()
	const (
		tables  = 100
		scribes = 2 // of each bucket
		think   = 10 * time.Millisecond
	)
	owners := map[int]string{42: "s1", 7: "s0"}
	c := manyTables(tables, "max_pause = \"5s\"\n", 42, 7).start(t)
	network.To(t, c, "s0").Delay(network.Replies, 2*time.Millisecond)
	network.To(t, c, "s1").Delay(network.Replies, 2*time.Millisecond)
	router := c.Client()

	var all []*scribe
	for b := range owners {
		for n := range scribes {
			s := &scribe{bucket: b, ledger: map[rowID]int{}}
			for table := range tables {
				for id := 1 + n; id <= 100; id += scribes {
					row := rowID{table, int64(b*1000 + id)}
					s.ledger[row] = 0
					if id > 1 { // the first is everyone's parent
						s.rows = append(s.rows, row)
					}
				}
			}
			all = append(all, s)
		}
	}
	var stopped atomic.Bool
	var writing errgroup.Group
	for _, s := range all {
		writing.Go(func() error {
			for last := false; !last; time.Sleep(think) {
				last = stopped.Load() // so each writes once more after the cutover
				if err := s.write(t.Context(), router, tables); err != nil {
					return err
				}
			}
			return nil
		})
	}
	c.Move(bucket, "s1")
	stopped.Store(true)
	must(t, writing.Wait())

	for b, owner := range owners {
		var want []string
		for _, s := range all {
			for row, val := range s.ledger {
				if s.bucket == b {
					want = append(want, fmt.Sprintf("%d|%d|%d", row.table, row.id, val))
				}
			}
		}
		wantRows(t, manyRows(c.DB(owner), tables, b), want)
	}
}
