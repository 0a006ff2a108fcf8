package schema

import (
	"fmt"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// On joins a child to its parent, or under a PERIOD to each that overlaps it.
func (fk *ForeignKey) On(child, parent string) string {
	return pg.List(fk.Columns, " AND ", func(i int, _ string) string {
		operator := "="
		if fk.Period && i == len(fk.Columns)-1 {
			operator = "&&"
		}
		return fmt.Sprintf("%s.%s %s %s", parent, pg.Ident(fk.ParentColumns[i]), operator, fk.value(child, i))
	}) + fk.chosen(child)
}

// Refers is true of the child's rows, under alias, that need a parent.
func (fk *ForeignKey) Refers(alias string) string { return fk.filled(alias) + fk.chosen(alias) }

func (fk *ForeignKey) filled(alias string) string {
	if len(fk.Columns) == 0 { // an entry that ignores rows
		return "true"
	}
	return pg.List(fk.Columns, " AND ", func(_ int, name string) string { return alias + "." + pg.Ident(name) + " IS NOT NULL" })
}

// Dangles is true of the child's rows, under alias, that break the key. A period must be covered whole, by any number of parents.
func (fk *ForeignKey) Dangles(alias string) string {
	return fk.Refers(alias) + " AND " + fk.Unmatched(alias, alias+"p", "")
}

// Unmatched is true of the child's rows, under alias, that have no parent among the rows under the alias parent.
// conditions narrows those, and begins with AND unless it is empty.
func (fk *ForeignKey) Unmatched(alias, parent, conditions string) string {
	parents := fmt.Sprintf("FROM %s %s WHERE %s%s", fk.Parent.From(), parent, fk.On(alias, parent), conditions)
	if !fk.Period {
		return "NOT EXISTS (SELECT " + parents + ")"
	}
	last := len(fk.Columns) - 1
	covered := fmt.Sprintf("(SELECT range_agg(%s.%s) %s)", parent, pg.Ident(fk.ParentColumns[last]), parents)
	return fmt.Sprintf("(%s.%s <@ %s) IS NOT TRUE", alias, pg.Ident(fk.Columns[last]), covered)
}

// Fragile reports whether any change to a parent can make an untouched child dangle on the target. By other keys,
// that takes a parent that leaves the bucket. Here the source lets a parent go, or lets another bucket's cover for it.
func (fk *ForeignKey) Fragile() bool { return fk.Valid && (fk.Period || fk.TargetOnly) }
