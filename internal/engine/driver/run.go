package driver

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// run is one attempt of a driver, for all the group's moves or for some of them.
type run struct {
	*driver
	attempt.Pair
	moves  members // as the attempt found them
	others bool    // the group has live moves beside these, so its slots must stay
	*progress
}

// progress is how far an attempt has come, which decides what a failure leaves to do.
type progress struct {
	enforced    bool                            // on the source, as of the survey
	guards      fence.Guards                    // the source's, once the claim is raised there
	running     atomic.Pointer[replica.Replica] // nil until it reads the source's stream
	replicating bool                            // intents to cut over may be on record
	departed    []string                        // those that it has cut over, and has yet to begin sealing
}

func (d *driver) newRun(all members, generation int64, tasks *attempt.Tasks) *run {
	head, rows := all.head(), d.cluster.Scope(all.buckets()...)
	if !head.Alone() {
		rows = rows.Guarded(head.Group)
	}
	env := &attempt.Env{
		Claim: fence.Claim{Move: head.Group, Generation: generation}, Config: d.cluster.Config, Spares: &d.cluster.Spares,
		Gate: d.goals.gate, Meter: d.goals.meter, Tasks: tasks, Log: d.log, Note: d.goals.lease.Note,
	}
	return &run{driver: d, Pair: attempt.New(env, head.Source, head.Target, d.cluster.Slot(head.Group), rows), moves: all, progress: &progress{}}
}

// only is the run for some of the moves, which have no further part in the group's scope.
func (r *run) only(some members) *run {
	part := *r
	part.moves, part.others, part.Pair = some, r.others || len(some) < len(r.moves), r.Only(some.buckets())
	return &part
}

// nextStepFor follows the work on some of the moves. It restarts the driver if the group has other live moves, and otherwise ends it.
func (r *run) nextStepFor(err error) (nextStep, error) {
	if r.others {
		return restart, err
	}
	return leave, err
}

// connect connects to one of the two shards. A cancel may take a server's last connections, since it frees more than it takes.
func (r *run) connect(ctx context.Context, s *attempt.Shard) error {
	found, err := r.cluster.Shard(ctx, s.Name)
	if err != nil {
		return err
	}
	return s.Connect(ctx, found.Server, found.DB, !r.moves.any(cancelled))
}

// open also raises the claim there. The source's must be raised before the target's.
func (r *run) open(ctx context.Context, s *attempt.Shard) error {
	if err := r.connect(ctx, s); err != nil {
		return err
	}
	return s.Open(ctx)
}

// act finds out what there is to do, and does it. With an error, the next step is for the caller to decide.
func (r *run) act(ctx context.Context) (nextStep, error) {
	// Before either shard is needed: the absence of one is the likeliest reason for WAL to pile up on the other.
	r.Tasks.Every(ctx, retentionInterval, func(ctx context.Context) error {
		return errors.Join(r.checkRetention(ctx, r.Source), r.checkRetention(ctx, r.Target))
	})
	r.Tasks.Every(ctx, demotedInterval, func(ctx context.Context) error {
		r.dropDemotedSlots(ctx, r.Source, r.Target)
		return nil
	})
	if !r.satisfied(r.moves) && !r.moves.any(cancelled) {
		r.Tasks.Go(ctx, func(ctx context.Context) error {
			_ = r.connect(ctx, r.Target) // a failure counts only once the target is needed
			return nil
		})
	}
	if err := r.open(ctx, r.Source); err != nil {
		return stop, errors.Join(err, r.checkRetention(ctx, r.Target))
	}
	facts, err := r.readFacts(ctx)
	if err != nil {
		return stop, err
	}
	action, some := Next(facts, r.moves)
	if action == Recover {
		return stop, failover.LostCutover(r.Source.Name)
	}
	r.unanswered = nil
	part := r.only(some)
	switch action {
	case EndOvertaken:
		return part.nextStepFor(part.endOvertaken(ctx))
	case RollForward:
		r.goals.know(possible)
		return part.nextStepFor(part.rollForward(ctx))
	}
	r.goals.know(ahead)
	if action == Replicate {
		r.Tasks.Every(ctx, pollInterval/4, r.checkGoals)
	}
	// Each step ends even if another fails, so that no intent stays because the target is down.
	var steps errgroup.Group
	steps.Go(func() error { return r.Claim.ClearIntents(ctx, r.Source.Bulk, nil) }) // an earlier driver may have died with intents on record
	steps.Go(func() error { r.hooks().resume(ctx); return nil })
	var opening error
	if action == Replicate {
		steps.Go(func() error { return r.checkRetention(ctx, r.Source) })
		steps.Go(func() error { opening = r.open(ctx, r.Target); return nil })
	}
	if err := cmp.Or(steps.Wait(), opening); err != nil {
		return stop, err
	}
	switch action {
	case Cancel:
		return part.nextStepFor(part.cancel(ctx))
	case Leave:
		return leave, nil
	}
	return r.replicate(ctx)
}

// readFacts sets r.guards, once the group is known to be whole.
func (r *run) readFacts(ctx context.Context) (Facts, error) {
	f := Facts{Group: r.Claim.Move, Satisfied: r.satisfied(r.moves)}
	var reads pipeline.Pipeline
	f.Guards = fence.Ask(&reads, r.Scope.Buckets())
	fence.AskInDoubt(&reads, r.Scope.Buckets(), &f.InDoubt)
	err := attempt.Together(ctx, r.restoreMembers, func(ctx context.Context) error { return reads.To(ctx, r.Source.Serial) })
	if err == nil {
		r.guards = f.Guards
	}
	return f, err
}

// checkGoals ends the attempt when a goal becomes cancel, and the next one finds out whether that
// came in time. It also ends one that nobody waits for any more, in whatever phase.
func (r *run) checkGoals(ctx context.Context) error {
	all := r.goals.members()
	toCancel := all.any(func(m catalog.Move) bool { return cancelled(m) && !m.CutOver() })
	if toCancel {
		if err := r.finishChunks(ctx); err != nil {
			return err
		}
	}
	refused := all.any(func(m catalog.Move) bool { return m.Failure != nil })
	if (toCancel || refused && r.satisfied(all)) && r.goals.commitPoint() != possible {
		return attempt.ErrRestart
	}
	return nil
}

// A cancel waits this long for the chunks of the rest of its group. Even under a limited rate, a chunk is cut to take no longer.
const chunkPatience = 2 * time.Minute

// finishChunks lets the chunks that are being copied or compared end, and stores that. The moves
// that stay then go on in the next attempt with the same slots, and repeat none of their work.
func (r *run) finishChunks(ctx context.Context) error {
	running := r.running.Load()
	needed := func() bool { return running != nil && r.goals.members().any(staying) }
	if !needed() {
		return nil
	}
	r.goals.setEnding(true)
	defer r.Meter.EndWait(monitor.ForStep)
	for began := time.Now(); !r.Gate.Idle() && needed() && time.Since(began) < chunkPatience; {
		r.Meter.Wait(monitor.ForStep, "the chunks being copied to finish, before the cancel", monitor.NoneYet)
		if err := retry.Sleep(ctx, pollInterval/10); err != nil {
			return err
		}
	}
	return running.Store(ctx)
}
