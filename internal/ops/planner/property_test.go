package planner

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// The seed is fixed unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func one(t *rapid.T, in int, label string) bool { return rapid.IntRange(1, in).Draw(t, label) == in }

// drawCase draws a cluster. With demands, it may have shards to drain and buckets to isolate.
func drawCase(t *rapid.T, demands bool) (Cluster, Goal) {
	var c Cluster
	for s := range rapid.IntRange(1, 6).Draw(t, "shards") {
		shard := Shard{
			Name:   fmt.Sprint("s", s),
			Weight: rapid.SampledFrom([]float64{0, 1, 1, 0.5, 3}).Draw(t, "weight"),
			Closed: one(t, 8, "closed"),
			Drain:  demands && one(t, 8, "drain"),
		}
		if one(t, 4, "limited") {
			shard.Capacity = rapid.Int64Range(1, 5000).Draw(t, "capacity")
			shard.Other = rapid.Int64Range(0, 500).Draw(t, "other")
		}
		c.Shards = append(c.Shards, shard)
	}
	for b := range rapid.IntRange(0, 40).Draw(t, "buckets") {
		c.Buckets = append(c.Buckets, Bucket{
			ID:     fmt.Sprint(b),
			Shard:  rapid.SampledFrom(c.Shards).Draw(t, "shard").Name,
			Bytes:  rapid.Int64Range(0, 1000).Draw(t, "bytes"),
			Load:   rapid.Int64Range(0, 1000).Draw(t, "load"),
			Pinned: one(t, 16, "pinned"),
			Alone:  demands && b < 2 && one(t, 4, "alone"),
		})
	}
	return c, Goal{
		By:        rapid.SampledFrom([]Measure{BySize, ByLoad, ByCount}).Draw(t, "by"),
		Threshold: rapid.SampledFrom([]float64{0.1, 0, 0.02, 0.5}).Draw(t, "threshold"),
	}
}

// drawPlan draws cases until one is not refused.
func drawPlan(t *rapid.T, demands bool) (Cluster, Goal, Plan) {
	c, g := drawCase(t, demands)
	plan, err := Make(c, g)
	if demands && err != nil && refusal.From(err).Status == refusal.Refused {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c, g, plan
}

type failer interface {
	Fatalf(format string, args ...any)
}

// run carries out a plan, fails on a move that breaks a rule, and leaves the old copies in place.
func run(t failer, c Cluster, plan Plan) Cluster {
	c = Cluster{slices.Clone(c.Shards), slices.Clone(c.Buckets)}
	shards, buckets, used := map[string]*Shard{}, map[string]*Bucket{}, map[string]int64{}
	for i, s := range c.Shards {
		shards[s.Name], used[s.Name] = &c.Shards[i], s.Other
	}
	for i, b := range c.Buckets {
		buckets[b.ID] = &c.Buckets[i]
		used[b.Shard] += b.Bytes
	}
	for _, m := range plan.Moves {
		b, to := buckets[m.Bucket], shards[m.To]
		delete(buckets, m.Bucket)
		if b == nil || to == nil || b.Shard == m.To {
			t.Fatalf("%+v does not fit the routes, or is the bucket's second move", m)
		}
		used[m.To] += b.Bytes
		switch {
		case b.Pinned || to.Closed || to.Drain:
			t.Fatalf("%+v takes %+v to %+v", m, b, to)
		case to.Capacity > 0 && used[m.To] > to.Capacity:
			t.Fatalf("%+v fills %+v to %d", m, to, used[m.To])
		default:
			shards[b.Shard].Other += b.Bytes
			b.Shard = m.To
		}
	}
	return c
}

// movedBytes is what a plan copies in all.
func movedBytes(c Cluster, plan Plan) (bytes int64) {
	moving := seq.Set(seq.Map(plan.Moves, func(m Move) string { return m.Bucket }))
	for _, b := range c.Buckets {
		if moving[b.ID] {
			bytes += b.Bytes
		}
	}
	return bytes
}

func holdings(c Cluster) map[string]Holding {
	held := map[string]Holding{}
	for _, b := range c.Buckets {
		h := held[b.Shard]
		held[b.Shard] = Holding{Buckets: h.Buckets + 1, Bytes: h.Bytes + b.Bytes, Load: h.Load + b.Load}
	}
	return held
}

func TestEveryPlanIsValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, _, plan := drawPlan(t, true)
		end := run(t, c, plan)
		after := holdings(end)
		for i, m := range plan.Moves {
			if movedBytes(c, Plan{Moves: plan.Moves[i : i+1]}) < movedBytes(c, Plan{Moves: plan.Moves[:1]}) {
				t.Fatalf("%+v is smaller than the canary", m)
			}
		}
		for _, s := range c.Shards {
			if s.Drain && after[s.Name].Buckets > 0 {
				t.Fatalf("%s is not empty", s.Name)
			}
		}
		for _, b := range end.Buckets {
			if b.Alone && after[b.Shard].Buckets != 1 {
				t.Fatalf("bucket %s is not alone", b.ID)
			}
		}
	})
}

