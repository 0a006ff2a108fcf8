package intervals

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// INTERVALS_SEED and INTERVALS_STEPS give another run, or a longer one.
func TestRandomSplitsMergesAndMovesKeepEveryKey(t *testing.T) {
	seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("INTERVALS_SEED"), "1"), 10, 64)
	steps, _ := strconv.Atoi(cmp.Or(os.Getenv("INTERVALS_STEPS"), "14"))
	for by, width := range map[keyspace.By]int{keyspace.ByRange: pgtest.Keys, keyspace.ByHash: keyspace.Slots} {
		t.Run(string(by), func(t *testing.T) {
			t.Parallel()
			r, dice := newRig(t, by, "s0", "s1", "s2"), rand.New(rand.NewPCG(seed, uint64(width)))
			if dice.IntN(2) == 0 {
				r.Must("enforce", "on")
			}
			writers := r.StartKeyedWriters()
			// Few points, so that intervals often meet, overlap and come back.
			point := func(n int) string { return map[bool]string{true: strconv.Itoa(n * width / 8)}[n%8 != 0] }
			interval := func() string {
				lo := dice.IntN(8)
				return point(lo) + ".." + point(min(8, lo+1+dice.IntN(4)))
			}
			// Either any interval, or one that has left an old copy.
			moved := func() string {
				kept := r.DB("catalog").Query("SELECT bucket FROM bucketshift.copy ORDER BY group_id, bucket")
				if len(kept) == 0 || dice.IntN(3) == 0 {
					return interval()
				}
				return kept[dice.IntN(len(kept))]
			}
			done, verbs := map[string]int{}, strings.Fields("move split merge move rollback merge cleanup")
			for step := range steps {
				if step > 0 && step%len(verbs) == 0 {
					dice.Shuffle(len(verbs), func(i, j int) { verbs[i], verbs[j] = verbs[j], verbs[i] })
				}
				owners := r.look()
				i := dice.IntN(len(owners))
				for tries := len(owners); tries > 0 && (i == 0 || owners[i-1].shard != owners[i].shard); tries-- {
					i = (i + 1) % len(owners)
				}
				// Each command may be refused for the one reason that it names here, and a move for none.
				args, excuse := []string{"split", owners[dice.IntN(len(owners))].name}, "shows no rows"
				switch verb := verbs[step%len(verbs)]; {
				case verb == "move":
					args, excuse = []string{verb, interval(), "--to", r.shards[(1+step+dice.IntN(2))%3]}, ""
				case verb == "merge" && i > 0:
					args, excuse = []string{verb, owners[i-1].name, owners[i].name}, "first run: bucketshift move"
				case verb == "rollback":
					args, excuse = []string{verb, moved()}, "no cutover to roll back"
				case verb == "cleanup":
					args, excuse = []string{verb, moved(), "--now"}, "old copy"
				}
				result := r.Run(args...)
				t.Log(args, result.Status)
				if result.Status == refusal.Done {
					done[args[0]]++
				} else if excuse == "" || !strings.Contains(result.Stderr, excuse) || strings.Contains(result.Stderr, "may hold a write") {
					t.Fatal(result)
				}
				writers.AwaitCommits(1)
			}
			r.look()
			r.finish(writers.Stop())
			if len(done) < 4 {
				t.Errorf("too few kinds of command have succeeded: %v", done)
			}
		})
	}
}
