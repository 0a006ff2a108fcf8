package failover

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Each shard divides the keys in its own way. So intervals are judged by segments: the pieces within which no shard has a boundary.
// A snapshot then has each shard's guard over its segment, under the guard's own name.

// segmentsOf returns the segments of some buckets, or with nil of all.
// A guard that must be repaired as a whole is returned with all its segments.
func segmentsOf(space keyspace.Space, facts []fact, buckets []string) map[string]snapshot {
	var shards []string
	var points []keyspace.Point
	byShard := map[string]keyspace.Map[fact]{}
	for _, f := range facts {
		interval, have := space.Interval(f.Bucket), byShard[f.shard]
		if have == nil {
			shards = append(shards, f.shard)
		}
		have.Put(interval, f)
		byShard[f.shard], points = have, append(points, interval.Lo)
	}
	wanted, snapshots := space.MapOf(buckets), map[string]snapshot{}
	asked := func(name string) bool { return buckets == nil || len(wanted.Over(space.Interval(name))) > 0 }
	for _, segment := range keyspace.All.Cut(points...) {
		var s snapshot
		for _, shard := range shards {
			s = append(s, byShard[shard].Over(segment).Values()...)
		}
		if name := segment.String(); s != nil && (asked(name) || slices.ContainsFunc(s, func(f fact) bool { return (f.inDoubt || f.cutOver()) && asked(f.Bucket) })) {
			snapshots[name] = s
		}
	}
	return snapshots
}

// guardID names one shard's guard.
type guardID struct{ shard, bucket string }

func (f fact) id() guardID { return guardID{f.shard, f.Bucket} }

// cut divides a guard at the ends of segments, so that the next round can change those alone. Unlike a split it raises
// no epoch, which would let a stale owner overtake the true one. A move of the whole guard is over, and an old copy loses its digests.
func (r *recovery) cut(ctx context.Context, f fact, verdicts []verdict) error {
	space := r.cluster.Space
	var points []keyspace.Point
	for _, v := range verdicts {
		points = append(points, space.Interval(v.Bucket).Lo, space.Interval(v.Bucket).Hi)
	}
	state := f.State
	if f.Owns() {
		state = fence.Active
	}
	return r.fenced(ctx, f, verdicts, func(ctx context.Context, tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `DELETE FROM bucketshift.guard WHERE bucket = $1 AND (state, epoch, move_id, coalesce(token, ''), frozen) = ($2, $3, $4, $5, $6)`,
			f.Bucket, f.State, f.Epoch, f.Move, f.Token, f.Frozen)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		_, err = tx.Exec(ctx, `
			WITH gone AS (DELETE FROM bucketshift.old_copy WHERE bucket = $1 RETURNING move_id),
			     kept AS (INSERT INTO bucketshift.old_copy (bucket, move_id, digests, stray)
			              SELECT piece, move_id, '{}', 'recover has cut it out of a larger one' FROM unnest($2::text[]) piece, gone WHERE $3 = 'MOVED')
			INSERT INTO bucketshift.guard (bucket, state, frozen, epoch, owner, move_id, token) SELECT unnest($2::text[]), $3, $4, $5, $6, $7, nullif($8, '')`,
			f.Bucket, keyspace.Names(space.Interval(f.Bucket).Cut(points...)), state, f.Frozen, f.Epoch, f.Owner, f.Move, f.Token)
		return err
	})
}
