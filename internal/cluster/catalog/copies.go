package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Copy is a bucket's rows on a shard that does not own them, which wait for cleanup. The evidence for deleting them is on that shard.
// Most are left by a cutover or kept by a cancel. Those that recover has closed, and the pieces of a cut interval, have no move.
type Copy struct {
	Key
	Shard, Peer string     // Peer owned the bucket when the copy was listed
	Rows        int64      // as its move counted them
	CutoverAt   *time.Time // keep_source counts from then; nil if a cancel has kept the copy
	Move        int64      // or 0
	Failure     *refusal.Refusal
	Driver      *Driver // of its cleanup
	Returning   bool    // the bucket has a way back open, or is moving onto this copy
	Now         time.Time
}

// CutOver reports whether the shard has owned these rows.
func (c Copy) CutOver() bool { return c.CutoverAt != nil }

// AsMove has the copy in the form that commands and requests print.
func (c Copy) AsMove() Move {
	m := Move{ID: c.Move, Group: c.Group, Bucket: c.Bucket, Source: c.Shard, Target: c.Peer, Phase: Moved, Goal: Cutover, CutoverAt: c.CutoverAt, Failure: c.Failure}
	if m.RowsTotal = c.Rows; !c.CutOver() {
		m.Source, m.Target, m.Phase, m.Goal, m.CopyKept = c.Peer, c.Shard, Cancelled, Cancel, true
	}
	return m
}

// CopiedBuckets lists the copies' buckets, each once.
func CopiedBuckets(copies []Copy) []string {
	return seq.Distinct(seq.Map(copies, func(c Copy) string { return c.Bucket }))
}

const (
	// sameKey joins a copy to the move that has left it.
	sameKey = `(c.bucket, c.group_id) = (m.bucket, m.group_id)`
	// leftOn is the shard on which an ended move may have left a copy.
	leftOn = `CASE WHEN m.cutover_at IS NULL THEN m.target ELSE m.source END`
	// needsPerson is true of a copy that serve does not delete.
	needsPerson = `(c.failure IS NOT NULL OR c.cutover_at IS NULL)`
	returning   = `EXISTS (SELECT FROM bucketshift.move back WHERE back.bucket = c.bucket AND back.live AND (back.expires_at IS NOT NULL OR back.target = c.shard))`

	selectCopies = withHolders + `
		SELECT c.group_id, c.bucket, c.shard, c.peer, c.rows, c.cutover_at, coalesce(m.id, 0), c.failure, ` + cleaner + `, ` + returning + `, clock_timestamp()
		  FROM bucketshift.copy c LEFT JOIN bucketshift.move m ON ` + sameKey + ` `
	oldestFirst = ` ORDER BY c.group_id, m.id, c.bucket `
)

// Which picks the copies that match every field that is set.
type Which struct {
	Buckets     []string
	Move, Group int64
	Shard       string
}

// Copies lists copies, oldest first.
func (c *Catalog) Copies(ctx context.Context, w Which) ([]Copy, error) {
	return pg.Rows[Copy](ctx, c.DB, selectCopies+`
		WHERE ($1::text[] IS NULL OR c.bucket = ANY ($1)) AND $2::bigint IN (0, m.id) AND $3::bigint IN (0, c.group_id) AND $4 IN ('', c.shard)`+oldestFirst,
		w.Buckets, w.Move, w.Group, w.Shard)
}

// Due lists up to n copies that have outlived keepSource. It leaves out one whose cleanup was refused, and one that the bucket is moving back onto.
func (c *Catalog) Due(ctx context.Context, keepSource time.Duration, n int) ([]Copy, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return pg.Rows[Copy](ctx, c.DB, selectCopies+`
		WHERE c.failure IS NULL AND c.cutover_at <= now() - $1::interval
		  AND NOT EXISTS (SELECT FROM bucketshift.move back WHERE back.live AND back.bucket = c.bucket AND back.target = c.shard)`+oldestFirst+`LIMIT $2`, keepSource, n)
}

// Unnoticed lists up to n copies that need a person, and are not the error of any move. bucket may be nil.
func (c *Catalog) Unnoticed(ctx context.Context, bucket *string, n int) ([]Copy, error) {
	return pg.Rows[Copy](ctx, c.DB, selectCopies+`
		WHERE `+needsPerson+` AND m.cutover_at IS NULL AND c.bucket = coalesce($1, c.bucket)`+oldestFirst+`LIMIT $2`, bucket, n)
}

// MovesOf reads the move that has left each of the copies. For a copy that has none, it returns AsMove.
func (c *Catalog) MovesOf(ctx context.Context, copies []Copy) ([]Move, error) {
	found, err := c.ByID(ctx, seq.Map(copies, func(c Copy) int64 { return c.Move }))
	moves := seq.Map(copies, Copy.AsMove)
	for i := range moves {
		if len(found) > 0 && found[0].ID == moves[i].ID {
			moves[i], found = found[0], found[1:]
		}
	}
	return moves, err
}

// OldCopies sums up the old copies on one shard.
type OldCopies struct {
	Shard   string `json:"shard"`
	Buckets int64  `json:"buckets"`
	Rows    int64  `json:"rows"`    // as their moves counted them
	Due     int64  `json:"due"`     // buckets whose copy has outlived keep_source
	Refused int64  `json:"refused"` // buckets whose copy cleanup has refused to delete
}

// OldCopies lists the shards that keep any old copy.
func (c *Catalog) OldCopies(ctx context.Context, keepSource time.Duration) ([]OldCopies, error) {
	return pg.Rows[OldCopies](ctx, c.DB, `
		SELECT shard, count(*), sum(rows)::bigint, count(*) FILTER (WHERE cutover_at <= now() - $1::interval), count(failure)
		  FROM bucketshift.copy GROUP BY 1 ORDER BY 1`, keepSource)
}

// queueLeft lists the copies that moves have left as they ended. A cancel leaves one only if kept is set.
func queueLeft(batch *pgx.Batch, moves []int64, kept bool) {
	batch.Queue(`
		INSERT INTO bucketshift.copy (group_id, bucket, shard, peer, rows, cutover_at)
		SELECT group_id, bucket, `+leftOn+`, CASE WHEN cutover_at IS NULL THEN source ELSE target END, coalesce((progress ->> 'rows_total')::bigint, 0), cutover_at
		  FROM bucketshift.move m WHERE id = ANY ($1) AND (phase = 'moved' OR $2)
		 ORDER BY bucket, group_id ON CONFLICT DO NOTHING`, moves, kept)
}

// queueGone records that a shard no longer keeps these copies, nor earlier ones of their buckets. Their moves are then done.
func queueGone(batch *pgx.Batch, keys []Key, shard, why string) {
	groups, buckets := columns(keys)
	batch.Queue(`
		WITH c AS (DELETE FROM bucketshift.copy c USING unnest($1::bigint[], $2::text[]) k(group_id, bucket)
		            WHERE c.bucket = k.bucket AND c.shard = $3 AND c.group_id <= k.group_id RETURNING c.group_id, c.bucket),
		     done AS (UPDATE bucketshift.move m SET phase = 'done', failure = NULL FROM c WHERE `+sameKey+` AND phase = 'moved' AND NOT live RETURNING id)
		INSERT INTO bucketshift.event (move_id, text) SELECT id, 'done: ' || $4 FROM done`, groups, buckets, shard, why)
}
