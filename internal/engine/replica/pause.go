package replica

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/cutover"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Rehearsal is how a rehearsal has gone.
type Rehearsal struct {
	Proof
	Took      time.Duration // its last round
	Redefined bool          // a table has changed, so it counts for nothing
}

// Rehearse does all that a pause does, without the fence, until it gets no quicker. That leaves little to drain, and every
// statement prepared. offer queues what the pause adds to its last transaction.
func (r *Replica) Rehearse(ctx context.Context, offer func(*pipeline.Tx)) (done Rehearsal, err error) {
	err = r.do(ctx, func() error {
		if err := fence.TakeOverIdle(ctx, r.cfg.Target.Serial, nil, ""); err != nil {
			return err
		}
		for n := 0; n < maxRounds && !done.Redefined; n++ {
			began, last := time.Now(), done.Took
			if done.Redefined, err = r.newRound(true).run(ctx, offer); err != nil {
				return err
			}
			done.Took, done.Proof = time.Since(began), r.proof()
			if n > 0 && done.Keys.Repeated == 0 && !r.clashing && !r.behind && (done.Took > last*2/3 || done.Took < 10*time.Millisecond) {
				break
			}
		}
		return nil
	})
	if err == nil && done.Redefined {
		err = r.resurvey(ctx, done.Survey)
	}
	return done, err
}

// PauseTerms is what the moves of one try allow.
type PauseTerms struct {
	AllowDrift bool
	// Excused has each bucket that an unguarded write would block, with the last such write that has been let pass.
	Excused change.Skips
}

// Exclusive is the replica for one try at a cutover. Nothing else is applied until that has returned.
type Exclusive struct{ r *Replica }

// Exclusively runs a try, and all that must follow it before the streams may go on.
func (r *Replica) Exclusively(ctx context.Context, try func(Exclusive) error) error {
	return r.do(ctx, func() error { return try(Exclusive{r}) })
}

// Obstacle is that of the latest survey.
func (e Exclusive) Obstacle() string { return e.r.survey.Obstacle() }

// Copy is the target's copy, for the pause.
func (e Exclusive) Copy(terms PauseTerms) cutover.Copy {
	round := e.r.newRound(true)
	round.terms = terms
	return round
}

// Halt stops the streams from being applied or acknowledged, once a COMMIT may have cut buckets over. departed is those that it has.
func (e Exclusive) Halt(departed []string) {
	e.r.retired = true
	e.r.departures.Add(departed)
}

// Resume goes on for the rest of a group, once the target's stream has shown the take_over of a wave.
// The wave's offers go in the transaction that stores this, so a later driver can tell from them how far that stream was read.
func (e Exclusive) Resume(ctx context.Context, wave []string) error {
	r, target := e.r, e.r.cfg.Target
	if target.Stream != nil {
		var p pipeline.Pipeline
		watermark := target.Slot.Watermark(&p)
		if err := p.To(ctx, target.Serial); err != nil {
			return err
		}
		if _, err := r.readWatchTo(ctx, watermark); err != nil {
			return err
		}
	}
	err := r.writeAs(ctx, r.cfg.Claim.ImportingAfter(wave), func(*pipeline.Tx) error { return nil })
	r.retired = err != nil
	return err
}
