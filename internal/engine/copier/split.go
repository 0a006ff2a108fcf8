// Package copier cuts a scope's rows into ranges, and copies each under a short snapshot of its own.
package copier

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// Size bounds a range.
type Size struct{ Rows, Bytes int64 }

// Sizes are the bounds for a table whose ranges can be read one by one, and for a scattered one.
type Sizes struct{ Ordered, Scattered Size }

// Scattered is as large as one snapshot should get. Each range of such a table costs a reading of all the scope's rows there.
var Scattered = Size{Rows: 4_000_000, Bytes: 1 << 30}

// Piece is a range, with what it held when it was cut.
type Piece struct {
	schema.Range
	Rows  int64
	Width int64 // of an average row of the table, in bytes
}

// Volume is about its bytes. A piece that was stored has lost its width.
func (p Piece) Volume() int64 { return p.Rows * cmp.Or(p.Width, 100) }

// cutter cuts one table.
type cutter struct {
	rest   Piece // what is still uncut
	most   int64
	pieces []Piece
	// bounding is set while the rest may be more than one range.
	bounding, done bool
}

// Split cuts the scope's rows of each table into ranges that cover every possible key. Each round trip finds one more range of every table.
func Split(ctx context.Context, db *pgxpool.Pool, rows tenancy.Set, tables []*schema.Table, sizes Sizes) (pieces []Piece, err error) {
	var f schema.Reads
	cutters := make([]*cutter, len(tables))
	for i, t := range tables {
		cutters[i] = &cutter{rest: Piece{Range: schema.Range{Table: t}}}
		cutters[i].askWidth(&f, sizes, rows.Many())
	}
	for !f.Empty() {
		if err := f.To(ctx, db); err != nil {
			return nil, err
		}
		for _, c := range cutters {
			c.askNext(&f, rows)
		}
	}
	for _, c := range cutters {
		pieces = append(append(pieces, c.pieces...), c.rest)
	}
	return pieces, nil
}

func (c *cutter) askWidth(f *schema.Reads, sizes Sizes, many bool) {
	t, size := c.rest.Table, sizes.Ordered
	if many && !t.Walked() || t.Scattered() { // no index has several buckets' rows in the order of their keys
		size = sizes.Scattered
	}
	f.Lock(t)
	f.Add(`SELECT coalesce(sum(pg_table_size(oid)) / nullif(sum(reltuples), 0), 100)::bigint FROM pg_class WHERE oid = ANY ($1::oid[]) AND reltuples > 0`,
		pipeline.Text(pg.OIDArray(schema.LeafOIDs(t)))).Each(func(row pipeline.Row) {
		c.rest.Width = max(1, row.Int(0))
		c.most = max(1, min(size.Rows, size.Bytes/c.rest.Width))
	})
	if t.WholeIn == "" || t.Keyless() {
		return
	}
	// A whole table is read in the order of its pages. Where that is not the order of its key, as with uuids, it takes ranges
	// that are so large that the server scans the table or a bitmap, instead of fetching each row through the index.
	f.Add(`SELECT coalesce(min(abs(correlation)) < 0.9, $4) FROM pg_stats WHERE schemaname = $1::name AND tablename = $2::name AND attname = $3::name`,
		pipeline.Text(t.Name.Schema), pipeline.Text(t.Name.Object), pipeline.Text(t.Key[0].Name), pipeline.Bool(t.Key[0].Base == "uuid")).
		Each(func(row pipeline.Row) {
			if row.Bool(0) {
				c.most = max(1, min(sizes.Scattered.Rows, sizes.Scattered.Bytes/c.rest.Width))
			}
		})
}

func (c *cutter) askNext(f *schema.Reads, rows tenancy.Set) {
	t := c.rest.Table
	from, columns := t.From()+" t WHERE "+rows.InRange(c.rest.Range, "t"), schema.Select("t", t.RangeColumns())
	switch {
	case c.done:
	case c.bounding:
		c.bounding = false
		f.Of(t, fmt.Sprintf("SELECT %s FROM %s ORDER BY %[1]s OFFSET %[3]d LIMIT 1", columns, from, c.most-1)).Each(func(row pipeline.Row) {
			cut := c.rest
			cut.Through, cut.Rows = change.RawKey(row).Parts(), c.most
			c.pieces, c.rest.After, c.bounding = append(c.pieces, cut), cut.Through, true
		})
	case columns == "" || t.Unordered: // where the servers sort keys differently, only the whole table is the same range on both
		f.Of(t, "SELECT count(*) FROM "+from).Each(func(row pipeline.Row) { c.rest.Rows, c.done = row.Int(0), true })
	default:
		// Materialized, or the limit would make the planner hope for early hits in a scan of the whole table.
		f.Of(t, fmt.Sprintf("WITH r AS MATERIALIZED (SELECT FROM %s) SELECT count(*) FROM (TABLE r LIMIT %d) some_rows", from, c.most+1)).
			Each(func(row pipeline.Row) {
				c.rest.Rows, c.bounding, c.done = row.Int(0), row.Int(0) > c.most, row.Int(0) <= c.most
			})
	}
}

