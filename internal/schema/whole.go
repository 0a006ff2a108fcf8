package schema

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Where a bucket is a schema or some tables, a layout is of the buckets that Discover was given. Only their tables move.
// With schemas it has no other tenant's tables at all, so that its cost does not grow with the number of tenants.

// isTenant is true of the schemas, under the alias n, that are buckets.
func isTenant(rules config.Tables) string {
	chosen := `NOT EXISTS (SELECT FROM pg_extension WHERE extnamespace = n.oid)
		AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = n.tableoid AND objid = n.oid AND deptype = 'e')`
	if rules.Schemas != nil {
		chosen = pg.List(rules.Schemas, " OR ", func(_ int, p config.Pattern) string { return "n.nspname ~ " + pg.Literal(p.Schema.String()) })
	}
	return fmt.Sprintf("(n.nspname !~ %s AND (%s))", pg.Literal(config.NeverTenants.String()), chosen)
}

// Present lists the buckets that a database may have tables of. It is nil unless buckets are whole tables.
func Present(ctx context.Context, q pg.Querier, rules config.Tables) ([]string, error) {
	if rules.By != keyspace.BySchema {
		return rules.Listed(), nil
	}
	return pg.Column[string](ctx, q, "SELECT nspname::text FROM pg_namespace n WHERE "+isTenant(rules)+" ORDER BY 1")
}

// schemasAtOnce is how many tenants' schemas DiscoverEach reads at a time.
const schemasAtOnce = 20

// DiscoverEach passes on layouts that together have the buckets, or with nil all of a database's. There is at least one.
func DiscoverEach(ctx context.Context, db pg.Session, rules config.Tables, buckets []string, each func(*Layout) error) (err error) {
	if buckets == nil {
		if buckets, err = Present(ctx, db, rules); err != nil {
			return err
		}
	}
	for first := true; first || len(buckets) > 0; first = false {
		n := len(buckets)
		if rules.By == keyspace.BySchema {
			n = min(n, schemasAtOnce)
		}
		layout, err := Discover(ctx, db, rules, buckets[:n]...)
		if err != nil {
			return err
		}
		if err := each(layout); err != nil {
			return err
		}
		buckets = buckets[n:]
	}
	return nil
}

// relations is true of the rows of pg_class, under the alias c, that a layout reads. Only pg_depend has an index that leads from a schema to them.
func relations(rules config.Tables, buckets []string) string {
	if rules.By != keyspace.BySchema {
		return "true"
	}
	return fmt.Sprintf(`c.oid = ANY (ARRAY(
		SELECT d.objid FROM pg_namespace n, LATERAL (
		  SELECT objid FROM pg_depend WHERE refclassid = n.tableoid AND refobjid = n.oid AND classid = 'pg_class'::regclass OFFSET 0) d
		 WHERE n.nspname = ANY (ARRAY[%s]::text[]) OR NOT %s))`, pg.Literals(buckets), isTenant(rules))
}

// WholeTables reports whether the layout's buckets are whole tables.
func (l *Layout) WholeTables() bool { return l.rules.By.WholeTables() }

// assignWhole gives a table without a rule to the bucket that names it. To this layout, another bucket's table is like one that is ignored.
func (l *Layout) assignWhole(t *Table) {
	root := t.Root()
	buckets := l.rules.BucketsOf(root.Name.Schema, root.Name.Object)
	if cause := InTwoBuckets(root, l.rules); cause != nil && t == root {
		l.Blame(t, cause)
	}
	switch {
	case len(buckets) == 0 || t.InExtension || slices.Contains(l.outside, root.Name.Schema):
	case slices.Contains(l.buckets, buckets[0]):
		t.Role = Moving
		for _, part := range WithPartitions(t) {
			part.WholeIn, part.By = buckets[0], l.rules.By
		}
		// The changes to a table without a key can be followed only by value. A move sets that identity before it publishes the table.
		if t.Identity != "f" && t.Kind == "r" && t.candidateKey() == nil && !t.hasVirtualColumn() {
			t.LacksIdentity, t.Identity = true, "f"
		}
	default:
		t.Role, t.WholeIn = Ignored, buckets[0]
	}
}

// InTwoBuckets refuses a table that two entries under [buckets] name, or returns nil.
func InTwoBuckets(t *Table, rules config.Tables) *refusal.Refusal {
	if buckets := rules.BucketsOf(t.Name.Schema, t.Name.Object); len(buckets) > 1 {
		return refusal.New(refusal.Usage, "%s is in two buckets, %s and %s", t, buckets[0], buckets[1]).Then("under [buckets], list it in one of them")
	}
	return nil
}

// BucketOf names the bucket that a table, or with "" a schema's other objects, belongs to. It returns "" for this layout's own, and for none.
func (l *Layout) BucketOf(schema, table string) string {
	buckets := l.rules.BucketsOf(schema, table)
	if t := l.Table(Name{schema, table}.SQL()); t != nil && l.rules.By == keyspace.ByTables {
		root := t.Root()
		buckets = l.rules.BucketsOf(root.Name.Schema, root.Name.Object)
	}
	if len(buckets) == 0 || slices.Contains(l.buckets, buckets[0]) || slices.Contains(l.outside, schema) || table == "" && l.rules.By == keyspace.ByTables {
		return ""
	}
	return buckets[0]
}

// Parts lists every table that the layout's buckets own, partitioned tables and partitions included.
func (l *Layout) Parts() (parts []*Table) {
	seen := map[*Table]bool{}
	for _, t := range WithPartitions(l.tables...) {
		if slices.Contains(l.buckets, t.WholeIn) && !seen[t] {
			parts, seen[t] = append(parts, t), true
		}
	}
	return parts
}

