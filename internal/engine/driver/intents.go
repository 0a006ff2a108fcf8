package driver

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// A promotion leaves a bucket in doubt if the source has recorded the intent to cut it over. That shuts its writers out.
// So the intent is on record only while a try is at hand: not while the driver backs off,
// waits for a long transaction, holds the move or has left.

// An attempt that is ending waits this long for the source to clear its intents.
const clearIntentsTimeout = 2 * time.Second

// intents is the buckets whose intents an attempt has recorded, and a position on the source that lies past all that.
type intents struct {
	buckets map[string]bool
	at      pg.LSN
	reached bool // the standbys have been seen to have that position
}

// forget is for buckets that have been cut over, whose intents stay.
func (m *intents) forget(buckets []string) {
	for _, bucket := range buckets {
		delete(m.buckets, bucket)
	}
}

// set records the intents of the wanted buckets, and reports whether any standby of the source that is promoted from now on will know that the buckets may have been cut over.
// The fence checks the claim, so an answer from another history of the source leads to no cutover.
func (m *intents) set(ctx context.Context, p attempt.Pair, wanted members) (safe bool, err error) {
	standbys := p.Source.Standbys(p.Claim.Move)
	if fresh := wanted.where(func(move catalog.Move) bool { return !m.buckets[move.Bucket] }); fresh != nil {
		at, err := p.Claim.RecordIntents(ctx, p.Source.Bulk, fresh.buckets())
		if err != nil {
			return false, err
		}
		*m = intents{buckets: seq.Set(wanted.buckets()), at: at}
		hook.At(hook.IntentRecorded)
	}
	if m.reached {
		standbys.Hosts = nil // each wave need not connect to them again
	}
	lagging, err := standbys.Reach(ctx, m.at, pollInterval)
	p.Meter.Wait(monitor.ForStandby, string(lagging), monitor.WaiveStandby)
	m.reached = lagging == "" && err == nil
	return m.reached, err
}

// keepOnly takes back the intents of all buckets but those to keep.
func (m *intents) keepOnly(ctx context.Context, p attempt.Pair, keep members) error {
	before, kept := len(m.buckets), seq.Set(keep.buckets())
	maps.DeleteFunc(m.buckets, func(bucket string, _ bool) bool { return !kept[bucket] })
	if len(m.buckets) == before {
		return nil
	}
	return p.Claim.ClearIntents(ctx, p.Source.Bulk, slices.Collect(maps.Keys(m.buckets)))
}

// clearAllIntents runs even after Ctrl-C. If it fails, the next driver or recover clears the intents.
func clearAllIntents(ctx context.Context, p attempt.Pair) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), clearIntentsTimeout)
	defer cancel()
	if err := p.Claim.ClearIntents(ctx, p.Source.Bulk, nil); err != nil {
		p.Log.Debug().Err(err).Msg("the record that a cutover may commit was not cleared")
	}
}
