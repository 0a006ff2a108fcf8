// Package cross tests features together. A seed draws a schema, a kind of bucket and a sequence of steps, and
// after each step the shards are compared with a plain database that has had the same acknowledged writes.
//
// To add to it, add an entry to features, kinds or steps. The seed fixes what is drawn, but not the timing.
package cross

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var (
	seedsFlag   = flag.String("cross.seeds", "1-10", "one seed, or FIRST-LAST")
	stepsFlag   = flag.Int("cross.steps", 22, "the number of steps for each seed")
	withoutFlag = flag.String("cross.without", "", "kinds, features and steps to leave out, with commas between them, to narrow a failure down")
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestCross(t *testing.T) {
	from, to, isRange := strings.Cut(*seedsFlag, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 32)
	last, lastErr := strconv.ParseUint(to, 10, 32)
	if firstErr != nil || lastErr != nil || first > last {
		t.Fatalf("the seeds must be one number or FIRST-LAST, not %q", *seedsFlag)
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			run(t, seed)
		})
	}
}

func run(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	wanted := filter(kinds, func(k kind) bool { return !leftOut(k.name) })
	kind := wanted[seed%uint64(len(wanted))]
	var drawn []feature
	for _, f := range kind.features() {
		if f.always || random.IntN(4) > 0 && !leftOut(f.name) {
			drawn = append(drawn, f)
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to repeat it: make cross CROSS_SEEDS=%d CROSS_STEPS=%d CROSS_WITHOUT=%q", seed, *stepsFlag, *withoutFlag)
		}
	})
	w := newWorld(t, random, kind, drawn)
	taken := map[string]bool{}
	for range *stepsFlag {
		next := drawStep(w, taken)
		taken[next.name] = true
		w.take(next)
	}
	for len(w.held) > 0 {
		w.take(stepNamed("cutover"))
	}
	w.take(stepNamed("cleanup"))
	w.wantNoSlotsOfMoves()
}

// drawStep favours the steps that have not been taken, so that a short run has many kinds.
func drawStep(w *world, taken map[string]bool) step {
	var lots []step
	for _, s := range steps {
		if leftOut(s.name) || s.possible != nil && !s.possible(w) {
			continue
		}
		weight := s.weight
		if !taken[s.name] {
			weight *= 3
		}
		for range weight {
			lots = append(lots, s)
		}
	}
	return pick(w.random, lots)
}

func leftOut(name string) bool { return slices.Contains(strings.Split(*withoutFlag, ","), name) }

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

var must = pgtest.NoError
