package rebalance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Buckets that are whole tables are measured by the server's own figures for each table. That reads no row, and needs no slot.

// sumByBucket adds up two expressions over the rows of pg_class, under the alias c, that store each bucket's rows on a shard.
func sumByBucket(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, first, second string) (map[string][2]int64, error) {
	rules := c.Config.Tables
	present, err := schema.Present(ctx, shard.DB, rules)
	if err != nil {
		return nil, err
	}
	layout, err := c.Layout(ctx, shard, rules.Listed()...)
	if err != nil {
		return nil, err
	}
	slices.Sort(present)
	rows, _ := shard.DB.Query(ctx, fmt.Sprintf(`
		SELECT nspname, relname, coalesce(%s, 0)::bigint, coalesce(%s, 0)::bigint FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		 WHERE relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384`, first, second))
	sums := map[string][2]int64{}
	var name schema.Name
	var a, b int64
	_, err = pgx.ForEachRow(rows, []any{&name.Schema, &name.Object, &a, &b}, func() error {
		bucket := ""
		if t := layout.Table(name.SQL()); t != nil {
			bucket = t.WholeIn
		} else if _, isTenant := slices.BinarySearch(present, name.Schema); isTenant && rules.MayBeTenant(name.Schema) {
			bucket = name.Schema
		}
		if bucket != "" {
			sums[bucket] = [2]int64{sums[bucket][0] + a, sums[bucket][1] + b}
		}
		return nil
	})
	return sums, err
}

// estimatedRows is the planner's estimate. The server's count of live rows has those of a fresh copy twice, if ANALYZE came before their report.
const estimatedRows = `CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages * pg_relation_size(c.oid) / current_setting('block_size')::int
	ELSE pg_stat_get_live_tuples(c.oid) END`

// measureWhole counts the files of the tables that have pages, with their indexes.
func measureWhole(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard) (measured, error) {
	sums, err := sumByBucket(ctx, c, shard,
		"CASE WHEN pg_relation_size(c.oid) > 0 THEN pg_total_relation_size(c.oid) END", estimatedRows)
	m := measured{sizes: map[string]Size{}}
	for bucket, sum := range sums {
		m.sizes[bucket] = Size{Bucket: bucket, Shard: shard.Name, Bytes: sum[0], Rows: sum[1]}
	}
	return m, err
}

// writeRatesOfWhole is writeRates by the server's counts of written rows. Sessions report those up to a second late.
func writeRatesOfWhole(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, window time.Duration) (writes histogram, err error) {
	const written = "pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)"
	before, err := sumByBucket(ctx, c, shard, written, "0")
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if err := retry.Sleep(ctx, window); err != nil {
		return nil, err
	}
	after, err := sumByBucket(ctx, c, shard, written, "0")
	for bucket, sum := range after {
		if rows := sum[0] - before[bucket][0]; rows > 0 {
			writes = append(writes, weight{key: bucket, amount: float64(rows) / time.Since(began).Minutes()})
		}
	}
	return writes, err
}
