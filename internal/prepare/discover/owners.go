package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// placeOwners places the tables whose rows name their bucket themselves.
func (s *survey) placeOwners(ctx context.Context) {
	for _, t := range s.tables {
		c := s.bucket.columns[t]
		if c == nil || c.BucketKind() != s.bucket.kind {
			continue
		}
		s.rules[t] = rule{role: schema.Moving}
		if len(t.ReferencedBy) > 0 && s.hasNulls(ctx, t, c) {
			s.rules[t] = rule{schema.Moving, `shared = "where_null"`, true, fmt.Sprintf("some rows have no %s, and other tables refer to it", schema.Shown(c.Name))}
		}
	}
	s.placeTenants(ctx)
	for _, t := range s.tables {
		if link := s.linkToTenants(t); link != nil && !s.placed(t) {
			m := s.match(ctx, link)
			s.follow(t, !m.plausible(), fmt.Sprintf("its %s is of another type than the other tables'; %s", schema.Shown(link.Columns[0]), m), link)
		}
		if doubt, has := s.bucket.doubts[t]; has && !s.placed(t) {
			s.resolveDoubt(ctx, t, doubt)
		}
	}
}

// linkToTenants leads from a table's bucket column to the tenants' own table. It is nil if there is none.
func (s *survey) linkToTenants(t *schema.Table) *schema.ForeignKey {
	if c := s.bucket.columns[t]; c != nil && s.tenants != nil && t != s.tenants {
		return t.Link(s.tenants, []string{c.Name}, []string{s.tenantsKey})
	}
	return nil
}

// compareWithTenants looks for the values of each bucket column among the tenants, where no foreign key says that they are there.
// Rows of tenants that are gone are common, so only a column with no tenant at all in it is taken for something else.
func (s *survey) compareWithTenants(ctx context.Context) {
	for _, t := range s.tables {
		link := s.linkToTenants(t)
		if link == nil || !s.moves(t) || s.rules[t].line != "" || t.InForeignKey(link.Columns[0]) {
			continue
		}
		c := s.bucket.columns[t]
		switch m := s.match(ctx, link); {
		case m.plausible():
		case m.found == 0 && s.byForeignKey(t):
			r := s.rules[t]
			r.guess, r.why = true, fmt.Sprintf("%s, since no sampled %s is in %s", r.why, schema.Shown(c.Name), s.tenants)
			s.rules[t] = r
		default:
			s.confirmColumn(t, c, fmt.Sprintf("its %s is taken for the tenant, although only %s in %s", schema.Shown(c.Name), m, s.tenants))
		}
	}
}

func (s *survey) confirmColumn(t *schema.Table, c *schema.Column, why string) {
	s.rules[t] = rule{schema.Moving, "bucket_column = " + config.Quote(c.Name), true, why}
}

// resolveDoubt leaves a table whose column only has the bucket column's name to be placed like any other.
// But a column such as account_type is an attribute, if none of its values names a table.
func (s *survey) resolveDoubt(ctx context.Context, t *schema.Table, doubt schema.Doubt) {
	c := doubt.Column
	s.notes[t] = fmt.Sprintf("its %s is not taken for the tenant: %s", schema.Shown(c.Name), doubt)
	if doubt.Type == nil || c.BucketKind() != s.bucket.kind {
		return
	}
	types := s.types(ctx, t, doubt.Type.Name, c.Name)
	if len(types) > 0 && !slices.ContainsFunc(types, func(value string) bool { return s.linkByType(ctx, t, c, doubt.Type, value) != nil }) {
		s.confirmColumn(t, c, fmt.Sprintf("no value of %s names a table, so %s is taken for the tenant", schema.Shown(doubt.Type.Name), schema.Shown(c.Name)))
	}
}

// placeTenants finds the table that the bucket column refers to, by a foreign key or else by its name.
func (s *survey) placeTenants(ctx context.Context) {
	votes := map[*schema.Table]int{}
	var best *schema.ForeignKey
	for _, t := range s.tables {
		for _, fk := range t.References {
			if c := s.bucket.columns[t]; c != nil && slices.Equal(fk.Columns, []string{c.Name}) {
				votes[fk.Parent]++
				if best == nil || votes[fk.Parent] > votes[best.Parent] {
					best = fk
				}
			}
		}
	}
	found := rule{role: schema.Moving, why: "the tenants' own table: the bucket column refers to it"}
	for _, t := range s.tables {
		if c := s.bucket.columns[t]; best == nil && c != nil && s.moves(t) {
			if best = s.linkByName(ctx, t, c); best != nil {
				found.guess, found.why = true, "the tenants' own table, by its name; "+s.match(ctx, best).String()
			}
		}
	}
	if best == nil || len(best.Columns) > 1 || best.Parent.Column(best.ParentColumns[0]).BucketKind() != s.bucket.kind {
		return
	}
	s.tenants, s.tenantsKey = best.Parent, best.ParentColumns[0]
	if c := s.bucket.columns[s.tenants]; c == nil || c.Name != s.tenantsKey {
		found.line = "bucket_column = " + config.Quote(s.tenantsKey)
		s.rules[s.tenants] = found
	}
}

// findSetting looks for the one setting with which policies compare the bucket column. The proxy can take the tenant from it.
func (s *survey) findSetting(ctx context.Context) {
	settings := s.column(ctx, `
		SELECT DISTINCT (regexp_matches(pg_get_expr(polqual, polrelid), 'current_setting\(''(\w+\.\w+)''', 'g'))[1] FROM pg_policy`)
	// A policy may also name the user, or a setting that lifts it.
	name := words(s.bucket.spellings[0])
	settings = slices.DeleteFunc(settings, func(setting string) bool {
		_, own, _ := strings.Cut(setting, ".")
		all := slices.DeleteFunc(words(own), func(word string) bool { return word == "current" || word == "id" })
		return len(all) != 1 || all[0] != "tenant" && !slices.Contains(name, all[0])
	})
	if len(settings) == 1 {
		s.setting = settings[0]
	}
}
