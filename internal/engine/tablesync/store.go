package tablesync

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Load reads a move's tables. Those that the layout no longer moves are forgotten with the next Save, but for the definition of one that is suspended.
func Load(ctx context.Context, target *pgxpool.Pool, move int64, layout *schema.Layout) (*Set, error) {
	s := &Set{move: move, layout: layout, tables: map[*schema.Table]*Table{}, unsaved: map[*schema.Table]bool{}, changed: map[*Chunk]bool{}}
	var id string
	var batch pgx.Batch
	batch.Queue(`SELECT relation, definition, since, copying FROM bucketshift.table_state WHERE move_id = $1`, move).Query(func(rows pgx.Rows) error {
		var state Table
		_, err := pgx.ForEachRow(rows, []any{&id, &state.Definition, &state.Since, &state.Copying}, func() error {
			if t := layout.Table(id); slices.Contains(layout.Moving, t) {
				s.tables[t] = new(state)
			} else {
				s.invalidated = append(s.invalidated, id)
			}
			state = Table{}
			return nil
		})
		return err
	})
	batch.Queue(`
		SELECT n, relation, after, through, rows, by_diff, done, copied, bytes, proven, compared
		  FROM bucketshift.chunk WHERE move_id = $1 ORDER BY n`, move).Query(func(rows pgx.Rows) error {
		var k Chunk
		_, err := pgx.ForEachRow(rows, []any{&k.N, &id, &k.After, &k.Through, &k.Rows, &k.ByDiff, &k.Done, &k.Copied, &k.Bytes, &k.Proven, &k.Compared}, func() error {
			k.Table, s.next = layout.Table(id), k.N+1
			if state := s.tables[k.Table]; state != nil {
				state.Chunks = append(state.Chunks, new(k))
			} else if !slices.Contains(s.invalidated, id) {
				s.invalidated = append(s.invalidated, id)
			}
			k = Chunk{}
			return nil
		})
		return err
	})
	return s, target.SendBatch(ctx, &batch).Close()
}

// Save queues all that has changed, and takes it for stored. So the transaction must commit, or the Set be dropped.
func (s *Set) Save(tx *pipeline.Pipeline) {
	move := pipeline.Int(s.move)
	if len(s.invalidated) > 0 {
		// Their keys may have another form now, and the copy covers them all. Only what names another writer is kept.
		gone := slices.DeleteFunc(slices.Clone(s.invalidated), s.layout.IsSuspended)
		tx.Once(`DELETE FROM bucketshift.table_state WHERE move_id = $1 AND relation = ANY ($2::text[])`, move, pipeline.Texts(gone))
		tx.Once(`UPDATE bucketshift.table_state SET copying = true WHERE move_id = $1 AND relation = ANY ($2::text[])`, move, pipeline.Texts(s.invalidated))
		for _, table := range []string{"chunk", "owed"} {
			tx.Once(`DELETE FROM bucketshift.`+table+` WHERE move_id = $1 AND relation = ANY ($2::text[])`, move, pipeline.Texts(s.invalidated))
		}
		tx.Once(`DELETE FROM bucketshift.key_list WHERE move_id = $1 AND relation = ANY ($2::text[]) AND kind <> 'foreign'`, move, pipeline.Texts(s.invalidated))
	}
	for t := range s.unsaved {
		state := s.tables[t]
		definition, _ := json.Marshal(state.Definition) // plain values
		tx.Add(`
			INSERT INTO bucketshift.table_state VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (move_id, relation) DO UPDATE SET definition = $3, since = $4, copying = $5`,
			move, pipeline.Text(t.ID()), pipeline.Text(string(definition)), pg.LSNArg(state.Since), pipeline.Bool(state.Copying))
	}
	for k := range s.changed {
		tx.Add(`UPDATE bucketshift.chunk SET by_diff = $3, done = $4, proven = $5, compared = $6 WHERE move_id = $1 AND n = $2`,
			move, pipeline.Int(k.N), pipeline.Bool(k.ByDiff), pipeline.Bool(k.Done), pipeline.Bool(k.Proven), pipeline.Int(k.Compared))
	}
	s.invalidated = nil
	clear(s.unsaved)
	clear(s.changed)
}

