package harm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// The build waits for every older snapshot, so whoever queues behind it with one makes a deadlock.
func TestIndexBuildSurvivesAMoveThatStarts(t *testing.T) {
	t.Parallel()
	for side, shard := range sides {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			db := c.DB(shard)
			want := ledgerOf(c, "s0")
			writer := db.Session("BEGIN; LOCK items IN ROW EXCLUSIVE MODE") // keeps the build in its first stage
			builder := db.Session("SELECT")
			built := builder.Start("CREATE INDEX CONCURRENTLY items_val ON items (val)")
			db.Await("the build to begin", "SELECT phase LIKE 'waiting for writers%' FROM pg_stat_progress_create_index")

			move := c.StartMove(bucket, "s1")
			pgtest.Eventually(t, "status to name the build", func() bool {
				return move.Exited() || strings.Contains(string(c.Status().Move(bucket).WaitingFor), builder.Name())
			})
			// A waiter looks for a deadlock once, after a second. From then on the build would be the one to find it, and die.
			db.Await("the move to be past its own look for a deadlock", `
				SELECT NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pid <> $1 AND waitstart > now() - interval '1.2 s')`, builder.PID())
			writer.Exec("COMMIT")
			must(t, <-built)
			db.Want("SELECT indisvalid FROM pg_index WHERE indexrelid = 'items_val'::regclass", "t")
			move.Wait().Expect(refusal.Done)
			c.AssertHolds("s1", bucket, want)
		})
	}
}

// There is never a moment without a transaction in the bucket.
func TestStartOfAMoveStallsNoWriter(t *testing.T) {
	t.Parallel()
	const (
		impatiently = "SET LOCAL lock_timeout = '1ms'; " + enter + "SET LOCAL lock_timeout = 0; "
		length      = 400 * time.Millisecond
		overlapping = 4
	)
	c := twoShards(t, "")
	source := c.DB("s0")
	var stops []func()
	for i := range overlapping {
		long := source.Session(fmt.Sprintf("SELECT pg_sleep(%f)", (length / overlapping).Seconds()))
		write := fmt.Sprintf(impatiently+"UPDATE items SET val = val + 1 WHERE item_id = %d; SELECT pg_sleep(%f)", firstItem+i, length.Seconds())
		stops = append(stops, repeat(t, "a long writer", 0, func() error { return long.Try(write) }))
	}
	short := source.Session("SELECT")
	stops = append(stops, repeat(t, "a short writer", 5*time.Millisecond, func() error { return short.Try(impatiently) }))

	move := c.Hold(bucket, "s1")
	for _, stop := range stops {
		stop()
	}
	want := ledgerOf(c, "s0")
	c.Must("cutover", bucket) // those that were inside at the start have not skipped the guard
	move.Wait().Expect(refusal.Done)
	c.AssertHolds("s1", bucket, want)
}

func TestTimeoutEndsAWaitInEveryPhase(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		from       hook.Step
		shard, sql string
	}{
		"a transaction in the bucket":   {hook.Recorded, "s0", enter + "UPDATE items SET val = 1 WHERE item_id = 42000000001"},
		"a transaction before the slot": {hook.Recorded, "s0", "SELECT pg_current_xact_id()"},
		"maintenance of a table":        {hook.Recorded, "s0", "LOCK items IN SHARE UPDATE EXCLUSIVE MODE"},
		"a locked source in the copy":   {hook.Planned, "s0", "LOCK items"},
		"a locked target in the copy":   {hook.Planned, "s1", "LOCK items"},
		"a locked target in the proof":  {hook.CaughtUp, "s1", "LOCK items"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			want := ledgerOf(c, "s0")
			obstacle := c.DB(test.shard).Session("BEGIN")
			move := c.StartMove(bucket, "s1", pgtest.Flags("--timeout", "4s"), pgtest.HoldAt(test.from))
			move.Await(test.from)
			obstacle.Exec(test.sql)
			move.Release(test.from)
			move.Wait().Expect(refusal.Refused)
			var answer struct{ Error string }
			move.Wait().JSON(&answer)
			if !strings.Contains(answer.Error, "given up") || !strings.Contains(answer.Error, obstacle.Name()) {
				t.Fatalf("want it given up for %s, got: %s", obstacle.Name(), answer.Error)
			}
			c.DB("s0").Exec(enter)

			obstacle.Exec("ROLLBACK")
			c.Move(bucket, "s1")
			c.AssertHolds("s1", bucket, want)
			c.AssertNoLeftovers()
		})
	}
}

func TestTimeoutSparesAMoveThatMakesHeadway(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "copy_workers = 1\n")
	want := ledgerOf(c, "s0")
	move := c.StartMove(bucket, "s1", pgtest.Flags("--timeout", "4s"), pgtest.HoldAt(hook.ChunkCopied))
	for range 5 {
		move.Await(hook.ChunkCopied)
		time.Sleep(time.Second) // a slow chunk: the five together outlast the timeout
		move.Next(hook.ChunkCopied)
	}
	move.Release(hook.ChunkCopied)
	move.Wait().Expect(refusal.Done)
	c.AssertHolds("s1", bucket, want)
}
