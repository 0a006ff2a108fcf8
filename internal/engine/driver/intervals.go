package driver

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

var errCutAgain = errors.New("a cleanup or another move keeps changing the old copy that the bucket overlaps")

// cutGuards gives each interval a MOVED guard of its own on the target, out of whatever covers it there, and cuts the
// old copies likewise. From then on the move, its cancel and every cleanup know those by name, as they know values.
func (r *run) cutGuards(ctx context.Context, layout *schema.Layout) error {
	defer r.Meter.EndWait(monitor.ForStep)
	return retry.While(ctx, fence.Patience, func(err error) bool {
		again := errors.Is(err, errCutAgain) || pg.Code(err) == pg.SerializationFailure
		if again {
			r.Meter.Wait(monitor.ForStep, "a cleanup or another move of the same keys on "+r.Target.Name, monitor.LetCleanupEnd)
		}
		return again
	}, func() error {
		cutCopies, err := cutOnce(ctx, r.Pair, r.guards, layout)
		if err == nil && cutCopies {
			_, err = r.cluster.Reconcile(ctx, nil) // so that cleanup knows the pieces
		}
		return err
	})
}

// cutOnce reports whether it has cut old copies.
func cutOnce(ctx context.Context, p attempt.Pair, source fence.Guards, layout *schema.Layout) (bool, error) {
	space, target := p.Scope.Space(), p.Target
	all, err := fence.ReadAll(ctx, target.Bulk)
	if err != nil {
		return false, err
	}
	old, replacements, causes := planCut(p, cluster.GuardMap(space, all), source)
	if len(causes) > 0 || len(old) == 0 {
		return false, causes.OrNil()
	}
	kept, err := copies.Read(ctx, target.Bulk, fence.Buckets(old))
	if err != nil {
		return false, err
	}
	var records copies.Records
	if len(kept) > 0 {
		if records, err = copies.On(p.Only(kept.Overlapping(space, fence.Buckets(replacements))), target, layout).Recut(ctx, kept); err != nil {
			return false, err
		}
	}
	hook.At(hook.Recut)
	return len(kept) > 0, pipeline.Transact(ctx, target.Bulk, p.Claim.Holding(), func(tx *pipeline.Tx) error {
		fence.Cut(tx, old, replacements)
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		// No cleanup can delete any more. One that has since the reading has changed its record.
		now, err := copies.Read(ctx, target.Serial, fence.Buckets(old))
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(now, kept) {
			return errCutAgain
		}
		return copies.Replace(ctx, tx, kept, records)
	})
}

// planCut returns the guards that stand in the way of the buckets, and those that are to cover their keys instead.
func planCut(p attempt.Pair, have keyspace.Map[fence.Guard], source fence.Guards) (old, replacements []fence.Guard, causes refusal.ByBucket) {
	var gone, wanted keyspace.Map[fence.Guard]
	causes = refusal.ByBucket{}
	for _, bucket := range p.Scope.Buckets() {
		interval := p.Scope.Space().Interval(bucket)
		over, room := have.Over(interval), fence.Guard{Epoch: source[bucket].Epoch, Owner: source[bucket].Owner}
		if len(over) == 1 && over[0].Interval == interval {
			continue
		}
		if len(have.Gaps(interval)) > 0 {
			causes[bucket] = refusal.New(refusal.Refused, "%s has no guards yet", p.Target.Name).Then("run: bucketshift init")
		}
		for _, entry := range over {
			if g := entry.Value; g.State != fence.Moved || g.Move >= p.Claim.Move {
				causes[bucket] = refusal.New(refusal.Refused, "the guard of %s on %s is %s for move %d, so bucket %s cannot arrive there",
					refusal.Arg(g.Bucket), p.Target.Name, g.State, g.Move, refusal.Arg(bucket)).Then("bucketshift status shows the owners")
			}
			gone.Put(entry.Interval, entry.Value)
			room.Move = max(room.Move, entry.Value.Move)
		}
		wanted.Put(interval, room)
	}
	after := slices.Clone(gone)
	for _, entry := range wanted {
		after.Put(entry.Interval, entry.Value)
	}
	for _, entry := range after {
		entry.Value.Bucket = entry.String()
		replacements = append(replacements, entry.Value)
	}
	return gone.Values(), replacements, causes
}
