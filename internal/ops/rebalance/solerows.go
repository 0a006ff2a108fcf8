package rebalance

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// This many rows' hashes are looked for on the other shards at once.
const hashesAtOnce = 500_000

// survivor is another shard, on which rows would survive.
type survivor struct {
	*cluster.Shard
	layout *schema.Layout
}

// checkRows finds the rows that would be lost with a shard that owns no bucket.
// A rule does not make them safe: an ignored table stays where it is, and a shared one travels only as far as it is referred to.
func (r *Removal) checkRows(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard) error {
	var tables []*schema.Table
	seen := map[uint32]bool{}
	err := schema.DiscoverEach(ctx, shard.DB, c.Config.Tables, nil, func(layout *schema.Layout) error {
		for _, t := range layout.Tables() {
			if !seen[t.OID] && t.Role != schema.Home && t.Kind != "f" && !t.IsPartition {
				tables, seen[t.OID] = append(tables, t), true
			}
		}
		return nil
	})
	if err != nil {
		return pg.Unreachable(shard.Name, err)
	}
	var survivors []survivor
	for _, t := range tables {
		var filled bool
		err := shard.DB.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+t.From()+")").Scan(&filled)
		switch {
		case pg.Code(err) == pg.InsufficientPrivilege:
			r.add("the role may not read all rows of %s, so they may be the only ones; run bucketshift drain %s once with a superuser in its URL", t, shard.Name)
			continue
		case err != nil:
			return pg.Unreachable(shard.Name, err)
		case !filled:
			continue
		}
		// Rows of a moving table can be without a bucket only if it follows another, or shares those with NULL.
		sole := t.Role == schema.Moving && t.Follows == nil && !t.SharesNulls
		if !sole {
			if survivors == nil {
				survivors = survivingShards(ctx, c, shard.Name)
			}
			if sole, err = hasSoleRows(ctx, shard, t, survivors); err != nil {
				return fmt.Errorf("looking for the rows of %s on the other shards: %w", t, err)
			}
		}
		discard := fmt.Sprintf("copy them to another shard; or, to give them up, on %s: BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM %s; COMMIT;",
			shard.Name, t.From())
		switch {
		case sole && t.Role == schema.Moving:
			r.add("%s has rows that belong to none of this shard's buckets; bucketshift init registers those that have a bucket. As for any others, %s", t, discard)
		case sole:
			r.add("%s has rows that no other shard has; %s", t, discard)
		}
	}
	return nil
}

// survivingShards leaves out the shards that do not answer, and those that are closed and empty, and so may be about to go too.
func survivingShards(ctx context.Context, c *cluster.Cluster, leaving string) []survivor {
	survivors, _ := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) (survivor, error) {
		var owns bool
		err := shard.DB.QueryRow(ctx, `SELECT EXISTS (SELECT FROM bucketshift.guard WHERE state IN ('ACTIVE', 'MIGRATING'))`).Scan(&owns)
		if err != nil || shard.Name == leaving || !owns && c.Config.Placement[shard.Name].Closed {
			return survivor{}, err
		}
		layout, err := c.Layout(ctx, shard)
		return survivor{shard, layout}, err
	})
	return slices.DeleteFunc(slices.Collect(maps.Values(survivors)), func(k survivor) bool { return k.Shard == nil })
}

// hasSoleRows reports whether a table has a row that no survivor has in the same table, with the same values.
func hasSoleRows(ctx context.Context, shard *cluster.Shard, t *schema.Table, survivors []survivor) (bool, error) {
	survivors = seq.Filter(survivors, func(k survivor) bool { return k.layout.Lacks(t, shard.Name, k.Name) == nil })
	hashes := fmt.Sprintf("SELECT hashtextextended(ROW(%s)::text, 0) AS hash FROM %s t", schema.Select("t", t.Stored), t.From())
	for from := int64(math.MinInt64); ; {
		var wanted []int64
		err := shard.DB.QueryRow(ctx, `SELECT ARRAY(SELECT DISTINCT hash FROM (`+hashes+`) r WHERE hash >= $1 ORDER BY 1 LIMIT $2)`, from, hashesAtOnce).Scan(&wanted)
		if err != nil || len(wanted) == 0 {
			return false, err
		}
		last, more := wanted[len(wanted)-1], len(wanted) == hashesAtOnce
		for _, k := range survivors {
			if len(wanted) == 0 {
				break
			}
			err := k.DB.QueryRow(ctx, `SELECT ARRAY(SELECT unnest($1::bigint[]) EXCEPT `+hashes+`)`, wanted).Scan(&wanted)
			if err != nil && pg.Code(err) != pg.InsufficientPrivilege {
				return false, pg.Unreachable(k.Name, err)
			}
		}
		if len(wanted) > 0 || !more {
			return len(wanted) > 0, nil
		}
		from = last
	}
}
