package planner

import (
	"cmp"
	"math"
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Amounts and bytes are whole numbers in float64, whose sums are exact below this.
const maxTotal = 1 << 53

// placement gives each bucket's shard.
type placement []int

// problem is a checked cluster, with shards and buckets known by their index.
type problem struct {
	Goal
	shards  []Shard
	buckets []Bucket
	origin  placement
	amount  []float64 // of each bucket, in the goal's measure
	price   float64   // the mean cost of moving one unit of amount

	// Buckets that may move, in the two orders of the search.
	largest, cheapest []int
	// Shards outside the spread: drained, or given to one bucket.
	apart []bool
}

// Check refuses a goal that Make would refuse.
func (g Goal) Check() error {
	if g.By != BySize && g.By != ByLoad && g.By != ByCount {
		return refusal.New(refusal.Usage, "cannot plan by %q", g.By).Then("use size, load or count")
	}
	if !(g.Threshold >= 0 && g.Threshold <= 1) {
		return refusal.New(refusal.Usage, "the threshold is %g%%, which is out of range", 100*g.Threshold).Then("give one from 0%% to 100%%")
	}
	return nil
}

func newProblem(c Cluster, g Goal) (*problem, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	shards, err := checkShards(c.Shards)
	if err != nil {
		return nil, err
	}
	p := &problem{Goal: g, shards: shards, buckets: slices.Clone(c.Buckets), apart: make([]bool, len(shards))}
	index := make(map[string]int, len(shards))
	for s, shard := range shards {
		index[shard.Name], p.apart[s] = s, shard.Drain
	}
	slices.SortFunc(p.buckets, func(a, b Bucket) int { return cmp.Compare(a.ID, b.ID) })
	var total Holding
	for i, b := range p.buckets {
		s, known := index[b.Shard]
		switch {
		case !known:
			return nil, refusal.New(refusal.Usage, "bucket %q is on shard %q, which is not configured", b.ID, b.Shard).
				Then("add that shard to the configuration")
		case i > 0 && b.ID == p.buckets[i-1].ID:
			return nil, refusal.New(refusal.Usage, "bucket %q is listed twice", b.ID).Then("list it once")
		case b.Bytes < 0 || b.Load < 0 || b.Bytes >= maxTotal-total.Bytes || b.Load >= maxTotal-total.Load:
			return nil, refusal.New(refusal.Usage, "bucket %q has %d bytes and a load of %d", b.ID, b.Bytes, b.Load).
				Then("neither may be negative, or sum to 2^53 over all buckets")
		}
		total.Add(b.Bytes, 0, b.Load)
		p.origin = append(p.origin, s)
		p.amount = append(p.amount, b.Amount(g.By))
		if !b.Pinned && !b.Alone {
			p.largest = append(p.largest, i)
		}
	}
	p.price = float64(total.Bytes+total.Buckets) / max(1, float64(total.Amount(g.By)))
	slices.SortFunc(p.largest, func(a, b int) int {
		return cmp.Or(cmp.Compare(p.amount[b], p.amount[a]), cmp.Compare(p.cost(a), p.cost(b)), a-b)
	})
	p.cheapest = slices.Clone(p.largest)
	slices.SortStableFunc(p.cheapest, func(a, b int) int { return cmp.Compare(p.priceOf(a), p.priceOf(b)) })
	return p, nil
}

// checkShards returns a sorted copy in which every shard has a weight.
func checkShards(given []Shard) ([]Shard, error) {
	shards := slices.Clone(given)
	slices.SortFunc(shards, func(a, b Shard) int { return cmp.Compare(a.Name, b.Name) })
	for i, s := range shards {
		shards[i].Weight = cmp.Or(s.Weight, 1)
		switch w := shards[i].Weight; {
		case i > 0 && s.Name == shards[i-1].Name:
			return nil, refusal.New(refusal.Usage, "shard %q is listed twice", s.Name).Then("list it once")
		case !(w >= 1e-6 && w <= 1e6):
			return nil, refusal.New(refusal.Usage, "shard %q has weight %g", s.Name, w).
				Then("give it one from 0.000001 to 1000000")
		case s.Capacity < 0 || s.Other < 0:
			return nil, refusal.New(refusal.Usage, "shard %q has a negative capacity or size", s.Name).
				Then("give a number of bytes, or none for no limit")
		}
	}
	return shards, nil
}

// cost is the cost of moving a bucket. The extra byte makes fewer moves win a tie.
func (p *problem) cost(b int) float64 { return p.bytes(b) + 1 }

func (p *problem) bytes(b int) float64 { return float64(p.buckets[b].Bytes) }

// priceOf is a bucket's cost for each unit of amount: infinite if moving it changes nothing.
func (p *problem) priceOf(b int) float64 { return p.cost(b) / p.amount[b] }

func (p *problem) open(s int) bool { return !p.shards[s].Closed && !p.apart[s] }

func (p *problem) loads(at placement) []float64 {
	load := make([]float64, len(p.shards))
	for b, s := range at {
		load[s] += p.amount[b]
	}
	return load
}

// room is how many more bytes each shard can take. A bucket that moves counts on both of its shards.
func (p *problem) room(at placement) []float64 {
	room := make([]float64, len(p.shards))
	for s, shard := range p.shards {
		room[s] = float64(shard.Capacity - shard.Other)
		if shard.Capacity == 0 {
			room[s] = math.Inf(1)
		}
	}
	for b, s := range at {
		room[s] -= p.bytes(b)
		if s != p.origin[b] {
			room[p.origin[b]] -= p.bytes(b)
		}
	}
	return room
}
