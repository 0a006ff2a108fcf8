package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Here is what a driver does about a shard or a catalog that has lost writes, in a failover or a restore.

// recover comes before any stop, since a failover may be what has made the guards unfit. It keeps the ending if not.
func (r *run) recover(ctx context.Context, end ending) ending {
	if r.guards == nil {
		return end
	}
	result, err := failover.Recover(ctx, r.cluster, failover.Request{Buckets: r.Scope.Buckets()})
	for _, step := range result.Steps[:min(len(result.Steps), attempt.MaxWarnings)] {
		r.log.Warn().Msgf("recovered bucket %s: %s", refusal.Arg(step.Bucket), step.Outcome)
	}
	switch {
	case len(result.Steps) > 0:
		r.failures = 0
		return endAfter(restart, r.Note("recovered: "+result.Steps[0].Outcome))
	case err != nil && pg.Transient(err):
		return ending{tryLater, err}
	case err != nil:
		r.log.Warn().Err(err).Msg("recover has failed")
	case result.Obstacle() != nil && result.Obstacle().Status == refusal.Failed:
		return ending{tryLater, result.Obstacle()}
	case result.Obstacle() != nil:
		return ending{stop, refusal.ByBucket(result.Obstacles)}
	}
	// Another process may have been quicker, and has then ended the claim.
	if err := r.Claim.Check(ctx, r.Source.Bulk); pg.Transient(err) {
		return ending{tryLater, err}
	}
	for _, s := range []*attempt.Shard{r.Source, r.Target} {
		if silent := result.Silent[s.Name]; pg.Transient(silent) && s.Started != "" {
			return ending{tryLater, silent}
		}
	}
	return end
}

// restoreMembers ends the attempt if a restored catalog had lost some of the group. Without them, the checkpoint would pass their changes.
func (r *run) restoreMembers(ctx context.Context) error {
	unlisted, err := fence.Unfinished(ctx, r.Source.Bulk, r.Claim.Move)
	if unlisted = slices.DeleteFunc(unlisted, r.Scope.Has); err != nil || len(unlisted) == 0 {
		return err
	}
	failed, err := r.cluster.Reconcile(ctx, nil)
	if err = cmp.Or(err, failed[r.Source.Name]); err != nil {
		return err
	}
	// Or the catalog has ended them, and a shard has lost that.
	if _, err := failover.Recover(ctx, r.cluster, failover.Request{Buckets: unlisted, Silent: failed}); err != nil {
		return err
	}
	if all, err := r.goals.refresh(); err != nil || all.among(unlisted) == nil {
		return err
	}
	return attempt.ErrRestart
}

// endOvertaken ends moves that later ones have overtaken.
func (r *run) endOvertaken(ctx context.Context) error {
	if !r.others {
		if err := r.Source.Slot.Drop(ctx, r.Source.Bulk); err != nil {
			return err
		}
		target, err := r.cluster.Shard(ctx, r.Target.Name)
		if err != nil {
			return err
		}
		if err := r.Target.Slot.Drop(ctx, target.DB); err != nil {
			return err
		}
	}
	return r.goals.lease.End(r.moves, "ended: a later move has replaced it", false)
}

// checkNotOvertaken fails if the target has seen a later epoch than a source that owns the bucket.
func checkNotOvertaken(ctx context.Context, p attempt.Pair, source fence.Guards) error {
	theirs, err := failover.GuardsOver(ctx, p.Target.Bulk, p.Scope.Space(), p.Scope.Buckets())
	for bucket, over := range theirs {
		if err == nil && source[bucket].Owns() && slices.ContainsFunc(over, func(g fence.Guard) bool { return g.Epoch > source[bucket].Epoch }) {
			return failover.LostCutover(p.Source.Name)
		}
	}
	return err
}

// awaitTakeOver keeps a move back off old copies for as long as a standby of the owner could need them.
func (r *run) awaitTakeOver(ctx context.Context) error {
	theirs, err := failover.GuardsOver(ctx, r.Target.Bulk, r.Scope.Space(), r.Scope.Buckets())
	since, needed := failover.EarliestLetGo(slices.Concat(slices.Collect(maps.Values(theirs))...))
	if err != nil || !needed {
		return err
	}
	defer r.Meter.EndWait(monitor.ForStandby)
	standbys := r.Source.Standbys(since)
	standbys.DB = r.Source.Serial
	at, err := standbys.Position(ctx)
	for err == nil {
		var lagging failover.Lagging
		if lagging, err = standbys.Reach(ctx, at, pollInterval); err == nil && lagging == "" {
			return r.Claim.Check(ctx, r.Source.Serial)
		}
		r.Meter.Wait(monitor.ForStandby, string(lagging), monitor.WaiveStandby)
	}
	return err
}
