package rebalance

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Service carries runs out.
type Service struct {
	Cluster   *cluster.Cluster
	Goals     *goals.Service
	Scheduler *scheduler.Scheduler
}

// A move that ends in this process starts the next round at once, so this is only for what others do.
const tickInterval = 250 * time.Millisecond

// Attend advances a run and drives those of its moves that nobody else does, until it has ended, or has
// stopped and nothing is left to finish. observe sees the run, without its steps, and its live groups.
func (s *Service) Attend(ctx context.Context, id int64, observe func(*Run, []catalog.Group)) (*Run, error) {
	asking, cancel := context.WithTimeout(ctx, catalog.QueryTimeout)
	defer cancel()
	if warning := preflight.StayingBehind(asking, s.Cluster); warning != "" {
		s.Scheduler.Log.Warn().Msg(warning)
	}
	stall := scheduler.Stall{Limit: s.Scheduler.Timeout}
	err := s.Scheduler.Run(ctx, tickInterval, func(ctx context.Context, d *scheduler.Dispatcher) (bool, error) {
		// One shard's outage must not keep the moves between others from their drivers.
		failure := s.Tick(ctx)
		run, err := Summary(ctx, s.Cluster, id)
		if err != nil || run == nil || !run.Live {
			return err == nil, err
		}
		live, err := s.Cluster.Catalog.LiveGroups(ctx)
		if err != nil {
			return false, err
		}
		groups := run.GroupsAmong(live)
		if run.State == Running {
			_, err = d.Admit(ctx, groups, live)
			failure = cmp.Or(failure, err)
		}
		for i, g := range groups {
			if g.Queued() {
				groups[i].WaitingFor = new(scheduler.Awaited(g, live))
			}
		}
		observe(run, groups)
		if over, err := s.runIsOver(ctx, run, groups, live, &stall); over {
			return true, err
		}
		d.Drive(ctx, groups, nil)
		return false, failure
	})
	if err != nil {
		return nil, err
	}
	return Read(ctx, s.Cluster, id)
}

// runIsOver reports whether it is no use to attend a live run any longer. A pause is meant to last.
func (s *Service) runIsOver(ctx context.Context, run *Run, groups, live []catalog.Group, stall *scheduler.Stall) (bool, error) {
	all := func(are func(catalog.Group) bool) bool {
		return !slices.ContainsFunc(groups, func(g catalog.Group) bool { return !are(g) })
	}
	switch run.State {
	case Stopped:
		return all(func(g catalog.Group) bool { return !g.Admitted || g.Paused || g.Resting() && g.Refused+g.Stopped > 0 }), nil
	case Cancelling:
		if i := slices.IndexFunc(groups, catalog.Group.Halted); i >= 0 {
			move, err := catalog.First(s.Cluster.Catalog.Members(ctx, groups[i].ID))
			if err == nil && move.Failure != nil {
				return true, move.Failure
			}
		}
		if stall.Lasts(len(groups) > 0 && all(func(g catalog.Group) bool { return g.WaitingFor != nil }), groups...) {
			return true, s.Scheduler.Stalled(groups[0])
		}
	default:
		if stall.Lasts(len(groups) > 0 && all(catalog.Group.Queued), live...) {
			return true, refusal.New(refusal.Refused, "gave up after %s: %s is waiting for %s", s.Scheduler.Timeout, groups[0].Name(), *groups[0].WaitingFor).
				Then("finish or cancel the moves that bucketshift status shows, or free a slot; then run: bucketshift rebalance")
		}
	}
	return false, nil
}
