package e2e

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMoveUnderWrites(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	moving, behind, ahead := c.StartWriters("42"), c.StartWriters("7"), c.StartWriters("9")
	steps := []hook.Step{hook.Migrating, hook.SlotCreated, hook.ChunkLoaded, hook.Copied, hook.CaughtUp, hook.Compared, hook.BeforeFence}
	move := c.StartMove("42", "s1", pgtest.HoldAt(append(steps, hook.Fenced)...))
	for _, step := range steps { // so that every phase meets writes, however quick it is
		move.Await(step)
		moving.AwaitCommits(10)
		move.Release(step)
	}
	move.Await(hook.Fenced)
	behind.AwaitCommit()
	ahead.AwaitCommit()
	move.Release(hook.Fenced)
	var result pgtest.Move
	move.Wait().Expect(refusal.Done).JSON(&result)
	moving.AwaitCommits(10)

	c.AssertHolds("s1", "42", moving.Stop())
	for shard, neighbour := range map[string]struct {
		bucket  string
		writers *pgtest.Writers
	}{"s0": {"7", behind}, "s1": {"9", ahead}} {
		ledger := neighbour.writers.Stop()
		c.AssertHolds(shard, neighbour.bucket, ledger)
		delete(ledger.Counts.Retries, client.Conflict) // SERIALIZABLE writers meet these without any move
		if len(ledger.Counts.Retries) > 0 {
			t.Errorf("the writers of bucket %s were refused: %v", neighbour.bucket, ledger.Counts.Retries)
		}
	}
	if result.Phase != "moved" || result.Source != "s0" || result.Target != "s1" || result.RowsCopied < pgtest.SeedRows/2 || result.PauseMS <= 0 {
		t.Errorf("move printed %+v", result)
	}
	wantRoute(t, c, pgtest.Route{Bucket: "42", Shard: "s1", Epoch: 2, State: "ACTIVE"})
	c.AssertNoLeftovers()
	if again := c.Move("42", "s1"); again.ID != result.ID {
		t.Errorf("the same command again printed %+v", again)
	}
}

func TestFrozenWritesAreRefusedThenSucceed(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	writers := c.StartWriters("42")
	c.Must("freeze", "42")
	frozen := c.Rows("s0", "42")
	refused(t, c.DB("s0").Try("SELECT bucketshift.enter('42')"), "BS003", "bucket 42: FROZEN")
	c.DB("s0").Exec("SELECT bucketshift.enter_read('42'), bucketshift.enter('7')")
	writers.AwaitRetry()

	c.Move("42", "s1")
	refused(t, c.DB("s1").Try("SELECT bucketshift.enter('42')"), "BS003", "bucket 42: FROZEN")
	if now := c.Rows("s1", "42"); len(now.Requests) != len(frozen.Requests) {
		t.Errorf("the frozen bucket went from %d requests to %d", len(frozen.Requests), len(now.Requests))
	}

	c.Must("unfreeze", "42")
	writers.AwaitCommit()
	ledger := writers.Stop()
	c.AssertHolds("s1", "42", ledger)
	if ledger.Counts.Retries[client.Frozen] == 0 {
		t.Error("no writer met FROZEN")
	}
}

func TestRequestSentAgainAcrossTheCutoverTakesEffectOnce(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	router := c.Client()
	send := func(requests ...int) {
		for _, request := range requests {
			must(t, router.Write(t.Context(), "42", func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), `
					WITH fresh AS (INSERT INTO request_log VALUES (42, $1) ON CONFLICT DO NOTHING RETURNING request_id)
					UPDATE items SET val = val + request_id, row_version = row_version + 1 FROM fresh WHERE item_id = $2`, request, firstItem)
				return err
			}))
		}
	}
	send(1) // is copied
	held := c.StartMove("42", "s1", pgtest.Flags("--hold"))
	c.AwaitPhase("42", "ready")
	send(10) // is streamed
	c.Must("cutover", "42")
	held.Wait().Expect(refusal.Done)
	c.Must("cutover", "42")
	send(1, 10, 100)
	if got := c.DB("s1").Value("SELECT val, row_version FROM items WHERE item_id = $1", firstItem); got != "111|4" {
		t.Errorf("the item's value and version are %s, want 111|4", got)
	}
}

func TestStaleRouteIsRefusedOnBothShards(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	const stale = "SELECT bucketshift.enter('42', 1)"
	move := c.StartMoveAt(hook.Copied, "42", "s1")
	c.DB("s0").Exec(stale)
	if got := refused(t, c.DB("s1").Try(stale), "BS004", "bucket 42: IMPORTING"); got.Shard != "s0" || got.Token != "" {
		t.Errorf("IMPORTING says %+v", got)
	}
	move.Release(hook.Copied)
	move.Wait().Expect(refusal.Done)

	if got := refused(t, c.DB("s0").Try(stale), "BS002", "bucket 42: MOVED"); got.Shard != "s1" || got.Epoch != 2 {
		t.Errorf("MOVED says %+v", got)
	}
	refused(t, c.DB("s0").Try("SELECT bucketshift.enter_read('042')"), "BS002", "bucket 42: MOVED")
	if got := refused(t, c.DB("s1").Try(stale), "BS001", "bucket 42: STALE_EPOCH"); got != (pgtest.Redirect{Bucket: "42", Shard: "s1", Epoch: 2}) {
		t.Errorf("STALE_EPOCH says %+v", got)
	}
	c.DB("s1").Exec("SELECT bucketshift.enter('42', 2)")
}

func TestCancelLosesNothingAndIsRefusedPastTheCutover(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	writers := c.StartWriters("42")
	held := c.StartMove("42", "s1", pgtest.Flags("--hold"))
	c.AwaitPhase("42", "ready")
	writers.AwaitCommit()
	c.Must("cancel", "42")
	held.Wait().Expect(refusal.Refused)
	writers.AwaitCommit()
	c.AssertHolds("s0", "42", writers.Stop())
	wantRoute(t, c, pgtest.Route{Bucket: "42", Shard: "s0", Epoch: 1, State: "ACTIVE"})
	c.AwaitPhase("42", "cancelled")
	c.AssertNoLeftovers()
	if left := c.Rows("s1", "42"); len(left.Items)+len(left.Requests) > 0 {
		t.Errorf("the target keeps %d items and %d requests", len(left.Items), len(left.Requests))
	}
	if n := len(c.Rows("s1", "9").Items); n != pgtest.SeedRows {
		t.Errorf("the target's own bucket has %d items", n)
	}

	writers = c.StartWriters("42")
	c.Move("42", "s1")
	c.Run("cancel", "42").Expect(refusal.Refused, "PAST_CUTOVER")
	writers.AwaitCommit()
	c.AssertHolds("s1", "42", writers.Stop())
}

func TestAssignedBucketTakesWrites(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	refused(t, c.DB("s1").Try("SELECT bucketshift.enter('5')"), "BS005", "bucket 5: UNKNOWN_BUCKET")
	c.Must("assign", "5", "s1")
	c.Run("assign", "5", "s0").Expect(refusal.Refused, "s1")
	c.AssertHolds("s1", "5", c.StartWriters("5").Stop())
}
