package replica

import (
	"cmp"
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// The watch is the target's own stream, which shows what anyone else does to the copy. copies.State says what accounts for the rows when it does not.

// resumeWatch stores the checkpoint, and starts the watch unless the receipts go on to account for the copy. stored is nil in a first attempt.
func (r *Replica) resumeWatch(ctx context.Context, found tablesync.Change, stored *applier.Checkpoint, records copies.Records) error {
	cfg, watch := r.cfg, &r.checkpoint.Watch
	facts := copies.Resumption{
		States: copies.StatesOf(cfg.Scope.Buckets(), records, stored), Watch: *watch,
		HasRecords: len(records) > 0, Forced: len(cfg.Forced) > 0, Redefined: len(found.Redefined)+len(r.layout.Problems) > 0,
	}
	if watch.At != 0 {
		slot, err := cfg.Target.Slot.State(ctx, cfg.Target.Bulk)
		if err != nil {
			return err
		}
		facts.SlotIntact = slot.Reaches(watch.At)
	}
	if err := r.takeWatchStep(ctx, copies.NextWatch(facts)); err != nil {
		return err
	}
	if watch.At != 0 {
		cfg.Target.Dial(ctx)
	}
	if err := r.checkNewLeaves(ctx, found.Unseen, facts.SlotIntact); err != nil {
		return err
	}
	if watch.At == 0 && r.tracking { // nothing but enforce can have kept others from the copy since it was proven
		enforced, err := enforce.Covers(ctx, cfg.Target.Bulk, r.survey.Theirs)
		if err != nil {
			return err
		}
		if !enforced {
			r.tables.InvalidateAll()
		}
	}
	// A bucket without an old copy must have no rows, if the watch begins before any receipt.
	sealed := facts.States.In(copies.Sealed, copies.Tainted)
	checked := sealed
	if watch.At != 0 || watch.Gap {
		checked = facts.States.In(copies.Sealed, copies.Tainted, copies.Empty)
	}
	if err := r.checkOldCopies(ctx, r.unforced(checked), records); err != nil {
		return err
	}
	err := r.write(ctx, func(tx *pipeline.Tx) error {
		if sealed != nil {
			copies.Unseal(tx, sealed)
		}
		// Where every bucket's rows have just been checked, that goes for the tables that are suspended too, and the watch reads those as well.
		accounted := r.layout.Moving
		if watch.At != 0 && len(checked) == len(facts.States) {
			accounted = r.survey.Watched
			r.tables.NoteWatched(&tx.Pipeline, accounted)
		}
		r.checkpoint.Write(tx, cfg.Claim.Move)
		copies.StorePlacement(&tx.Pipeline, cfg.Claim.Move, accounted)
		return nil
	})
	if err != nil {
		return err
	}
	return r.readWatch(ctx)
}

func (r *Replica) unforced(buckets []string) []string {
	forced := r.cfg.Scope.Only(r.cfg.Forced...)
	return slices.DeleteFunc(slices.Clone(buckets), forced.Has)
}

// takeWatchStep makes the target's slot if the step asks for one. What was proven without it is not any more.
func (r *Replica) takeWatchStep(ctx context.Context, step copies.WatchStep) error {
	if step == copies.KeepWatch {
		return nil
	}
	start, err := makeWatchSlot(ctx, r.cfg.Pair, r.survey)
	r.checkpoint.Watch.At, r.checkpoint.Watch.Gap = start, step == copies.StartWithGap || start == 0
	r.tables.InvalidateAll()
	if err != nil || step != copies.StartAndAudit {
		return err
	}
	// The chunks may no longer fit their tables.
	foreign, err := copies.Unreceipted(ctx, r.cfg.Pair, r.survey.Watched, nil, true)
	r.noteForeign(foreign)
	return err
}

// makeWatchSlot returns where the slot begins, or 0 if there can be none.
func makeWatchSlot(ctx context.Context, p attempt.Pair, s *survey.Survey) (pg.LSN, error) {
	target := p.Target
	slots, senders, err := preflight.FreeSlots(ctx, target.Bulk)
	if err == nil && (!s.TargetPublished() || min(slots, senders) < 1) { // an earlier attempt's slot must not stay, and may be the last
		if err = target.Drop(ctx, target.Slot.Release); err == nil {
			slots, senders, err = preflight.FreeSlots(ctx, target.Bulk)
		}
	}
	if err != nil {
		return 0, err
	}
	if !s.TargetPublished() || min(slots, senders) < 1 {
		return 0, p.Note("no slot on " + target.Name + ", so a write there that skips the guard after the comparison would go unnoticed")
	}
	return target.MakeSlot(ctx)
}

// beginWatch is for the end of the first copy. It does not hold the replica's goroutine up, since a new slot may wait for long.
func (r *Replica) beginWatch(ctx context.Context) error {
	var chunks []*tablesync.Chunk
	var current *survey.Survey
	err := r.look(ctx, func() {
		if watch := r.checkpoint.Watch; watch.At == 0 && !watch.Gap {
			chunks, current = r.tables.Chunks(tablesync.All), r.survey
		}
	})
	if err != nil || current == nil {
		return err
	}
	start, err := makeWatchSlot(ctx, r.cfg.Pair, current)
	if err != nil {
		return err
	}
	if start != 0 {
		r.cfg.Target.Dial(ctx)
	}
	foreign, err := copies.Unreceipted(ctx, r.cfg.Pair, nil, chunks, true)
	if err != nil {
		return err
	}
	return r.do(ctx, func() error {
		r.checkpoint.Watch.At, r.checkpoint.Watch.Gap = start, start == 0
		r.noteForeign(foreign) // the next write stores both, and until then the receipts still account for the rows
		return r.readWatch(ctx)
	})
}

func (r *Replica) readWatch(ctx context.Context) error {
	if r.checkpoint.Watch.At == 0 {
		return nil
	}
	return r.cfg.ReadTarget(ctx, r.survey.Watched, r.checkpoint.Watch.At)
}

func (r *Replica) pollWatch(ctx context.Context) error {
	if r.cfg.Target.Stream == nil {
		return nil
	}
	batch, err := r.cfg.Target.Stream.Poll()
	if batch != nil {
		_, err = r.watch(ctx, batch)
	}
	return err
}

// readWatchTo reads the target's stream up to a watermark, which may be nil, and reports whether no one else has touched the copy.
func (r *Replica) readWatchTo(ctx context.Context, watermark *decoder.Watermark) (untouched bool, err error) {
	if watermark == nil || r.watchNonce == watermark.Nonce {
		return true, nil
	}
	untouched = true
	watch := func(batch *change.Batch) error {
		touched, err := r.watch(ctx, batch)
		untouched = untouched && !touched
		return err
	}
	last, err := r.cfg.Target.ReadTo(ctx, watermark, r.checkpoint.Watch.At, watch)
	if err == nil {
		err = watch(last)
	}
	return untouched && err == nil, err
}

// watch makes dirty what others have done to the copy in a batch, and reports whether they have. The next write stores it.
func (r *Replica) watch(ctx context.Context, batch *change.Batch) (touched bool, err error) {
	var probes *verify.Probes
	suspended := func(t *schema.Table) bool { return r.tables.Of(t) == nil }
	err = r.askVisible(ctx, r.cfg.Target, batch.XIDs, func(reads *verify.Pipelines) { probes = r.verifier.Probe(reads, batch, true, suspended) })
	if err != nil {
		return false, err
	}
	r.departures.OnTarget(batch, probes)
	for i := range batch.Changes {
		c := &batch.Changes[i]
		waiting := slices.DeleteFunc(probes.Buckets(c), r.departures.Has)
		if len(waiting) == 0 {
			continue
		}
		kind := change.MaybeForeign
		if bucket, there := probes.OnTarget(c); there || !c.Uncertain {
			kind = change.Removed
			r.dirty.Name(cmp.Or(bucket, waiting[len(waiting)-1]), c.Table, c.Key)
		}
		if !suspended(c.Table) {
			r.dirty.Add(change.List{Table: c.Table, Kind: kind, Keys: []change.Key{c.Key}})
		}
		touched = true
	}
	r.checkpoint.Watch.At, r.watchNonce = batch.To.LSN, cmp.Or(batch.Watermark, r.watchNonce)
	return touched, nil
}
