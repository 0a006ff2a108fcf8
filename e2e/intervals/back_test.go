package intervals

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

func TestHalfOfAMovedIntervalComesBackBeforeItsCleanup(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1")
	writers := r.StartKeyedWriters()
	r.Must("move", "200000..600000", "--to", "s1")
	r.want("..200000 s0, 200000..600000 s1, 600000.. s0")
	r.Run("cleanup", "200000..400000", "--now").Expect(refusal.Refused, "run: bucketshift cleanup 200000..600000")

	// A cleanup that has checked the whole old copy wakes up after half of it has come back.
	stale := r.StartAt(hook.CleanupChecked, "cleanup", "200000..600000", "--now", "--force")
	r.Must("rollback", "400000..600000")
	r.want("..200000 s0, 200000..400000 s1, 400000..600000 s0, 600000.. s0")
	stale.Release(hook.CleanupChecked)
	stale.Wait().Expect(refusal.Refused, "moving back")
	r.Must("rollback", "400000..600000") // it never goes forward again
	r.want("..200000 s0, 200000..400000 s1, 400000..600000 s0, 600000.. s0")

	if moves := r.DB("s0").Value("SELECT string_agg(bucket || ' ' || phase, ', ' ORDER BY id) FROM bucketshift.move"); moves != "200000..600000 done, 400000..600000 moved" {
		t.Errorf("the catalog has the moves %q", moves)
	}
	r.Run("cleanup", "200000..400000").Expect(refusal.Refused, "keep_source keeps")
	r.Must("cleanup", "200000..400000", "--now")
	r.Must("cleanup", "200000..400000", "--now")
	if left := r.DB("s0").Value("SELECT count(*) FROM items WHERE item_id >= 200000 AND item_id < 400000"); left != "0" {
		t.Errorf("s0 still has %s rows of the half that stayed away", left)
	}
	// This one arrives on an old copy, and on keys that were never there.
	r.Must("merge", "600000..", "400000..600000")
	r.Must("check", "500000..700000", "--to", "s1")
	r.Must("move", "500000..700000", "--to", "s1")
	r.want("..200000 s0, 200000..400000 s1, 400000..500000 s0, 500000..700000 s1, 700000.. s0")
	writers.AwaitCommit()
	r.finish(writers.Stop())
}

func TestACutKeepsAStrayWriteAndLosesNoOldCopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1")
	ledger := r.StartKeyedWriters().Stop()
	r.Must("move", "..400000", "--to", "s1")

	// Cut by a move that is killed and cancelled, and then made whole again by another.
	abandon := func(bucket string) {
		move := r.StartMoveAt(hook.Importing, bucket, "s0")
		move.Kill()
		r.Run("split", bucket).Expect(refusal.Refused, "is being moved")
		r.Must("cancel", bucket)
	}
	abandon("..100000")
	r.Must("merge", "..100000", "100000..400000")
	abandon("..400000")
	r.Must("status")
	if kept := r.DB("s0").Value("SELECT string_agg(bucket, ' ') FROM bucketshift.move WHERE phase = 'moved'"); kept != "..400000" {
		t.Errorf("the catalog has old copies of %q", kept)
	}

	// The write falls between the reading of the old copy and its cut.
	move := r.StartMoveAt(hook.Recut, "..200000", "s0")
	r.DB("s0").Exec("INSERT INTO items VALUES (300001, 7, 1)")
	move.Release(hook.Recut)
	move.Wait().Expect(refusal.Done)
	r.Run("cleanup", "200000..400000", "--now").Expect(refusal.Refused, "may hold a write")
	r.Run("status").Expect(refusal.Done, "the old copy of bucket 200000..400000 on s0 may hold a write")
	r.Run("verify", "200000..400000").Expect(refusal.Differ, "300001")
	r.Run("move", "200000..250000", "--to", "s0").Expect(refusal.Refused, "may hold a write")
	r.Must("move", "200000..250000", "--to", "s0", "--force")
	r.Run("cleanup", "250000..400000", "--now").Expect(refusal.Refused, "may hold a write")
	if r.DB("s0").Value("SELECT val FROM items WHERE item_id = 300001") != "7" {
		t.Fatal("the stray write is gone")
	}
	r.Must("cleanup", "250000..400000", "--now", "--force")
	r.want("..200000 s0, 200000..250000 s0, 250000..400000 s1, 400000.. s0")
	r.finish(ledger)
}

func TestADriverThatWakesUpAfterACutChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByHash, "s0", "s1")
	writers := r.StartKeyedWriters()
	stale := r.StartMoveAt(hook.Migrating, "..30000", "s1")
	stale.Stop()
	r.Must("cancel", "..30000")
	r.Must("split", "..30000", "--at", "10000")
	r.Must("move", "10000..40000", "--to", "s1") // a group of two
	stale.Continue()
	stale.Release(hook.Migrating)
	stale.Wait()
	r.want("..10000 s0, 10000..30000 s1, 30000..40000 s1, 40000.. s0")
	writers.AwaitCommit()
	r.finish(writers.Stop())
}
