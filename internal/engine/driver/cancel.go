package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/jackc/pgx/v5/pgxpool"
)

// cancel abandons moves. The claim is raised on the source and their guards are not MOVED, so no cutover can happen any more.
func (r *run) cancel(ctx context.Context) error {
	r.Meter.EndWaits()
	lease := r.goals.lease
	// The slot goes first: it is what endangers the source, and nothing below may hold that up.
	if !r.others {
		if err := r.Source.DropSlot(ctx); err != nil {
			return err
		}
		hook.At(hook.SlotDropped)
	}
	begun := r.moves.where(func(m catalog.Move) bool { return r.guards[m.Bucket].Owns() && r.guards[m.Bucket].Move == r.Claim.Move })
	if begun != nil {
		if err := r.release(ctx, begun.buckets()); err != nil {
			return err
		}
	} else if head := r.moves[0]; head.Phase == catalog.Queued && head.RowsTotal == 0 && (r.others || len(r.moves) == head.GroupSize) {
		return lease.End(r.moves, "cancelled", false) // they never began. A source that was restored would have forgotten one that did
	}
	if err := r.open(ctx, r.Target); err != nil {
		return err
	}
	if err := checkNotOvertaken(ctx, r.Pair, r.guards); err != nil {
		return err
	}
	if err := r.Claim.Abandon(ctx, r.Target.Bulk, r.Scope.Buckets()); err != nil {
		return err
	}
	hook.At(hook.TargetClosed)
	kept, err := r.emptyTarget(ctx)
	if err == nil && !r.others {
		err = r.forgetGroup(ctx, false)
	}
	if err != nil {
		return err
	}
	if err := r.goals.beat(); err != nil {
		return err
	}
	for i, m := range r.moves.where(func(m catalog.Move) bool { return kept[m.Bucket] != nil }) {
		why := keptCopy(m, kept[m.Bucket])
		if i < attempt.MaxWarnings {
			r.log.Warn().Msg(why)
		}
		if err := lease.End(members{m}, "cancelled; "+why, true); err != nil {
			return err
		}
	}
	return lease.End(r.moves, "cancelled", false)
}

func keptCopy(m catalog.Move, obstacle error) string {
	if _, changed := errors.AsType[copies.ChangedError](obstacle); !changed {
		return fmt.Sprintf("the copy on %s is kept: %s", m.Target, refusal.From(obstacle).Problem)
	}
	return fmt.Sprintf("the copy on %s is kept, since it may hold a write that %s lacks: %s; bucketshift verify %s lists the keys that differ; "+
		"copy any such write to the owner, then run: bucketshift cleanup %[4]s --now --force", m.Target, m.Source, obstacle, refusal.Arg(m.Bucket))
}

// release returns the source's guards to ACTIVE.
func (r *run) release(ctx context.Context, buckets []string) error {
	busy, _, err := r.Claim.Release().Idle(ctx, r.Source.Bulk, buckets)
	for _, bucket := range busy {
		if err == nil {
			_, err = r.changeBusyGuard(ctx, r.Claim.Release(), bucket)
		}
	}
	if err != nil {
		return err
	}
	hook.At(hook.SourceReleased)
	released, err := fence.ReadMany(ctx, r.Source.Serial, buckets)
	if err != nil {
		return err
	}
	return r.goals.lease.SetRoutes(routesOf(released))
}

// imported is the rows that the moves have written on the target.
func (r *run) imported() copies.Import {
	return copies.Import{
		Pair: r.Only(r.moves.buckets()), Rules: r.replica.Rules, Forced: r.moves.where(forced).buckets(), Differ: r.moves.head().Mismatches > 0,
	}
}

// emptyTarget deletes what the move has copied, and says of which buckets it may not. Rows that began as an old copy are left to cleanup.
func (r *run) emptyTarget(ctx context.Context) (kept copies.Obstacles, err error) {
	guards, err := fence.ReadMany(ctx, r.Target.Bulk, r.Scope.Buckets())
	if err != nil {
		return nil, err
	}
	var records copies.Records
	var layout *schema.Layout
	abandoned := r.moves.where(func(m catalog.Move) bool { return guards[m.Bucket].Is(fence.Moved, r.Claim.Move) })
	if abandoned != nil {
		records, layout, err = r.only(abandoned).imported().Seal(ctx)
	}
	if err == nil && !r.others {
		err = r.Target.DropSlot(ctx)
	}
	if err != nil || abandoned == nil {
		return nil, err
	}
	maps.DeleteFunc(records, func(_ string, record *copies.Record) bool { return record.Move != r.Claim.Move })
	ours := r.Only(slices.Collect(maps.Keys(records)))
	if cause, err := r.Target.DownstreamObstacle(ctx); err != nil || cause != nil {
		kept = copies.Obstacles{}
		for bucket := range records {
			if cause != nil {
				kept[bucket] = refusal.New(refusal.Refused, "%s; bucketshift check has the remedy; then run: bucketshift cleanup %s --now", cause.Problem, refusal.Arg(bucket))
			}
		}
		return kept, err
	}
	if r.diskFull {
		defer r.vacuum(ctx, layout.Moving)
	}
	kept, err = copies.On(ours, r.Target, layout).Delete(ctx, copies.Deletion{
		Guards: guards, Records: records, MaxRows: r.Config.ChunkRows, Unshared: abandoned[0].Alone(), Mirrored: r.Target.Downstream.Mirrored(),
		ConfirmOwners: failover.ConfirmOwners(r.cluster, r.Target.Name, guards), Progress: func(int64, int64) {},
		Owners: func(context.Context, []string) ([]*pgxpool.Pool, error) { return []*pgxpool.Pool{r.Source.Bulk}, nil },
	})
	if err != nil {
		return kept, err
	}
	return kept, shared.Sweep(ctx, r.Target.Bulk, layout, r.Claim.Move, abandoned.buckets(), func(work func(*pipeline.Tx) error) error {
		return pipeline.Transact(ctx, r.Target.Bulk, r.Claim.Holding(), work)
	})
}

// vacuum lets the target's own tenants use the space of the deleted copy at once.
func (r *run) vacuum(ctx context.Context, tables []*schema.Table) {
	for _, t := range tables {
		if _, err := r.Target.Bulk.Exec(ctx, "VACUUM (SKIP_LOCKED) "+t.Name.SQL()); err != nil {
			r.log.Warn().Err(err).Msgf("%s on %s was not vacuumed", t, r.Target.Name)
		}
	}
}
