//go:build web

package serve

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// lists checks the buckets in the dialog of a button.
func (p *page) lists(want ...string) {
	p.t.Helper()
	p.see("dialog", "and no other")
	got := eval[[]string](p, `[...document.querySelectorAll("dialog tbody tr")].map((row) => row.cells[0].innerText.trim())`)
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		p.t.Errorf("the dialog lists %q, want %q", got, want)
	}
}

func TestPageShowsAStoppedGroupAndItsWayOn(t *testing.T) {
	t.Parallel()
	c := threeBuckets(t)
	s := serve(t, c, pgtest.HoldAt(hook.Planned))
	c.Must("move", "42", "7", "1", "--to", "s1", "--detach")
	s.Await(hook.Planned)
	c.DB("s1").Exec(`ALTER TABLE items ADD CONSTRAINT no_room CHECK (bucket = 9) NOT VALID`)
	s.Release(hook.Planned)
	p := browse(t, s.url+"#token="+token)
	p.see(".move .tally", "3 stopped, to be cut over")
	p.see(".move .note.bad", "no_room")
	p.see(".move .note.bad", "then press “Try again”, or: “Cancel”")
	p.await("!" + shown(".move", "held") + " && !" + shown(".move", "takes it over") + " && !" + shown(".move button", "Cut over"))
	p.photograph("stopped")

	// One member can be cancelled, which starts no other. It cannot be tried again by itself.
	p.enter("#find input", "7")
	p.see("dialog .member", "one of 3 in group")
	p.await("!" + shown("dialog button", "Try again"))
	p.photograph("member")
	p.click("dialog button", "Cancel")
	p.lists("7")
	p.submit("Cancel")
	p.see(".move .tally", "1 cancelled")
	p.see(".move .tally", "2 stopped, to be cut over")

	c.DB("s1").Exec(`ALTER TABLE items DROP CONSTRAINT no_room`)
	p.click(".move button", "Try again (2)")
	p.lists("42", "1")
	p.see("dialog", "2 buckets will be cut over")
	p.click("dialog label", "Hold at ready")
	p.photograph("retry")
	p.submit("Try again")
	p.see(".move .tally", "2 ready, held")
	p.see(".move .facts", "rows compared\n2,000")
	p.photograph("group")

	p.click(".move button", "Buckets")
	p.see("dialog", "the goal is cancel")
	p.photograph("members")
	p.leave("Close")
	p.click(".move button", "Cancel (2)")
	p.lists("42", "1")
	p.submit("Cancel")
	p.see("#ended", "3 cancelled")
	c.AssertNoLeftovers()
}

func TestPageNamesAMemberThatIsLeftBehind(t *testing.T) {
	t.Parallel()
	c := threeBuckets(t)
	c.ExecAll(`CREATE TABLE tags (id integer PRIMARY KEY, bucket integer); CREATE INDEX ON tags (bucket)`)
	c.DB("s0").Exec(`INSERT INTO tags VALUES (1, 7)`)
	s := serve(t, c, pgtest.HoldAt(hook.Planned))
	c.Must("move", "42", "7", "1", "--to", "s1", "--detach", "--hold")
	s.Await(hook.Planned)
	c.DB("s1").Exec(`BEGIN; SELECT bucketshift.enter('9'); INSERT INTO tags VALUES (1, 9); COMMIT`)
	s.Release(hook.Planned)
	p := browse(t, s.url+"#token="+token)
	p.see(".move .tally", "2 ready, held")
	p.see(".move .note.bad", "Left behind: 7.")
	p.photograph("left-behind")
	p.click(".move button", "Cut over (2)")
	p.lists("42", "1")
	p.submit("Cut over")
	p.see("#ended", "2 moved; old copy kept")
	p.see("#ended .note.bad", "Left behind: 7.")
	p.see("#ended .note.bad", "press “Move again”")
	p.photograph("left-behind-ended")

	c.DB("s1").Exec(`DELETE FROM tags`)
	p.click("#ended button", "Move again (1)")
	p.lists("7")
	p.submit("Move again")
	p.see("#ended", "Bucket 7")
	p.await(`!document.querySelector("#ended .note.bad")`)
	p.click("#ended button", "Clean up (2)")
	p.lists("42", "1")
	p.click("dialog label", "Do not wait")
	p.submit("Clean up")
	p.see(".shard", "1 old copy")
	p.click("#ended button", "Roll back (2)")
	p.lists("42", "1")
	p.submit("Roll back")
	p.see("#ended", "s1 → s0: 2 moved")
	if left := c.DB("s0").Query(`SELECT bucket FROM bucketshift.guard WHERE state = 'ACTIVE' ORDER BY 1`); !slices.Equal(left, []string{"1", "42"}) {
		t.Errorf("s0 owns %q", left)
	}
}

