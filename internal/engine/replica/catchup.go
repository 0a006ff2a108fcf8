package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

const (
	// The stream has caught up when a drain takes no longer than this.
	caughtUp = 2 * time.Second
	// Enough rounds for a real clash to stop the move, and for a real difference to be confirmed.
	maxRounds = 10
	// RoundInterval is how often dirty keys are compared while nothing presses.
	RoundInterval = 500 * time.Millisecond
)

// CatchUp drains the stream and reads the pending keys again, until that is quick.
func (r *Replica) CatchUp(ctx context.Context) error {
	defer r.cfg.Meter.EndWait(monitor.ForStep)
	for n := 1; ; n++ {
		began := time.Now()
		clashing, err := r.rereadAtPace(ctx, n == 1)
		if err != nil {
			return err
		}
		took := time.Since(began)
		if took < caughtUp && (!clashing || n >= maxRounds) {
			hook.At(hook.CaughtUp)
			if err := r.look(ctx, func() { r.caughtUp = true }); err != nil {
				return err
			}
			return r.finishDefinitions(ctx)
		}
		if n > 2 && !clashing {
			r.cfg.Meter.Wait(monitor.ForStep, fmt.Sprintf("a quieter moment: catching up takes %s each time", took.Round(time.Second)), monitor.AwaitQuiet)
		}
	}
}

// rereadAtPace is for when many keys may be pending, so it goes at the copy's pace. It reports whether some stay pending.
func (r *Replica) rereadAtPace(ctx context.Context, advances bool) (clashing bool, err error) {
	var pass *applier.Pass
	more := false
	err = r.do(ctx, func() error {
		round := r.newRound(false)
		if _, err := round.Watermark(ctx); err != nil {
			return err
		}
		if err := round.Drain(ctx); err != nil {
			return err
		}
		err := r.step(ctx, step{batch: round.last})
		pass = r.beginPass()
		more = pass.More()
		return err
	})
	for err == nil && more {
		var bytes int64
		began := time.Now()
		err = r.do(ctx, func() (err error) {
			bytes, err = r.rereadPage(ctx, pass)
			more, clashing = pass.More(), r.clashing
			return err
		})
		if advances {
			r.cfg.Meter.Advanced()
		}
		if err == nil {
			err = r.cfg.Gate.Pass(ctx, bytes, time.Since(began))
		}
	}
	return clashing, err
}

// Reread reads the pending keys again from the source.
func (r *Replica) Reread(ctx context.Context) error {
	return r.do(ctx, func() error { return r.reread(ctx) })
}

// reread makes a whole pass. The streams go on between its pages.
func (r *Replica) reread(ctx context.Context) error {
	pass := r.beginPass()
	for first := true; pass.More(); first = false {
		if !first {
			if err := r.keepUp(ctx); err != nil {
				return err
			}
		}
		if _, err := r.rereadPage(ctx, pass); err != nil {
			return err
		}
	}
	return nil
}

func (r *Replica) beginPass() *applier.Pass {
	r.clashing = false
	return r.applier.Pass()
}

// rereadPage is one transaction of a pass, and returns the bytes that it has copied.
func (r *Replica) rereadPage(ctx context.Context, pass *applier.Pass) (int64, error) {
	var page *applier.Page
	work := func(tx *pipeline.Tx) (err error) {
		if page, err = pass.Reread(ctx, tx); err != nil {
			return err
		}
		r.checkpoint.Ahead = max(r.checkpoint.Ahead, page.Ahead)
		r.noteUnguarded(page.Unguarded)
		if r.tracking {
			for t, keys := range page.Touched {
				r.dirty.Add(change.List{Table: t, Kind: change.Removed, Keys: keys})
			}
			for t := range page.Overrun {
				r.invalidateTables(append(r.verifier.Referring(t), t)...)
			}
		}
		return nil
	}
	err := r.write(ctx, work)
	for t := applier.Clashed(err); t != nil && pass.UseSavepoints(t); t = applier.Clashed(err) {
		err = r.write(ctx, work)
	}
	if err != nil {
		return 0, err
	}
	pass.Advance(page)
	r.clashing = r.clashing || page.Left > 0
	if page.Awaited != nil {
		reason := "the move of bucket " + refusal.Arg(*page.Awaited) + " to catch up, since rows may have passed between the two"
		r.cfg.Meter.Wait(monitor.ForOtherMove, reason, monitor.DriveOtherMove)
	} else if !r.clashing {
		r.cfg.Meter.EndWait(monitor.ForOtherMove)
	}
	return page.Bytes, nil
}
