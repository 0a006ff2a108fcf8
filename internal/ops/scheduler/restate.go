package scheduler

import (
	"context"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
)

// follow reads again the moves whose goals a command has set. If a failover of the catalog has lost a move or its goal, it sets them again.
// The moves come in any order, and may have new ids.
func (s *Scheduler) follow(ctx context.Context, moves []catalog.Move) ([]catalog.Move, error) {
	found, err := s.Catalog.ByID(ctx, catalog.IDs(moves))
	if err != nil {
		return nil, err
	}
	byID := make(map[int64]catalog.Move, len(found))
	for _, m := range found {
		byID[m.ID] = m
	}
	var lost []catalog.Move
	now := make([]catalog.Move, 0, len(moves))
	for _, before := range moves {
		switch m, known := byID[before.ID]; {
		case known && m.Bucket != before.Bucket && m.Group != before.Group:
			return nil, catalog.ErrNoSuchMove // another move has got its id since
		case !known || m.Request < before.Request || !m.CreatedAt.Equal(before.CreatedAt):
			lost = append(lost, before)
		default:
			now = append(now, m)
		}
	}
	if lost == nil {
		return now, nil
	}
	s.Log.Warn().Msgf("%s has lost its latest commits, so the request is sent again", s.Catalog.Server.Name)
	lost, err = s.restate(ctx, lost)
	return append(now, lost...), s.Catalog.Explain(err)
}

// restate records moves and their goals again.
func (s *Scheduler) restate(ctx context.Context, lost []catalog.Move) (now []catalog.Move, _ error) {
	if err := s.Catalog.Restore(ctx, lost); err != nil {
		return nil, err
	}
	past, err := s.Catalog.Past(ctx, catalog.Buckets(lost))
	if err != nil {
		return nil, err
	}
	type request struct {
		group int64
		goal  catalog.Goal
	}
	asked, options, latest := map[request][]catalog.Move{}, map[request]catalog.Options{}, map[string]catalog.Move{}
	for _, m := range past {
		latest[m.Bucket] = m
	}
	for _, before := range lost {
		if latest[before.Bucket].Group != before.Group {
			return nil, catalog.ErrNoSuchMove
		}
		r := request{before.Group, before.Goal}
		asked[r], options[r] = append(asked[r], latest[before.Bucket]), before.Options
	}
	for r, moves := range asked {
		if moves, err = s.Catalog.SetGoal(ctx, moves, r.goal, options[r], true); err != nil {
			return nil, err
		}
		now = append(now, moves...)
	}
	return now, nil
}
