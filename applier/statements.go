package applier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// places finds columns in a row.
func places(t *schema.Table, columns []*schema.Column) []int {
	out := make([]int, len(columns))
	for i, c := range columns {
		out[i] = slices.Index(t.Stored, c)
	}
	return out
}

// rowArgs are the parameters for schema.Unnest.
func rowArgs(t *schema.Table, columns []*schema.Column, changes []*change.Change) []any {
	args := make([]any, len(columns))
	for i, place := range places(t, columns) {
		values := make([]pgtype.Text, len(changes))
		for n, c := range changes {
			values[n] = pgtype.Text{String: c.Row[place].Text, Valid: c.Row[place].Kind == change.Text}
		}
		args[i] = pgtype.FlatArray[pgtype.Text](values)
	}
	return args
}

// split runs a statement that returns ordinals of its input, and parts the changes it named from the rest.
func (w writer) split(ctx context.Context, sql string, args []any, changes []*change.Change) (named, rest []*change.Change, err error) {
	hit := make([]bool, len(changes))
	var n int64
	rows, _ := w.tx.Query(ctx, sql, args...)
	if _, err := pgx.ForEachRow(rows, []any{&n}, func() error { hit[n-1] = true; return nil }); err != nil {
		return nil, nil, err
	}
	for i, c := range changes {
		if hit[i] {
			named = append(named, c)
		} else {
			rest = append(rest, c)
		}
	}
	return named, rest, nil
}

// byParent parts rows whose parent is in the bucket on the target from the others.
func (w writer) byParent(ctx context.Context, t *schema.Table, changes []*change.Change) (ours, others []*change.Change, err error) {
	if len(changes) == 0 {
		return nil, nil, nil
	}
	columns := t.Named(t.Follows.Columns)
	sql := fmt.Sprintf("SELECT t.%s FROM %s WHERE %s", schema.Ordinal, schema.Unnest("t", columns), w.Scope.Filter(t, "t"))
	return w.split(ctx, sql, rowArgs(t, columns, changes), changes)
}

func insertInto(t *schema.Table) string {
	return fmt.Sprintf("INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
		t.Name.SQL(), schema.Select("", t.Stored), schema.Select("r", t.Stored), schema.Unnest("r", t.Stored))
}

// unless keeps insertInto from rows whose columns are there already.
func unless(t *schema.Table, columns []*schema.Column) string {
	return fmt.Sprintf(" WHERE (SELECT true FROM %s x WHERE %s LIMIT 1) IS NULL", t.From(), schema.Equal("x", "r", columns))
}

// insertNew reports whether every key was free. One that is not was read ahead of the stream, or is another bucket's.
func (w writer) insertNew(ctx context.Context, t *schema.Table, changes []*change.Change) (bool, error) {
	if len(changes) == 0 {
		return true, nil
	}
	tag, err := w.tx.Exec(ctx, insertInto(t)+unless(t, t.Key), rowArgs(t, t.Stored, changes)...)
	return tag.RowsAffected() == int64(len(changes)), err
}

// update returns the changes that found no row which they may change.
func (w writer) update(ctx context.Context, t *schema.Table, changes []*change.Change) (missed []*change.Change, err error) {
	// Neighbouring keys share pages. But the stream's order is the likeliest to pass a second unique index.
	if len(t.Indexes) == 1 {
		slices.SortFunc(changes, func(a, b *change.Change) int {
			return cmp.Or(cmp.Compare(len(a.Key), len(b.Key)), cmp.Compare(a.Key, b.Key)) // numbers in their order
		})
	}
	// One statement for each set of columns that was sent.
	groups := map[string][]*change.Change{}
	for _, c := range changes {
		var mask []byte
		if !c.Whole() {
			for _, value := range c.Row {
				mask = append(mask, min(byte(value.Kind), 1))
			}
		}
		groups[string(mask)] = append(groups[string(mask)], c)
	}
	for _, group := range groups {
		var sent []*schema.Column
		for i, c := range t.Stored {
			if group[0].Row[i].Kind != change.Unchanged {
				sent = append(sent, c)
			}
		}
		_, rest, err := w.split(ctx, w.updateSQL(t, sent), rowArgs(t, sent, group), group)
		if err != nil {
			return nil, err
		}
		missed = append(missed, rest...)
	}
	return missed, nil
}

func (w writer) updateSQL(t *schema.Table, sent []*schema.Column) string {
	var set []string
	where := []string{schema.Equal("t", "r", t.Key), w.Scope.Filter(t, "t")}
	for _, c := range sent {
		if slices.Contains(t.Key, c) {
			continue
		}
		name := pg.Ident(c.Name)
		if !c.Always {
			set = append(set, name+" = r."+name)
		}
		// An identity cannot be SET, and a new value under a follower's key needs the followers seen to.
		if c.Always || slices.ContainsFunc(t.Followers, func(fk *schema.ForeignKey) bool { return slices.Contains(fk.ParentColumns, c.Name) }) {
			where = append(where, opaque(fmt.Sprintf("t.%[1]s IS DISTINCT FROM r.%[1]s", name)))
		}
		if c == t.Version {
			where = append(where, opaque(fmt.Sprintf("r.%[1]s < t.%[1]s", name)))
		}
	}
	rows, conditions := schema.Unnest("r", sent), strings.Join(where, " AND ")
	if len(set) == 0 {
		return fmt.Sprintf("SELECT r.%s FROM %s t, %s WHERE %s", schema.Ordinal, t.From(), rows, conditions)
	}
	return fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s RETURNING r.%s", t.From(), strings.Join(set, ", "), rows, conditions, schema.Ordinal)
}

// opaque is true unless the condition is.
func opaque(condition string) string { return "(" + condition + ") IS NOT TRUE" }

// remove deletes those of the keys that are in the bucket.
func (w writer) remove(ctx context.Context, t *schema.Table, keys []change.Key) ([]written, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	sql := fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s AND %s",
		t.From(), schema.Unnest("k", t.Key), schema.Equal("t", "k", t.Key), w.Scope.Filter(t, "t"))
	removed, err := w.returning(ctx, t, sql, change.KeyArgs(keys, len(t.Key)))
	w.Touched(t, keysWritten(removed), true)
	return removed, err
}
