package failover

import (
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Assign registers new, empty buckets, given as bucket to shard in their canonical spelling. It is safe to run again.
func Assign(ctx context.Context, c *cluster.Cluster, shardOf map[string]string) error {
	if c.Space.Exhaustive() {
		return refusal.New(refusal.Usage, "with bucket_by = %q every key has a bucket already", c.Space.By).Then("run: bucketshift move LO..HI --to SHARD")
	}
	for bucket, name := range shardOf {
		if err := c.Config.Tables.CheckBucket(bucket); err != nil {
			return err
		}
		if _, err := c.Config.Shard(name); err != nil {
			return err
		}
	}
	return c.Catalog.Exclusive(ctx, func() error {
		if err := c.All(ctx, func(ctx context.Context, shard *cluster.Shard) error { return checkUnclaimed(ctx, c, shard, shardOf) }); err != nil {
			return err
		}
		// The default shard must stop adopting them before any other shard begins to own them.
		for _, defaultPass := range []bool{true, false} {
			err := c.All(ctx, func(ctx context.Context, shard *cluster.Shard) error {
				if isDefault, err := cluster.IsDefault(ctx, shard.DB); err != nil || isDefault != defaultPass {
					return err
				}
				if err := fence.Add(ctx, shard.DB, cluster.NewGuards(shard.Name, defaultPass, shardOf)); err != nil || !defaultPass {
					return err
				}
				if err := checkUnclaimed(ctx, c, shard, shardOf); err != nil {
					return err
				}
				for _, owner := range shardOf {
					if owner != shard.Name {
						return awaitDefault(ctx, shard)
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		var only *string // a new tenant must not cost more for each one that there is
		if buckets := slices.Collect(maps.Keys(shardOf)); len(buckets) == 1 {
			only = &buckets[0]
		}
		_, err := c.Reconcile(ctx, only)
		return err
	})
}

// awaitDefault keeps other shards from owning a new bucket before the default shard's standbys know of that.
// One that is promoted would otherwise adopt the bucket, and be a second owner.
func awaitDefault(ctx context.Context, shard *cluster.Shard) error {
	lagging, err := AwaitShard(ctx, shard.Name, shard.Server, shard.DB)
	if err != nil || lagging == "" {
		return err
	}
	return refusal.New(refusal.Refused, "after a failover the default shard could adopt the bucket too, so assign is waiting for %s", lagging).
		Then("run the command again when that is over")
}

func checkUnclaimed(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, shardOf map[string]string) error {
	guards, err := fence.ReadMany(ctx, shard.DB, slices.Collect(maps.Keys(shardOf)))
	if err != nil {
		return err
	}
	for _, g := range guards {
		if wanted := shardOf[g.Bucket]; wanted != g.Owner && (g.Owns() || g.Move == 0 && g.Epoch == 1) {
			return refusal.New(refusal.Refused, "bucket %s belongs to %s already", refusal.Arg(g.Bucket), g.Owner).
				Then("run: bucketshift move %s --to %s", refusal.Arg(g.Bucket), wanted)
		}
	}
	elsewhere := []string{}
	for bucket, wanted := range shardOf {
		if wanted != shard.Name && guards[bucket].State == fence.Absent {
			elsewhere = append(elsewhere, bucket)
		}
	}
	layout, err := c.Layout(ctx, shard, elsewhere...)
	if err != nil {
		return err
	}
	found, err := cluster.BucketsIn(ctx, shard.DB, layout, c.Space.Kind, elsewhere)
	for bucket, table := range found {
		return refusal.New(refusal.Refused, "bucket %s is not empty: it has rows in %s on %s", refusal.Arg(bucket), table, shard.Name).
			Then("run bucketshift init to register it there, and then move it")
	}
	return err
}
