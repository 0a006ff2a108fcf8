package crash

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMoveNeverGoesOnAcrossAGap(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	source := r.DB("s0")
	r.Hold(bucket, "s1").Kill()
	slot := source.Value("SELECT slot_name FROM pg_replication_slots")
	harms := []func(){
		func() { source.Exec("SELECT pg_drop_replication_slot($1)", slot) },
		func() {
			source.Exec("SELECT pg_drop_replication_slot($1)", slot)
			source.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)
		},
		func() { source.Exec("SELECT pg_replication_slot_advance($1, pg_current_wal_lsn())", slot) },
		func() {
			source.Set("max_slot_wal_keep_size", "1MB")
			r.await("the slot to be invalidated", func() bool {
				source.Exec("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal(); CHECKPOINT")
				return source.Value("SELECT wal_status FROM pg_replication_slots") == "lost"
			})
			source.Set("max_slot_wal_keep_size", "-1")
		},
	}
	for i, harm := range harms {
		r.await("the slot to be free", func() bool { return source.Value("SELECT active FROM pg_replication_slots") == "f" })
		r.writers.AwaitCommits(5) // these fall into the gap
		harm()
		move := r.Hold(bucket, "s1")
		if move.Count(hook.SlotCreated) == 0 {
			t.Fatalf("after harm %d the move went on with the old slot", i)
		}
		move.Kill()
	}
	if copied := r.Move(bucket, "s1").RowsCopied; copied < pgtest.SeedRows/2 {
		t.Errorf("%d rows were copied, which leaves out the first copy", copied)
	}
	r.Must("status", bucket).Expect(refusal.Done, "starting afresh: the slot was dropped, invalidated or recreated")
	r.assertEndsOn("s1")
}

func TestSlotDroppedUnderALiveDriver(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	move := r.Hold(bucket, "s1")
	r.await("the slot to be dropped", func() bool {
		return r.DB("s0").Try("SELECT pg_terminate_backend(active_pid, 5000), pg_drop_replication_slot(slot_name) FROM pg_replication_slots") == nil
	})
	r.Must("cutover", bucket)
	move.Wait().Expect(refusal.Done)
	if n := move.Count(hook.SlotCreated); n != 2 {
		t.Errorf("the move made %d slots", n)
	}
	r.assertEndsOn("s1")
}

func TestMaxRetainedWALCancelsAMoveWhoseTargetIsDown(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause+"max_retained_wal = \"16MB\"\n")
	move := r.Hold(bucket, "s1")
	r.DB("s1").Crash()
	r.DB("s0").FillWAL(20)
	r.await("the source to be let go", func() bool { return r.guard("s0", bucket) == "ACTIVE" })
	if left := r.DB("s0").Value("SELECT slot_name FROM pg_replication_slots"); left != "" {
		t.Errorf("slot %s is left", left)
	}
	r.DB("s1").Restart()
	move.Wait().Expect(refusal.Refused, "max_retained_wal")
	r.wantEmpty("s1")
	r.assertEndsOn("s0")
}

func TestMaxRetainedWALCancelsAMoveWhoseSlotWaitsForALongTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause+"max_retained_wal = \"16MB\"\n")
	move := r.startAt(hook.Published, moveTo("s1")...)
	long := r.DB("s0").Session("BEGIN; SELECT pg_current_xact_id()")
	move.Release(hook.Published)
	r.AwaitWaitingFor(bucket, long.Name())
	r.DB("s0").FillWAL(20)
	move.Wait().Expect(refusal.Refused, "max_retained_wal")
	r.assertEndsOn("s0")
}

func TestMaxRetainedWALDropsTheSlotAfterTheCutover(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause+"max_retained_wal = \"16MB\"\n")
	move := r.startAt(hook.Committed, moveTo("s1")...)
	r.DB("s1").Crash()
	move.Release(hook.Committed)
	r.DB("s0").FillWAL(20)
	r.await("the slot to go", func() bool { return r.DB("s0").Value("SELECT count(*) FROM pg_replication_slots") == "0" })
	r.DB("s1").Restart()
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
	r.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "cannot be ruled out", "--force")
}

func TestStatusWarnsOfAMoveThatNobodyDrives(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	move := r.Hold(bucket, "s1")
	if out := r.Must("status"); strings.Contains(out.Stdout+out.Stderr, "no process is running") {
		t.Errorf("a driven move gets a warning: %s", out)
	}
	move.Kill()
	r.DB("s0").FillWAL(3)
	r.await("the driver to be gone", func() bool { return r.Status().Move(bucket).Driver == "" })
	if got := r.Status().Move(bucket).RetainedWALBytes; got < 3<<20 {
		t.Errorf("status shows %d bytes retained", got)
	}
	r.Run("status", "--idle").Expect(refusal.Refused, "no process is running the move of bucket 42", "of WAL on s0", "--to s1 --hold", "bucketshift cancel 42")
}
