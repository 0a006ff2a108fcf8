package setup

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// keepHomes makes the publications and subscriptions that the rules ask for, and drops those that they no longer do.
// It hands a table over if its rule names another home, and repairs the copies that may be stale.
func keepHomes(ctx context.Context, c *cluster.Cluster) error {
	repair := func() error {
		done, err := c.RepairHomes(ctx, false)
		for _, repaired := range done {
			zerolog.Ctx(ctx).Info().Msg(repaired.String())
		}
		return err
	}
	// A subscription that still leads to a failed server cannot be refreshed. If this fails, the second try says why.
	_ = repair()
	if err := arrangeHomes(ctx, c); err != nil {
		return err
	}
	return repair()
}

func arrangeHomes(ctx context.Context, c *cluster.Cluster) error {
	if len(home.Shards(c.Config.Tables)) > 0 {
		unlock, err := home.Lock(ctx, c.Config.Shards...)
		if err != nil {
			return err
		}
		defer unlock()
		if err := newHandover(c).Run(ctx); err != nil {
			return err
		}
	}
	plan, err := c.HomePlan(ctx, c.Config.ShardNames())
	if err != nil {
		return err
	}
	return plan.Apply(ctx)
}

// newHandover gives a handover of home tables what it needs of the catalog, the standbys and enforce.
func newHandover(c *cluster.Cluster) home.Handover {
	return home.Handover{
		Cluster: c.ID, Config: c.Config, Durable: awaitStandbys,
		Enforce: func(ctx context.Context, m *home.Member) error {
			return enforce.Update(ctx, m.DB, m.Name, m.Layout, false)
		},
		Read:  func(ctx context.Context) ([]*home.Member, error) { return c.HomeMembers(ctx, c.Config.ShardNames()) },
		Admit: func(ctx context.Context) error { return refuseLiveMoves(ctx, c) },
	}
}

// refuseLiveMoves keeps a home from changing under a move. Its driver has the old rules, and would wait for the former home.
func refuseLiveMoves(ctx context.Context, c *cluster.Cluster) error {
	var bucket *string
	if err := c.Catalog.DB.QueryRow(ctx, `SELECT min(bucket) FROM bucketshift.move WHERE live`).Scan(&bucket); err != nil || bucket == nil {
		return pg.Unreachable(c.Catalog.Server.Name, err)
	}
	return refusal.New(refusal.Refused, "a table cannot change its home while the move of bucket %s is in progress", refusal.Arg(*bucket)).
		Then("run: bucketshift cancel %s; or set home back until the move has finished", refusal.Arg(*bucket))
}

func awaitStandbys(ctx context.Context, m *home.Member) error {
	// A subscription and a sequence write without waiting for the disk. This commit flushes all that came before it.
	if _, err := home.NewWatermark(ctx, m.DB, m.Name); err != nil {
		return pg.Unreachable(m.Name, err)
	}
	lagging, err := failover.AwaitShard(ctx, m.Name, m.Server, m.DB)
	if err != nil || lagging == "" {
		return err
	}
	return refusal.New(refusal.Refused, "a failover could undo the handover of the home tables: it waits for %s", lagging).
		Then("when that is over, run: bucketshift init")
}
