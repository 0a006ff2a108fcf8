package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Split is a split that a plan makes before its moves. It follows from the ends of their intervals, and so is not saved.
type Split struct {
	Bucket string   `json:"bucket"`
	Shard  string   `json:"shard"`
	Into   []string `json:"into"`
}

func (s Split) String() string {
	return fmt.Sprintf("%s on %s into %s", s.Bucket, s.Shard, strings.Join(s.Into, ", "))
}

// splitsFor lists the splits that make buckets of the moves' intervals.
func (s *survey) splitsFor(moves []Move) []Split {
	ends, splits := map[string][]keyspace.Point{}, []Split{}
	for _, piece := range keyspace.MapOf(s.space, moves, func(m Move) string { return m.Bucket }) {
		entry, _ := s.byKey.At(piece.Lo)
		ends[entry.Value.Bucket] = append(ends[entry.Value.Bucket], piece.Lo, piece.Hi)
	}
	for _, entry := range s.byKey {
		if pieces := entry.Cut(ends[entry.Value.Bucket]...); len(pieces) > 1 {
			splits = append(splits, Split{entry.Value.Bucket, entry.Value.Owner, keyspace.Names(pieces)})
		}
	}
	return splits
}

// A plan tries this many splits for each shard.
const splitsPerShard = 4

// splitter tries splits, without making them, until a plan is even enough.
type splitter struct {
	cluster *cluster.Cluster
	survey  *survey
	input   planner.Cluster
	goal    planner.Goal
	// A piece has at least this many bytes, or this part of a shard's share of the load.
	leastBytes int64
	leastLoad  float64

	sizes map[string]histogram // of the buckets as they are
	whole map[string]bool      // no split of these is of use
	notes []string
}

// improve returns the best plan that it finds, and leaves the survey with the buckets that this one names.
func (sp *splitter) improve(ctx context.Context, best planner.Plan) (planner.Plan, error) {
	s, made := sp.survey, best
	buckets, load := maps.Clone(s.buckets), maps.Clone(s.load)
	sp.sizes, sp.whole = map[string]histogram{}, map[string]bool{}
	for tries := splitsPerShard * len(sp.input.Shards); tries > 0 && made.SpreadAfter > sp.goal.Threshold; tries-- {
		i, amount := sp.choose(made)
		if i < 0 {
			break
		}
		split, err := sp.split(ctx, i, amount)
		if split && err == nil {
			made, err = planner.Make(sp.input, sp.goal)
		}
		if err != nil {
			return best, err
		}
		if made.SpreadAfter < best.SpreadAfter-0.001 {
			best, buckets, load = made, maps.Clone(s.buckets), maps.Clone(s.load)
		}
	}
	s.buckets, s.load = buckets, load
	return best, nil
}

// choose returns the largest bucket that a plan leaves on the fullest shard, and how much of it the emptiest one should get.
func (sp *splitter) choose(made planner.Plan) (place int, amount float64) {
	var total, weights, deficit float64
	targets, excess := map[string]string{}, map[string]float64{}
	for _, m := range made.Moves {
		targets[m.Bucket] = m.To
	}
	for _, b := range sp.input.Buckets {
		total += b.Amount(sp.goal.By)
		excess[cmp.Or(targets[b.ID], b.Shard)] += b.Amount(sp.goal.By)
	}
	for _, shard := range sp.input.Shards {
		if !shard.Drain {
			weights += shard.Weight
		}
	}
	for _, shard := range sp.input.Shards {
		excess[shard.Name] -= total * shard.Weight / weights
		if !shard.Closed && !shard.Drain {
			deficit = max(deficit, -excess[shard.Name])
		}
	}
	least := float64(sp.leastBytes)
	if sp.goal.By == planner.ByLoad {
		least = sp.leastLoad * total / float64(len(sp.input.Shards))
	}
	place = -1
	var best []float64
	for i, b := range sp.input.Buckets {
		over := excess[cmp.Or(targets[b.ID], b.Shard)]
		part := min(over, deficit, b.Amount(sp.goal.By)-max(least, b.Amount(sp.goal.By)/10))
		if rank := []float64{over, b.Amount(sp.goal.By)}; !b.Pinned && !b.Alone && !sp.whole[b.ID] && part > 0 && part >= least && slices.Compare(rank, best) > 0 {
			place, amount, best = i, part, rank
		}
	}
	return place, amount
}

// split cuts about amount off the low end of a bucket, if it can.
func (sp *splitter) split(ctx context.Context, place int, amount float64) (_ bool, err error) {
	s, b := sp.survey, sp.input.Buckets[place]
	interval := s.space.Interval(b.ID)
	entry, _ := s.byKey.At(interval.Lo)
	if sp.sizes[entry.Value.Bucket] == nil {
		if sp.sizes[entry.Value.Bucket], err = keySizes(ctx, sp.cluster, b.Shard, entry.Value.Bucket); err != nil {
			return false, err
		}
	}
	sizes, writes := sp.sizes[entry.Value.Bucket].within(interval), s.writes.within(interval)
	cut := map[planner.Measure]histogram{planner.BySize: sizes, planner.ByLoad: writes}[sp.goal.By].cut(s.space, interval, sp.goal.By, amount/b.Amount(sp.goal.By))
	if cut.Note != "" {
		sp.notes = append(sp.notes, cut.Note)
	}
	if cut.Points == nil {
		sp.whole[b.ID] = true
		return false, nil
	}
	size := s.buckets[b.ID]
	delete(s.buckets, b.ID)
	sp.input.Buckets = slices.Delete(sp.input.Buckets, place, place+1)
	for _, piece := range interval.Cut(cut.Points...) {
		name, part := piece.String(), sizes.within(piece).total()/max(1, sizes.total())
		s.buckets[name] = Size{name, b.Shard, int64(part * float64(size.Bytes)), int64(math.Round(part * float64(size.Rows)))}
		if s.load != nil {
			s.load[name] = int64(math.Ceil(writes.within(piece).total()))
		}
		sp.whole[name] = piece.Hi == s.space.Next(piece.Lo)
		sp.input.Buckets = append(sp.input.Buckets, planner.Bucket{ID: name, Shard: b.Shard, Bytes: s.buckets[name].Bytes, Load: s.load[name]})
	}
	return true, nil
}

// makeSplits is the first step of a plan. One that has been made already changes nothing.
func makeSplits(ctx context.Context, c *cluster.Cluster, splits []Split) error {
	for _, split := range splits {
		points := seq.Map(split.Into, func(piece string) keyspace.Point { return c.Space.Interval(piece).Lo })
		if _, err := c.Split(ctx, split.Bucket, points, splitTimeout); err != nil {
			return err
		}
	}
	return nil
}

// splitTimeout is how long a split or merge by a plan, by init or by [auto] waits for a long transaction.
const splitTimeout = time.Minute
