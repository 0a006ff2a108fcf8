package shared

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// KeptError says why owned rows must not be deleted. The transaction has to roll back.
type KeptError struct{ why string }

func (e KeptError) Error() string { return e.why }

// Deletion deletes owned rows that nothing refers to, with their followers and what those own in turn.
// Each row must be unchanged since a move carried it, or have an equal on one of the owners.
type Deletion struct {
	Force bool
	// Owners returns the shards that own the buckets. It may be nil.
	Owners func(ctx context.Context) ([]*pgxpool.Pool, error)
}

// References is the values by which deleted rows have referred to owned ones.
type References map[*schema.ForeignKey][]change.Key

// Owning lists a table's foreign keys to tables that are owned_by.
func Owning(t *schema.Table) []*schema.ForeignKey {
	return slices.DeleteFunc(slices.Clone(t.References), func(fk *schema.ForeignKey) bool { return !fk.Parent.OwnedBy || fk.Period })
}

// Release belongs in the transaction that has deleted the referring rows. So no job on that shard ever sees an owned row unattached.
func (d Deletion) Release(ctx context.Context, tx *pipeline.Tx, references References) error {
	var rows []selection
	for fk, values := range references {
		rows = append(rows, parentsBy(fk, values))
	}
	if len(rows) > 0 {
		tx.Add(lockSQL)
	}
	return d.run(ctx, tx, rows)
}

// selection is the rows of a table, under the alias t, that match one of some keys, under the alias k.
type selection struct {
	table *schema.Table
	key   []*schema.Column
	match string
	via   *schema.ForeignKey // the link that they follow, if that is the match
	keys  []change.Key
	names []string // if not nil, only the rows of these names
}

func byColumns(t *schema.Table, key []*schema.Column, values []change.Key) selection {
	return selection{table: t, key: key, match: schema.Equal("t", "k", key), keys: values}
}

func parentsBy(fk *schema.ForeignKey, values []change.Key) selection {
	return byColumns(fk.Parent, fk.Parent.Named(fk.ParentColumns), values)
}

func followersBy(link *schema.ForeignKey, values []change.Key) selection {
	return selection{table: link.Child, key: link.Parent.Named(link.ParentColumns), match: link.On("t", "k"), via: link, keys: values}
}

// unheld is true of the rows under the alias t to which nothing refers but their followers.
func unheld(t *schema.Table) string {
	condition := "true"
	for _, fk := range t.Holders() {
		condition += fmt.Sprintf(" AND NOT EXISTS (SELECT FROM %s c WHERE %s OFFSET 0)", fk.Child.From(), fk.On("c", "t"))
	}
	return condition
}

// deleted is what one statement has deleted.
type deleted struct {
	selection
	edges   []edge
	values  [][]change.Key    // by edge
	changed map[string]string // the names of rows without a receipt, by their hash
}

func (d Deletion) run(ctx context.Context, tx *pipeline.Tx, rows []selection) error {
	holders := References{}
	for len(rows) > 0 {
		step := make([]*deleted, len(rows))
		for i, some := range rows {
			step[i] = some.askDelete(tx, holders)
		}
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		rows = nil
		for _, done := range step {
			if err := d.checkChanged(ctx, done); err != nil {
				return err
			}
			for i, e := range done.edges {
				switch values := done.values[i]; {
				case len(values) == 0:
				case e.toFollowers:
					rows = append(rows, followersBy(e.ForeignKey, values))
				case e.Parent.OwnedBy:
					rows = append(rows, parentsBy(e.ForeignKey, values))
				}
			}
		}
	}
	// Followers may refer to each other, so this waits until all have gone.
	for fk, values := range holders {
		columns := fk.Parent.Named(fk.ParentColumns)
		tx.Add(fmt.Sprintf("SELECT FROM %s, %s c WHERE %s LIMIT 1", schema.Unnest("k", columns), fk.Child.From(), fk.On("c", "k")),
			change.KeyArgs(values, len(columns))...).Scan(func(pipeline.Row) error {
			return KeptError{fmt.Sprintf("a row of %s that stays refers to a row of %s that would be deleted", fk.Child, fk.Parent)}
		})
	}
	if len(holders) == 0 {
		return nil
	}
	return tx.Flush(ctx)
}

