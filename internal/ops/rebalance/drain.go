package rebalance

import (
	"context"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// checkDrainable refuses the default shard, which would go on adopting new buckets.
func checkDrainable(ctx context.Context, c *cluster.Cluster, name string) error {
	shard, err := c.Shard(ctx, name)
	if err != nil {
		return err
	}
	adopts, err := cluster.IsDefault(ctx, shard.DB)
	if err != nil {
		return pg.Unreachable(name, err)
	}
	if adopts || c.Config.DefaultShard == name {
		return refusal.New(refusal.Refused, "%s is the default shard, so new buckets would keep arriving there", name).
			Then("set default_shard to another shard in %s, then run: bucketshift init", c.Config.Path)
	}
	return nil
}

// Drain is Plan for moves that are to empty a shard.
func (f *File) Drain(ctx context.Context, c *cluster.Cluster, name string) (*Plan, error) {
	if err := checkDrainable(ctx, c, name); err != nil {
		return nil, err
	}
	for _, l := range f.lines {
		if l.Source != name {
			return nil, f.refuse(l.n, refusal.Usage, "the plan moves bucket %s, which is not on %s, the shard to drain", refusal.Arg(l.Bucket), name).Then("leave that move out")
		}
	}
	plan, err := f.Plan(ctx, c)
	if err == nil {
		plan.Drain = name
	}
	return plan, err
}
