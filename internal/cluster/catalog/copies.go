package catalog

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// A move that has ended leaves rows for cleanup in two ways: an old copy on its source, or a copy on its target that a cancel has kept.
const (
	keptByCancel = `(m.phase = 'cancelled' AND m.progress ? 'copy_kept')`
	leftCopy     = `(m.phase = 'moved' OR ` + keptByCancel + `)`
	refusedCopy  = `(m.phase = 'moved' AND NOT m.live AND m.failure IS NOT NULL OR ` + keptByCancel + `)`
	leftOn       = `CASE m.phase WHEN 'moved' THEN m.source ELSE m.target END`
)

// AtRest reports whether no stream keeps the move's second copy current, because it was cut over or a cancel has kept that copy.
func (m Move) AtRest() bool { return m.CutOver() || m.HasLeftover() }

// Due lists up to n moves whose old copy has outlived keepSource, oldest first. It leaves
// out a copy whose cleanup was refused, and one that the bucket is moving back onto.
func (c *Catalog) Due(ctx context.Context, keepSource time.Duration, n int) ([]Move, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return c.moves(ctx, `
		WHERE m.phase = 'moved' AND NOT m.live AND m.failure IS NULL AND m.cutover_at <= now() - $1::interval
		  AND NOT EXISTS (SELECT FROM bucketshift.move back WHERE back.live AND back.bucket = m.bucket AND back.target = m.source)
		ORDER BY m.id LIMIT $2`, keepSource, n)
}

// Keeping lists the buckets with an old copy that is at least so old, or with a copy that a cancel has kept.
func (c *Catalog) Keeping(ctx context.Context, age time.Duration) ([]string, error) {
	return pg.Column[string](ctx, c.DB, `
		SELECT bucket FROM bucketshift.move m WHERE phase = 'moved' AND cutover_at <= now() - $1::interval OR `+keptByCancel+`
		 GROUP BY bucket ORDER BY min(id)`, age)
}

// Which picks the old copies that match every field that is set. Shard is the shard that holds the copy.
type Which struct {
	Bucket      *string
	Move, Group int64
	Shard       string
}

// Copies lists the moves that have ended and left such a copy.
func (c *Catalog) Copies(ctx context.Context, w Which) ([]Move, error) {
	return c.moves(ctx, `
		WHERE NOT m.live AND `+leftCopy+` AND $4 IN ('', `+leftOn+`)
		  AND m.bucket = coalesce($1, m.bucket) AND $2::bigint IN (0, m.id) AND $3::bigint IN (0, m.group_id)
		ORDER BY m.id`, w.Bucket, w.Move, w.Group, w.Shard)
}

// KeptByCancel lists up to n of the moves whose cancel has kept their copy, for one bucket or with nil for all.
func (c *Catalog) KeptByCancel(ctx context.Context, bucket *string, n int) ([]Move, error) {
	return c.moves(ctx, `WHERE `+keptByCancel+` AND m.bucket = coalesce($1, m.bucket) ORDER BY m.id LIMIT $2`, bucket, n)
}

// OldCopies sums up the old copies on one shard.
type OldCopies struct {
	Shard   string `json:"shard"`
	Buckets int64  `json:"buckets"`
	Rows    int64  `json:"rows"` // as their moves counted them
	Due     int64  `json:"due"`  // buckets whose copy has outlived keep_source
}

// OldCopies lists the shards that keep any old copy.
func (c *Catalog) OldCopies(ctx context.Context, keepSource time.Duration) ([]OldCopies, error) {
	return pg.Rows[OldCopies](ctx, c.DB, `
		SELECT `+leftOn+`, count(*), coalesce(sum((progress ->> 'rows_total')::bigint), 0)::bigint, count(*) FILTER (WHERE cutover_at <= now() - $1::interval)
		  FROM bucketshift.move m WHERE `+leftCopy+` AND NOT live GROUP BY 1 ORDER BY 1`, keepSource)
}