func TestPageFollowsTheConfiguration(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	p := browse(t, s.url+"#token="+token)
	p.see("#summary", "2 shards")
	c.Configure(settings + "[placement.s1]\nclosd = true")
	p.see("#notices .bad", "has not taken it up")
	p.click("main button", "Plan a rebalance")
	p.see("dialog", "closd")
	p.photograph("outdated")
	p.leave("Close")
	c.Configure(settings + "[placement.s1]\nclosed = true")
	p.see(".shard:nth-child(2) .tag", "closed")
	p.await(`!document.querySelector("#notices .bad")`)

	// A shard that is removed loses its card, and no bucket can go back to it.
	c.Move("9", "s0")
	p.see("#ended button", "Roll back")
	must(t, os.WriteFile(c.ConfigPath, []byte("bucket_column = \"bucket\"\n[shards]\ns0 = "+quote(c.DB("s0").URL)), 0o600))
	p.await(`document.querySelectorAll(".shard").length == 1 && !` + shown("#ended button", "Roll back"))
}

func TestPagePausesTheCopyOfARebalance(t *testing.T) {
	t.Parallel()
	c := twoShards(t, `max_copy_rate = "4kB"`)
	s := serve(t, c)
	s.ask("drain", `{"shard": "s1"}`)
	p := browse(t, s.url+"#token="+token)
	s.await("9", "copying", func(m move) bool { return m.RowsCopied > 0 })
	p.confirm("Pause the rebalance")
	p.see(".move .note", "the move is paused")
	// Without a limit the rest would take milliseconds, and the driver reports about once a second.
	s.ask("tune", `{"bucket": "9", "max_copy_rate": "0"}`)
	beats := map[string]bool{}
	paused := s.await("9", "reported several times", func(m move) bool {
		beats[string(m.Driver)] = true
		return len(beats) > 4
	})
	if paused.Phase != "copying" || paused.RowsCopied >= pgtest.SeedRows {
		t.Errorf("the paused move has gone on: %+v", paused)
	}
	p.confirm("Resume the rebalance")
	s.awaitPhase("9", "moved")
}

// The moves are more than a request's body could list. PLAN_MOVES sets another number.
func TestPageRunsALargePlan(t *testing.T) {
	t.Parallel()
	moves, err := strconv.Atoi(cmp.Or(os.Getenv("PLAN_MOVES"), "3000"))
	must(t, err)
	long := strings.Repeat("a-very-long-name-", 3)
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", long + "1", long + "2"}, Config: settings})
	c.ExecAll(`CREATE TABLE notes (bucket text PRIMARY KEY)`)
	c.DB("s0").Exec(`INSERT INTO notes SELECT repeat('tenant', least(100, 300000 / $1::int)) || n FROM generate_series(1, $1::int) n`, moves)
	c.Must("init")
	s := serve(t, c, pgtest.HoldAt(hook.Copied))
	p := browse(t, s.url+"#token="+token)
	began := time.Now()
	p.click(".shard:first-child button", "Drain")
	p.see("dialog", "1 to 100 of")
	t.Logf("the plan is shown after %s", time.Since(began))
	p.photograph("large-plan")
	p.await(`[...document.querySelectorAll("html, dialog .body, .table")].every((e) => e.scrollWidth <= e.clientWidth)`)
	began = time.Now()
	p.submit("Drain")
	p.see("#rebalance", "running")
	t.Logf("the run is shown after %s", time.Since(began))
	if steps := c.DB("catalog").Int(`SELECT count(*) FROM bucketshift.step`); steps != int64(moves) {
		t.Errorf("the run has %d steps, want %d", steps, moves)
	}
	p.see(".move", "tenant")
	p.photograph("large-run")
	p.await(`[...document.querySelectorAll("html, .table")].every((e) => e.scrollWidth <= e.clientWidth)`)

	// However much the check has to say, Hold stays in view with Move.
	p.click(".shard:first-child button", "Buckets")
	p.click("dialog td button", "tenant")
	p.see("dialog label", "Hold at ready")
	eval[bool](p, `document.querySelector("dialog .findings").style.height = "2000px"; true`)
	p.await(`[...document.querySelectorAll("dialog [name=hold], dialog [type=submit]")].every((e) => {
		const { x, y } = e.getBoundingClientRect();
		return document.elementFromPoint(x + 5, y + 5) === e;
	})`)
	p.photograph("long-name")
	p.leave("Back")
	s.Release(hook.Copied)
	p.confirm("Cancel the rest")
	p.see("#rebalance .tag", "cancelled")
}
