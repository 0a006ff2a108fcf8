package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Routes lists routes, with numbers in their natural order. bucket may be nil.
func (c *Catalog) Routes(ctx context.Context, bucket *string) ([]Route, error) {
	rows, _ := c.DB.Query(ctx, `
		SELECT bucket, shard, epoch, state, target FROM bucketshift.route WHERE $1::text IS NULL OR bucket = $1
		 ORDER BY CASE WHEN bucket ~ '^[0-9]+$' THEN length(bucket) END, bucket`, bucket)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Route])
}

// SetRoute records a route, unless the catalog has one of a higher epoch.
func (c *Catalog) SetRoute(ctx context.Context, r Route) error { return setRoute(ctx, c.DB, r) }

func setRoute(ctx context.Context, q pg.Querier, r Route) error {
	_, err := q.Exec(ctx, `
		INSERT INTO bucketshift.route AS r VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (bucket) DO UPDATE SET shard = $2, epoch = $3, state = $4, target = $5 WHERE r.epoch <= $3 AND r IS DISTINCT FROM excluded`,
		r.Bucket, r.Shard, r.Epoch, r.State, r.Target)
	return err
}

// Correction replaces a route that the guards contradict. Seen is nil if there was none.
type Correction struct {
	Seen  *Route
	Right Route
}

// Correct applies each correction whose route is still as it was seen. The guards must have been read after it.
func (c *Catalog) Correct(ctx context.Context, corrections []Correction) error {
	var batch pgx.Batch
	for _, fix := range corrections {
		r := fix.Right
		if fix.Seen == nil {
			batch.Queue(`INSERT INTO bucketshift.route VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`, r.Bucket, r.Shard, r.Epoch, r.State, r.Target)
			continue
		}
		batch.Queue(`
			UPDATE bucketshift.route SET shard = $2, epoch = $3, state = $4, target = $5 WHERE bucket = $1 AND shard = $6 AND epoch = $7 AND state = $8`,
			r.Bucket, r.Shard, r.Epoch, r.State, r.Target, fix.Seen.Shard, fix.Seen.Epoch, fix.Seen.State)
	}
	if batch.Len() == 0 {
		return nil
	}
	return c.DB.SendBatch(ctx, &batch).Close()
}
