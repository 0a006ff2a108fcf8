package discover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// chooseBuckets decides what a bucket is: a schema, a column's value or the whole database. It stops where two answers are likely.
func (s *survey) chooseBuckets(ctx context.Context, options Options) (err error) {
	s.guessedBy = !options.ByGiven && options.Column == ""
	shapes, err := readShapes(ctx, s.conn)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(shapes, func(sh shape) bool { return len(sh.Tables) > 0 }) {
		return refusal.New(refusal.Refused, "the database of the first URL has no tables").
			Then("put the URL of the application's database first")
	}
	alike := findAlike(shapes)
	switch {
	case options.By == keyspace.ByTables:
		s.by = keyspace.ByTables
		return nil
	case options.By == keyspace.BySchema, s.guessedBy && alike.prevail():
		s.by = keyspace.BySchema
		s.schemas, err = chooseSchemas(shapes, alike)
		return err
	}
	layout, err := schema.Discover(ctx, s.conn, config.Tables{})
	if err != nil {
		return err
	}
	s.take(layout)
	if err := s.chooseColumn(options.Column); err != nil || !s.guessedBy || s.by.WholeTables() {
		return err
	}
	return s.checkOneApplication(alike)
}

// checkOneApplication stops where schemas that are alike have the bucket column. If each is a customer's, their ids have nothing in common.
func (s *survey) checkOneApplication(alike alikeSchemas) error {
	var having []string
	for _, t := range s.tables {
		if s.bucket.columns[t] != nil && slices.Contains(alike.names, t.Name.Schema) {
			having = seq.AppendNew(having, t.Name.Schema)
		}
	}
	if len(having) < 2 {
		return nil
	}
	column := s.bucket.spellings[0]
	return refusal.New(refusal.Refused, "it is not clear what a tenant is: the schemas %s and %s are alike, and both have %s",
		schema.Shown(having[0]), schema.Shown(having[1]), schema.Shown(column)).
		Then("run discover again with one of:\n--by schema   # each schema is a tenant\n--bucket-column %s   # a value means the same tenant in every schema\n%s",
			refusal.Arg(column), wholeDatabase)
}

const wholeDatabase = "--by tables   # the database moves as a whole"

// bucketColumn is a name, in all its spellings, and the tables that have it.
type bucketColumn struct {
	spellings []string
	columns   map[*schema.Table]*schema.Column
	doubts    map[*schema.Table]schema.Doubt // tables whose column of that name may be something else, and is not among columns
	kind      keyspace.Kind                  // that most of them have
	reached   map[*schema.Table]bool         // the tables that it would move, with those that follow them by a foreign key
	parent    *schema.Table                  // that it refers to, by a foreign key or by its name; or nil
	weight    int                            // of its name
	given     bool
	rivals    []string
}

func (b *bucketColumn) score() int { return (len(b.reached) + len(b.columns)) * b.weight }

func (b *bucketColumn) String() string {
	return fmt.Sprintf("%s (%d)", schema.Shown(b.spellings[0]), len(b.columns))
}

// chooseColumn takes the whole database for the bucket if nothing in it looks like a tenant's id.
func (s *survey) chooseColumn(given string) error {
	all := s.candidates(given)
	if given != "" {
		if len(all) == 0 {
			return refusal.New(refusal.Usage, "no table has a column %s of a type that a bucket can have", refusal.Arg(given)).
				Then("correct --bucket-column, or leave it out")
		}
		s.bucket, s.bucket.given = *all[0], true
		return nil
	}
	likely := seq.Filter(all, s.mayBeTenant)
	if len(likely) == 0 {
		if !s.guessedBy {
			return unsure(fmt.Sprintf("none of the database's %d tables has a column that looks like a tenant's id", len(s.tables)), all)
		}
		s.by, s.bucket.rivals = keyspace.ByTables, shown(all)
		return nil
	}
	best := likely[0]
	rivals := slices.DeleteFunc(slices.Clone(likely[1:]), best.beats)
	if len(rivals) > 0 {
		return unsure("it is not clear which column is the tenant", append([]*bucketColumn{best}, rivals...))
	}
	if !s.convinces(best) {
		return unsure(fmt.Sprintf("it is not clear that %s is the tenant: only %d of the %d tables have it", schema.Shown(best.spellings[0]), len(best.columns), len(s.tables)), likely)
	}
	s.bucket = *best
	s.bucket.rivals = shown(slices.DeleteFunc(all, func(b *bucketColumn) bool { return b == best }))
	return nil
}

const maxRivals = 3

func shown(candidates []*bucketColumn) []string {
	return seq.Map(candidates[:min(len(candidates), maxRivals)], (*bucketColumn).String)
}

func unsure(problem string, candidates []*bucketColumn) error {
	choices := pg.List(candidates[:min(len(candidates), 1+maxRivals)], "", func(_ int, b *bucketColumn) string {
		return fmt.Sprintf("--bucket-column %s   # in %d tables\n", refusal.Arg(b.spellings[0]), len(b.columns))
	})
	return refusal.New(refusal.Refused, "%s", problem).Then("run discover again with one of:\n%s%s", choices, wholeDatabase)
}

