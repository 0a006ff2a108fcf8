package catalog

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

const cleaningName = "bucketshift cleanup"

// Cleaning is the right to delete the copies that some moves have left on one shard. A lock for each move would fill the server's
// lock table. So each move stores the pid of its cleanup's backend, and that backend holds one advisory lock while it lives.
type Cleaning struct {
	session
	// Moves are those that still have a copy, as they are now. Busy are the ones that another process has.
	Moves, Busy []Move
}

// Clean takes those of the moves that no other process has.
func (c *Catalog) Clean(ctx context.Context, moves []Move) (*Cleaning, error) {
	cl := &Cleaning{}
	var taken []int64
	var now []Move
	err := cl.open(ctx, c, cleaningName, func(batch *pgx.Batch, process string) {
		batch.Queue(`SELECT pg_advisory_lock($1, pg_backend_pid())`, lockCleaning)
		batch.Queue(`
			WITH taken AS (
			  UPDATE bucketshift.move SET driver = $2, driver_pid = pg_backend_pid(), heartbeat = now(), progress = progress - 'waiting_for'
			   WHERE id IN (SELECT id FROM bucketshift.move WHERE id = ANY ($1) AND NOT live ORDER BY id FOR NO KEY UPDATE)
			     AND CASE WHEN driver_pid IS NULL THEN true ELSE pg_try_advisory_xact_lock_shared($3, driver_pid) END RETURNING id)
			SELECT ARRAY(TABLE taken ORDER BY id)`, IDs(moves), process, lockCleaning).QueryRow(func(row pgx.Row) error { return row.Scan(&taken) })
		queueMoves(batch, &now, byID, IDs(moves))
	})
	for _, m := range Pick(now, Move.HasLeftover) {
		if _, ours := slices.BinarySearch(taken, m.ID); ours {
			cl.Moves = append(cl.Moves, m)
		} else {
			cl.Busy = append(cl.Busy, m)
		}
	}
	return cl, err
}

// Beat records what the deleting waits for, which may be nil, on the first of the moves.
func (cl *Cleaning) Beat(waitingFor *string) error {
	return cl.send(func(batch *pgx.Batch) {
		batch.Queue(asyncCommit)
		batch.Queue(`UPDATE bucketshift.move SET heartbeat = now(), progress = progress || jsonb_build_object('waiting_for', $2::text) WHERE id = $1`, cl.Moves[0].ID, waitingFor)
	})
}

// End records the moves whose copies are gone, and why others' were refused.
func (cl *Cleaning) End(deleted []Move, refused []Failure) error {
	ids, causes := make([]int64, len(refused)), make([]*refusal.Refusal, len(refused))
	for i, f := range refused {
		ids[i], causes[i] = f.ID, f.Cause
	}
	return cl.send(func(batch *pgx.Batch) {
		if moved := Pick(deleted, Move.CutOver); len(moved) > 0 {
			queueDone(batch, moved, moved[0].Source, "the old copy is deleted")
		}
		batch.Queue(`UPDATE bucketshift.move SET progress = progress - 'copy_kept' WHERE id = ANY ($1) AND phase = 'cancelled'`, IDs(deleted))
		batch.Queue(`
			WITH changed AS (UPDATE bucketshift.move m SET failure = f.cause FROM unnest($1::bigint[], ARRAY(SELECT jsonb_array_elements($2))) f(id, cause)
			                  WHERE m.id = f.id AND failure IS DISTINCT FROM f.cause RETURNING m.id, f.cause)
			INSERT INTO bucketshift.event (move_id, text) SELECT id, 'cleanup refused: ' || (cause ->> 'problem') FROM changed`, ids, causes)
		batch.Queue(`UPDATE bucketshift.move SET driver_pid = NULL WHERE id = ANY ($1) AND driver_pid = pg_backend_pid()`, IDs(cl.Moves))
	})
}
