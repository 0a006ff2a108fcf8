package rebalance

import (
	"context"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Deal gives buckets 0 to n-1 their shards, by weight.
func Deal(cfg *config.Config, n int) ([]string, error) {
	if cfg.Tables.By.WholeTables() {
		return nil, refusal.New(refusal.Usage, "with bucket_by = %q buckets have names, and cannot be numbered", cfg.Tables.By).Then("run init without --buckets")
	}
	if n > keyspace.Slots && cfg.Tables.By.Exhaustive() {
		return nil, refusal.New(refusal.Usage, "cannot make %d intervals", n).Then("ask for 1 to %d", keyspace.Slots)
	}
	return planner.Deal(n, shardsOf(cfg))
}

// divide cuts the only bucket into n, by equal slots or by quantiles.
func divide(ctx context.Context, c *cluster.Cluster, n int) error {
	owners, err := c.Cover(ctx, keyspace.All)
	if err == nil && len(owners) > 1 && len(owners) != n {
		zerolog.Ctx(ctx).Warn().Msgf("--buckets %d changes nothing, since there are %d buckets already; bucketshift split and merge change their number", n, len(owners))
	}
	if err != nil || len(owners) > 1 || n == 1 {
		return err
	}
	only, points := owners[0].Value, c.Space.Even(n, 0)
	if c.Space.By == keyspace.ByRange {
		sizes, err := keySizes(ctx, c, only.Owner, only.Bucket)
		if err != nil {
			return err
		}
		if points = sizes.quantiles(evenly(n)...); len(points) < n-1 {
			return refusal.New(refusal.Refused, "the tables have too few distinct keys for %d ranges", n).Then("ask for fewer, or run: bucketshift split .. --at POINT")
		}
	}
	_, err = c.Split(ctx, only.Bucket, points, splitTimeout)
	return err
}

// Register assigns the buckets of a Deal that no shard knows yet. The others stay where they are.
// Where every key has a bucket already, and there is only one so far, it divides that.
func Register(ctx context.Context, c *cluster.Cluster, dealt []string) error {
	if c.Space.Exhaustive() {
		return divide(ctx, c, len(dealt))
	}
	if c.Space.Kind == keyspace.UUID {
		return refusal.New(refusal.Usage, "the bucket column is a uuid, so buckets cannot be numbered").Then("run init without --buckets")
	}
	shardOf := make(map[string]string, len(dealt))
	for bucket, shard := range dealt {
		shardOf[strconv.Itoa(bucket)] = shard
	}
	routes, err := c.Catalog.Routes(ctx, nil)
	if err != nil {
		return err
	}
	for _, r := range routes {
		delete(shardOf, r.Bucket)
	}
	if len(shardOf) == 0 && len(routes) > len(dealt) {
		zerolog.Ctx(ctx).Warn().Msgf("--buckets %d changes nothing, since there are %d buckets already, and init removes none", len(dealt), len(routes))
	}
	return failover.Assign(ctx, c, shardOf)
}
