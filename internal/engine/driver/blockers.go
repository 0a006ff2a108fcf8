package driver

import (
	"context"
	"errors"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// The shards' constraints, subscriptions and slots are checked again before a cutover, unless that was done within this time.
const recheckInterval = 2 * time.Second

// clearToCutOver repeats the checks whose answer can have changed since the move began. If one fails, it refuses the
// cutover or waits a moment. DDL reaches the shards one after the other, so a difference between them is waited for.
func (s *syncer) clearToCutOver(ctx context.Context, wanted members) (bool, error) {
	// The remedy may be lines of the configuration, so what is added to it is a comment.
	refuse := func(cause *refusal.Refusal) (bool, error) {
		s.Meter.EndWait(monitor.ForFence)
		return false, s.goals.refuseAll(wanted, cause, "# ")
	}
	cause, err := s.copy.FindUnclassified(ctx)
	if err != nil {
		return false, err
	}
	if err := s.copy.RereadRules(ctx); err != nil {
		return false, err
	}
	if cause != nil {
		return refuse(cause)
	}
	if time.Since(s.rechecked) < recheckInterval {
		return true, nil
	}
	err = attempt.Together(ctx, s.copy.FindReaders, func(ctx context.Context) (err error) {
		cause, err = s.Target.DownstreamObstacle(ctx)
		return err
	})
	if err != nil {
		return false, err
	}
	if cause != nil {
		return refuse(cause)
	}
	tables, err := s.copy.Survey(ctx)
	if err != nil {
		return false, err
	}
	end := func(shard *attempt.Shard, layout *schema.Layout) preflight.End {
		return preflight.End{Shard: &cluster.Shard{Server: shard.Server, DB: shard.Bulk}, Layout: layout}
	}
	report, err := preflight.Again(ctx, s.cluster, s.Scope.Buckets(), end(s.Source, tables.Layout), end(s.Target, tables.Theirs))
	if err != nil {
		return false, err
	}
	if err := report.Err(); err != nil {
		s.Meter.Wait(monitor.ForFence, survey.SchemaChange(refusal.From(err)), monitor.StatedInReason)
		return false, retry.Sleep(ctx, replica.RoundInterval)
	}
	s.rechecked = time.Now()
	return true, nil
}

// refuseBlocked refuses the cutover of the buckets that the proof stands against, and reports whether there were any.
func (s *syncer) refuseBlocked(ctx context.Context, wanted members, proof replica.Proof) (bool, error) {
	causes := blocked(wanted, proof.Report)
	skipping := wanted.where(func(m catalog.Move) bool { return proof.Unguarded[m.Bucket].Table != "" && !m.Options.AllowUnguarded })
	if skipping != nil {
		enforced, err := enforce.Covers(ctx, s.Source.Light, proof.Survey.Layout)
		if err != nil {
			return false, err
		}
		for _, m := range skipping {
			if write, bucket := proof.Unguarded[m.Bucket], refusal.Arg(m.Bucket); !enforced {
				causes[m.Bucket] = refusal.New(refusal.Refused, "an unguarded write to %s on %s at %s skipped the guard of bucket %s, so a cutover could lose the next one",
					write.Table, m.Source, refusal.Time(write.At), bucket).
					Then("run: bucketshift enforce on; or, once every writer begins with bucketshift.enter(): %s",
						refusal.Command(refusal.Cutover, "cutover %s", bucket).With(refusal.AllowUnguarded, "")).
					Offering(refusal.AllowUnguarded)
			}
		}
	}
	failures := wanted.failures(func(m catalog.Move) *refusal.Refusal { return causes[m.Bucket] })
	if failures == nil {
		return false, nil
	}
	s.Meter.EndWait(monitor.ForFence)
	showBlockers(s.Meter, wanted, proof.Report)
	return true, errors.Join(s.goals.beat(), s.goals.refuse(failures))
}
