package oldcopies

import (
	"cmp"
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	// CleanInterval is how often serve looks for old copies that are due.
	CleanInterval = time.Second
	// The most old copies that a round looks at, and that it names in the log.
	maxDue, maxLogged = 4 * catalog.MaxGroup, 10
)

// Cleaner deletes the old copies that are due, a shard's together. One that may hold a write is recorded as refused, and waits for a person.
type Cleaner struct {
	cluster *cluster.Cluster
	log     zerolog.Logger
	failing *retry.Each[int64] // groups
}

// NewCleaner returns a Cleaner that backs off from each group whose cleanup fails.
func NewCleaner(c *cluster.Cluster, log zerolog.Logger) *Cleaner {
	return &Cleaner{c, log, retry.ForEach[int64](CleanInterval, 10*time.Minute)}
}

// Round deletes the copies that are due now.
func (cl *Cleaner) Round(ctx context.Context) error {
	due, err := cl.cluster.Catalog.Due(ctx, cl.cluster.Config.KeepSource, maxDue)
	for _, batch := range batchesOf(cl.cluster.Space.By, seq.Filter(due, func(c catalog.Copy) bool { return c.Driver == nil && cl.failing.Resting(c.Group) == nil })) {
		result, err := clean(ctx, cl.cluster, batch, CleanupOptions{})
		if ctx.Err() != nil {
			return nil
		}
		cl.report(batch, result, err)
	}
	return cl.cluster.Catalog.Explain(err)
}

// report logs what became of the copies that no other process had, and backs off from the groups that have failed.
func (cl *Cleaner) report(copies []catalog.Copy, result notDeleted, failure error) {
	failed, kept, busy := map[int64]error{}, 0, seq.Set(catalog.Keys(result.Busy))
	copies = seq.Filter(copies, func(c catalog.Copy) bool { return !busy[c.Key] })
	for _, c := range copies {
		err := failure
		if cause := result.Refused[c.Key]; err == nil && cause != nil {
			err = cause
		}
		failed[c.Group] = cmp.Or(failed[c.Group], err)
		entry := cl.log.With().Int64("move", cmp.Or(c.Move, c.Group)).Str("bucket", c.Bucket).Logger()
		switch {
		case err != nil:
			if kept++; kept <= maxLogged {
				entry.Warn().Msgf("the old copy on %s was not deleted: %s", c.Shard, refusal.From(err))
			}
		case len(copies) <= maxLogged:
			entry.Info().Msgf("the old copy on %s is deleted", c.Shard)
		}
	}
	if len(copies) > maxLogged {
		cl.log.Info().Msgf("%d old copies on %s are deleted, and %d stay", len(copies)-kept, copies[0].Shard, kept)
	}
	for group, err := range failed {
		cl.failing.Record(group, err)
	}
}
