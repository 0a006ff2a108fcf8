// Package group tests moves of many buckets at once.
package group

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// The tenants are enough for several waves. Each has five items, and bucket 7 stays.
const first, last, tenants = 1000, 1249, 250

// crowd is two shards with the tables of package workload, and the tenants on s0.
type crowd struct {
	*pgtest.Cluster
	t    *testing.T
	list string // a file of the tenants
}

func newCrowd(t *testing.T, config, sql string) *crowd {
	t.Helper()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: config})
	c.ExecAll(workload.Schema + sql)
	c.DB("s0").Exec(`INSERT INTO items SELECT b * 1000000000::bigint + n, b, 0, 1 FROM generate_series($1::int, $2::int) b, generate_series(1, 5) n`, first, last)
	c.Seed("s0", "7", 100)
	c.Must("init")
	return &crowd{c, t, file(t, strings.Join(names(first, last), "\n"))}
}

// No pause ends by itself, however busy the machine is.
const patient = "max_pause = \"60s\"\n"

func names(from, to int) (buckets []string) {
	for n := from; n <= to; n++ {
		buckets = append(buckets, strconv.Itoa(n))
	}
	return buckets
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tenants.txt")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (c *crowd) move(to string, flags ...string) []string {
	return append([]string{"move", "--buckets-from", c.list, "--to", to}, flags...)
}

func (c *crowd) hold(options ...pgtest.Option) *pgtest.Process {
	c.t.Helper()
	p := c.Start(c.move("s1", "--hold"), options...)
	c.AwaitPhase("1000", "ready")
	return p
}

// write starts writers of tenants in three waves, and of the neighbour. The function that it returns judges them by their ledgers.
func (c *crowd) write() (judge func(owner string)) {
	writers := map[string]*pgtest.Writers{}
	for _, bucket := range []string{"1001", "1120", "1240", "7"} {
		writers[bucket] = c.StartWriters(bucket, func(o *workload.Options) { o.Think = 30 * time.Millisecond })
	}
	return func(owner string) {
		c.t.Helper()
		for bucket, w := range writers {
			w.AwaitCommit()
			c.AssertHolds(map[bool]string{true: "s0", false: owner}[bucket == "7"], bucket, w.Stop())
		}
	}
}

// wantOwned checks the guards, the routes and the rows of the idle tenants: all are on owner, but for those named.
func (c *crowd) wantOwned(owner string, except ...string) {
	c.t.Helper()
	want := slices.DeleteFunc(names(first, last), func(bucket string) bool { return slices.Contains(except, bucket) })
	for _, sql := range []string{
		`SELECT bucket FROM bucketshift.guard WHERE state IN ('ACTIVE', 'MIGRATING') AND bucket <> '7' ORDER BY 1`,
		`SELECT bucket FROM items WHERE bucket <> 7 AND bucketshift.owns(bucket::text) GROUP BY 1 HAVING count(*) = 5 OR bucket IN (1001, 1120, 1240) ORDER BY 1`,
	} {
		if got := c.DB(owner).Query(sql); !slices.Equal(got, want) {
			c.t.Fatalf("%s gives %d buckets on %s, want %d: %v", sql, len(got), owner, len(want), got)
		}
	}
	c.want("catalog", fmt.Sprintf(`SELECT count(*) FROM bucketshift.route WHERE shard = '%s' AND bucket <> '7'`, owner), strconv.Itoa(len(want)))
}

func (c *crowd) want(db, sql, want string) {
	c.t.Helper()
	if got := strings.Join(c.DB(db).Query(sql), " "); got != want {
		c.t.Fatalf("got %q, want %q, on %s from: %s", got, want, db, sql)
	}
}

const tenantsWithRows = "SELECT DISTINCT bucket FROM items WHERE bucket <> 7 ORDER BY 1"

func movesOf(result pgtest.Result) map[string]pgtest.Move {
	var status pgtest.Status
	result.JSON(&status)
	moves := map[string]pgtest.Move{}
	for _, m := range status.Moves {
		moves[m.Bucket] = m
	}
	return moves
}

var must = pgtest.NoError
