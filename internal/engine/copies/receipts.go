package copies

import (
	"context"
	"fmt"

	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/verify"
)

// ForeignRow is a row on the target that the move may not have written.
type ForeignRow struct {
	Bucket string
	Table  *schema.Table
	Key    change.Key
}

// Unreceipted finds rows on the target that no chunk's own transaction has written, in some chunks and in all of
// some tables. A rewrite of a table counts as another writer's work, unless it is excused.
func Unreceipted(ctx context.Context, p attempt.Pair, tables []*schema.Table, chunks []*tablesync.Chunk, excuseRewrite bool) ([]ForeignRow, error) {
	pieces, err := copier.Split(ctx, p.Target.Bulk, p.Scope, tables, copier.ChunkSizes(p.Config.ChunkRows, 0))
	if err != nil {
		return nil, err
	}
	unreceipted := func(t *schema.Table) string {
		if excuseRewrite {
			return tablesync.Unreceipted(p.Claim.Move, t) + " AND " + tablesync.NotRewritten(p.Claim.Move, t)
		}
		return tablesync.Unreceipted(p.Claim.Move, t)
	}
	samples := seq.Map(pieces, func(piece copier.Piece) Sample { return Sample{piece, unreceipted(piece.Table)} })
	for _, k := range chunks {
		samples = append(samples, Sample{k.Piece, tablesync.NotLoadedBy(p.Claim.Move, k) + " AND " + unreceipted(k.Table)})
	}
	return SampleRows(ctx, p, samples)
}

// Sample is the rows of a range that meet a condition on the alias t.
type Sample struct {
	copier.Piece
	Condition string
}

// SampleRows finds the buckets' rows on the target: enough for a report, and beyond that one of each bucket.
func SampleRows(ctx context.Context, p attempt.Pair, samples []Sample) (found []ForeignRow, err error) {
	seen := map[string]bool{}
	for _, bundle := range copier.Bundle(samples, func(s Sample) copier.Piece { return s.Piece }) {
		var reads pipeline.Pipeline
		for _, s := range bundle {
			t := s.Table
			// The two added columns have the names of system columns, which no column of the key can have.
			reads.Once(fmt.Sprintf(`
				SELECT * FROM (SELECT row_number() OVER () <= %d OR row_number() OVER (PARTITION BY %s) = 1 AS cmin, %[2]s AS cmax, %s
				                 FROM %s t WHERE %s AND %s) r WHERE cmin`,
				verify.MaxListed, p.Scope.Name(t, "t"), schema.Select("t", t.Key), t.From(), p.Scope.InRange(s.Range, "t"), s.Condition)).
				About(t).Each(func(row pipeline.Row) {
				if bucket, ok := p.Scope.Named(row[1]); ok && (len(found) < verify.MaxListed || !seen[bucket]) {
					found, seen[bucket] = append(found, ForeignRow{bucket, t, change.RawKey(row[2:])}), true
				}
			})
		}
		if err := reads.To(ctx, p.Target.Bulk); err != nil {
			return nil, err
		}
	}
	return found, nil
}
