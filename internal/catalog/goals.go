package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// ErrLive means that the bucket has a live move already.
var ErrLive = errors.New("the bucket has a live move")

func note(ctx context.Context, q pg.Querier, move int64, text string) error {
	_, err := q.Exec(ctx, `INSERT INTO bucketshift.event (move_id, text) VALUES ($1, $2)`, move, text)
	return err
}

// Note adds a step to a move's history.
func (c *Catalog) Note(ctx context.Context, move int64, text string) error {
	return note(ctx, c.DB, move, text)
}

// insert gives the move an id above the one named, even in a catalog that was restored from a backup.
func insert(ctx context.Context, tx pgx.Tx, m Move, above int64) (id int64, err error) {
	err = tx.QueryRow(ctx, `
		INSERT INTO bucketshift.move (id, bucket, source, target, is_rollback, goal, options, admitted, expires_at)
		SELECT CASE WHEN n > $8 THEN n ELSE setval('bucketshift.move_id_seq', $8 + 1) END, $1, $2, $3, $4, $5, $6, $7, $9
		  FROM nextval('bucketshift.move_id_seq') n
		ON CONFLICT (bucket) WHERE live DO NOTHING RETURNING id`,
		m.Bucket, m.Source, m.Target, m.Rollback, m.Goal, m.Options, m.Admitted, above, m.ExpiresAt).Scan(&id)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, ErrLive
	}
	if err != nil {
		return 0, err
	}
	return id, note(ctx, tx, id, "queued, with the goal "+string(m.Goal))
}

// Create records a move, with an id above the highest that the bucket's guards have seen.
func (c *Catalog) Create(ctx context.Context, m Move, above int64) (Move, error) {
	err := pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) (err error) {
		if m.ID, err = insert(ctx, tx, m, above); err == nil {
			m, err = readMove(ctx, tx, m.ID)
		}
		return err
	})
	return m, err
}

// Restore records those of the moves that the guards know and the catalog has lost.
func (c *Catalog) Restore(ctx context.Context, moves []Move) error {
	ids := make([]int64, len(moves))
	for i, m := range moves {
		ids[i] = m.ID
	}
	var lost []int64
	err := c.DB.QueryRow(ctx, `SELECT ARRAY(SELECT unnest($1::bigint[]) EXCEPT SELECT id FROM bucketshift.move)`, ids).Scan(&lost)
	for _, m := range moves {
		if err == nil && slices.Contains(lost, m.ID) {
			err = c.restore(ctx, m)
		}
	}
	return err
}

// restore also ends any older move of the bucket, which the catalog must have missed the end of.
func (c *Catalog) restore(ctx context.Context, m Move) error {
	return pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			UPDATE bucketshift.move SET live = false, phase = CASE WHEN cutover_at IS NULL THEN 'cancelled' ELSE 'moved' END
			 WHERE bucket = $1 AND live AND id < $2`, m.Bucket, m.ID)
		if err != nil {
			return err
		}
		tag, err := tx.Exec(ctx, `
			INSERT INTO bucketshift.move (id, bucket, source, target, goal, admitted, phase, live, cutover_at)
			VALUES ($1, $2, $3, $4, 'hold', true, $5, $6, CASE WHEN $5 = 'moved' THEN now() END) ON CONFLICT DO NOTHING`,
			m.ID, m.Bucket, m.Source, m.Target, m.Phase, m.Live)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT setval('bucketshift.move_id_seq', $1) FROM bucketshift.move_id_seq WHERE last_value <= $1`, m.ID); err != nil {
			return err
		}
		return note(ctx, tx, m.ID, "restored from the guards")
	})
}

// update changes a live move and notes why. A move that has ended, or fails the condition, is returned as it is.
func (c *Catalog) update(ctx context.Context, id int64, event, setWhere string, args ...any) (m Move, err error) {
	err = pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, "UPDATE bucketshift.move SET "+setWhere+" AND live AND id = $1", append([]any{id}, args...)...)
		if err == nil && tag.RowsAffected() > 0 && event != "" {
			err = note(ctx, tx, id, event)
		}
		if err == nil {
			m, err = readMove(ctx, tx, id)
		}
		return err
	})
	return m, err
}

