package copies

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/verify"
)

// deleteBatch is one transaction. It deletes the rows, and takes them out of their buckets' records.
func (d *deleter) deleteBatch(ctx context.Context, c Copy, parts []*part, batch []run) error {
	byPart, left := map[*part][]run{}, Records{}
	for _, r := range batch {
		bucket := r.bucket
		if left[bucket] == nil {
			left[bucket] = &Record{Move: d.Records[bucket].Move, Digests: maps.Clone(d.Records[bucket].Digests)}
		}
		left[bucket].subtract(r.part.Table, r.digest())
		byPart[r.part] = append(byPart[r.part], r)
	}
	c = c.only(slices.Collect(maps.Keys(left)))
	if err := d.ConfirmOwners(ctx, c.Scope.Buckets()); err != nil {
		return err
	}
	err := pipeline.Transact(ctx, c.DB, fence.Deleting(d.Guards.Of(c.Scope.Buckets())), func(tx *pipeline.Tx) error {
		references, err := c.deleteRows(ctx, tx, parts, byPart)
		if err != nil {
			return err
		}
		owners := func(ctx context.Context) ([]*pgxpool.Pool, error) { return d.Owners(ctx, c.Scope.Buckets()) }
		if err := (shared.Deletion{Force: d.Force, Owners: owners}).Release(ctx, tx, references); err != nil || d.Force {
			return err
		}
		return Write(ctx, tx, left)
	})
	if err == nil && !d.Force {
		maps.Copy(d.Records, left)
	}
	return err
}

func (r *Record) subtract(t *schema.Table, deleted verify.Digest) {
	id := t.Family.ID()
	table, tracked := r.Digests[id]
	table.Digest = table.Plus(-1, deleted)
	if tracked && table.Digest != (verify.Digest{}) {
		r.Digests[id] = table
	} else {
		delete(r.Digests, id)
	}
}

// deleteRows fails unless it has deleted every row that was listed. It goes in the order of the parts, which has followers first.
// It returns the values by which those rows have referred to owned ones.
func (c Copy) deleteRows(ctx context.Context, tx *pipeline.Tx, parts []*part, byPart map[*part][]run) (shared.References, error) {
	deleted, links := make([]int64, len(parts)), map[*schema.ForeignKey][]change.Key{}
	references := shared.References{}
	tx.Add(`SELECT set_config('enable_seqscan', 'off', true)`) // or a small table is read whole for each batch
	listed := make([]int64, len(parts))
	for i, p := range parts {
		for _, r := range byPart[p] {
			listed[i] += r.count()
		}
		for _, which := range c.selections(byPart[p]) {
			askDelete(tx, p.Table, which, links, references).Affected(&deleted[i])
		}
	}
	if err := tx.Flush(ctx); err != nil {
		return nil, err
	}
	for i, p := range parts {
		if deleted[i] != listed[i] {
			return nil, changedIn(p.Table)
		}
	}
	// A follower that came after its table was emptied would be left behind, in no bucket.
	for fk, values := range links {
		columns := fk.Parent.Named(fk.ParentColumns)
		tx.Add(fmt.Sprintf("SELECT FROM %s, %s c WHERE %s LIMIT 1", schema.Unnest("k", columns), fk.Child.From(), fk.On("c", "k")),
			change.KeyArgs(values, len(columns))...).Scan(func(pipeline.Row) error { return changedIn(fk.Child) })
	}
	return references, tx.Flush(ctx)
}

// selection is a condition on the alias t, with its parameters.
type selection struct {
	where string
	args  []pipeline.Arg
}

// selections names the rows of some runs of one part: by the part's range, or by their places in each leaf.
// It spares a row that was written since the listing, which has the id of a transaction that the listing could not see.
func (c Copy) selections(runs []run) (all []selection) {
	writtenBy := func(xids []uint32) pipeline.Arg { return pipeline.Text(pg.OIDArray(xids)) }
	if len(runs) > 0 && runs[0].part.byRange {
		buckets := c.Scope.Only(seq.Map(runs, func(r run) string { return r.bucket })...)
		writers := seq.Distinct(slices.Concat(seq.Map(runs, func(r run) []uint32 { return r.writers })...))
		return []selection{{"t.xmin = ANY ($1::xid[]) AND " + buckets.InRange(runs[0].part.Range, "t"), []pipeline.Arg{writtenBy(writers)}}}
	}
	byLeaf := map[uint32][]located{}
	for _, r := range runs {
		for _, row := range r.rows {
			byLeaf[row.leaf] = append(byLeaf[row.leaf], row)
		}
	}
	for leaf, rows := range byLeaf {
		places, writers, be := make([]byte, 0, 6*len(rows)), make([]uint32, len(rows)), binary.BigEndian
		for i, row := range rows {
			places, writers[i] = be.AppendUint16(be.AppendUint32(places, row.block), row.item), row.xmin
		}
		// The subquery keeps the planner from looking at each place.
		all = append(all, selection{
			"t.ctid = ANY ((SELECT $1::tid[])::tid[]) AND t.tableoid = $2 AND pg_relation_filenode($2) = $3 AND t.xmin = ANY ($4::xid[]) AND " + c.Scope.Filter(runs[0].part.Table, "t"),
			[]pipeline.Arg{pipeline.Packed(pgtype.TIDOID, 6, places), pipeline.Int(int64(leaf)), pipeline.Int(runs[0].listing.files[leaf]), writtenBy(seq.Distinct(writers))},
		})
	}
	return all
}

// askDelete queues the deleting of rows, and collects the values by which followers would name them, and they name owned rows.
func askDelete(tx *pipeline.Tx, t *schema.Table, which selection, links, references map[*schema.ForeignKey][]change.Key) *pipeline.Statement {
	sql := fmt.Sprintf("DELETE FROM %s t WHERE %s", t.From(), which.where)
	var returned []*schema.Column
	owning := shared.Owning(t)
	for _, fk := range t.Followers {
		returned = append(returned, t.Named(fk.ParentColumns)...)
	}
	for _, fk := range owning {
		returned = append(returned, t.Named(fk.Columns)...)
	}
	if returned != nil {
		sql += " RETURNING " + schema.Select("t", returned)
	}
	return tx.Once(sql, which.args...).About(t).Each(func(row pipeline.Row) {
		collect := func(keys []*schema.ForeignKey, into map[*schema.ForeignKey][]change.Key) {
			for _, fk := range keys {
				if value := row[:len(fk.Columns)]; !value.HasNull() {
					into[fk] = append(into[fk], change.RawKey(value))
				}
				row = row[len(fk.Columns):]
			}
		}
		collect(t.Followers, links)
		collect(owning, references)
	})
}
