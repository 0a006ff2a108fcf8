package rebalance

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// The most groups that were ever between their first and last event at once.
const mostAtOnce = `
	WITH spans AS (SELECT min(at) AS began, max(at) AS ended FROM bucketshift.event JOIN bucketshift.move m ON m.id = move_id GROUP BY group_id)
	SELECT max((SELECT count(*) FROM spans b WHERE a.began BETWEEN b.began AND b.ended)) FROM spans a`

func TestKilledRebalanceCarriesOnAndLosesNothing(t *testing.T) {
	c := crowded(t, 9, "", "s0", "s1", "s2")
	writers := map[string]*pgtest.Writers{}
	file := planFile(t, "1 s0 s1\n2 s0 s2\n3 s0 s1\n4 s0 s2\n5 s0 s1\n6 s0 s2\n")
	for _, bucket := range []string{"1", "4"} {
		writers[bucket] = c.StartWriters(bucket)
	}
	args := rebalance("--yes", "--plan", file)
	for _, step := range []hook.Step{hook.Recorded, hook.Copied, hook.Committed, hook.SlotDropped} {
		c.StartAt(step, args...).Kill()
	}
	wantEqual(t, "the moves while the canary is under way", c.DB("s0").Value(`SELECT count(*) FROM bucketshift.move`), "1")
	p := c.StartAt(hook.Copied, args...)
	p.Signal(os.Interrupt)
	p.Release(hook.Copied)
	p.Wait().Expect(refusal.Interrupted, "to continue")

	// Two at once share the work. One that comes too late finds nothing to move.
	first, second := c.Start(args), c.Start(args)
	first.Wait().Expect(refusal.Done)
	second.Wait().Expect(refusal.Done)
	done := decode(c.Must(rebalance("--status")...)).Run
	if done.ID != 1 || done.State != "done" || done.Done != 6 {
		t.Fatalf("the run ended as %+v", done)
	}
	c.AssertHolds("s1", "1", writers["1"].Stop())
	c.AssertHolds("s2", "4", writers["4"].Stop())
	wantOwned(t, c, map[string]int{"s0": 3, "s1": 3, "s2": 3})
	wantEqual(t, "the moves", c.DB("s0").Value(`SELECT count(*) FROM bucketshift.move`), "6")
	wantEqual(t, "the groups: the canary, and one to each shard", c.DB("s0").Value(`SELECT count(DISTINCT group_id) FROM bucketshift.move`), "3")
	wantEqual(t, "the most groups at once", c.DB("s0").Value(mostAtOnce), "2")
	c.AssertNoLeftovers()
}

func TestCanaryOverALimitStopsTheRest(t *testing.T) {
	c := crowded(t, 6, "", "s0", "s1")
	c.Run("rebalance", "--yes", "--canary-pause", "1us").Expect(refusal.Refused, "its canary", "--canary-pause", "--resume")
	c.Run("rebalance", "--yes").Expect(refusal.Refused, "--canary-pause") // running it again overrules nothing
	wantOwned(t, c, map[string]int{"s1": 1})
	c.Must("rebalance", "--cancel")

	stopped := decode(c.Run("rebalance", "--json", "--yes", "--canary-latency", "1us").Expect(refusal.Refused, "--canary-latency")).Run
	if stopped.State != "stopped" || stopped.Canary.LatencyMS <= 0 {
		t.Fatalf("the run is %+v", stopped)
	}
	wantOwned(t, c, map[string]int{"s1": 2})
	c.Must("rebalance", "--resume")
	wantOwned(t, c, map[string]int{"s1": 3})
	c.Must("rebalance").Expect(refusal.Done, "nothing to move")
}

func TestFailedMoveStopsTheRestUntilResumed(t *testing.T) {
	c := crowded(t, 3, "max_moves_per_shard = 1", "s0", "s1")
	c.DB("s1").Exec(`ALTER TABLE items RENAME val TO other`)
	c.Run(rebalance("--yes", "--plan", planFile(t, toS1(1, 2, 3)))...).Expect(refusal.Refused, "its canary, bucket 1", "val")
	c.DB("s1").Exec(`ALTER TABLE items RENAME other TO val`)
	hog := c.DB("s0").Session(`
		SELECT pg_create_physical_replication_slot('hog' || n, false, true) FROM generate_series(1, current_setting('max_replication_slots')::int) n`)
	c.Run(rebalance("--resume")...).Expect(refusal.Refused, "no replication slot is free on s0")
	hog.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)

	p := c.StartAt(hook.Copied, rebalance("--resume")...)
	p.Next(hook.Copied)
	p.Await(hook.Copied)
	c.DB("s0").Exec(`UPDATE items SET val = 7 WHERE item_id = 2000000001`) // skips the guard
	p.Release(hook.Copied)
	p.Wait().Expect(refusal.Refused, "the move of bucket 2", "unguarded", "retains WAL")
	wantOwned(t, c, map[string]int{"s0": 1, "s1": 2}) // bucket 3 was under way, in the same group
	c.Must(rebalance("--resume", "--allow-unguarded")...)
	wantOwned(t, c, map[string]int{"s0": 0, "s1": 3})
	wantEqual(t, "the write", c.DB("s1").Value(`SELECT val FROM items WHERE item_id = 2000000001`), "7")
	c.AssertNoLeftovers()
}

