package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// wanted is rows of a foreign key's parent, by the values that refer to them.
type wanted struct {
	fk     *schema.ForeignKey
	values []change.Key
}

// Fetch copies rows of a shared table that the target lacks, with the shared rows that they refer to in turn.
// It never changes a row that is there. If the rows cannot all be written, none is, and obstacle says why.
func (a *Applier) Fetch(ctx context.Context, fk *schema.ForeignKey, values []change.Key) (copied int64, obstacle string, err error) {
	err = a.write(ctx, func(w writer) error {
		for queue := []wanted{{fk, values}}; len(queue) > 0; queue = queue[1:] {
			more, err := w.fetch(ctx, queue[0], &copied)
			if err != nil {
				return err
			}
			queue = append(queue, more...)
		}
		return nil
	})
	if r, ok := errors.AsType[*refusal.Refusal](err); ok && r.Status == refusal.Refused {
		return 0, r.Problem, nil
	}
	return copied, "", err
}

func (w writer) fetch(ctx context.Context, want wanted, copied *int64) (more []wanted, err error) {
	t := want.fk.Parent
	columns := t.Named(want.fk.ParentColumns)
	sql := fmt.Sprintf("SELECT DISTINCT %s FROM %s%s", schema.Select("r", columns), schema.Unnest("r", columns), unless(t, columns))
	missing, err := change.CollectKeys(ctx, w.tx, sql, change.KeyArgs(want.values, len(columns)))
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	if t.Role != schema.Shared {
		return nil, refusal.New(refusal.Refused, "a shared row of %s refers to %s of %s, which the target lacks",
			want.fk.Child, missing[0].ShowAs(want.fk.ParentColumns), t)
	}
	err = w.readRows(ctx, t, schema.Among(columns), change.KeyArgs(missing, len(columns)), func(rows []*change.Change, _ int64) error {
		_, err := w.tx.Exec(ctx, insertInto(t), rowArgs(t, t.Stored, rows)...)
		if pg.Clash(err) {
			return clashRefusal(t, err)
		}
		*copied += int64(len(rows))
		for _, fk := range t.References {
			if values := referred(t, fk, rows); len(values) > 0 {
				more = append(more, wanted{fk, values})
			}
		}
		return err
	})
	return more, err
}

func referred(t *schema.Table, fk *schema.ForeignKey, rows []*change.Change) (values []change.Key) {
	at := places(t, t.Named(fk.Columns))
	if fk.Period || slices.Contains(at, -1) {
		return nil
	}
	for _, row := range rows {
		if !slices.ContainsFunc(at, func(i int) bool { return row.Row[i].Kind != change.Text }) {
			values = append(values, change.Key(pg.List(at, "\x00", func(_, i int) string { return row.Row[i].Text })))
		}
	}
	return values
}
