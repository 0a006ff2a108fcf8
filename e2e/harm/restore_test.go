package harm

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// streamed makes a write and waits until the target has it, and so has passed all that came before.
func streamed(c *pgtest.Cluster, val int) {
	c.DB("s0").Exec(enter+"UPDATE items SET val = $1 WHERE item_id = $2", val, firstItem)
	c.DB("s1").Await("the write to arrive", "SELECT val = $1 FROM items WHERE item_id = $2", val, firstItem)
}

// The restored source writes again at positions that the target has passed already.
func TestRewoundSourceLosesNothing(t *testing.T) {
	t.Parallel()
	const writes = enter + `INSERT INTO items SELECT 42000100000 + n, 42, n, 1 FROM generate_series(1, 100) n;
		DELETE FROM items WHERE item_id = 42000000002`
	for name, test := range map[string]struct{ catalogToo, driven, overtaken, undoesAWrite bool }{
		"behind the target":          {},
		"to before a streamed write": {undoesAWrite: true},
		"with its catalog":           {catalogToo: true},
		"under a live driver":        {driven: true},
		"past the target once again": {overtaken: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "", func(o *pgtest.Options) { o.Catalog = !test.catalogToo })
			source := c.DB("s0")
			c.Hold(bucket, "s1").Kill()
			files := source.ColdCopy()
			move := c.Hold(bucket, "s1")
			source.FillWAL(10)
			streamed(c, 5)
			if !test.undoesAWrite {
				streamed(c, 0) // so that no comparison has a difference to stumble on
			}
			if !test.driven {
				move.Kill()
			}
			source.Restore(files)
			if !test.driven && !test.overtaken {
				c.Hold(bucket, "s1")
			}
			source.Exec(writes)
			if test.overtaken {
				source.FillWAL(20)
			}
			want := ledgerOf(c, "s0")
			c.Must("cutover", bucket)
			c.AssertHolds("s1", bucket, want)
			c.AssertNoLeftovers()
		})
	}
}

func TestRewoundTargetLosesNothing(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	writers := c.StartWriters(bucket, gently)
	c.Hold(bucket, "s1")
	files := c.DB("s1").ColdCopy()
	writers.AwaitCommits(10)
	c.DB("s1").FillWAL(10)
	c.Must("verify", bucket)
	c.DB("s1").Restore(files)
	c.Must("cutover", bucket)
	c.AssertHolds("s1", bucket, writers.Stop())
	c.AssertNoLeftovers()
}

// Nothing tells a restart from a restore, so what differs after one is nobody's fault.
func TestRestartIsFollowedByAFullComparisonThatMends(t *testing.T) {
	t.Parallel()
	for side, shard := range sides {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			first := c.Hold(bucket, "s1", pgtest.Break(hook.SkipUpdate))
			c.DB("s0").Exec(enter + "UPDATE items SET val = " + hook.SkippedValue + " WHERE item_id = 42000000900")
			streamed(c, 5)
			first.Kill()
			c.DB(shard).Restart()
			want := ledgerOf(c, "s0")
			second := c.StartMove(bucket, "s1")
			second.Wait().Expect(refusal.Done)
			c.AssertHolds("s1", bucket, want)
			if got, all := second.Count(hook.Compared), first.Count(hook.Compared); got < all {
				t.Errorf("%d ranges were compared after the restart, of %d", got, all)
			}
		})
	}
}

func TestTargetRestoredAfterTheCutoverIsNotTakenOver(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ written, killed bool }{
		"an idle bucket":                 {},
		"a written bucket":               {written: true},
		"a driver killed at that moment": {written: true, killed: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			source, target := c.DB("s0"), c.DB("s1")
			c.Hold(bucket, "s1").Kill()
			files := target.ColdCopy()
			if test.written {
				source.Exec(enter + "DELETE FROM items WHERE item_id = 42000000002")
			}
			want := ledgerOf(c, "s0")
			if test.killed {
				c.StartMoveAt(hook.Committed, bucket, "s1").Kill()
			} else {
				c.Move(bucket, "s1")
			}
			target.Restore(files)

			moved := pgtest.WantRedirect(t, source.Try(enter), "BS002")
			if moved.Token == "" {
				t.Fatalf("no token in %+v", moved)
			}
			if target.Try("SELECT bucketshift.take_over('42', $1)", moved.Token) == nil {
				t.Fatal("the restored target was taken over")
			}
			cleanup := c.Run("cleanup", bucket, "--now")
			if !test.killed || cleanup.Status != refusal.Unfinished {
				cleanup.Expect(refusal.Refused)
			}
			c.AssertHolds("s0", bucket, want)
			if target.Try(enter) == nil {
				t.Error("the restored target accepts writes")
			}
		})
	}
}
