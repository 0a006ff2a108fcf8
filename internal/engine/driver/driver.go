// Package driver takes groups of buckets to their goals. It alone holds a group's lease, and writes its progress to the catalog.
//
// A bucket that goes alone is a group too. A group has one driver, slot, copy and proof, and is cut over in waves. The catalog
// holds each bucket's goal. A driver works in attempts, each with connections of its own and a new generation:
//
//	queued       guards MIGRATING and IMPORTING, publications, slot; the stream starts
//	copying      chunks are copied while changed keys are stored; then the target's own stream starts
//	catching_up  the stored keys are read again, and batches go straight to the tables
//	verifying    the full comparison; from here every changed key is dirty
//	ready        dirty keys are compared again and again, until the goal is the cutover
//	moved        after the only commit point: take over, route, seal the old copy, drop the slots
//
// The phase in the catalog is only a report. What counts is on the shards: the guards, the slots, the checkpoint, and each table's
// state with its proof. Every attempt starts from the top and skips what they show to be done, so a new attempt is cheap.
// An attempt that finds some buckets cut over or cancelled sees only to those, and leaves the rest to the next.
// Before a cancel ends an attempt, the chunks that are under way end, so the rest of the group repeats no work.
// The decisions are the pure functions of decide.go. The other files carry them out.
//
// Three races, and what decides them:
//
//   - The reply to the COMMIT is lost. The next attempt raises its claim on the source, which waits for
//     the fence's transaction to end, and then reads the guard.
//   - A cancel meets a cutover. Only the driver acts on either, so whichever it finds on the source's guard stands.
//   - A hung driver wakes up. Its lease has gone with its catalog session, and its claim is outranked on both shards.
package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

const (
	pollInterval = 100 * time.Millisecond
	beatInterval = 250 * time.Millisecond
	// An attempt that has lasted this long was no failure to start, so the next one need not wait.
	steadyAttempt = 2 * time.Second
	// A move that starts within this time of being checked is not checked again.
	checkLasts = 5 * time.Second
)

// Drivers drives the groups of one cluster. It is safe for concurrent use.
type Drivers struct {
	cluster *cluster.Cluster
	log     zerolog.Logger
	checked sync.Map // of the ids of groups that this process has just checked
}

// New starts none yet.
func New(c *cluster.Cluster, log zerolog.Logger) *Drivers { return &Drivers{cluster: c, log: log} }

// Checked says that a group has just passed its check, which a driver that starts at once need not repeat.
func (all *Drivers) Checked(id int64) {
	all.checked.Store(id, true)
	time.AfterFunc(checkLasts, func() { all.checked.Delete(id) })
}

// driver is one process's time with a group's lease.
type driver struct {
	cluster *cluster.Cluster
	log     zerolog.Logger
	goals   *goals
	until   func(catalog.Move) bool

	// What one attempt leaves to the next.
	memory
	checked  bool // check has just passed
	diskFull bool // the moves are being cancelled for that
	// unanswered is the buckets of a try whose COMMIT got no answer, until the source's guards have been read again.
	unanswered []string
	waves      *waves
	lag        monitor.Lag // a lock on the target can end each attempt before it has seen any lag
}

// Drive takes a group's lease and drives it until each of its moves has ended, stopped or met until, which may be nil. It returns
// catalog.ErrLeased if another process drives it, and retry.ErrGaveUp after an outage that has lasted too long.
func (all *Drivers) Drive(ctx context.Context, id int64, until func(catalog.Move) bool) error {
	lease, err := all.cluster.Catalog.Lease(ctx, id)
	if err != nil {
		return err
	}
	defer lease.Close()
	if name := all.cluster.CatalogShard; name != "" { // the lease may have taken its pool's only connection
		all.cluster.Warm(ctx, name)
	}
	g := newGoals(lease, all.cluster.Config)
	defer g.close()
	d := &driver{cluster: all.cluster, goals: g, until: until, waves: newWaves()}
	moves, err := g.refresh()
	if err != nil || d.satisfied(moves) {
		return err
	}
	d.log, d.replica.Rules = LogOf(all.log, g.group), survey.NewRules(all.cluster.Config.Tables)
	g.meter.Update(func(p *monitor.Progress) { *p = g.group.Progress })
	_, d.checked = all.checked.LoadAndDelete(id)
	ctx = d.log.WithContext(ctx)
	hook.At(hook.Leased)

	var keeper sync.WaitGroup
	ctx, stop := context.WithCancelCause(ctx)
	defer keeper.Wait()
	defer stop(nil)
	keeper.Go(func() { stop(g.keepLease(ctx)) })
	return d.attemptUntilEnd(ctx, moves)
}

