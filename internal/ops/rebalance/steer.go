package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Options are the choices that come with a run. The zero value has the defaults.
type Options struct {
	Move   catalog.Options
	Limits Limits
}

// ErrLive refuses a second run.
var ErrLive = refusal.New(refusal.Refused, "another rebalance is under way").
	Then("to continue it, run: bucketshift rebalance; to abandon it: bucketshift rebalance --cancel")

// Start makes a plan's splits, and stores its moves as the live run. Tick does the rest.
func Start(ctx context.Context, c *cluster.Cluster, plan *Plan, options Options) (*Run, error) {
	run, err := readRun(ctx, c, Latest)
	if run != nil && run.Live {
		return nil, ErrLive
	}
	if err == nil {
		err = makeSplits(ctx, c, plan.Splits)
	}
	if err != nil {
		return nil, err
	}
	canary := Canary{Limits: Limits{
		MaxPauseMS:   cmp.Or(options.Limits.MaxPauseMS, Milliseconds(options.Move.MaxPause(c.Config.MaxPause))),
		MaxLatencyMS: cmp.Or(options.Limits.MaxLatencyMS, Milliseconds(DefaultMaxLatency)),
	}}
	var id int64
	err = pgx.BeginFunc(ctx, c.Catalog.DB, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `INSERT INTO bucketshift.run (drain, options, canary) VALUES (nullif($1, ''), $2, $3) ON CONFLICT DO NOTHING RETURNING id`,
			plan.Drain, options.Move, canary).Scan(&id)
		if errors.Is(err, pgx.ErrNoRows) {
			return ErrLive
		} else if err != nil {
			return err
		}
		_, err = tx.CopyFrom(ctx, pgx.Identifier{"bucketshift", "step"}, []string{"run_id", "n", "bucket", "source", "target", "bytes", "rows"},
			pgx.CopyFromSlice(len(plan.Moves), func(i int) ([]any, error) {
				m := plan.Moves[i]
				return []any{id, i + 1, m.Bucket, m.Source, m.Target, m.Bytes, m.Rows}, nil
			}))
		if err == nil {
			_, err = tx.Exec(ctx, sumUp, pgx.QueryExecModeExec, id)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return Read(ctx, c, id)
}

// Expected is how the live run stood when somebody decided to act on it. The zero value expects nothing.
type Expected struct {
	ID    int64 `json:"id,omitempty"`
	State State `json:"state,omitempty"`
}

func (e Expected) check(run *Run) error {
	if cmp.Or(e.ID, run.ID) == run.ID && cmp.Or(e.State, run.State) == run.State {
		return nil
	}
	return goals.Changed("the rebalance", fmt.Sprintf("rebalance %d is %s now", run.ID, run.State))
}

// Pause pauses the moves under way, and begins no other.
func Pause(ctx context.Context, c *cluster.Cluster, e Expected) (*Run, error) {
	return steer(ctx, c, e, "pause", func(r *lockedRun, moves []catalog.Move) error {
		if r.run.State == Running {
			if err := r.setState(ctx, Paused, nil); err != nil {
				return err
			}
		}
		_, err := c.Catalog.SetPaused(ctx, moves, r.run.State != Cancelling)
		return err
	})
}

// Resume lets a paused or stopped run go on. What has failed is tried again, with the options that are set
// added to the run's. A canary that was over its limits is accepted.
func Resume(ctx context.Context, c *cluster.Cluster, e Expected, options catalog.Options) (*Run, error) {
	return steer(ctx, c, e, "resume", func(r *lockedRun, moves []catalog.Move) error {
		if r.run.State == Cancelling {
			return refusal.New(refusal.Refused, "the rebalance is being cancelled").Then("run bucketshift rebalance --cancel, then plan again")
		}
		if r.justStopped {
			return nil
		}
		err := c.Catalog.DB.QueryRow(ctx, `UPDATE bucketshift.run SET options = options || $2 WHERE id = $1 RETURNING options`, r.run.ID, options).
			Scan(&r.run.options)
		if err != nil {
			return err
		}
		r.run.options.SpareWriters = options.SpareWriters
		// The moves first, or the next tick would find them failed and stop again.
		if _, err := c.Catalog.SetGoal(ctx, moves, catalog.Cutover, r.run.options, false); err != nil {
			return err
		}
		if _, err := c.Catalog.SetPaused(ctx, moves, false); err != nil {
			return err
		}
		return r.setState(ctx, Running, nil)
	})
}

// Cancel abandons the moves that are not cut over. The run is cancelled once their drivers have done so.
func Cancel(ctx context.Context, c *cluster.Cluster, e Expected) (*Run, error) {
	run, err := steer(ctx, c, e, "cancel", func(r *lockedRun, moves []catalog.Move) error {
		if err := r.setState(ctx, Cancelling, nil); err != nil {
			return err
		}
		if err := r.cancel(ctx, moves); err != nil {
			return err
		}
		return r.endIfOver(ctx)
	})
	if run != nil && run.State == Cancelled {
		return run, nil
	}
	return run, err
}

// steer changes the live run between two ticks. Without one, it returns the latest run beside its refusal.
func steer(ctx context.Context, c *cluster.Cluster, e Expected, verb string, change func(r *lockedRun, underWay []catalog.Move) error) (*Run, error) {
	var id int64
	err := withLiveRun(ctx, c, true, func(r *lockedRun) error {
		id = r.run.ID
		if err := e.check(r.run); err != nil {
			return err
		}
		moves, err := r.review(ctx)
		if err != nil {
			return err
		}
		return change(r, moves)
	})
	if err != nil {
		return nil, err
	}
	run, err := Read(ctx, c, id)
	if err == nil && id == 0 {
		err = refusal.New(refusal.Refused, "there is no rebalance to %s", verb).Then("bucketshift rebalance --status shows the latest")
	}
	return run, err
}

// cancel lets the moves that are cut over finish.
func (r *lockedRun) cancel(ctx context.Context, moves []catalog.Move) error {
	_, err := r.cluster.Catalog.SetGoal(ctx, catalog.Pick(moves, func(m catalog.Move) bool { return !m.CutOver() }), catalog.Cancel, catalog.Options{}, true)
	if err == nil {
		_, err = r.cluster.Catalog.SetGoal(ctx, catalog.Pick(moves, catalog.Move.CutOver), catalog.Cutover, catalog.Options{}, true)
	}
	return err
}
