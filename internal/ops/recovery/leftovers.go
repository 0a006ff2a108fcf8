package recovery

import (
	"context"
	"errors"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// ClearLeftovers removes what does harm after a switchover, a restore or the death of a driver. The slots of moves that
// have ended on a primary are left to Sweep. With warn, it names the hosts that do not answer.
func (s *Service) ClearLeftovers(ctx context.Context, warn bool) error {
	ctx, cancel := context.WithTimeout(s.Log.WithContext(ctx), sweepTimeout)
	defer cancel()
	groups, unread := s.Cluster.Catalog.LiveGroups(ctx)
	return errors.Join(unread, s.Cluster.All(ctx, func(ctx context.Context, shard *cluster.Shard) error {
		silent, err := failover.DropDemotedSlots(ctx, shard.Server, shard.DB)
		for _, host := range silent {
			if warn {
				s.Log.Warn().Msgf("%s of %s does not answer; if it was the primary during a move and comes back as a standby, "+
					"it keeps that move's slot until you run: bucketshift recover", host, shard.Name)
			}
		}
		for _, g := range groups {
			if g.Source == shard.Name && g.Admitted && g.Driver == nil {
				err = errors.Join(err, s.clearUndriven(ctx, shard, g))
			}
		}
		// A promoted standby has the origins of the connections that its primary had, and room for only so many.
		return errors.Join(err, pg.SweepOrigins(ctx, shard.DB))
	}))
}

// clearUndriven is safe beside a driver that has just begun, which at worst records its cutover again or makes a new slot.
func (s *Service) clearUndriven(ctx context.Context, source *cluster.Shard, g catalog.Group) error {
	if err := failover.ClearIntents(ctx, source.DB, g.ID); err != nil || !g.Halted() {
		return err
	}
	// A move gives its slot up when it stops. A restore, or a switchover back, returns the slot.
	slot := s.Cluster.Slot(g.ID)
	if state, err := slot.State(ctx, source.DB); err != nil || !state.Exists {
		return err
	}
	now, err := s.Cluster.Catalog.Groups(ctx, []int64{g.ID})
	if err != nil || len(now) == 0 || !now[0].Halted() || now[0].Driver != nil {
		return err
	}
	return slot.Release(ctx, source.DB)
}
