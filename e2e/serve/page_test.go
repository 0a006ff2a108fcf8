//go:build web

package serve

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// page is a browser with one tab. An uncaught error or a breach of the page's policy fails the test.
type page struct {
	t   *testing.T
	ctx context.Context
}

func browse(t *testing.T, url string) *page {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(pgtest.Patience))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	p := &page{t, ctx}
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800), chromedp.Navigate(url)))
	eval[bool](p, `window.faults = [];
		for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) addEventListener(kind, (e) => faults.push(String(e.message ?? e.reason ?? e.violatedDirective)));
		true`)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(eval[string](p, `document.body.innerText`))
		}
		foreign := `performance.getEntriesByType("resource").map((r) => r.name).filter((url) => !url.startsWith(location.origin + "/"))`
		if faults := eval[[]string](p, `faults.concat(`+foreign+`)`); len(faults) > 0 {
			t.Errorf("the page has failed, or loaded from elsewhere: %q", faults)
		}
	})
	return p
}

func eval[T any](p *page, script string) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, pgtest.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](script))
	must(p.t, err)
	return value
}

func (p *page) await(condition string) {
	p.t.Helper()
	pgtest.Eventually(p.t, condition, func() bool { return eval[bool](p, "!!("+condition+")") })
}

// shown is the script for the last visible element that matches the selector and has the text.
func shown(selector, text string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].findLast((e) => e.checkVisibility() && e.innerText.includes(%s))`, quote(selector), quote(text))
}

func (p *page) see(selector, text string) {
	p.t.Helper()
	p.await(shown(selector, text))
}

func (p *page) click(selector, text string) {
	p.t.Helper()
	p.await(`((e) => e && !e.disabled && (e.click(), true))(` + shown(selector, text) + `)`)
}

// confirm presses a button, and then the one of the same name in its dialog.
func (p *page) confirm(label string) {
	p.t.Helper()
	p.click("main button", label)
	p.click("dialog button[type=submit]", label)
	p.await(`!document.querySelector("dialog")`)
}

// enter types into a field, and presses Enter.
func (p *page) enter(selector, text string) {
	p.t.Helper()
	// Enter does nothing while a dialog's button waits for the list of what it will touch.
	p.await(`((e) => e && !e.form?.querySelector("[type=submit]:disabled") && (e.focus(), e.select(), true))(` + shown(selector, "") + `)`)
	must(p.t, chromedp.Do(p.ctx, chromedp.KeyEvent(text+"\r")))
}

func (p *page) photograph(name string) {
	p.t.Helper()
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		must(p.t, err)
		must(p.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600))
	}
}

func TestPageCarriesAMoveThrough(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	p := browse(t, s.url)
	p.see(".shard", "2 buckets · ")
	p.see("#idle", "No move is live")

	// Bucket 9 is all that s1 has, so its tile is at the left.
	at := eval[struct{ X, Y float64 }](p, `document.querySelectorAll(".shard canvas")[1].getBoundingClientRect().toJSON()`)
	must(t, chromedp.Do(p.ctx, chromedp.MouseClickXY(at.X+20, at.Y+20)))
	p.see("dialog", "Bucket 9")
	p.click("dialog button", "Back")

	p.enter("#find input", "42")
	p.click("dialog label", "Hold at ready")
	p.click("dialog button", "Estimate")
	p.see("dialog .estimate", "WAL on the target")
	p.photograph("bucket")
	p.click("dialog button[type=submit]", "Move")
	p.enter("dialog input[name=token]", "not-the-token")
	p.see("dialog", "not accepted")
	p.enter("dialog input[name=token]", token)
	p.see(".move [aria-current]", "ready")
	p.await(`document.querySelector(".move polyline").points.length > 1`)

	p.click("main button", "Cancel")
	p.click("dialog button", "Back")
	p.confirm("Pause")
	p.see(".move .note", "Waiting for resume")
	p.click("main button", "Tune")
	p.enter("dialog input[name=max_copy_rate]", "fast")
	p.see("dialog .note.bad", "correct “Bytes to copy a second”")
	p.photograph("tune")
	p.enter("dialog input[name=max_copy_rate]", "50MB")
	p.await(`!document.querySelector("dialog")`)
	p.confirm("Resume")

	c.DB("s1").Exec(`UPDATE items SET val = 1 WHERE item_id = $1`, firstItem)
	p.click("main button", "Verify")
	p.submit("Verify")
	p.see("dialog", "Keys that differ: 1")
	p.leave("Close")
	p.see(".move td", fmt.Sprint(firstItem))
	p.see(".move .note.bad", "“Repair” copies them again")
	p.confirm("Cut over")
	s.await("42", "refused", func(m move) bool { return m.Error != "" })
	p.see(".move .note.bad", "The last cutover was refused")
	p.photograph("differing")
	p.fitsAPhone("differing")
	p.click("main button", "Repair")
	p.submit("Repair")
	p.see("dialog", "No key differs")
	p.leave("Close")
	p.await(`!document.querySelector(".note.bad")`)

	writers := c.StartWriters("42")
	p.confirm("Cut over")
	p.see("#ended", eval[string](p, fmt.Sprintf(`(%v).toFixed(1) + " ms"`, s.awaitPhase("42", "moved").PauseMS)))
	p.see(".shard:nth-child(2)", "2 buckets")
	p.confirm("Roll back")
	p.see("#ended", "s1 → s0")
	p.await("!" + shown("#ended button", "Roll back"))
	c.AssertHolds("s0", "42", writers.Stop())

	s.Kill()
	p.see("#link", "out of date")
}

func TestPageOffersAnOverrideOnlyAfterItsRefusal(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	c.Must("move", "42", "--to", "s1")
	c.DB("s0").Exec(`SET session_replication_role = replica; UPDATE items SET val = val + 1 WHERE bucket = 42; RESET session_replication_role`)
	p := browse(t, s.url+"#token="+token)
	hidden := `document.querySelector("dialog td") && !document.querySelector("dialog .override")`

	p.click("#ended button", "Roll back")
	p.await(hidden)
	p.submit("Roll back")
	p.see("dialog .override", "Overwrite")
	p.leave("Back")

	p.click("#ended button", "Clean up")
	p.await(hidden)
	p.click("dialog label", "Do not wait")
	p.submit("Clean up")
	p.see("dialog .note.bad", "may hold a write")
	p.leave("Back")

	// The move has the refusal as its error now, so a button offers the override.
	p.see("#ended", "cleanup refused")
	p.see("#ended .note", "then press “Delete anyway”")
	p.confirm("Delete anyway")
	s.awaitPhase("42", "done")
}

func TestPageWithTenThousandBuckets(t *testing.T) {
	t.Parallel()
	c := manyBuckets(t)
	s := serve(t, c, pgtest.Flags("--listen", ":0"), pgtest.HoldAt(hook.Copied))
	for _, bucket := range hostile {
		s.ask("move", `{"to": "s1", "bucket": `+quote(bucket)+`}`)
	}
	p := browse(t, s.url)
	p.enter("dialog input[name=token]", token)
	p.see("#summary", "10,000 buckets")
	p.await(`!document.querySelector("dialog, #notices .bad")`)
	p.enter("#find input", "B39")
	p.see("dialog", "1 to 100 of 111")
	p.photograph("list")
	p.click("dialog button", "Next")
	p.see("dialog", "101 to 111 of 111")
	p.leave("Close")
	p.see(".shard", "4,000 buckets · ")
	for _, bucket := range hostile {
		p.see(".move h3", fmt.Sprintf("%.15s", strings.NewReplacer("\n", `\u{a}`, "\u202e", `\u{202e}`).Replace(bucket)))
	}
	p.enter("#find input", hostile[0])
	p.see("dialog", hostile[0])
	p.click("dialog button", "Close")
	p.photograph("many")
	if eval[bool](p, `!!(window.injected || document.querySelector("img"))`) {
		t.Error("a bucket's name has become HTML")
	}

	p.click("main button", "Plan a rebalance")
	p.click("dialog button", "Plan by count")
	p.see("dialog", "A plan by count")
	p.see("dialog .estimate", "disk on the target")
	p.photograph("plan")
	p.downloadsThePlan(c)
	p.enter("dialog input[type=search]", "no such bucket")
	p.see("dialog", "nothing fits")
	p.click("dialog button[type=submit]", "Run this plan")
	p.see("#rebalance", "running")
	p.see("#queue", "its turn")
	p.photograph("rebalance")
	if elements := eval[int](p, `document.querySelectorAll("*").length`); elements > 3000 {
		t.Errorf("the page has %d elements", elements)
	}
	p.confirm("Pause the rebalance")
	p.see("#rebalance .tag", "paused")
	p.see("#rebalance td", "not begun")
	p.fitsAPhone("rebalance")
	p.confirm("Cancel the rest")
	p.see("#rebalance .tag", "cancelled")
	p.see("#rebalance", "left where they were")
}

// Two owners at one epoch are what serve cannot settle by itself.
func TestPageShowsAnUnsettledBucketFirst(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	c.DB("s1").Exec("INSERT INTO bucketshift.guard (bucket, state, owner) VALUES ('42', 'ACTIVE', 's1')")
	s := serve(t, c)
	p := browse(t, s.url)
	p.see("#notices > .bad:first-child", "two shards accept writes for bucket 42")
	s.awaitMetric("unsettled_buckets", positive, "two_owners")
	s.get("/api/servers").expect(http.StatusOK, `"kind":"two_owners"`)
	s.post("/api/recover", `{"bucket": "42"}`).expect(http.StatusAccepted, `"obstacle":{`)
	p.see("#notices .bad", "press “Recover”")
	p.enter("#find input", "42")
	p.see("dialog .facts", "two owners")
	p.await("!" + shown("dialog", "ACTIVE"))
	p.click("dialog button", "Recover")
	p.see("dialog label", "Its owner shall be")
	eval[string](p, `document.querySelector("dialog [name=owner]").value = "s0"`)
	p.photograph("recover")
	p.fitsAPhone("recover")
	p.submit("Recover")
	p.enter("dialog input[name=token]", token)
	p.see("dialog", "Recovered")
	if state := c.DB("s1").Value(`SELECT state FROM bucketshift.guard WHERE bucket = '42'`); state == "ACTIVE" {
		t.Error("s1 still accepts the bucket's writes")
	}
	p.await(`!document.querySelector("#notices .bad")`)
	s.awaitMetric("unsettled_buckets", zero, "two_owners")
}
