package schema

import (
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// A shared row is in no bucket, and a move copies it all the same. It is a row of a table that is shared or owned_by, a row without a
// bucket under where_null, or a row that follows a shared row. Such rows are named through views: a view is a table of the role Shared,
// whose Key is the columns by which the rows are asked for.

// Sharing is what a table has to do with shared rows.
type Sharing struct {
	HasShared bool // some of its rows may be shared, or all
	Lookup    bool // its shared rows are copied whether or not the bucket refers to them
	OwnedBy   bool // that is its rule
	// Owned is set if it is OwnedBy, or has rows that follow such a table's. Those are kept current, and go with the last row that refers to them.
	Owned bool
	// SharedLinks lead from its shared rows to those that they follow, and SharedFollowers are the links that lead to its own.
	SharedLinks, SharedFollowers []*ForeignKey
	// ByKey is the view by RowKey, in a paired table that is a Lookup or OwnedBy.
	ByKey *Table

	// Only a view has these.
	Of *Table
	// Via is set if the view's keys are those of a parent, and name the rows that follow it by this link.
	Via *ForeignKey
}

// anyKey is the key of a view in which any value selects all the shared rows of a table.
// It has the name of a system column, so no table has a column of that name.
var anyKey = &Column{Name: "cmin", Type: "text"}

// shareFollowers gives the role Shared to the tables that follow only shared tables, at any depth.
func (l *Layout) shareFollowers(rules map[*Table]config.Rule) {
	leadsElsewhere := func(link config.Link) bool {
		parent := l.find(link.Table)
		return !link.Ignore && (parent == nil || parent.Role != Shared)
	}
	for changed := true; changed; {
		changed = false
		for _, t := range l.tables {
			if links := rules[t].Follows; links != nil && t.Role == Moving && !slices.ContainsFunc(links, leadsElsewhere) {
				t.Role, changed = Shared, true
			}
		}
	}
}

// spreadSharing passes HasShared and Owned on from parents to the tables that follow them.
func (l *Layout) spreadSharing() {
	var share func(t *Table, owned bool)
	share = func(t *Table, owned bool) {
		if t.HasShared && (t.Owned || !owned) {
			return
		}
		t.HasShared, t.Owned = true, owned
		for _, child := range slices.Concat(l.Moving, l.Shared) {
			for _, link := range child.links() {
				if link.Parent != t {
					continue
				}
				if !slices.Contains(child.SharedLinks, link) {
					child.SharedLinks, t.SharedFollowers = append(child.SharedLinks, link), append(t.SharedFollowers, link)
				}
				share(child, owned)
			}
		}
	}
	for _, t := range slices.Concat(l.Moving, l.Shared) {
		if t.Role == Shared || t.SharesNulls {
			share(t, t.OwnedBy)
		}
	}
	for _, t := range l.Shared {
		if l.current = t; t.Owned { // the stream must show its changes
			l.checkStream(t)
		}
	}
}

// links lists every entry of follows that has a parent.
func (t *Table) links() []*ForeignKey {
	return slices.DeleteFunc(slices.Concat(t.Follows, t.IgnoredTypes), func(link *ForeignKey) bool { return link.Parent == nil })
}

// checkOwners refuses an owned_by that could not tell which rows a bucket owns.
func (l *Layout) checkOwners(t *Table, owners []string) {
	if len(owners) > 0 && (t.candidateKey() == nil || t.movesByPartition()) {
		l.refuse("%s is owned by other rows, and has no primary key", t).Then("on every shard: ALTER TABLE %s ADD PRIMARY KEY (...);", t)
		return
	}
	for _, name := range owners {
		switch owner := l.find(name); {
		case owner == nil || owner.Role != Moving && !owner.Owned:
			l.refuse("%s is owned by %q, which is not a table that moves", t, name).
				Then("under %s, name a table that has the bucket column or follows one that has", t.Section())
		case !slices.ContainsFunc(owner.References, func(fk *ForeignKey) bool { return fk.Parent == t && !fk.Period }):
			l.refuse("%s is owned by %s, which has no foreign key to it", t, owner).
				Then("on every shard: ALTER TABLE %s ADD FOREIGN KEY (ITS_COLUMN) REFERENCES %s NOT VALID;", owner, t)
		}
	}
}

// Streamed lists the tables whose changes on the source a move reads.
func (l *Layout) Streamed() []*Table {
	return slices.Concat(l.Moving, seq.Filter(l.Shared, func(t *Table) bool { return t.Owned && l.Carries(t) }))
}

// Carries reports whether rows of a paired table can be written to the target.
func (l *Layout) Carries(t *Table) bool {
	return t.OnTarget != nil && !l.HasProblem(t) && (t.Role != Moving || slices.Contains(l.Moving, t))
}

// makeViews is the last step of Pair.
func (l *Layout) makeViews() {
	for _, t := range slices.Concat(l.Moving, l.Shared) {
		for _, fk := range t.References {
			if (fk.Parent.Role == Shared || fk.Parent.SharesNulls) && !fk.Period && !slices.Contains(t.Follows, fk) {
				fk.Shared = l.viewBy(fk.Parent, fk.Parent.Named(fk.ParentColumns))
			}
		}
		for n, link := range t.SharedLinks {
			key := link.Parent.Named(link.ParentColumns)
			link.ParentRows, link.ChildRows = l.viewBy(link.Parent, key), l.view(t, fmt.Sprintf("%s link %d of %s", t.ID(), n, link.Parent.ID()), key)
			link.ChildRows.Via = link
		}
		if key := t.RowKey(); key != nil && (t.Lookup || t.OwnedBy) {
			t.ByKey = l.viewBy(t, key)
		} else if t.Lookup {
			t.ByKey = l.viewBy(t, []*Column{anyKey})
		}
	}
}

// viewBy returns the one view of a table by these columns, or nil if the table lacks one of them, which is a problem of its own.
func (l *Layout) viewBy(t *Table, key []*Column) *Table {
	if slices.Contains(key, nil) {
		return nil
	}
	return l.view(t, t.ID()+" ("+Select("", key)+")", key)
}

func (l *Layout) view(t *Table, id string, key []*Column) *Table {
	if l.byID[id] == nil {
		view := *t
		view.id, view.Key, view.Version, view.References, view.Deferrables = id, key, nil, nil, nil
		view.Role, view.Of = Shared, t
		l.byID[id] = &view
	}
	return l.byID[id]
}

// RowKey is the columns that tell a table's rows apart, or nil.
func (t *Table) RowKey() []*Column {
	if index := t.candidateKey(); index != nil {
		return t.Named(index.Columns)
	}
	return nil
}

// Unique reports whether a key of a view names one row at most.
func (t *Table) Unique() bool { return t.Via == nil && t.Key[0] != anyKey }

// Match is true of the rows under the alias t that have the key under the alias k.
func (t *Table) Match() string {
	switch {
	case t.Via != nil:
		return t.Via.On("t", "k")
	case slices.Contains(t.Key, anyKey):
		return t.Common("t")
	}
	return Equal("t", "k", t.Key)
}

// Common is true of the rows under alias that are shared, in a table that has any.
func (t *Table) Common(alias string) string {
	switch parent := alias + "s"; {
	case t.Of != nil:
		return t.Of.Common(alias)
	case t.SharesNulls:
		return t.Bucket.of(alias) + " IS NULL"
	case t.Follows != nil && t.SharedLinks != nil:
		return "(" + pg.List(t.SharedLinks, " OR ", func(_ int, link *ForeignKey) string {
			return fmt.Sprintf("EXISTS (SELECT FROM %s %s WHERE %s AND %s)", link.Parent.From(), parent, link.On(alias, parent), link.Parent.Common(parent))
		}) + ")"
	}
	return "true"
}

// Holders lists the foreign keys whose rows would dangle if a shared row of t were deleted together with its followers.
func (t *Table) Holders() []*ForeignKey {
	return slices.DeleteFunc(slices.Clone(t.ReferencedBy), func(fk *ForeignKey) bool { return slices.ContainsFunc(t.SharedFollowers, fk.Declares) })
}

// Declares reports whether a link, which may be nil, is this foreign key.
func (fk *ForeignKey) Declares(link *ForeignKey) bool {
	return link != nil && link.Child == fk.Child && link.Parent == fk.Parent && fk.samePairs(link)
}

// HasOwned reports whether any table is owned_by.
func (l *Layout) HasOwned() bool {
	return slices.ContainsFunc(l.Shared, func(t *Table) bool { return t.OwnedBy })
}
