package crash

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// One step of each phase, and both sides of the commit point. A copy onto an old one passes them all too.
var phaseSteps = []hook.Step{hook.SlotCreated, hook.ChunkCopied, hook.Copied, hook.Compared, hook.Proven, hook.Committed, hook.TakenOver, hook.Sealed}

// With the longest wal_writer_delay, a crash does undo the commits that nobody has flushed.
func asynchronous(o *pgtest.Options) {
	o.Settings = localpg.Settings{"synchronous_commit": "off", "wal_writer_delay": "10s"}
}

func TestOneCommandRidesOutACrashInEveryPhase(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"synchronous", "asynchronous"} {
		change := map[string]func(*pgtest.Options){"synchronous": func(*pgtest.Options) {}, "asynchronous": asynchronous}[name]
		for victim, server := range map[string]string{"source": "s0", "target": "s1", "catalog": "catalog"} {
			t.Run(name+"/"+victim, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, longPause, ownCatalog, change)
				db := r.DB(server)
				move := r.Start(moveTo("s1"), pgtest.HoldAt(phaseSteps...))
				for _, step := range phaseSteps {
					move.Await(step)
					db.Crash()
					move.Release(step)
					db.Restart()
				}
				move.Wait().Expect(refusal.Done)
				r.assertEndsOn("s1")
				r.Must("cleanup", bucket, "--now") // no crash was taken for a stray write
			})
		}
	}
}

// Without writers, nothing but bucketshift's own setting flushes these two commits.
func TestCrashUndoesNeitherTheCommitPointNorTheTakeOver(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause, asynchronous)
	r.startAt(hook.Committed, moveTo("s1")...).Kill()
	r.DB("s0").Crash()
	r.DB("s0").Restart()
	r.wantGuard("s0", "MOVED")

	r.DB("s1").Exec("SELECT bucketshift.take_over('42', $1)", r.DB("s0").Value("SELECT token FROM bucketshift.guard WHERE bucket = '42'"))
	r.DB("s1").Crash()
	r.DB("s1").Restart()
	r.wantGuard("s1", "ACTIVE")
	if n := len(r.Rows("s1", bucket).Items); n != pgtest.SeedRows {
		t.Errorf("the target has %d items", n)
	}
}

func TestCopiedWriteIsNotUndoneOnTheSourceAlone(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause, asynchronous)
	move := r.Start(moveTo("s1"), pgtest.HoldAt(hook.Planned, hook.Copied))
	move.Await(hook.Planned)
	r.DB("s0").Exec("SELECT bucketshift.enter('42'); UPDATE items SET val = 5 WHERE item_id = 42000000001")
	move.Release(hook.Planned)
	move.Await(hook.Copied)
	r.DB("s0").Crash()
	move.Release(hook.Copied)
	r.DB("s0").Restart()
	move.Wait().Expect(refusal.Done)
	for _, shard := range r.shards {
		if got := r.Rows(shard, bucket).Items[firstItem].Val; got != 5 {
			t.Errorf("%s has the value %d", shard, got)
		}
	}
}

func TestStalledSynchronousStandbyHoldsTheMoveUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_pause = \"10s\"\n", ownCatalog) // the fence waits half of that for the stalled writers
	source := r.DB("s0")
	standby := r.synchronousStandby(source)
	steps := []hook.Step{hook.Planned, hook.Copied, hook.CaughtUp, hook.BeforeFence}
	move := r.Start(moveTo("s1"), pgtest.HoldAt(steps...), pgtest.HoldAt(hook.Proven))
	for _, step := range steps {
		move.Await(step)
		standby.Crash()
		source.Await("a writer's commit to be in the WAL and not visible", "SELECT count(*) >= 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name NOT LIKE 'bucketshift%'")
		move.Release(step)
		r.await("status to name the standby, or the writers that the fence has met first", func() bool {
			awaited := string(r.Status().Move(bucket).WaitingFor)
			return strings.Contains(awaited, "synchronous standby") || step == hook.BeforeFence && strings.Contains(awaited, "pid")
		})
		r.wantGuard("s0", "MIGRATING")
		standby.Restart()
	}

	// The COMMIT itself. Until the standby has it, a failover would undo it, so nobody may see the token.
	move.Await(hook.Proven)
	standby.Crash()
	move.Release(hook.Proven)
	source.Await("the driver to give the reply up, and to try again", `SELECT count(*) > 0 FROM pg_stat_activity
			WHERE query LIKE '%INSERT INTO bucketshift.claim%' AND (wait_event_type = 'Lock' OR wait_event = 'SyncRep')`)
	r.wantGuard("s0", "MIGRATING")
	r.wantGuard("s1", "IMPORTING")
	standby.Restart()
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}

func TestWritersNeedNoCatalog(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause, ownCatalog)
	move := r.startAt(hook.Committed, moveTo("s1")...)
	r.DB("catalog").Crash()
	move.Kill()
	r.writers.AwaitCommit()
	r.AssertHolds("s1", "9", r.write("9").Stop()) // an application that starts now
	r.Run("status").Expect(refusal.Failed, "cannot connect to")
	r.DB("catalog").Restart()
	r.Move(bucket, "s1")
	r.assertEndsOn("s1")
}

func TestCatalogIsCorrectedFromTheGuards(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause, ownCatalog)
	// As if restored from a backup that is older than every move.
	forget := func() {
		r.DB("catalog").Exec(`TRUNCATE bucketshift.move, bucketshift.copy RESTART IDENTITY CASCADE;
			UPDATE bucketshift.route SET shard = 's0', epoch = 1, state = 'ACTIVE', target = NULL WHERE bucket = '42'`)
	}
	owner := "s0"
	for _, step := range []hook.Step{hook.ChunkCopied, hook.Committed, hook.TakenOver, hook.Sealed} {
		r.startAt(step, moveTo(other(owner))...).Kill()
		forget()
		r.writers.AwaitCommit()
		if out := r.Must("status").Stdout; !strings.Contains(out, "its slot retains") {
			t.Fatalf("after a kill at %s, status has forgotten the slot:\n%s", step, out)
		}
		owner = other(owner)
		r.Move(bucket, owner)
		r.AssertNoLeftovers()
	}
	r.Move(bucket, "s1")
	forget()
	if got, want := r.Status().Route(bucket), (pgtest.Route{Bucket: bucket, Shard: "s1", Epoch: 6, State: "ACTIVE"}); got != want {
		t.Errorf("the route is %+v, want %+v", got, want)
	}
	r.Must("cleanup", bucket, "--now")
	r.wantEmpty("s0")
	r.assertEndsOn("s1")
}
