package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Condition is true of the rows that have one of the values in a column.
type Condition struct {
	Column string
	Values []string // as a cast to text spells them
}

// follow gives a table its links: all of them, or none.
func (l *Layout) follow(t *Table, written []config.Link) {
	var entries, links, ignored []*ForeignKey
	for _, entry := range written {
		link := l.findLink(t, entry, len(written) == 1 && entry.When == nil)
		if link == nil {
			return
		}
		if entry.Ignore {
			entries, ignored = append(entries, link), append(ignored, link)
			continue
		}
		link.Yields = slices.DeleteFunc(slices.Clone(entries), link.excludes)
		switch i := slices.IndexFunc(link.Yields, link.hiddenBy); {
		case i >= 0 && link.Yields[i].Parent == nil:
			l.refuse("%s both ignores a type and has it follow %s", t, link.Parent).Then("under %s, list each type in one entry", t.Section())
			return
		case i >= 0:
			l.refuse("%s follows both %s and %s by the same columns, and nothing tells their rows apart", t, link.Yields[i].Parent, link.Parent).
				Then(`under %s, give each entry a type of its own, as in when = { record_type = "Post" }`, t.Section())
			return
		}
		if entries = append(entries, link); link.Parent.Role == Shared {
			ignored = append(ignored, link) // its rows are in no bucket
		} else {
			links = append(links, link)
		}
	}
	t.Follows, t.IgnoredTypes = links, ignored
}

// findLink resolves an entry of follows, or records a problem and returns nil. sole says that the entry decides every row.
// Only then is a declared foreign key used as it is, and not copied.
func (l *Layout) findLink(t *Table, entry config.Link, sole bool) *ForeignKey {
	if entry.Ignore {
		return l.ignoredType(t, entry)
	}
	parent := l.find(entry.Table)
	if parent == nil || parent.Role != Moving && parent.Role != Shared || parent.movesByPartition() {
		l.refuse("%s follows %q, which is not a table that moves", t, entry.Table).
			Then("under %s, name a table that has the bucket column, is shared or owned_by, or follows such a one", t.Section())
		return nil
	}
	keys := seq.Filter(t.References, func(fk *ForeignKey) bool { return fk.Parent == parent && fk.Child == t && !fk.Period })
	var link *ForeignKey
	if entry.On == nil {
		link = l.declaredLink(t, parent, keys)
	} else {
		link = l.writtenLink(t, parent, keys, entry.On)
	}
	if link == nil {
		return nil
	}
	if !sole {
		link = new(*link)
	}
	link.Unchecked = !link.Valid
	if !l.setConditions(link, entry) {
		return nil
	}
	if slices.ContainsFunc(slices.Concat(t.Named(link.childColumns()), parent.Named(link.ParentColumns)), isGenerated) {
		l.refuse("%s follows %s through a generated column, which logical decoding leaves out", t, parent).Then("give the table a bucket column")
		return nil
	}
	return link
}

func (l *Layout) declaredLink(t, parent *Table, keys []*ForeignKey) *ForeignKey {
	// With several, any that is never NULL will do. Verify refuses a row whose others lead out of the bucket.
	i := slices.IndexFunc(keys, (*ForeignKey).NeverNull)
	switch {
	case len(keys) == 0:
		l.refuse("%s follows %s, and has no foreign key to it", t, parent).
			Then("under %s, name the columns:\nfollows = { table = %s, on = { ITS_COLUMN = \"id\" } }", t.Section(), config.Quote(parent.ConfigName()))
	case i < 0 && len(keys) > 1:
		l.refuse("%s has %d foreign keys to %s that can all be NULL, so none gives the bucket of every row", t, len(keys), parent).
			Then("make one of them NOT NULL, or choose under %s:\nfollows = { table = %s, on = { %s = %s } }",
				t.Section(), config.Quote(parent.ConfigName()), config.Quote(keys[0].Columns[0]), config.Quote(keys[0].ParentColumns[0]))
	default:
		return keys[max(i, 0)]
	}
	return nil
}

func (l *Layout) writtenLink(t, parent *Table, keys []*ForeignKey, on map[string]string) *ForeignKey {
	link := &ForeignKey{Child: t, Parent: parent}
	for _, name := range slices.Sorted(maps.Keys(on)) {
		ours, theirs := l.ruleColumn(t, t, name), l.ruleColumn(t, parent, on[name])
		if ours == nil || theirs == nil {
			return nil
		}
		link.Columns, link.ParentColumns = append(link.Columns, ours.Name), append(link.ParentColumns, theirs.Name)
	}
	if i := slices.IndexFunc(keys, link.samePairs); i >= 0 {
		return keys[i]
	}
	if ours, theirs := link.convert(); ours != nil {
		l.refuse("%s.%s (%s) cannot be compared with %s.%s (%s)", t, Shown(ours.Name), ours.Type, parent, Shown(theirs.Name), theirs.Type).
			Then("correct on under %s; the types must be the same, or both numbers, or text beside a number, a uuid or text", t.Section())
		return nil
	}
	shown := strings.Join(seq.Map(link.ParentColumns, Shown), ", ")
	if len(seq.Distinct(link.ParentColumns)) < len(link.ParentColumns) {
		l.refuse("%s follows %s by (%s), which names a column twice", t, parent, shown).Then("under %s, list an entry for each of its own columns", t.Section())
		return nil
	}
	if !slices.ContainsFunc(parent.Indexes, func(i Index) bool { return contains(link.ParentColumns, i.Columns) }) {
		l.refuse("%s follows %s by (%s), which is not unique there, so a row could be in two buckets", t, parent, shown).
			Then("under %s, name all the columns of a key of %s; or on every shard: CREATE UNIQUE INDEX CONCURRENTLY ON %[2]s (%s);", t.Section(), parent, shown)
		return nil
	}
	return link
}

