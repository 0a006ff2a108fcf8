// Package pace tests, through the binary, how a move spares the servers. It asserts on states and reasons, never on speed.
package pace

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// twoShards has chunks so small that each stage has many, and a max_pause that a busy machine keeps.
func twoShards(t *testing.T) *pgtest.Cluster {
	t.Helper()
	return pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "chunk_rows = 20\nmax_pause = \"20s\""})
}

// pause returns once the driver has read the pause, and so everything that was asked before it.
func pause(t *testing.T, c *pgtest.Cluster) {
	t.Helper()
	c.Must("pause", "42")
	c.AwaitWaitingFor("42", "paused")
}

func TestWorkersChangeWhileTheCopyRuns(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	writers := c.StartWriters("42")
	move := c.StartMove("42", "s1", pgtest.Flags("--copy-workers", "1"), pgtest.HoldAt(hook.ChunkCopied))
	// Every worker is held at the end of its chunk, so each arrival is one more worker.
	wantArrivals := func(want int) {
		t.Helper()
		pgtest.Eventually(t, "the workers", func() bool { return move.Count(hook.ChunkCopied) >= want })
		pause(t, c)
		if got := move.Count(hook.ChunkCopied); got != want {
			t.Fatalf("%d chunks were begun, want %d", got, want)
		}
	}
	wantArrivals(1)

	c.Must("tune", "42", "--copy-workers", "6").Expect(refusal.Done, "copy workers 6")
	c.Must("resume", "42")
	wantArrivals(6)

	c.Must("tune", "42", "--copy-workers", "2")
	move.Next(hook.ChunkCopied)
	c.Must("resume", "42")
	wantArrivals(6 + 2)

	c.Must("resume", "42")
	move.Release(hook.ChunkCopied)
	move.Wait().Expect(refusal.Done)
	c.AssertHolds("s1", "42", writers.Stop())
}

func TestTheRateChangesWhileTheCopyRuns(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	writers := c.StartWriters("42")
	// At these rates the copy would take hours.
	move := c.StartMove("42", "s1", pgtest.Flags("--max-copy-rate", "1"))
	c.AwaitWaitingFor("42", "max_copy_rate, 1 B/s")
	c.Must("tune", "42", "--max-copy-rate", "2B")
	c.AwaitWaitingFor("42", "max_copy_rate, 2 B/s")

	move.Kill()
	c.AwaitMove("42", "the driver to go", func(m pgtest.Move) bool { return m.Driver == "" })
	move = c.StartMove("42", "s1")
	if m := c.AwaitWaitingFor("42", "max_copy_rate, 2 B/s"); m.Phase != "copying" || m.RowsCopied >= pgtest.SeedRows/2 {
		t.Fatalf("the next driver is not held to the rate: %+v", m)
	}

	c.Must("tune", "42", "--max-copy-rate", "0").Expect(refusal.Done, "no limit")
	move.Wait().Expect(refusal.Done)
	c.AssertHolds("s1", "42", writers.Stop())
	c.Run("tune", "42", "--copy-workers", "2").Expect(refusal.Refused)
}
