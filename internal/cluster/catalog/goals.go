package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// ErrLive means that a bucket has a live move already.
var ErrLive = errors.New("the bucket is already moving")

// queueInsert records moves between the same shards as one group. The group's id is higher than above, even in a catalog that was restored from a backup.
// It violates a unique index if a bucket has a live move.
func queueInsert(batch *pgx.Batch, moves []Move, above int64, gathers bool) {
	first := moves[0]
	batch.Queue(`
		WITH head AS (SELECT CASE WHEN n > $9 THEN n ELSE setval('bucketshift.move_id_seq', $9 + 1) END AS id FROM nextval('bucketshift.move_id_seq') n),
		     moves AS (
		       INSERT INTO bucketshift.move (id, group_id, bucket, options, expires_at, source, target, is_rollback, goal, admitted)
		       SELECT CASE n WHEN 1 THEN head.id ELSE nextval('bucketshift.move_id_seq') END, head.id, bucket, options, expires_at, $4, $5, $6, $7, $8
		         FROM head, unnest($1::text[], ARRAY(SELECT jsonb_array_elements($2)), $3::timestamptz[]) WITH ORDINALITY m(bucket, options, expires_at, n)),
		     grouped AS (INSERT INTO bucketshift.move_group (id, source, target, gathers) SELECT id, $4, $5, $10 FROM head)
		INSERT INTO bucketshift.event (move_id, text, shared) SELECT id, 'queued, with the goal ' || $7, cardinality($1) > 1 FROM head`,
		Buckets(moves), seq.Map(moves, func(m Move) Options { return m.Options }), seq.Map(moves, func(m Move) *time.Time { return m.ExpiresAt }),
		first.Source, first.Target, first.Rollback, first.Goal, first.Admitted, above, gathers)
	batch.Queue(`SELECT bucketshift.tally(group_id) FROM bucketshift.move WHERE bucket = $1 AND live`, first.Bucket)
}

// Create records a group, with an id above the highest that its shards have seen. gathers lets a lone move be joined with others.
func (c *Catalog) Create(ctx context.Context, moves []Move, above int64, gathers bool) (now []Move, err error) {
	var batch pgx.Batch
	queueInsert(&batch, moves, above, gathers && len(moves) == 1)
	queueMoves(&batch, &now, "WHERE m.bucket = ANY ($1) AND m.live ORDER BY m.id", Buckets(moves))
	err = c.DB.SendBatch(ctx, &batch).Close()
	if failed, ok := errors.AsType[*pgconn.PgError](err); ok && failed.ConstraintName == "move_one_live" {
		return nil, ErrLive
	}
	return now, err
}

// update applies edits, and returns the moves as they are afterwards. A move that has ended, or fails the condition, is unchanged.
func (c *Catalog) update(ctx context.Context, moves []Move, edits ...edit) (now []Move, err error) {
	if len(moves) == 0 {
		return nil, nil
	}
	var batch pgx.Batch
	for _, e := range edits {
		each(moves, e).queue(&batch)
	}
	queueMoves(&batch, &now, byID, IDs(moves))
	err = c.querier().SendBatch(ctx, &batch).Close()
	return now, err
}

// SetGoal gives moves a new goal and clears the refusal of their last goal, unless they are being cancelled.
// The options that are set are merged into each move's own. An admitted group runs whatever max_moves_per_shard says.
func (c *Catalog) SetGoal(ctx context.Context, moves []Move, goal Goal, options Options, admit bool) ([]Move, error) {
	edits := []edit{{
		event: "the goal is " + string(goal), args: []any{goal, options}, where: "goal <> 'cancel' OR $2 = 'cancel' AND stopped",
		set: `goal = $2, request = request + 1, options = options - 'deadline' - 'patience_ms' || $3, failure = NULL, stopped = false,
		      expires_at = CASE $2 WHEN 'hold' THEN expires_at END`,
	}}
	if goal != Cancel { // the group gets slots again, so it must not be left halted
		edits = append(edits, edit{whole: true, set: "stopped = false, failure = NULL", where: "stopped AND goal <> 'cancel'"})
	}
	if admit { // a cancel lets no other bucket jump the queue
		edits = append(edits, edit{whole: goal != Cancel, set: "admitted = true", where: "NOT admitted"})
	}
	return c.update(ctx, moves, edits...)
}

// Tune changes the options that are set and nothing else, in the moves' whole groups.
func (c *Catalog) Tune(ctx context.Context, moves []Move, options Options) ([]Move, error) {
	return c.update(ctx, moves, edit{whole: true, event: "tuned", set: "options = options || $2", args: []any{options}})
}

// SetPaused stops or restarts the copy, verify and cutover of the moves' groups.
func (c *Catalog) SetPaused(ctx context.Context, moves []Move, paused bool) ([]Move, error) {
	event := map[bool]string{true: "paused", false: "resumed"}[paused]
	return c.update(ctx, moves, edit{whole: true, event: event, set: "paused = $2", where: "paused <> $2", args: []any{paused}})
}

// AskVerify asks the driver for a full comparison of the moves' groups, after copying the rows that differ if repair is set.
func (c *Catalog) AskVerify(ctx context.Context, moves []Move, repair bool) ([]Move, error) {
	return c.update(ctx, moves, edit{
		whole: true, event: map[bool]string{true: "a repair was asked for", false: "a verify was asked for"}[repair], args: []any{repair}, where: "goal <> 'cancel'",
		set: `verify_asked = verify_asked + 1, repair_asked = CASE WHEN $2 THEN verify_asked + 1 ELSE repair_asked END, failure = NULL, stopped = false, admitted = true`,
	})
}

// GroupIDs lists the groups of some moves, each once.
func GroupIDs(moves []Move) []int64 { return seq.Distinct(groupsOf(moves)) }

func groupsOf(moves []Move) []int64 { return seq.Map(moves, func(m Move) int64 { return m.Group }) }
