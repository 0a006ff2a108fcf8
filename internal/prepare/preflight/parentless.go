package preflight

import (
	"context"
	"fmt"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Of a larger table, a sample of about this size is read.
const parentlessSampleBytes = 16 << 20

// parentlessRows counts the rows whose parent is gone, as in the history of a deleted record. Nothing tells whose they are, so no move takes them.
func (c *checker) parentlessRows(ctx context.Context, s *side) error {
	var reads schema.Reads
	for _, t := range s.layout.Moving {
		links := t.UncheckedLinks()
		if len(links) == 0 {
			continue
		}
		percent := fmt.Sprintf("(SELECT least(100, 100.0 * %d / greatest(1, sum(pg_relation_size(leaf)))) FROM unnest($1::oid[]) leaf)", parentlessSampleBytes)
		// OFFSET 0 keeps each to a probe of the parent's index.
		gone := pg.List(links, " OR ", func(_ int, link *schema.ForeignKey) string {
			return fmt.Sprintf("%s AND NOT EXISTS (SELECT FROM %s p WHERE %s OFFSET 0)", link.Refers("t"), link.Parent.From(), link.On("t", "p"))
		})
		reads.Of(t, fmt.Sprintf("SELECT (count(*) * 100 / %[1]s)::bigint, %[1]s < 100 FROM %s t TABLESAMPLE SYSTEM (%[1]s) WHERE %[3]s HAVING count(*) > 0",
			percent, t.From(), gone), pipeline.Text(pg.OIDArray(schema.LeafOIDs(t)))).Each(func(row pipeline.Row) {
			count := string(row[0])
			if row.Bool(1) {
				count = "about " + count
			}
			c.add(Warning, s.Name, found("%s rows of %s follow a row that is gone, so they are in no bucket and stay behind", count, t).
				Then("if tenants read them, as the history of what they have deleted, give %s the bucket column in place of follows", t))
		})
	}
	if err := reads.To(ctx, s.DB); pg.Code(err) != pg.InsufficientPrivilege { // which is a finding of its own
		return err
	}
	return nil
}
