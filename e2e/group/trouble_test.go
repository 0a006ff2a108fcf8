package group

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func wantErrors(t *testing.T, moves map[string]pgtest.Move, want map[string]string) {
	t.Helper()
	for bucket, m := range moves {
		if !strings.Contains(string(m.Error), want[bucket]) || (m.Error == "") != (want[bucket] == "") {
			t.Errorf("bucket %s has the error %q, want %q", bucket, m.Error, want[bucket])
		}
	}
}

func TestBucketsThatCannotBeCutOverHoldNoOtherBack(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, "max_pause = \"2s\"\n", "")
	judge := c.write()
	c.hold().Kill()
	long := c.DB("s0").Session("BEGIN; SELECT bucketshift.enter('1010'); UPDATE items SET val = 10 WHERE bucket = 1010")
	c.DB("s1").Exec("DELETE FROM items WHERE item_id = 1020000000001; UPDATE items SET val = 1 WHERE item_id = 1030000000001")
	// Each of these has passed another bucket's guard.
	c.DB("s0").Exec("SELECT bucketshift.enter('1041'); UPDATE items SET val = 1 WHERE bucket IN (1040, 1041)")
	c.DB("s0").Exec("SELECT bucketshift.enter('1051'); DELETE FROM items WHERE item_id = 1050000000005")
	c.DB("s0").Exec("SELECT bucketshift.enter('1050'); INSERT INTO items VALUES (1050000000006, 1050, 0, 1)")

	result := c.Run(c.move("s1", "--timeout", "8s", "--json")...).Expect(refusal.Differ, "5 of 250")
	wantErrors(t, movesOf(result), map[string]string{
		"1010": "a long transaction", "1020": "1020000000001", "1030": "1030000000001", "1040": "skipped the guard", "1050": "skipped the guard",
	})
	c.wantOwned("s1", "1010", "1020", "1030", "1040", "1050")

	long.Exec("COMMIT")
	c.Must("cancel", "1030").Expect(refusal.Done, "is kept")
	c.Run("verify", "1010").Expect(refusal.Differ, "bucket 1020")
	c.Must("verify", "1020", "--repair")
	c.Must("cutover", "1010", "--allow-unguarded")
	c.wantOwned("s1", "1030")
	c.want("s1", "SELECT sum(val) FROM items WHERE bucket IN (1010, 1030)", "51")
	judge("s1")
	c.AssertNoLeftovers()
}

func TestBucketsThatCannotBeCopiedAreLeftForLater(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "CREATE TABLE handles (id int PRIMARY KEY, bucket int NOT NULL, handle text UNIQUE)")
	c.Must("assign", "9", "s1")
	c.DB("s0").Exec("INSERT INTO handles VALUES (1, 1030, 'taken'), (2, 1031, 'free')")
	c.DB("s1").Exec(`
		INSERT INTO items VALUES (1010000000001, 9, 0, 1), (1020000000003, 9, 0, 1), (5, 1040, 0, 1);
		INSERT INTO handles VALUES (9, 9, 'taken')`)
	c.DB("s0").Session("BEGIN; SELECT bucketshift.enter('1050')")

	result := c.Run(c.move("s1", "--timeout", "10s", "--json")...).Expect(refusal.Refused, "5 of 250")
	wantErrors(t, movesOf(result), map[string]string{
		"1010": "1010000000001", "1020": "1020000000003", "1030": "handles_handle_key", "1040": "on two shards", "1050": "a long transaction",
	})
	c.want("s0", "SELECT bucket FROM bucketshift.guard WHERE state <> 'MOVED' ORDER BY 1", "1010 1020 1030 1040 1050 7")
	c.want("s1", "SELECT count(DISTINCT bucket), count(*) FROM items", "247|1228")
	c.want("s1", "SELECT id FROM handles ORDER BY 1", "2 9")
	c.AssertNoLeftovers()
}

