package preflight

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// createIndex spares the table's writers where it can: a partitioned table cannot be indexed concurrently.
func createIndex(t *schema.Table, columns string) string {
	if t.Partitioned() {
		return fmt.Sprintf("CREATE INDEX ON %s (%s);", t.Name.SQL(), columns)
	}
	return fmt.Sprintf("CREATE INDEX CONCURRENTLY ON %s (%s);", t.Name.SQL(), columns)
}

// yes is the row of a query that has one or none.
type yes struct{ True bool }

// unindexed is some tables that lack an index, with the statements that make them.
type unindexed struct{ names, remedies []string }

func (u *unindexed) add(name, remedy string) {
	u.names, u.remedies = seq.AppendNew(u.names, name), seq.AppendNew(u.remedies, remedy)
}

// warnOf queues an empty query, so that it warns once, after the batch's earlier answers have added their tables to u.
// problem is a format that takes their names.
func (c *checker) warnOf(s *side, u *unindexed, problem, lead string) {
	pg.Each(s.batch.Queue("SELECT true"), func(yes) {
		if u.names != nil {
			c.add(Warning, s.Name, found(problem, few(u.names)).Then("%s%s", lead, strings.Join(u.remedies, "\n")))
		}
	})
}

// bucketIndexes finds the tables in which no index leads to a bucket's rows, though one could.
func (c *checker) bucketIndexes(s *side) {
	var tables []*schema.Table
	var columns, collations []string
	for _, t := range s.layout.Moving {
		if t.Follows != nil {
			tables, columns, collations = append(tables, t), append(columns, t.FollowsBy()), append(collations, "")
		} else if collation, helps := c.cluster.Space.Index(); helps {
			tables, columns, collations = append(tables, t), append(columns, t.Bucket.Name), append(collations, collation)
		}
	}
	var lacking unindexed
	pg.Each(s.batch.Queue(`
		SELECT n - 1 FROM unnest($1::oid[], $2::text[], $3::text[]) WITH ORDINALITY t(relid, name, in_bytes, n)
		 WHERE NOT EXISTS (SELECT FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
		                    WHERE i.indrelid = relid AND a.attname = name AND i.indpred IS NULL AND i.indisvalid
		                      AND (in_bytes = '' OR i.indcollation[0] = '"C"'::regcollation)) ORDER BY n`,
		schema.OIDs(tables), columns, collations), func(row struct{ N int }) {
		lacking.add(tables[row.N].String(), createIndex(tables[row.N], pg.Ident(columns[row.N])+collations[row.N]))
	})
	c.warnOf(s, &lacking, "no index begins with the bucket column in %s, so a move reads every bucket's rows there", "")
}

// conversions finds links that no plain index can serve.
func (c *checker) conversions(s *side) {
	var lacking unindexed
	for _, t := range s.layout.Moving {
		for _, link := range t.Follows {
			if index := link.ConversionIndex(); index != nil {
				pg.Each(s.batch.Queue(`
					SELECT true WHERE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND indisvalid AND strpos(pg_get_expr(indexprs, indrelid), $2) > 0
					                            AND strpos(pg_get_expr(indexprs, indrelid), ')::' || $3 || E'\n') > 0)`, t.OID, index.Column, index.Type),
					func(yes) { lacking.add(t.String()+"."+schema.Shown(index.Column), createIndex(t, index.Definition)) })
			}
		}
	}
	c.warnOf(s, &lacking, "no index serves the conversion of %s to a parent's type, so a move scans the table for each new parent row, even during the pause", "")
}

// A pause can afford to read a keyless table of about this many rows.
const maxScannedRows = 100_000

// keylessScans finds large keyless tables in which no index narrows a search beyond the bucket.
func (c *checker) keylessScans(s *side) {
	var lacking unindexed
	for _, t := range s.layout.Moving {
		narrows := func(c *schema.Column) bool { return c != t.Bucket }
		locators := t.Key[:max(0, len(t.Key)-1)]
		if !t.Keyless() || slices.ContainsFunc(t.Probe(locators), narrows) {
			continue
		}
		remedy := fmt.Sprintf("-- give %s a primary key", t)
		if slices.ContainsFunc(locators, narrows) {
			remedy = createIndex(t, schema.Select("", locators[:min(len(locators), 4)]))
		}
		pg.Each(s.batch.Queue(`SELECT true FROM pg_class WHERE oid = $1 AND reltuples >= $2`, t.OID, maxScannedRows), func(yes) { lacking.add(t.String(), remedy) })
	}
	c.warnOf(s, &lacking, "no key and no index finds a changed row in %s, so the pause reads the bucket's rows there, and may not fit max_pause", "-- on every shard\n")
}

// optionalParents finds followers that would leave rows behind, which no comparison of the bucket can notice.
func (c *checker) optionalParents(s *side) {
	for _, t := range s.layout.Moving {
		if len(t.Follows) != 1 || t.Follows[0].NeverNull() {
			continue
		}
		remedy := "if every row belongs to a tenant, make that key NOT NULL"
		if i := slices.IndexFunc(t.References, func(fk *schema.ForeignKey) bool {
			return fk.Parent != t && fk.Parent.Role == schema.Moving && fk.NeverNull()
		}); i >= 0 {
			remedy = fmt.Sprintf("under %s, follow %s instead: every row refers to it", t.Section(), t.References[i].Parent)
		}
		c.add(Warning, s.Name, found("%s follows %s by a key that can be NULL, and such rows stay behind", t, t.Follows[0].Parent).Then("%s", remedy))
	}
}

