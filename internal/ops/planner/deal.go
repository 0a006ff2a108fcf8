package planner

import (
	"cmp"
	"math"
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// MaxDeal is the most buckets that Deal hands out.
const MaxDeal = 1 << 20

// Deal spreads new, empty buckets 0 to n-1 over the shards that take buckets, and returns each
// one's shard. A shard gets its share by weight, rounded up or down, as one run of numbers.
func Deal(n int, shards []Shard) ([]string, error) {
	if n < 1 || n > MaxDeal {
		return nil, refusal.New(refusal.Usage, "cannot make %d buckets", n).Then("ask for 1 to %d", MaxDeal)
	}
	open, err := checkShards(shards)
	if err != nil {
		return nil, err
	}
	open = slices.DeleteFunc(open, func(s Shard) bool { return s.Closed || s.Drain })
	if len(open) == 0 {
		return nil, refusal.New(refusal.Refused, "no shard takes new buckets").Then("add a shard, or remove closed = true from one under [placement]")
	}
	var weight float64
	for _, s := range open {
		weight += s.Weight
	}
	counts, rests, byRest := make([]int, len(open)), make([]float64, len(open)), make([]int, len(open))
	left := n
	for i, s := range open {
		whole, rest := math.Modf(float64(n) * s.Weight / weight)
		counts[i], rests[i], byRest[i] = int(whole), rest, i
		left -= counts[i]
	}
	slices.SortStableFunc(byRest, func(a, b int) int { return cmp.Compare(rests[b], rests[a]) })
	for _, i := range byRest[:left] {
		counts[i]++
	}
	owners := make([]string, 0, n)
	for i, s := range open {
		owners = append(owners, slices.Repeat([]string{s.Name}, counts[i])...)
	}
	return owners, nil
}
