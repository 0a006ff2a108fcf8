package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/cutover"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/program"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	// Clients may be waiting for after_cutover, so it gets more than one chance.
	afterTries    = 3
	afterInterval = 200 * time.Millisecond
)

// betweenHooks makes a try between before_cutover and after_cutover. The catalog has it that the second is due before
// the first begins, so whatever becomes of this process, the driver that learns the outcome runs it.
func (s *syncer) betweenHooks(ctx context.Context, wanted, tried members, try func() (*cutover.Outcome, error)) (*cutover.Outcome, error) {
	h, programs := s.hooks(), s.Config.Hooks
	if programs.Before.Command == nil && programs.After.Command == nil {
		return try()
	}
	if r := program.Check(s.Config); r != nil {
		return nil, s.goals.refuseAll(wanted, r, "  ")
	}
	if programs.After.Command != nil {
		if err := s.goals.lease.SetAfterDue(tried.buckets(), true); err != nil {
			return nil, err
		}
	}
	var outcome *cutover.Outcome
	var failure, err error
	began := time.Now()
	if programs.Before.Command != nil {
		failure = h.run(ctx, programs.Before, tried, program.Pending)
	}
	if failure == nil && time.Since(began) > replica.RoundInterval {
		_, err = s.copy.Round(ctx) // or all that was written meanwhile would be left to the pause
	}
	if failure == nil && err == nil {
		outcome, err = try()
	}

	var moved []string
	if outcome != nil {
		if outcome.Kind == cutover.Unknown || outcome.Kind == cutover.Moved && outcome.Pause == 0 && err != nil {
			return outcome, err // the next attempt finds the owner, and has it take over
		}
		moved = outcome.Wave
	}
	failure = errors.Join(failure, h.runDue(ctx, moved...))
	if err = cmp.Or(err, ctx.Err()); failure == nil || err != nil {
		return outcome, err
	}
	if moved == nil {
		return nil, s.goals.refuseAll(wanted, h.refusal(failure), "  ")
	}
	s.lastWave = true // the old copies are sealed while the streams are whole, and finish then tries once more
	return outcome, nil
}

// hooks runs the programs of [hooks] for one group.
type hooks struct {
	goals *goals
	log   zerolog.Logger
	input program.Input // without the buckets and the outcome
}

func (r *run) hooks() hooks {
	return hooks{r.goals, r.log, program.Input{Group: r.Claim.Move, Source: r.Source.Name, Target: r.Target.Name}}
}

func (h hooks) refusal(failure error) *refusal.Refusal {
	return refusal.New(refusal.Refused, "%v", failure).Then("correct what it reports, or change [hooks] in %s", h.goals.config.Path)
}

// resume is for an attempt that has learnt who owns each bucket. A failure is in the history, and holds up neither a cancel nor a seal.
func (h hooks) resume(ctx context.Context) { _ = h.runDue(ctx) }

// finish keeps moves that are cut over from ending while after_cutover is due.
func (h hooks) finish(ctx context.Context) error {
	err := h.runDue(ctx)
	if err == nil || errors.Is(err, catalog.ErrLeaseLost) {
		return err
	}
	r := h.refusal(err)
	return r.Then("%s\n  then run the same command again", r.Remedy)
}

// runDue runs after_cutover for the group's buckets for which it is due, even once ctx has ended.
// Each that is cut over must have been taken over, and be recorded as moved or else named here.
func (h hooks) runDue(ctx context.Context, justMoved ...string) error {
	due, err := h.goals.lease.AfterDue()
	if err != nil {
		return err
	}
	moved := func(m catalog.Move) bool { return m.CutOver() || slices.Contains(justMoved, m.Bucket) }
	ctx = context.WithoutCancel(ctx)
	return errors.Join(
		h.runAfter(ctx, catalog.Pick(due, moved), program.Moved),
		h.runAfter(ctx, catalog.Pick(due, func(m catalog.Move) bool { return !moved(m) }), program.GivenUp))
}

func (h hooks) runAfter(ctx context.Context, some members, outcome program.Outcome) error {
	if some == nil {
		return nil
	}
	after := h.goals.config.Hooks.After
	err := fmt.Errorf(`after_cutover is due, and %s no longer sets it; if its work is done, set it to ["true"]`, h.goals.config.Path)
	for n := 0; n < afterTries && after.Command != nil; n++ {
		time.Sleep(time.Duration(n) * afterInterval)
		if err = h.run(ctx, after, some, outcome); err == nil {
			return h.goals.lease.SetAfterDue(some.buckets(), false)
		}
	}
	h.log.Warn().Msg(err.Error())
	_ = h.goals.lease.Note(err.Error()) // a lost lease shows at its next use
	return err
}

// run runs a program only while this process has the lease: what it would tell the program may be out of date otherwise.
// It keeps the lease by itself, since a driver that is ending no longer does.
func (h hooks) run(ctx context.Context, which config.Hook, some members, outcome program.Outcome) error {
	h.goals.meter.Wait(monitor.ForStep, "the program of "+which.Key, monitor.LetProgramEnd)
	defer h.goals.meter.EndWait(monitor.ForStep)
	if err := h.goals.beat(); err != nil {
		return err
	}
	var beating sync.WaitGroup
	ctx, cancel := context.WithCancelCause(ctx)
	defer beating.Wait()
	defer cancel(nil)
	beating.Go(func() {
		for retry.Sleep(ctx, time.Second) == nil {
			if err := h.goals.beat(); err != nil {
				cancel(err)
			}
		}
	})
	input := h.input
	input.Buckets, input.Outcome, input.Owner = some.buckets(), outcome, input.Source
	if outcome == program.Moved {
		input.Owner = input.Target
	}
	return program.Run(ctx, h.goals.config, which, input)
}
