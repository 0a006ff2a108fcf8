//go:build upgrade

package upgrade

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestWorkThatAReleaseLeftIsFinished(t *testing.T) {
	eachRelease(t, func(t *testing.T, release *release) {
		for name, test := range map[string]struct {
			schemas         []int // the releases that it tells something new about
			buckets, endsOn string
			prepare, run    func(*rig) // before and after the release's init
		}{
			"held, under enforce":             {[]int{2, 7}, "42", "s1", nil, heldUnderEnforce},
			"held, then cancelled":            {[]int{7}, "42", "s0", nil, heldThenCancelled},
			"unwatched, then cancelled":       {[]int{2}, "42", "s0", nil, unwatchedThenCancelled},
			"killed in mid-copy":              {[]int{2, 7}, "42", "s1", nil, killedInMidCopy},
			"killed around the commit point":  {[]int{2, 7}, "42 7", "s1", nil, killedAroundTheCommitPoint},
			"committed, and not taken over":   {[]int{2, 7}, "42 7", "s1", nil, notTakenOver},
			"queued":                          {[]int{2}, "42", "s1", nil, queued},
			"old copies":                      {[]int{2, 7}, "42 7", "s1", nil, oldCopies},
			"an old copy, and a rollback":     {[]int{2}, "42", "s0", nil, rolledBack},
			"reversible, in its window":       {[]int{2, 7}, "42", "s0", nil, reversible},
			"a half-done rebalance":           {[]int{2}, "42 7 9", "s1", nil, halfDoneRebalance},
			"a saved plan":                    {[]int{2, 7}, "42 7", "s1", nil, savedPlan},
			"a driver that runs through init": {[]int{2, 7}, "42", "s1", nil, driverThroughInit},
			"a serve that runs through init":  {[]int{2}, "42 7", "s1", nil, serveThroughInit},
			"groups, and a home table":        {[]int{7}, "42 43 7 9", "s1", addHomeTable, groupsAndAHomeTable},
			"ranges":                          {[]int{7}, "42 7 9", "s1", divideByRange, ranges},
		} {
			if !slices.Contains(test.schemas, release.schema) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, release, test.prepare, strings.Fields(test.buckets)...)
				test.run(r)
				r.wantAllOn(test.endsOn)
			})
		}
	})
}

func (r *rig) hold() *pgtest.Process {
	r.t.Helper()
	p := r.startReleased("move 42 --to s1 --hold")
	r.awaitReady("42", "s1")
	return p
}

func heldUnderEnforce(r *rig) {
	r.released("enforce on")
	r.hold().Kill()
	r.upgrade()
	r.Must("cutover", "42")
	const stray = `UPDATE items SET val = val + 1 WHERE bucket = 42`
	if err := r.DB("s0").Try(stray); err == nil || !strings.Contains(err.Error(), "MOVED") {
		r.t.Fatalf("under enforce, a write to the old copy without the guard got: %v", err)
	}
	r.Must("enforce", "off")
	if left := r.DB("s0").Value(`SELECT tgname FROM pg_trigger WHERE tgrelid IN ('items'::regclass, 'request_log'::regclass)`); left != "" {
		r.t.Errorf("enforce off has left the triggers %s", left)
	}
}

func heldThenCancelled(r *rig) {
	r.hold().Kill()
	r.upgrade()
	r.Must("cancel", "42")
}

// Version 2 had no slot on the target, so nothing shows that the copy holds no write of its own.
func unwatchedThenCancelled(r *rig) {
	heldThenCancelled(r)
	if len(r.Rows("s1", "42").Items) == 0 {
		r.t.Fatal("cancel has deleted a copy that it could not check")
	}
	r.Must("cleanup", "42", "--now", "--force")
}

func killedInMidCopy(r *rig) {
	r.killAt(chunkCopied, "move 42 --to s1 --copy-workers 1")
	r.upgrade()
	r.Move("42", "s1")
}

func killedAroundTheCommitPoint(r *rig) {
	r.killAt(proven, "move 7 --to s1")
	r.killAt(committed, "move 42 --to s1")
	r.upgrade() // the writers take 42 over before it
	r.Move("42", "s1")
	r.Move("7", "s1")
}

// With the writers at rest, the release's tokens are first used after init: one by the current program, and one by a client.
func notTakenOver(r *rig) {
	ledgers := r.stopWriters()
	r.killAt(committed, "move 42 --to s1")
	r.killAt(committed, "move 7 --to s1")
	r.Must("init")
	if states := r.DB("s1").Value(`SELECT DISTINCT state FROM bucketshift.guard`); states != "IMPORTING" {
		r.t.Fatalf("the target's guards are %s already", states)
	}
	r.Move("42", "s1")
	for bucket, ledger := range ledgers {
		r.AssertHolds("s1", bucket, ledger)
	}
	r.startWriters()
	r.Move("7", "s1")
	if r.release.schema == 2 { // it had no slot on the target, so a write that skipped the guard there cannot be ruled out
		r.Run("cleanup", "42", "7", "--now").Expect(refusal.Refused, "may hold a write")
		r.Must("cleanup", "42", "7", "--now", "--force")
	}
}

