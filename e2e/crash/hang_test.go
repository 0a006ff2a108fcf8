package crash

import (
	"strconv"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Each step has a bucket of its own, so that the leases run out side by side.
func TestHangAtEveryStepOfTheCutover(t *testing.T) {
	t.Parallel()
	r := quietRig(t, shortPause, func(o *pgtest.Options) { o.Settings = localpg.Settings{"max_connections": "400"} })
	var finish []func()
	for i, step := range cutoverSteps {
		bucket := strconv.Itoa(100 + i)
		r.Must("assign", bucket, "s0")
		r.Seed("s0", bucket, 50)
		writers := r.StartWriters(bucket, slowly)
		hung := r.StartMoveAt(step, bucket, "s1")
		hung.Stop()
		hung.Release(step)
		writers.AwaitCommit() // by the dead-man switch or by take_over, as no successor has started
		successor := r.StartMove(bucket, "s1")
		finish = append(finish, func() {
			successor.Wait().Expect(refusal.Done)
			hung.Continue()
			hung.Wait().Expect(refusal.Done)
			r.judge("s1", bucket, writers)
		})
	}
	for _, f := range finish {
		f()
	}
	r.AssertNoLeftovers()
}

func TestDriverThatWakesAfterTheSwitchTriesAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, shortPause)
	move := r.Start(moveTo("s1"), pgtest.HoldAt(beforeCommit[1:]...))
	for _, step := range beforeCommit[1:] {
		move.Await(step)
		r.writers.AwaitCommit()
		r.wantGuard("s0", "MIGRATING")
		move.Release(step)
	}
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}

// The stale driver wakes when the guards are in the very states that it left: MIGRATING on s0, IMPORTING on s1.
func TestStaleDriverChangesNothingAfterThereAndBack(t *testing.T) {
	t.Parallel()
	for _, step := range []hook.Step{hook.ChunkLoaded, hook.Proven, hook.Committed} {
		t.Run(string(step), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, shortPause)
			stale := r.startAt(step, moveTo("s1")...)
			stale.Stop()
			stale.Release(step)
			r.Move(bucket, "s1")
			r.Move(bucket, "s0")
			held := r.Hold(bucket, "s1")

			stale.Continue()
			stale.Wait().Expect(refusal.Done) // the move that it attended did succeed
			r.wantGuard("s0", "MIGRATING")
			r.wantGuard("s1", "IMPORTING")
			if got := r.DB("catalog").Value("SELECT shard, epoch FROM bucketshift.route WHERE bucket = '42'"); got != "s0|3" {
				t.Errorf("the route is %s, want s0|3", got)
			}
			r.Must("cutover", bucket)
			held.Wait().Expect(refusal.Done)
			r.assertEndsOn("s1")
		})
	}
}

func TestLeasePassesOnDeathAndOnlyThen(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	first := r.Hold(bucket, "s1")
	second := r.Start(moveTo("s1", "--hold"))
	r.await("the second command to set its goal", func() bool { return r.DB("catalog").Value("SELECT request FROM bucketshift.move") == "2" })
	r.Must("verify", bucket)
	if second.Count(hook.Leased) > 0 {
		t.Fatal("the lease was taken from a live driver")
	}
	first.Kill()
	second.Await(hook.Ready)
	r.await("status to name the new driver", func() bool {
		return r.DB("catalog").Value("SELECT split_part(driver, ':', 2) FROM bucketshift.move_group") == strconv.Itoa(second.Pid())
	})
	r.Must("cutover", bucket)
	second.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}
