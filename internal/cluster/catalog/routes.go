package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Routes lists routes, with numbers in their natural order. bucket may be nil; for an interval, it lists all that share a key with it.
func (c *Catalog) Routes(ctx context.Context, bucket *string) ([]Route, error) {
	return pg.Rows[Route](ctx, c.DB, c.selectRoutes(), bucket)
}

func (c *Catalog) selectRoutes() string {
	if c.Space.Intervals() {
		return `SELECT bucket, shard, epoch, state, target FROM bucketshift.routes_over(coalesce($1, '..'))`
	}
	return `
		SELECT bucket, shard, epoch, state, target FROM bucketshift.route WHERE $1::text IS NULL OR bucket = $1
		 ORDER BY CASE WHEN bucket ~ '^[0-9]+$' THEN length(bucket) END, bucket`
}

// Routed lists the buckets of some routes.
func Routed(routes []Route) []string {
	return seq.Map(routes, func(r Route) string { return r.Bucket })
}

// Hints has the shard that the catalog takes each of the buckets to be on, where it knows one.
func (c *Catalog) Hints(ctx context.Context, buckets []string) (hints map[string]string, err error) {
	err = c.DB.QueryRow(ctx, `SELECT json_object_agg(bucket, shard) FROM bucketshift.route WHERE bucket = ANY ($1)`, buckets).Scan(&hints)
	return hints, err
}

// SetRoutes records routes, except where the catalog has a route with a higher epoch.
func (c *Catalog) SetRoutes(ctx context.Context, routes ...Route) error {
	var batch pgx.Batch
	queueRoutes(&batch, routes)
	return c.DB.SendBatch(ctx, &batch).Close()
}

// queueRoutes locks the routes in the order of their buckets, as Repair does.
func queueRoutes(batch *pgx.Batch, routes []Route) {
	batch.Queue(`
		INSERT INTO bucketshift.route AS r (bucket, shard, epoch, state, target)
		SELECT bucket, shard, epoch, state, target FROM json_populate_recordset(NULL::bucketshift.route, $1) ORDER BY bucket
		ON CONFLICT (bucket) DO UPDATE SET shard = excluded.shard, epoch = excluded.epoch, state = excluded.state, target = excluded.target
		WHERE r.epoch <= excluded.epoch AND (r.shard, r.epoch, r.state, r.target) IS DISTINCT FROM (excluded.shard, excluded.epoch, excluded.state, excluded.target)`, append([]Route{}, routes...))
}
