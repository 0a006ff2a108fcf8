package catalog

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// An edit's ids, which are its parameter $1, name either moves or groups.
const (
	ofMoves  = "id = ANY ($1)"
	ofGroups = "group_id = ANY ($1)"
)

// edit is a change of some live moves. It also updates their groups' tallies and versions.
type edit struct {
	of         string
	ids        []int64
	whole      bool // it takes in all the moves of their groups
	set, where string
	args       []any  // from $2 on
	event      string // noted for each move that changes, or once for a whole group
	quiet      bool   // the group's version stays, so its driver need not read the moves again
}

func (e edit) queue(batch *pgx.Batch) {
	groups, which := "SELECT group_id FROM bucketshift.move WHERE "+e.of, e.of
	if e.of == ofGroups {
		groups = "SELECT unnest($1::bigint[])"
	}
	noted := "SELECT id, %s, false FROM changed"
	if e.whole {
		which, noted = "group_id IN ("+groups+")", "SELECT DISTINCT group_id, %s, true FROM changed"
	}
	batch.Queue(`
		UPDATE bucketshift.move_group SET version = version + (NOT $2)::int
		 WHERE id IN (SELECT id FROM bucketshift.move_group WHERE id IN (`+groups+`) ORDER BY id FOR NO KEY UPDATE)`, e.ids, e.quiet)
	text := fmt.Sprintf("$%d::text", len(e.args)+2)
	batch.Queue(fmt.Sprintf(`
		WITH changed AS (UPDATE bucketshift.move SET %s WHERE live AND %s AND (%s) RETURNING id, group_id)
		INSERT INTO bucketshift.event (move_id, text, shared) %s WHERE %s <> ''`, e.set, which, cmp.Or(e.where, "true"), fmt.Sprintf(noted, text), text),
		append(append([]any{e.ids}, e.args...), e.event)...)
	batch.Queue(`SELECT bucketshift.tally(id) FROM bucketshift.move_group WHERE id IN (`+groups+`)`, e.ids)
}

// batcher is a connection, a pool or a transaction.
type batcher interface {
	SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults
}

// in makes the edit in one round trip, and in one transaction.
func (e edit) in(ctx context.Context, db batcher) error {
	var batch pgx.Batch
	e.queue(&batch)
	return db.SendBatch(ctx, &batch).Close()
}