// SetGoal gives a move a new goal and withdraws the refusal of the last, unless it is being cancelled.
// The options that are set join those that the move has. An admitted move runs without waiting for its turn.
func (c *Catalog) SetGoal(ctx context.Context, id int64, goal Goal, options Options, admit bool) (Move, error) {
	return c.update(ctx, id, "the goal is "+string(goal), `
		goal = $2, request = request + 1, options = options - 'deadline' - 'patience_ms' || $3, failure = NULL, stopped = false,
		admitted = admitted OR $4, expires_at = CASE $2 WHEN 'hold' THEN expires_at END WHERE (goal <> 'cancel' OR $2 = 'cancel' AND stopped)`,
		goal, options, admit)
}

// Tune changes the options that are set, and nothing else.
func (c *Catalog) Tune(ctx context.Context, id int64, options Options) (Move, error) {
	return c.update(ctx, id, "tuned", "options = options || $2 WHERE true", options)
}

// SetPaused stops or restarts a move's copy, verify and cutover.
func (c *Catalog) SetPaused(ctx context.Context, id int64, paused bool) (Move, error) {
	return c.update(ctx, id, map[bool]string{true: "paused", false: "resumed"}[paused], "paused = $2 WHERE paused <> $2", paused)
}

// AskVerify asks the driver for a full comparison, after copying the rows that differ if repair is set.
func (c *Catalog) AskVerify(ctx context.Context, id int64, repair bool) (Move, error) {
	return c.update(ctx, id, map[bool]string{true: "a repair was asked for", false: "a verify was asked for"}[repair], `
		verify_asked = verify_asked + 1, repair_asked = CASE WHEN $2 THEN verify_asked + 1 ELSE repair_asked END,
		failure = NULL, stopped = false WHERE goal <> 'cancel'`, repair)
}

// Admit gives a queued move its turn, unless one of its shards has perShard moves under way, or its source
// has no slot left for it. freeSlots is the source's count, which leaves out moves that have yet to make theirs.
func (c *Catalog) Admit(ctx context.Context, m Move, perShard, freeSlots int) (admitted bool, err error) {
	err = pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error {
		// The count must be taken after the lock, in a statement of its own.
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, 0)`, lockAdmission); err != nil {
			return err
		}
		tag, err := tx.Exec(ctx, `
			UPDATE bucketshift.move SET admitted = true WHERE id = $1 AND live AND (admitted OR (
			  SELECT count(*) FILTER (WHERE $2 IN (source, target)) < $4 AND count(*) FILTER (WHERE $3 IN (source, target)) < $4
			     AND count(*) FILTER (WHERE source = $2 AND phase = 'queued') < $5
			    FROM bucketshift.move WHERE live AND admitted AND NOT stopped))`, m.ID, m.Source, m.Target, perShard, freeSlots)
		admitted = tag.RowsAffected() > 0
		return err
	})
	return admitted, err
}

// MarkDone records that a shard no longer keeps an old copy of a bucket, from any move up to the one named.
func (c *Catalog) MarkDone(ctx context.Context, bucket, shard string, upTo int64, why string) error {
	return markDone(ctx, c.DB, bucket, shard, upTo, why)
}

func markDone(ctx context.Context, q pg.Querier, bucket, shard string, upTo int64, why string) error {
	_, err := q.Exec(ctx, `
		WITH done AS (UPDATE bucketshift.move SET phase = 'done', failure = NULL
		               WHERE bucket = $1 AND source = $2 AND id <= $3 AND phase = 'moved' AND NOT live RETURNING id)
		INSERT INTO bucketshift.event (move_id, text) SELECT id, 'done: ' || $4 FROM done`, bucket, shard, upTo, why)
	return err
}
