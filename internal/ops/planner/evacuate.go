package planner

import (
	"cmp"
	"math"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// evacuate returns a first placement that obeys every rule, however uneven it is.
func (p *problem) evacuate() (placement, error) {
	at := slices.Clone(p.origin)
	if err := p.isolate(at); err != nil {
		return nil, err
	}
	var leaving []int
	for b, bucket := range p.buckets {
		if !p.apart[at[b]] || bucket.Alone {
			continue
		}
		if bucket.Pinned {
			return nil, refusal.New(refusal.Refused, "bucket %q is pinned to %q, which is to be drained", bucket.ID, bucket.Shard).
				Then("unpin it")
		}
		leaving = append(leaving, b)
	}
	slices.SortStableFunc(leaving, func(a, b int) int { return cmp.Compare(p.bytes(b), p.bytes(a)) })
	if even, err := p.pack(at, leaving, false); err == nil {
		return even, nil
	}
	return p.pack(at, leaving, true)
}

// pack puts each bucket on the emptiest shard that has room, or if tight on the one with the least room.
func (p *problem) pack(start placement, leaving []int, tight bool) (placement, error) {
	at, load, room := slices.Clone(start), p.loads(start), p.room(start)
	for _, b := range leaving {
		to, least := -1, 0.0
		for s, shard := range p.shards {
			rank := (load[s] + p.amount[b]) / shard.Weight
			if tight {
				rank = room[s]
			}
			if p.open(s) && room[s] >= p.bytes(b) && (to < 0 || rank < least) {
				to, least = s, rank
			}
		}
		if to < 0 {
			bucket := p.buckets[b]
			return nil, refusal.New(refusal.Refused, "bucket %q (%s) must leave %q, and no room was found on a shard that takes buckets",
				bucket.ID, config.Bytes(bucket.Bytes), bucket.Shard).
				Then("add a shard, raise a capacity, or clean up old copies")
		}
		at[b] = to
		load[to] += p.amount[b]
		room[to] -= p.bytes(b)
	}
	return at, nil
}

// isolate gives each Alone bucket the shard that is cheapest to clear for it, which may be its own.
func (p *problem) isolate(at placement) error {
	var alone []int
	held, pins := make([]float64, len(p.shards)), make([]int, len(p.shards))
	for b, bucket := range p.buckets {
		held[at[b]] += p.cost(b)
		if bucket.Pinned {
			pins[at[b]]++
		}
		if bucket.Alone {
			alone = append(alone, b)
		}
	}
	// A bucket that is alone already chooses first, or another might take its shard.
	others := func(b int) float64 { return held[at[b]] - p.cost(b) }
	slices.SortStableFunc(alone, func(a, b int) int { return cmp.Compare(others(a), others(b)) })
	room := p.room(at)
	for _, b := range alone {
		bucket, home := p.buckets[b], at[b]
		to, least := -1, math.Inf(1)
		if !p.apart[home] && (pins[home] == 0 || pins[home] == 1 && bucket.Pinned) {
			to, least = home, others(b)
		}
		for s := range p.shards {
			cost := held[s] + p.cost(b)
			if !bucket.Pinned && p.open(s) && pins[s] == 0 && room[s] >= p.bytes(b) && cost < least {
				to, least = s, cost
			}
		}
		if to < 0 {
			return refusal.New(refusal.Refused, "no shard can be emptied to isolate bucket %q", bucket.ID).
				Then("add a shard, or unpin buckets")
		}
		held[home] -= p.cost(b)
		at[b], p.apart[to] = to, true
	}
	return nil
}
