package dump

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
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
	referring := slices.DeleteFunc(slices.Clone(ts.own), func(t *schema.Table) bool { return len(keysToShared(t)) == 0 })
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
	// Common keeps another bucket's row out. OFFSET 0 has the parent found by its key, however large the planner takes the walk to be.
	parents := func(fk *schema.ForeignKey, rows string) string {
		return fmt.Sprintf("SELECT %d, p.* FROM %s, LATERAL (SELECT p.tableoid, p.ctid FROM %s p WHERE %s AND %s OFFSET 0) p",
			number[fk.Parent], rows, fk.Parent.From(), fk.On("t", "p"), fk.Parent.Common("p"))
	}
	var first, next []string
	for _, t := range ts.own {
		for _, fk := range keysToShared(t) {
			first = append(first, parents(fk, fmt.Sprintf("(SELECT DISTINCT %s FROM %s t WHERE %s AND %s) t",
				schema.Select("t", t.Named(fk.Columns)), fk.Child.From(), scope.Where(t, "t"), fk.Refers("t"))))
		}
	}
	for i, t := range ts.shared {
		found := func(part *schema.Table) string {
			return fmt.Sprintf("(SELECT * FROM found WHERE n = %d) f, LATERAL (SELECT * FROM %s t WHERE t.ctid = f.place AND t.tableoid = f.leaf OFFSET 0) t", i, part.From())
		}
		for _, fk := range keysToShared(t) {
			next = append(next, parents(fk, found(fk.Child)))
		}
		for _, link := range t.SharedLinks {
			if !slices.Contains(t.References, link) {
				next = append(next, parents(link, found(t)))
			}
		}
		for _, link := range t.SharedFollowers { // a plain join, since no index need lead to them
			next = append(next, fmt.Sprintf("SELECT %d, c.tableoid, c.ctid FROM %s, %s c WHERE %s", number[link.Child], found(t), link.Child.From(), link.On("c", "t")))
		}
	}
	if next == nil {
		return "SELECT DISTINCT * FROM (" + strings.Join(first, " UNION ALL ") + ") needed ORDER BY 1, 2, 3"
	}
	return fmt.Sprintf(`
		WITH RECURSIVE needed(n, leaf, place) AS ((%s) UNION (WITH found AS MATERIALIZED (TABLE needed) %s))
		TABLE needed ORDER BY 1, 2, 3`, strings.Join(first, " UNION ALL "), strings.Join(next, " UNION ALL "))
}
