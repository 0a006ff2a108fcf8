// Package dump tests dump and top through the binary. psql loads each dump, and the rows are compared.
package dump

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// staging is a database that is no shard, and whose tables belong to an ordinary role.
type staging struct {
	*pgtest.DB
	t *testing.T
}

func newStaging(t *testing.T, tables string) staging {
	t.Helper()
	db := pgtest.NewDB(t)
	db.Exec("CREATE ROLE loader; GRANT ALL ON SCHEMA public TO loader; GRANT CREATE ON DATABASE app TO loader; SET ROLE loader;" + tables)
	return staging{db, t}
}

// psql runs a script as the tables' owner, in a session whose settings are all unlike the dump's.
func (s staging) psql(script string, flags ...string) (string, error) {
	s.t.Helper()
	installed, err := localpg.Find(s.t.Context(), os.Getenv("PGBIN"))
	if err != nil {
		s.t.Fatal(err)
	}
	cmd := exec.CommandContext(s.t.Context(), installed.Program("psql"), append(flags, "-X", "-f", "-", s.URL)...)
	cmd.Dir, cmd.Stdin = s.t.TempDir(), strings.NewReader(script)
	cmd.Env = append(localpg.Environ(), "PGCLIENTENCODING=SJIS", "PGOPTIONS=-c role=loader -c standard_conforming_strings=off -c search_path=nowhere "+
		"-c DateStyle=German,DMY -c IntervalStyle=sql_standard -c TimeZone=Asia/Tokyo -c array_nulls=off -c xmloption=document")
	out, err := cmd.CombinedOutput()
	if made, _ := os.ReadDir(cmd.Dir); len(made) > 0 {
		s.t.Errorf("psql has run a command that made %s", made[0].Name())
	}
	return string(out), err
}

func (s staging) load(script string) string {
	s.t.Helper()
	out, err := s.psql(script)
	if err != nil {
		s.t.Fatalf("psql: %v\n%s", err, out)
	}
	return out
}

// wantRows requires that each table holds exactly the source's rows that meet its condition, and that there are some.
func (s staging) wantRows(source *pgtest.DB, conditions map[string]string) {
	s.t.Helper()
	for table, condition := range conditions {
		query := "SELECT t::text FROM " + table + " t WHERE "
		want, got := slices.Sorted(slices.Values(source.Query(query+condition))), slices.Sorted(slices.Values(s.Query(query+"true")))
		if len(want) == 0 || !slices.Equal(got, want) {
			s.t.Errorf("%s has %d rows, %.20q; want %d, %.20q", table, len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
		}
	}
}

func newCluster(t *testing.T, options pgtest.Options, tables, rows string) *pgtest.Cluster {
	t.Helper()
	if options.Shards == nil {
		options.Shards = []string{"s0"}
	}
	c := pgtest.New(t, options)
	c.ExecAll(tables)
	c.DB("s0").Exec(rows)
	c.Init()
	return c
}

const plainTables = `
	CREATE TABLE a (bucket int, id int, body text, PRIMARY KEY (bucket, id));
	CREATE TABLE b (bucket int, id int, body text, PRIMARY KEY (bucket, id))`

// plainRows gives buckets 1, 2 and 3 as many hundreds of rows in each table.
const plainRows = `
	INSERT INTO a SELECT bucket, n, md5(n::text) FROM generate_series(1, 3) bucket, generate_series(1, 100 * bucket) n;
	INSERT INTO b TABLE a`

var twoShards = pgtest.Options{Shards: []string{"s0", "s1"}}