// Definitions is the scope of all that moves with the buckets of a source's layout. target is their layout on another shard.
// A table that is ignored is created there, without rows. One that only the target has is left alone.
func Definitions(source, target *Layout) (scope ddl.Scope) {
	listed := source.rules.By == keyspace.ByTables && !source.rules.OneBucket()
	scope.All = source.rules.OneBucket()
	if source.rules.By == keyspace.BySchema {
		scope.Schemas = source.buckets
	}
	for _, t := range slices.Concat(source.tables, target.tables) {
		switch {
		case t.IsPartition, t.InExtension:
		case listed && t.Role == Moving:
			scope.Tables = append(scope.Tables, t.ID())
		case !listed && (t.Role == Home || t.Role == Shared || t.Role == Ignored && source.Table(t.ID()) == nil):
			scope.Except = append(scope.Except, t.ID())
		}
	}
	scope.Tables, scope.Except = seq.Distinct(scope.Tables), seq.Distinct(scope.Except)
	return scope
}

// watchedDefinitions is the scope of the fingerprint. A new table anywhere may match a pattern under [buckets].
func (l *Layout) watchedDefinitions() ddl.Scope {
	if l.rules.By != keyspace.BySchema {
		return ddl.Scope{All: true}
	}
	scope := ddl.Scope{Schemas: l.buckets}
	for _, t := range slices.Concat(l.Shared, l.Homed) {
		scope.Tables = append(scope.Tables, t.ID())
	}
	return scope
}

// sequenceOwner is a sequence, with the table that owns it, or 0.
type sequenceOwner struct {
	name  Name
	table uint32
}

// chooseTables queues the queries that only a layout of whole tables needs. It returns a condition on pg_class for the tables to read.
// With schemas that is a list of OIDs, since the planner must know their number to choose good joins.
func (l *Layout) chooseTables(ctx context.Context, f *pipeline.Tx) (condition string, err error) {
	if !l.WholeTables() {
		return "true", nil
	}
	l.Kind = keyspace.Text
	f.Once(`
		SELECT n.nspname, c.relname, (SELECT refobjid FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND refclassid = c.tableoid AND deptype IN ('a', 'i'))
		  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		 WHERE c.relkind = 'S' AND c.relpersistence <> 't' AND n.nspname <> 'bucketshift' AND ` + l.relations + `
		   AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e' OFFSET 0) ORDER BY 1, 2`).
		Each(func(row pipeline.Row) {
			l.allSequences = append(l.allSequences, sequenceOwner{Name{string(row[0]), string(row[1])}, uint32(row.Int(2))})
		})
	if l.rules.By != keyspace.BySchema {
		return "true", nil
	}
	var oids []uint32
	f.Once("SELECT nspname FROM pg_namespace n WHERE NOT " + isTenant(l.rules)).Each(func(row pipeline.Row) { l.outside = append(l.outside, string(row[0])) })
	f.Once("SELECT c.oid FROM pg_class c WHERE c.relkind IN ('r', 'p', 'f') AND " + l.relations).Each(func(row pipeline.Row) { oids = append(oids, uint32(row.Int(0))) })
	err = f.Flush(ctx)
	return fmt.Sprintf("c.oid = ANY ('%s'::oid[])", pg.OIDArray(oids)), err
}

// OwnSequences lists the sequences that belong to the layout's buckets.
func (l *Layout) OwnSequences() (own []Name) {
	roles := map[uint32]Role{}
	for _, t := range l.tables {
		roles[t.OID] = t.Role
	}
	for _, s := range l.allSequences {
		role, owned := roles[s.table]
		switch {
		case l.rules.By == keyspace.BySchema && !slices.Contains(l.buckets, s.name.Schema):
		case l.rules.By == keyspace.BySchema, role == Moving, l.rules.OneBucket() && len(l.buckets) > 0 && (!owned || role == Ignored):
			own = append(own, s.name)
		}
	}
	return own
}

// pairOwnSequences replaces the pairs of the buckets' own sequences by pairs that are Own.
// It leaves out the sequences that the target does not have yet.
func (l *Layout) pairOwnSequences(target *Layout) {
	own, theirs := map[Name]bool{}, map[Name]bool{}
	for _, s := range target.allSequences {
		theirs[s.name] = true
	}
	var pairs []SequencePair
	for _, name := range l.OwnSequences() {
		if own[name] = true; theirs[name] {
			pairs = append(pairs, SequencePair{SequenceUse: SequenceUse{Name: name}, Target: name, Own: true})
		}
	}
	l.Sequences = append(slices.DeleteFunc(l.Sequences, func(p SequencePair) bool { return own[p.Name] }), pairs...)
}

// AssumeCreated has Pair assume that the target has each of the buckets' tables as it is here, since a move creates them before it copies.
func (l *Layout) AssumeCreated() { l.createsTables = true }

// twin is the table that a move would make of t on its target.
func (t *Table) twin() *Table {
	twin := *t
	twin.References = nil
	return &twin
}

// Of is the layout with only one of its buckets, for Definitions.
func (l *Layout) Of(bucket string) *Layout {
	one := *l
	one.buckets = []string{bucket}
	one.tables = slices.DeleteFunc(l.Tables(), func(t *Table) bool { return t.WholeIn != "" && t.WholeIn != bucket })
	return &one
}

// Buckets lists the buckets that Discover was given.
func (l *Layout) Buckets() []string { return l.buckets }
