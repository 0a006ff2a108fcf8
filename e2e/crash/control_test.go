package crash

import (
	"os"
	"strconv"
	"testing"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestCutoverBacksOffFromALongTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, shortPause)
	held := r.Hold(bucket, "s1")
	long := r.DB("s0").Session("BEGIN; SELECT bucketshift.enter('42')")
	blocker := long.Name()

	cutover := r.Start([]string{"cutover", bucket})
	r.AwaitWaitingFor(bucket, "a long transaction in the bucket: "+blocker)
	r.writers.AwaitCommit()
	cutover.Kill()
	r.Run("cutover", bucket, "--timeout", "6s").Expect(refusal.Refused, "given up", blocker)
	r.wantGuard("s0", "MIGRATING")

	cutover = r.Start([]string{"cutover", bucket})
	r.AwaitWaitingFor(bucket, blocker)
	long.Exec("COMMIT")
	cutover.Wait().Expect(refusal.Done)
	held.Wait().Expect(refusal.Done)
	if retries := r.assertEndsOn("s1").Counts.Retries; retries[client.Frozen]+retries[client.Unreachable] > 0 {
		t.Errorf("the writers met more than a wait and a redirect: %v", retries)
	}
}

func TestPauseStopsTheCopyAndTheCutoverButNotTheStream(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	// The slot moving on twice is the sign that the driver has had time to do what it must not.
	streams := func() {
		for range 2 {
			r.writers.AwaitCommit()
			lsn := r.DB("s0").Value("SELECT pg_current_wal_lsn()")
			r.DB("s0").Await("the slot to advance", "SELECT confirmed_flush_lsn > $1 FROM pg_replication_slots", lsn)
		}
	}
	move := r.Start(moveTo("s1"), pgtest.HoldAt(hook.Planned, hook.BeforeFence))
	for _, steps := range [][2]hook.Step{{hook.Planned, hook.ChunkCopied}, {hook.BeforeFence, hook.Fenced}} {
		step, next := steps[0], steps[1]
		move.Await(step)
		r.Must("pause", bucket)
		r.AwaitWaitingFor(bucket, "paused")
		move.Release(step)
		streams()
		if move.Count(next) > 0 {
			t.Fatalf("the paused move came to %s", next)
		}
		r.Run("cutover", bucket).Expect(refusal.Refused, "bucketshift resume 42")
		r.Must("resume", bucket)
	}
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}

func TestInterruptSaysHowToGoOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	move := r.Hold(bucket, "s1")
	move.Signal(os.Interrupt)
	move.Wait().Expect(refusal.Interrupted, "bucketshift move 42 --to s1 --hold", "bucketshift cancel 42")
	r.Move(bucket, "s1")
	r.assertEndsOn("s1")
}

func TestRollbackCopiesOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	r.Move(bucket, "s1")
	r.DB("s1").Exec(`SELECT bucketshift.enter('42');
		UPDATE items SET val = 7, row_version = 2 WHERE item_id = 42000000001;
		DELETE FROM items WHERE item_id = 42000000500;
		INSERT INTO items VALUES (42000005000, 42, 8, 1)`)
	seeded := r.DB("s0").Value("SELECT xmin FROM items WHERE item_id = $1", firstItem)
	r.Must("rollback", bucket)
	if got := r.DB("s0").Value("SELECT item_id, val FROM items WHERE bucket = 42 AND xmin::text <> $1 ORDER BY 1", seeded); got != "42000000001|7\n42000005000|8" {
		t.Errorf("the rollback wrote:\n%s", got)
	}
	rows := r.Rows("s0", bucket)
	if _, back := rows.Items[42000000500]; back || len(rows.Items) != pgtest.SeedRows {
		t.Errorf("s0 has %d items, and the deleted one: %t", len(rows.Items), back)
	}
	r.wantGuard("s0", "ACTIVE")
}

func TestRollbackOfAReversibleMoveIsOnlyACutover(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	move := r.Start(moveTo("s1", "--reversible"))
	move.Await(hook.SlotDropped)
	r.AwaitWayBack(bucket, "s0")
	r.writers.AwaitCommits(5)
	r.Must("cutover", bucket) // run again, it must not take the way back
	r.wantGuard("s1", "MIGRATING")
	work := func() int { return move.Count(hook.ChunkCopied) + move.Count(hook.Compared) }
	before := work()
	rollback := r.Start([]string{"rollback", bucket})
	rollback.Wait().Expect(refusal.Done)
	move.Wait().Expect(refusal.Done, "rolled back")
	if work() != before || rollback.Count(hook.Leased) > 0 {
		t.Errorf("the rollback copied or compared %d ranges", work()-before)
	}
	r.assertEndsOn("s0")
}

func TestWayBackClosesAfterKeepSource(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause+"keep_source = \"3s\"\n")
	r.Must(moveTo("s1", "--reversible")...)
	r.assertEndsOn("s1")
	r.Must("cleanup", bucket)
	r.wantEmpty("s0")
}

func TestCleanupRefusals(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	old := r.DB("s0")
	refused := func(texts ...string) {
		t.Helper()
		const count = "SELECT count(*) FROM items WHERE bucket = 42"
		before := old.Value(count)
		r.Run("cleanup", bucket, "--now").Expect(refusal.Refused, texts...)
		if n, _ := strconv.Atoi(before); n == 0 || old.Value(count) != before {
			t.Fatalf("the old copy went from %s items to %s", before, old.Value(count))
		}
	}
	r.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "never been cut over")
	r.Move(bucket, "s1")
	r.Run("cleanup", bucket).Expect(refusal.Refused, "keep_source", "--now")

	r.DB("s1").Crash()
	refused("cannot be confirmed")
	r.DB("s1").Restart()

	old.Exec(`CREATE TABLE notes (note_id integer PRIMARY KEY, bucket integer NOT NULL, item_id bigint REFERENCES items);
		INSERT INTO notes SELECT 1, 7, min(item_id) FROM items WHERE bucket = 42`)
	refused("public.notes", "refer to its old copy")
	old.Exec("DROP TABLE notes")

	// A write that skips the guard, when a part of the copy has gone already.
	r.startAt(hook.BatchDeleted, "cleanup", bucket, "--now").Kill()
	old.Exec("UPDATE items SET val = val + 1 WHERE item_id = (SELECT max(item_id) FROM items WHERE bucket = 42)")
	refused("public.items", "--force")
	r.Run("rollback", bucket).Expect(refusal.Refused, "public.items", "--force")

	r.Must("cleanup", bucket, "--now", "--force")
	r.wantEmpty("s0")
	r.assertEndsOn("s1")
}

// The digest comes after this write and so cannot show it. Only the stream does, also to a later process.
func TestStrayWriteRightAfterTheCutoverStopsCleanup(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	r.startAt(hook.Routed, moveTo("s1")...).Kill()
	r.DB("s0").Exec("DELETE FROM items WHERE item_id = $1", firstItem)
	r.Move(bucket, "s1")
	r.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "public.items", "skipped the guard")
}
