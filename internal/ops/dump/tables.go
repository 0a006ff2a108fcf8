package dump

import (
	"slices"

	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// tables are those that a dump reads, in the order of the script. One that has both kinds of row is in both lists.
type tables struct {
	shared []*schema.Table // whose shared or home rows the bucket may need
	own    []*schema.Table
}

// chooseTables puts parents before the tables that refer to them, as far as the foreign keys allow.
func chooseTables(layout *schema.Layout) tables {
	var first []*schema.Table
	for _, t := range layout.Moving {
		for _, fk := range keysToShared(t) {
			first = append(first, fk.Parent)
		}
	}
	reached := inOrder(first, func(t *schema.Table) (next []*schema.Table) {
		for _, fk := range slices.Concat(keysToShared(t), t.SharedLinks) {
			next = append(next, fk.Parent)
		}
		for _, link := range t.SharedFollowers {
			next = append(next, link.Child)
		}
		return next
	})
	return tables{shared: parentsFirst(reached), own: parentsFirst(layout.Moving)}
}

// keysToShared lists the foreign keys that can lead to a row which is in no bucket.
func keysToShared(t *schema.Table) []*schema.ForeignKey {
	return seq.Filter(t.References, func(fk *schema.ForeignKey) bool { return fk.Parent.HasShared || fk.Parent.Role == schema.Home })
}

func parentsFirst(some []*schema.Table) []*schema.Table {
	among := seq.Set(some)
	return inOrder(some, func(t *schema.Table) (parents []*schema.Table) {
		for _, fk := range t.References {
			if among[fk.Parent] {
				parents = append(parents, fk.Parent)
			}
		}
		return parents
	})
}

// inOrder lists the tables and all that they lead to, once each. A table comes after those that it leads to, unless they lead back.
func inOrder(first []*schema.Table, next func(*schema.Table) []*schema.Table) (all []*schema.Table) {
	seen := map[*schema.Table]bool{}
	var visit func([]*schema.Table)
	visit = func(some []*schema.Table) {
		for _, t := range some {
			if !seen[t] {
				seen[t] = true
				visit(next(t))
				all = append(all, t)
			}
		}
	}
	visit(first)
	return all
}

func (ts tables) all() []*schema.Table { return slices.Concat(ts.shared, ts.own) }

// leadingOut has one foreign key for each table that is referred to, and of which the dump has no rows.
func (ts tables) leadingOut() (keys []*schema.ForeignKey) {
	known := seq.Set(ts.all())
	for _, t := range ts.all() {
		for _, fk := range t.References {
			if fk.Valid && !known[fk.Parent] {
				keys, known[fk.Parent] = append(keys, fk), true
			}
		}
	}
	return keys
}
