package planner

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

func shards(n int) []Shard {
	all := make([]Shard, n)
	for s := range all {
		all[s].Name = fmt.Sprint("s", s)
	}
	return all
}

// sized makes a shard of each list of sizes. Buckets are numbered from 0.
func sized(sizes ...[]int64) Cluster {
	c := Cluster{Shards: shards(len(sizes))}
	for s, list := range sizes {
		for _, size := range list {
			c.Buckets = append(c.Buckets, Bucket{ID: fmt.Sprint(len(c.Buckets)), Shard: c.Shards[s].Name, Bytes: size})
		}
	}
	return c
}

func times(n int, size int64) []int64 { return slices.Repeat([]int64{size}, n) }

func TestPlans(t *testing.T) {
	for _, tc := range []struct {
		name    string
		cluster Cluster
		by      Measure
		edit    func(Cluster)
		moved   int64
		after   []int64 // bytes on each shard
	}{
		{name: "balanced", cluster: sized([]int64{50, 55}, []int64{95}), after: []int64{105, 95}},
		{name: "no buckets", cluster: sized(nil, nil), after: []int64{0, 0}},
		{name: "a third shard", cluster: sized(times(3, 100), times(3, 100), nil), moved: 200, after: times(3, 200)},
		{name: "only as far as the threshold", cluster: sized(times(200, 10), nil), moved: 900, after: []int64{1100, 900}},
		{name: "weights", cluster: sized(times(4, 100), nil), edit: func(c Cluster) { c.Shards[1].Weight = 3 },
			moved: 300, after: []int64{100, 300}},
		{name: "small buckets make way for a large one", cluster: sized(times(2, 4000), times(400, 10)),
			moved: 5400, after: []int64{5400, 6600}},
		{name: "no swap for a trifle", cluster: sized([]int64{1001, 1000}, []int64{999}), after: []int64{2001, 999}},
		{name: "the rest is evened around a huge bucket", cluster: sized([]int64{9000}, times(20, 100), nil),
			moved: 900, after: []int64{9000, 1100, 900}},
		{name: "pins", cluster: sized([]int64{100, 100, 100, 100}, nil), moved: 100, after: []int64{300, 100},
			edit: func(c Cluster) { c.Buckets[0].Pinned, c.Buckets[1].Pinned, c.Buckets[2].Pinned = true, true, true }},
		{name: "a closed shard", cluster: sized(times(6, 100), nil, nil), edit: func(c Cluster) { c.Shards[1].Closed = true },
			moved: 300, after: []int64{300, 0, 300}},
		{name: "old copies take up room", cluster: sized(times(6, 100), nil), moved: 100, after: []int64{500, 100},
			edit: func(c Cluster) { c.Shards[1].Capacity, c.Shards[1].Other = 400, 250 }},
		{name: "drain", cluster: sized([]int64{100}, []int64{300}, []int64{300, 100}), moved: 400, after: []int64{400, 400, 0},
			edit: func(c Cluster) { c.Shards[2].Drain = true }},
		{name: "a drain that only fits tightly", cluster: sized(nil, nil, []int64{300, 200, 200}), moved: 700, after: []int64{400, 300, 0},
			edit: func(c Cluster) { c.Shards[0].Capacity, c.Shards[1].Capacity, c.Shards[2].Drain = 400, 300, true }},
		{name: "a small hot bucket leaves", cluster: sized([]int64{10, 500}, []int64{500}, nil), moved: 10, after: []int64{500, 500, 10},
			edit: func(c Cluster) { c.Buckets[0].Alone = true }},
		{name: "a large hot bucket stays", cluster: sized([]int64{900, 50}, []int64{50}, nil), moved: 50, after: []int64{900, 50, 50},
			edit: func(c Cluster) { c.Buckets[0].Alone = true }},
		{name: "by count, the smallest move", cluster: sized([]int64{900, 1, 800, 2}, nil), by: ByCount, moved: 3, after: []int64{1700, 3}},
		{name: "by load, the densest move", cluster: sized([]int64{900, 5, 300}, nil), by: ByLoad, moved: 5, after: []int64{1200, 5},
			edit: func(c Cluster) { c.Buckets[0].Load, c.Buckets[1].Load, c.Buckets[2].Load = 20, 50, 30 }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if tc.edit != nil {
				tc.edit(tc.cluster)
			}
			if tc.by == "" {
				tc.by = BySize
			}
			plan, err := Make(tc.cluster, Goal{tc.by, 0.1})
			if err != nil {
				t.Fatal(err)
			}
			held := holdings(run(t, tc.cluster, plan))
			var after []int64
			for _, s := range tc.cluster.Shards {
				after = append(after, held[s.Name].Bytes)
			}
			if moved := movedBytes(tc.cluster, plan); moved != tc.moved || !slices.Equal(after, tc.after) {
				t.Fatalf("moved %d to end at %v, want %d and %v", moved, after, tc.moved, tc.after)
			}
		})
	}
}

