package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	sharedLine     = "shared = true"
	referencedLine = `shared = "referenced"`
	// A table with more rows is not taken for a lookup table, which every shard gets whole.
	maxLookupRows = 10_000
)

// share places a table that belongs to no tenant, with those that it refers to. A lookup table is copied whole,
// so that a tenant can choose a row that it has not used before. Of any other, the rows that are referred to are.
func (s *survey) share(ctx context.Context, t *schema.Table, why string) {
	if s.placed(t) {
		return
	}
	if s.isLookup(ctx, t) {
		s.placeGlobal(t, rule{schema.Shared, sharedLine, true, why + ". A move copies all of it; if it keeps changing, give it a home"})
	} else {
		s.placeGlobal(t, rule{schema.Shared, referencedLine, true, why + ". A move copies the rows that are referred to, and later changes do not reach them"})
	}
	s.shareParents(ctx, t)
}

// shareParents places the tables that t refers to by a foreign key, and that have no rule yet.
func (s *survey) shareParents(ctx context.Context, t *schema.Table) {
	for _, fk := range t.References {
		s.share(ctx, fk.Parent.Root(), fmt.Sprintf("%s refers to it", t))
	}
}

// isLookup is false of a table that refers to users or to tenants' rows: copying all of it would bring theirs along.
func (s *survey) isLookup(ctx context.Context, t *schema.Table) bool {
	return !s.ofPeople(t) && s.hasAtMost(ctx, t, maxLookupRows) && !slices.ContainsFunc(t.References, func(fk *schema.ForeignKey) bool {
		parent := fk.Parent.Root()
		return parent != t && (s.moves(parent) || s.rules[parent].line == referencedLine || s.ofPeople(parent))
	})
}

// placeLookups shares the small tables that are left, if nothing in them can name a tenant's row: the features of a plan,
// or a list of currencies. A tenant's statements may read them, and would find them empty on another shard.
func (s *survey) placeLookups(ctx context.Context) {
	for again := true; again; {
		again = false
		for _, t := range s.tables {
			if !s.placed(t) && ofEachShard(t) == "" && s.notes[t] == "" && s.standsAlone(t) && !s.isEmpty(ctx, t) && s.isLookup(ctx, t) {
				s.share(ctx, t, "it is small, and nothing in it refers to a tenant's rows")
				again = true
			}
		}
	}
}

// standsAlone reports whether all that a table refers to, or by its columns' names may, is in lookup tables.
func (s *survey) standsAlone(t *schema.Table) bool {
	for _, fk := range t.References {
		if parent := fk.Parent.Root(); parent != t && s.rules[parent].line != sharedLine {
			return false
		}
	}
	return t.Kind != "f" && !t.Unlogged && !slices.ContainsFunc(t.Columns, func(c *schema.Column) bool {
		return c.HoldsOIDs || looksLikeReference(t, c) && !t.InForeignKey(c.Name)
	})
}