func TestTheFullestShareNeverRises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, g, plan := drawPlan(t, false)
		fullest := func(c Cluster) (level float64) {
			held := holdings(c)
			for _, s := range c.Shards {
				if s.Weight == 0 {
					s.Weight = 1
				}
				level = max(level, float64(held[s.Name].Amount(g.By))/s.Weight)
			}
			return level
		}
		if before, after := fullest(c), fullest(run(t, c, plan)); after > before*(1+1e-12) {
			t.Fatalf("it rose from %g to %g", before, after)
		}
		if plan.SpreadBefore < g.Threshold && len(plan.Moves) > 0 {
			t.Fatalf("a balanced cluster got %+v", plan.Moves)
		}
	})
}

func TestPlanningAgainFindsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, g, plan := drawPlan(t, true)
		again, err := Make(run(t, c, plan), g)
		if err != nil || len(again.Moves) > 0 {
			t.Fatalf("after %+v came %+v, %v", plan.Moves, again.Moves, err)
		}
	})
}

func TestTheOrderOfTheInputDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, g, plan := drawPlan(t, true)
		c = Cluster{rapid.Permutation(c.Shards).Draw(t, "shards"), rapid.Permutation(c.Buckets).Draw(t, "buckets")}
		given := Cluster{slices.Clone(c.Shards), slices.Clone(c.Buckets)}
		if again, err := Make(c, g); err != nil || !reflect.DeepEqual(again, plan) {
			t.Fatalf("got %+v, %v, want %+v", again, err, plan)
		}
		if !reflect.DeepEqual(c, given) {
			t.Fatal("Make changed its input")
		}
	})
}

func TestASmallClusterGetsTheCheapestPlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := Cluster{Shards: shards(3)}
		g := Goal{rapid.SampledFrom([]Measure{BySize, ByLoad}).Draw(t, "by"), 0.25}
		homes := rapid.SliceOfN(rapid.IntRange(0, 2), 4, 7).Draw(t, "homes")
		var total float64
		amounts := make([]float64, len(homes))
		for i, s := range homes {
			size := rapid.Int64Range(10, 60)
			b := Bucket{ID: fmt.Sprint(i), Shard: c.Shards[s].Name, Bytes: 100 * size.Draw(t, "bytes"), Load: size.Draw(t, "load")}
			c.Buckets = append(c.Buckets, b)
			amounts[i] = float64(Holding{Buckets: 1, Bytes: b.Bytes, Load: b.Load}.Amount(g.By))
			total += amounts[i]
		}
		least := int64(math.MaxInt64)
		for code := range int(math.Pow(3, float64(len(homes)))) {
			var load [3]float64
			var moved int64
			for i, b := range c.Buckets {
				load[code%3] += amounts[i]
				if code%3 != homes[i] {
					moved += b.Bytes
				}
				code /= 3
			}
			if 12*slices.Min(load[:]) >= 3*total && 12*slices.Max(load[:]) <= 5*total {
				least = min(least, moved)
			}
		}
		if least == math.MaxInt64 {
			t.Skip("no placement is within the threshold")
		}
		if plan, err := Make(c, g); err != nil || movedBytes(c, plan) != least || plan.SpreadAfter > g.Threshold+1e-9 {
			t.Fatalf("got %+v, %v; %d bytes would do", plan, err, least)
		}
	})
}

func TestDealGivesEachShardItsShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, all := rapid.IntRange(1, 2000).Draw(t, "n"), shards(rapid.IntRange(1, 9).Draw(t, "shards"))
		weights := map[string]float64{}
		for i := range all {
			all[i].Weight, all[i].Closed = rapid.Float64Range(0.01, 100).Draw(t, "weight"), i > 0 && one(t, 4, "closed")
			if !all[i].Closed {
				weights[all[i].Name] = all[i].Weight
			}
		}
		owners, err := Deal(n, all)
		if err != nil || len(owners) != n {
			t.Fatalf("got %d owners, %v", len(owners), err)
		}
		var total float64
		for w := range maps.Values(weights) {
			total += w
		}
		counts := map[string]float64{}
		for _, owner := range owners {
			counts[owner]++
		}
		for _, s := range all {
			if share := float64(n) * weights[s.Name] / total; math.Abs(counts[s.Name]-share) >= 1 {
				t.Fatalf("%s got %g buckets for a share of %g", s.Name, counts[s.Name], share)
			}
		}
	})
}
