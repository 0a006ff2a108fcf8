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

// A promotion leaves a marked bucket in doubt, which shuts its writers out. So a bucket has its mark only while
// a try is at hand: not while the driver backs off, waits for a long transaction, holds the move or has left.

// An attempt that is ending waits this long for the source to clear its marks.
const unmarkTimeout = 2 * time.Second

// marks is the buckets that an attempt has marked, and a position on the source that lies past all that.
type marks struct {
	buckets map[string]bool
	at      pg.LSN
	reached bool // the standbys have been seen to have that position
}

// forget is for buckets that have been cut over, whose marks stay.
func (m *marks) forget(buckets []string) {
	for _, bucket := range buckets {
		delete(m.buckets, bucket)
	}
}

// set marks the wanted buckets, and reports whether any standby of the source that is promoted from now on will know that the buckets may have been cut over.
// The fence checks the claim, so an answer from another history of the source leads to no cutover.
func (m *marks) set(ctx context.Context, p attempt.Pair, wanted members) (safe bool, err error) {
	standbys := p.Source.Standbys(p.Claim.Move)
	if fresh := wanted.where(func(move catalog.Move) bool { return !m.buckets[move.Bucket] }); fresh != nil {
		at, err := p.Claim.Mark(ctx, p.Source.Bulk, fresh.buckets())
		if err != nil {
			return false, err
		}
		*m = marks{buckets: seq.Set(wanted.buckets()), at: at}
		hook.At(hook.Marked)
	}
	if m.reached {
		standbys.Hosts = nil // each wave need not connect to them again
	}
	lagging, err := standbys.Reach(ctx, m.at, pollInterval)
	p.Meter.Wait(monitor.ForStandby, string(lagging), monitor.WaiveStandby)
	m.reached = lagging == "" && err == nil
	return m.reached, err
}

// keepOnly takes back the marks of all buckets but those to keep.
func (m *marks) keepOnly(ctx context.Context, p attempt.Pair, keep members) error {
	before, kept := len(m.buckets), seq.Set(keep.buckets())
	maps.DeleteFunc(m.buckets, func(bucket string, _ bool) bool { return !kept[bucket] })
	if len(m.buckets) == before {
		return nil
	}
	return p.Claim.Unmark(ctx, p.Source.Bulk, slices.Collect(maps.Keys(m.buckets)))
}

// unmarkAll runs even after Ctrl-C. If it fails, the next driver or recover clears the marks.
func unmarkAll(ctx context.Context, p attempt.Pair) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unmarkTimeout)
	defer cancel()
	if err := p.Claim.Unmark(ctx, p.Source.Bulk, nil); err != nil {
		p.Log.Debug().Err(err).Msg("the record that a cutover may commit was not cleared")
	}
}
