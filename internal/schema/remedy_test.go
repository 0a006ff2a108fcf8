package schema_test

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestRemediesCanBePastedWhereNamesAreKeyWords(t *testing.T) {
	source, target := pgtest.NewDB(t), pgtest.NewDB(t)
	const table = `CREATE SCHEMA "default"; CREATE TABLE "default"."user" (id int PRIMARY KEY, tenant int);`
	source.Exec(table + source.Value(`SELECT 'ALTER TABLE "default"."user" ' || string_agg(format('ADD %I int', word), ', ') FROM pg_get_keywords()`))
	target.Exec(table)
	paired := func() *schema.Layout {
		var layouts [2]*schema.Layout
		for i, db := range []*pgtest.DB{source, target} {
			var err error
			if layouts[i], err = schema.Discover(t.Context(), db.Connect(), config.Tables{BucketColumns: []string{"tenant"}}); err != nil {
				t.Fatal(err)
			}
		}
		layouts[0].Pair(layouts[1], "s0", "s1")
		return layouts[0]
	}
	var script strings.Builder
	for _, problem := range paired().Problems {
		script.WriteString(strings.TrimPrefix(problem.Remedy, "on s1: "))
	}
	if want := `ALTER TABLE "default".user ADD COLUMN "order" integer;`; !strings.Contains(script.String(), want) {
		t.Fatalf("no remedy is %s", want)
	}
	target.Exec(script.String())
	if left := paired().Problems; len(left) > 0 {
		t.Errorf("after the remedies: %v", left[0])
	}
}
