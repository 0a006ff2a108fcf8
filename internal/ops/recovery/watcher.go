package recovery

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Reconciling reads every guard, so without a reason it is done seldom.
const reconcileInterval = time.Minute

// Watcher runs recovery after each restart or promotion of a server, while any bucket is unsettled, and every reconcileInterval.
type Watcher struct {
	Service *Service

	histories map[string]string // by shard, and the catalog's under ""
	passed    time.Time         // when every bucket was last looked at
	unsettled atomic.Pointer[[]cluster.Unsettled]
	steps     atomic.Int64
}

// Round compares the servers' histories with those of the last round.
func (w *Watcher) Round(ctx context.Context) error {
	s := w.Service
	histories := w.readHistories(ctx)
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	var result failover.Result
	var err error
	switch left := w.unsettled.Load(); {
	case !maps.Equal(histories, w.histories) || time.Since(w.passed) >= reconcileInterval:
		w.histories, w.passed = histories, time.Now()
		result, err = s.Pass(ctx, failover.Request{}, nil)
	case left != nil && len(*left) > 0: // reading every guard each second would be too much
		result, err = failover.Recover(ctx, s.Cluster, failover.Request{Buckets: Buckets(*left)})
		if len(result.Steps) > 0 {
			w.passed = time.Time{}
		}
	default:
		return nil
	}
	s.logRecovered(result.Steps)
	w.steps.Add(int64(len(result.Steps)))
	if err == nil || len(result.Unsettled) > 0 {
		w.unsettled.Store(&result.Unsettled)
	}
	for name := range result.Silent {
		delete(w.histories, name) // so that its next answer starts a full pass
	}
	if err != nil {
		w.passed = time.Time{}
		return s.Cluster.Catalog.Explain(err)
	}
	if result.Obstacle() != nil {
		return result.Obstacle()
	}
	return nil
}

// readHistories leaves out the servers that do not answer.
func (w *Watcher) readHistories(ctx context.Context) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, catalog.QueryTimeout)
	defer cancel()
	c := w.Service.Cluster
	ofCatalog, err := failover.History(ctx, c.Catalog.DB, c.Catalog.Server.Name)
	histories, _ := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) (string, error) {
		return failover.History(ctx, shard.DB, shard.Name)
	})
	if err == nil {
		histories[""] = ofCatalog
	}
	return histories
}

// Buckets lists the names of unsettled buckets.
func Buckets(unsettled []cluster.Unsettled) []string {
	return seq.Map(unsettled, func(u cluster.Unsettled) string { return u.Bucket })
}

// Totals has the buckets that were unsettled when it last looked, and counts the steps that it has taken to recover others.
func (w *Watcher) Totals() (unsettled []cluster.Unsettled, steps int64) {
	if found := w.unsettled.Load(); found != nil {
		unsettled = *found
	}
	return unsettled, w.steps.Load()
}
