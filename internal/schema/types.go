package schema

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// setConditions gives a link the when of its entry, or records a problem and returns false.
func (l *Layout) setConditions(link *ForeignKey, entry config.Link) bool {
	for _, name := range slices.Sorted(maps.Keys(entry.When)) {
		c := l.ruleColumn(link.Child, link.Child, name)
		if c == nil {
			return false
		}
		link.When = append(link.When, Condition{c.Name, entry.When[name]})
	}
	return true
}

// ignoredType makes a link without a parent of an entry with ignore = true, or records a problem and returns nil.
func (l *Layout) ignoredType(t *Table, entry config.Link) *ForeignKey {
	link := &ForeignKey{Child: t}
	if !l.setConditions(link, entry) {
		return nil
	}
	if slices.ContainsFunc(t.Named(link.childColumns()), isGenerated) {
		l.refuse("%s ignores rows by a generated column, which logical decoding leaves out", t).Then("under %s, name a stored column in when", t.Section())
		return nil
	}
	return link
}

// TypeColumns lists the columns that the entries of a follower name in when. It is nil if every row is of a listed type.
func (t *Table) TypeColumns() []*Column {
	if t.Follows == nil || slices.ContainsFunc(t.Follows, func(fk *ForeignKey) bool { return fk.When == nil }) {
		return nil
	}
	var names []string
	for _, entry := range slices.Concat(t.Follows, t.IgnoredTypes) {
		for _, condition := range entry.When {
			names = append(names, condition.Column)
		}
	}
	return t.Named(seq.Distinct(names))
}

// Unlisted is true of the rows under alias that are of a type which no entry lists. It reads only the TypeColumns.
func (t *Table) Unlisted(alias string) string {
	return pg.List(slices.Concat(t.Follows, t.IgnoredTypes), " AND ", func(_ int, fk *ForeignKey) string {
		return "(true" + fk.typed(alias) + ") IS NOT TRUE"
	})
}

// Typed is true of the rows under alias that have a type or name a parent. The others refer to nothing, and so are in no bucket.
func (t *Table) Typed(alias string) string {
	var either []string
	for _, c := range t.TypeColumns() {
		either = append(either, c.of(alias)+" IS NOT NULL")
	}
	for _, fk := range t.Follows {
		either = append(either, fk.filled(alias))
	}
	return "(" + strings.Join(either, " OR ") + ")"
}

// Undecided is true of a follower's rows, under alias, that no entry takes: they follow nothing, and are not ignored either.
func (t *Table) Undecided(alias string) string {
	return pg.List(slices.Concat(t.Follows, t.IgnoredTypes), " AND ", func(_ int, fk *ForeignKey) string {
		return "(" + fk.filled(alias) + fk.typed(alias) + ") IS NOT TRUE"
	})
}

// Descends reports whether t is ancestor, or follows it at any depth.
func (t *Table) Descends(ancestor *Table) bool {
	return t == ancestor || t.Depth > 0 && slices.ContainsFunc(t.Parents(), func(parent *Table) bool { return parent.Descends(ancestor) })
}

// AnyUnlisted is the query whether the table has a row of a type that is not listed. Where an index begins
// with the type, it reads one entry for each type. Otherwise it reads the table.
func (t *Table) AnyUnlisted() string {
	columns := t.TypeColumns()
	c, rows := columns[0], fmt.Sprintf("SELECT FROM %s t WHERE %s AND %s", t.From(), t.Unlisted("t"), t.Typed("t"))
	if kind := c.BucketKind(); len(columns) > 1 || kind != keyspace.Text && kind != keyspace.Integer || !t.begins([]string{c.Name}) {
		return "SELECT EXISTS (" + rows + ")"
	}
	return strings.NewReplacer("{table}", t.From(), "{type}", pg.Ident(c.Name), "{unlisted}", t.Unlisted("t"), "{rows}", rows).Replace(`
		WITH RECURSIVE types AS (
		  (SELECT {type} FROM {table} ORDER BY 1 LIMIT 1)
		  UNION ALL
		  SELECT next.* FROM types, LATERAL (SELECT t.{type} FROM {table} t WHERE t.{type} > types.{type} ORDER BY 1 LIMIT 1) next)
		SELECT EXISTS (SELECT FROM types t WHERE t.{type} IS NOT NULL AND {unlisted}) OR EXISTS ({rows} AND t.{type} IS NULL)`)
}

// IsUnlisted is Unlisted and Typed for a row of the stream. value gives a column as the server prints it, or nil for NULL.
func (t *Table) IsUnlisted(value func(*Column) *string) bool {
	listed := func(entry *ForeignKey) bool {
		return !slices.ContainsFunc(entry.When, func(condition Condition) bool {
			c := t.Column(condition.Column)
			printed := value(c)
			if printed == nil {
				return entry.Parent != nil || !slices.Contains(condition.Values, "")
			}
			return !slices.Contains(condition.Values, c.asText(*printed))
		})
	}
	isNull := func(c *Column) bool { return value(c) == nil }
	filled := func(link *ForeignKey) bool { return !slices.ContainsFunc(t.Named(link.Columns), isNull) }
	return !slices.ContainsFunc(t.Follows, listed) && !slices.ContainsFunc(t.IgnoredTypes, listed) &&
		(slices.ContainsFunc(t.Follows, filled) || slices.ContainsFunc(t.TypeColumns(), func(c *Column) bool { return !isNull(c) }))
}

// asText is the cast to text of a value that the server has printed.
func (c *Column) asText(printed string) string {
	switch c.Base {
	case "boolean":
		return strconv.FormatBool(printed == "t")
	case "character":
		return strings.TrimRight(printed, " ")
	}
	return printed
}
