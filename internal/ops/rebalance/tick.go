package rebalance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// tickTimeout is below the time after which the server ends an idle transaction, and with it the run's lock.
const tickTimeout = 50 * time.Second

// lockQueue lets one goroutine at a time wait for the lock. Several could take the whole pool from its holder.
var lockQueue = semaphore.NewWeighted(1)

// lockedRun is the live run, while this process holds its advisory lock.
type lockedRun struct {
	cluster *cluster.Cluster
	run     *Run
	groups  []catalog.Group // under way
	// justStopped is set once this tick has found a failure, which no person can have seen yet.
	justStopped bool
}

// Tick advances the live run, if there is one: it reviews its moves if any has changed, and queues the next.
// It does nothing while another process does so.
func (s *Service) Tick(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	return withLiveRun(ctx, s.Cluster, false, func(r *lockedRun) (err error) {
		if r.groups, err = r.run.groups(ctx, r.cluster); err == nil {
			err = r.probeCanary(ctx)
		}
		if err != nil || r.run.seen != nil && *r.run.seen == r.versions() {
			return err
		}
		for more := true; more && err == nil; {
			var moves []catalog.Move
			if moves, err = r.review(ctx); err != nil {
				return err
			}
			if r.run.State == Cancelling {
				err = r.cancel(ctx, catalog.Pick(moves, func(m catalog.Move) bool { return m.Goal != catalog.Cancel && !m.CutOver() }))
			}
			// The canary goes alone.
			if more = r.run.State == Running && (r.run.Canary.Bucket != nil || len(r.run.underWay) == 0); more {
				more, err = r.beginNext(ctx, s.Goals)
			}
		}
		if err != nil {
			return err
		}
		return r.endIfOver(ctx)
	})
}

// versions changes whenever a move under way does, but for its phase.
func (r *lockedRun) versions() (sum int64) {
	for _, g := range r.groups {
		sum += g.Version
	}
	return sum
}

// withLiveRun calls work if a run is live. The transaction only holds the lock. Each change commits by
// itself, since a transaction that has written would hold up the making of slots on the catalog's server.
func withLiveRun(ctx context.Context, c *cluster.Cluster, wait bool, work func(*lockedRun) error) error {
	if wait {
		if err := lockQueue.Acquire(ctx, 1); err != nil {
			return err
		}
		defer lockQueue.Release(1)
	}
	err := pgx.BeginFunc(ctx, c.Catalog.DB, func(tx pgx.Tx) error {
		if taken, err := lockRun(ctx, tx, wait); err != nil || !taken {
			return err
		}
		run, err := readRun(ctx, c, Latest)
		if err != nil || run == nil || !run.Live {
			return err
		}
		return work(&lockedRun{cluster: c, run: run})
	})
	return c.Catalog.Explain(err)
}

