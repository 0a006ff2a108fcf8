package rebalance

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// One bucket has the keys 0 to 99, and all the load of two shards. The splitter has the limit that [auto] gives it.
func TestSplitByLoad(t *testing.T) {
	steady := func(int) (float64, int) { return 10, 1000 }
	for name, tc := range map[string]struct {
		writes    func(key int) (amount float64, last int)
		elsewhere int64 // the load of the other shard
		want      []string
		note      string
	}{
		"even writes are halved": {writes: steady, want: []string{"..50", "50.."}},
		"the cut follows the writes, and not the bytes": {
			writes: func(key int) (float64, int) {
				if key < 20 {
					return 40, 1000
				}
				return 10, 1000
			},
			want: []string{"..20", "20.."},
		},
		"a hot key gets a bucket of its own": {
			writes: func(key int) (float64, int) {
				if key == 7 {
					return 5000, 1000
				}
				return 10, 1000
			},
			want: []string{"..7", "7..8", "8.."}, note: "a bucket of its own",
		},
		"rising keys are left whole": {writes: func(key int) (float64, int) { return 10, key }, want: []string{".."}, note: "the highest keys"},
		"no crumb is cut off":        {writes: steady, elsewhere: 700, want: []string{".."}},
	} {
		t.Run(name, func(t *testing.T) {
			space := keyspace.Space{By: keyspace.ByRange, Kind: keyspace.Integer}
			var sizes, writes histogram
			for key := range 100 {
				point, _ := space.Place(strconv.Itoa(key))
				amount, last := tc.writes(key)
				sizes = append(sizes, weight{point: point, amount: 1})
				writes = append(writes, weight{key: strconv.Itoa(key), point: point, amount: amount, last: last})
			}
			s := &survey{
				space: space, writes: writes, buckets: map[string]Size{"..": {Bucket: "..", Shard: "s0", Bytes: 100}}, load: map[string]int64{},
				byKey: cluster.GuardMap(space, []fence.Guard{{Bucket: "..", Owner: "s0"}}),
			}
			sp := splitter{
				survey: s, goal: planner.Goal{By: planner.ByLoad, Threshold: DefaultThreshold}, leastLoad: leastLoad,
				sizes: map[string]histogram{"..": sizes}, whole: map[string]bool{},
				input: planner.Cluster{
					Shards: []planner.Shard{{Name: "s0", Weight: 1}, {Name: "s1", Weight: 1}},
					Buckets: []planner.Bucket{
						{ID: "..", Shard: "s0", Bytes: 100, Load: int64(writes.total())},
						{ID: "other", Shard: "s1", Load: tc.elsewhere, Pinned: true},
					},
				},
			}
			made, err := planner.Make(sp.input, sp.goal)
			if err != nil {
				t.Fatal(err)
			}
			if place, amount := sp.choose(made); place >= 0 {
				if _, err := sp.split(t.Context(), place, amount); err != nil {
					t.Fatal(err)
				}
			}
			if got := slices.Sorted(maps.Keys(s.buckets)); !slices.Equal(got, tc.want) || !strings.Contains(fmt.Sprint(sp.notes), tc.note) {
				t.Fatalf("the buckets are %q, with the notes %q; want %q and %q", got, sp.notes, tc.want, tc.note)
			}
		})
	}
}
