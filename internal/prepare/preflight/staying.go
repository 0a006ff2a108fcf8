package preflight

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/discover"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// unclassified sorts the tables that nothing classifies by whether they have rows. One that the role may not read counts by its size.
// Foreign tables and an extension's own are neither.
func unclassified(ctx context.Context, db *pgxpool.Pool, layout *schema.Layout) (filled, empty []*schema.Table, err error) {
	tables := layout.Unclassified()
	if len(tables) == 0 {
		return nil, nil, nil
	}
	rows, _ := db.Query(ctx, `
		SELECT n - 1, relkind <> 'r' OR pg_relation_size(c.oid) > 0,
		       has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AND NOT relrowsecurity
		  FROM unnest($1::oid[]) WITH ORDINALITY t(relid, n) JOIN pg_class c ON c.oid = relid
		 WHERE relkind <> 'f' AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e') ORDER BY n`, schema.OIDs(tables))
	var listed []*schema.Table
	var reads schema.Reads
	hasRows := map[*schema.Table]bool{}
	var i int
	var hasPages, readable bool
	_, err = pgx.ForEachRow(rows, []any{&i, &hasPages, &readable}, func() error {
		t := tables[i]
		if listed, hasRows[t] = append(listed, t), hasPages; hasPages && readable {
			reads.Of(t, fmt.Sprintf("SELECT EXISTS (SELECT FROM %s)", t.From())).Each(func(row pipeline.Row) { hasRows[t] = row.Bool(0) })
		}
		return nil
	})
	if err = cmp.Or(err, reads.To(ctx, db)); err != nil {
		return nil, nil, err
	}
	isFilled := func(t *schema.Table) bool { return hasRows[t] }
	return seq.Filter(listed, isFilled), slices.DeleteFunc(listed, isFilled), nil
}

func namesOf(tables []*schema.Table) string {
	return strings.Join(seq.Map(tables, (*schema.Table).String), ", ")
}

// unplaced says, for a message, what an unclassified table lacks.
func unplaced(wholeTables bool) string {
	if wholeTables {
		return "neither a bucket nor a rule"
	}
	return "neither the bucket column nor a rule"
}

func stayBehind(wholeTables bool, tables string) *refusal.Refusal {
	return found("these tables have rows, and %s, so they would stay behind: %s", unplaced(wholeTables), tables)
}

// Unclassified finds the tables that have rows and no rule. No foreign key ties them to a bucket, but the application may.
// It also returns those that are empty.
func Unclassified(ctx context.Context, shard *cluster.Shard, layout *schema.Layout) (cause *refusal.Refusal, empty []*schema.Table, err error) {
	filled, empty, err := unclassified(ctx, shard.DB, layout)
	if err != nil {
		return nil, nil, err
	}
	cause, err = proposeRules(ctx, shard, layout, filled)
	return cause, empty, err
}

// proposeRules returns nil if there are no tables.
func proposeRules(ctx context.Context, shard *cluster.Shard, layout *schema.Layout, tables []*schema.Table) (*refusal.Refusal, error) {
	if len(tables) == 0 {
		return nil, nil
	}
	rules, err := discover.Rules(ctx, shard.Server, layout, tables)
	return stayBehind(layout.WholeTables(), namesOf(tables)).Then("# add to the configuration, after reading each GUESS\n%s", rules), err
}

// StayingBehind names the tables that have rows and no rule, on any shard that answers. It returns "" if there is none.
func StayingBehind(ctx context.Context, cl *cluster.Cluster) string {
	names, _ := cluster.Gather(ctx, cl, func(ctx context.Context, shard *cluster.Shard) ([]string, error) {
		layout, err := cl.Layout(ctx, shard)
		if err != nil {
			return nil, err
		}
		filled, _, err := unclassified(ctx, shard.DB, layout)
		return seq.Map(filled, (*schema.Table).String), err
	})
	all := seq.Distinct(slices.Concat(slices.Collect(maps.Values(names))...))
	if len(all) == 0 {
		return ""
	}
	return stayBehind(cl.Space.WholeTables(), strings.Join(all, ", ")).Problem + "; no bucket can leave a shard where one has rows, and bucketshift check proposes a rule for each"
}

