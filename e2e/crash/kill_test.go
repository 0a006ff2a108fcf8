package crash

import (
	"slices"
	"strconv"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// killAt runs the command once for each step, and kills it there. Each run resumes from the last kill.
func (r *rig) killAt(steps []hook.Step, args ...string) {
	r.t.Helper()
	for _, step := range steps {
		r.startAt(step, args...).Kill()
		r.writers.AwaitCommit() // with no bucketshift process alive
	}
}

func TestKillAtEveryStepOfMoveAndRollback(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	r.killAt(slices.Concat(moveSteps, cutoverSteps), moveTo("s1")...)
	r.Move(bucket, "s1")
	r.assertEndsOn("s1")

	r.writers = r.write(bucket)
	r.killAt(slices.Concat(rollbackSteps, cutoverSteps), "rollback", bucket)
	r.Must("rollback", bucket)
	r.Must("rollback", bucket)
	r.assertEndsOn("s0")
	if status := r.Status(); len(status.Moves) != 2 || status.Route(bucket).Epoch != 3 {
		t.Errorf("want two moves and epoch 3, got %+v", status)
	}
}

func TestKillAtEveryStepOfCutoverAndCleanup(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	r.Hold(bucket, "s1").Kill()
	r.killAt(beforeCommit, "cutover", bucket)
	r.wantGuard("s0", "MIGRATING")
	r.killAt(afterCommit, "cutover", bucket)
	r.Must("cutover", bucket)

	whole := r.Rows("s0", bucket)
	r.killAt([]hook.Step{hook.CleanupChecked, hook.BatchDeleted, hook.BatchDeleted}, "cleanup", bucket, "--now")
	part := r.Rows("s0", bucket)
	if gone := len(whole.Items) + len(whole.Requests) - len(part.Items) - len(part.Requests); gone < 1 || gone > 2*250 {
		t.Errorf("two batches of at most 250 rows deleted %d", gone)
	}
	r.killAt([]hook.Step{hook.Emptied}, "cleanup", bucket, "--now")
	r.Must("cleanup", bucket, "--now")
	r.wantEmpty("s0")
	r.AwaitPhase(bucket, "done")
	r.assertEndsOn("s1")
	if n := len(r.Rows("s0", "7").Items); n != pgtest.SeedRows {
		t.Errorf("the neighbour on s0 has %d items", n)
	}
}

func TestKillAtEveryStepOfCancel(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	r.Hold(bucket, "s1").Kill()
	r.killAt(cancelSteps, "cancel", bucket)
	r.Must("cancel", bucket)
	r.wantEmpty("s1")
	r.assertEndsOn("s0")
}

func TestCancelUndoesWhateverAKillLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause)
	for _, step := range []hook.Step{hook.Recorded, hook.Migrating, hook.Importing, hook.Published, hook.SlotCreated, hook.ChunkCopied, hook.Proven} {
		r.startAt(step, moveTo("s1")...).Kill()
		r.Must("cancel", bucket)
		r.wantGuard("s0", "ACTIVE")
		r.wantEmpty("s1")
		r.AssertNoLeftovers()
	}
	r.startAt(hook.Committed, moveTo("s1")...).Kill()
	r.Run("cancel", bucket).Expect(refusal.Refused, "PAST_CUTOVER")
	r.assertEndsOn("s1")
}

func TestCopyResumesInMidTable(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	first := r.startAt(hook.ChunkCopied, moveTo("s1", "--copy-workers", "1")...)
	for len(r.Rows("s1", bucket).Items) == 0 {
		first.Next(hook.ChunkCopied)
		first.Await(hook.ChunkCopied)
	}
	first.Kill()

	// A row that was copied again would have another xmin.
	const copied = "SELECT xmin::text, count(*) FROM items WHERE bucket = 42 GROUP BY 1"
	before, n := r.DB("s1").Query(copied), len(r.Rows("s1", bucket).Items)
	if n >= pgtest.SeedRows {
		t.Fatalf("the first run copied all %d items", n)
	}
	left := r.DB("s1").Value("SELECT count(*) FROM bucketshift.chunk WHERE NOT done")
	second := r.Start(moveTo("s1"))
	second.Wait().Expect(refusal.Done)
	if after := r.DB("s1").Query(copied); !slices.Contains(after, before[0]) || strconv.Itoa(second.Count(hook.ChunkCopied)) != left {
		t.Errorf("the second run copied %d chunks of the %s left, and the rows went from %v to %v", second.Count(hook.ChunkCopied), left, before, after)
	}
	r.writers = r.write(bucket)
	r.assertEndsOn("s1")
}

func TestClientFinishesTheCutoverOfADeadDriver(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	r.startAt(hook.Committed, moveTo("s1")...).Kill()
	r.wantGuard("s0", "MOVED")
	r.wantGuard("s1", "IMPORTING")
	r.writers = r.write(bucket)
	r.wantGuard("s1", "ACTIVE")
	r.Must("status").Expect(refusal.Done, "cut over but not finished", "bucketshift move 42 --to s1")
	r.Move(bucket, "s1")
	r.assertEndsOn("s1")
}
