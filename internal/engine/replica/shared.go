package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

const (
	// Rows that cannot be written are found by halving. One call stops at this many failures.
	maxSharedFailures = 60
	// Other moves wait for a transaction that writes shared rows, and give up after 500 ms. So it waits only this long for a standby.
	// After so many misses in a row, the attempt reads lookup rows from the primary.
	standbyWait, maxStandbyMisses = 200 * time.Millisecond, 5
)

// sharedRows is the replica's work on rows that are in no bucket. None of it is stored: each attempt goes over all of
// them before it is ready. A key of a view is dirty only if its rows differ and may not be overwritten.
type sharedRows struct {
	copier *shared.Copier
	// lookups is only for the goroutine that compares and cuts over.
	lookups shared.Lookups
	// following says that the attempt has begun to go over the owned rows, so that their changes in the stream count.
	following bool
	// standbyMisses counts the transactions in a row for which the standby was behind.
	standbyMisses int
	// These are still to be copied. No cutover is possible before the first two are, and the third have dirty keys that wait for them.
	referred, changed, lacking change.Keys
	obstacles                  map[*schema.Table]string // by view: why rows could not be written
	warned                     map[*schema.Table]bool
}

func newSharedRows(cfg Config, layout *schema.Layout) sharedRows {
	return sharedRows{
		copier:  shared.New(shared.Config{Move: cfg.Claim.Move, Peer: cfg.Source.Name, Layout: layout}),
		lookups: shared.Lookups{Layout: layout}, referred: change.Keys{}, changed: change.Keys{}, lacking: change.Keys{},
		obstacles: map[*schema.Table]string{}, warned: map[*schema.Table]bool{},
	}
}

func (s *sharedRows) pending() int { return s.referred.Count() + s.changed.Count() }

// noteShared takes in the shared rows that a comparison by key has named. It copies them at once only if there are many.
func (r *Replica) noteShared(ctx context.Context, found verify.Findings) error {
	r.shared.lacking.Include(found.Wanted)
	for view, keys := range found.Stale {
		r.shared.referred.Add(view, slices.DeleteFunc(keys, func(key change.Key) bool { return r.dirty.Has(view, key) })...)
	}
	if r.shared.pending()+r.shared.lacking.Count() < change.KeysPerPage {
		return nil
	}
	return r.copyPendingShared(ctx)
}

// copyPendingShared copies the shared rows that the stream and the comparisons by key have named.
func (r *Replica) copyPendingShared(ctx context.Context) error {
	for reason, pending := range []change.Keys{shared.Referred: r.shared.referred, shared.Lacking: r.shared.lacking, shared.Changed: r.shared.changed} {
		keys := maps.Clone(pending)
		clear(pending)
		differing, err := r.copyShared(ctx, shared.Reason(reason), keys)
		if err != nil {
			return err
		}
		for view, some := range differing {
			r.dirty.Suspect(view, some)
		}
	}
	return nil
}

// copyShared returns the keys whose rows may still differ.
func (r *Replica) copyShared(ctx context.Context, reason shared.Reason, keys change.Keys) (differing change.Keys, err error) {
	differing, failures := change.Keys{}, 0
	for view := range keys {
		delete(r.shared.obstacles, view)
	}
	for todo := []change.Keys{keys}; len(todo) > 0 && len(keys) > 0; todo = todo[1:] {
		some := todo[0]
		if failures >= maxSharedFailures {
			r.postponeShared(reason, some)
			continue
		}
		found, err := r.writeShared(ctx, reason, some)
		switch cause, unwritable := errors.AsType[shared.UnwritableError](err); {
		case err == nil:
			differing.Include(found)
		case !unwritable:
			return nil, err
		case some.Count() > 1:
			failures, todo = failures+1, slices.Insert(todo, 1, halves(some)...)
		default:
			failures++
			differing.Include(some)
			differing.Add(cause.View, cause.Keys...)
			for view := range some {
				r.shared.obstacles[view] = cause.Cause
			}
		}
	}
	return differing, nil
}

// writeShared is one transaction of copyShared. A lookup table is read whole, so that goes to the source's standby if there is one.
func (r *Replica) writeShared(ctx context.Context, reason shared.Reason, keys change.Keys) (differing change.Keys, err error) {
	primary := standby.Primary(r.cfg.Source.Serial)
	write := func(reading context.Context, from standby.Source) error {
		if differing = (change.Keys{}); from.DB == r.cfg.Source.Bulk { // on the primary, reads by key belong on Serial
			from = primary
		}
		from.Hurry(standbyWait)
		return r.write(ctx, func(tx *pipeline.Tx) error { return r.shared.copier.Copy(reading, from, tx, reason, keys, differing) })
	}
	for ; reason == shared.Listed && r.shared.standbyMisses < maxStandbyMisses; r.shared.standbyMisses++ {
		if err = r.cfg.Source.Reads.Read(ctx, write); !errors.Is(err, standby.ErrBehind) {
			r.shared.standbyMisses = 0
			return differing, err
		}
	}
	err = write(ctx, primary)
	return differing, err
}

