package driver

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// A bucket that was busy so often when a wave was gathered gets one of its own, for which the fence waits.
const maxMisses = 3

// waves chooses the buckets of each try.
type waves struct {
	misses map[string]int
	inside map[string]pg.Holders    // the transactions that have kept a bucket's own fence out
	ages   map[string]time.Duration // of those, when they were last seen
}

func newWaves() *waves {
	return &waves{misses: map[string]int{}, inside: map[string]pg.Holders{}, ages: map[string]time.Duration{}}
}

// next returns nil if each of the wanted buckets waits for a transaction. Those that were missed least go first.
func (w *waves) next(wanted members) members {
	var levels [maxMisses]members
	var alone members
	for _, m := range wanted {
		switch misses := w.misses[m.Bucket]; {
		case w.inside[m.Bucket] != nil:
		case misses >= maxMisses:
			if alone == nil || misses < w.misses[alone[0].Bucket] {
				alone = members{m}
			}
		case len(levels[misses]) < fence.MaxWave:
			levels[misses] = append(levels[misses], m)
		}
	}
	if wave := slices.Concat(levels[:]...); len(wave) > 0 {
		return wave[:min(len(wave), fence.MaxWave)]
	}
	return alone
}

// missed takes in the buckets that a try has not got.
func (w *waves) missed(tried members, got []string) {
	stopped := seq.Set(got)
	for _, m := range tried {
		switch {
		case stopped[m.Bucket]:
			delete(w.misses, m.Bucket)
		case len(tried) == 1:
			w.misses[m.Bucket] = max(w.misses[m.Bucket], maxMisses) + 1
		default:
			w.misses[m.Bucket]++
		}
	}
}

// fresh reports whether some of the wanted buckets has yet to fail a try of its own.
func (w *waves) fresh(wanted members) bool {
	return slices.ContainsFunc(wanted, func(m catalog.Move) bool { return w.misses[m.Bucket] <= maxMisses })
}

// lookInside forgets the transactions that have ended, and adds those in the bucket of a try that has just failed, if any is given.
// It tells the clock what each bucket waits for, and how long a pause would have had to be. Only a transaction
// that has ended counts for that, since no pause should be made to fit one that is stuck.
func (w *waves) lookInside(ctx context.Context, source pg.Querier, g *goals, busy ...string) (err error) {
	if w.inside, err = fence.Remaining(ctx, source, w.inside); err != nil {
		return err
	}
	if len(busy) > 0 {
		found, err := fence.Writers(ctx, source, busy)
		if err != nil {
			return err
		}
		maps.Copy(w.inside, found)
	}
	for bucket, age := range w.ages {
		if w.inside[bucket] == nil {
			g.advisePause(bucket, config.PauseFor(age+pollInterval)) // it may have lasted until this look
			delete(w.ages, bucket)
		}
	}
	obstacles := map[string]string{}
	for bucket, holders := range w.inside {
		age, err := fence.Age(ctx, source, holders)
		if err != nil {
			return err
		}
		w.ages[bucket], obstacles[bucket] = max(w.ages[bucket], age), fence.LongTransaction(holders)
	}
	g.locked(func() { g.clock.obstacles = obstacles })
	return nil
}
