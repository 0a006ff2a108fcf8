package group

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestGroupMovesRollsBackAndIsCleanedUpUnderWriters(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	judge := c.write()
	saved := "\uFEFF" + strings.Join(names(first, last), " \r\n\r\n ") + "\r\n01000\r\n\"1001\""
	move := c.Start([]string{"move", "--buckets-from", "-", "--to", "s1", "--json"}, pgtest.Stdin(saved))
	moves := movesOf(move.Wait().Expect(refusal.Done))
	for _, m := range moves {
		if m.Phase != "moved" || m.Group != moves["1000"].Group || m.PauseMS == 0 && m.Bucket == "1000" {
			t.Fatalf("got %+v", m)
		}
	}
	if len(moves) != tenants || moves["1000"].RowsCopied != 5 || move.Count(hook.SlotCreated) != 1 || move.Count(hook.Committed) < 3 || move.Count(hook.Sealed) != 1 {
		t.Errorf("%d moves, of which the first is %+v, with %d slots, %d waves and %d sealings",
			len(moves), moves["1000"], move.Count(hook.SlotCreated), move.Count(hook.Committed), move.Count(hook.Sealed))
	}
	c.wantOwned("s1")
	c.Must(c.move("s1")...).Expect(refusal.Done, "250 of 250 buckets moved")
	c.Must("status").Expect(refusal.Done, "250 of 250 buckets moved", "s0 keeps old copies of 250 buckets")
	c.Must("cleanup", "--all").Expect(refusal.Done, "no old copy is due")

	c.Must("rollback", "--buckets-from", c.list)
	c.wantOwned("s0")
	if cleaned := movesOf(c.Must("cleanup", "--all", "--now", "--json")); len(cleaned) != tenants {
		t.Errorf("%d old copies were deleted", len(cleaned))
	}
	judge("s0")
	c.want("s1", tenantsWithRows, "")
	c.AssertNoLeftovers()
}

func TestBadListChangesNothing(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, "", "")
	for text, want := range map[string][]string{
		"1000\n\n555\n1001": {"line 3", "unknown bucket 555"},
		"1000\ntenant_id":   {"line 2", "tenant_id"},
		"1000\n10\xff":      {"line 2", "UTF-8"},
		"\r\n\r\n":          {"lists no bucket"},
	} {
		for _, verb := range [][]string{{"move", "--to", "s1"}, {"rollback"}, {"cleanup"}} {
			c.Run(append(verb, "--buckets-from", file(t, text))...).Expect(refusal.Usage, want...)
		}
	}
	c.Run("move", "1000", "555", "--to", "s1").Expect(refusal.Usage, "unknown bucket 555")
	c.Run("move", "--buckets-from", "absent", "--to", "s1").Expect(refusal.Usage, "absent")
	c.Run("cleanup", "--all", "1000").Expect(refusal.Usage)
	c.want("catalog", "SELECT count(*) FROM bucketshift.move", "0")
}

func TestVerbsActOnOneBucketOrOnItsGroup(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	judge := c.write()
	held := c.hold()
	c.Must("cancel", "1000") // the one that the group is named after
	c.want("s1", "SELECT count(DISTINCT bucket) FROM items", "249")
	c.Must("move", "1002", "--to", "s1")
	c.Must("cleanup", "1002", "--now")
	c.want("s1", "SELECT bucket FROM bucketshift.guard WHERE state = 'ACTIVE'", "1002")

	c.Must("tune", "1003", "--copy-workers", "1").Expect(refusal.Done, "whole group")
	c.Must("pause", "1003").Expect(refusal.Done, "whole group")
	c.Run("cutover", "1004").Expect(refusal.Refused, "paused")
	c.Must("resume", "1005")
	c.Must("verify", "1003").Expect(refusal.Done, "whole group", "0 keys differ")
	c.Must("status").Expect(refusal.Done, "1 of 250 buckets moved, 248 held, 1 cancelled")
	c.Must("cutover", "1003").Expect(refusal.Done, "whole group", "248 of 248")
	held.Wait().Expect(refusal.Refused, "bucket 1000 has not moved", "249 of 250")
	if slots := held.Count(hook.SlotCreated); slots != 1 {
		t.Errorf("the group has made %d slots", slots)
	}
	c.wantOwned("s1", "1000")
	judge("s1")
	c.Must("rollback", "1003")
	c.wantOwned("s1", "1000", "1003")
	c.AssertNoLeftovers()
}