// firingTriggers refuses the target's triggers and rules that fire even under the replica role, since they have run on the source
// already. Where a move creates the tables, ddl.Obstacles refuses those of the source, which the target would get.
func (c *checker) firingTriggers(s *side) {
	pg.Each(s.batch.Queue(`
		SELECT kind, name, nspname, relname, (pg_identify_object('pg_class'::regclass, relid, 0)).identity FROM (
		  SELECT 'TRIGGER', quote_ident(tgname), tgrelid FROM pg_trigger
		   WHERE tgenabled IN ('A', 'R') AND tgname <> ALL ($2) AND tgtype & 28 <> 0 AND NOT tgisinternal
		  UNION ALL SELECT 'RULE', quote_ident(rulename), ev_class FROM pg_rewrite WHERE ev_enabled IN ('A', 'R')) firing(kind, name, relid)
		  JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace WHERE relid = ANY ($1)`,
		schema.OIDs(schema.WithPartitions(slices.Concat(s.layout.Moving, s.layout.Shared)...)), enforce.Triggers),
		func(f struct{ Kind, Name, Schema, Table, Quoted string }) {
			c.add(Error, s.Name, found("%s %s on %s would fire for every row that a move writes", strings.ToLower(f.Kind), f.Name, schema.Name{Schema: f.Schema, Object: f.Table}).
				Then("ALTER TABLE %s ENABLE %s %s; -- it then fires for the application alone", f.Quoted, f.Kind, f.Name))
		})
}

// targetRows refuses to write over rows that may be the only copy of a write.
func (c *checker) targetRows(ctx context.Context, s *side, r Request) error {
	records, err := copies.Read(ctx, s.DB, r.Buckets)
	kept, check := slices.Collect(maps.Keys(records)), copies.Copy.Check
	if space := c.cluster.Space; !space.KeyIsName() { // an old copy may have the keys under another name
		records, err = copies.ReadOver(ctx, s.DB, space, r.Buckets)
		kept, check = records.Overlapping(space, r.Buckets), copies.Copy.CheckOver
	}
	if err != nil {
		return err
	}
	var old, fresh []string
	forced, withCopy := c.cluster.Scope(r.Forced...), c.cluster.Scope(kept...)
	for bucket, guard := range s.guards {
		switch {
		case guard.Owns():
			c.refuse(r, bucket, found("bucket %s is on two shards: both %s and %s own it", refusal.Arg(bucket), r.Source, r.Target).
				Then("run: bucketshift recover %s", refusal.Arg(bucket)))
		case r.Started && guard.State == fence.Importing, forced.Has(bucket):
		case withCopy.Has(bucket):
			old = append(old, bucket)
		default:
			fresh = append(fresh, bucket)
		}
	}
	gate := pace.New(pace.Limits{Workers: min(c.cluster.Config.CopyWorkers, 2)})
	oldCopies := copies.Copy{DB: s.DB, Scope: c.cluster.Scope(old...), Layout: s.layout, Gate: gate}
	changed, err := check(oldCopies, ctx, records)
	if err != nil {
		return err
	}
	source, err := c.cluster.Shard(ctx, r.Source)
	if err != nil {
		return err
	}
	unsent, err := oldCopies.Unsent(ctx, changed, records, s.Name, r.Source, source.DB)
	if err != nil {
		return err
	}
	for bucket, why := range changed {
		if cause := unsent[bucket]; cause != nil {
			c.refuse(r, bucket, cause)
			continue
		}
		c.refuse(r, bucket, found("the old copy of bucket %s may hold a write that %s lacks: %s", refusal.Arg(bucket), r.Source, why).
			Then("copy that write to the owner, then add %s to overwrite the old copy", refusal.Flag(refusal.Force)).Offering(refusal.Force))
	}
	occupants, err := copier.Occupants(ctx, s.DB, c.cluster.Scope(fresh...), s.layout.Moving)
	for bucket, t := range occupants {
		c.refuse(r, bucket, found("bucket %s is on two shards: %s owns it, and %s has rows of it on %s", refusal.Arg(bucket), r.Source, t, r.Target).
			Then("save what you need of those rows and delete them, or add %s to overwrite them", refusal.Flag(refusal.Force)).Offering(refusal.Force))
	}
	return err
}

// missingPartitions refuses a partition that the target lacks, if it has a bucket's rows.
func (c *checker) missingPartitions(ctx context.Context, source *side, r Request) error {
	occupants, err := copier.Occupants(ctx, source.DB, c.cluster.Scope(r.Buckets...), source.layout.SourceOnly)
	for bucket, t := range occupants {
		c.refuse(r, bucket, schema.Missing(t, r.Source, r.Target))
	}
	return err
}

// size asks the planner, which reads no rows.
func (c *checker) size(ctx context.Context, s *side, buckets []string) error {
	var rows, bytes float64
	var f schema.Reads
	scope := c.cluster.Scope(buckets...)
	for _, t := range s.layout.Moving {
		f.Of(t, fmt.Sprintf("EXPLAIN (FORMAT JSON) SELECT t.* FROM %s t WHERE %s", t.From(), scope.Where(t, "t"))).Scan(func(row pipeline.Row) error {
			var plans [1]struct {
				Plan struct {
					Rows  float64 `json:"Plan Rows"`
					Width float64 `json:"Plan Width"`
				}
			}
			err := json.Unmarshal(row[0], &plans)
			rows, bytes = rows+plans[0].Plan.Rows, bytes+plans[0].Plan.Rows*plans[0].Plan.Width
			return err
		})
	}
	if err := f.To(ctx, s.DB); err != nil {
		return err
	}
	factor := scope.Misjudged()
	c.add(Info, s.Name, found("to copy: about %.0f rows and %s in %d tables, by the planner's statistics and without indexes or TOAST",
		rows*factor, config.Bytes(bytes*factor), len(s.layout.Moving)))
	return nil
}
