package preflight

import (
	"slices"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

func TestMergedFindingsKeepEveryControl(t *testing.T) {
	var c checker
	for _, at := range []struct {
		shard, table string
		option       refusal.Option
	}{{"s0", "a", refusal.Force}, {"s0", "b", refusal.Now}, {"s0", "b", refusal.Now}, {"s1", "a", refusal.Send}, {"s1", "b", refusal.Timeout}} {
		c.add(Error, at.shard, found("%s is wrong", schema.Name{Schema: "app", Object: at.table}).Then("add %s", refusal.Flag(at.option)))
	}
	report, err := c.report()
	merged := report.AcrossShards()
	if err != nil || len(merged) != 1 {
		t.Fatalf("the findings are %+v, with the error %v", merged, err)
	}
	f := merged[0]
	if f.Shard != "s0, s1" || f.Problem != "app.a is wrong; the same goes for app.b" {
		t.Errorf("on %s: %s", f.Shard, f.Problem)
	}
	if want := "-- on s0\nadd --force\nadd --now\n-- on s1\nadd --send\nadd --timeout"; f.Remedy != want || f.Advice().String() != want {
		t.Errorf("the remedy is %q, and its parts give %q", f.Remedy, f.Advice())
	}
	controls := seq.Filter(f.Advice(), func(part refusal.Part) bool { return part.Option != "" })
	if !slices.Equal(controls, seq.Map([]refusal.Option{refusal.Force, refusal.Now, refusal.Send, refusal.Timeout}, refusal.Flag)) {
		t.Errorf("the controls are %v", controls)
	}
}
