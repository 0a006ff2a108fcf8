package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Status is what status prints.
type Status struct {
	Unsettled []Unsettled         `json:"unsettled"`
	Shards    []string            `json:"shards"`
	BucketBy  string              `json:"bucket_by"`
	Routes    []catalog.Route     `json:"routes"`
	Moves     []catalog.Move      `json:"moves"`
	Groups    []catalog.Group     `json:"groups"` // of several buckets
	OldCopies []catalog.OldCopies `json:"old_copies"`
	Homes     []home.Subscription `json:"homes,omitempty"` // only in a status that has asked the shards
	Warnings  []string            `json:"warnings"`
	Undriven  []string            `json:"undriven,omitempty"` // those of the warnings that are about a move without a driver

	Unconfirmed []string `json:"-"` // the shards that a warning is about, whose routes are only the catalog's word
	Rebalance   string   `json:"-"` // a line about the live rebalance
	Rebalancing bool     `json:"-"` // a rebalance is running, even if none of its moves is
}

// Busy says why the cluster is not idle, or returns nil.
func (s Status) Busy() error {
	switch {
	case len(s.Unsettled) > 0:
		return refusal.New(refusal.Refused, "%s", s.Unsettled[0].Problem).Then("%s", s.Unsettled[0].Remedy)
	case slices.ContainsFunc(s.Moves, func(m catalog.Move) bool { return m.Live }):
		return refusal.New(refusal.Refused, "a move is in progress").Then("to wait for its end, add --watch")
	case s.Rebalancing:
		return refusal.New(refusal.Refused, "a rebalance is running").Then("to wait for its end, add --watch")
	}
	return nil
}

// Limits on how many ended groups, and how many copies that wait for a person, a status lists.
const endedGroups, warnedCopies = 10, 20

// Status reads the catalog, for one bucket with its history or with nil for all. It asks
// the source of each move that nobody drives what that costs. Call Reconcile first to be sure of the routes.
func (c *Cluster) Status(ctx context.Context, bucket *string) (Status, error) {
	s := Status{Unsettled: []Unsettled{}, Shards: c.Config.ShardNames(), BucketBy: c.Space.By.String(), Warnings: []string{}, OldCopies: []catalog.OldCopies{}}
	var err error
	if s.Routes, err = c.Catalog.Routes(ctx, bucket); err != nil {
		return s, c.Catalog.Explain(err)
	}
	if s.Moves, err = c.Catalog.Moves(ctx, bucket); err != nil {
		return s, err
	}
	if bucket == nil {
		s.Groups, err = c.Catalog.RecentGroups(ctx, endedGroups)
		if err == nil {
			s.OldCopies, err = c.Catalog.OldCopies(ctx, c.Config.KeepSource)
		}
	} else {
		s.Groups, err = c.Catalog.Groups(ctx, catalog.GroupIDs(catalog.Pick(s.Moves, func(m catalog.Move) bool { return !m.Alone() })))
	}
	if err != nil {
		return s, err
	}
	copies, err := c.Catalog.Unnoticed(ctx, bucket, warnedCopies)
	if err != nil {
		return s, err
	}
	s.Warnings = append(s.Warnings, seq.Map(copies, copyWarning)...)
	warned := map[int64]*catalog.Move{}
	for i := range s.Moves {
		m := &s.Moves[i]
		if bucket != nil {
			if m.History, err = c.Catalog.History(ctx, m.ID); err != nil {
				return s, err
			}
		}
		switch {
		case !m.Live || m.Driver != nil || !m.Admitted:
		case warned[m.Group] != nil:
			m.RetainedWALBytes = warned[m.Group].RetainedWALBytes
		default:
			s.Undriven, warned[m.Group] = append(s.Undriven, c.undriven(ctx, m)), m
		}
	}
	s.Warnings = append(s.Warnings, s.Undriven...)
	for i, g := range s.Groups {
		if m := warned[g.ID]; m != nil {
			s.Groups[i].RetainedWALBytes = m.RetainedWALBytes
		}
	}
	if served, err := c.Catalog.Served(ctx); err == nil && !served &&
		slices.ContainsFunc(s.Moves, func(m catalog.Move) bool { return m.Live && m.Driver == nil && !m.Admitted }) {
		s.Warnings = append(s.Warnings, "moves are queued and no process is running them; run: bucketshift serve")
	}
	return s, nil
}

func copyWarning(c catalog.Copy) string {
	if c.CutOver() {
		return c.Failure.Problem + "; " + c.Failure.Remedy
	}
	return fmt.Sprintf(
		"cancel has kept the copy of bucket %s on %s, which may hold a write that the owner lacks; run: bucketshift verify %[1]s, and then: bucketshift cleanup %[1]s",
		refusal.Arg(c.Bucket), c.Shard)
}

func (c *Cluster) undriven(ctx context.Context, m *catalog.Move) string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	bucket := refusal.Arg(m.Bucket)
	resume := fmt.Sprintf("bucketshift move %s --to %s", bucket, m.Target)
	cost, past, retains := "", m.CutOver(), ", and its slot retains %s of WAL on %s"
	if source, err := c.Shard(ctx, m.Source); err == nil {
		if slot, err := c.Slot(m.Group).State(ctx, source.DB); err == nil {
			if m.RetainedWALBytes = slot.Retained; slot.Exists {
				cost, retains = fmt.Sprintf(retains, config.Bytes(slot.Retained), m.Source), ", and another retains %s on %s"
			}
		}
		g, _ := source.Guard(ctx, m.Bucket) // without an answer, the catalog's word stands
		past = past || g.Is(fence.Moved, m.Group)
	}
	if target, err := c.Shard(ctx, m.Target); err == nil {
		if slot, err := c.Slot(m.Group).Watch().State(ctx, target.DB); err == nil && slot.Exists {
			cost += fmt.Sprintf(retains, config.Bytes(slot.Retained), m.Target)
		}
	}
	switch {
	case !m.Alone():
		return fmt.Sprintf("no process is running group %d%s; run: bucketshift serve, or the command that began it, or: bucketshift cutover %s", m.Group, cost, bucket)
	case past:
		return fmt.Sprintf("no process is running the move of bucket %s, which is cut over but not finished%s; run: %s", bucket, cost, resume)
	case m.Goal == catalog.Cancel:
		return fmt.Sprintf("no process is running the cancellation of bucket %s%s; run: bucketshift cancel %[1]s", bucket, cost)
	case m.Goal == catalog.Hold:
		resume += " --hold" // or pasting it would cut over
	}
	return fmt.Sprintf("no process is running the move of bucket %s%s; run: %s, or: bucketshift cancel %[1]s", bucket, cost, resume)
}
