package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// rollForward does all that follows the commit point, for buckets that an earlier attempt has cut over. Any process may run it, any number of times.
func (r *run) rollForward(ctx context.Context) error {
	r.Meter.EndWaits()
	if err := r.checkRetention(ctx, r.Source); err != nil {
		return err
	}
	if err := r.open(ctx, r.Target); err != nil {
		return err
	}
	if err := r.announce(ctx, r.moves, func(bucket string) string { return r.guards[bucket].Token }, 0); err != nil {
		return err
	}
	r.hooks().resume(ctx)
	return r.finish(ctx, nil)
}

// announce makes sure that the target has taken buckets over, and records their new routes.
func (r *run) announce(ctx context.Context, wave members, tokenOf func(bucket string) string, pause time.Duration) error {
	target := r.Target
	owners, err := fence.ReadMany(ctx, target.Serial, wave.buckets())
	for bucket, g := range owners {
		if err != nil || g.Owns() && g.Move >= r.Claim.Move {
			continue
		}
		pause = 0 // it was not over yet when it was measured
		if err = fence.TakeOver(ctx, target.Bulk, bucket, tokenOf(bucket)); err == nil {
			owners[bucket], err = fence.Read(ctx, target.Bulk, bucket)
		}
		if err == nil && owners[bucket].Move < r.Claim.Move { // it owns the bucket as it once did
			return failover.LostCutover(target.Name)
		}
	}
	if code := pg.Code(err); code == pg.StillImporting || code == pg.Moved || code == pg.UnknownBucket {
		return refusal.New(refusal.Unfinished, "%s does not know the cutover's token, so it has lost rows, as after a failover or a restore; the old copy on %s is whole",
			target.Name, r.Source.Name).Then("run: bucketshift recover")
	}
	if err != nil {
		return fmt.Errorf("taking over on %s: %w", target.Name, err)
	}
	hook.At(hook.TakenOver)
	if err := r.goals.cutOver(wave, routesOf(owners), pause); err != nil {
		return err
	}
	hook.At(hook.Routed)
	return nil
}

// finish seals the old copies and ends their moves. handover is nil unless this attempt has cut them over.
func (r *run) finish(ctx context.Context, handover *copies.Handover) error {
	r.Meter.EndWaits()
	rows, err := copies.Departed{
		Pair: r.Pair, Handover: handover, Rules: r.replica.Rules.Tables, Distrusted: r.failures > 0 || r.replica.Distrust != nil,
	}.Seal(ctx)
	if err != nil {
		return err
	}
	hook.At(hook.Sealed)
	if err := r.hooks().finish(ctx); err != nil {
		return err
	}
	steps := []func(context.Context) error{func(ctx context.Context) error {
		return errors.Join(copies.Forget(ctx, r.Target.Serial, r.Scope.Buckets(), r.Claim.Move), r.goals.beat())
	}}
	if !r.others {
		steps = append(steps, r.dropSlots, func(ctx context.Context) error { return r.forgetGroup(ctx, true) })
	}
	if err := attempt.Together(ctx, steps...); err != nil {
		return err
	}
	return r.goals.lease.Finish(r.moves, rows, r.Config.KeepSource)
}

// dropSlots drops the source's slot last, since it is what shows a restored catalog that work is left.
func (r *run) dropSlots(ctx context.Context) error {
	var target errgroup.Group
	target.Go(func() error { return r.Target.DropSlot(ctx) })
	err := r.Source.Drop(ctx, func(ctx context.Context, q pg.Querier) error {
		if err := cmp.Or(r.Source.Slot.DropPublication(ctx, q), target.Wait()); err != nil {
			return err
		}
		return r.Source.Slot.Release(ctx, q)
	})
	err = cmp.Or(target.Wait(), err)
	if err == nil {
		hook.At(hook.SlotDropped)
	}
	return err
}

// The end of a move waits this long for the target's standbys. If that is not enough, its cleanup waits instead.
const finishPatience = time.Second

// forgetGroup deletes what the shards have kept for a group that ends. With takenOver, the target's standbys stay on record unless they have that.
func (r *run) forgetGroup(ctx context.Context, takenOver bool) error {
	forgetStandbys := func(s *attempt.Shard, await bool) error {
		s.StopNotingStandbys()
		r.dropDemotedSlots(ctx, s)
		standbys := s.Standbys(r.Claim.Move)
		db := s.Light
		if await && len(standbys.Hosts) > 1 { // a host that hangs would keep the probe from that connection until it gave up
			db = s.Serial
		}
		return s.AsClaimant(ctx, db, func(conn *pgxpool.Conn) error {
			standbys.DB = conn
			if await {
				if lagging, err := standbys.Await(ctx, finishPatience); err != nil || lagging != "" {
					return err
				}
			}
			return standbys.Forget(ctx)
		})
	}
	return pipeline.Both(func() error { return forgetStandbys(r.Source, false) }, func() error {
		return pipeline.Both(
			func() error { return tablesync.Forget(ctx, r.Target.Serial, r.Claim.Move) },
			func() error { return forgetStandbys(r.Target, takenOver) })
	})
}
