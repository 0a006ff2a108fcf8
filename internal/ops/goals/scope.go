package goals

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Actions lists what can be asked of a group, in the order of the page's buttons.
var Actions = []refusal.Action{
	refusal.Retry, refusal.Resume, refusal.Repair, refusal.Cutover, refusal.Hold, refusal.MoveAgain, refusal.Rollback, refusal.Verify,
	refusal.Tune, refusal.Pause, refusal.Cancel, refusal.Cleanup, refusal.ForceCleanup,
}

// Old copies are compared one after another within one request, so those of a larger group can only be verified singly.
const maxComparedCopies = 100

// Touches reports whether an action touches a move. The buttons, their dialogs and the requests all go by it.
// group is the move's. part says that the action is asked for this move without the rest of its group.
func Touches(action refusal.Action, m catalog.Member, group catalog.Tally, part bool) bool {
	whole, move := !part || group.Buckets <= 1, m.Move()
	// A goal for one move, or a verify, would start all the others of a stopped group too.
	going := m.Live && !move.CutOver() && m.Goal != catalog.Cancel && group.Stopped == 0
	kept := !m.Live && move.HasLeftover() && !m.Returning
	switch action {
	case refusal.Retry:
		return whole && m.Live && m.Stopped
	case refusal.Pause:
		return whole && m.Live && !m.Paused && group.Stopped == 0 && group.Cancelling < group.LiveBuckets
	case refusal.Resume:
		return whole && m.Live && m.Paused
	case refusal.Tune:
		return whole && m.Live && group.Cancelling < group.LiveBuckets
	case refusal.Cutover:
		return going && !m.Paused && !m.WayBack && m.Goal == catalog.Hold
	case refusal.Hold:
		return going && m.Goal == catalog.Cutover
	case refusal.Repair:
		return whole && going && !m.Paused
	case refusal.Verify:
		return whole && going && !m.Paused || kept && (part || group.LiveBuckets == 0 && group.Buckets <= maxComparedCopies)
	case refusal.Cancel:
		return m.Live && !move.CutOver() && (m.Goal != catalog.Cancel || m.Stopped)
	case refusal.Rollback:
		return going && m.WayBack && !m.Paused || !m.Live && move.CutOver() && !m.Rollback && !m.Superseded
	case refusal.MoveAgain:
		return m.Phase == catalog.Cancelled && !m.Rollback && !m.Superseded
	case refusal.Cleanup:
		return kept
	case refusal.ForceCleanup:
		return kept && m.Failure != nil && m.Failure.Option == refusal.Force
	}
	return false
}

// Select is catalog.Select with what only the configuration and the key space can tell:
// a move is also superseded if one of its shards has been removed, or if some of its keys have moved since under another name.
func (s *Service) Select(ctx context.Context, which catalog.Selection) ([]catalog.Member, error) {
	space, shards := s.Cluster.Space, s.Cluster.Config.ShardNames()
	which.Summed = which.Summed && !space.Intervals()
	members, err := s.Catalog.Select(ctx, which)
	var ended []string
	for i, m := range members {
		if !m.Live {
			ended = append(ended, m.Bucket)
			members[i].Superseded = m.Superseded || !slices.Contains(shards, m.Source) || !slices.Contains(shards, m.Target)
			members[i].Returning = m.Returning || !slices.Contains(shards, m.Move().Left())
		}
	}
	if err != nil || ended == nil || !space.Intervals() {
		return members, err
	}
	over, err := s.MovesOver(ctx, ended)
	latest, live := s.cutovers(over), space.MapOf(catalog.Buckets(catalog.Pick(over, isLive)))
	for i, m := range members {
		interval := space.Interval(m.Bucket)
		later := slices.ContainsFunc(latest.Over(interval).Values(), func(other catalog.Move) bool { return other.Group > m.Group })
		members[i].Superseded = m.Superseded || !m.Live && (later || len(live.Over(interval)) > 0)
	}
	return members, err
}

// Order is an action on a group, on one move of it, or on the old copies that a shard keeps.
type Order struct {
	Action refusal.Action `json:"action"`
	Group  int64          `json:"group,omitempty"`
	Move   int64          `json:"move,omitempty"`
	Shard  string         `json:"shard,omitempty"`
}

// Scope is the moves that an order touches.
type Scope struct {
	// ID changes whenever the moves or their goals do.
	ID    string           `json:"id"`
	Moves []catalog.Member `json:"moves"`
}

// Deletes reports whether the order is for old copies.
func (o Order) Deletes() bool { return o.Action == refusal.Cleanup || o.Action == refusal.ForceCleanup }

// records reports whether the order may record new moves.
func (o Order) records() bool { return o.Action == refusal.Rollback || o.Action == refusal.MoveAgain }

