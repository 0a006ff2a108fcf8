package goals

import (
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// A user names any interval, and the engine knows only buckets. This file leads from one to the other.

// splitAtEnds returns the buckets that hold the keys of intervals, after splitting those that would take other keys along to the target.
func (s *Service) splitAtEnds(ctx context.Context, intervals []string, target string) ([]string, error) {
	if err := s.Recovery.Correct(ctx, intervals); err != nil {
		return nil, err
	}
	for _, name := range intervals {
		if err := s.Cluster.SplitAtEnds(ctx, s.Cluster.Space.Interval(name), target, DefaultTimeout); err != nil {
			return nil, err
		}
	}
	return s.bucketsOver(ctx, intervals)
}

func (s *Service) bucketsOver(ctx context.Context, intervals []string) ([]string, error) {
	routes, err := s.Catalog.Routes(ctx, nil)
	return s.Cluster.Space.Overlapping(catalog.Routed(routes), intervals), err
}

// MovesOver lists what catalog.Past has of every name that shares a key with the intervals.
func (s *Service) MovesOver(ctx context.Context, intervals []string) ([]catalog.Move, error) {
	names, err := s.Catalog.MovedBuckets(ctx)
	if err != nil {
		return nil, err
	}
	return s.Catalog.Past(ctx, s.Cluster.Space.Overlapping(names, intervals))
}

// cutovers has the latest cutover of each key.
func (s *Service) cutovers(moves []catalog.Move) keyspace.Map[catalog.Move] {
	return keyspace.MapOf(s.Cluster.Space, catalog.Pick(moves, catalog.Move.CutOver), func(m catalog.Move) string { return m.Bucket })
}

// splitForRollback returns the buckets to roll back for intervals. Only the keys that have come from another shard go, each to where it came from.
func (s *Service) splitForRollback(ctx context.Context, intervals []string) ([]string, error) {
	if err := s.Recovery.Correct(ctx, intervals); err != nil {
		return nil, err
	}
	moves, err := s.MovesOver(ctx, intervals)
	if err != nil {
		return nil, err
	}
	going, latest := catalog.Buckets(catalog.Pick(moves, isLive)), s.cutovers(moves)
	for _, asked := range s.Cluster.Space.MapOf(intervals) {
		for _, last := range latest.Over(asked.Interval) {
			if !last.Value.Rollback {
				part := last.Within(asked.Interval)
				if err := s.Cluster.SplitAtEnds(ctx, part, last.Value.Source, DefaultTimeout); err != nil {
					return nil, err
				}
				going = append(going, part.String())
			}
		}
	}
	if len(going) == 0 {
		going = intervals // each gets its answer
	}
	return s.bucketsOver(ctx, going)
}

// lastCutovers returns a function that finds a bucket's latest cutover.
// An interval may have moved under another name, which counts only if all its keys came from the same shard.
func (s *Service) lastCutovers(ctx context.Context, buckets []string, past map[string]History) (func(bucket string) *catalog.Move, error) {
	if !s.Cluster.Space.Intervals() {
		return func(bucket string) *catalog.Move { return past[bucket].Last(catalog.Move.CutOver) }, nil
	}
	moves, err := s.MovesOver(ctx, buckets)
	latest := s.cutovers(moves)
	return func(bucket string) *catalog.Move {
		interval := s.Cluster.Space.Interval(bucket)
		over := latest.Over(interval).Values()
		i := slices.IndexFunc(over, func(m catalog.Move) bool { return m.Rollback })
		if i < 0 && (len(latest.Gaps(interval)) > 0 || slices.ContainsFunc(over, func(m catalog.Move) bool { return m.Source != over[0].Source })) {
			return nil
		}
		last := over[max(i, 0)]
		last.Bucket = bucket
		return &last
	}, err
}
