package driver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// At its start a group waits this long for a bucket's transactions, or half a timeout that was given, and then leaves the bucket for later.
const startPatience = 30 * time.Second

// setGuards sets the source's to MIGRATING, then the target's to IMPORTING. It brings r.guards up to date.
func (r *run) setGuards(ctx context.Context, theirTables *schema.Layout) error {
	// Where every shard has a guard for every key, guards are cut out of others and never added.
	buckets, exhaustive := r.Scope.Buckets(), r.cluster.Space.Exhaustive()
	for _, bucket := range buckets {
		if r.guards[bucket].State != fence.Absent {
			continue
		}
		if exhaustive {
			return refusal.ByBucket{bucket: refusal.New(refusal.Refused, "bucket %s was split or merged before its move began", refusal.Arg(bucket)).
				Then("run the command again")}
		}
		if _, _, err := r.cluster.Adopt(ctx, bucket); err != nil {
			return err
		}
	}
	if err := attempt.Together(ctx, r.migrate, r.awaitTakeOver); err != nil {
		return err
	}
	hook.At(hook.Migrating)
	if exhaustive {
		if err := r.cutGuards(ctx, theirTables); err != nil {
			return err
		}
	}
	err := r.Claim.Import(ctx, r.Target.Bulk, r.guards.Of(buckets), exhaustive)
	if others, is := errors.AsType[fence.UnimportedError](err); is {
		return r.expect(r.Target, fence.Guards(others), fence.Importing)
	} else if err != nil {
		return err
	}
	hook.At(hook.Importing)
	return nil
}

func routesOf(guards fence.Guards) (routes []catalog.Route) {
	for _, g := range guards {
		routes = append(routes, cluster.RouteOf(g))
	}
	return routes
}

func (r *run) migrate(ctx context.Context) error {
	if r.expect(r.Source, r.guards, fence.Migrating) == nil {
		return nil
	}
	change, causes := r.Claim.Migrate(), refusal.ByBucket{}
	busy, now, err := change.Idle(ctx, r.Source.Bulk, r.Scope.Buckets())
	if err != nil {
		return err
	}
	waiting, cancel := r.boundStart(ctx)
	defer cancel()
	for _, bucket := range busy {
		obstacle, err := r.changeBusyGuard(waiting, change, bucket)
		if err != nil && (waiting.Err() == nil || ctx.Err() != nil) {
			return err
		}
		if err != nil {
			causes[bucket] = tooBusy(obstacle)
		}
	}
	if len(busy) > 0 {
		if now, err = fence.ReadMany(ctx, r.Source.Bulk, r.Scope.Buckets()); err != nil {
			return err
		}
	}
	maps.Copy(r.guards, now)
	return cmp.Or(causes.OrNil(), r.expect(r.Source, r.guards, fence.Migrating))
}

// boundStart bounds the wait for one bucket, if that holds others up.
func (r *run) boundStart(ctx context.Context) (context.Context, context.CancelFunc) {
	if len(r.moves) == 1 {
		return context.WithCancel(ctx)
	}
	patience := startPatience
	if given := time.Duration(r.moves.head().Options.PatienceMS) * time.Millisecond; given > 0 {
		patience = min(patience, given/2)
	}
	return context.WithTimeout(ctx, patience)
}

func tooBusy(obstacle string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "its move could not begin, waiting for %s", obstacle).Then("let that end")
}

// changeBusyGuard changes one of the source's guards, however long its writers keep the fence from being taken. It returns what it last waited for.
func (r *run) changeBusyGuard(ctx context.Context, change fence.Change, bucket string) (obstacle string, err error) {
	defer r.Meter.EndWait(monitor.ForFence)
	limit, obstacle := r.goals.maxPause(r.goals.members().among([]string{bucket})), "its writers"
	err = fence.Patiently(ctx, r.Source.Bulk, bucket, limit, func(reason string) {
		obstacle = reason
		r.Meter.Wait(monitor.ForFence, reason, monitor.EndTransaction)
	}, func() error { return change.Busy(ctx, r.Source.Bulk, bucket, limit) })
	return obstacle, err
}

// expect fails for the buckets whose guards this move has not put in a state.
func (r *run) expect(s *attempt.Shard, guards fence.Guards, wanted fence.State) error {
	causes := refusal.ByBucket{}
	for bucket, g := range guards {
		if !g.Is(wanted, r.Claim.Move) {
			causes[bucket] = refusal.New(refusal.Refused, "the guard of bucket %s on %s is %s for move %d, so move %d cannot continue",
				refusal.Arg(bucket), s.Name, g.State, g.Move, r.Claim.Move).Then("bucketshift status %s shows the owner", refusal.Arg(bucket))
		}
	}
	return causes.OrNil()
}

// awaitEarlierWriters waits for the transactions that entered before their guards were MIGRATING.
// They leave no message in the stream, and would seem to have skipped the guard.
func (r *run) awaitEarlierWriters(ctx context.Context, tables []*schema.Table) error {
	defer r.Meter.EndWait(monitor.ForStep)
	inside, err := fence.Writers(ctx, r.Source.Bulk, r.Scope.Buckets())
	if err == nil && len(inside) > 0 && len(r.moves) > 1 {
		// The slot will wait for those that have written, whichever buckets are left out.
		err = r.Source.AwaitWriters(ctx, tables)
	}
	waiting, cancel := r.boundStart(ctx)
	defer cancel()
	for pause := 2 * time.Millisecond; err == nil && len(inside) > 0; pause = min(2*pause, pollInterval) {
		if waiting.Err() != nil && len(inside) < len(r.moves) && pause == pollInterval {
			causes := refusal.ByBucket{}
			for bucket, holders := range inside {
				causes[bucket] = tooBusy(fence.LongTransaction(holders))
			}
			return causes
		}
		if pause > 50*time.Millisecond {
			r.Meter.Wait(monitor.ForStep, longTransactions(inside, r.moves), monitor.EndTransaction)
		}
		if err = retry.Sleep(ctx, pause); err == nil {
			inside, err = fence.Remaining(ctx, r.Source.Bulk, inside)
		}
	}
	return err
}

// longTransactions is the cause of a wait.
func longTransactions(inside map[string]pg.Holders, group members) string {
	first := slices.Min(slices.Collect(maps.Keys(inside)))
	if group.head().Alone() {
		return fence.LongTransaction(inside[first])
	}
	return "a long transaction in bucket " + refusal.Arg(first) + ": " + inside[first].String()
}
