package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Stall times how long a command has waited while its moves made no progress.
type Stall struct {
	Limit   time.Duration
	since   time.Time
	last    []progress
	reached bool
}

type progress struct {
	move              int64
	phase             catalog.Phase
	covered, verified int64
	moved, live       int
}

// Lasts reports whether the groups have been waiting, with no progress, for longer than the limit.
func (s *Stall) Lasts(waiting bool, groups ...catalog.Group) bool {
	now := seq.Map(groups, func(g catalog.Group) progress {
		return progress{g.ID, g.Phase, g.RowsCovered, g.RowsVerified, g.Moved, g.LiveBuckets}
	})
	if !waiting || s.since.IsZero() || !slices.Equal(now, s.last) {
		s.since, s.last = time.Now(), now
	}
	s.reached = waiting && time.Since(s.since) > s.Limit
	return s.reached
}

// Stalled is the error of a command that gives up on a group.
func (s *Scheduler) Stalled(g catalog.Group) error {
	awaited := cmp.Or(g.WaitingFor, new("the move's advisory lock on "+s.Catalog.Server.Name))
	return unfinished(g.Phase == catalog.Moved, g.Name(), fmt.Sprintf("gave up after %s of waiting for %s", s.Timeout, *awaited)).
		Then("the move is still pending, and its slot retains WAL; when that wait is over, run the same command again")
}

func unfinished(cutOver bool, name, problem string) *refusal.Refusal {
	status := refusal.Failed
	if cutOver {
		status = refusal.Unfinished
	}
	return refusal.New(status, "%s: %s", name, problem)
}