// ruleColumn finds a column of owner that t's rule names.
func (l *Layout) ruleColumn(t, owner *Table, name string) *Column {
	c := owner.ColumnLike(name)
	if c == nil {
		l.refuse("%s has no column %s", owner, Shown(name)).Then("correct follows under %s", t.Section())
	}
	return c
}

func (fk *ForeignKey) samePairs(other *ForeignKey) bool {
	for i, name := range fk.Columns {
		if n := slices.Index(other.Columns, name); n < 0 || other.ParentColumns[n] != fk.ParentColumns[i] {
			return false
		}
	}
	return len(fk.Columns) == len(other.Columns)
}

// excludes reports whether no row can meet the conditions of both links.
func (fk *ForeignKey) excludes(other *ForeignKey) bool {
	return slices.ContainsFunc(fk.When, func(ours Condition) bool {
		return slices.ContainsFunc(other.When, func(theirs Condition) bool {
			return ours.Column == theirs.Column && !slices.ContainsFunc(ours.Values, func(v string) bool { return slices.Contains(theirs.Values, v) })
		})
	})
}

// hiddenBy reports whether this link uses all the columns of an earlier one, so that no column tells their rows apart.
func (fk *ForeignKey) hiddenBy(earlier *ForeignKey) bool {
	return contains(fk.childColumns(), earlier.childColumns())
}

func (fk *ForeignKey) childColumns() []string {
	names := slices.Clone(fk.Columns)
	for _, condition := range fk.When {
		names = append(names, condition.Column)
	}
	return names
}

// LinkColumns lists the columns that decide which row a follower's row follows.
func (t *Table) LinkColumns() []*Column {
	return slices.DeleteFunc(slices.Clone(t.Stored), func(c *Column) bool {
		decides := func(fk *ForeignKey) bool { return slices.Contains(fk.childColumns(), c.Name) }
		return !slices.ContainsFunc(t.Follows, func(fk *ForeignKey) bool { return decides(fk) || slices.ContainsFunc(fk.Yields, decides) })
	})
}

// Parents lists the tables that it follows.
func (t *Table) Parents() []*Table {
	return seq.Map(t.Follows, func(fk *ForeignKey) *Table { return fk.Parent })
}

// UncheckedLinks lists the links that no valid foreign key enforces, so that a row can lose its parent.
func (t *Table) UncheckedLinks() []*ForeignKey {
	return seq.Filter(t.Follows, func(link *ForeignKey) bool { return link.Unchecked })
}

// Adopts reports whether a new row of t may find followers that are older than it, since no foreign key has kept them out.
func (t *Table) Adopts() bool {
	return slices.ContainsFunc(t.Followers, func(fk *ForeignKey) bool { return fk.Unchecked })
}

// chosen is the conditions to add for the child's rows, under alias, that this link decides: they are of its type, and no earlier link takes them.
func (fk *ForeignKey) chosen(alias string) string {
	conditions := fk.typed(alias)
	for _, earlier := range fk.Yields {
		conditions += fmt.Sprintf(" AND (%s%s) IS NOT TRUE", earlier.filled(alias), earlier.typed(alias))
	}
	return conditions
}

func (fk *ForeignKey) typed(alias string) (conditions string) {
	for _, c := range fk.When {
		text := alias + "." + pg.Ident(c.Column) + "::text"
		if fk.Parent == nil { // TOML has no NULL, so an entry that ignores rows spells it ""
			text = "coalesce(" + text + ", '')"
		}
		conditions += fmt.Sprintf(" AND %s IN (%s)", text, pg.Literals(c.Values))
	}
	return conditions
}

// FollowsBy is the column that an index of a follower should begin with. That may be the column of types,
// if an index continues from there with the key.
func (t *Table) FollowsBy() string {
	link := t.Follows[0]
	for _, c := range link.When {
		if t.begins([]string{c.Column, link.Columns[0]}) {
			return c.Column
		}
	}
	if i := slices.IndexFunc(link.Columns, func(name string) bool { return t.begins([]string{name}) }); i >= 0 {
		return link.Columns[i]
	}
	return link.Columns[0]
}

// Link is the way from t to a parent that a rule with these columns would give, or nil if they cannot be compared.
func (t *Table) Link(parent *Table, columns, parentColumns []string) *ForeignKey {
	link := &ForeignKey{Child: t, Parent: parent, Columns: columns, ParentColumns: parentColumns}
	if ours, _ := link.convert(); ours != nil {
		return nil
	}
	return link
}