func TestReversibleGroupKeepsOneWayBack(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	judge := c.write()
	move := c.Start(c.move("s1", "--reversible"))
	c.AwaitWayBack("1000", "s0")
	c.want("catalog", "SELECT count(*), count(DISTINCT group_id) FROM bucketshift.move WHERE live", "250|1")
	c.Must("rollback", "1005", "1006")
	c.Must("cleanup", "--all", "--now")
	move.Wait().Expect(refusal.Done)
	c.wantOwned("s1", "1005", "1006")
	judge("s1")
	c.want("s0", tenantsWithRows, "1005 1006")
	c.want("s1", "SELECT count(*) FROM items WHERE bucket IN (1005, 1006)", "0")
	c.AssertNoLeftovers()
}

func TestServeFormsGroupsAndCleansThemUp(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient+"keep_source = \"1s\"\n", "")
	for _, bucket := range names(first, first+4) {
		c.Must("move", bucket, "--to", "s1", "--detach")
	}
	c.Must(c.move("s1", "--detach")...).Expect(refusal.Done, "250 buckets queued")
	c.Must("cancel", "1100")
	c.want("s0", "SELECT count(*) FROM bucketshift.guard WHERE state <> 'ACTIVE'", "0") // a cancel gives no other bucket its turn
	c.Start([]string{"serve", "--listen", "127.0.0.1:0"})
	c.DB("catalog").Await("the cleanups", "SELECT count(*) = 249 FROM bucketshift.move WHERE phase = 'done'")
	c.want("catalog", "SELECT count(*) FROM bucketshift.move GROUP BY group_id ORDER BY 1", "5 245")
	c.wantOwned("s1", "1100")
	c.want("s0", tenantsWithRows, "1100")
}

func TestRebalanceFormsAGroupAfterItsCanary(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	var plan struct {
		Measured bool `json:"estimate_measured"`
	}
	c.Must("plan", "--by", "count", "--json").JSON(&plan)
	before := plan.Measured
	c.Must("rebalance", "--by", "count", "--threshold", "0.01", "--yes", "--canary-latency", "1m")
	c.want("catalog", "SELECT count(*) > 120, count(DISTINCT group_id) FROM bucketshift.move WHERE phase = 'moved'", "t|2")
	c.Must("plan", "--json").JSON(&plan)
	if before || !plan.Measured {
		t.Errorf("the estimate was measured: %t before the run, and %t after it", before, plan.Measured)
	}
}

func TestTableWithoutAnIndexIsScannedForTheGroupAndNotForEachBucket(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "CREATE TABLE notes (id int PRIMARY KEY, bucket int NOT NULL)")
	c.DB("s0").Exec("INSERT INTO notes SELECT n, $1::int + n % $2::int FROM generate_series(1, 20000) n; ANALYZE notes", first, tenants)
	c.Must(c.move("s1")...)
	c.Must("cleanup", "--all", "--now")
	c.DB("s0").AwaitDisconnected()
	if scans := c.DB("s0").Int("SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'notes'"); scans == 0 || scans > 15 {
		t.Errorf("the table was scanned %d times", scans)
	}
	c.want("s1", "SELECT count(*) FROM notes", "20000")
}

// A forbidden scan costs so much in the planner's eyes that it would compile the plan, while a client waits.
func TestNoFunctionForbidsScansAndLeavesJITOn(t *testing.T) {
	t.Parallel()
	newCrowd(t, "", "").want("s1", `
		SELECT count(*) > 0, bool_and('jit=off' = ANY (proconfig)) FROM pg_proc
		 WHERE pronamespace = 'bucketshift'::regnamespace AND 'enable_seqscan=off' = ANY (proconfig)`, "t|t")
}

func TestCancelOfOneBucketCostsTheOthersNoWork(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	move := c.Start(c.move("s1"), pgtest.HoldAt(hook.ChunkLoaded, hook.Compared))
	// The first cancel meets a chunk that has yet to commit, and the second a comparison that has yet to be stored.
	var chunks int64
	for _, at := range []struct {
		step   hook.Step
		bucket string
	}{{hook.ChunkLoaded, "1100"}, {hook.Compared, "1200"}} {
		move.Await(at.step)
		chunks = c.DB("s1").Int("SELECT count(*) FROM bucketshift.chunk")
		cancel := c.Start([]string{"cancel", at.bucket})
		c.AwaitWaitingFor("1000", "to finish, before the cancel")
		move.Release(at.step)
		cancel.Wait().Expect(refusal.Done)
	}
	move.Wait().Expect(refusal.Refused, "248 of 250")
	for step, want := range map[hook.Step]int{hook.SlotCreated: 1, hook.ChunkLoaded: 1, hook.Compared: int(chunks)} {
		if got := move.Count(step); got != want {
			t.Errorf("the group has come to %s %d times, want %d", step, got, want)
		}
	}
	c.wantOwned("s1", "1100", "1200")
	c.want("s1", "SELECT count(*) FROM items WHERE bucket IN (1100, 1200)", "0")
	c.AssertNoLeftovers()
}
