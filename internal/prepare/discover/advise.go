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

// advise proposes rules that a configuration in use still lacks. It takes the tables of a layout as they are classified.
func advise(ctx context.Context, server config.Server, layout *schema.Layout, propose func(s *survey) string) (string, error) {
	s, err := newSurvey(ctx, server)
	if err != nil {
		return "", err
	}
	defer pg.Close(s.conn)
	s.by, s.bucket = layout.By(), bucketColumn{columns: map[*schema.Table]*schema.Column{}, kind: layout.Kind}
	s.take(layout)
	for _, t := range s.tables {
		if t.Bucket != nil {
			s.bucket.columns[t] = t.Bucket
		}
	}
	rules := propose(s)
	return rules, s.failure
}

// Rules returns a section of the configuration for each of some tables that have no rule.
func Rules(ctx context.Context, server config.Server, layout *schema.Layout, tables []*schema.Table) (string, error) {
	return advise(ctx, server, layout, func(s *survey) string { return s.rulesFor(ctx, tables) })
}

func (s *survey) rulesFor(ctx context.Context, tables []*schema.Table) string {
	for _, t := range s.tables {
		if !s.placed(t) && !slices.Contains(tables, t) {
			s.rules[t] = rule{role: schema.Ignored} // so that no proposal depends on one that is not printed
		}
	}
	if s.by.WholeTables() {
		var err error
		s.facts, err = askServers(ctx, s.servers)
		s.failure = cmp.Or(s.failure, err)
		s.placeOutside(ctx)
	} else {
		s.placeByValue(ctx, tables)
	}
	s.ignoreUnplaced()
	var f file
	for _, t := range tables {
		f.rule(t, s.rules[t], s.decisions[t])
	}
	return strings.TrimSpace(f.String())
}

func (s *survey) placeByValue(ctx context.Context, tables []*schema.Table) {
	if s.placeTenants(ctx); s.tenants != nil && !slices.Contains(tables, s.tenants) {
		s.rules[s.tenants] = rule{role: s.tenants.Role}
	}
	s.placeFollowers(ctx)
	s.placeOwned(ctx)
	for _, t := range s.tables {
		if role := s.rules[t].role; role == schema.Moving || role == schema.Shared {
			s.shareParents(ctx, t)
		}
	}
}

// Types returns a follower's section with entries for further types. Each type has a value for each of its TypeColumns.
func Types(ctx context.Context, server config.Server, layout *schema.Layout, t *schema.Table, types [][]string) (string, error) {
	return advise(ctx, server, layout, func(s *survey) string { return s.ruleWithTypes(ctx, t, types) })
}

func (s *survey) ruleWithTypes(ctx context.Context, t *schema.Table, types [][]string) string {
	columns, links := t.TypeColumns(), Entries(t)
	for _, values := range types {
		ignored := &schema.ForeignKey{Child: t}
		for i, c := range columns {
			ignored.When = append(ignored.When, schema.Condition{Column: c.Name, Values: values[i : i+1]})
		}
		var link *schema.ForeignKey
		if len(columns) == 1 && len(t.Follows[0].Columns) == 1 {
			link = s.linkByType(ctx, t, t.Column(t.Follows[0].Columns[0]), columns[0], values[0])
		}
		if link == nil || !s.moves(link.Parent) {
			link = ignored
		}
		links = withEntry(links, link)
	}
	return "# GUESS, in place of its rule. A type that belongs to a tenant needs a table, and not ignore\n" + Section(t, links)
}

// Entries lists the entries of a follower's rule, in an order that gives the same rows.
func Entries(t *schema.Table) (entries []*schema.ForeignKey) {
	for _, link := range slices.Concat(t.Follows, t.IgnoredTypes) {
		for _, entry := range append(slices.Clone(link.Yields), link) {
			entries = seq.AppendNew(entries, entry)
		}
	}
	return entries
}

// Section writes the rule of a table that follows these entries.
func Section(t *schema.Table, entries []*schema.ForeignKey) string {
	return fmt.Sprintf("%s\n%s", t.Section(), followsLine(t, entries))
}

// withEntry adds an entry. Types that are ignored by one column share an entry, since a rule has only so many.
func withEntry(entries []*schema.ForeignKey, entry *schema.ForeignKey) []*schema.ForeignKey {
	if n := len(entries) - 1; n >= 0 && entry.Parent == nil && entries[n].Parent == nil &&
		len(entry.When) == 1 && len(entries[n].When) == 1 && entries[n].When[0].Column == entry.When[0].Column {
		values := slices.Concat(entries[n].When[0].Values, entry.When[0].Values)
		return append(entries[:n], &schema.ForeignKey{Child: entry.Child, When: []schema.Condition{{Column: entry.When[0].Column, Values: values}}})
	}
	return append(entries, entry)
}
