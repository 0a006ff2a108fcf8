package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

const ignoreLine = "ignore = true"

// placeGlobals places the tables that belong to no tenant, and that tenants refer to.
func (s *survey) placeGlobals(ctx context.Context) {
	moving := seq.Filter(s.tables, s.moves)
	for _, t := range s.tables {
		if !s.placed(t) && s.ofPeople(t) {
			s.placeHome(ctx, t, "users belong to no one tenant, and keep changing")
		}
	}
	// Sharing goes by foreign keys, so a table that is referred to without one needs a home.
	for _, t := range moving {
		for _, link := range s.named(ctx, t) {
			if m := s.match(ctx, link); !s.placed(link.Parent) && m.found > 0 && !referred(link.Parent) {
				s.placeHome(ctx, link.Parent, fmt.Sprintf("%s refers to it by its column's name; %s", t, m))
			}
		}
	}
	for _, t := range moving {
		s.shareParents(ctx, t)
	}
	s.placeLookups(ctx)
}

// placeOutside places the tables that are outside every bucket, where buckets are whole tables.
// A tenant's statements may read any table beside its schema, so those that are in use are kept current on every shard.
func (s *survey) placeOutside(ctx context.Context) {
	inTenants := map[string]bool{}
	for _, t := range s.tables {
		inTenants[t.Name.Object] = inTenants[t.Name.Object] || t.WholeIn != ""
	}
	var templates []*schema.Table
	for _, t := range s.tables {
		i := slices.IndexFunc(t.ReferencedBy, func(fk *schema.ForeignKey) bool { return fk.Child.WholeIn != "" })
		switch {
		case s.placed(t), i < 0 && ofEachShard(t) != "":
		case i >= 0:
			s.placeHome(ctx, t, fmt.Sprintf("%s refers to it", t.ReferencedBy[i].Child))
		case s.by == keyspace.ByTables:
			s.notes[t] = "no bucket lists it"
		case inTenants[t.Name.Object] && s.isEmpty(ctx, t):
			templates = append(templates, t)
		default:
			s.placeHome(ctx, t, "it is outside the tenants' schemas, and any tenant may read it")
		}
	}
	for _, t := range slices.DeleteFunc(templates, s.placed) {
		s.rules[t] = rule{role: schema.Ignored, line: ignoreLine, why: "it is empty, and each tenant has a table of this name"}
	}
}

// placeHome gives a table a home, with those that it refers to, if subscriptions can keep them current. Otherwise it is shared.
func (s *survey) placeHome(ctx context.Context, t *schema.Table, why string) {
	obstacle := s.homeObstacle(t, map[*schema.Table]bool{})
	switch home := s.servers[0].Name; {
	case s.placed(t):
	case obstacle == "":
		s.placeGlobal(t, rule{schema.Home, "home = " + config.Quote(home), true, fmt.Sprintf("%s. It is then written on %s only", why, home)})
		for _, fk := range t.References {
			s.placeHome(ctx, fk.Parent.Root(), fmt.Sprintf("%s refers to it", t))
		}
	case referred(t) || t.Kind != "f" && s.isLookup(ctx, t):
		s.share(ctx, t, fmt.Sprintf("%s. It can have no home, since %s", why, obstacle))
	default:
		s.notes[t] = fmt.Sprintf("%s. It can have no home, since %s", why, obstacle)
	}
}

// homeObstacle says why a table, with those that it refers to, cannot have a home. It returns "" if it can.
func (s *survey) homeObstacle(t *schema.Table, seen map[*schema.Table]bool) string {
	seen[t] = true
	if cause := t.Unpublishable(); cause != nil && cause.Statement == "" {
		return cause.Problem
	}
	if shard := s.facts.filled[t.Name]; shard != "" {
		return fmt.Sprintf("%s has rows on %s already", t, shard)
	}
	for _, fk := range t.References {
		if parent := fk.Parent.Root(); !seen[parent] && !s.placed(parent) {
			if obstacle := s.homeObstacle(parent, seen); obstacle != "" {
				return obstacle
			}
		}
	}
	return s.facts.noHomes
}

// ignoreUnplaced gives a rule to every table that is left, since a table with rows and no rule refuses a move.
func (s *survey) ignoreUnplaced() {
	reasons := map[*schema.Table]string{}
	for _, t := range s.tables {
		switch {
		case s.placed(t):
		case ofEachShard(t) != "":
			s.rules[t] = rule{role: schema.Ignored, line: ignoreLine, why: ofEachShard(t)}
			delete(s.decisions, t)
		case s.decisions[t] != "":
		case slices.ContainsFunc(t.ReferencedBy, func(fk *schema.ForeignKey) bool { return !s.placed(fk.Child) && s.decisions[fk.Child] != "" }):
			s.decisions[t] = "a table that refers to it needs a rule first"
		default:
			s.unplaced, reasons[t] = append(s.unplaced, t), cmp.Or(s.notes[t], s.whyUnplaced(t))
		}
	}
	otherwise := cmp.Or(map[keyspace.By]string{
		keyspace.BySchema: "on another shard a tenant finds it empty", keyspace.ByTables: "to move it, list it under [buckets]",
	}[s.by], "if they are a tenant's, give it follows or bucket_column")
	for t, why := range reasons {
		s.rules[t] = rule{schema.Ignored, ignoreLine, true, why + ". Its rows STAY BEHIND; " + otherwise}
	}
}

func referred(t *schema.Table) bool { return len(t.ReferencedBy) > 0 }

// placeGlobal gives a rule to a table that is to be on every shard.
func (s *survey) placeGlobal(t *schema.Table, r rule) {
	s.rules[t] = r
	delete(s.decisions, t)
	if keys := s.declared(t); len(keys) > 0 {
		s.decisions[t] = fmt.Sprintf("it is on every shard, and cannot refer to %s, whose rows are on one. If the application can do without that foreign key: %s",
			keys[0].Parent, pg.List(keys, " ", func(_ int, fk *schema.ForeignKey) string {
				return fmt.Sprintf("SET lock_timeout = '1s'; ALTER TABLE %s DROP CONSTRAINT %s;", t, schema.Shown(fk.Name))
			}))
	}
}

func (s *survey) whyUnplaced(t *schema.Table) string {
	for _, fk := range t.References {
		if parent := fk.Parent.Root(); parent != t && s.placed(parent) {
			return fmt.Sprintf("it refers to %s, which does not move", parent)
		}
	}
	for _, c := range t.Columns {
		for _, parent := range s.tablesCalled(stem(c.Name, "id"), t) {
			if s.moves(parent) {
				return fmt.Sprintf("%s may refer to %s, but is not a whole key of that table, or its values were not found there", schema.Shown(c.Name), parent)
			}
		}
	}
	return "nothing ties it to a tenant"
}
