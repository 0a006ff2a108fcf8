//go:build web

package serve

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestPageDrawsTheKeysAndSplitsAndMergesThem(t *testing.T) {
	t.Parallel()
	c := pgtest.Keyed(t, keyspace.ByRange, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "[auto]\nsplit_above = \"40kB\"\nevery = \"1h\""})
	c.Must("move", "800000..", "--to", "s1")
	p := browse(t, serve(t, c).url+"/#token="+token)
	p.see("#auto", "..800000 on s0 into")
	p.see("#summary", "3 buckets")
	colors := eval[[]string](p, `[2, strip.width / 2, strip.width - 6].map((x) => strip.getContext("2d").getImageData(x, 40, 1, 1).data.join())`)
	if colors[0] == colors[2] {
		t.Errorf("the lowest and the highest keys have one colour: %q", colors)
	}

	at := eval[struct{ Right, Y float64 }](p, `strip.getBoundingClientRect().toJSON()`)
	must(t, chromedp.Do(p.ctx, chromedp.MouseClickXY(at.Right-10, at.Y+10)))
	p.see("dialog", "Bucket 800000..")
	p.click("dialog button", "Split")
	p.enter("dialog input[name=at]", "5")
	p.see("dialog", "5 is outside bucket 800000..")
	p.enter("dialog input[name=at]", "900000")
	p.see("#summary", "4 buckets")
	p.see("#keys", "width shows size")
	p.photograph("strip")

	p.enter("#find input", "950000")
	p.see("dialog", "Bucket 900000..")
	p.photograph("interval")
	p.click("dialog button", "Merge with 800000..900000")
	p.click("dialog button[type=submit]", "Merge")
	p.see("#summary", "3 buckets")
	if route := c.Status().Routes[2]; route.Bucket != "800000.." || route.Shard != "s1" {
		t.Errorf("the last route is %+v", route)
	}
}

func TestPageHasNoKeysToDrawForWholeTables(t *testing.T) {
	t.Parallel()
	c := pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: "schema", Config: settings})
	p := browse(t, serve(t, c).url+"/#token="+token)
	p.see(".shard", "2 buckets · ")
	p.enter("#find input", "42")
	p.see("dialog", "Bucket 42")
	if eval[bool](p, `!!document.querySelector("#keys") || !!`+shown("dialog button", "Split")) {
		t.Error("the page takes schemas for intervals")
	}
	p.click("dialog button[type=submit]", "Move")
	p.see("#ended", "s0 → s1")
}