// staying refuses the tables that have rows and no rule, unless another finding proposes their rule already.
func (c *checker) staying(ctx context.Context, s *side) error {
	c.run(s.Name, c.parentlessRows(ctx, s))
	filled, empty, err := unclassified(ctx, s.DB, s.layout)
	if err != nil {
		return err
	}
	if len(empty) > 0 {
		c.add(Info, s.Name, found("these tables are empty, and have %s, so their rows would stay behind: %s", unplaced(s.layout.WholeTables()), namesOf(empty)).
			Then("bucketshift discover suggests a rule for each; without one, a table's first row refuses every move"))
	}
	s.unclassified = filled
	misspelled := c.misspelled(s)
	filled = slices.DeleteFunc(slices.Clone(filled), func(t *schema.Table) bool { return s.layout.HasProblem(t) || slices.Contains(misspelled, t) })
	if len(s.layout.Moving) == 0 && !s.layout.WholeTables() { // the bucket column is wrong, which is an error of its own
		return nil
	}
	cause, err := proposeRules(ctx, s.Shard, s.layout, filled)
	c.add(Error, s.Name, cause)
	return err
}

// misspelled refuses a name in bucket_column that no table has, where one that would stay behind has nearly that name.
func (c *checker) misspelled(s *side) (tables []*schema.Table) {
	for _, name := range c.cluster.Config.Tables.BucketColumns {
		if slices.ContainsFunc(s.layout.Tables(), func(t *schema.Table) bool { return t.ColumnLike(name) != nil }) {
			continue
		}
		for _, t := range s.layout.Unclassified() {
			for _, column := range t.Columns {
				// Short names, such as bid and aid, are near each other without being typos.
				if levenshtein.ComputeDistance(schema.NormalName(name), schema.NormalName(column.Name)) <= min(2, len(schema.NormalName(name))/4) {
					c.add(Error, s.Name, found("%s would stay behind: it has a column %s, and bucket_column names %s, which no table has",
						t, schema.Shown(column.Name), schema.Shown(name)).Then("in bucket_column, write %s for %s", config.Quote(column.Name), config.Quote(name)))
					tables = append(tables, t)
				}
			}
		}
	}
	return tables
}

// bucketColumnOf finds the column that would tell the buckets of a table which does not move, or returns "".
// In the tenants' own table that is the one that the other tables' bucket columns refer to.
func (c *checker) bucketColumnOf(t *schema.Table) (name string, own bool) {
	for _, name := range c.cluster.Config.Tables.BucketColumns {
		if column := t.ColumnLike(name); column != nil {
			return column.Name, true
		}
	}
	for _, fk := range t.ReferencedBy {
		if fk.Child.Bucket != nil && slices.Contains(fk.Columns, fk.Child.Bucket.Name) {
			return fk.ParentColumns[slices.Index(fk.Columns, fk.Child.Bucket.Name)], false
		}
	}
	return "", false
}

// ruleFor says how the rows of a table that stays, and that buckets refer to, get to another shard.
func (c *checker) ruleFor(t *schema.Table, shard string) string {
	switch column, own := c.bucketColumnOf(t); {
	case own:
		return fmt.Sprintf("# it has the bucket column: remove the rule under %s, and its rows move", t.Section())
	case column != "":
		return fmt.Sprintf("%s\nbucket_column = %s   # each row is a bucket's own", t.Section(), config.Quote(column))
	}
	return fmt.Sprintf("%s\nshared = true   # copies its rows with each move; or, if only %s writes it: home = %[2]q", t.Section(), shard)
}

// sharedTenantRows warns of a shared table whose rows belong to buckets: the wrong ones would arrive, and none would be kept current.
func (c *checker) sharedTenantRows(s *side) {
	for _, t := range s.layout.Shared {
		column, own := c.bucketColumnOf(t)
		if column == "" || t.IsPartition {
			continue
		}
		remedy := c.ruleFor(t, s.Name)
		if own && !t.Column(column).NotNull {
			remedy = fmt.Sprintf("%s\nshared = \"where_null\"   # rows with a bucket move, and the others are shared", t.Section())
		}
		c.add(Warning, s.Name, found("%s is shared although its rows belong to buckets, so they do not move with their bucket", t).Then("%s", remedy))
	}
}
