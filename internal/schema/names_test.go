package schema

import (
	"strconv"
	"testing"

	"github.com/bucketshift/bucketshift/internal/config"
)

func TestFindTakesEverySpellingThatIsClear(t *testing.T) {
	named := func(schema, object string) *Table { return &Table{Name: Name{Schema: schema, Object: object}} }
	lower, upper, sales, greek := named("public", "orders"), named("public", "Orders"), named("sales", "Items"), named("public", "οδός")
	l := &Layout{names: indexNames([]*Table{lower, upper, sales, greek, named("a.b", "c"), named("a", "b.c")})}
	for written, want := range map[string]*Table{
		"orders": lower, "public.orders": lower, "Orders": upper, `"Orders"`: upper, `"public"."Orders"`: upper, "ORDERS": nil,
		"sales.items": sales, `sales."Items"`: sales, "Items": nil, "ΟΔΌΣ": greek, "a.b.c": nil, "": nil,
	} {
		if got := l.find(written); got != want {
			t.Errorf("%q finds %v, want %v", written, got, want)
		}
	}
}

func TestRulesCostNoMoreThanTheirNumber(t *testing.T) {
	allocations := func(n int) float64 {
		rules := map[string]config.Rule{}
		for i := range n {
			rules["t"+strconv.Itoa(i)] = config.Rule{Ignore: true}
		}
		return testing.AllocsPerRun(1, func() {
			l := &Layout{}
			for name := range rules {
				l.tables = append(l.tables, &Table{Name: Name{Schema: "public", Object: name}})
			}
			if l.classify(config.Tables{Rules: rules}); l.tables[n-1].Role != Ignored {
				t.Error("a rule has not reached its table")
			}
		})
	}
	if few, many := allocations(50), allocations(500); many > 15*few {
		t.Errorf("50 tables with rules take %v allocations, and 500 take %v", few, many)
	}
}