// LogOf is a logger for one group.
func LogOf(log zerolog.Logger, g catalog.Group) zerolog.Logger {
	if g.Alone() && g.FirstBucket != nil {
		return log.With().Int64("move", g.ID).Str("bucket", *g.FirstBucket).Logger()
	}
	return log.With().Int64("group", g.ID).Logger()
}

// satisfied reports whether no move needs this driver any more. A cancel need not have been admitted.
func (d *driver) satisfied(all members) bool {
	return !slices.ContainsFunc(all, func(m catalog.Move) bool {
		return !m.Stopped && (m.Admitted || m.Goal == catalog.Cancel) && (d.until == nil || !d.until(m))
	})
}

// ending is how an attempt has ended.
type ending struct {
	next  nextStep
	cause error // nil if all went well
}

// endAfter is the ending of an attempt whose last act was to write to the catalog.
func endAfter(next nextStep, err error) ending {
	if err != nil {
		return ending{leave, err}
	}
	return ending{next: next}
}

func (d *driver) attemptUntilEnd(ctx context.Context, moves members) error {
	pauses := retry.For(retry.Outage)
	for len(moves) > 0 {
		began := time.Now()
		end, streamed := d.attempt(ctx, moves)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case end.next == leave:
			return end.cause
		case streamed && time.Since(began) > steadyAttempt:
			pauses.Reset()
		}
		var err error
		if end.next == tryLater {
			err = d.pauseAfter(ctx, end.cause, pauses)
		}
		if err == nil {
			moves, err = d.goals.refresh()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// attempt makes one, and reports whether it got as far as to read the source's stream.
func (d *driver) attempt(ctx context.Context, moves members) (end ending, streamed bool) {
	generation, err := d.goals.lease.NextGeneration(d.generation)
	if err != nil {
		return ending{leave, err}, false
	}
	running, tasks := attempt.NewTasks(ctx)
	r := d.newRun(moves, generation, tasks)
	defer func() { r.Close(end == ending{next: leave}) }()
	end.next, err = r.act(running)
	tasks.End(err)
	r.CloseStreams() // first, since a server that is shutting down waits for its readers
	cause := tasks.Wait()
	d.goals.setEnding(false)
	if r.replicating {
		clearAllIntents(ctx, r.Pair)
	}
	if err != nil {
		if end = (ending{d.nextStepOf(cause), cause}); errors.Is(cause, attempt.ErrRestart) {
			end.cause = nil
		}
	}
	if end.next == stop && ctx.Err() == nil {
		end = r.recover(ctx, end)
	}
	if end.next == stop && ctx.Err() == nil {
		end = r.stop(ctx, end.cause)
	}
	return end, r.running.Load() != nil
}

func (d *driver) pauseAfter(ctx context.Context, cause error, pauses *retry.Backoff) error {
	meter, problem, remedy := d.goals.meter, refusal.From(cause).Problem, monitor.NoneIfItPasses
	if blocker := meter.Blocker(); blocker != "" && pg.Code(cause) == pg.LockNotAvailable {
		problem += ", waiting for " + blocker
	}
	if _, down := errors.AsType[*pgconn.ConnectError](cause); down {
		remedy = monitor.BringServerBack
	}
	d.log.Warn().Msg("trying again: " + problem)
	meter.Wait(monitor.ForRetry, "a retry, after: "+problem, remedy)
	if err := d.goals.lease.Note("trying again: " + problem); err != nil {
		return err
	}
	err := pauses.Wait(ctx)
	if errors.Is(err, retry.ErrGaveUp) {
		return fmt.Errorf("%w after %s: %s", err, retry.Outage, problem)
	}
	return err
}
