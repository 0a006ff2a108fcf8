package rebalance

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// survey is what a plan starts from.
type survey struct {
	buckets map[string]Size  // with intervals, also as splits would make them
	other   map[string]int64 // by shard, the bytes of buckets that it does not own
	load    map[string]int64 // by bucket, changed rows a minute
	sampled bool
	timings []catalog.Timing

	space  keyspace.Space
	byKey  keyspace.Map[fence.Guard] // the intervals as they are
	writes histogram                 // the keys behind load
	only   string                    // the one shard that is measured, or ""
}

func (s *survey) covers(shard string) bool { return s.only == "" || s.only == shard }

// surveyOptions say what to measure beside the size of every bucket.
type surveyOptions struct {
	only   string           // reads rows on this shard alone
	window time.Duration    // measures write rates for this long
	cuts   []keyspace.Point // measures intervals as if they were split at these points
}

// takeSurvey takes the owners from the guards, since the catalog has no route for a bucket that was just adopted.
func takeSurvey(ctx context.Context, c *cluster.Cluster, options surveyOptions) (*survey, error) {
	s := &survey{buckets: map[string]Size{}, other: map[string]int64{}, space: c.Space, only: options.only}
	guards, failed := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) ([]fence.Guard, error) {
		return fence.ReadAll(ctx, shard.DB)
	})
	if err := c.First(failed); err != nil {
		return nil, err
	}
	latest, _ := cluster.Latest(c.Space, slices.Concat(slices.Collect(maps.Values(guards))...))
	s.addBuckets(latest, options.cuts)
	known := c.Scope(s.names()...)
	shards, failed := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) (measured, error) {
		if !s.covers(shard.Name) {
			return measured{}, nil
		}
		return measureShard(ctx, c, shard, known)
	})
	for name, m := range shards {
		s.sampled = s.sampled || m.sampled
		for bucket, size := range m.sizes {
			if s.buckets[bucket].Shard == name || !known.Has(bucket) && name == c.Config.DefaultShard {
				s.buckets[bucket] = size
			} else {
				s.other[name] += size.Bytes
			}
		}
	}
	err := c.First(failed)
	if err == nil && options.window > 0 {
		err = s.measureWrites(ctx, c, options.window)
	}
	if err != nil {
		return nil, err
	}
	s.timings, err = c.Catalog.Timings(ctx)
	return s, c.Catalog.Explain(err)
}

func (s *survey) addBuckets(latest fence.Guards, cuts []keyspace.Point) {
	if s.byKey = cluster.GuardMap(s.space, slices.Collect(maps.Values(latest))); s.byKey == nil {
		for bucket, g := range latest {
			s.buckets[bucket] = Size{Bucket: bucket, Shard: g.Owner}
		}
		return
	}
	within := map[string][]keyspace.Point{}
	for _, point := range cuts {
		entry, _ := s.byKey.At(point)
		within[entry.Value.Bucket] = append(within[entry.Value.Bucket], point)
	}
	for _, entry := range s.byKey {
		for _, bucket := range keyspace.Names(entry.Cut(within[entry.Value.Bucket]...)) {
			s.buckets[bucket] = Size{Bucket: bucket, Shard: entry.Value.Owner}
		}
	}
}

// measureWrites measures each bucket's write rate, on all shards at once.
func (s *survey) measureWrites(ctx context.Context, c *cluster.Cluster, window time.Duration) error {
	shards, failed := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) (histogram, error) {
		if !s.covers(shard.Name) {
			return nil, nil
		}
		return writeRates(ctx, c, shard, window)
	})
	rates := map[string]float64{}
	for name, writes := range shards {
		for _, w := range writes {
			bucket := w.key
			if entry, found := s.byKey.At(w.point); found {
				bucket = entry.Value.Bucket
			}
			if s.buckets[bucket].Shard == name {
				rates[bucket], s.writes = rates[bucket]+w.amount, append(s.writes, w)
			}
		}
	}
	s.writes.sort()
	s.load = map[string]int64{}
	for bucket, rate := range rates {
		s.load[bucket] = int64(math.Ceil(rate))
	}
	return c.First(failed)
}

// writeRates returns the changed rows a minute of each key on a shard.
func writeRates(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, window time.Duration) (writes histogram, err error) {
	if c.Space.WholeTables() {
		return writeRatesOfWhole(ctx, c, shard, window)
	}
	layout, err := c.Layout(ctx, shard)
	if err != nil {
		return nil, err
	}
	if len(layout.Problems) > 0 {
		return nil, layout.Problems[0]
	}
	rates, err := decoder.Rates(ctx, shard.Server, shard.DB, c.ID, layout, window)
	if pg.Transient(err) && !refusal.Is(err) { // a refusal would hide that, and stop [auto]
		return nil, fmt.Errorf("cannot measure the writes on %s: %w", shard.Name, err)
	}
	if err != nil && ctx.Err() == nil && !refusal.Is(err) {
		return nil, refusal.New(refusal.Refused, "cannot measure the writes on %s: %v", shard.Name, err).
			Then("that needs the same settings and privileges as a move, which bucketshift check lists; or use --by size")
	}
	for key, rate := range rates {
		w := weight{key: key, amount: 60 * rate.PerSecond, last: rate.Last}
		w.point, _ = c.Space.Place(key) // as the server has printed it
		writes = append(writes, w)
	}
	writes.sort()
	return writes, err
}
