package scheduler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	pollInterval = 100 * time.Millisecond
	// A driver of this process starts a round when it ends. Until then the catalog is read only to show progress, and it may be on a primary.
	progressInterval = 350 * time.Millisecond
)

// Attend drives the groups of moves, one for each bucket, whenever nobody else does, until each move has ended, stopped or met until, which may be nil.
// It returns the moves as last seen. The wait for a cutover is bounded by the move's own timeout, and a hold is meant to last.
// The wait for moves that can only end is given up when it stalls.
func (s *Scheduler) Attend(ctx context.Context, moves []catalog.Move, until func(catalog.Move) bool) ([]catalog.Move, error) {
	return s.AttendWithin(ctx, moves, until, !slices.ContainsFunc(moves, func(m catalog.Move) bool { return m.Live && m.Goal != catalog.Cancel && !m.CutOver() }))
}

// Up to this many moves of a group are read in every round. A larger group's are read only once all are held or stopped.
const maxPolled = 100

// attendance is the moves that a command waits for.
type attendance struct {
	scheduler *Scheduler
	moves     []catalog.Move
	until     func(catalog.Move) bool
	places    map[string]int  // indexes into moves, by bucket. Drivers read it, so it never changes
	open      map[int64][]int // the places of those that are not over, by group
	read      map[int64]int64 // the version of each group at the last refresh
}

// over reports whether the command has stopped waiting for a move. Its driver asks too, and need not stay for another command's move.
func (a *attendance) over(m catalog.Move) bool {
	_, ours := a.places[m.Bucket]
	return !ours || !m.Live || m.Stopped || a.until != nil && a.until(m)
}

func (a *attendance) listOpen() {
	a.open = map[int64][]int{}
	for i, m := range a.moves {
		if !a.over(m) {
			a.open[m.Group] = append(a.open[m.Group], i)
		}
	}
}

// reread reads the open moves of the groups that wanted accepts.
func (a *attendance) reread(ctx context.Context, wanted func(id int64, places []int) bool) error {
	var stale []catalog.Move
	for id, places := range a.open {
		if wanted(id, places) {
			stale = append(stale, seq.Map(places, func(place int) catalog.Move { return a.moves[place] })...)
		}
	}
	if stale == nil {
		return nil
	}
	now, err := a.scheduler.follow(ctx, stale)
	if err != nil {
		return err
	}
	for _, m := range now {
		a.moves[a.places[m.Bucket]] = m
	}
	a.listOpen()
	return nil
}

// refresh brings the moves up to date, and returns the groups in which some are not over. The first round takes the moves as they were given.
func (a *attendance) refresh(ctx context.Context) ([]catalog.Group, error) {
	err := a.reread(ctx, func(_ int64, places []int) bool { return len(a.read) > 0 && len(places) <= maxPolled })
	if err != nil || len(a.open) == 0 {
		return nil, err
	}
	groups, err := a.scheduler.Catalog.Groups(ctx, slices.Collect(maps.Keys(a.open)))
	if err != nil {
		return nil, err
	}
	err = a.reread(ctx, func(id int64, _ []int) bool {
		g := seq.Find(groups, func(g catalog.Group) bool { return g.ID == id })
		return g.ID != id || g.Resting() && g.Version != a.read[id]
	})
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		a.read[g.ID] = g.Version
	}
	return slices.DeleteFunc(groups, func(g catalog.Group) bool { return a.open[g.ID] == nil }), nil
}

// AttendWithin is Attend. With bounded, it also gives up on a driver that keeps waiting.
func (s *Scheduler) AttendWithin(ctx context.Context, moves []catalog.Move, until func(catalog.Move) bool, bounded bool) ([]catalog.Move, error) {
	a := &attendance{scheduler: s, moves: slices.Clone(moves), until: until, places: map[string]int{}, read: map[int64]int64{}}
	for i, m := range moves {
		a.places[m.Bucket] = i
	}
	a.listOpen()
	if len(a.open) == 0 {
		return a.moves, nil
	}
	stall, ours := Stall{Limit: s.Timeout}, map[int64]bool{}
	var refreshed time.Time
	err := s.Run(ctx, pollInterval, func(ctx context.Context, d *Dispatcher) (bool, error) {
		allOurs := true
		for id := range a.open {
			ours[id] = d.drives(id)
			allOurs = allOurs && ours[id]
		}
		if allOurs && time.Since(refreshed) < progressInterval {
			return false, nil
		}
		groups, err := a.refresh(ctx)
		if err == nil { // or a skipped round would seem to end an outage
			refreshed = time.Now()
		}
		if err != nil || len(groups) == 0 {
			return err == nil && len(a.open) == 0, err
		}
		if s.Observe != nil {
			s.Observe(groups)
		}
		if stall.Lasts(!slices.ContainsFunc(groups, func(g catalog.Group) bool { return g.Driver != nil && (!bounded || g.WaitingFor == nil) }), groups...) {
			return true, s.Stalled(groups[0])
		}
		if next, found := nextOwn(groups); found {
			_, err = s.Catalog.Admit(ctx, next, func([]catalog.Group) bool { return true }, s.companions)
		}
		d.Drive(ctx, groups, a.over)
		return false, err
	})
	for i, m := range a.moves {
		if ours[m.Group] {
			a.moves[i].Driver, a.moves[i].WaitingFor = nil, nil
		}
	}
	if err != nil && ctx.Err() == nil && !stall.reached {
		first := a.moves[max(0, slices.IndexFunc(a.moves, func(m catalog.Move) bool { return !a.over(m) }))]
		remedy := "when the server answers, run the same command again"
		if errors.Is(err, catalog.ErrRejected) {
			remedy = "correct that error on " + s.Catalog.Server.Name + ", and run the same command again; until then the move's slot retains WAL"
		}
		err = unfinished(first.CutOver(), "bucket "+refusal.Arg(first.Bucket), refusal.From(err).Problem).Then("%s", remedy)
	}
	return a.moves, err
}
