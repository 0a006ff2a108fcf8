package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// placeFollowers always takes the surest step that is left, since each follower may be the parent of others.
func (s *survey) placeFollowers(ctx context.Context) {
	steps := []func(*schema.Table) bool{
		s.byForeignKey,
		func(t *schema.Table) bool { return s.byName(ctx, t) },
		func(t *schema.Table) bool { return s.byType(ctx, t, true) },
		func(t *schema.Table) bool { return s.byOptionalLinks(ctx, t) },
		func(t *schema.Table) bool { return s.byType(ctx, t, false) },
	}
	for i := 0; i < len(steps); {
		placed := false
		for _, t := range s.tables {
			placed = !s.placed(t) && !s.ofPeople(t) && steps[i](t) || placed
		}
		i++
		if placed {
			i = 0
		}
	}
}

func (s *survey) follow(t *schema.Table, guess bool, why string, links ...*schema.ForeignKey) bool {
	s.rules[t] = rule{schema.Moving, followsLine(t, links), guess, why}
	delete(s.decisions, t)
	return true
}

func followsLine(t *schema.Table, links []*schema.ForeignKey) string {
	entries := pg.List(links, ",\n           ", func(_ int, link *schema.ForeignKey) string { return entry(t, link, len(links) == 1) })
	if len(links) > 1 {
		entries = "[" + entries + "]"
	}
	return "follows = " + entries
}

// entry is a link as the configuration has it. The parent's name is enough for a table's only foreign key to it.
func entry(t *schema.Table, link *schema.ForeignKey, alone bool) string {
	keys := slices.DeleteFunc(slices.Clone(t.References), func(fk *schema.ForeignKey) bool { return fk.Parent != link.Parent })
	if alone && len(keys) == 1 && keys[0] == link {
		return config.Quote(link.Parent.ConfigName())
	}
	text := ignoreLine
	if link.Parent != nil {
		text = fmt.Sprintf("table = %s, on = { %s }", config.Quote(link.Parent.ConfigName()),
			pg.List(link.Columns, ", ", func(i int, name string) string { return key(name) + " = " + config.Quote(link.ParentColumns[i]) }))
	}
	if link.When != nil {
		text += ", when = { " + pg.List(link.When, ", ", func(_ int, c schema.Condition) string { return key(c.Column) + " = " + values(c.Values) }) + " }"
	}
	return "{ " + text + " }"
}

// values writes one text as it is, and several as a list.
func values(texts []string) string {
	list := strings.Join(seq.Map(texts, config.Quote), ", ")
	if len(texts) > 1 {
		return "[" + list + "]"
	}
	return list
}

// declared lists the table's foreign keys to other tables that move.
func (s *survey) declared(t *schema.Table) []*schema.ForeignKey {
	return slices.DeleteFunc(slices.Clone(t.References), func(fk *schema.ForeignKey) bool {
		return fk.Child != t || fk.Parent == t || fk.Period || !s.moves(fk.Parent)
	})
}

func (s *survey) byForeignKey(t *schema.Table) bool {
	keys := slices.DeleteFunc(s.declared(t), func(fk *schema.ForeignKey) bool { return !fk.NeverNull() })
	if len(keys) == 0 {
		return false
	}
	// A parent that is partly shared would leave the rows behind that refer to that part.
	whole := slices.IndexFunc(keys, func(fk *schema.ForeignKey) bool { return !strings.HasPrefix(s.rules[fk.Parent].line, "shared") })
	fk := keys[max(0, whole)]
	return s.follow(t, false, "by its foreign key "+schema.Shown(fk.Name), fk)
}

// named lists the links that the table's columns suggest, where no foreign key says more and no column of types stands beside them.
func (s *survey) named(ctx context.Context, t *schema.Table) (links []*schema.ForeignKey) {
	for _, c := range t.Columns {
		if typeColumn(t, c) != nil || t.InForeignKey(c.Name) {
			continue
		}
		if link := s.linkByName(ctx, t, c); link != nil {
			links = append(links, link)
		}
	}
	return links
}

func (s *survey) linkByName(ctx context.Context, t *schema.Table, c *schema.Column) *schema.ForeignKey {
	name := stem(c.Name, "id")
	if name == nil && weightOf(c.Name) > 1 {
		name = words(c.Name)[:1]
	}
	return s.firstPlausible(ctx, linksTo(t, c, s.tablesCalled(name, t), nil))
}

// firstPlausible returns the first link that the sampled rows confirm, or nil.
func (s *survey) firstPlausible(ctx context.Context, links []*schema.ForeignKey) *schema.ForeignKey {
	return seq.Find(links, func(link *schema.ForeignKey) bool { return s.match(ctx, link).plausible() })
}

// linkByType finds the table that a type names, or that has rows of that type in its own column for subclasses.
// In an audit trail most rows may have lost their parent, so the very name of a table is enough.
func (s *survey) linkByType(ctx context.Context, t *schema.Table, id, kind *schema.Column, value string) *schema.ForeignKey {
	when := []schema.Condition{{Column: kind.Name, Values: []string{value}}}
	links := linksTo(t, id, s.tablesCalled(words(value), t), when)
	if link := s.firstPlausible(ctx, links); link != nil {
		return link
	}
	if len(links) > 0 && (slices.Equal(s.wordsOf(links[0].Parent), words(value)) || s.match(ctx, links[0]).found > 0) {
		return links[0]
	}
	return cmp.Or(linksTo(t, id, slices.DeleteFunc(slices.Clone(s.tables), func(parent *schema.Table) bool {
		return parent == t || value == "" || parent.Column("type") == nil || !slices.Contains(s.subclasses(ctx, parent), value)
	}), when)...)
}

