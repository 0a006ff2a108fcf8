package schema

import (
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Pair prepares the layout of a move's source for its target. It adds a problem for each difference that
// could change a value, and takes on the target's constraints, which the copied rows must meet.
func (l *Layout) Pair(target *Layout, sourceName, targetName string) {
	for _, t := range slices.Concat(l.Moving, l.Shared) {
		theirs := target.Table(t.ID())
		if l.createsTables && t.WholeIn != "" {
			theirs = t.twin()
		}
		l.current, t.OnTarget = t, theirs
		switch {
		case theirs != nil:
		case t.IsPartition && t.Role == Shared:
			continue
		case t.IsPartition && t.Bucket != nil && len(t.ReferencedBy)+len(t.Followers) == 0:
			l.SourceOnly = append(l.SourceOnly, t)
			continue
		default:
			l.Blame(t, Missing(t, sourceName, targetName))
			continue
		}
		before := len(l.Problems)
		l.compareColumns(t, theirs, sourceName, targetName)
		if len(l.Problems) > before {
			continue
		}
		key := Names(t.Key)
		switch {
		case t.Partitioned() != theirs.Partitioned():
			l.refuse("%s is partitioned on only one of %s and %s", t, sourceName, targetName).Then("give it the same definition on both")
		case t.Role == Moving && len(key) > 0 && !t.Keyless() && !slices.ContainsFunc(theirs.Indexes, func(i Index) bool {
			return i.Immediate && len(i.Columns) == len(key) && contains(i.Columns, key)
		}):
			l.refuse("%s lacks its key on %s", t, targetName).
				Then("on %s: CREATE UNIQUE INDEX CONCURRENTLY ON %s (%s);", targetName, t, strings.Join(seq.Map(key, Shown), ", "))
		case slices.ContainsFunc(theirs.Leaves(), func(leaf *Table) bool { return leaf.Unlogged }) &&
			!slices.ContainsFunc(t.Leaves(), func(leaf *Table) bool { return leaf.Unlogged }):
			l.refuse("%s is unlogged on %s, where a crash would empty it", t, targetName).Then("on %s: ALTER TABLE %s SET LOGGED;", targetName, t)
		}
		t.Unordered = !t.Keyless() && slices.ContainsFunc(t.Key, func(c *Column) bool { return c.HoldsNames || c.Collation != theirs.Column(c.Name).Collation })
		for _, c := range t.Columns {
			c.Local = c.Base == "tsvector" && isGenerated(c) && c.Expression == theirs.Column(c.Name).Expression
		}
		l.adoptConstraints(t, theirs, target)
		l.pairSequences(t, theirs)
	}
	l.current = nil
	l.pairUnowned(target, sourceName, targetName)
	l.pairOwnSequences(target)
	l.Moving = slices.DeleteFunc(l.Moving, func(t *Table) bool { return slices.Contains(l.SourceOnly, t) })
	l.makeViews()
}

// Missing is the problem of a table that only the source has.
func Missing(t *Table, sourceName, targetName string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "table %s is missing on %s", t, targetName).
		Then("create it there as it is on %s, or run: bucketshift init --copy-schema", sourceName)
}

// Unwatchable says why the changes to a paired table cannot be published on the target, or returns nil.
func (t *Table) Unwatchable(targetName string) *refusal.Refusal {
	for _, leaf := range t.OnTarget.Leaves() {
		if t.Keyless() && leaf.Identity != "f" {
			return refusal.New(refusal.Refused, "the changes to %s on %s cannot be followed, since it has no replica identity there", leaf, targetName).
				Then("on %s: %s", targetName, fullIdentity(leaf))
		}
		if leaf.Kind == "f" || leaf.Unlogged || !leaf.identifies(Names(t.Key)) || leaf.fullAndVirtual() {
			return refusal.New(refusal.Refused, "the changes to %s on %s cannot be followed, since its replica identity there lacks its key", leaf, targetName).
				Then("on %s, give it the key and the REPLICA IDENTITY that the source has", targetName)
		}
	}
	return nil
}

func (l *Layout) compareColumns(t, theirs *Table, sourceName, targetName string) {
	differ := func(c *Column, format string, args ...any) problem {
		return l.refuse("column %s of %s "+format, append([]any{Shown(c.Name), t}, args...)...)
	}
	for _, c := range t.Columns {
		switch other := theirs.Column(c.Name); {
		case other == nil:
			differ(c, "is missing on %s", targetName).Then("on %s: ALTER TABLE %s ADD COLUMN %s %s;", targetName, t, Shown(c.Name), c.Type)
		case other.Type != c.Type:
			differ(c, "is %s on %s and %s on %s", c.Type, sourceName, other.Type, targetName).
				Then("on %s: ALTER TABLE %s ALTER COLUMN %s TYPE %s;", targetName, t, Shown(c.Name), c.Type)
		case other.Shape != c.Shape:
			differ(c, "has type %s on %s and %s on %s", c.Shape, sourceName, other.Shape, targetName).Then("define the type alike on both")
		case isGenerated(other) != isGenerated(c):
			differ(c, "is generated on only one of %s and %s", sourceName, targetName).Then("define the column alike on both")
		}
	}
	for _, c := range theirs.Columns {
		if t.Column(c.Name) == nil {
			differ(c, "is missing on %s", sourceName).Then("on %s: ALTER TABLE %s ADD COLUMN %s %s;", sourceName, t, Shown(c.Name), c.Type)
		}
	}
}

func (l *Layout) adoptConstraints(t, theirs *Table, target *Layout) {
	t.Deferrables = theirs.Deferrables
	for _, d := range t.Deferrables {
		if d.Partial || slices.Contains(d.Columns, "") {
			l.refuse("constraint %s of %s is deferrable and has an expression or a predicate, so a move cannot check it", Shown(d.Name), t).
				Then("create it again as NOT DEFERRABLE on the target")
		}
	}
	// A key that only the source has is kept where the target has its tables: the application relies on it all the same.
	t.References = slices.DeleteFunc(t.References, func(fk *ForeignKey) bool {
		return fk.Child != t || target.Table(fk.Parent.ID()) == nil
	})
	for _, fk := range theirs.References {
		adopted := *fk
		if fk.Child == theirs {
			adopted.Child = t
		}
		if ours := l.Table(fk.Parent.ID()); ours != nil {
			adopted.Parent = ours
		}
		if i := slices.IndexFunc(t.References, func(known *ForeignKey) bool {
			return known.Child == adopted.Child && known.Parent == adopted.Parent &&
				slices.Equal(known.Columns, fk.Columns) && slices.Equal(known.ParentColumns, fk.ParentColumns)
		}); i >= 0 {
			t.References[i].Valid = fk.Valid
		} else {
			adopted.TargetOnly = true
			t.References = append(t.References, &adopted)
		}
	}
}
