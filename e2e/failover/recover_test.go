package failover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func (r *rig) awaitEnter(shard, key, want string) {
	r.t.Helper()
	r.await("the answer "+want+" of "+shard+" for key "+key, func() bool { return r.enter(shard, key) == want })
}

// One failover of the source meets a bucket on each side of the commit point, and no driver.
func TestDoubtIsShownAndThenSettled(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Catalog: true}, "s0", "s1")
	const taken, offered = "1", "2"
	l := r.startLedger(taken)
	first, second := r.StartAt(hook.BeforeFence, "move", taken, "--to", "s1"), r.StartAt(hook.BeforeFence, "move", offered, "--to", "s1")
	r.cutOff("s0")
	first.Release(hook.BeforeFence)
	first.Wait().Expect(refusal.Done)
	second.HoldAt(hook.Committed)
	second.Release(hook.BeforeFence)
	second.Await(hook.Committed)
	second.Kill()
	token := r.DB("s0").Value("SELECT token FROM bucketshift.guard WHERE bucket = $1", offered)
	r.cutOff("s1") // it has the offer
	l.failOver("s0")

	for _, key := range []string{taken, offered} {
		if got := r.enter("s0", key); got != "BS003" {
			t.Fatalf("the new primary answers %q for key %s", got, key)
		}
	}
	if err := r.DB("s0").Try("SELECT bucketshift.enter_read($1)", taken); err == nil || r.DB("s0").Value("SELECT bucketshift.owns($1)", taken) != "f" {
		t.Error("the new primary lets a bucket be read that another shard owns")
	}
	r.DB("catalog").Exec("UPDATE bucketshift.route SET shard = 's0', epoch = 1 WHERE bucket = $1", taken)
	must(t, r.Client().Write(t.Context(), taken, nothing)) // it finds the target without anyone's help
	if status := r.Must("status").Stdout; !strings.HasPrefix(status, "error: bucket 1 is in doubt") {
		t.Errorf("status begins otherwise:\n%s", status)
	}
	r.Run("check").Expect(refusal.Refused, "error: s0: bucket 2 is in doubt", "bucketshift recover 2")

	// The target's standby has gone with the offer, so the source must stay closed.
	r.Run("recover", offered, "--timeout", "1ms").Expect(refusal.Failed, "standby spare of s1, which has gone")
	serve := r.StartServe()
	r.awaitEnter("s0", taken, "BS002")
	r.await("the metric", func() bool {
		return strings.Contains(serve.Get("/metrics"), `bucketshift_unsettled_buckets{kind="in_doubt"} 1`)
	})
	if answer := serve.Post("/api/recover", "{}"); !strings.Contains(answer, "in_doubt") || r.enter("s0", offered) != "BS003" {
		t.Errorf("with a standby that has the offer, recover answers %s", answer)
	}
	r.Spare("s1").Restart()
	r.awaitEnter("s1", offered, "") // the move has gone on by itself
	r.await("the metric", func() bool {
		return strings.Contains(serve.Get("/metrics"), `bucketshift_unsettled_buckets{kind="in_doubt"} 0`)
	})
	if got := r.DB("s0").Value("SELECT epoch, token <> $2 FROM bucketshift.guard WHERE bucket = $1", offered, token); got != "4|t" {
		t.Errorf("the second cutover's epoch, and whether its token is new: %s", got)
	}
	r.wantItems("s1", seedRows, offered)
	l.judge("s1")
}

