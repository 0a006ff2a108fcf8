package crash

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func (r *rig) synchronousStandby(source *pgtest.DB) *pgtest.DB {
	standby := source.Standby("spare")
	source.Set("synchronous_standby_names", "spare")
	r.await("the standby to be synchronous", func() bool {
		return source.Value("SELECT sync_state FROM pg_stat_replication WHERE application_name = 'spare'") == "sync"
	})
	return standby
}

// failOver puts the standby in the place of s0.
func (r *rig) failOver(standby *pgtest.DB) {
	r.DB("s0").Crash()
	standby.Exec("SELECT pg_promote()")
	r.SetURL("s0", standby.URL)
}

func TestMoveSurvivesFailoverToASynchronousStandby(t *testing.T) {
	t.Parallel()
	for _, step := range []hook.Step{hook.Ready, hook.Committed} {
		t.Run(string(step), func(t *testing.T) {
			t.Parallel()
			r := quietRig(t, longPause) // the catalog fails over with the source
			standby := r.synchronousStandby(r.DB("s0"))
			writers := r.write(bucket)
			r.startAt(step, moveTo("s1")...).Kill()
			writers.AwaitCommits(5)
			ledger := writers.Stop()
			r.failOver(standby)
			r.Move(bucket, "s1")
			r.AssertHolds("s1", bucket, ledger)
			r.wantGuard("s1", "ACTIVE")
			if got := standby.Value("SELECT state, (SELECT count(*) FROM pg_publication) FROM bucketshift.guard WHERE bucket = '42'"); got != "MOVED|0" {
				t.Errorf("the new primary's guard and publications are %s", got)
			}
		})
	}
}