// linksTo lists the ways in which a column may hold a key of one of some tables. The rest of a longer key must be in columns with the same prefix.
func linksTo(t *schema.Table, c *schema.Column, parents []*schema.Table, when []schema.Condition) (links []*schema.ForeignKey) {
	prefix := strings.TrimSuffix(schema.NormalName(c.Name), "id")
	for _, parent := range parents {
		indexes := slices.Clone(parent.Indexes)
		slices.SortStableFunc(indexes, func(a, b schema.Index) int { return len(a.Columns) - len(b.Columns) })
		for _, index := range indexes {
			var columns []string
			for _, theirs := range index.Columns {
				for _, spelling := range []string{prefix + schema.NormalName(theirs), schema.NormalName(theirs)} {
					if i := slices.IndexFunc(t.Columns, func(ours *schema.Column) bool { return schema.NormalName(ours.Name) == spelling }); i >= 0 && spelling != "id" {
						columns = append(columns, t.Columns[i].Name)
						break
					}
				}
			}
			if len(columns) < len(index.Columns) || !slices.Contains(columns, c.Name) {
				continue
			}
			if link := t.Link(parent, columns, index.Columns); link != nil {
				link.When, links = when, append(links, link)
			}
		}
	}
	return links
}

func (s *survey) byName(ctx context.Context, t *schema.Table) bool {
	links := slices.DeleteFunc(s.named(ctx, t), func(link *schema.ForeignKey) bool { return !s.moves(link.Parent) || !link.NeverNull() })
	if len(links) == 0 {
		return false
	}
	best := slices.MaxFunc(links, func(a, b *schema.ForeignKey) int { return s.match(ctx, a).found - s.match(ctx, b).found })
	return s.follow(t, true, "by its column's name; "+s.match(ctx, best).String(), best)
}

// byOptionalLinks follows every link that may be NULL. A table that moving ones refer to is more likely everybody's.
func (s *survey) byOptionalLinks(ctx context.Context, t *schema.Table) bool {
	links := slices.DeleteFunc(append(s.declared(t), s.named(ctx, t)...), func(link *schema.ForeignKey) bool { return !s.moves(link.Parent) })
	var distinct []*schema.ForeignKey
	for _, link := range links {
		if !slices.ContainsFunc(distinct, func(known *schema.ForeignKey) bool { return slices.Equal(known.Columns, link.Columns) }) {
			distinct = append(distinct, link)
		}
	}
	if len(distinct) == 0 || slices.ContainsFunc(t.ReferencedBy, func(fk *schema.ForeignKey) bool { return s.moves(fk.Child.Root()) }) {
		return false
	}
	why := "by columns that can be NULL, so a row without any of them stays behind"
	if distinct[0].Name == "" {
		why += "; " + s.match(ctx, distinct[0]).String()
	}
	return s.follow(t, true, why, distinct...)
}

// typeColumn returns record_type for record_id, or nil.
func typeColumn(t *schema.Table, id *schema.Column) *schema.Column {
	name := stem(id.Name, "id")
	return seq.Find(t.Columns, func(c *schema.Column) bool {
		return name != nil && slices.Equal(stem(c.Name, "type"), name) && c.BucketKind() != ""
	})
}

// byType follows a pair such as record_type and record_id. If mayWait is set, it waits for parents that are not placed yet.
// A type that names no table gets no entry: its rows then refuse a move, until the user has said whose they are.
// expected lists types that may come later.
func (s *survey) byType(ctx context.Context, t *schema.Table, mayWait bool, expected ...string) bool {
	for _, id := range t.Columns {
		kind := typeColumn(t, id)
		if kind == nil {
			continue
		}
		var links []*schema.ForeignKey
		var total match
		var staying, unknown []string
		types := s.types(ctx, t, kind.Name, id.Name)
		for _, value := range expected {
			if !slices.Contains(types, value) && s.linkByType(ctx, t, id, kind, value) != nil {
				types = append(slices.Clone(types), value)
			}
		}
		for _, value := range types {
			switch link := s.linkByType(ctx, t, id, kind, value); {
			case link == nil && value != "", link != nil && s.moves(link.Parent) && len(links) == config.MaxLinks-1:
				unknown = append(unknown, value)
			case link != nil && s.moves(link.Parent):
				m := s.match(ctx, link)
				links, total = append(links, link), match{total.rows + m.rows, total.found + m.found}
			case link != nil && mayWait && !s.placed(link.Parent) && !s.ofPeople(link.Parent):
				return false
			default:
				staying = append(staying, value)
			}
		}
		ignoring := func(types []string) *schema.ForeignKey {
			return &schema.ForeignKey{Child: t, When: []schema.Condition{{Column: kind.Name, Values: types}}}
		}
		if len(links) == 0 {
			s.notes[t] = fmt.Sprintf("polymorphic, and no row's %s names a table that moves", schema.Shown(kind.Name))
			if !mayWait && s.isEmpty(ctx, t) {
				s.decisions[t] = fmt.Sprintf("it has no rows that show the values of %s, so it gets no rule. Once it has rows, check proposes one", schema.Shown(kind.Name))
			}
			continue
		}
		why := fmt.Sprintf("by the types in %s; %s. A type that comes later refuses a move until it is listed", schema.Shown(kind.Name), total)
		if len(staying) > 0 {
			why, links = why+". Rows of the ignored types STAY BEHIND", append(links, ignoring(staying))
		}
		s.follow(t, true, why, links...)
		if len(unknown) > 0 {
			s.decisions[t] = fmt.Sprintf("no table was found for the type %s. If those rows are a tenant's, give follows an entry with their table; "+
				"if they are to stay, add %s", values(unknown), entry(t, ignoring(unknown), false))
		}
		return true
	}
	return false
}
