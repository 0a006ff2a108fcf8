package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// examiner finds, before any copy, the rows at which a move would stop or its cutover be refused.
type examiner struct {
	*checker
	source, target *side
	scope          tenancy.Set
	request        Request
	unsound        bool // there is an error already, which may keep a table from being read
	occupied       map[*schema.Table]bool

	wanted []*wanted // for the next round
	seen   map[string]bool
	named  map[*schema.Table]bool
}

// arriving is rows that a move would write to the target: those of table, under the alias t, for which where is true.
type arriving struct {
	table *schema.Table
	where string
	args  []pipeline.Arg
	// fetched says that they are shared rows, which arrive only because they are referred to.
	fetched bool
}

// rows reads the scope's rows, about once for each foreign key and each constraint that the target could refuse them by.
// Unless the request is thorough it reads only a sample of their references to tables that stay.
func (c *checker) rows(ctx context.Context, source, target *side, r Request) error {
	e := &examiner{checker: c, source: source, target: target, scope: c.cluster.Scope(r.Buckets...), request: r, unsound: c.failed(), seen: map[string]bool{}, named: map[*schema.Table]bool{}}
	var round []arriving
	for _, t := range source.layout.Moving {
		if t.OnTarget != nil {
			round = append(round, arriving{table: t, where: e.scope.Where(t, "t")})
		}
	}
	if r.Thorough {
		if err := e.findOccupied(ctx); err != nil {
			return err
		}
	}
	for len(round) > 0 {
		var probes []*probe
		for _, a := range round {
			probes = append(probes, e.references(a)...)
			if r.Thorough && a.table.OnTarget != nil && a.table.WholeIn == "" {
				probes = append(probes, e.constraints(a)...)
			}
		}
		if err := e.probe(ctx, probes); err != nil {
			return err
		}
		round = e.nextRound()
	}
	return nil
}

// findOccupied finds the tables that have any row on the target. In the others nothing can clash.
func (e *examiner) findOccupied(ctx context.Context) error {
	e.occupied = map[*schema.Table]bool{}
	var probes []*probe
	for _, t := range slices.Concat(e.source.layout.Moving, e.source.layout.Shared) {
		if t.OnTarget != nil && t.WholeIn == "" {
			probes = append(probes, &probe{table: t, found: func(pipeline.Row) { e.occupied[t] = true }})
		}
	}
	return e.send(ctx, e.target.DB, probes, func(f *schema.Reads, p *probe) {
		f.Of(p.table, fmt.Sprintf("SELECT FROM %s LIMIT 1", p.table.OnTarget.From())).About(p).Each(p.note)
	})
}

func (e *examiner) constraints(a arriving) (probes []*probe) {
	t := a.table
	for _, k := range e.target.constraints[t.ID()] {
		ours, has := e.source.constraints.like(t.ID(), k)
		holds := has && ours.Valid // of every row on the source
		switch k.Kind {
		case uniqueIndex, exclusion:
			if !holds {
				probes = append(probes, e.clashWithin(a, k))
			}
			if e.mayClash(t) && (a.fetched || !k.confinedTo(t.Bucket)) {
				probes = append(probes, e.clashThere(a, k))
			}
		case rowCheck, notNull, domainCheck, partitions, generated:
			if c := t.Column(k.Name); (!holds || k.Calls) && (k.Kind != generated || c != nil && !c.Local) {
				probes = append(probes, e.broken(a, k, has && !ours.Valid))
			}
		}
	}
	return slices.DeleteFunc(probes, func(p *probe) bool { return p == nil })
}

// mayClash reports whether the target has rows of t that can be told from the bucket's own.
// During a copy a follower's rows cannot, since they may arrive before their parents.
func (e *examiner) mayClash(t *schema.Table) bool {
	return e.occupied[t] && (t.Follows == nil || !e.request.Started)
}

// confinedTo reports whether only rows with the same value in the column can clash.
func (k constraint) confinedTo(c *schema.Column) bool {
	for i, expression := range k.Expressions {
		if c != nil && (expression == c.Name || expression == pg.Ident(c.Name)) && (k.Operators[i] == "=" || strings.HasSuffix(k.Operators[i], ".=)")) {
			return true
		}
	}
	return false
}

// applies is true of the rows that the constraint is about.
func (k constraint) applies() string {
	parts := slices.DeleteFunc([]string{"true", k.Predicate, k.Within}, func(part string) bool { return part == "" })
	return "(" + strings.Join(parts, ") AND (") + ")"
}

// entries lists the index's expressions as e0, e1 and so on.
func (k constraint) entries() string {
	return pg.List(k.Expressions, ", ", func(i int, expression string) string { return fmt.Sprintf("%s AS e%d", expression, i) })
}

// clashes is true where the entry under alias meets the one that other spells.
func (k constraint) clashes(alias string, other func(i int) string) string {
	return pg.List(k.Expressions, " AND ", func(i int, _ string) string {
		entry := fmt.Sprintf("%s.e%d", alias, i)
		if k.Collations[i] != "" {
			entry += " COLLATE " + k.Collations[i]
		}
		same := fmt.Sprintf("(%s) %s %s", other(i), k.Operators[i], entry)
		if k.NullsEqual {
			return fmt.Sprintf("(%s OR (%s) IS NULL AND %s IS NULL)", same, other(i), entry)
		}
		return same
	})
}

func (k constraint) show(row pipeline.Row) string {
	return change.RawKey(nullsShown(row)).ShowAs(k.Expressions)
}

func nullsShown(row pipeline.Row) pipeline.Row {
	shown := slices.Clone(row)
	for i := range shown {
		if shown[i] == nil {
			shown[i] = []byte("NULL")
		}
	}
	return shown
}