func TestAStandbyThatHasGoneHoldsBackWhatItsPromotionWouldUndo(t *testing.T) {
	t.Parallel()
	told := filepath.Join(t.TempDir(), "told")
	r := newRig(t, pgtest.Options{Config: fmt.Sprintf("[hooks]\nafter_cutover = [\"tee\", %q]\n", told)}, "s0", "s1")
	r.Hold("1", "s1")
	r.cutOff("s0")
	r.cutOff("s1")
	r.Run("cutover", "1", "--timeout", "2s").Expect(refusal.Refused, "standby spare of s0, which has gone", "bucketshift waive s0 spare")
	r.wantOwner("s0", "1")
	r.Run("waive", "s0", "spear").Expect(refusal.Usage, "name one of: spare")
	r.Must("waive", "s0", pgtest.SpareName)
	r.Must("cutover", "1")

	back := r.Start([]string{"rollback", "1"})
	r.AwaitWaitingFor("1", "standby spare of s1, which has gone")
	if got := r.enter("s0", "1"); got != "BS002" {
		t.Fatalf("the move back has begun on the old copy, which answers %q", got)
	}
	r.Must("cancel", "1")
	back.Wait()
	r.Run("cleanup", "1", "--now", "--force").Expect(refusal.Refused, "a failover could still need the old copy", "standby spare of s1")

	// And so it does.
	r.failOver("s1")
	r.Must("status").Expect(refusal.Done, "error: no shard owns bucket 1")
	hung := r.StartAt(hook.BeforeReopen, "recover")
	r.Must("recover").Expect(refusal.Done, "bucket 1: s0 owns it, at epoch 4")
	r.wantOwner("s0", "1")
	r.wantItems("s0", seedRows, "1")
	r.AssertNoLeftovers()
	if last, err := os.ReadFile(told); err != nil || !strings.Contains(string(last), `"outcome":"given_up","owner":"s0"`) {
		t.Errorf("after_cutover was last told %s (%v)", last, err)
	}

	// A recover that wakes up after the next move changes nothing.
	r.Spare("s0").Restart()
	r.Must("move", "1", "--to", "s1", "--force")
	hung.Release(hook.BeforeReopen)
	hung.Wait().Expect(refusal.Done, "nothing to recover")
	r.wantOwner("s1", "1")
}

func TestRecoverAfterARestore(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Catalog: true})
	const lost, cleaned = "1", "2"
	source := r.DB("s0").ColdCopy()
	r.Hold(cleaned, "s1").Kill()
	target := r.DB("s1").ColdCopy()
	r.Must("cutover", cleaned)
	r.Must("cleanup", cleaned, "--now")

	// The target goes back to before a cutover whose old copy has been deleted.
	r.DB("s1").Restore(target)
	r.Run("recover").Expect(refusal.Refused, "no shard owns bucket 2", "--owner")
	r.Must("recover", cleaned, "--owner", "s1")
	r.wantOwner("s1", cleaned)
	r.Run("recover", cleaned, "--owner", "s0").Expect(refusal.Refused, "nothing to recover")

	// The source goes back to before both moves, and takes a write.
	r.Must("move", lost, "--to", "s1")
	r.DB("s0").Restore(source)
	r.DB("s0").Exec("SELECT bucketshift.enter('1'); INSERT INTO items VALUES (1999, 1, 0, 1)")
	r.Must("status").Expect(refusal.Done, "error: two shards accept writes for bucket 1: s0 at epoch 1, and s1 at epoch 2")
	r.Run("check", lost, "--to", "s0").Expect(refusal.Refused, "two shards accept writes")
	for _, args := range [][]string{{"cleanup", lost, "--now", "--force"}, {"rollback", lost, "--force"}, {"move", lost, "--to", "s1"}, {"freeze", lost}, {"status", "--idle"}} {
		r.Run(args...).Expect(refusal.Refused, "two shards accept writes", "bucketshift recover")
	}
	r.Run("move", lost, "3", "--to", "s1").Expect(refusal.Refused, "two shards accept writes for bucket 1")
	r.Run("cleanup", lost, "3", "--now").Expect(refusal.Refused, "two shards accept writes for bucket 1")
	r.wantItems("s0", 0, "3") // the others go on
	r.Must("recover").Expect(refusal.Done, "bucket 1: s0 no longer accepts its writes", "bucket 2: s0 no longer accepts its writes")
	r.Must("recover").Expect(refusal.Done, "nothing to recover")
	r.wantOwner("s1", lost, cleaned)
	r.Run("cleanup", lost, "--now").Expect(refusal.Refused, "may have accepted writes")
	r.Run("verify", lost).Expect(refusal.Differ, "1999")
	r.wantItems("s0", seedRows+1, lost)
	r.Must("cleanup", lost, cleaned, "--now", "--force")
	r.wantItems("s0", 0, lost, cleaned)
	r.wantItems("s1", seedRows, lost, cleaned)
}

func nothing(pgx.Tx) error { return nil }

