package applier

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// Checkpoint is what a target has durably applied.
type Checkpoint struct {
	Position    change.Position
	Parking     bool
	Definitions string
	Unguarded   *change.Unguarded // the latest
	Skips       int64             // batches that held an unguarded write
}

// ReadCheckpoint returns nil if the move has none.
func ReadCheckpoint(ctx context.Context, target pg.Querier, move int64) (*Checkpoint, error) {
	var c Checkpoint
	var table *string
	var at *time.Time
	err := target.QueryRow(ctx, `
		SELECT lsn, ordinal, parking, definitions, unguarded, unguarded_table, unguarded_at FROM bucketshift.checkpoint WHERE move_id = $1`, move).
		Scan(&c.Position.LSN, &c.Position.Ordinal, &c.Parking, &c.Definitions, &c.Skips, &table, &at)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if table != nil && at != nil {
		c.Unguarded = &change.Unguarded{Table: *table, At: *at}
	}
	return &c, err
}

// Restart begins the stream anew at a slot's start, with no chunk copied. An unguarded
// write stays on record: the application that made it has not changed.
func (a *Applier) Restart(ctx context.Context, start pg.LSN, definitions string) error {
	return a.write(ctx, func(w writer) error {
		_, err := w.tx.Exec(ctx, `
			WITH chunks AS (DELETE FROM bucketshift.chunk WHERE move_id = $1), owed AS (DELETE FROM bucketshift.owed WHERE move_id = $1)
			INSERT INTO bucketshift.checkpoint (move_id, lsn, ordinal, parking, ahead, definitions) VALUES ($1, $2, 0, true, $2, $3)
			ON CONFLICT (move_id) DO UPDATE SET lsn = $2, ordinal = 0, parking = true, ahead = $2, definitions = $3`,
			a.Move, start, definitions)
		return err
	})
}

// EndParking lets batches go straight to the tables. Every chunk must have committed.
func (a *Applier) EndParking(ctx context.Context) error {
	return a.write(ctx, func(w writer) error {
		if _, err := w.tx.Exec(ctx, `UPDATE bucketshift.checkpoint SET parking = false WHERE move_id = $1`, a.Move); err != nil {
			return err
		}
		return w.markAhead(ctx)
	})
}

// markAhead records that the target has rows which the stream has yet to bring. Until the stream gets
// there, a tombstone that hits proves nothing: the row may have been another bucket's at the time.
func (w writer) markAhead(ctx context.Context) error {
	lsn, err := pg.Inserted(ctx, w.Source)
	if err == nil {
		_, err = w.tx.Exec(ctx, `UPDATE bucketshift.checkpoint SET ahead = $2 WHERE move_id = $1`, w.Move, lsn)
	}
	return err
}

// record notes a write that skipped the guard, unless that is nil.
func (w writer) record(ctx context.Context, write *change.Unguarded) error {
	if write == nil {
		return nil
	}
	_, err := w.tx.Exec(ctx, `
		UPDATE bucketshift.checkpoint SET unguarded = unguarded + 1, unguarded_table = $2, unguarded_at = $3 WHERE move_id = $1`,
		w.Move, write.Table, write.At)
	return err
}

// Forget deletes what a move that has ended kept on its target.
func Forget(ctx context.Context, target pg.Querier, move int64) error {
	_, err := target.Exec(ctx, `
		WITH chunks AS (DELETE FROM bucketshift.chunk WHERE move_id = $1), owed AS (DELETE FROM bucketshift.owed WHERE move_id = $1)
		DELETE FROM bucketshift.checkpoint WHERE move_id = $1`, move)
	return err
}
