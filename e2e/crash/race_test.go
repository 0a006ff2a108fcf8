package crash

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestSeveralCommandsMakeOneMove(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	commands := []*pgtest.Process{r.Start(moveTo("s1")), r.Start(moveTo("s1")), r.Start(moveTo("s1"))}
	commits := 0
	for _, p := range commands {
		p.Wait().Expect(refusal.Done)
		commits += p.Count(hook.Committed)
	}
	if moves := r.Status().Moves; commits != 1 || len(moves) != 1 {
		t.Errorf("%d commit points passed, in the moves %+v", commits, moves)
	}
	r.assertEndsOn("s1")
}

// The first driver is awake, and has yet to learn that its lease is gone.
func TestTwoDriversOnOneMove(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	owner := "s0"
	for _, step := range []hook.Step{hook.ChunkLoaded, hook.Published, hook.Proven} {
		owner = other(owner)
		first := r.startAt(step, moveTo(owner)...)
		r.DB("catalog").Exec("SELECT pg_terminate_backend(driver_pid) FROM bucketshift.move_group WHERE live")
		second := r.startAt(hook.BeforeFence, moveTo(owner)...)
		first.Release(step)
		r.writers.AwaitCommit()
		second.Release(hook.BeforeFence)
		second.Wait().Expect(refusal.Done)
		first.Wait().Expect(refusal.Done)
		if first.Count(hook.Committed) > 0 {
			t.Errorf("the driver that was outranked at %s passed the commit point", step)
		}
	}
	r.assertEndsOn(owner)
}

func TestCancelRacesCutover(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	owner := "s0"
	for _, step := range []hook.Step{hook.BeforeFence, hook.Fenced, hook.Drained, hook.Proven, hook.Committed} {
		target := other(owner)
		move := r.startAt(step, moveTo(target)...)
		cancel := r.Start([]string{"cancel", bucket})
		r.await("the cancel to be recorded", func() bool { return r.DB("catalog").Value("SELECT goal FROM bucketshift.move WHERE live") == "cancel" })
		move.Release(step)
		// Within the pause either may win, but both commands must tell the same story as the guards.
		if moved := move.Wait(); moved.Status == refusal.Done && step != hook.BeforeFence || step == hook.Committed {
			moved.Expect(refusal.Done)
			cancel.Wait().Expect(refusal.Refused, "PAST_CUTOVER")
			owner = target
		} else {
			moved.Expect(refusal.Refused, "cancelled")
			cancel.Wait().Expect(refusal.Done)
		}
		r.wantGuard(owner, "ACTIVE")
		r.wantGuard(other(owner), "MOVED")
		r.writers.AwaitCommit()
	}
	r.assertEndsOn(owner)
}

func TestCleanupRacesAMoveBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	r.Move(bucket, "s1")
	owner := "s1"
	for _, race := range []struct{ cleanup, move hook.Step }{
		{hook.CleanupChecked, hook.Routed}, {hook.BatchDeleted, hook.Copied}, {hook.Emptied, hook.Importing},
	} {
		owner = other(owner)
		cleanup := r.startAt(race.cleanup, "cleanup", bucket, "--now")
		back := r.startAt(race.move, moveTo(owner)...)
		cleanup.Release(race.cleanup)
		cleanup.Wait().Expect(refusal.Refused, "moving back")
		back.Release(race.move)
		back.Wait().Expect(refusal.Done)
	}
	r.assertEndsOn(owner)
}

func TestOppositeMovesAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	others := r.write("9")
	r.observe("9")
	steps := []hook.Step{hook.Published, hook.ChunkLoaded, hook.Compared, hook.Fenced, hook.Proven, hook.Committed}
	moves := []*pgtest.Process{r.StartMove(bucket, "s1", pgtest.HoldAt(steps...)), r.StartMove("9", "s0", pgtest.HoldAt(steps...))}
	for _, step := range steps {
		for _, move := range moves {
			move.Await(step)
		}
		for _, move := range moves {
			move.Release(step)
		}
	}
	for _, move := range moves {
		move.Wait().Expect(refusal.Done)
	}
	r.Must("cleanup", bucket, "--now")
	r.Must("cleanup", "9", "--now")
	r.judge("s0", "9", others)
	r.assertEndsOn("s1")
}
