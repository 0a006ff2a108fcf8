package crash

import (
	"context"
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
)

// Not parallel, since the goroutines of other tests would count.
func TestDrivingLeaksNoGoroutineOrConnection(t *testing.T) {
	r := quietRig(t, longPause)
	before := goleak.IgnoreCurrent()
	r.writers = r.write(bucket)
	cfg, err := config.Load(r.ConfigPath)
	must(t, err)
	c, err := cluster.Open(t.Context(), cfg)
	must(t, err)
	defer c.Close()
	var observe func(catalog.Group)
	m := control.New(c, control.Options{Observe: func(groups []catalog.Group) { observe(groups[0]) }})
	hold := func(ctx context.Context, to string, until func(catalog.Move) bool) (catalog.Move, error) {
		moves, err := m.Goals.Queue(ctx, goals.Request{Buckets: []string{bucket}, Target: to, Hold: true})
		must(t, err)
		return catalog.First(m.Scheduler.Attend(ctx, moves, until))
	}

	// An interrupted hold, a move that loses every connection once, a cancel and a cleanup.
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	observe = func(g catalog.Group) {
		if g.Phase == catalog.Ready {
			interrupt()
		}
	}
	_, err = hold(ctx, "s1", nil)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the interrupted hold returned %v", err)
	}
	cut := false
	observe = func(catalog.Group) {
		if !cut && r.DB("s0").Value("SELECT active FROM pg_replication_slots") == "t" {
			cut = true
			r.ExecAll("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'bucketshift %'")
			_, err := m.Goals.AskCutover(t.Context(), bucket, catalog.Options{})
			must(t, err)
		}
	}
	move, err := hold(t.Context(), "s1", nil)
	must(t, errors.Join(err, goals.CutoverOutcome(move)))
	_, err = hold(t.Context(), "s0", func(move catalog.Move) bool { return move.Phase == catalog.Ready })
	must(t, err)
	move, err = m.Goals.AskCancel(t.Context(), bucket)
	must(t, err)
	move, err = catalog.First(m.Scheduler.Attend(t.Context(), []catalog.Move{move}, nil))
	must(t, errors.Join(err, goals.CancelOutcome(move)))
	_, err = m.OldCopies.Cleanup(t.Context(), []string{bucket}, oldcopies.CleanupOptions{Now: true})
	must(t, err)

	c.Close()
	r.wantEmpty("s0")
	r.judge("s1", bucket, r.writers)
	// pgx closes a broken connection in the background, which can outlast goleak's own patience.
	defer func() { must(t, goleak.Find(before)) }()
	r.await("every goroutine to end", func() bool { return goleak.Find(before) == nil })
	for _, shard := range r.shards {
		r.DB(shard).AwaitDisconnected()
	}
}
