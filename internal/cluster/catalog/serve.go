package catalog

import (
	"context"
	"time"
)

// Recent lists the live moves that go alone and the n that ended last, oldest first. Up to n more are those
// whose cleanup was refused, and up to n those of groups that were refused. RecentGroups stands for the rest.
func (c *Catalog) Recent(ctx context.Context, n int) ([]Move, error) {
	return c.moves(ctx, `
		WHERE m.id IN (SELECT id FROM bucketshift.move_group g WHERE live AND NOT `+several+`
		     UNION ALL (SELECT id FROM bucketshift.move_group g WHERE NOT live AND NOT `+several+` ORDER BY ended_at DESC NULLS LAST, id DESC LIMIT $1)
		     UNION ALL (SELECT id FROM bucketshift.move m JOIN bucketshift.copy c ON `+sameKey+` WHERE `+needsPerson+` ORDER BY id LIMIT $1)
		     UNION ALL (SELECT id FROM bucketshift.move WHERE failure IS NOT NULL AND live ORDER BY id LIMIT $1))
		ORDER BY m.id`, n)
}

// Active lists up to n moves that go alone: first those that are live and admitted, then those that ran within the time given.
func (c *Catalog) Active(ctx context.Context, within time.Duration, n int) ([]Move, error) {
	return c.moves(ctx, `
		WHERE NOT `+several+` AND m.id = g.id AND (m.live AND m.admitted OR NOT m.live AND coalesce(m.cutover_at, m.heartbeat) > now() - $1::interval)
		ORDER BY m.live DESC, m.id DESC LIMIT $2`, within, n)
}

// Totals sums up the whole catalog.
type Totals struct {
	Moves           map[Phase]int64
	Buckets         map[string]int64 // by shard
	RefusedCleanups int64
	Pauses          uint64
	PauseSeconds    float64
	PausesUpTo      map[float64]uint64 // by seconds
}

// Totals counts moves, buckets, and the pauses up to each of the bounds, which are in seconds.
func (c *Catalog) Totals(ctx context.Context, bounds []float64) (t Totals, err error) {
	var counts []uint64
	err = c.DB.QueryRow(ctx, `
		WITH pause AS (SELECT pause_ms, count(*) AS n FROM bucketshift.move WHERE pause_ms IS NOT NULL GROUP BY 1)
		SELECT (SELECT json_object_agg(phase, n) FROM (SELECT phase, count(*) n FROM bucketshift.move GROUP BY 1) p),
		       (SELECT json_object_agg(shard, n) FROM (SELECT shard, count(*) n FROM bucketshift.route GROUP BY 1) r),
		       (SELECT count(*) FROM bucketshift.copy c WHERE `+needsPerson+`), count(pause_ms), coalesce(sum(pause_ms), 0) / 1000,
		       ARRAY(SELECT (SELECT coalesce(sum(pause.n), 0)::bigint FROM pause WHERE pause_ms <= bound * 1000)
		               FROM unnest($1::float8[]) WITH ORDINALITY b(bound, n) ORDER BY n)
		  FROM bucketshift.move m`, bounds).Scan(&t.Moves, &t.Buckets, &t.RefusedCleanups, &t.Pauses, &t.PauseSeconds, &counts)
	t.PausesUpTo = map[float64]uint64{}
	for i, n := range counts {
		t.PausesUpTo[bounds[i]] = n
	}
	return t, err
}

// Liveness says of each of the groups that the catalog knows whether it is live.
func (c *Catalog) Liveness(ctx context.Context, ids []int64) (known map[int64]bool, err error) {
	err = c.DB.QueryRow(ctx, `
		SELECT json_object_agg(group_id, live)
		  FROM (SELECT group_id, bool_or(live) AS live FROM bucketshift.move WHERE group_id = ANY ($1) GROUP BY 1) g`, ids).Scan(&known)
	return known, err
}
