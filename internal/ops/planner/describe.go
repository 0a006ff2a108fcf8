package planner

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// sequence orders the buckets that move. The smallest goes first, as a canary. Then the
// shard that is fullest at the time gives up its largest, so a run that stops early has helped most.
func (p *problem) sequence(at placement) []int {
	var moved []int
	for b, s := range at {
		if s != p.origin[b] {
			moved = append(moved, b)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	slices.SortStableFunc(moved, func(a, b int) int { return cmp.Compare(p.amount[b], p.amount[a]) })
	canary := slices.MinFunc(moved, func(a, b int) int { return cmp.Compare(p.bytes(a), p.bytes(b)) })
	queues := make([][]int, len(p.shards))
	for _, b := range moved {
		if b != canary {
			queues[p.origin[b]] = append(queues[p.origin[b]], b)
		}
	}
	order, load := []int{canary}, p.loads(p.origin)
	for len(order) < len(moved) {
		last := order[len(order)-1]
		load[p.origin[last]] -= p.amount[last]
		load[at[last]] += p.amount[last]
		from, highest := 0, -1.0
		for s, queue := range queues {
			if level := load[s] / p.shards[s].Weight; len(queue) > 0 && level > highest {
				from, highest = s, level
			}
		}
		order, queues[from] = append(order, queues[from][0]), queues[from][1:]
	}
	return order
}

func (p *problem) spread(at placement) float64 {
	var spread float64
	load := p.loads(at)
	for s, share := range p.shares(load) {
		if share > 0 {
			spread = max(spread, math.Abs(load[s]-share)/share)
		}
	}
	return spread
}

// Shortfall names what keeps a plan above its threshold, each with its remedy.
func Shortfall(in Cluster, goal Goal) string {
	var largest Bucket
	var total, weights, heaviest float64
	var causes []string
	pinned := 0
	for _, b := range in.Buckets {
		if b.Alone {
			continue
		}
		total += b.Amount(goal.By)
		if b.Amount(goal.By) > largest.Amount(goal.By) {
			largest = b
		}
		if b.Pinned {
			pinned++
		}
	}
	for _, shard := range in.Shards {
		weights, heaviest = weights+shard.Weight, max(heaviest, shard.Weight)
		if shard.Closed {
			causes = append(causes, shard.Name+" is closed under [placement], and takes no bucket")
		} else if shard.Capacity > 0 {
			causes = append(causes, shard.Name+" takes no more than its capacity under [placement]")
		}
	}
	if pinned > 0 {
		causes = append(causes, fmt.Sprintf("buckets that are pinned or already moving stay where they are (%d)", pinned))
	}
	if goal.By != ByCount && largest.Amount(goal.By) > (1+goal.Threshold)*total*heaviest/weights {
		causes = append([]string{fmt.Sprintf("bucket %s alone is %.0f%% of the whole, which is more than a shard's share; list it under isolated to even out the rest",
			refusal.Arg(largest.ID), 100*largest.Amount(goal.By)/total)}, causes...)
	}
	if causes == nil {
		return "the buckets are too few or too unequal; a more even plan would copy much more for little gain"
	}
	return strings.Join(causes, "; ")
}
