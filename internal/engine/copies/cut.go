package copies

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// An old copy has the name of the interval that left it. Its owner may have split or merged that since, so that what comes back overlaps it.

// ReadOver returns the records that share a key with any of the intervals.
func ReadOver(ctx context.Context, q pg.Querier, space keyspace.Space, buckets []string) (Records, error) {
	rows, _ := q.Query(ctx, `SELECT bucket FROM bucketshift.old_copy`)
	kept, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, err
	}
	return Read(ctx, q, space.Overlapping(kept, buckets))
}

func (r Records) byKey(space keyspace.Space) keyspace.Map[string] {
	return space.MapOf(slices.Collect(maps.Keys(r)))
}

// Overlapping lists those of the intervals that share a key with a record.
func (r Records) Overlapping(space keyspace.Space, buckets []string) []string {
	return space.Overlapping(buckets, slices.Collect(maps.Keys(r)))
}

// CheckOver is Check for intervals, against the records that overlap them. Each of those is read whole, and between them there must be no rows.
func (c Copy) CheckOver(ctx context.Context, records Records) (Obstacles, error) {
	space, expected := c.Scope.Space(), Records{}
	kept := records.byKey(space)
	for _, bucket := range c.Scope.Buckets() {
		for _, entry := range kept.Over(space.Interval(bucket)) {
			expected[entry.Value] = records[entry.Value]
		}
		for _, gap := range kept.Gaps(space.Interval(bucket)) {
			expected[gap.String()] = &Record{Digests: Digests{}}
		}
	}
	changed, err := c.only(slices.Collect(maps.Keys(expected))).Check(ctx, expected)
	obstacles, wanted := Obstacles{}, space.MapOf(c.Scope.Buckets())
	for part, why := range changed {
		for _, entry := range wanted.Over(space.Interval(part)) {
			obstacles[entry.Value] = why
		}
	}
	return obstacles, err
}

// Recut makes records for intervals, to take the place of those that overlap them. Each inherits any doubt about its rows.
func (c Copy) Recut(ctx context.Context, old Records) (Records, error) {
	// The check comes second, so it vouches for the rows that were read.
	reading, err := c.Read(ctx)
	if err != nil {
		return nil, err
	}
	obstacles, err := c.CheckOver(ctx, old)
	space, records := c.Scope.Space(), Records{}
	kept := old.byKey(space)
	for bucket, digests := range reading.Digests {
		r := &Record{Digests: digests}
		for _, entry := range kept.Over(space.Interval(bucket)) {
			r.Move = max(r.Move, old[entry.Value].Move)
		}
		if why := obstacles[bucket]; why != nil {
			r.Stray = why.Error()
		}
		records[bucket] = r
	}
	return records, err
}

// Replace stores what Recut has made.
func Replace(ctx context.Context, tx *pipeline.Tx, old, records Records) error {
	erase(tx, slices.Collect(maps.Keys(old)))
	kept, newest := map[int64]bool{}, int64(0)
	for _, r := range records {
		kept[r.Move], newest = true, max(newest, r.Move)
	}
	for _, r := range old {
		if !kept[r.Move] && newest > r.Move {
			kept[r.Move] = true
			shared.Inherit(tx, newest, r.Move)
		}
	}
	return Write(ctx, tx, records)
}
