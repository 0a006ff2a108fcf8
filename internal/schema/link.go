package schema

import (
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
)

// link turns OIDs into pointers, and folds partitions into their root.
func (l *Layout) link(all []*Table) {
	byOID := map[uint32]*Table{}
	for _, t := range all {
		t.id, t.Family = t.Name.SQL(), t
		byOID[t.OID], l.byID[t.id] = t, t
		t.Stored = slices.DeleteFunc(slices.Clone(t.Columns), isGenerated)
	}
	for _, t := range all {
		if t.IsPartition && len(t.Inherits) > 0 {
			t.up = byOID[t.Inherits[0]]
		}
	}
	splitWideTables(all, byOID, l.rules)
	// A partitioned table without a key of its own cannot stand for its partitions, which may each have one.
	var root func(t *Table) *Table
	root = func(t *Table) *Table {
		if t.up != nil && !root(t.up).movesByPartition() {
			return root(t.up)
		}
		return t
	}
	for _, t := range all {
		if top := root(t); top != t {
			top.Partitions = append(top.Partitions, t)
		} else {
			l.tables = append(l.tables, t)
		}
		t.References = slices.DeleteFunc(t.References, func(fk *ForeignKey) bool { return byOID[fk.ParentOID] == nil })
		for _, fk := range t.References {
			fk.Child, fk.Parent = t, root(byOID[fk.ParentOID])
		}
	}
	// A partition's own foreign keys stay on it; those it inherits from a root that stands for no rows are copied down.
	for _, t := range l.tables {
		for up := t.up; up != nil; up = up.up {
			for _, c := range t.Columns { // an identity's sequence belongs to the root alone
				if len(c.Sequences) == 0 {
					c.Sequences = up.Column(c.Name).Sequences
				}
			}
			for _, fk := range up.References {
				if fk.Child == up && !t.Partitioned() {
					inherited := *fk
					inherited.Child = t
					t.References = append(t.References, &inherited)
				}
			}
		}
	}
	for _, t := range l.tables {
		if t.movesByPartition() {
			continue
		}
		for _, part := range t.Partitions {
			t.References = append(t.References, part.References...)
		}
		for _, fk := range t.References {
			fk.Parent.ReferencedBy = append(fk.Parent.ReferencedBy, fk)
		}
	}
}

// Root returns the table that the application knows t by: itself, unless it is a partition.
func (t *Table) Root() *Table {
	for t.up != nil {
		t = t.up
	}
	return t
}

// movesByPartition reports whether t is partitioned and its partitions move as tables of their own.
func (t *Table) movesByPartition() bool {
	return t.Partitioned() && (t.apart || t.candidateKey() == nil)
}

// splitWideTables has a partitioned table move partition by partition, if a statement on all of it would take more than MaxLocks.
// That is impossible if foreign keys refer to it, or if it follows another table.
func splitWideTables(all []*Table, byOID map[uint32]*Table, rules config.Tables) {
	parts, referred := map[*Table][]*Table{}, map[*Table]bool{}
	for _, t := range all {
		if root := t.Root(); root != t {
			parts[root] = append(parts[root], t)
		}
		for _, fk := range t.References {
			if parent := byOID[fk.ParentOID]; parent != nil {
				referred[parent.Root()] = true
			}
		}
	}
	roots, follows := indexNames(slices.Collect(maps.Keys(parts))), map[*Table]bool{}
	for name, rule := range rules.Rules {
		for _, root := range roots.inAnyCase(name) {
			follows[root] = follows[root] || rule.Follows != nil
		}
	}
	for root, partitions := range parts {
		whole := Table{Orders: root.Orders, Partitions: partitions}
		if whole.Locks() <= MaxLocks || root.candidateKey() == nil || referred[root] || follows[root] {
			continue
		}
		root.apart, root.Partitions = true, partitions
		for _, part := range partitions {
			part.apart, part.Family = true, root
		}
	}
}