func TestALargeClusterReachesTheThreshold(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	c := Cluster{Shards: shards(20)}
	skewed := func() int64 { return int64(1e6 * math.Exp(random.NormFloat64())) }
	for b := range 5000 {
		c.Buckets = append(c.Buckets, Bucket{ID: fmt.Sprint(b), Shard: c.Shards[b%15].Name, Bytes: skewed(), Load: skewed()})
	}
	for _, by := range []Measure{BySize, ByLoad, ByCount} {
		plan, err := Make(c, Goal{by, 0.05})
		if err != nil || plan.SpreadAfter > 0.05 {
			t.Fatalf("by %s: spread %g, %v", by, plan.SpreadAfter, err)
		}
		// Five empty shards must each get 95% of a twentieth.
		var total int64
		for _, h := range holdings(run(t, c, plan)) {
			total += h.Bytes
		}
		if moved, least := movedBytes(c, plan), 0.95*float64(total)/4; float64(moved) > 1.01*least {
			t.Errorf("by %s: moved %d bytes, where %.0f would do", by, moved, least)
		}
	}
}

// Two rounds could swap two small buckets back and forth here, each by its own bands.
func TestRoundsDoNotUndoEachOther(t *testing.T) {
	c, g := sized(nil, []int64{145}, nil, []int64{721, 264}, []int64{1}, []int64{852, 109}), Goal{ByLoad, 0.1}
	c.Shards[2].Capacity, c.Shards[5].Weight, c.Shards[5].Closed = 1, 3, true
	for i, load := range []int64{76, 738, 238, 1, 233, 30} {
		c.Buckets[i].Load = load
	}
	plan, err := Make(c, g)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := Make(run(t, c, plan), g); err != nil || len(again.Moves) > 0 {
		t.Fatalf("after %+v came %+v, %v", plan.Moves, again.Moves, err)
	}
}

func TestRefusals(t *testing.T) {
	for want, edit := range map[string]func(Cluster, *Goal){
		`cannot plan by "rows"`:      func(_ Cluster, g *Goal) { g.By = "rows" },
		"the threshold is NaN":       func(_ Cluster, g *Goal) { g.Threshold = math.NaN() },
		"has weight -1":              func(c Cluster, _ *Goal) { c.Shards[0].Weight = -1 },
		"negative capacity":          func(c Cluster, _ *Goal) { c.Shards[0].Capacity = -1 },
		`shard "s0" is listed twice`: func(c Cluster, _ *Goal) { c.Shards[1].Name = "s0" },
		`bucket "0" is listed twice`: func(c Cluster, _ *Goal) { c.Buckets[1].ID = "0" },
		`"s9", which is not`:         func(c Cluster, _ *Goal) { c.Buckets[0].Shard = "s9" },
		"has -1 bytes":               func(c Cluster, _ *Goal) { c.Buckets[0].Bytes = -1 },
		"2^53":                       func(c Cluster, _ *Goal) { c.Buckets[1].Load = math.MaxInt64 },
		"which is to be drained":     func(c Cluster, _ *Goal) { c.Shards[0].Drain, c.Buckets[0].Pinned = true, true },
		`(100 B) must leave "s0"`:    func(c Cluster, _ *Goal) { c.Shards[0].Drain, c.Shards[1].Capacity = true, 150 },
		`emptied to isolate bucket "0"`: func(c Cluster, _ *Goal) {
			c.Buckets[0].Alone, c.Buckets[1].Pinned, c.Shards[1].Closed = true, true, true
		},
	} {
		c, g := sized([]int64{100, 100}, nil), Goal{BySize, 0.1}
		edit(c, &g)
		if _, err := Make(c, g); !refusal.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
	if _, err := Deal(0, shards(2)); !refusal.Is(err) {
		t.Errorf("no buckets: got %v", err)
	}
	if _, err := Deal(8, []Shard{{Name: "s0", Closed: true}}); !refusal.Is(err) {
		t.Errorf("no open shard: got %v", err)
	}
}
