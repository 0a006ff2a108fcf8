// Package replicas tests moves among standbys that take reads, and among consumers of the shards' changes.
package replicas

import (
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	bucket = "42"
	// A copy has several steps, and no pause ends by itself, however busy the machine is.
	settings = "chunk_rows = 200\nmax_pause = \"60s\"\n"
)

var shards = []string{"s0", "s1"}

func twoShards(t *testing.T) *pgtest.Cluster {
	t.Helper()
	return pgtest.ShardsWith(t, pgtest.Options{Shards: shards, Config: settings})
}

func gently(o *workload.Options) { o.Think = 25 * time.Millisecond }
