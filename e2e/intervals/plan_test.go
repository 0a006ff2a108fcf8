package intervals

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// hammer writes the keys that next gives, until the function that it returns is called.
func (r *rig) hammer(next func() int) (stop func()) {
	router, done := r.Client(), make(chan error)
	ctx, cancel := context.WithCancel(r.t.Context())
	go func() {
		var err error
		for err == nil {
			key := next()
			err = router.Write(ctx, fmt.Sprint(key), func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "INSERT INTO items VALUES ($1, 0, 1) ON CONFLICT (item_id) DO UPDATE SET val = 1", key)
				return cmp.Or(err, retry.Sleep(ctx, time.Millisecond))
			})
		}
		done <- err
	}()
	return func() {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			r.t.Errorf("the writer has failed: %v", err)
		}
	}
}

func TestSplitHalvesTheSizeOrTheLoadAndNeverForEver(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0")
	r.Must("split", "..")
	r.want("..500000 s0, 500000.. s0")
	r.DB("s0").Exec("INSERT INTO request_log SELECT 7000, n FROM generate_series(1, 2000) n")
	r.Must("split", "..500000", "--by", "size").Expect(refusal.Done, "key 7000 has", "a bucket of its own")
	r.Run("split", "7000..7001").Expect(refusal.Refused, "cannot be divided")

	stop := r.hammer(func() int { return 900_000 + rand.IntN(100) })
	r.Must("split", "500000..", "--by", "load", "--look", "1s")
	stop()
	last := r.look()[4]
	if last.lo < 900_010 || last.lo > 900_090 {
		t.Errorf("writes to 900000..900100 were halved at %d", last.lo)
	}
	key := 2_000_000
	stop = r.hammer(func() int { key++; return key })
	r.Run("split", last.name, "--by", "load", "--look", "2s").Expect(refusal.Refused, "the highest keys")
	stop()
	stop = r.hammer(func() int { return 8000 + rand.IntN(50)*(rand.IntN(10)/9) })
	r.Must("split", "7001..500000", "--by", "load", "--look", "1s").Expect(refusal.Done, "key 8000 has")
	stop()
	r.want(fmt.Sprintf("..7000 s0, 7000..7001 s0, 7001..8000 s0, 8000..8001 s0, 8001..500000 s0, 500000..%d s0, %[1]d.. s0", last.lo))
	r.AssertNoLeftovers()
}

func TestAPlanSplitsWhereNoWholeBucketFits(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1", "s2")
	path := filepath.Join(t.TempDir(), "plan")
	r.Must("plan", "--out", path).Expect(refusal.Done, "split .. on s0 into", "2 moves")
	r.want(".. s0")
	saved, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path+"2", append(saved, ".. s0 s1\n"...), 0o600))
	r.Run("rebalance", "--plan", path+"2", "--yes").Expect(refusal.Usage, "already moved by line")

	writers := r.StartKeyedWriters()
	r.Must("split", "..", "--at", "500000") // so that a line of the plan lies in two buckets
	r.Must("rebalance", "--plan", path, "--yes", "--canary-latency", "1m", "--canary-pause", "1m")
	r.Must("rebalance", "--plan", path, "--yes").Expect(refusal.Done, "nothing to move")
	for _, shard := range r.shards {
		if n := r.DB(shard).Int("SELECT count(*) FROM generate_series(0, 999999, 1000) n WHERE bucketshift.owns(n::text)"); n < 330 || n > 336 {
			t.Errorf("%s owns %d of the first 1000 items", shard, n)
		}
	}
	r.Must("drain", "s2", "--yes", "--canary-latency", "1m", "--canary-pause", "1m")
	if owners := fmt.Sprint(r.look()); strings.Contains(owners, "s2") {
		t.Errorf("after the drain the owners are %s", owners)
	}
	r.finish(writers.Stop())
}

func TestAutoDecidesOnceRestsAndStopsAtAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1")
	catalog := r.DB("catalog")
	r.Must("split", "..", "--at", "-20")
	r.Must("split", "--at", "-10", "--", "-20..")
	r.Configure("[auto]\nevery = \"200ms\"\nsplit_above = \"50kB\"\nrebalance = true\ncanary_pause = \"1m\"\ncanary_latency = \"1m\"")
	r.DB("s1").Exec("ALTER TABLE items DROP val")
	for range 2 {
		r.Start([]string{"serve", "--listen", "127.0.0.1:0"})
	}
	const actions = "SELECT string_agg(action, ' ' ORDER BY id) FROM bucketshift.decision"
	settles := func(want string) {
		t.Helper()
		catalog.Await("the decisions "+want, "SELECT ("+actions+") LIKE $1", want+"%")
		for range 3 {
			catalog.Await("another round", "SELECT began > $1 FROM bucketshift.auto_round", catalog.Value("SELECT now()"))
		}
		if got := catalog.Value(actions); got != want {
			t.Fatalf("the decisions are %s, want %s", got, want)
		}
	}
	settles("split merge rebalance stop")
	r.Must("auto").Expect(refusal.Done, "split_above is 50 kB", "..-20 and -20..-10", "has stopped")
	r.Must("status").Expect(refusal.Done, "[auto] has stopped")

	r.DB("s1").Exec("DROP TABLE items; CREATE TABLE items (item_id bigint PRIMARY KEY, val bigint NOT NULL, row_version bigint NOT NULL)")
	r.Must("rebalance", "--cancel")
	r.Must("auto", "--resume")
	catalog.Await("the second run", "SELECT count(*) = 2 FROM bucketshift.run WHERE state = 'done' OR state = 'cancelled' OR state = 'stopped' AND id = 2")
	if catalog.Value("SELECT state FROM bucketshift.run WHERE id = 2") == "stopped" {
		t.Fatal(r.Run("auto"))
	}
	settles("split merge rebalance stop resume rebalance")
	for _, shard := range r.shards {
		if n := r.DB(shard).Value("SELECT count(*) FROM items WHERE bucketshift.owns(item_id::text)"); n != "500" {
			t.Errorf("%s owns %s of 1000 items: %v", shard, n, r.look())
		}
	}
}
