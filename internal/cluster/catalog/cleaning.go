package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	cleaningName = "bucketshift cleanup"
	// ofKeys picks the copies whose groups and buckets are $1 and $2.
	ofKeys = `(c.group_id, c.bucket) IN (SELECT * FROM unnest($1::bigint[], $2::text[]))`
)

// Cleaning is the right to delete some copies on one shard. A lock for each copy would fill the server's lock
// table. So each copy stores the pid of its cleanup's backend, and that backend holds one advisory lock while it lives.
type Cleaning struct {
	session
	// Copies are those that are still there, as they are now. Busy are the ones that another process has.
	Copies, Busy []Copy
}

// Clean takes those of the copies that no other process has.
func (c *Catalog) Clean(ctx context.Context, copies []Copy) (*Cleaning, error) {
	cl := &Cleaning{}
	var taken []Key
	var now []Copy
	groups, buckets := columns(Keys(copies))
	err := cl.open(ctx, c, cleaningName, func(batch *pgx.Batch, process string) {
		batch.Queue(`SELECT pg_advisory_lock($1, pg_backend_pid())`, lockCleaning)
		queueRows(batch, &taken, `
			UPDATE bucketshift.copy SET driver = $3, driver_pid = pg_backend_pid(), heartbeat = now(), waiting_for = NULL
			 WHERE (bucket, group_id) IN (SELECT bucket, group_id FROM bucketshift.copy c WHERE `+ofKeys+` ORDER BY 1, 2 FOR NO KEY UPDATE)
			   AND CASE WHEN driver_pid IS NULL THEN true ELSE pg_try_advisory_xact_lock_shared($4, driver_pid) END
			RETURNING group_id, bucket`, groups, buckets, process, lockCleaning)
		queueRows(batch, &now, selectCopies+`WHERE `+ofKeys+oldestFirst, groups, buckets)
	})
	ours := seq.Set(taken)
	cl.Copies, cl.Busy = seq.Filter(now, func(c Copy) bool { return ours[c.Key] }), seq.Filter(now, func(c Copy) bool { return !ours[c.Key] })
	return cl, err
}

// Beat records what the deleting waits for, if anything, on the first of the copies.
func (cl *Cleaning) Beat(waitingFor string) error {
	return cl.send(func(batch *pgx.Batch) {
		batch.Queue(asyncCommit)
		batch.Queue(`UPDATE bucketshift.copy SET heartbeat = now(), waiting_for = nullif($3, '') WHERE group_id = $1 AND bucket = $2`, cl.Copies[0].Group, cl.Copies[0].Bucket, waitingFor)
	})
}

// End records the copies that are gone, and why others were refused.
func (cl *Cleaning) End(deleted []Key, refused refusal.ByBucket) error {
	groups, buckets := columns(Keys(cl.Copies))
	return cl.send(func(batch *pgx.Batch) {
		queueGone(batch, deleted, cl.Copies[0].Shard, "the old copy is deleted")
		batch.Queue(`
			WITH c AS (UPDATE bucketshift.copy c SET failure = f.value FROM jsonb_each($3) f
			            WHERE `+ofKeys+` AND c.bucket = f.key AND failure IS DISTINCT FROM f.value RETURNING group_id, bucket, failure)
			INSERT INTO bucketshift.event (move_id, text) SELECT id, 'cleanup refused: ' || (c.failure ->> 'problem') FROM c JOIN bucketshift.move m ON `+sameKey,
			groups, buckets, map[string]*refusal.Refusal(refused))
		batch.Queue(`UPDATE bucketshift.copy c SET driver_pid = NULL WHERE `+ofKeys+` AND driver_pid = pg_backend_pid()`, groups, buckets)
	})
}