func TestPauseResumeAndCancel(t *testing.T) {
	c := crowded(t, 4, "max_moves_per_shard = 1", "s0", "s1")
	c.Run("rebalance", "--pause").Expect(refusal.Refused, "no rebalance to pause")
	p := c.StartAt(hook.BeforeFence, rebalance("--yes", "--plan", planFile(t, toS1(1, 2, 3, 4)))...)
	wantEqual(t, "the run", decode(c.Must(rebalance("--pause")...)).Run.State, "paused")
	p.Next(hook.BeforeFence)
	c.AwaitWaitingFor("1", "resume")
	wantOwned(t, c, map[string]int{"s1": 0})
	c.Must("rebalance", "--resume", "--detach")
	p.Await(hook.BeforeFence)
	p.Next(hook.BeforeFence)

	// Cancelling one move skips its step, and cancelling the run abandons the rest.
	for i, cancel := range [][]string{{"cancel", "2"}, {"rebalance", "--cancel"}} {
		p.Await(hook.BeforeFence)
		cancelling := c.Start(cancel)
		pgtest.Eventually(t, "the goal", func() bool {
			return c.DB("s0").Int(`SELECT count(*) FROM bucketshift.move WHERE live AND goal = 'cancel'`) == int64(i+1)
		})
		p.Next(hook.BeforeFence)
		cancelling.Wait().Expect(refusal.Done)
	}
	var states []string
	for _, step := range decode(p.Wait().Expect(refusal.Refused, "cancelled after 1 of 4")).Run.Steps {
		states = append(states, step.State)
	}
	wantEqual(t, "the steps", strings.Join(states, " "), "done skipped skipped skipped")
	wantOwned(t, c, map[string]int{"s0": 3, "s1": 1})
	wantEqual(t, "the rows on s1", c.DB("s1").Value(`SELECT count(*) FROM items`), "101")
	c.AssertNoLeftovers()
	c.Must("rebalance", "--cancel")
}

// The label is stored with the move, so no kill leaves a move that the run does not know.
func TestCancelFindsAMoveWhoseCommandDiedAsItWasRecorded(t *testing.T) {
	c := crowded(t, 2, "", "s0", "s1")
	c.StartAt(hook.Recorded, rebalance("--yes", "--plan", planFile(t, toS1(1, 2)))...).Kill()
	steps := decode(c.Must(rebalance("--cancel")...)).Run.Steps
	wantEqual(t, "the steps", steps[0].State+" "+steps[1].State, "skipped pending")
	wantEqual(t, "the moves", c.DB("s0").Value(`SELECT string_agg(phase, ' ') FROM bucketshift.move`), "cancelled")
	c.AssertNoLeftovers()
}

func TestDrain(t *testing.T) {
	c := crowded(t, 3, "default_shard = \"s1\"", "s0", "s1", "s2")
	c.DB("s1").Exec(`SELECT bucketshift.enter('4'), bucketshift.enter('5')`)
	c.Seed("s1", "4", 10)
	c.Run("drain", "s1", "--yes").Expect(refusal.Refused, "default shard", "bucketshift init")
	c.Configure(patient + `default_shard = "s2"`)
	c.Run("drain", "s1", "--yes").Expect(refusal.Refused, "default shard") // it adopts until init has run
	c.Must("init")
	writers := c.StartWriters("4")
	drained := decode(c.Must("drain", "s1", "--yes", "--json", "--canary-latency", "10s"))
	c.AssertHolds(c.Status().Route("4").Shard, "4", writers.Stop())
	if slices.ContainsFunc(drained.Run.Steps, func(m move) bool { return m.Source != "s1" }) || drained.Safe || !strings.Contains(drained.Obstacles[0], "old copies (2)") {
		t.Fatalf("drain printed %+v, %+v", drained, drained.Run)
	}
	wantOwned(t, c, map[string]int{"s1": 0})
	c.Must("cleanup", "4", "--now")
	c.Must("cleanup", "5", "--now")
	c.Must("drain", "s1").Expect(refusal.Done, "s1 is safe to remove")
	c.Seed("s1", "6", 1)
	c.Must("drain", "s1").Expect(refusal.Done, "not safe", "public.items has rows")
	c.Must("drain", "s0", "--yes", "--detach").Expect(refusal.Done, "not safe", "holds the catalog")
	c.Run("drain", "s1").Expect(refusal.Refused, "another rebalance")

	// The catalog goes elsewhere as the remedy says.
	c.Must("rebalance", "--cancel")
	c.DB("s1").Exec(`DELETE FROM items`)
	c.Configure(fmt.Sprintf("default_shard = \"s2\"\ncatalog = %q", c.DB("s2").URL))
	c.Must("init")
	if left := decode(c.Must("drain", "s0", "--yes", "--detach", "--json")); len(left.Obstacles) != 1 || len(left.Plan.Moves) < 3 {
		t.Fatalf("want only its buckets to keep s0, got %+v", left)
	}
}