func queued(r *rig) {
	r.released("move 42 --to s1 --detach --copy-workers 1 --max-copy-rate 50MB")
	r.upgrade()
	serve := r.Start([]string{"serve", "--listen", "127.0.0.1:0"})
	r.AwaitPhase("42", "moved")
	r.Must("status", "--idle", "--watch")
	serve.Kill()
}

// The release's record of an old copy must still tell an untouched one from one with a stray write.
func oldCopies(r *rig) {
	r.released("move 42 --to s1")
	r.released("move 7 --to s1")
	r.upgrade()
	r.DB("s0").Exec(`UPDATE items SET val = val + 1 WHERE item_id = (SELECT min(item_id) FROM items WHERE bucket = 7)`)
	r.Run("cleanup", "7", "--now").Expect(refusal.Refused, "may hold a write")
	r.Must("cleanup", "7", "--now", "--force")
}

func rolledBack(r *rig) {
	r.released("move 42 --to s1")
	r.upgrade()
	r.Must("rollback", "42")
}

func reversible(r *rig) {
	move := r.startReleased("move 42 --to s1 --reversible")
	r.awaitReady("42", "s0")
	move.Kill()
	r.upgrade()
	r.Must("rollback", "42")
}

func halfDoneRebalance(r *rig) {
	drain := r.startReleased("drain s0 --yes --canary-latency 1m", committed)
	drain.Await(committed) // the canary
	drain.HoldAt(chunkCopied)
	drain.Release(committed)
	pgtest.Eventually(r.t, "the moves after the canary to copy", func() bool {
		return r.DB("catalog").Value(`SELECT count(*) FILTER (WHERE phase = 'moved') = 1 AND bool_or(phase = 'copying') FROM bucketshift.move`) == "t"
	})
	drain.Kill()
	r.upgrade()
	r.Must("rebalance").Expect(refusal.Done, "rebalance 1 is done: 3 of 3")
}

func savedPlan(r *rig) {
	plan := filepath.Join(r.t.TempDir(), "drain.plan")
	r.Start([]string{"plan", "--drain", "s0", "--out", plan}, r.release.program()).Wait().Expect(refusal.Done)
	r.upgrade()
	r.Must("rebalance", "--plan", plan, "--yes", "--canary-latency", "1m")
}

// Whichever program finishes the move, nothing may be lost.
func driverThroughInit(r *rig) {
	driver := r.hold()
	r.upgrade()
	r.Must("cutover", "42")
	driver.Wait()
}

// A serve takes any move without a driver. Version 2's must get nowhere with a new one, since its token would not be accepted.
func serveThroughInit(r *rig) {
	serve := r.startReleased("serve --listen 127.0.0.1:0")
	r.released("move 42 --to s1 --hold --detach")
	r.awaitReady("42", "s1")
	r.upgrade()
	r.Must("move", "7", "--to", "s1", "--detach")
	pgtest.Eventually(r.t, "the released serve to fail at reading moves", func() bool { return strings.Contains(serve.Stderr(), "looking for moves: ERROR") })
	r.awaitCommit()
	serve.Kill()
	if copied := len(r.Rows("s1", "7").Items); copied > 0 || r.Status().Route("7").Shard != "s0" {
		r.t.Errorf("the released serve has driven a new move, and copied %d items", copied)
	}
	r.Move("7", "s1")
	r.Must("cutover", "42")
}

func addHomeTable(r *rig) {
	r.ExecAll(`
		CREATE TABLE users (id integer PRIMARY KEY, name text NOT NULL);
		ALTER TABLE items ADD user_id integer NOT NULL DEFAULT 1`)
	r.DB("s0").Exec(`INSERT INTO users VALUES (1, 'ann'), (2, 'bob')`)
	r.ExecAll(`ALTER TABLE items ADD FOREIGN KEY (user_id) REFERENCES users`)
	r.Configure(settings + "[tables.users]\nhome = \"s0\"\n")
}

// One group has left old copies, and another is held.
func groupsAndAHomeTable(r *rig) {
	r.released("move 7 9 --to s1")
	held := r.startReleased("move 42 43 --to s1 --hold")
	r.awaitReady("43", "s1")
	held.Kill()
	r.upgrade()

	r.DB("s0").Exec(`UPDATE users SET name = 'anne' WHERE id = 1; DELETE FROM users WHERE id = 2; INSERT INTO users VALUES (3, 'cy')`)
	r.Must("cutover", "42")
	r.Must("rollback", "9")
	r.Move("9", "s1")
	r.Must("recover")
	r.DB("s1").Await("the home's changes", `SELECT string_agg(name, ' ' ORDER BY id) = 'anne cy' FROM users`)

	// The current program must also know the release's subscription well enough to remove it.
	r.Must("cleanup", "--all", "--now")
	r.Configure(settings + "[tables.users]\nshared = true\n")
	r.Must("init")
}

func divideByRange(r *rig) { r.Configure(settings + byRange) }

// The move back of a part cuts the old copy that the release has recorded.
func ranges(r *rig) {
	r.released("move ..10 --to s1")
	r.killAt(chunkCopied, "move 10.. --to s1 --copy-workers 1")
	r.upgrade()
	r.Must("rollback", "8..10")
	r.Must("move", "8..10", "--to", "s1")
	r.Must("move", "10..", "--to", "s1")
}
