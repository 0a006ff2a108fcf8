package replica

import (
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/cutover"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// round catches up once and compares the dirty keys, on the replica's goroutine. A pause is one such round, with the writers stopped.
type round struct {
	*Replica
	// whole has it see to all that the streams do not bring, as a pause must: definitions, sequences and other readers.
	whole bool
	terms PauseTerms

	watermark, watchWatermark *decoder.Watermark
	sequences                 []schema.SequenceState
	last                      *change.Batch // read and not yet applied
	drained                   bool
}

func (r *Replica) newRound(whole bool) *round {
	return &round{Replica: r, whole: whole}
}

// run is a round outside the pause.
func (r *round) run(ctx context.Context, last func(*pipeline.Tx)) (redefined bool, err error) {
	if err := r.CopyMissing(ctx); err != nil {
		return false, err
	}
	if redefined, err := r.Watermark(ctx); err != nil || redefined {
		return redefined, err
	}
	if err := r.Drain(ctx); err != nil {
		return false, err
	}
	if _, err := r.Prove(ctx, nil, last); err != nil {
		return false, err
	}
	if _, err := r.Confirm(ctx); err != nil {
		return false, err
	}
	return false, r.CopyMissing(ctx)
}

// Watermark implements cutover.Copy.
func (r *round) Watermark(ctx context.Context) (redefined bool, err error) {
	var reads verify.Pipelines
	// A transaction of its own, so that it is on its way while the rest is read.
	reads.Source.Add("BEGIN")
	r.watermark = r.cfg.Source.Slot.Watermark(&reads.Source)
	reads.Source.Add("COMMIT")
	holds := func() bool { return true }
	if r.whole {
		r.unclassified.ask(&reads.Source, r.survey.Layout)
		holds, r.sequences = r.survey.Ask(r.cfg.Pair, &reads)
	}
	if err := reads.To(ctx, r.cfg.Serial()); err != nil {
		return false, err
	}
	return !holds(), nil
}

// Drain implements cutover.Copy. The batch with the watermark is left for Prove.
func (r *round) Drain(ctx context.Context) (err error) {
	r.last, err = r.cfg.Source.ReadTo(ctx, r.watermark, r.checkpoint.Position.LSN, func(batch *change.Batch) error {
		if err := r.step(ctx, step{batch: batch}); err != nil {
			return err
		}
		return r.pollWatch(ctx)
	})
	if err == nil {
		err = r.awaitHomes(ctx)
	}
	if err == nil && r.whole {
		err = r.awaitReaders(ctx, r.watermark.At)
	}
	r.drained = !r.behind
	return err
}

// Prove implements cutover.Copy.
func (r *round) Prove(ctx context.Context, buckets []string, last func(*pipeline.Tx)) (cutover.Proof, error) {
	if err := r.passSequencesAhead(ctx); err != nil {
		return 0, err
	}
	final := step{batch: r.last, compare: true, drained: r.drained, last: func(tx *pipeline.Tx) {
		applier.PassSequences(&tx.Pipeline, r.sequences)
		if last != nil {
			last(tx)
		}
		if r.cfg.Target.Stream != nil {
			r.watchWatermark = r.cfg.Target.Slot.Watermark(&tx.Pipeline)
		}
	}}
	if !r.dirty.FitOnePage(r.last) {
		if err := r.compareInPages(ctx); err != nil {
			return 0, err
		}
		final.batch, final.compare = nil, false
	}
	err := r.step(ctx, final)
	r.last, r.drained, r.sequences = nil, false, nil
	return r.verdict(buckets), err
}

// passSequencesAhead leaves the last transaction only as many sequences to advance as its budget of locks allows.
func (r *round) passSequencesAhead(ctx context.Context) error {
	r.sequences = slices.DeleteFunc(slices.Clone(r.sequences), func(s schema.SequenceState) bool {
		// The target is issuing values from the sequences of a bucket that an earlier wave has cut over.
		return !s.Behind() || s.Own && r.departures.Any() && r.departures.Has(r.survey.Layout.BucketOfSequence(s.Name))
	})
	for ; len(r.sequences) > schema.MaxLocks; r.sequences = r.sequences[schema.MaxLocks:] {
		err := r.write(ctx, func(tx *pipeline.Tx) error {
			applier.PassSequences(&tx.Pipeline, r.sequences[:schema.MaxLocks])
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *round) compareInPages(ctx context.Context) error {
	if err := r.step(ctx, step{batch: r.last}); err != nil {
		return err
	}
	for _, page := range r.dirty.Pages() {
		if err := r.step(ctx, step{compare: true, page: page, drained: r.drained}); err != nil {
			return err
		}
		if err := r.keepUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) newlyUnguarded(bucket string) bool {
	excused, matters := r.terms.Excused[bucket]
	return matters && r.suspicions.Unguarded[bucket] != excused
}

func (r *round) verdict(buckets []string) cutover.Proof {
	keys := r.dirty.Standing(func(bucket string) bool { return slices.Contains(buckets, bucket) })
	switch {
	case keys.Differing > 0, keys.Drifted > 0 && !r.terms.AllowDrift, !r.tables.Proven(), r.behind, r.unclassified.suspected():
		return cutover.Unequal
	case slices.ContainsFunc(buckets, r.newlyUnguarded):
		return cutover.Unequal
	case r.applier.HasPending(), r.shared.pending() > 0, keys.Unasked > 0, keys.Open > 0 && len(r.shared.lacking) > 0:
		return cutover.Unfinished
	case keys.Open > 0:
		return cutover.Unequal
	}
	return cutover.Equal
}

// CopyMissing implements cutover.Copy.
func (r *round) CopyMissing(ctx context.Context) error {
	if err := r.reread(ctx); err != nil {
		return err
	}
	return r.copyPendingShared(ctx)
}

// Confirm implements cutover.Copy.
func (r *round) Confirm(ctx context.Context) (untouched bool, err error) {
	return r.readWatchTo(ctx, r.watchWatermark)
}
