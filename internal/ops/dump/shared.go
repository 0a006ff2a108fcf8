package dump

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// A bucket needs the shared and home rows that it refers to, those that they refer to, and those that follow any of them.
// A move's walk learns from its target which rows it has brought already. A dump has no target, and must not keep their keys
// in memory. So the server walks, in one recursive query, and names each row by its place, which the snapshot keeps valid.

const placesPerFetch = 10_000

// places are rows of one partition, or of a table that has none.
type places struct {
	table int // in tables.shared
	leaf  int64
	ctids []string
}

func writeShared(ctx context.Context, s *snapshot, ts tables, script *script) error {
	if len(ts.shared) == 0 {
		return nil
	}
	const subject = "the shared rows that the bucket refers to"
	referring := seq.Filter(ts.own, func(t *schema.Table) bool { return len(keysToShared(t)) > 0 })
	if err := s.lock(ctx, slices.Concat(ts.shared, referring)...); err != nil {
		return s.explain(err, subject)
	}
	var f pipeline.Pipeline
	f.Once("DECLARE needed NO SCROLL CURSOR FOR " + neededSQL(s.scope, ts))
	var rows *copyBlock
	for current := -1; ; {
		page, err := fetchPlaces(ctx, s, &f)
		if err != nil {
			return s.explain(err, subject)
		}
		if len(page) == 0 {
			break
		}
		for _, p := range page {
			t := ts.shared[p.table]
			if p.table != current {
				rows.end()
				rows, current = script.mergedRows(t, t.Root().RowKey()), p.table
			}
			where := fmt.Sprintf(`t.tableoid = %d AND t.ctid = ANY ('{"%s"}'::tid[])`, p.leaf, strings.Join(p.ctids, `","`))
			if _, err := s.conn.PgConn().CopyTo(ctx, rows, copySQL(t, where)); err != nil {
				return s.explain(err, t.String())
			}
		}
	}
	_, err := s.conn.Exec(ctx, unlock)
	rows.end()
	return s.explain(err, subject)
}

func fetchPlaces(ctx context.Context, s *snapshot, f *pipeline.Pipeline) (page []places, err error) {
	f.Once(fmt.Sprintf("FETCH %d FROM needed", placesPerFetch)).Each(func(row pipeline.Row) {
		table, leaf := int(row.Int(0)), row.Int(1)
		if len(page) == 0 || page[len(page)-1].table != table || page[len(page)-1].leaf != leaf {
			page = append(page, places{table: table, leaf: leaf})
		}
		last := &page[len(page)-1]
		last.ctids = append(last.ctids, string(row[2]))
	})
	err = f.Send(ctx, s.conn.PgConn())
	return page, err
}

// neededSQL lists the table, the partition and the ctid of each row that is needed, in that order.
func neededSQL(scope tenancy.Set, ts tables) string {
	number := map[*schema.Table]int{}
	for i, t := range ts.shared {
		number[t] = i
	}
	// Common keeps another bucket's row out.
	parents := func(fk *schema.ForeignKey, children, fence string) string {
		return fmt.Sprintf("SELECT %d, p.* FROM (SELECT DISTINCT %s FROM %s) t, LATERAL (SELECT p.tableoid, p.ctid FROM %s p WHERE %s AND %s%s) p",
			number[fk.Parent], schema.Select("t", readBy(fk)), children, fk.Parent.From(), fk.On("t", "p"), fk.Parent.Common("p"), fence)
	}
	// The planner knows how many rows the bucket has, but not how many a later step has. A scan at each step would be quadratic in a long chain.
	const byKey = " OFFSET 0"
	var first, up, down []string
	for _, t := range ts.own {
		for _, fk := range keysToShared(t) {
			first = append(first, parents(fk, fk.Child.From()+" t WHERE "+scope.Where(t, "t"), ""))
		}
	}
	for i, t := range ts.shared {
		found := func(part *schema.Table) string {
			return fmt.Sprintf("(SELECT * FROM found WHERE n = %d) f, LATERAL (SELECT * FROM %s t WHERE t.ctid = f.place AND t.tableoid = f.leaf OFFSET 0) t", i, part.From())
		}
		for _, fk := range keysToShared(t) {
			up = append(up, parents(fk, found(fk.Child), byKey))
		}
		for _, link := range t.SharedLinks {
			if !slices.Contains(t.References, link) {
				up = append(up, parents(link, found(t), byKey))
			}
		}
		// No index need lead to followers. Expecting one parent, the planner would scan their table for each. It takes this series of one row for 1,000.
		for _, link := range t.SharedFollowers {
			down = append(down, fmt.Sprintf("SELECT %d, c.tableoid, c.ctid FROM (SELECT %s FROM %s, generate_series(1, (SELECT 1)) OFFSET 0) t JOIN %s c ON %s",
				number[link.Child], schema.Select("t", t.Named(link.ParentColumns)), found(t), link.Child.From(), link.On("c", "t")))
		}
	}
	withParents := func(rows string) string {
		if up == nil {
			return "SELECT DISTINCT * FROM (" + rows + ") r(n, leaf, place)"
		}
		return closure("upward", rows, "WITH found AS MATERIALIZED (TABLE upward) "+strings.Join(up, " UNION ALL "))
	}
	needed := strings.Join(first, " UNION ALL ")
	if down == nil {
		return withParents(needed) + " ORDER BY 1, 2, 3"
	}
	// Finding followers can take a scan. So a step first goes up any chain of parents to its end, and then looks for the followers of all.
	step := fmt.Sprintf("WITH found AS MATERIALIZED (%s) TABLE found UNION ALL %s", withParents("TABLE needed"), strings.Join(down, " UNION ALL "))
	return closure("needed", needed, step) + " ORDER BY 1, 2, 3"
}

// closure is a query for the first rows, and all that repeating the step finds. The step reads its input under the name.
func closure(name, first, step string) string {
	return fmt.Sprintf("WITH RECURSIVE %[1]s(n, leaf, place) AS ((%[2]s) UNION (%[3]s)) TABLE %[1]s", name, first, step)
}

// readBy lists the child's columns that On reads. Those of a link include its type, and the columns of the links that it yields to.
func readBy(fk *schema.ForeignKey) []*schema.Column {
	var names []string
	for _, link := range append([]*schema.ForeignKey{fk}, fk.Yields...) {
		names = append(names, link.Columns...)
		for _, condition := range link.When {
			names = append(names, condition.Column)
		}
	}
	return fk.Child.Named(seq.Distinct(names))
}
