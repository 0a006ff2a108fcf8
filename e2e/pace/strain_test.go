package pace

import (
	"reflect"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/network"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// strain turns one server's trouble on and off.
type strain func(on bool)

func laggingStandby(t *testing.T, c *pgtest.Cluster, shard string) strain {
	primary := c.DB(shard)
	standby := primary.Standby("reports")
	pgtest.Eventually(t, "the standby to stream", func() bool { return primary.Value("SELECT count(replay_lsn) FROM pg_stat_replication") == "1" })
	return func(on bool) {
		if !on {
			standby.Exec("SELECT pg_wal_replay_resume()")
			return
		}
		standby.Exec("SELECT pg_wal_replay_pause()")
		for range 4 { // segments of 16 MB
			primary.Exec("SELECT pg_logical_emit_message(true, 'filler', ''); SELECT pg_switch_wal()")
		}
	}
}

func slowLink(t *testing.T, c *pgtest.Cluster, shard string) strain {
	link := network.To(t, c, shard)
	return func(on bool) {
		if on {
			link.Delay(network.Replies, 200*time.Millisecond)
		} else {
			link.Repair()
		}
	}
}

func TestCopyAndVerifyGiveWay(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, shard, reason string
		prepare             func(*testing.T, *pgtest.Cluster, string) strain
	}{
		{"source's standby", "s0", "a standby of s0 (reports), which lags by", laggingStandby},
		{"target's standby", "s1", "a standby of s1 (reports), which lags by", laggingStandby},
		{"target's latency", "s1", "s1, whose latency has risen", slowLink},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t)
			strain := test.prepare(t, c, test.shard)
			want := c.Rows("s0", "42")
			move := c.StartMove("42", "s1", pgtest.Flags("--copy-workers", "3"), pgtest.HoldAt(hook.ChunkCopied, hook.Compared))
			for _, stage := range []struct {
				phase string
				step  hook.Step
			}{{"copying", hook.ChunkCopied}, {"verifying", hook.Compared}} {
				arrivals := func(n int) {
					pgtest.Eventually(t, "the workers", func() bool { return move.Count(stage.step) >= n })
				}
				arrivals(3)
				strain(true)
				if m := c.AwaitWaitingFor("42", test.reason, "slowed down"); m.Phase != stage.phase {
					t.Fatalf("want the phase %s in %+v", stage.phase, m)
				}
				c.Must("status").Expect(refusal.Done, "move 1 is waiting for", test.reason)
				// No further piece begins beside those that are held, whatever the workers allow.
				c.Must("tune", "42", "--copy-workers", "5")
				pause(t, c)
				c.Must("resume", "42")
				if c.AwaitWaitingFor("42", test.reason); move.Count(stage.step) != 3 {
					t.Fatalf("%d workers have begun, want the 3 from before the strain", move.Count(stage.step))
				}
				strain(false)
				arrivals(5)
				c.Must("tune", "42", "--copy-workers", "3")
				pause(t, c)
				c.Must("resume", "42")
				move.Release(stage.step)
			}
			move.Wait().Expect(refusal.Done)
			if got := c.Rows("s1", "42"); !reflect.DeepEqual(got, want) {
				t.Fatal("the rows differ on s1")
			}
		})
	}
}

func TestCleanupGivesWay(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	strain := laggingStandby(t, c, "s0")
	c.Move("42", "s1")
	c.Configure("chunk_rows = 5")
	cleanup := c.StartAt(hook.BatchDeleted, "cleanup", "42", "--now")
	strain(true)
	// A cleanup rests between batches, so it must be let on to the next.
	c.AwaitMove("42", "the cleanup to slow down", func(m pgtest.Move) bool {
		cleanup.Next(hook.BatchDeleted)
		return m.WaitsFor("a standby of s0 (reports)", "slowed down")
	})
	strain(false)
	cleanup.Release(hook.BatchDeleted)
	cleanup.Wait().Expect(refusal.Done)
	if m := c.Status().Move("42"); m.Phase != "done" || m.WaitingFor != "" || len(c.Rows("s0", "42").Items) != 0 {
		t.Fatalf("the cleanup is unfinished: %+v", m)
	}
}
