package failover

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// rewrite is a guard as it was seen, and as it must become.
type rewrite struct {
	Bucket   string      `json:"bucket"`
	WasState fence.State `json:"was_state"`
	WasEpoch int64       `json:"was_epoch"`
	WasMove  int64       `json:"was_move"`
	WasToken string      `json:"was_token"`
	State    fence.State `json:"state"`
	Epoch    int64       `json:"epoch"`
	Move     int64       `json:"move"`
	Owner    string      `json:"owner"`
	Token    string      `json:"token"`
	Stray    string      `json:"stray"` // for a guard that closes: why its rows must be kept

	Outcome string `json:"outcome"`
}

func rewriteOf(f fact) rewrite {
	return rewrite{Bucket: f.Bucket, WasState: f.State, WasEpoch: f.Epoch, WasMove: f.Move, WasToken: f.Token, Move: f.Move}
}

const lostSlot = "its shard has failed over around the cutover, so a write that skipped the guard cannot be ruled out"

// recommit repeats the commit point that a failover has lost. No target accepts its token, which only shows that the old copy is complete.
func recommit(f fact) rewrite {
	w := rewriteOf(f)
	w.State, w.Epoch, w.Owner, w.Token, w.Stray = fence.Moved, f.Epoch+1, f.Peer, rand.Text(), lostSlot
	w.Outcome = fmt.Sprintf("%s had already taken it over, so %s has given it up again", f.Peer, f.shard)
	return w
}

// closing ends an ownership that a restore has brought back. The rows become an old copy under the id move.
func closing(f, lead fact, move int64) rewrite {
	w := rewriteOf(f)
	w.State, w.Epoch, w.Owner, w.Move = fence.Moved, max(f.Epoch, lead.Epoch), lead.shard, move
	w.Stray = fmt.Sprintf("recover took the bucket from this shard at epoch %d, and the shard may have accepted writes until then", f.Epoch)
	w.Outcome = fmt.Sprintf("%s no longer accepts its writes, and keeps its rows as an old copy", f.shard)
	return w
}

// opening skips an epoch, which a commit point that no shard remembers may have shown to clients.
// A source is MIGRATING again, so its move goes on or is cancelled as any other.
func opening(f fact, verdicts []verdict) rewrite {
	w := rewriteOf(f)
	w.State, w.Owner = fence.Active, f.shard
	for _, v := range verdicts {
		w.Epoch = max(w.Epoch, v.snapshot.top().Epoch+2)
	}
	if f.State == fence.Migrating || f.cutOver() {
		w.State = fence.Migrating
	}
	w.Outcome = fmt.Sprintf("%s owns it, at epoch %d", f.shard, w.Epoch)
	return w
}

// endAttempts makes the moves' drivers start over, as a restart of the server would. It waits for their open transactions.
func endAttempts(ctx context.Context, tx pgx.Tx, moves []int64) error {
	_, err := tx.Exec(ctx, `UPDATE bucketshift.claim SET started = NULL WHERE move_id = ANY ($1) AND started IS NOT NULL`, moves)
	return err
}

// apply changes the guards that are still as they were seen.
func apply(ctx context.Context, tx pgx.Tx, rewrites []rewrite) ([]Step, error) {
	return pg.Rows[Step](ctx, tx, `
		WITH changed AS (
		  UPDATE bucketshift.guard g SET state = w.state, epoch = w.epoch, move_id = w.move, owner = w.owner, token = nullif(w.token, '')
		    FROM jsonb_to_recordset($1) w(bucket text, was_state text, was_epoch bigint, was_move bigint, was_token text,
		                                  state text, epoch bigint, move bigint, owner text, token text, stray text, outcome text)
		   WHERE g.bucket = w.bucket COLLATE "C" AND (g.state, g.epoch, g.move_id, coalesce(g.token, '')) = (was_state, was_epoch, was_move, was_token)
		  RETURNING g.bucket, g.state, g.move_id, w.stray, w.outcome),
		kept AS (
		  INSERT INTO bucketshift.old_copy (bucket, move_id, digests, stray) SELECT bucket, move_id, '{}', stray FROM changed WHERE state = 'MOVED'
		  ON CONFLICT (bucket) DO UPDATE SET move_id = excluded.move_id, digests = excluded.digests, stray = excluded.stray),
		used AS (DELETE FROM bucketshift.old_copy WHERE bucket IN (SELECT bucket FROM changed WHERE state <> 'MOVED')),
		cleared AS (DELETE FROM bucketshift.mark WHERE bucket IN (SELECT bucket FROM changed WHERE state <> 'MOVED'))
		SELECT bucket, outcome FROM changed ORDER BY 1`, rewrites)
}

// withdrawOffers deletes the offers that were seen, and no later ones. It waits for a take_over that has already found its offer.
func withdrawOffers(ctx context.Context, tx pgx.Tx, targets []fact) error {
	var buckets, hashes []string
	for _, f := range targets {
		buckets, hashes = append(buckets, f.Bucket), append(hashes, f.offer)
	}
	_, err := tx.Exec(ctx, `
		DELETE FROM bucketshift.offer o USING unnest($1::text[], $2::text[]) seen(bucket, hash)
		 WHERE o.bucket = seen.bucket COLLATE "C" AND o.token_hash = decode(seen.hash, 'hex')`, buckets, hashes)
	return err
}

// recordOldCopy records old copies whose records a failover has lost.
func recordOldCopy(ctx context.Context, q pg.Querier, f fact) error {
	_, err := q.Exec(ctx, `
		INSERT INTO bucketshift.old_copy AS o (bucket, move_id, digests, stray)
		SELECT bucket, move_id, '{}', $3 FROM bucketshift.guard WHERE bucket = $1 AND state = 'MOVED' AND token = $2 FOR SHARE
		ON CONFLICT (bucket) DO UPDATE SET move_id = excluded.move_id, digests = excluded.digests, stray = excluded.stray WHERE o.move_id < excluded.move_id`,
		f.Bucket, f.Token, lostSlot)
	return err
}

// release returns a guard to ACTIVE for a move that has ended, and cannot be driven again since a later one is live.
func release(ctx context.Context, q pg.Querier, f fact) error {
	_, err := q.Exec(ctx, `
		UPDATE bucketshift.guard g SET state = 'ACTIVE' WHERE bucket = $1 AND state = 'MIGRATING' AND move_id = $2 AND NOT bucketshift.in_doubt(g)`, f.Bucket, f.Move)
	return err
}

// ClearIntents takes back the intents of a move that has no driver. If a driver starts meanwhile, its fence may fail, and it then records them again.
func ClearIntents(ctx context.Context, source pg.Querier, move int64) error {
	_, err := source.Exec(ctx, `SELECT bucketshift.clear_marks($1, '{}')`, move)
	return err
}
