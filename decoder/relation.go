package decoder

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// relation says where a leaf's tuples keep the table's columns. Each partition may have its own order.
type relation struct {
	name             schema.Name
	table            *schema.Table // nil if the leaf does not fit what was discovered
	stored, key      []int
	bucket           int // -1 in a table that follows
	bucketInIdentity bool
}

func describe(m *pglogrepl.RelationMessage, t *schema.Table) *relation {
	r := &relation{name: schema.Name{Schema: m.Namespace, Object: m.RelationName}, bucket: -1}
	if t == nil || slices.ContainsFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return t.Column(c.Name) == nil }) {
		return r
	}
	place := func(c *schema.Column) int {
		return slices.IndexFunc(m.Columns, func(sent *pglogrepl.RelationMessageColumn) bool { return sent.Name == c.Name })
	}
	inIdentity := func(i int) bool { return m.Columns[i].Flags&1 != 0 }
	for _, c := range t.Stored {
		if r.stored = append(r.stored, place(c)); place(c) < 0 {
			return r
		}
	}
	for _, c := range t.Key {
		if r.key = append(r.key, place(c)); place(c) < 0 || !inIdentity(place(c)) {
			return r
		}
	}
	if t.Bucket != nil {
		if r.bucket = place(t.Bucket); r.bucket < 0 {
			return r
		}
		r.bucketInIdentity = inIdentity(r.bucket)
	}
	r.table = t
	return r
}

// side is where one image of a row lies.
type side uint8

const (
	unknown side = iota
	inside
	outside
)

func (r *relation) side(scope schema.Scope, tuple *pglogrepl.TupleData) side {
	if r.bucket < 0 {
		return unknown
	}
	switch value := tuple.Columns[r.bucket]; {
	case value.DataType == pglogrepl.TupleDataTypeText && scope.Holds(string(value.Data)):
		return inside
	case value.DataType == pglogrepl.TupleDataTypeToast:
		return unknown
	}
	return outside
}

// sideBefore is side for an old tuple, which shows NULL for every column outside the identity.
func (r *relation) sideBefore(scope schema.Scope, tuple *pglogrepl.TupleData) side {
	if !r.bucketInIdentity {
		return unknown
	}
	return r.side(scope, tuple)
}

// changes turns one row message into a tombstone for the old key, a change of the new key, or both.
func (r *relation) changes(before, after *pglogrepl.TupleData, was, is side, existed bool) (out [2]change.Change) {
	var oldKey, newKey change.Key
	if after != nil {
		newKey = r.keyOf(after, before)
	}
	if oldKey = newKey; before != nil {
		oldKey = r.keyOf(before, nil)
	}
	rekeyed := after != nil && oldKey != newKey
	if was != outside && (is == outside || rekeyed) {
		out[0] = change.Change{Table: r.table, Key: oldKey, Op: change.Delete}
	}
	if is == outside {
		return out
	}
	c := change.Change{Table: r.table, Key: newKey, Op: change.Update}
	switch {
	case is == unknown && r.bucket >= 0:
		c.Op = change.Reread
		out[1] = c
		return out
	case !existed:
		c.Op = change.Insert
	case rekeyed || was == outside:
		c.Op, c.Replaces = change.Insert, true
	}
	c.Row = make([]change.Value, len(r.stored))
	for i, place := range r.stored {
		c.Row[i] = value(after, before, place)
	}
	out[1] = c
	return out
}

func (r *relation) keyOf(tuple, older *pglogrepl.TupleData) change.Key {
	if len(r.key) == 1 {
		return change.Key(value(tuple, older, r.key[0]).Text)
	}
	parts := make([]string, len(r.key))
	for i, place := range r.key {
		parts[i] = value(tuple, older, place).Text
	}
	return change.KeyOf(parts...)
}

// value takes an unchanged large value from the old tuple, where that has it.
func value(tuple, older *pglogrepl.TupleData, place int) change.Value {
	column := tuple.Columns[place]
	if column.DataType == pglogrepl.TupleDataTypeToast && older != nil && older.Columns[place].DataType == pglogrepl.TupleDataTypeText {
		column = older.Columns[place]
	}
	switch column.DataType {
	case pglogrepl.TupleDataTypeText:
		return change.Value{Kind: change.Text, Text: string(column.Data)}
	case pglogrepl.TupleDataTypeNull:
		return change.Value{Kind: change.Null}
	}
	return change.Value{Kind: change.Unchanged}
}
