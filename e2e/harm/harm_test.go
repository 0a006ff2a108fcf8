// Package harm tests that a move loses nothing, and does nothing to an application, standby or job that knows nothing of it.
package harm

import (
	"sync"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	bucket    = "42"
	firstItem = 42_000_000_001
	// Goes before a write to make it a guarded one.
	enter = "SELECT bucketshift.enter('42'); "

	// A copy has several steps, and no pause ends by itself, however busy the machine is.
	settings = "chunk_rows = 200\nmax_pause = \"60s\"\n"
)

// twoShards has the tables of package workload, with bucket 42 on s0.
func twoShards(t *testing.T, config string, changes ...func(*pgtest.Options)) *pgtest.Cluster {
	t.Helper()
	options := pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings + config}
	for _, change := range changes {
		change(&options)
	}
	return pgtest.ShardsWith(t, options)
}

func ownCatalog(o *pgtest.Options) { o.Catalog = true }

// withTables has the given tables on both shards, and the given rows on s0.
func withTables(t *testing.T, config, tables, rows string) *pgtest.Cluster {
	t.Helper()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings + config})
	c.ExecAll(tables)
	c.DB("s0").Exec(rows)
	c.Init()
	return c
}

// sides are the shards of a move from s0 to s1.
var sides = map[string]string{"source": "s0", "target": "s1"}

func gently(o *workload.Options) { o.Think = 25 * time.Millisecond }

// ledgerOf takes the bucket's rows on its owner for what the writers were told.
func ledgerOf(c *pgtest.Cluster, owner string) *workload.Ledger {
	return &workload.Ledger{Rows: c.Rows(owner, bucket)}
}

// repeat runs an action again and again beside the test, until stop. Its first error fails the test.
func repeat(t *testing.T, what string, every time.Duration, action func() error) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			if err := action(); err != nil {
				t.Errorf("%s: %v", what, err)
				return
			}
			select {
			case <-stopped:
				return
			case <-time.After(every):
			}
		}
	})
	stop = sync.OnceFunc(func() { close(stopped); running.Wait() })
	t.Cleanup(stop)
	return stop
}

var must = pgtest.NoError
