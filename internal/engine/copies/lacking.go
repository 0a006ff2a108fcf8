package copies

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A digest shows that rows have not changed. It does not show that the owner ever had them: a migration or a new rule can bring rows
// into a bucket that no move has copied. The evidence for such a row is that the owner has an equal one now.

// maxSuspects bounds the rows of one table that are looked for on the owner, at about 40 bytes of memory each. Any more count as lacking.
const maxSuspects = 2_000_000

// Suspects is the rows of one table that nothing else shows the owner to have had.
type Suspects struct {
	Table *schema.Table
	Where string // a condition on the alias t
	known *tableKeys
}

// AllRows suspects every row of the tables.
func AllRows(tables []*schema.Table) []Suspects {
	all := make([]Suspects, len(tables))
	for i, t := range tables {
		all[i] = Suspects{Table: t, Where: "true"}
	}
	return all
}

// Lack is the rows of a bucket that its owner does not have, in the first table where there are any.
type Lack struct {
	Table *schema.Table
	Rows  int64
}

func (l Lack) String() string { return fmt.Sprintf("%d of its rows in %s", l.Rows, l.Table) }

// Lacking returns, by bucket, the suspects of which owner has no equal row.
func (c Copy) Lacking(ctx context.Context, owner *pgxpool.Pool, suspects []Suspects) (map[string]Lack, error) {
	lacking := map[string]Lack{}
	for _, s := range suspects {
		open := slices.DeleteFunc(slices.Clone(c.Scope.Buckets()), func(bucket string) bool { return lacking[bucket].Rows > 0 })
		if len(open) == 0 {
			break
		}
		counts, err := c.only(open).countLacking(ctx, owner, s)
		if err != nil {
			return nil, err
		}
		for bucket, rows := range counts {
			if rows > 0 {
				lacking[bucket] = Lack{s.Table, rows}
			}
		}
	}
	return lacking, nil
}

func (c Copy) countLacking(ctx context.Context, owner *pgxpool.Pool, s Suspects) (map[string]int64, error) {
	type row struct {
		bucket uint16 // in the scope
		hash   int64
	}
	rowOf := func(bucket string, hash int64) row {
		number, _ := slices.BinarySearch(c.Scope.Buckets(), bucket)
		return row{uint16(number), hash}
	}
	t, counts, wanted := s.Table, map[string]int64{}, map[row]int32{}
	hash := schema.HashOfText.Of(t.Stored, "t") // the owner's columns may have other types
	err := c.scan(ctx, t, hash+", "+s.known.hashIn(t), s.Where, func(bucket string, values pipeline.Row) {
		if s.known.has(bucket, values.Int(1)) {
			return
		}
		if counts[bucket]++; len(wanted) < maxSuspects {
			wanted[rowOf(bucket, values.Int(0))]++
		}
	})
	if err != nil || len(counts) == 0 {
		return nil, err
	}
	theirs := c.only(slices.Collect(maps.Keys(counts)))
	theirs.DB = owner
	err = theirs.scan(ctx, t, hash, "true", func(bucket string, values pipeline.Row) {
		if r := rowOf(bucket, values.Int(0)); wanted[r] > 0 {
			wanted[r]--
			counts[bucket]--
		}
	})
	if pg.Undefined(err) { // the owner has no such table or column, and so none of these rows
		err = nil
	}
	return counts, err
}

// scan passes on some values of each row of the copy in t that meets a condition. It reads range by range, and calls each for one row at a time.
func (c Copy) scan(ctx context.Context, t *schema.Table, values, where string, each func(bucket string, values pipeline.Row)) error {
	pieces, err := copier.Split(ctx, c.DB, c.Scope, []*schema.Table{t}, digestSizes)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	return pace.EachRead(ctx, c.Gate, pieces, copier.Piece.Volume, func(ctx context.Context, p copier.Piece) (int64, error) {
		var f pipeline.Pipeline
		f.Once(fmt.Sprintf("SELECT %s, %s FROM %s t WHERE %s AND %s", c.Scope.Name(t, "t"), values, t.From(), c.Scope.InRange(p.Range, "t"), where)).
			About(t).Scan(func(row pipeline.Row) error {
			bucket, err := c.bucket(row[0])
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				each(bucket, row[1:])
			}
			return err
		})
		return 0, f.To(ctx, c.DB)
	})
}