// clashThere finds a value that another bucket's row has on the target.
func (e *examiner) clashThere(a arriving, k constraint) *probe {
	t, columns := a.table, k.columnsOf(a.table)
	if len(columns) == 0 {
		return nil
	}
	others := "true"
	remedy := fmt.Sprintf("give one of the two rows another value. bucketshift init --interleave-sequences %d keeps new ids apart", e.target.interleavedFor)
	if !a.fetched {
		others = "NOT " + e.scope.Filter(t, "t") + " AND NOT " + shared.Replaceable(t, e.source.layout, e.scope, pg.Literal(e.source.Name))
	}
	return &probe{
		table: t, args: a.args, firstOnly: true,
		read: fmt.Sprintf("SELECT %s FROM %s t WHERE %s", schema.Select("t", columns), t.From(), a.where),
		ask: fmt.Sprintf("SELECT r.* FROM (SELECT %s FROM %s WHERE %s) r, LATERAL (SELECT FROM %s t WHERE %s AND %[3]s AND %[6]s LIMIT 1) other LIMIT 1",
			k.entries(), schema.Unnest("t", columns), k.applies(), t.From(), k.clashes("r", func(i int) string { return k.Expressions[i] }), others),
		found: func(row pipeline.Row) {
			e.add(Error, e.target.Name, found("%s under %s of %s is taken on %s by a row of another bucket, or of none",
				k.show(row), schema.Shown(k.Name), t, e.target.Name).Then("%s", remedy))
		},
	}
}

// clashWithin finds two arriving rows that conflict under a constraint which only the target enforces.
func (e *examiner) clashWithin(a arriving, k constraint) *probe {
	if k.Within != "" && e.source.layout.Table(k.On.SQL()) == nil && strings.Contains(k.Within, "satisfies_hash_partition") {
		return nil // the condition names the target's own table
	}
	local := k
	local.Collations = make([]string, len(k.Collations)) // the source may lack them
	where := a.where
	if k.Within != "" && e.source.layout.Table(k.On.SQL()) != nil {
		local.Within, where = "", where+within(k.On)
	}
	return &probe{
		table: a.table, args: a.args, firstOnly: true,
		read: fmt.Sprintf("WITH r AS MATERIALIZED (SELECT %s, row_number() OVER () AS n FROM %s t WHERE %s AND %s) SELECT a.* FROM r a JOIN r b ON a.n < b.n AND %s LIMIT 1",
			k.entries(), a.table.From(), where, local.applies(), local.clashes("a", func(i int) string { return fmt.Sprintf("b.e%d", i) })),
		found: func(row pipeline.Row) {
			e.add(Error, e.target.Name, found("%s under %s of %s is in two of the bucket's rows, which only %s allows",
				k.show(row[:len(row)-1]), schema.Shown(k.Name), a.table, e.source.Name).Then("correct those rows, or drop that constraint on %s", e.target.Name))
		},
	}
}

// within confines rows under the alias t to a partition.
func within(partition schema.Name) string {
	return fmt.Sprintf(" AND t.tableoid IN (SELECT relid FROM pg_partition_tree(to_regclass(%s)))", pg.Literal(partition.SQL()))
}

// broken finds a row that fails a check on the target. notValid says that the source has the constraint as NOT VALID.
func (e *examiner) broken(a arriving, k constraint, notValid bool) *probe {
	t, read := a.table, k.columnsOf(a.table)
	sent := read
	if k.Kind == domainCheck && len(read) > 0 {
		sent = []*schema.Column{{Name: "value", Type: k.Base}} // as the check calls it
	}
	// The key goes along under names that no column can have, to name the row.
	naming := slices.DeleteFunc(slices.Clone(t.Key), func(c *schema.Column) bool { return c.Digested != nil })
	var key []*schema.Column
	for i := range naming {
		key = append(key, &schema.Column{Name: fmt.Sprint("bucketshift key ", i), Type: "text"})
	}
	if len(sent)+len(key) == 0 {
		read, sent = t.Columns[:1], t.Columns[:1]
	}
	return &probe{
		table: t, args: a.args, firstOnly: true, unpinned: true,
		read: fmt.Sprintf("SELECT %s FROM %s t WHERE %s", schema.Select("t", slices.Concat(naming, read)), t.From(), a.where),
		ask: fmt.Sprintf("SELECT %s FROM %s WHERE %s AND (%s) IS FALSE LIMIT 1",
			schema.Select("t", key), schema.Unnest("t", slices.Concat(key, sent)), k.applies(), k.Expressions[0]),
		found: func(row pipeline.Row) {
			which := "a row"
			if len(row) > 0 {
				which = "row " + change.RawKey(nullsShown(row)).ShowAs(schema.Names(naming))
			}
			switch {
			case k.Kind == partitions:
				e.add(Error, e.target.Name, found("%s of %s fits no partition on %s", which, t, e.target.Name).Then("create the partition there, as it is on %s", e.source.Name))
			case k.Kind == generated:
				e.add(Error, e.target.Name, found("%s in %s of %s would be generated with another value on %s", schema.Shown(k.Name), which, t, e.target.Name).
					Then("generate that column by the same expression and functions on both"))
			case notValid:
				e.add(Error, e.source.Name, found("%s, under %s of %s breaks a constraint that is NOT VALID, which %s enforces on every new row", which, k, t, e.target.Name).
					Then("correct the rows of %s where this is false: %s", t, k.Expressions[0]))
			default:
				e.add(Error, e.target.Name, found("%s, under %s of %s breaks a constraint of %s that the source lacks or computes otherwise", which, k, t, e.target.Name).
					Then("drop it there, or correct the rows of %s where this is false: %s", t, k.Expressions[0]))
			}
		},
	}
}
