// Package copier copies a bucket's rows in chunks, each under a short snapshot of its own.
package copier

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Chunk is a key range of the copy, with its receipt.
type Chunk struct {
	schema.Range
	N      int32
	Rows   int64 // when it was planned
	ByDiff bool  // the target has rows already, so only those that differ are copied
	Done   bool
	Copied int64
	Bytes  int64
}

// Copier copies one move's rows.
type Copier struct {
	Move           int64
	Source, Target *pgxpool.Pool
	Begin          pgx.TxOptions // begins a transaction on the target, and fails unless this driver may write
	Scope          schema.Scope
	Layout         *schema.Layout
	Gate           *pace.Gate
	// Mend sees to it that the rows of a range which differ are copied by key, and counts them.
	Mend func(ctx context.Context, r schema.Range) (int64, error)
	// Copied learns of each chunk that has committed.
	Copied func(Chunk)
}

// Size bounds a chunk.
type Size struct{ Rows, Bytes int64 }

// Split cuts the bucket's rows of a table into ranges that cover every possible key.
func Split(ctx context.Context, q pg.Querier, scope schema.Scope, t *schema.Table, size Size) ([]Chunk, error) {
	var width float64
	err := q.QueryRow(ctx, `
		SELECT coalesce(sum(pg_table_size(oid)) / nullif(sum(reltuples), 0), 100) FROM pg_class WHERE oid = ANY ($1) AND reltuples > 0`,
		leafOIDs(t)).Scan(&width)
	if err != nil {
		return nil, err
	}
	rows := max(1, min(size.Rows, int64(float64(size.Bytes)/max(width, 1))))
	columns := schema.Select("t", t.RangeColumns())
	var chunks []Chunk
	last := Chunk{Range: schema.Range{Table: t}}
	// Where the servers sort keys differently, only the whole table is the same range on both.
	for columns != "" && !t.Unordered {
		bound, err := change.CollectKeys(ctx, q, fmt.Sprintf("SELECT %s FROM %s t WHERE %s ORDER BY %[1]s OFFSET %[4]d LIMIT 1",
			columns, t.From(), scope.InRange(last.Range), rows-1), nil)
		if err != nil {
			return nil, err
		}
		if len(bound) == 0 {
			break
		}
		last.Through, last.Rows = bound[0].Parts(), rows
		chunks, last = append(chunks, last), Chunk{Range: schema.Range{Table: t, After: last.Through}}
	}
	err = q.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM %s t WHERE %s", t.From(), scope.InRange(last.Range)), pgx.QueryExecModeExec).Scan(&last.Rows)
	return append(chunks, last), err
}

func leafOIDs(t *schema.Table) (oids []uint32) {
	for _, leaf := range t.Leaves() {
		oids = append(oids, leaf.OID)
	}
	return oids
}

// HasRows reports whether a table holds any row of the bucket.
func HasRows(ctx context.Context, q pg.Querier, scope schema.Scope, t *schema.Table) (found bool, err error) {
	// Not EXISTS, which would hope for an early hit in a scan of the whole table instead of using an index.
	err = q.QueryRow(ctx, fmt.Sprintf("WITH r AS MATERIALIZED (SELECT FROM %s t WHERE %s) SELECT EXISTS (TABLE r)", t.From(), scope.Where(t, "t")),
		pgx.QueryExecModeExec).Scan(&found)
	return found, err
}

// Plan records the chunks on the target. Every commit before the slot's start must be visible by now.
func (c *Copier) Plan(ctx context.Context, size Size) ([]Chunk, error) {
	var mu sync.Mutex
	byTable := map[*schema.Table][]Chunk{}
	err := pace.Each(ctx, c.Gate, c.Layout.Moving, func(ctx context.Context, t *schema.Table) (int64, error) {
		chunks, err := Split(ctx, c.Source, c.Scope, t, size)
		if err != nil {
			return 0, fmt.Errorf("planning the copy of %s: %w", t, err)
		}
		byDiff, err := HasRows(ctx, c.Target, c.Scope, t)
		for i := range chunks {
			// Later rows come by the stream. A follower's do not, if its parent enters the bucket.
			chunks[i].ByDiff, chunks[i].Done = byDiff, !byDiff && chunks[i].Rows == 0 && t.Follows == nil
		}
		mu.Lock()
		defer mu.Unlock()
		byTable[t] = chunks
		return 0, err
	})
	if err != nil {
		return nil, err
	}
	var all []Chunk
	for _, t := range c.Layout.Moving {
		all = append(all, byTable[t]...)
	}
	return all, pgx.BeginTxFunc(ctx, c.Target, c.Begin, func(tx pgx.Tx) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"bucketshift", "chunk"}, []string{"move_id", "n", "relation", "after", "through", "rows", "by_diff", "done"},
			pgx.CopyFromSlice(len(all), func(i int) ([]any, error) {
				k := &all[i]
				k.N = int32(i)
				return []any{c.Move, k.N, k.Table.Name.SQL(), k.After, k.Through, k.Rows, k.ByDiff, k.Done}, nil
			}))
		return err
	})
}

// Load returns the recorded chunks: none if the copy has not been planned.
func (c *Copier) Load(ctx context.Context) ([]Chunk, error) {
	rows, _ := c.Target.Query(ctx, `
		SELECT n, relation, after, through, rows, by_diff, done, copied, bytes FROM bucketshift.chunk WHERE move_id = $1 ORDER BY n`, c.Move)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (k Chunk, err error) {
		var name string
		if err := row.Scan(&k.N, &name, &k.After, &k.Through, &k.Rows, &k.ByDiff, &k.Done, &k.Copied, &k.Bytes); err != nil {
			return k, err
		}
		if k.Table = c.Layout.Table(name); k.Table == nil {
			return k, fmt.Errorf("the copy was planned with table %s, which is gone", name)
		}
		return k, nil
	})
}