// askDelete queues the deleting of the rows and their receipts. An owned row stays while another refers to it.
func (s selection) askDelete(tx *pipeline.Tx, holders References) *deleted {
	t, d := s.table, &deleted{selection: s, edges: edgesOf(s.table, s.via), changed: map[string]string{}}
	d.values = make([][]change.Key, len(d.edges))
	where, args := s.match, change.KeyArgs(s.keys, len(s.key))
	if s.names != nil {
		where, args = fmt.Sprintf("%s AND %s = ANY ($%d::text[])", where, nameOf(t), len(args)+1), append(args, pipeline.Texts(s.names))
	}
	var held []edge
	if t.OwnedBy {
		where += " AND " + unheld(t)
		// A transaction that is adding a reference has a lock on the row. The DELETE comes after the wait for that, and so sees the reference.
		tx.Add(fmt.Sprintf("SELECT FROM %s, %s t WHERE %s FOR UPDATE OF t", schema.Unnest("k", s.key), t.From(), where), args...).About(t)
	} else {
		for _, fk := range t.Holders() {
			held = append(held, edge{ForeignKey: fk, columns: t.Named(fk.ParentColumns)})
		}
	}
	tx.Add(fmt.Sprintf(`
		WITH gone AS (DELETE FROM %[1]s t USING %[2]s WHERE %[3]s RETURNING t.xmin, t.*),
		     forgotten AS (DELETE FROM bucketshift.shared_row r USING gone t WHERE %[4]s)
		SELECT %[5]s, %[6]s, EXISTS (SELECT FROM bucketshift.shared_row r WHERE %[4]s AND %[7]s OFFSET 0)%[8]s FROM gone t`,
		t.From(), schema.Unnest("k", s.key), where, receiptOf(t), nameOf(t), portableHash(t), unchanged(t), edgeColumns(slices.Concat(d.edges, held))),
		args...).About(t).Each(func(row pipeline.Row) {
		if !row.Bool(2) {
			d.changed[string(row[1])] = string(row[0])
		}
		values, _ := scanEdges(slices.Concat(d.edges, held), row[3:])
		for i, value := range values {
			switch {
			case value == nil:
			case i < len(d.edges):
				d.values[i] = append(d.values[i], *value)
			default:
				fk := held[i-len(d.edges)].ForeignKey
				holders[fk] = append(holders[fk], *value)
			}
		}
	})
	return d
}

// portableHash is the same on a shard where the columns have other types.
func portableHash(t *schema.Table) string { return schema.HashOfText.Of(t.Stored, "t") }

// checkChanged fails if a deleted row that has no receipt has no equal on an owner either.
func (d Deletion) checkChanged(ctx context.Context, done *deleted) (err error) {
	if d.Force || len(done.changed) == 0 {
		return nil
	}
	var owners []*pgxpool.Pool
	if d.Owners != nil {
		if owners, err = d.Owners(ctx); err != nil {
			return err
		}
	}
	t := done.table
	for _, owner := range owners {
		var f pipeline.Pipeline
		f.Once(fmt.Sprintf("SELECT %s FROM %s, %s t WHERE %s", portableHash(t), schema.Unnest("k", done.key), t.From(), done.match),
			change.KeyArgs(done.keys, len(done.key))...).Each(func(row pipeline.Row) { delete(done.changed, string(row[0])) })
		if err := f.To(ctx, owner); err != nil && !pg.Undefined(err) {
			return err
		}
	}
	for _, name := range done.changed {
		return KeptError{fmt.Sprintf("row %s of %s, which it owns, has changed since a move copied it", refusal.Printable(name), t)}
	}
	return nil
}

// Sweep deletes the owned rows on a move's target that nothing refers to any more, and that have not changed. They are those that were
// last carried away with the old copies of some buckets, and those that were last carried by the move. It leaves the latter once the move has
// cut a bucket over, since that may have let go of the row itself. transact runs a transaction on the target.
func Sweep(ctx context.Context, db *pgxpool.Pool, layout *schema.Layout, move int64, buckets []string, transact func(func(*pipeline.Tx) error) error) error {
	for _, t := range layout.Shared {
		if !t.OwnedBy || layout.HasProblem(t) {
			continue
		}
		key := t.RowKey()
		pages := change.Pager{Each: func(keys []change.Key) error {
			err := transact(func(tx *pipeline.Tx) error {
				tx.Add(lockSQL)
				return Deletion{}.run(ctx, tx, []selection{byColumns(t, key, keys)})
			})
			if _, kept := errors.AsType[KeptError](err); kept {
				return nil
			}
			return err
		}}
		match := pg.List(key, " AND ", func(i int, c *schema.Column) string {
			return fmt.Sprintf("t.%s = (r.name::text[])[%d]::%s", pg.Ident(c.Name), i+1, c.Type)
		})
		var f pipeline.Pipeline
		f.Once(fmt.Sprintf(`
			WITH r AS MATERIALIZED (
			  SELECT * FROM bucketshift.shared_row
			   WHERE relation = $1::text AND moves[cardinality(moves)] IN (
			     SELECT move_id FROM bucketshift.old_copy WHERE bucket = ANY ($3::text[]) AND move_id <> $2::bigint
			     UNION SELECT $2::bigint WHERE NOT EXISTS (SELECT FROM bucketshift.guard WHERE move_id = $2::bigint AND state = 'ACTIVE')))
			SELECT DISTINCT %s FROM r JOIN %s t ON %s WHERE %s AND %s`, schema.Select("t", key), t.From(), match, unchanged(t), unheld(t)),
			pipeline.Text(t.ID()), pipeline.Int(move), pipeline.Texts(buckets)).
			About(t).Scan(pages.Add)
		if err := f.To(ctx, db); err != nil {
			return err
		}
		if err := pages.Flush(); err != nil {
			return err
		}
	}
	return nil
}
