package recovery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const sweepTimeout = time.Minute

// Sweep drops the slots and publications that carry this cluster's id and belong to no live move.
func (s *Service) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	// The slots are listed first. A move is recorded before its slot is made, so one that is not live afterwards has ended.
	slots := s.listSlots(ctx)
	ids := seq.Map(slices.Concat(slices.Collect(maps.Values(slots))...), func(slot decoder.Slot) int64 { return slot.Move(s.Cluster.ID) })
	live, err := s.Cluster.Catalog.Liveness(ctx, ids)
	if err != nil {
		return s.Cluster.Catalog.Explain(err)
	}
	if !slices.ContainsFunc(ids, func(id int64) bool { return !live[id] }) {
		return nil
	}
	// A catalog that was restored from a backup learns its moves from the guards.
	silent, err := s.Cluster.Reconcile(ctx, nil)
	if err != nil {
		return err
	}
	if live, err = s.Cluster.Catalog.Liveness(ctx, ids); err != nil {
		return err
	}
	for shard, found := range slots {
		for _, slot := range found {
			// A shard that is silent may be the only one to know of a move.
			if isLive, known := live[slot.Move(s.Cluster.ID)]; !isLive && (known || len(silent) == 0) {
				err = errors.Join(err, s.dropOrphan(ctx, shard, slot))
			}
		}
	}
	return err
}

// listSlots returns, by shard, the slots and publications of moves.
func (s *Service) listSlots(ctx context.Context) map[string][]decoder.Slot {
	ctx, cancel := context.WithTimeout(ctx, catalog.QueryTimeout)
	defer cancel()
	var mu sync.Mutex
	slots, retained := map[string][]decoder.Slot{}, map[string]int64{}
	s.Cluster.Each(ctx, func(ctx context.Context, shard *cluster.Shard) error {
		found, err := cluster.SlotsOn(ctx, shard.DB, s.Cluster.ID)
		if err != nil {
			return err
		}
		var most int64
		for _, slot := range found {
			state, err := slot.State(ctx, shard.DB)
			if err != nil {
				return err
			}
			most = max(most, state.Retained)
		}
		mu.Lock()
		defer mu.Unlock()
		slots[shard.Name], retained[shard.Name] = found, most
		return nil
	})
	s.retained.Store(&retained)
	return slots
}

func (s *Service) dropOrphan(ctx context.Context, name string, slot decoder.Slot) error {
	shard, err := s.Cluster.Shard(ctx, name)
	if err != nil {
		return err
	}
	// A move that has just ended has dropped its own.
	if found, err := cluster.SlotsOn(ctx, shard.DB, s.Cluster.ID); err != nil || !slices.Contains(found, slot) {
		return err
	}
	if err := slot.Drop(ctx, shard.DB); err != nil {
		return err
	}
	s.Log.Info().Msgf("dropped the orphaned slot and publication %s on %s", slot, name)
	return nil
}

// RetainedWAL has the bytes that our slots keep on each shard that answered the last Sweep. It is nil before the first.
func (s *Service) RetainedWAL() map[string]int64 {
	if retained := s.retained.Load(); retained != nil {
		return *retained
	}
	return nil
}
