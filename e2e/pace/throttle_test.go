package pace

import (
	"regexp"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// delayed reports whether the guard makes a writer of the bucket sleep, by the mark that it leaves on the transaction.
func delayed(db *pgtest.DB, bucket string) bool {
	return db.Value(`SELECT current_setting('bucketshift.delayed', true) FROM bucketshift.enter($1)`, bucket) == "on"
}

// fallBehind starts a move whose stream stands still while the bucket is written.
func fallBehind(t *testing.T, c *pgtest.Cluster, flags ...string) *pgtest.Process {
	t.Helper()
	move := c.StartMove("42", "s1", pgtest.Flags(flags...), pgtest.HoldAt(hook.Applied))
	bothRates := regexp.MustCompile(`cannot catch up while s0 writes [1-9][\d.]* \w+/s of WAL and the move applies [\d.]+ \w+/s`)
	c.AwaitMove("42", "both rates", func(m pgtest.Move) bool { return bothRates.MatchString(string(m.WaitingFor)) && m.LagBytes > 0 })
	return move
}

func TestWritersAreDelayedOnlyWhileThatIsAskedFor(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	s0, writers := c.DB("s0"), c.StartWriters("42")
	move := fallBehind(t, c, "--hold")
	if c.AwaitWaitingFor("42", "--throttle-writers would"); delayed(s0, "42") {
		t.Fatal("writers are delayed, and nobody asked for it")
	}

	c.Must("tune", "42", "--throttle-writers")
	c.AwaitWaitingFor("42", "writers are delayed by")
	pgtest.Eventually(t, "the delay", func() bool { return delayed(s0, "42") })
	slept := s0.Value(`SELECT clock_timestamp() - now() >= '2 ms' FROM bucketshift.enter('42')`)
	if slept != "t" || delayed(s0, "7") {
		t.Fatalf("bucket 42 slept: %s; bucket 7 is delayed: %t", slept, delayed(s0, "7"))
	}
	writers.AwaitCommit()

	c.Must("tune", "42", "--throttle-writers=false").Expect(refusal.Done, "throttle writers off")
	pgtest.Eventually(t, "the delay to be lifted", func() bool { return !delayed(s0, "42") })
	c.AwaitWaitingFor("42", "cannot catch up", "--throttle-writers would")

	move.Release(hook.Applied)
	c.Must("cutover", "42")
	c.AssertHolds("s1", "42", writers.Stop())
}

func TestTheDelayEndsWhenTheMoveHasCaughtUp(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	writers := c.StartWriters("42")
	move := fallBehind(t, c, "--hold", "--throttle-writers")
	pgtest.Eventually(t, "the delay", func() bool { return delayed(c.DB("s0"), "42") })
	move.Release(hook.Applied)
	c.AwaitMove("42", "a move at rest", func(m pgtest.Move) bool {
		return m.Phase == "ready" && m.WaitingFor == "" && !delayed(c.DB("s0"), "42")
	})
	c.Must("cutover", "42")
	c.AssertHolds("s1", "42", writers.Stop())
}

func TestTheDelayLapsesWhenTheDriverIsKilled(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	s0, writers := c.DB("s0"), c.StartWriters("42")
	move := fallBehind(t, c, "--hold", "--throttle-writers")
	pgtest.Eventually(t, "the delay", func() bool { return delayed(s0, "42") })
	move.Kill()
	pgtest.Eventually(t, "the delay to lapse", func() bool { return !delayed(s0, "42") })
	if left := s0.Value("SELECT count(*) FROM bucketshift.throttle"); left != "1" || c.Status().Route("42").State != "MIGRATING" {
		t.Fatal("something other than time ended the delay")
	}
	c.Move("42", "s1")
	c.AssertHolds("s1", "42", writers.Stop())
}