// postponeShared keeps keys for the next round. Lookup rows are given up, with the warning that the failures before them have caused.
func (r *Replica) postponeShared(reason shared.Reason, keys change.Keys) {
	switch reason {
	case shared.Referred:
		r.shared.referred.Include(keys)
	case shared.Changed:
		r.shared.changed.Include(keys)
	case shared.Lacking: // the next comparison names them again
	case shared.Listed:
		for view := range keys {
			r.warnOfLookup(view, "too many of its rows, or of those before them, cannot be written")
		}
	}
}

// halves divides keys by view, or those of a single view in the middle.
func halves(keys change.Keys) []change.Keys {
	parts := []change.Keys{{}, {}}
	for i, view := range slices.Collect(maps.Keys(keys)) {
		if some := keys[view]; len(keys) > 1 {
			parts[i%2].Add(view, some...)
		} else {
			parts[0].Add(view, some[:len(some)/2]...)
			parts[1].Add(view, some[len(some)/2:]...)
		}
	}
	return parts
}

// copyReferred is copyShared for a goroutine that works in bulk, and rows that the buckets refer to.
func (r *Replica) copyReferred(ctx context.Context, keys change.Keys, pressing chan<- struct{}) error {
	var differing change.Keys
	err := r.do(ctx, func() (err error) {
		differing, err = r.copyShared(ctx, shared.Referred, keys)
		return err
	})
	for view, some := range differing {
		if err == nil {
			err = r.suspect(ctx, view, some, pressing)
		}
	}
	return err
}

// goOverShared copies the shared rows that a comparison of ranges would not find: followers, owned rows and lookup rows.
func (r *Replica) goOverShared(ctx context.Context, pressing chan<- struct{}) error {
	if err := r.look(ctx, func() { r.shared.following = true }); err != nil {
		return err
	}
	err := shared.FindReferred(ctx, r.cfg.Target.Bulk, r.layout, r.cfg.Scope, r.atPace(ctx, func(keys change.Keys) error {
		return r.copyReferred(ctx, keys, pressing)
	}))
	if err != nil {
		return err
	}
	return r.copyLookups(ctx)
}

func (r *Replica) atPace(ctx context.Context, each shared.Each) shared.Each {
	return func(keys change.Keys) error {
		began := time.Now()
		if err := each(keys); err != nil {
			return err
		}
		r.cfg.Meter.Advanced()
		return r.cfg.Gate.Pass(ctx, 0, time.Since(began))
	}
}

func (r *Replica) copyLookups(ctx context.Context) error {
	each := r.atPace(ctx, func(keys change.Keys) error {
		return r.do(ctx, func() error {
			differing, err := r.copyShared(ctx, shared.Listed, keys)
			for view, some := range differing {
				why := r.shared.obstacles[view]
				if why == "" {
					why = "the target has other rows under " + refusal.Printable(some[0].Show(view))
				}
				r.warnOfLookup(view, why)
			}
			return err
		})
	})
	return r.cfg.Source.Reads.Read(ctx, func(reading context.Context, from standby.Source) error {
		return r.shared.lookups.Find(reading, from.DB, each)
	})
}

func (r *Replica) warnOfLookup(view *schema.Table, why string) {
	if !r.shared.warned[view.Of] {
		r.shared.warned[view.Of] = true
		r.cfg.Warn(fmt.Sprintf("%s on %s differs in part from that on %s: %s", view, r.cfg.Target.Name, r.cfg.Source.Name, why))
	}
}

// RefreshShared is for just before a try at the cutover. It copies the lookup tables that have changed, since no stream shows those,
// and deletes the target's owned rows that the buckets no longer refer to.
func (r *Replica) RefreshShared(ctx context.Context) error {
	if err := r.copyLookups(ctx); err != nil || !r.layout.HasOwned() {
		return err
	}
	cfg := r.cfg
	return shared.Sweep(ctx, cfg.Target.Bulk, r.layout, cfg.Claim.Move, cfg.Scope.Buckets(), func(work func(*pipeline.Tx) error) error {
		var kept error
		err := r.do(ctx, func() error {
			err := r.write(ctx, work)
			if _, isKept := errors.AsType[shared.KeptError](err); isKept { // any error here would end the attempt
				kept, err = err, nil
			}
			return err
		})
		return errors.Join(err, kept)
	})
}