func TestStrayWriteAfterAWaveKeepsOnlyItsOwnOldCopy(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"driven": false, "by a new driver": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCrowd(t, patient, "")
			move := c.Start(c.move("s1"), pgtest.HoldAt(hook.Proven, hook.Routed))
			move.Await(hook.Proven)
			c.DB("s1").Exec("DELETE FROM items WHERE item_id = 1005000000001")
			move.Release(hook.Proven)
			move.Await(hook.Routed)
			c.DB("s0").Exec(`
				UPDATE items SET val = 1 WHERE item_id = 1010000000001; DELETE FROM items WHERE item_id = 1020000000001;
				INSERT INTO request_log VALUES (1030, 1)`)
			// The new owner's own writes are no cause.
			c.DB("s1").Exec("SELECT bucketshift.enter('1035'); DELETE FROM items WHERE item_id = 1035000000001; UPDATE items SET val = 2 WHERE bucket = 1035")
			move.Next(hook.Routed)
			move.Await(hook.Routed) // the second wave has taken the checkpoint past all that
			if killed {
				move.Kill()
				c.Must(c.move("s1")...)
			} else {
				move.Release(hook.Routed)
				move.Wait().Expect(refusal.Done)
			}
			c.want("s1", "SELECT sum(val), count(*), (SELECT count(*) FROM request_log) FROM items", "8|1248|0")
			c.DB("s0").Exec("UPDATE items SET val = 1 WHERE item_id = 1200000000001")
			wantErrors(t, movesOf(c.Run("cleanup", "--all", "--now", "--json").Expect(refusal.Refused, "5 of 250")), map[string]string{
				"1005": "at the instant of the cutover", "1010": "after the cutover", "1020": "after the cutover", "1030": "after the cutover", "1200": "have changed",
			})
			c.want("s0", tenantsWithRows, "1005 1010 1020 1030 1200")
		})
	}
}

func TestStrayWriteDuringACleanupKeepsOnlyItsOwnBucket(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient+"chunk_rows = 102\n", "")
	c.Must(c.move("s1")...)
	cleanup := c.StartAt(hook.BatchDeleted, "cleanup", "--all", "--now")
	// As a replica, or the cleanup's trigger would refuse the INSERT.
	c.DB("s0").Exec("SET session_replication_role = replica; UPDATE items SET val = 1 WHERE item_id = 1100000000003; INSERT INTO items VALUES (1, 1000, 1, 1)")
	cleanup.Release(hook.BatchDeleted)
	cleanup.Wait().Expect(refusal.Refused, "bucket 1000", "bucket 1100")
	c.want("s0", "SELECT bucket, count(*), sum(val) FROM items WHERE bucket <> 7 GROUP BY 1 ORDER BY 1", "1000|1|1 1100|5|1")
}

// A fence that waited for one bucket while it held the other would deadlock with this transaction, or keep it waiting.
func TestWaveWaitsForNoBucketWhileItHoldsAnother(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	c.hold().Kill()
	both := c.DB("s0").Session("BEGIN; SELECT bucketshift.enter('1001')")
	move := c.StartAt(hook.Routed, "move", "1000", "1001", "1002", "--to", "s1")
	c.want("s1", "SELECT bucket FROM bucketshift.guard WHERE state = 'ACTIVE' ORDER BY 1", "1000 1002")
	move.Release(hook.Routed)
	c.DB("s0").Await("its own fence to wait", "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
	both.Exec("SELECT bucketshift.enter('1003'); UPDATE items SET val = 1 WHERE bucket IN (1001, 1003); COMMIT")
	move.Wait().Expect(refusal.Done)
	c.want("s1", "SELECT bucket, sum(val) FROM items WHERE val > 0 GROUP BY 1 ORDER BY 1", "1001|5 1003|5")
}

func TestRowThatANewOwnerTakesFromAWaitingBucketBlocksThatOne(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	move := c.StartAt(hook.Routed, c.move("s1", "--json")...)
	c.DB("s1").Exec("SELECT bucketshift.enter('1001'); UPDATE items SET bucket = 1001 WHERE item_id = 1200000000001")
	move.Release(hook.Routed)
	wantErrors(t, movesOf(move.Wait().Expect(refusal.Differ, "1 of 250")), map[string]string{"1200": "1200000000001"})
	c.wantOwned("s1", "1200")
}

func TestResumingOneBucketOfAStoppedGroupLeavesNoneStopped(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	move := c.StartAt(hook.Planned, c.move("s1")...)
	c.DB("s1").Exec("ALTER TABLE items ADD CONSTRAINT none CHECK (val < 0)")
	move.Release(hook.Planned)
	move.Wait().Expect(refusal.Refused)
	c.want("catalog", "SELECT count(*) FROM bucketshift.move WHERE stopped", "250")
	c.DB("s1").Exec("ALTER TABLE items DROP CONSTRAINT none")
	c.Must("move", "1000", "--to", "s1")
	c.want("catalog", "SELECT count(*) FROM bucketshift.move WHERE stopped", "0")
}
