package harm

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const littleWAL = "max_retained_wal = \"16MB\"\n"

// The hold stands for the hours that it takes to read a large old copy.
func TestMaxRetainedWALHoldsWhileTheOldCopyIsSealed(t *testing.T) {
	t.Parallel()
	c := twoShards(t, littleWAL)
	source := c.DB("s0")
	want := ledgerOf(c, "s0")
	move := c.StartMoveAt(hook.Routed, bucket, "s1")
	source.Session("BEGIN; SELECT pg_current_xact_id(), pg_logical_emit_message(true, 'pin', '')") // no reader can take a slot past it
	source.FillWAL(20)
	source.Await("the slot to go", "SELECT count(*) = 0 FROM pg_replication_slots")
	move.Release(hook.Routed)
	move.Wait().Expect(refusal.Done)
	c.AssertHolds("s1", bucket, want)
	c.AssertNoLeftovers()
	c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "--force") // nothing watched for a stray write meanwhile
}

// A slot that has idled out still shows the position that it no longer retains.
func TestInvalidatedSlotRetainsNothing(t *testing.T) {
	t.Parallel()
	c := twoShards(t, littleWAL)
	source := c.DB("s0")
	writers := c.StartWriters(bucket, gently)
	c.Hold(bucket, "s1").Kill()
	setting, limit, none := "max_slot_wal_keep_size", "1MB", "-1"
	if source.Int("SHOW server_version_num") >= 180000 {
		setting, limit, none = "idle_replication_slot_timeout", "1s", "0"
	}
	source.Set(setting, limit)
	source.FillWAL(20)
	pgtest.Eventually(t, "the slot to be invalidated", func() bool {
		source.Exec("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal(); CHECKPOINT")
		return source.Value("SELECT wal_status FROM pg_replication_slots") == "lost"
	})
	source.Set(setting, none)
	if got := c.Status().Move(bucket).RetainedWALBytes; got >= 16<<20 {
		t.Errorf("status shows %d bytes retained", got)
	}
	c.Move(bucket, "s1")
	c.AssertHolds("s1", bucket, writers.Stop())
	c.AssertNoLeftovers()
}