// Scope says what an order would touch now.
func (s *Service) Scope(ctx context.Context, o Order) (Scope, error) {
	switch {
	case !slices.Contains(Actions, o.Action):
		return Scope{}, refusal.New(refusal.Usage, "unknown action %s", refusal.Arg(string(o.Action))).Then("use one of %v", Actions)
	case (o.Group == 0) == (o.Shard == ""), o.Shard != "" && !o.Deletes():
		return Scope{}, refusal.New(refusal.Usage, "the request must name either a group or a shard").Then("name a group; only a cleanup takes a shard")
	}
	read := s.Catalog.Select // under Steer's lock, waiting for a second connection could exhaust the pool
	if o.Deletes() || o.records() {
		read = s.Select
	}
	members, err := read(ctx, catalog.Selection{Groups: []int64{o.Group}, Move: o.Move, Shard: o.Shard})
	var tally catalog.Tally
	if err == nil && o.Group != 0 {
		tally, err = s.Catalog.Tally(ctx, o.Group)
	}
	scope, sum := Scope{Moves: []catalog.Member{}}, sha256.New()
	fmt.Fprintln(sum, s.Cluster.ID, o.Action)
	for _, m := range members {
		if Touches(o.Action, m, tally, o.Move != 0) {
			scope.Moves = append(scope.Moves, m)
			fmt.Fprintf(sum, "%d %q %s %t\n", m.ID, m.Bucket, m.Goal, m.Live)
		}
	}
	scope.ID = hex.EncodeToString(sum.Sum(nil)[:16])
	return scope, err
}

// Confirm returns the moves of an order, if they are still those of the scope that somebody has seen.
func (s *Service) Confirm(ctx context.Context, o Order, seen string) ([]catalog.Move, error) {
	scope, err := s.Scope(ctx, o)
	switch {
	case err != nil:
		return nil, err
	case seen == "":
		return nil, refusal.New(refusal.Usage, "the request names no scope").Then("give the id that /api/scope answers for the same action")
	case scope.ID != seen:
		return nil, Changed("the list of buckets", fmt.Sprintf("their moves have changed, and it has %d now", len(scope.Moves)))
	case len(scope.Moves) == 0:
		return nil, refusal.New(refusal.Refused, "the action %s touches no bucket now", o.Action).Then("/api/groups lists the actions that each group takes")
	}
	return seq.Map(scope.Moves, catalog.Member.Move), nil
}

// Steer carries out an order that sets goals, for exactly the scope that was seen. hold keeps moves that start again from their cutover.
// It returns the moves that it has touched. One that was refused has a failure and no id.
func (s *Service) Steer(ctx context.Context, o Order, seen string, hold bool, options catalog.Options) (moves []catalog.Move, err error) {
	if o.records() { // their check takes too long for a lock
		if moves, err = s.Confirm(ctx, o, seen); err != nil {
			return nil, err
		}
		checking := *s
		checking.expected = &expectation{newest: o.Group}
		r := Request{Buckets: catalog.Buckets(moves), Options: options}
		if o.Action == refusal.Rollback {
			return checking.AskRollback(ctx, r)
		}
		r.Target, r.Hold, r.Detach = moves[0].Target, hold, true
		return checking.Queue(ctx, r)
	}
	err = s.Catalog.WithGroup(ctx, o.Group, func(c *catalog.Catalog) error {
		locked := *s
		locked.Catalog = c
		if moves, err = locked.Confirm(ctx, o, seen); err == nil {
			moves, err = setGoals(ctx, c, o.Action, moves, hold, options)
		}
		return err
	})
	return moves, err
}

func setGoals(ctx context.Context, c *catalog.Catalog, action refusal.Action, moves []catalog.Move, hold bool, options catalog.Options) ([]catalog.Move, error) {
	switch action {
	case refusal.Cutover:
		return c.SetGoal(ctx, moves, catalog.Cutover, options, true)
	case refusal.Hold:
		return c.SetGoal(ctx, moves, catalog.Hold, options, false)
	case refusal.Cancel:
		return c.SetGoal(ctx, moves, catalog.Cancel, catalog.Options{}, true)
	case refusal.Pause, refusal.Resume:
		return c.SetPaused(ctx, moves, action == refusal.Pause)
	case refusal.Tune:
		return c.Tune(ctx, moves, options)
	case refusal.Verify, refusal.Repair:
		return c.AskVerify(ctx, moves, action == refusal.Repair)
	case refusal.Retry:
		for i, m := range moves {
			if hold && m.Goal == catalog.Cutover && !m.CutOver() {
				moves[i].Goal = catalog.Hold
			}
		}
		return renewGoals(ctx, c, moves, options)
	}
	return nil, fmt.Errorf("the action %s sets no goal", action)
}

// renewGoals gives each move the goal that it has, which starts one that has stopped.
func renewGoals(ctx context.Context, c *catalog.Catalog, moves []catalog.Move, options catalog.Options) (asked []catalog.Move, _ error) {
	for _, goal := range []catalog.Goal{catalog.Cancel, catalog.Cutover, catalog.Hold} {
		some, err := c.SetGoal(ctx, catalog.Pick(moves, func(m catalog.Move) bool { return m.Goal == goal }), goal, options, true)
		if err != nil {
			return nil, err
		}
		asked = append(asked, some...)
	}
	return asked, nil
}
