package verify_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/verify"
)

// The seed is fixed unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	pgtest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// verifierOf compares bucket 1, over one connection to each side.
func verifierOf(t *testing.T, source, target *pgtest.DB) (verify.Verifier, verify.Sides) {
	path := filepath.Join(t.TempDir(), "bucketshift.toml")
	must(0, os.WriteFile(path, []byte("bucket_column = 'bucket'\nshards = { s0 = '"+source.URL+"', s1 = '"+target.URL+"' }"), 0o600))
	cfg := must(config.Load(path))
	connect := func(server config.Server) *pgxpool.Pool {
		pool := must(pg.Pool(server, pg.Use{}, 1))
		t.Cleanup(pool.Close)
		return pool
	}
	sides := verify.Sides{Source: connect(cfg.Shards[0]), Target: connect(cfg.Shards[1])}
	layout := must(schema.Discover(t.Context(), sides.Source, cfg.Tables))
	return verify.Verifier{Scope: tenancy.Of(keyspace.Values(keyspace.Integer), "1"), Layout: layout}, sides
}

// Each way to compare a range must name the same keys, whether or not the recent rows explain the difference.
func TestEveryWayToCompareFindsTheSameKeys(t *testing.T) {
	t.Parallel()
	const rows = 12_000
	for name, test := range map[string]struct{ old, recent, target, want string }{
		"equal":                     {},
		"applied":                   {recent: "UPDATE items SET n = 1 WHERE id = 5", target: "UPDATE items SET n = 1 WHERE id = 5"},
		"an update is late":         {recent: "UPDATE items SET n = 1 WHERE id = 5", want: "items 1,5"},
		"an insert is late":         {recent: "INSERT INTO items VALUES (1, 0)", want: "items 1,0"},
		"a delete is late":          {recent: "DELETE FROM items WHERE id = 5", want: "items 1,5"},
		"an old update was lost":    {old: "UPDATE items SET n = 1 WHERE id = 9", want: "items 1,9"},
		"lost, beside a late one":   {old: "UPDATE items SET n = 1 WHERE id = 9", recent: "UPDATE items SET n = 1 WHERE id = 5", want: "items 1,5; items 1,9"},
		"an extra row, and a late":  {recent: "INSERT INTO items VALUES (1, 0)", target: "INSERT INTO items VALUES (1, -1)", want: "items 1,-1; items 1,0"},
		"a neighbour's row is late": {recent: "INSERT INTO items VALUES (2, 0)"},
		"in two tables":             {old: "UPDATE items SET n = 1 WHERE id = 9; UPDATE flags SET n = 1", want: "flags t,a ,1; items 1,9"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, target := pgtest.NewDB(t), pgtest.NewDB(t)
			for _, db := range []*pgtest.DB{source, target} {
				db.Exec(`
					CREATE TABLE items (bucket int, id int, n int, PRIMARY KEY (bucket, id));
					CREATE TABLE flags (yes boolean, code char(2), bucket int, n int, PRIMARY KEY (yes, code, bucket));
					INSERT INTO items SELECT 1, generate_series(1, ` + strconv.Itoa(rows) + `); INSERT INTO flags VALUES (true, 'a', 1)`)
			}
			source.Exec(test.old)
			since := uint32(must(strconv.ParseUint(source.Value("SELECT pg_current_xact_id()"), 10, 32)))
			source.Exec(test.recent)
			target.Exec(test.target)

			v, sides := verifierOf(t, source, target)
			for way, expected := range map[string]verify.Expected{"one sum": {}, "recent rows": {Since: since}, "bins": {Since: since, Deletes: true}} {
				var ranges []verify.Expected
				for _, r := range schema.Whole(v.Layout.Moving) {
					expected.Range, expected.Rows = r, rows
					ranges = append(ranges, expected)
				}
				var got []string
				results := must(v.Compare(t.Context(), sides, ranges, func(table *schema.Table, keys []change.Key) error {
					for _, key := range keys {
						got = append(got, table.Name.Object+" "+strings.Join(key.Parts(), ","))
					}
					return nil
				}))
				slices.Sort(got)
				equal := !slices.ContainsFunc(results, func(r verify.Compared) bool { return !r.Equal })
				if found := strings.Join(slices.Compact(got), "; "); found != test.want || equal != (test.want == "") {
					t.Errorf("%s: found %q and equal is %t, want %q", way, found, equal, test.want)
				}
			}
		})
	}
}

func TestTheTargetOutwaitsASlowSource(t *testing.T) {
	t.Parallel()
	source, target := pgtest.NewDB(t), pgtest.NewDB(t)
	for _, db := range []*pgtest.DB{source, target} {
		db.Exec("CREATE TABLE items (bucket int, id int, PRIMARY KEY (bucket, id)); INSERT INTO items SELECT 1, generate_series(1, 12000)")
	}
	v, sides := verifierOf(t, source, target)
	must(sides.Target.Exec(t.Context(), "SET idle_in_transaction_session_timeout = '4s'"))
	since := uint32(must(strconv.ParseUint(source.Value("SELECT pg_current_xact_id()"), 10, 32)))
	blocker := source.Connect()
	must(blocker.Exec(t.Context(), "BEGIN; LOCK items"))

	compared := make(chan error, 1)
	go func() {
		ranges := []verify.Expected{{Range: schema.Whole(v.Layout.Moving)[0], Rows: 12000, Since: since}}
		_, err := v.Compare(t.Context(), sides, ranges, func(*schema.Table, []change.Key) error { return nil })
		compared <- err
	}()
	source.Await("the reading to have waited", `SELECT EXISTS (SELECT FROM pg_stat_activity
		WHERE datname = current_database() AND wait_event_type = 'Lock' AND clock_timestamp() - query_start > '5s')`)
	must(blocker.Exec(t.Context(), "COMMIT"))
	if err := <-compared; err != nil {
		t.Error(err)
	}
}
