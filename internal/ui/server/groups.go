package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
	"github.com/bucketshift/bucketshift/internal/ops/overview"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

func (s *server) groups(r *http.Request) (overview.GroupList, error) {
	return s.control.Overview.Groups(r.Context(), r.URL.Query().Has("ended"))
}

// parseID reads the id of a group or a move. No text is 0.
func parseID(what, text string) (int64, error) {
	id, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	if err != nil {
		return 0, refusal.New(refusal.Usage, "the %s is not a number", what).Then("/api/groups lists the groups and their moves, with their ids")
	}
	return id, nil
}

func (s *server) oneGroup(r *http.Request) (detail overview.GroupDetail, _ error) {
	group, badGroup := parseID("group", r.PathValue("id"))
	move, badMove := parseID("move", r.URL.Query().Get("move"))
	if err := cmp.Or(badGroup, badMove); err != nil {
		return detail, err
	}
	detail, err := s.control.Overview.Group(r.Context(), group, move)
	if errors.Is(err, catalog.ErrNoSuchMove) {
		return detail, newProblem(http.StatusNotFound, "there is no such group", "/api/groups lists them; a queued move may have joined another")
	}
	return detail, err
}

func (s *server) scope(r *http.Request) (goals.Scope, error) {
	query := r.URL.Query()
	group, badGroup := parseID("group", query.Get("group"))
	move, badMove := parseID("move", query.Get("move"))
	if err := cmp.Or(badGroup, badMove); err != nil {
		return goals.Scope{}, err
	}
	return s.control.Goals.Scope(r.Context(), goals.Order{Action: refusal.Action(query.Get("action")), Group: group, Move: move, Shard: query.Get("shard")})
}

type actRequest struct {
	goals.Order
	Scope string `json:"scope"`
	goals.Choices
	Hold bool `json:"hold,omitempty"`
	Now  bool `json:"now,omitempty"`
	Send bool `json:"send,omitempty"`
}

type actResult struct {
	Done    bool            `json:"done"`
	Touched int             `json:"touched"`
	Refused []refusedBucket `json:"refused"`
	Report  *verify.Report  `json:"report"`
}

func (s *server) act(ctx context.Context, r actRequest) (actResult, error) {
	result := actResult{Done: true, Refused: []refusedBucket{}}
	options, err := r.Options(asField)
	if err != nil {
		return result, err
	}
	if r.Deletes() || r.Action == refusal.Verify { // these can be for old copies, which have no goal. Steer confirms all others itself
		moves, err := s.control.Goals.Confirm(ctx, r.Order, r.Scope)
		switch forced := r.Action == refusal.ForceCleanup; {
		case err != nil:
			return result, err
		case r.Deletes():
			cleaned, err := s.deleteCopies(ctx, catalog.Keys(moves), oldcopies.CleanupOptions{Now: r.Now || forced, Force: forced, Send: r.Send})
			return actResult{Done: cleaned.Done, Touched: cleaned.Deleted, Refused: cleaned.Refused}, err
		case !moves[0].Live:
			result.Touched = len(moves)
			result.Report, err = s.compareCopies(ctx, moves, false)
			return result, err
		}
	}
	moves, err := s.control.Goals.Steer(ctx, r.Order, r.Scope, r.Hold, options)
	for _, m := range moves {
		if goals.QueueOutcome(m) != nil {
			result.Refused = append(result.Refused, refusedFor(m.Bucket, m.Failure))
		}
	}
	result.Touched = len(moves) - len(result.Refused)
	return result, err
}
