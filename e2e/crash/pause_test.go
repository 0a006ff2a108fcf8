package crash

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func TestChangeOfFrozenAfterTheRehearsalReachesTheTarget(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	for _, turn := range []struct{ verb, to, frozen string }{{"freeze", "s1", "t"}, {"unfreeze", "s0", "f"}} {
		move := r.startAt(hook.BeforeFence, moveTo(turn.to)...)
		r.Must(turn.verb, bucket)
		move.Release(hook.BeforeFence)
		move.Wait().Expect(refusal.Done)
		if got := r.DB(turn.to).Value("SELECT frozen FROM bucketshift.guard WHERE bucket = $1", bucket); got != turn.frozen {
			t.Fatalf("after %s, frozen is %s on %s", turn.verb, got, turn.to)
		}
	}
}

// Opening a connection takes longer than all the rest of a pause.
func TestPauseChecksDefinitionsOnAConnectionThatIsAlreadyOpen(t *testing.T) {
	t.Parallel()
	r := quietRig(t, longPause)
	move := r.startAt(hook.BeforeFence, moveTo("s1")...)
	move.HoldAt(hook.Drained)
	rehearsed := r.DB("s0").Value("SELECT clock_timestamp()")
	move.Release(hook.BeforeFence)
	move.Await(hook.Drained)
	warm := r.DB("s0").Value(`
		SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND datname = current_database()
		                  AND query LIKE '%pg_publication_rel%' AND backend_start < $1 AND query_start > $1)`, rehearsed)
	if warm != "t" {
		t.Error("the publication was not checked in the pause, or was checked on a new connection")
	}
	move.Release(hook.Drained)
	move.Wait().Expect(refusal.Done)
}
