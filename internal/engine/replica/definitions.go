package replica

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/maintenance"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// buildIndexes builds those that the first copy has gone without, several at once. Each locks writers out of its table, so this
// is only for when no batch goes to any table. An index that a crash has left unbuilt is found by the next attempt's survey.
func (r *Replica) buildIndexes(ctx context.Context) error {
	var indexes []ddl.Object
	err := r.look(ctx, func() {
		if len(r.tables.Copying()) == len(r.layout.Moving) {
			indexes = r.survey.Definitions.Undone.Indexes()
		}
	})
	if err != nil || len(indexes) == 0 {
		return err
	}
	defer r.countAsProgress()()
	return pace.Each(ctx, r.cfg.Gate, indexes, func(ctx context.Context, index ddl.Object) (int64, error) {
		err := pipeline.Transact(ctx, r.cfg.Target.Bulk, r.cfg.Claim.Importing(), func(tx *pipeline.Tx) error {
			tx.Add(commitAsynchronously)
			tx.Once(index.Create)
			return nil
		})
		hook.At(hook.IndexBuilt)
		return 0, err
	})
}

// countAsProgress keeps one long statement from being taken for a move that has stalled, until the function that it returns is called.
func (r *Replica) countAsProgress() (end func()) {
	ended := make(chan struct{})
	go func() {
		for {
			select {
			case <-ended:
				return
			case <-time.After(surveyInterval):
				r.cfg.Meter.Advanced()
			}
		}
	}()
	return func() { close(ended) }
}

// finishDefinitions makes all that the target still lacks, once its tables have their rows. No batch is applied meanwhile. A constraint
// that the rows do not meet yet stays undone, and is tried again with the next survey. Only a new attempt may drop a table.
func (r *Replica) finishDefinitions(ctx context.Context) error {
	var current *survey.Survey
	err := r.do(ctx, func() error {
		if s := r.survey; r.retired || s.Impossible || s.Definitions.Undone.Empty() || !r.caughtUp {
			return nil
		}
		if r.departures.Any() { // what differs may be a migration of a bucket that the target now owns; the next attempt leaves that out
			return attempt.ErrRestart
		}
		if running, err := maintenance.Running(ctx, r.cfg.Source.Bulk); err != nil || running != "" {
			return err
		}
		defer r.countAsProgress()()
		current = r.survey
		return current.Definitions.Apply(ctx, r.cfg.Pair, true, func(*pipeline.Tx, []string) error { return attempt.ErrRestart })
	})
	if err != nil || current == nil {
		return err
	}
	return r.resurvey(ctx, current)
}