// mayBeTenant is true of a column that is named like a tenant, or that names something to which most tables belong.
// An abbreviation such as pgbench's bid names nothing.
func (s *survey) mayBeTenant(b *bucketColumn) bool {
	named := len(strings.TrimSuffix(schema.NormalName(b.spellings[0]), "id")) > 1
	return b.weight > 1 || named && len(b.columns) > 1 && s.isMost(b, len(b.reached))
}

// convinces requires a column to be in more tables, the less its name suggests a tenant.
// Any shop has a customer_id, and any application an order_id.
func (s *survey) convinces(b *bucketColumn) bool {
	return b.weight > 2 || b.weight == 2 && s.isMost(b, len(b.reached)) || s.isMost(b, len(b.columns))
}

// isMost reports whether n tables, with the one that a column refers to, are at least half of the application's own.
func (s *survey) isMost(b *bucketColumn, n int) bool {
	if b.parent != nil {
		n++
	}
	return 2*n >= len(slices.DeleteFunc(slices.Clone(s.tables), func(t *schema.Table) bool { return ofEachShard(t) != "" }))
}

// contains reports whether what the other column names belongs to a tenant of this one, as a workspace does to an organization.
func (b *bucketColumn) contains(other *bucketColumn) bool {
	return b.reached[other.parent] && !other.reached[b.parent]
}

// beats reports whether the other column is no real alternative. One that lies above it in a hierarchy of tenants always is.
func (b *bucketColumn) beats(other *bucketColumn) bool {
	if other.contains(b) && other.weight > 1 {
		return false
	}
	return b.contains(other) || 2*b.score() >= 3*other.score()
}

// candidates lists the columns that may be the bucket column, the likeliest first; or only the one that is given.
func (s *survey) candidates(given string) (all []*bucketColumn) {
	byName := map[string]*bucketColumn{}
	for _, t := range s.tables {
		for _, c := range t.Columns {
			name := schema.NormalName(c.Name)
			if c.BucketKind() == "" || given != "" && name != schema.NormalName(given) || given == "" && !looksLikeReference(t, c) {
				continue
			}
			if byName[name] == nil {
				byName[name] = &bucketColumn{columns: map[*schema.Table]*schema.Column{}, weight: weightOf(c.Name)}
			}
			b := byName[name]
			b.columns[t] = c
			if !slices.ContainsFunc(b.spellings, func(known string) bool { return strings.EqualFold(known, c.Name) }) {
				b.spellings = append(b.spellings, c.Name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		b := byName[name]
		if b.doubts = schema.Doubts(b.columns); len(b.doubts) == len(b.columns) && given != "" {
			clear(b.doubts) // check then asks for a rule that confirms each
		}
		maps.DeleteFunc(b.columns, func(t *schema.Table, _ *schema.Column) bool { _, doubted := b.doubts[t]; return doubted })
		if len(b.columns) > 0 {
			s.weigh(b)
			all = append(all, b)
		}
	}
	slices.SortStableFunc(all, func(a, b *bucketColumn) int { return cmp.Compare(b.score(), a.score()) })
	return all
}

func looksLikeReference(t *schema.Table, c *schema.Column) bool {
	name := schema.NormalName(c.Name)
	return name != "id" && name != "uuid" && strings.HasSuffix(name, "id") || weightOf(c.Name) > 1 ||
		name != "id" && t.InForeignKey(c.Name)
}

// weightOf is above 1 for a name such as tenant, org_id, companyid or account_slug.
func weightOf(column string) int {
	all := words(column)
	if len(all) == 1 || len(all) == 2 && slices.Contains([]string{"id", "uuid", "key", "slug", "code"}, all[1]) {
		return max(1, tenantWords[strings.TrimSuffix(all[0], "id")])
	}
	return 1
}

// weigh finds what a column would move, and what it refers to.
func (s *survey) weigh(b *bucketColumn) {
	b.reached = map[*schema.Table]bool{}
	kinds := map[keyspace.Kind]int{}
	var reach func(t *schema.Table)
	reach = func(t *schema.Table) {
		if b.reached[t] {
			return
		}
		b.reached[t] = true
		for _, fk := range t.ReferencedBy {
			if fk.NeverNull() {
				reach(fk.Child.Root())
			}
		}
	}
	var first *schema.Table
	for _, t := range s.tables {
		c := b.columns[t]
		if c == nil {
			continue
		}
		first = cmp.Or(first, t)
		reach(t)
		kinds[c.BucketKind()]++
		for _, fk := range t.References {
			if slices.Equal(fk.Columns, []string{c.Name}) {
				b.parent = cmp.Or(b.parent, fk.Parent.Root())
			}
		}
	}
	if b.parent == nil {
		b.parent = cmp.Or(s.tablesCalled(stem(b.spellings[0], "id"), first)...)
	}
	b.kind = slices.MaxFunc(slices.Sorted(maps.Keys(kinds)), func(x, y keyspace.Kind) int { return kinds[x] - kinds[y] })
}