// The restored shard has one guard for all the keys, and a catalog that knows of no move. Its rival has since split its part.
func TestRecoverClosesOnlyTheKeysThatHaveLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Config: byRange})
	files := r.DB("s0").ColdCopy()
	r.Must("move", "10..20", "--to", "s1")
	r.DB("s1").Exec("SELECT bucketshift.retile('{10..20}', ARRAY[epoch], ARRAY[move_id], '{10..15,15..20}', 1000) FROM bucketshift.guard WHERE bucket = '10..20'")
	r.DB("s0").Restore(files)
	r.Run("move", "5..12", "--to", "s1").Expect(refusal.Refused, "two shards accept writes for bucket 10..15")
	r.Must("recover").Expect(refusal.Done, "bucket 10..15: s0 no longer accepts its writes", "bucket 15..20: s0 no longer accepts its writes")
	r.Must("recover", "..").Expect(refusal.Done, "nothing to recover")
	r.wantOwner("s0", "9", "20")
	r.wantOwner("s1", "10", "19")
	if got := r.DB("s0").Value("SELECT (SELECT count(*) FROM bucketshift.move), count(*) FROM bucketshift.copy"); got != "0|2" {
		t.Errorf("the catalog has %s moves and copies", got)
	}
	r.Run("cleanup", "10..20", "--now").Expect(refusal.Refused, "may have accepted writes")
	r.Must("cleanup", "10..15", "--now", "--force")
	r.wantItems("s0", 0, "10")
	r.wantItems("s0", seedRows, "9", "20")
	r.wantItems("s1", seedRows, "10", "19")

	r.Run("rollback", "15..20").Expect(refusal.Refused, "no cutover to roll back")
	r.Must("move", "15..20", "--to", "s0", "--force")
	r.wantOwner("s0", "19")
	if got := r.DB("s0").Value("SELECT string_agg(bucket || ' on ' || shard, ', ') FROM bucketshift.copy"); got != "15..20 on s1" {
		t.Errorf("the catalog has the copies %s", got)
	}
}

// The catalog is restored with its shard, and so knows of an earlier cutover, but not of the one that took the bucket away.
func TestRollbackUndoesNoEarlierCutoverAfterARestore(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{})
	r.Must("move", "1", "--to", "s1")
	r.Must("rollback", "1")
	files := r.DB("s0").ColdCopy()
	r.Must("move", "1", "--to", "s1")
	r.DB("s0").Restore(files)
	r.Must("recover").Expect(refusal.Done, "bucket 1: s0 no longer accepts its writes")
	r.Run("rollback", "1").Expect(refusal.Refused, "no cutover to roll back")
	r.Must("move", "1", "--to", "s0", "--force")
	r.wantOwner("s0", "1")
}

// The restored catalog knows of no move at all.
func TestCleanupOfACopyThatRecoverClosedCanBeRunAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{})
	files := r.DB("s0").ColdCopy()
	r.Must("move", "1", "--to", "s1")
	r.DB("s0").Restore(files)
	r.Must("recover")
	r.Must("cleanup", "1", "--now", "--force")
	r.wantItems("s0", 0, "1")
	r.Must("cleanup", "1", "--now", "--force").Expect(refusal.Done, "no old copy left")
	r.Run("cleanup", "2", "--now").Expect(refusal.Refused, "never been cut over")
}

func TestCleanupGoesByTheShardsAfterARestoreOfTheCatalog(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, Cluster: pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1", "s2"}, Catalog: true, Config: "max_pause = \"60s\"\n"})}
	r.ExecAll(workload.Schema)
	r.DB("s0").Exec(`INSERT INTO items SELECT b * 1000 + n, b, 0, 1 FROM generate_series(1, 2) b, generate_series(1, $1::int) n`, seedRows)
	r.Must("init")
	const unfinished, due = "1", "2"
	r.Hold(unfinished, "s1").Kill()
	r.Must("move", due, "--to", "s1")
	r.DB("catalog").Exec(`UPDATE bucketshift.copy SET cutover_at = cutover_at - interval '1 year'`)
	files := r.DB("catalog").ColdCopy()
	r.Must("cutover", unfinished)
	r.Must("move", unfinished, "--to", "s2")
	r.Must("rollback", due)
	r.Must("move", due, "--to", "s1")
	r.DB("catalog").Restore(files)

	// The copy that was due has given way to one that is not.
	r.Must("cleanup", "--all")
	r.wantItems("s0", seedRows, due, unfinished)
	// The catalog has never seen the cutover that left the other.
	r.Must("cleanup", "--all", "--now")
	r.wantItems("s0", 0, due, unfinished)
	r.wantItems("s1", 0, unfinished)
	r.wantItems("s2", seedRows, unfinished)
	r.wantItems("s1", seedRows, due)
	r.DB("catalog").Want(`SELECT count(*) FROM bucketshift.move WHERE phase <> 'done'`, "0")
}

func TestCleanupAllFinishesAMoveThatIsCutOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{})
	r.StartAt(hook.Routed, "move", "1", "--to", "s1").Kill()
	r.Must("cleanup", "--all", "--now")
	r.wantItems("s0", 0, "1")
	r.AssertNoLeftovers()
}