func lockRun(ctx context.Context, tx pgx.Tx, wait bool) (taken bool, err error) {
	const key = `hashtextextended('bucketshift run', 0)`
	if wait {
		_, err = tx.Exec(ctx, `SET LOCAL lock_timeout = '70s'; SELECT pg_advisory_xact_lock(`+key+`)`)
		return true, err
	}
	err = tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock(`+key+`)`).Scan(&taken)
	return taken, err
}

func (r *lockedRun) setState(ctx context.Context, state State, failure *refusal.Refusal) error {
	r.run.State = state
	_, err := r.cluster.Catalog.DB.Exec(ctx, `UPDATE bucketshift.run SET state = $2, failure = $3 WHERE id = $1 AND ended_at IS NULL`, r.run.ID, state, failure)
	return err
}

// stop keeps the first failure.
func (r *lockedRun) stop(ctx context.Context, bucket string, cause *refusal.Refusal) error {
	if r.run.State != Running && r.run.State != Paused {
		return nil
	}
	r.justStopped = true
	which := "the move of"
	if r.run.Canary.Bucket == nil {
		which = "its canary,"
	}
	stopped := refusal.New(cause.Status, "the rebalance has stopped at %s bucket %s: %s", which, refusal.Arg(bucket), cause.Problem)
	var first refusal.Advice
	if cause.Remedy != "" {
		first = slices.Concat(cause.Advised(), refusal.Advice{{Text: "\n  "}})
	}
	return r.setState(ctx, Stopped, stopped.Then("%sto continue, %s\n  to abandon the rest, %s",
		first, refusal.Run(refusal.ResumeRun, "rebalance --resume"), refusal.Run(refusal.CancelRun, "rebalance --cancel")))
}

func (m Move) way() (source, target string, bytes int64) { return m.Source, m.Target, m.Bytes }

// beginNext queues the first pending step whose shards have room beside the groups under way, and after the canary with it those that go the
// same way. Admission enforces that limit for all groups. Keeping to it here too means that a stop or a pause finds no queue behind it.
func (r *lockedRun) beginNext(ctx context.Context, queue *goals.Service) (more bool, err error) {
	full := scheduler.Full(r.groups, r.cluster.Config.MaxMovesPerShard)
	steps, err := readSteps(ctx, r.cluster, r.run.ID, "WHERE state = 'pending' AND source <> ALL ($2) AND target <> ALL ($2) ORDER BY n LIMIT 1", full)
	if err == nil && len(steps) > 0 && r.run.Canary.Bucket != nil {
		steps, err = readSteps(ctx, r.cluster, r.run.ID, "WHERE state = 'pending' AND source = $2 AND target = $3 ORDER BY n LIMIT $4",
			steps[0].Source, steps[0].Target, catalog.MaxGroup)
	}
	if err != nil || len(steps) == 0 {
		return false, err
	}
	steps = scheduler.Form(r.cluster.Space.By, steps, Step.way)[0]
	err = r.begin(ctx, queue, steps)
	// A server that does not answer may do so at the next tick.
	if refusal.Is(err) && refusal.From(err).Status != refusal.Failed && ctx.Err() == nil {
		err = r.stop(ctx, steps[0].Bucket, refusal.From(err))
	}
	return true, err
}

// begin queues the steps' moves under the run's label, and records the outcome of those that need none.
func (r *lockedRun) begin(ctx context.Context, queue *goals.Service, steps []Step) error {
	cfg, buckets := r.cluster.Config, seq.Map(steps, func(s Step) string { return s.Bucket })
	// A run can outlast the configuration that it was planned with.
	pinned, err := pinnedAmong(ctx, r.cluster, buckets)
	if err != nil {
		return err
	}
	owners, failed := r.cluster.Owners(ctx, buckets)
	request := goals.Request{Target: steps[0].Target, Options: r.run.options, Detach: true}
	request.Options.Run = r.run.ID
	var batch pgx.Batch
	const end = `UPDATE bucketshift.step SET state = $3, note = $4 WHERE run_id = $1 AND n = $2`
	for _, step := range steps {
		switch owner := owners[step.Bucket].Owner; {
		case failed[step.Bucket] != nil && r.cluster.Space.Exhaustive() && refusal.From(failed[step.Bucket]).Status == refusal.Usage:
			batch.Queue(end, r.run.ID, step.N, Skipped, "it has been split or merged since the plan was made")
		case failed[step.Bucket] != nil:
			return failed[step.Bucket]
		case owner == step.Target:
			batch.Queue(end, r.run.ID, step.N, Moved, nil)
		case owner != step.Source:
			batch.Queue(end, r.run.ID, step.N, Skipped, fmt.Sprintf("it has gone to %s since the plan was made", owner))
		case cfg.Placement[step.Target].Closed:
			batch.Queue(end, r.run.ID, step.N, Skipped, step.Target+" has been closed since the plan was made")
		case pinned[step.Bucket]:
			batch.Queue(end, r.run.ID, step.N, Skipped, "it has been pinned since the plan was made")
		default:
			request.Buckets = append(request.Buckets, step.Bucket)
		}
	}
	if err := r.cluster.Catalog.DB.SendBatch(ctx, &batch).Close(); err != nil || request.Buckets == nil {
		return err
	}
	if err := r.checkSlots(ctx, steps[0].Source); err != nil {
		return err
	}
	moves, err := queue.Queue(ctx, request)
	if i := slices.IndexFunc(moves, func(m catalog.Move) bool { return goals.QueueOutcome(m) != nil }); i >= 0 {
		return r.stop(ctx, moves[i].Bucket, moves[i].Failure)
	}
	return err
}

// checkSlots refuses a move that would wait for ever: it has no slot, and no other move will give one up.
func (r *lockedRun) checkSlots(ctx context.Context, name string) error {
	// The groups first. One that ends in between has freed its slot by the time they are counted.
	live, err := r.cluster.Catalog.LiveGroups(ctx)
	if err != nil || slices.ContainsFunc(live, func(g catalog.Group) bool { return g.Source == name }) {
		return err
	}
	source, err := r.cluster.Shard(ctx, name)
	if err != nil {
		return err
	}
	slots, _, err := preflight.FreeSlots(ctx, source.DB)
	if err == nil && slots < 1 {
		return refusal.New(refusal.Refused, "no replication slot is free on %s", name).
			Then("drop one that pg_replication_slots shows unused, or raise max_replication_slots and restart the server")
	}
	return pg.Unreachable(name, err)
}

// endIfOver goes by the last review. If the run goes on, ticks have nothing to do until one of its groups changes.
func (r *lockedRun) endIfOver(ctx context.Context) (err error) {
	db, run := r.cluster.Catalog.DB, r.run
	if len(run.underWay) == 0 && (run.State == Cancelling || run.MovesDone+run.MovesSkipped == run.MovesTotal) {
		_, err = db.Exec(ctx, `
			UPDATE bucketshift.run SET state = CASE state WHEN 'cancelling' THEN 'cancelled' ELSE 'done' END, ended_at = now(), failure = NULL
			 WHERE id = $1`, run.ID)
	} else {
		_, err = db.Exec(ctx, `UPDATE bucketshift.run SET seen = $2 WHERE id = $1`, run.ID, r.versions())
	}
	return err
}
