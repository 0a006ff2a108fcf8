package crash

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/network"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestCutConnectionsInEveryPhase(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause, ownCatalog)
	links := map[string]*network.Link{"s0": network.To(t, r.Cluster, "s0"), "s1": network.To(t, r.Cluster, "s1"), "catalog": network.To(t, r.Cluster, "catalog")}
	for _, trip := range []struct{ to, victim string }{{"s1", "s0"}, {"s0", "s0"}, {"s1", "catalog"}} {
		move := r.Start(moveTo(trip.to), pgtest.HoldAt(phaseSteps...))
		for _, step := range phaseSteps {
			move.Await(step)
			links[trip.victim].Cut()
			move.Release(step)
		}
		move.Wait().Expect(refusal.Done)
	}
	r.assertEndsOn("s1")
}

// Nothing tells the driver: it has to notice the silence.
func TestHalfOpenConnections(t *testing.T) {
	t.Parallel()
	for victim, server := range map[string]string{"source": "s0", "target": "s1", "catalog": "catalog"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, shortPause, ownCatalog)
			link := network.To(t, r.Cluster, server)
			steps := []hook.Step{hook.ChunkLoaded, hook.Fenced, hook.Committed}
			if victim == "catalog" {
				// A pause goes on without it, and would meet the next hold first. The next test has that case.
				steps = []hook.Step{hook.ChunkLoaded, hook.Committed}
			}
			move := r.Start(moveTo("s1"), pgtest.HoldAt(steps...))
			complaints := func() int { return strings.Count(move.Stderr(), " WRN ") }
			for _, step := range steps {
				move.Await(step)
				before := complaints()
				link.Swallow(network.Replies)
				move.Release(step)
				r.writers.AwaitCommit()
				r.await("the driver to notice the silence after "+string(step), func() bool { return complaints() > before })
				link.Repair()
			}
			move.Wait().Expect(refusal.Done)
			r.assertEndsOn("s1")
		})
	}
}

// Writers wait through the pause, so nothing in it may wait for the catalog.
func TestSilentCatalogDoesNotStallThePause(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause, ownCatalog)
	link := network.To(t, r.Cluster, "catalog")
	move := r.startAt(hook.Fenced, moveTo("s1")...)
	link.Swallow(network.Replies)
	r.DB("catalog").Await("the lease's connection to hang", `
			SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
			   AND application_name LIKE 'bucketshift lease %' AND state_change > clock_timestamp() - interval '500 ms')`)
	move.Release(hook.Fenced)
	r.await("the driver to notice the silence", func() bool { return strings.Contains(move.Stderr(), "stopped running the move") })
	if move.Count(hook.TakenOver) == 0 {
		t.Error("the cutover did not get through before the lease timed out")
	}
	r.writers.AwaitCommit()
	link.Repair()
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}

func TestLostReplyToTheCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t, longPause, ownCatalog)
	source := network.To(t, r.Cluster, "s0")
	move := r.startAt(hook.Proven, moveTo("s1")...)
	source.Swallow(network.Replies)
	move.Release(hook.Proven)
	r.writers.AwaitCommit()
	r.wantGuard("s0", "MOVED")
	r.wantGuard("s1", "ACTIVE")
	source.Repair()
	move.Wait().Expect(refusal.Done)
	if move.Count(hook.Committed) > 0 {
		t.Error("the reply got through")
	}
	r.assertEndsOn("s1")
}

func TestLostCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t, shortPause, ownCatalog)
	source := network.To(t, r.Cluster, "s0")
	move := r.startAt(hook.Proven, moveTo("s1")...)
	source.Swallow(network.Requests)
	move.Release(hook.Proven)
	r.writers.AwaitCommit()
	r.wantGuard("s0", "MIGRATING")
	r.wantGuard("s1", "IMPORTING")
	source.Repair()
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}

func TestSlowTargetMakesTheCutoverBackOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, shortPause)
	target := network.To(t, r.Cluster, "s1")
	move := r.startAt(hook.Fenced, moveTo("s1")...)
	target.Delay(network.Replies, 2500*time.Millisecond)
	move.Release(hook.Fenced)
	r.writers.AwaitCommit()
	r.wantGuard("s0", "MIGRATING")
	target.Repair() // the try is lost by now, and any longer would end the whole attempt
	target.Delay(network.Replies, 5*time.Millisecond)
	r.await("the history to tell of it", func() bool {
		return slices.ContainsFunc(r.DB("catalog").Query("SELECT text FROM bucketshift.event"), func(text string) bool {
			return strings.HasPrefix(text, "a cutover backed off")
		})
	})
	move.Wait().Expect(refusal.Done)
	r.assertEndsOn("s1")
}
