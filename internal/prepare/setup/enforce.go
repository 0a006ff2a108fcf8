package setup

import (
	"context"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// SetEnforced adds or removes the guard triggers on every shard.
func SetEnforced(ctx context.Context, c *cluster.Cluster, on bool) error {
	return c.All(ctx, func(ctx context.Context, shard *cluster.Shard) error {
		if on {
			return coverAll(ctx, shard, c.Config.Tables, true)
		}
		keeping, err := vacatedTables(ctx, shard, c.Config.Tables)
		if err != nil {
			return err
		}
		return enforce.Off(ctx, shard.DB, keeping)
	})
}

// followRules is what init does to a shard's guard triggers. A new table with a bucket column is left to enforce on, or to the next move.
func followRules(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard) error {
	if c.Space.WholeTables() {
		return coverAll(ctx, shard, c.Config.Tables, false)
	}
	layout, err := c.Layout(ctx, shard)
	if err != nil {
		return err
	}
	return enforce.Release(ctx, shard.DB, shard.Name, layout)
}

// coverAll gives all of a shard's tables their triggers, if enforce is on or is to be turned on.
func coverAll(ctx context.Context, shard *cluster.Shard, rules config.Tables, turnOn bool) error {
	return schema.DiscoverEach(ctx, shard.DB, rules, nil, func(layout *schema.Layout) error {
		return enforce.Update(ctx, shard.DB, shard.Name, layout, turnOn)
	})
}

// vacatedTables lists the whole tables of buckets that have left a shard. Nothing but their triggers refuses a write to them.
func vacatedTables(ctx context.Context, shard *cluster.Shard, rules config.Tables) (map[schema.Name]bool, error) {
	if !rules.By.WholeTables() {
		return nil, nil
	}
	guards, err := fence.ReadAll(ctx, shard.DB)
	if err != nil {
		return nil, err
	}
	left := fence.Buckets(seq.Filter(guards, func(g fence.Guard) bool { return g.State == fence.Moved }))
	tables := map[schema.Name]bool{}
	return tables, schema.DiscoverEach(ctx, shard.DB, rules, left, func(layout *schema.Layout) error {
		for _, t := range layout.Parts() {
			tables[t.Name] = true
		}
		return nil
	})
}
