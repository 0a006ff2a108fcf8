package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Recent lists the live moves and the n latest of the others, oldest first. Up to n more are those whose cleanup was refused.
func (c *Catalog) Recent(ctx context.Context, n int) ([]Move, error) {
	return c.moves(ctx, `
		WHERE live OR id IN (SELECT id FROM bucketshift.move WHERE NOT live ORDER BY id DESC LIMIT $1)
		           OR id IN (SELECT id FROM bucketshift.move WHERE NOT live AND phase = 'moved' AND failure IS NOT NULL ORDER BY id LIMIT $1)
		ORDER BY id`, n)
}

// Active lists up to n moves: first those that are live and have had their turn, then those that ran within the time given.
func (c *Catalog) Active(ctx context.Context, within time.Duration, n int) ([]Move, error) {
	return c.moves(ctx, `
		WHERE live AND admitted OR NOT live AND coalesce(cutover_at, heartbeat) > now() - $1::interval ORDER BY live DESC, id DESC LIMIT $2`, within, n)
}

// Due lists the moves whose old copy has outlived keepSource, oldest first. It leaves
// out a copy whose cleanup was refused, and one that the bucket is moving back onto.
func (c *Catalog) Due(ctx context.Context, keepSource time.Duration) ([]Move, error) {
	return c.moves(ctx, `
		WHERE phase = 'moved' AND NOT live AND failure IS NULL AND cutover_at <= now() - $1::interval
		  AND NOT EXISTS (SELECT FROM bucketshift.move back WHERE back.live AND back.bucket = m.bucket AND back.target = m.source)
		ORDER BY id`, keepSource)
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
		SELECT (SELECT json_object_agg(phase, n) FROM (SELECT phase, count(*) n FROM bucketshift.move GROUP BY 1) p),
		       (SELECT json_object_agg(shard, n) FROM (SELECT shard, count(*) n FROM bucketshift.route GROUP BY 1) r),
		       count(*) FILTER (WHERE phase = 'moved' AND NOT live AND failure IS NOT NULL), count(pause_ms), coalesce(sum(pause_ms), 0) / 1000,
		       ARRAY(SELECT (SELECT count(*) FROM bucketshift.move WHERE pause_ms <= bound * 1000)
		               FROM unnest($1::float8[]) WITH ORDINALITY b(bound, n) ORDER BY n)
		  FROM bucketshift.move`, bounds).Scan(&t.Moves, &t.Buckets, &t.RefusedCleanups, &t.Pauses, &t.PauseSeconds, &counts)
	t.PausesUpTo = map[float64]uint64{}
	for i, n := range counts {
		t.PausesUpTo[bounds[i]] = n
	}
	return t, err
}

// Liveness says of each of the moves that the catalog knows whether it is live.
func (c *Catalog) Liveness(ctx context.Context, ids []int64) (map[int64]bool, error) {
	known := map[int64]bool{}
	var id int64
	var live bool
	rows, _ := c.DB.Query(ctx, `SELECT id, live FROM bucketshift.move WHERE id = ANY($1)`, ids)
	_, err := pgx.ForEachRow(rows, []any{&id, &live}, func() error { known[id] = live; return nil })
	return known, err
}