// NoteWatched queues the storing of the target's leaves of those tables that are suspended. When such a table returns, it
// is copied as one that was redefined, and its rows on the target are not taken for the work of another writer.
func (s *Set) NoteWatched(tx *pipeline.Pipeline, tables []*schema.Table) {
	for _, t := range tables {
		if s.layout.IsSuspended(t.ID()) {
			definition, _ := json.Marshal(Definition{Target: leavesOf(t.OnTarget, func(uint32) uint32 { return 0 })}) // plain values
			tx.Add(`INSERT INTO bucketshift.table_state VALUES ($1, $2, $3, '0/0', true) ON CONFLICT DO NOTHING`,
				pipeline.Int(s.move), pipeline.Text(t.ID()), pipeline.Text(string(definition)))
		}
	}
}

// Plan gives tables their chunks, and queues the storing of them.
func (s *Set) Plan(tx *pipeline.Tx, chunks []*Chunk) {
	bound := func(values []string) pipeline.Arg {
		if values == nil {
			return pipeline.Null
		}
		return pipeline.Texts(values)
	}
	for _, k := range chunks {
		k.N, s.next = s.next, s.next+1
		s.tables[k.Table].Chunks = append(s.tables[k.Table].Chunks, k)
		tx.Add(`INSERT INTO bucketshift.chunk (move_id, n, relation, after, through, rows, by_diff, done) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
			pipeline.Int(s.move), pipeline.Int(k.N), pipeline.Text(k.Table.ID()), bound(k.After), bound(k.Through), pipeline.Int(k.Rows), pipeline.Bool(k.ByDiff), pipeline.Bool(k.Done))
	}
}

// Receipt queues the record that a chunk is copied. loaded says that this very transaction has written its rows.
func (s *Set) Receipt(tx *pipeline.Tx, k *Chunk, loaded bool) {
	tx.Add(`
		UPDATE bucketshift.chunk SET done = true, copied = $3, bytes = $4, writer = CASE WHEN $5 THEN pg_current_xact_id() ELSE writer END
		 WHERE move_id = $1 AND n = $2`, pipeline.Int(s.move), pipeline.Int(k.N), pipeline.Int(k.Copied), pipeline.Int(k.Bytes), pipeline.Bool(loaded))
}

// Unreceipted is true of the rows of a table, under the alias t, that none of its chunks has loaded.
func Unreceipted(move int64, t *schema.Table) string {
	return fmt.Sprintf("t.xmin NOT IN (SELECT writer::xid FROM bucketshift.chunk WHERE move_id = %d AND relation = %s AND writer IS NOT NULL)", move, pg.Literal(t.ID()))
}

// NotLoadedBy is true of the rows that one chunk has not loaded. Within that chunk it spares nearly all rows the slower test of Unreceipted.
func NotLoadedBy(move int64, k *Chunk) string {
	return fmt.Sprintf("t.xmin IS DISTINCT FROM (SELECT writer::xid FROM bucketshift.chunk WHERE move_id = %d AND n = %d)", move, k.N)
}

// NotRewritten is true of those whose file is still the same. In another, the receipts say nothing.
func NotRewritten(move int64, t *schema.Table) string {
	return fmt.Sprintf(`t.tableoid NOT IN (
		SELECT leaf.key::oid FROM bucketshift.table_state s, jsonb_each(s.definition -> 'target') leaf
		 WHERE s.move_id = %d AND s.relation = %s AND (leaf.value ->> 'file')::oid <> pg_relation_filenode(leaf.key::oid))`, move, pg.Literal(t.ID()))
}

// Forget deletes what a move that has ended kept on its target.
func Forget(ctx context.Context, target pg.Querier, move int64) error {
	_, err := target.Exec(ctx, `
		WITH chunks AS (DELETE FROM bucketshift.chunk WHERE move_id = $1), owed AS (DELETE FROM bucketshift.owed WHERE move_id = $1),
		     states AS (DELETE FROM bucketshift.table_state WHERE move_id = $1), lists AS (DELETE FROM bucketshift.key_list WHERE move_id = $1),
		     offers AS (DELETE FROM bucketshift.offer WHERE move_id = $1), suspicions AS (DELETE FROM bucketshift.suspicion WHERE move_id = $1)
		DELETE FROM bucketshift.checkpoint WHERE move_id = $1`, move)
	return err
}