// Occupied says of each range whether it holds a row of the scope.
func Occupied(ctx context.Context, db *pgxpool.Pool, rows tenancy.Set, ranges []schema.Range) ([]bool, error) {
	var found []bool
	var f schema.Reads
	for _, r := range ranges {
		f.Of(r.Table, rows.Any(r)).Each(func(row pipeline.Row) { found = append(found, row.Bool(0)) })
	}
	if err := f.To(ctx, db); err != nil {
		return nil, err
	}
	return found, nil
}

// FirstOccupied returns the first of the tables that holds a row of the scope, or nil.
func FirstOccupied(ctx context.Context, db *pgxpool.Pool, rows tenancy.Set, tables []*schema.Table) (*schema.Table, error) {
	found, err := Occupied(ctx, db, rows, schema.Whole(tables))
	if i := slices.Index(found, true); i >= 0 {
		return tables[i], nil
	}
	return nil, err
}

// RowsPerBundle is the most rows in all of the ranges that share a pipeline.
const RowsPerBundle = 5000

// Bundle groups items in their order, so that many small ranges cost one round trip, and that takes few locks.
func Bundle[T any](items []T, piece func(T) Piece) (bundles [][]T) {
	var rows int64
	var locks schema.LockTally
	for _, item := range items {
		p := piece(item)
		if len(bundles) == 0 || rows+p.Rows > RowsPerBundle || locks.Count >= schema.MaxLocks {
			bundles, rows, locks = append(bundles, nil), 0, schema.LockTally{}
		}
		bundles[len(bundles)-1], rows = append(bundles[len(bundles)-1], item), rows+p.Rows
		locks.Add(p.Table)
	}
	return bundles
}

// BundleTables is Bundle for statements that read few rows.
func BundleTables(tables []*schema.Table) [][]*schema.Table {
	return Bundle(tables, func(t *schema.Table) Piece { return Piece{Range: schema.Range{Table: t}} })
}

// Occupants finds the scope's buckets that have rows in any of the tables, each with one of those.
func Occupants(ctx context.Context, db *pgxpool.Pool, rows tenancy.Set, tables []*schema.Table) (map[string]*schema.Table, error) {
	if len(rows.Buckets()) == 0 {
		return nil, nil
	}
	occupied, err := Occupied(ctx, db, rows, schema.Whole(tables))
	found := map[string]*schema.Table{}
	for i := len(occupied) - 1; i >= 0 && err == nil; i-- {
		switch t := tables[i]; {
		case !occupied[i]:
		case !rows.Many():
			found[rows.Buckets()[0]] = t
		default:
			var f pipeline.Pipeline
			f.Once(fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s", rows.Name(t, "t"), t.From(), rows.Where(t, "t"))).About(t).Each(func(row pipeline.Row) {
				if bucket, ok := rows.Named(row[0]); ok {
					found[bucket] = t
				}
			})
			err = f.To(ctx, db)
		}
	}
	return found, err
}

const (
	// MaxChunkBytes bounds a chunk that is read in the order of its key.
	MaxChunkBytes = 32 << 20
	// Under a limited rate, a scattered table's snapshot lasts about this many seconds.
	maxSnapshotSeconds = 120
)

// ChunkSizes keeps a chunk to about half a second of a limited rate, so that the rate is even.
func ChunkSizes(rows, rate int64) Sizes {
	sizes := Sizes{Ordered: Size{Rows: rows, Bytes: MaxChunkBytes}, Scattered: Scattered}
	if rate > 0 {
		sizes.Ordered.Bytes = min(MaxChunkBytes, max(rate/2, 64<<10))
		sizes.Scattered.Bytes = min(sizes.Scattered.Bytes, max(sizes.Ordered.Bytes, min(rate, 1<<40)*maxSnapshotSeconds))
	}
	return sizes
}
