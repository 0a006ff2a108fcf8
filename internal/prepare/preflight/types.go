package preflight

import (
	"context"
	"fmt"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/discover"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A remedy names at most this many types of a table. The next check names the rest.
const maxNamedTypes = 50

// UnlistedTypes finds the polymorphic tables with rows of a type that follows does not list. Nothing tells whose those rows are.
func UnlistedTypes(ctx context.Context, shard *cluster.Shard, layout *schema.Layout) (causes []*refusal.Refusal, err error) {
	var reads schema.Reads
	var affected []*schema.Table
	for _, t := range layout.Moving {
		if t.TypeColumns() != nil {
			reads.Of(t, "SELECT FROM ("+t.AnyUnlisted()+") answer(has) WHERE has").Each(func(pipeline.Row) { affected = append(affected, t) })
		}
	}
	err = reads.To(ctx, shard.DB)
	for i := 0; i < len(affected) && err == nil; i++ {
		var cause *refusal.Refusal
		if cause, err = nameTypes(ctx, shard, layout, affected[i]); cause != nil {
			causes = append(causes, cause)
		}
	}
	return causes, err
}

// nameTypes counts a table's unlisted types, and proposes a rule that lists them. It returns nil if their rows have just gone.
func nameTypes(ctx context.Context, shard *cluster.Shard, layout *schema.Layout, t *schema.Table) (*refusal.Refusal, error) {
	columns := t.TypeColumns()
	texts := pg.List(columns, ", ", func(_ int, c *schema.Column) string { return "t." + pg.Ident(c.Name) + "::text" })
	var types [][]string
	var counts []string
	var f pipeline.Pipeline
	f.Once(fmt.Sprintf("SELECT count(*), %s FROM %s t WHERE %s AND %s GROUP BY %[1]s ORDER BY 1 DESC, 2 LIMIT %[5]d",
		texts, t.From(), t.Unlisted("t"), t.Typed("t"), maxNamedTypes)).Each(func(row pipeline.Row) {
		values := make([]string, len(columns))
		shown := pg.List(row[1:], ", ", func(i int, value []byte) string {
			if values[i] = string(value); value == nil {
				return "NULL"
			}
			return "'" + refusal.Printable(values[i]) + "'"
		})
		types, counts = append(types, values), append(counts, fmt.Sprintf("%d of %s", row.Int(0), shown))
	})
	if err := f.To(ctx, shard.DB); err != nil || types == nil {
		return nil, err
	}
	rule, err := discover.Types(ctx, shard.Server, layout, t, types)
	return found("%s has rows of types that follows does not list, and they would stay behind: %s", t, few(counts)).Then("%s", rule), err
}

func (c *checker) unlistedTypes(ctx context.Context, s *side) error {
	causes, err := UnlistedTypes(ctx, s.Shard, s.layout)
	if pg.Code(err) == pg.InsufficientPrivilege {
		return nil // a finding of its own
	}
	c.add(Error, s.Name, causes...)
	return err
}
