package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// definitions finds why the objects of buckets that are whole tables cannot be made on the target.
func (c *checker) definitions(ctx context.Context, source, target *side, r Request) error {
	if !source.layout.WholeTables() {
		return nil
	}
	obstacles, err := ddl.Obstacles(ctx, source.DB, target.DB, schema.Definitions(source.layout, target.layout), source.Name, target.Name, source.layout.BucketOf)
	if err != nil {
		return err
	}
	c.add(Error, target.Name, obstacles...)
	guards, err := target.Guards(ctx, r.Buckets)
	if err != nil {
		return err
	}
	// What an earlier move has left there is bucketshift's own to change.
	maps.DeleteFunc(guards, func(bucket string, g fence.Guard) bool { return g.Move != 0 || slices.Contains(r.Forced, bucket) })
	for _, bucket := range slices.Sorted(maps.Keys(guards)) {
		if err := c.surplus(ctx, source, target, r, bucket); err != nil {
			return err
		}
	}
	return nil
}

// surplus refuses a first move that would drop or replace something which a person has made on the target.
func (c *checker) surplus(ctx context.Context, source, target *side, r Request, bucket string) error {
	scope := schema.Definitions(source.layout.Of(bucket), target.layout.Of(bucket))
	theirs, err := ddl.Read(ctx, target.DB, scope)
	if err != nil || len(theirs.Objects) == 0 {
		return err
	}
	ours, err := ddl.Read(ctx, source.DB, scope)
	if err != nil {
		return err
	}
	names := seq.Map(ddl.Diff(ours, theirs, new(ddl.Memory)).Surplus(), ddl.Object.String)
	if len(names) > 0 {
		c.refuse(r, bucket, found("a move makes bucket %s on %s as it is on %s, and would drop or replace %s", refusal.Arg(bucket), target.Name, source.Name, refusal.Printable(few(names))).
			Then("drop them on %s, and make any change after the move; or add %s to have them dropped", target.Name, refusal.Flag(refusal.Force)).Offering(refusal.Force))
	}
	return nil
}

// unpublished refuses tables that a reader of all shards gets from the source, and would not get from the target. One that a move
// makes there is in no publication, and no subscription knows of it.
func (c *checker) unpublished(ctx context.Context, source, target *side) error {
	slots := source.downstream.Slots(config.Application, config.Marked)
	if !source.layout.WholeTables() || slots == nil {
		return nil
	}
	tables := seq.Map(source.layout.Parts(), func(t *schema.Table) string { return t.Name.SQL() })
	type published struct{ Table, Publication string }
	const query = `
		SELECT name, min(quote_ident(pubname)) FROM unnest($1::text[]) name JOIN pg_class c ON c.oid = to_regclass(name), pg_publication p
		 WHERE ` + subscribers.Publishes + ` GROUP BY 1 ORDER BY 1`
	ours, err := pg.Rows[published](ctx, source.DB, query, tables)
	if err != nil {
		return err
	}
	theirs, err := pg.Rows[published](ctx, target.DB, query, tables)
	if err != nil {
		return err
	}
	var names, steps []string
	for _, p := range ours {
		if slices.ContainsFunc(theirs, func(other published) bool { return other.Table == p.Table }) {
			continue
		}
		t := source.layout.Table(p.Table)
		if target.layout.Table(p.Table) == nil {
			only := "--table=" + p.Table
			if c.cluster.Space.By == keyspace.BySchema {
				only = "--schema=" + pg.Ident(t.Name.Schema)
			}
			steps = seq.AppendNew(steps, fmt.Sprintf(`\! pg_dump --section=pre-data %s "$SOURCE" | psql -q "$TARGET"`, refusal.Arg(only)))
		}
		names, steps = append(names, t.String()), append(steps, fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE ONLY %s;", p.Publication, p.Table))
	}
	if names != nil {
		c.add(Error, target.Name, found("%s publishes %s, and %s does not, so after the cutover the reader of slot %s would get none of their changes",
			source.Name, few(names), target.Name, slots[0]).
			Then("-- in psql on %s, with the two shards' URLs in $SOURCE and $TARGET\n%s\n-- then on the subscriber: ALTER SUBSCRIPTION ... REFRESH PUBLICATION",
				target.Name, strings.Join(steps, "\n")))
	}
	return nil
}

// bucketProblems finds the tables that keep any of a shard's own buckets from moving.
func (c *checker) bucketProblems(ctx context.Context, s *side) error {
	if !s.layout.WholeTables() {
		return nil
	}
	guards, err := fence.ReadAll(ctx, s.DB)
	if err != nil {
		return err
	}
	owned := fence.Buckets(seq.Filter(guards, fence.Guard.Owns))
	return schema.DiscoverEach(ctx, s.DB, c.cluster.Config.Tables, owned, func(layout *schema.Layout) error {
		c.add(Error, s.Name, layout.Problems...)
		return nil
	})
}
