package rebalance

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

const (
	// About this much of a larger table is read. One that follows gets a quarter, since each row costs a look-up.
	sampleBytes  = 32 << 20
	tableTimeout = time.Minute
	// What PostgreSQL adds to a row's values, in the table and in each index.
	rowOverhead, entryOverhead = 28, 16
)

// Size is a bucket on its owner. Bytes come from its values, and not from the files, so that
// a bucket measures the same after a move. They include an estimate for the indexes, and no bloat.
type Size struct {
	Bucket string `json:"bucket"`
	Shard  string `json:"shard"`
	Bytes  int64  `json:"bytes"`
	Rows   int64  `json:"rows"`
}

// Sizes measures every bucket, sampling large tables. It changes nothing.
func Sizes(ctx context.Context, c *cluster.Cluster) ([]Size, error) {
	s, err := takeSurvey(ctx, c, surveyOptions{})
	if err != nil {
		return nil, err
	}
	return seq.Map(slices.Sorted(maps.Keys(s.buckets)), func(bucket string) Size { return s.buckets[bucket] }), nil
}

// sample runs a measurement on the shard's standby, if it has one that is current. It may be run again from the top.
func sample[T any](ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, measure func(context.Context, pg.Querier, *schema.Layout) (T, error)) (result T, _ error) {
	fallback, err := standby.Estimate(ctx, shard.Server, shard.DB, func(ctx context.Context, from standby.Source) error {
		layout, err := c.Layout(ctx, &cluster.Shard{Server: shard.Server, DB: from.DB})
		if err == nil {
			result, err = measure(ctx, from.DB, layout)
		}
		return err
	})
	if fallback != "" {
		zerolog.Ctx(ctx).Warn().Msg(fallback)
	}
	return result, err
}

// measured is the rows that one shard has, whether or not it owns them.
type measured struct {
	sizes   map[string]Size // by bucket
	sampled bool
}

// measureShard finds values by itself. Of intervals, it measures those that are known.
func measureShard(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, known tenancy.Set) (measured, error) {
	if c.Space.WholeTables() {
		return measureWhole(ctx, c, shard)
	}
	byBucket := func(t *schema.Table, alias string) (where, by string) {
		// Several ways to a bucket column may end in different types, so a follower's labels are text.
		return alias + "." + pg.Ident(t.Bucket.Name) + " IS NOT NULL", known.Label(t, alias, alias != "t0")
	}
	return sample(ctx, c, shard, func(ctx context.Context, db pg.Querier, layout *schema.Layout) (measured, error) {
		m := measured{sizes: map[string]Size{}}
		for _, t := range layout.Moving {
			part, err := measureTable(ctx, db, t, sampleBytes, byBucket, func(by []byte, rows, bytes int64) {
				bucket := known.Labelled(by)
				m.sizes[bucket] = Size{bucket, shard.Name, m.sizes[bucket].Bytes + bytes, m.sizes[bucket].Rows + rows}
			})
			if err != nil {
				return m, fmt.Errorf("measuring %s: %w", t, err)
			}
			m.sampled = m.sampled || part < 1
		}
		return m, nil
	})
}

// grouping says, of the rows under an alias that have the bucket column, which are wanted and what to sum them up by.
type grouping func(t *schema.Table, alias string) (where, by string)

// measureTable reads about budget bytes of a table, and returns the fraction of the table that it read.
func measureTable(ctx context.Context, q pg.Querier, t *schema.Table, budget float64, group grouping, add func(by []byte, rows, bytes int64)) (part float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, tableTimeout)
	defer cancel()
	var onDisk, indexes int64
	var indexed map[string]int // how many indexes hold each column
	err = q.QueryRow(ctx, `
		SELECT (SELECT coalesce(sum(pg_relation_size(leaf)), 0)::bigint FROM unnest($1::oid[]) leaf),
		       (SELECT count(*) FROM pg_index WHERE indrelid = $2),
		       (SELECT json_object_agg(attname, (SELECT count(*) FROM pg_index WHERE indrelid = $2 AND attnum = ANY (indkey)))
		          FROM pg_attribute WHERE attrelid = $2 AND attnum > 0)`, schema.OIDs(t.Leaves()), t.OID).Scan(&onDisk, &indexes, &indexed)
	if err != nil {
		return 0, err
	}
	// Column by column, because the size of a whole row would fetch its TOAST values.
	width := pg.List(t.Stored, " + ", func(_ int, c *schema.Column) string {
		return fmt.Sprintf("coalesce(pg_column_size(t0.%s), 0) * %d::bigint", pg.Ident(c.Name), 1+indexed[c.Name])
	})
	from := t.From() + " t0"
	if t.Follows != nil {
		budget /= 4
	}
	if part = min(1, budget/float64(onDisk)); part < 1 {
		from += fmt.Sprintf(" TABLESAMPLE SYSTEM (%g) REPEATABLE (0)", 100*part)
	}
	query := pg.List(ways(t, 0, group), " UNION ALL ", func(_ int, w way) string {
		return fmt.Sprintf("SELECT %[1]s, count(*), sum(%[2]d + %[3]s) FROM %[4]s WHERE %[5]s GROUP BY 1",
			w.by, rowOverhead+entryOverhead*indexes, width, from+w.joins, w.where)
	})
	return part, pg.Scan(ctx, q, query, nil, func(values [][]byte) error {
		var scaled [2]int64
		for i := range scaled {
			n, err := strconv.ParseFloat(string(values[i+1]), 64)
			if err != nil {
				return err
			}
			scaled[i] = int64(math.Round(n / part))
		}
		add(values[0], scaled[0], scaled[1])
		return nil
	})
}

// way leads from a table's rows to a bucket column.
type way struct{ joins, where, by string }

// ways lists the joins from a table to its bucket columns. The table's alias is t followed by its depth.
func ways(t *schema.Table, depth int, group grouping) (all []way) {
	alias, parent := fmt.Sprint("t", depth), fmt.Sprint("t", depth+1)
	if t.Follows == nil {
		where, by := group(t, alias)
		return []way{{where: where, by: by}}
	}
	for _, link := range t.Follows {
		for _, w := range ways(link.Parent, depth+1, group) {
			w.joins = fmt.Sprintf(" JOIN %s %s ON %s", link.Parent.From(), parent, link.On(alias, parent)) + w.joins
			all = append(all, w)
		}
	}
	return all
}
