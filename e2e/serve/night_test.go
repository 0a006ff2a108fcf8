//go:build web

package serve

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// fitsAPhone looks at the page 390 px wide: no button may lie off the screen, and no name that would fit may be broken.
func (p *page) fitsAPhone(name string) {
	p.t.Helper()
	must(p.t, chromedp.Do(p.ctx, chromedp.EmulateViewport(390, 800)))
	p.await(`innerWidth == 390`)
	p.photograph(name + "-390")
	faults := eval[[]string](p, `[...document.querySelectorAll("button, input, select, bdi")].filter((e) => e.checkVisibility() &&
		(e.getBoundingClientRect().right > 390 || e.matches("bdi") && /^\w{1,20}$/.test(e.textContent) && e.getClientRects().length > 1)).map((e) => e.outerHTML)`)
	if len(faults) > 0 {
		p.t.Errorf("at 390 px these are off the screen, or broken: %.1000q", faults)
	}
	must(p.t, chromedp.Do(p.ctx, chromedp.EmulateViewport(1280, 800)))
}

func (p *page) submit(label string) {
	p.t.Helper()
	p.click("dialog button[type=submit]", label)
}

func (p *page) leave(label string) {
	p.t.Helper()
	p.click("dialog button", label)
	p.await(`!document.querySelector("dialog")`)
}

func TestPageAtNight(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	c.ExecAll(`CREATE TABLE tags (id integer PRIMARY KEY, bucket integer)`) // without an index, for check to warn of
	const oddToken = "100%-a-token-for-the-night"
	s := serve(t, c, pgtest.Env("BUCKETSHIFT_TOKEN="+oddToken))
	s.token = oddToken
	p := browse(t, s.url+"/#token="+oddToken)
	p.see("#summary", "3 buckets")

	// Part of a name finds the bucket, and its dialog has the warnings of check.
	p.enter("#find input", "4")
	p.click("dialog button", "42")
	p.see("dialog .findings", "tags")
	p.click("dialog label", "Hold at ready")
	p.click("dialog label", "Keep the old copy")
	p.fitsAPhone("check")
	p.submit("Move")
	p.see(".move [aria-current]", "ready")

	// A dialog does not act on the move that has taken the place of its own.
	p.click("main button", "Cancel")
	p.see("dialog", "this bucket, and no other")
	s.ask("cutover", `{"bucket": "42"}`)
	s.await("42", "on its way back", func(m move) bool { return m.Rollback && m.Phase == "ready" })
	p.submit("Cancel")
	p.see("dialog .note.bad", "CHANGED")
	p.see("dialog", "touches no bucket now")
	p.photograph("changed")
	p.leave("Back")
	if back := c.Status().Move("42"); back.Phase != "ready" {
		t.Fatalf("the way back is %s", back.Phase)
	}
	p.confirm("Close the way back")
	p.see("#ended", "way back closed; stays on s1")

	// A cleanup gives up each safeguard only when it is told to.
	p.click("#ended button", "Verify")
	p.submit("Verify")
	p.see("dialog", "No key differs")
	p.leave("Close")
	c.DB("s0").Exec(`UPDATE items SET val = val + 1 WHERE item_id = $1`, firstItem)
	p.click("#ended button", "Clean up")
	p.submit("Clean up")
	p.see("dialog .note.bad", "add “Do not wait for keep_source”")
	p.await("!" + shown("button", "Delete anyway"))
	p.click("dialog label", "Do not wait")
	p.submit("Clean up")
	p.see("dialog .note.bad", "may hold a write")
	p.leave("Back")
	p.click("#ended button", "Delete anyway")
	p.see("dialog td", "cleanup refused")
	p.photograph("cleanup")
	p.fitsAPhone("cleanup")
	p.submit("Delete anyway")
	p.await(`!document.querySelector("dialog")`)
	if left := c.DB("s0").Int(`SELECT count(*) FROM items WHERE bucket = 42`); left > 0 {
		t.Errorf("the old copy has %d rows left", left)
	}

	// A drain, up to the shard's last old copy.
	p.click(".shard:nth-child(2) button", "Drain")
	p.see("dialog", "2 moves")
	p.fitsAPhone("drain")
	p.submit("Drain")
	p.see("#rebalance", "2 of 2 buckets moved")
	p.click("#rebalance button", "Is it safe")
	p.see("dialog", "it keeps old copies (2)")
	p.leave("Close")
	p.see(".shard:nth-child(2)", "2 old copies")
	p.fitsAPhone("drained")
	p.click(".shard:nth-child(2) button", "Clean up")
	p.click("dialog label", "Do not wait")
	p.submit("Clean up")
	p.await(`!document.querySelector("dialog")`)
	p.click("#rebalance button", "Is it safe")
	p.see("dialog", "s1 is safe to remove")
	p.leave("Close")

	// A wait has its remedy.
	long := c.DB("s0").Session(`BEGIN; SELECT bucketshift.enter('7')`)
	s.ask("move", `{"bucket": "7", "to": "s1", "hold": true}`)
	p.see(".move .note", "pg_terminate_backend")
	p.photograph("waiting")
	long.Exec("ROLLBACK")
	p.see(".move [aria-current]", "ready")

	// What is down stays in view.
	c.DB("s1").Stop()
	p.see(".shard.down", "s1")
	p.see("#link", "s1 down")
	p.see("#notices .bad", "s1")
	p.photograph("down")
	p.fitsAPhone("down")
	p.await(`(scrollTo(0, 1e6), scrollY > 0 && notices.getBoundingClientRect().top > 0)`)
	s.get("/api/sizes?fresh") // it fails, unless the last measurement is recent
	c.DB("s1").Restart()
	p.see("#link", "live")
	p.click("main button", "Measure")
	p.await(`!document.querySelector("#notices .bad, main button:disabled")`)

	p.click("main button", "Cancel")
	p.see("dialog", "this bucket, and no other")
	s.Kill()
	p.submit("Cancel")
	p.see("dialog .note.bad", "not known whether this was done")
}

// downloadsThePlan has the command read what the open dialog saves.
func (p *page) downloadsThePlan(c *pgtest.Cluster) {
	p.t.Helper()
	eval[bool](p, `URL.createObjectURL = (blob) => (blob.text().then((text) => (window.saved = text)), "#"); HTMLAnchorElement.prototype.click = () => {}; true`)
	p.click("dialog button", "Download")
	p.await(`window.saved`)
	path := filepath.Join(p.t.TempDir(), "plan.txt")
	must(p.t, os.WriteFile(path, []byte(eval[string](p, `saved`)), 0o600))
	first := eval[string](p, `[...document.querySelectorAll("dialog tr")].find((row) => row.innerText.includes("canary")).cells[0].innerText.trim()`)
	c.Run("rebalance", "--plan", path).Expect(refusal.Refused, "nothing was moved", first)
}
