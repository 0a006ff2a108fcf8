package harm

import (
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const (
	standbyNames = "synchronous_standby_names"
	// Counted as a standby, though it keeps nothing that a failover could use.
	falseStandbys = "SELECT application_name FROM pg_stat_replication WHERE application_name <> 'spare' AND sync_state <> 'async'"
)

func TestMoveUnderAWildcardOfSynchronousStandbys(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		names   string
		midMove bool
	}{
		"from the start": {"*", false},
		"in mid-move":    {"*", true},
		"a quorum":       {"ANY 1 (*)", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			writers := c.StartWriters(bucket, gently)
			if test.midMove {
				c.Hold(bucket, "s1") // of equal standbys, the server prefers the one that came first
			}
			for _, shard := range sides {
				db := c.DB(shard)
				db.Standby("spare")
				db.Set(standbyNames, test.names)
				db.Await("the standby to count", "SELECT sync_state <> 'async' FROM pg_stat_replication WHERE application_name = 'spare'")
				db.Want(falseStandbys, "")
			}
			if !test.midMove {
				c.Hold(bucket, "s1")
			}
			writers.AwaitCommits(10)
			c.Must("verify", bucket)
			for _, shard := range sides {
				c.DB(shard).Want(falseStandbys, "")
			}
			c.Must("cutover", bucket)
			c.AssertHolds("s1", bucket, writers.Stop())
		})
	}
}

func TestNoCommitIsAcknowledgedWhileNoStandbyIsUp(t *testing.T) {
	t.Parallel()
	for shard, write := range map[string]string{
		"s0": "SELECT bucketshift.enter('7'); UPDATE items SET val = 1 WHERE item_id = 7000000001",
		"s1": "SELECT bucketshift.enter('9'); UPDATE items SET val = 1 WHERE item_id = 9000000001",
	} {
		t.Run(shard, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "", ownCatalog)
			db := c.DB(shard)
			standby := db.Standby("spare")
			standby.Stop()
			want := ledgerOf(c, "s0")
			c.Hold(bucket, "s1")

			// The server takes a moment to begin waiting for standbys. So it begins under a name that nobody else has.
			db.Set(standbyNames, "spare")
			writer := db.Session("SELECT")
			outcome := writer.Start(write)
			pgtest.Eventually(t, "a commit to wait", func() bool {
				if len(outcome) > 0 {
					must(t, <-outcome)
					outcome = writer.Start(write)
				}
				return db.Value("SELECT wait_event FROM pg_stat_activity WHERE pid = $1", writer.PID()) == "SyncRep"
			})
			db.Set(standbyNames, "ANY 1 (*)")
			select {
			case err := <-outcome:
				t.Fatalf("the commit ended with no standby up, and with the error %v", err)
			case <-time.After(3 * time.Second): // nothing signals that an acknowledgement will never come
			}
			db.Want(falseStandbys, "")

			standby.Restart()
			must(t, <-outcome)
			c.Must("cutover", bucket)
			c.AssertHolds("s1", bucket, want)
		})
	}
}

// A fast shutdown waits until each reader of a slot has confirmed all that it was sent, or for wal_sender_timeout.
func TestFastShutdownIsNotHungByAMove(t *testing.T) {
	t.Parallel()
	const bound = 30 * time.Second // half of that timeout
	for side, shard := range sides {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "", ownCatalog)
			writers, neighbours := c.StartWriters(bucket, gently), c.StartWriters("9", gently)
			db := c.DB(shard)
			stop := func(moment string) {
				t.Helper()
				began := time.Now()
				db.Stop()
				if took := time.Since(began); took > bound {
					t.Fatalf("the shutdown %s took %s", moment, took)
				}
			}
			move := c.StartMove(bucket, "s1", pgtest.Flags("--hold"), pgtest.HoldAt(hook.Planned))
			stopWithALockedTarget := func(moment, table string) {
				t.Helper()
				locker := c.DB("s1").Session("BEGIN; LOCK " + table + " IN SHARE MODE")
				move.Release(hook.Planned)
				c.AwaitWaitingFor(bucket, locker.Name())
				stop(moment)
				locker.Close()
				db.Restart()
			}
			move.Await(hook.Planned)
			stopWithALockedTarget("during the copy", "items")

			move.Await(hook.Ready)
			writers.AwaitCommit()
			stop("at ready")
			db.Restart()

			c.Must("verify", bucket)
			stopWithALockedTarget("with changes that cannot be applied", "request_log")

			c.Must("cutover", bucket)
			move.Wait().Expect(refusal.Done)
			c.AssertHolds("s1", bucket, writers.Stop())
			c.AssertHolds("s1", "9", neighbours.Stop())
		})
	}
}
