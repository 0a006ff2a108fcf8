package schema

import (
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Range is a part of a table by the order of RangeColumns. A nil bound is open.
type Range struct {
	Table          *Table
	After, Through []string
}

// RangeColumns is the key, without the bucket column where that has one value. An index can use a row comparison after an equality, but not across it.
// A keyless table has none, and is one range.
func (t *Table) RangeColumns() []*Column {
	if t.Keyless() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.Key), func(c *Column) bool { return c == t.Bucket && t.By.SingleValue() })
}

// Bounds is the conditions to add to a WHERE for the rows under alias that lie in the range.
func (r Range) Bounds(alias string) (conditions string) {
	columns := r.Table.RangeColumns()
	bound := func(operator string, values []string) {
		if values != nil {
			conditions += fmt.Sprintf(" AND (%s) %s (%s)", Select(alias, columns), operator,
				pg.List(columns, ", ", func(i int, c *Column) string { return pg.Literal(values[i]) + "::" + c.Type }))
		}
	}
	bound(">", r.After)
	bound("<=", r.Through)
	return conditions
}

// Scattered reports whether a range of a bucket's rows costs as much to read as all of them: an index
// finds the bucket, and none has its rows in the order of their keys.
func (t *Table) Scattered() bool {
	if t.Follows != nil || t.Keyless() {
		return true
	}
	if !t.By.SingleValue() { // a whole table is always Walked
		return !t.Walked() && slices.ContainsFunc(t.Leaves(), func(leaf *Table) bool { return leaf.begins([]string{t.Bucket.Name}) })
	}
	ordered := append([]string{t.Bucket.Name}, Names(t.RangeColumns())...)
	return slices.ContainsFunc(t.Leaves(), func(leaf *Table) bool {
		return leaf.begins(ordered[:1]) && !leaf.begins(ordered[:min(2, len(ordered))])
	})
}

// Walked reports whether the key's index is the way to the rows of any number of intervals.
func (t *Table) Walked() bool {
	return t.Follows == nil && !t.Keyless() && t.By.WalksKey(len(t.Key) > 0 && t.Key[0] == t.Bucket)
}

// Indexed reports whether an index begins with the bucket column in every leaf.
func (t *Table) Indexed() bool {
	return t.Bucket != nil && !slices.ContainsFunc(t.Leaves(), func(leaf *Table) bool { return !leaf.begins([]string{t.Bucket.Name}) })
}

// Whole is one range for each table.
func Whole(tables []*Table) []Range {
	return seq.Map(tables, func(t *Table) Range { return Range{Table: t} })
}

// Only is t with the rows of one of its leaves, for reading them.
func (t *Table) Only(leaf *Table) *Table {
	view := *t
	view.Name, view.Kind, view.Partitions = leaf.Name, leaf.Kind, nil
	return &view
}
