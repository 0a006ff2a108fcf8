package pgtest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

// SeedRows is how many items Shards gives each bucket.
const SeedRows = 1000

// Shards returns a cluster after init, with the tables of package workload. The first shard holds
// the catalog and buckets 42 and 7; the second holds bucket 9.
func Shards(t testing.TB, names ...string) *Cluster {
	t.Helper()
	return ShardsWith(t, Options{Shards: names})
}

// ShardsWith is Shards with options. The configuration also gets version_column.
func ShardsWith(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t, options)
	c.preamble = "version_column = \"row_version\"\n"
	c.Configure(options.Config)
	if options.BucketBy == "" {
		c.ExecAll(workload.Schema)
	}
	c.AddBucket(options.Shards[0], "42", SeedRows)
	c.AddBucket(options.Shards[0], "7", SeedRows)
	if len(options.Shards) > 1 {
		c.AddBucket(options.Shards[1], "9", SeedRows)
	}
	c.Must("init")
	return c
}

// AddBucket is Seed for a new bucket. With Options.BucketBy it first makes the bucket's tables, in a schema of its name.
func (c *Cluster) AddBucket(shard, bucket string, items int) {
	c.t.Helper()
	if c.options.BucketBy != "" {
		c.DB(shard).Exec("CREATE SCHEMA " + pg.Ident(bucket) + ";" + c.In(bucket) + workload.Schema)
	}
	if c.options.BucketBy == "tables" {
		c.ExecAll("CREATE SCHEMA IF NOT EXISTS " + pg.Ident(bucket)) // it does not move with them
		c.preamble += fmt.Sprintf("buckets.%s = '%[1]s.*'\n", bucket)
		c.Configure(c.options.Config)
	}
	c.Seed(shard, bucket, items)
}

// In goes before SQL that names the tables of a bucket, in case it has its own.
func (c *Cluster) In(bucket string) string {
	if c.options.BucketBy == "" {
		return ""
	}
	return "SET search_path = " + pg.Ident(bucket) + ", public;"
}

// Seed gives a bucket that has no items yet these many, with the ids bucket * 1,000,000,000 + 1 and up.
// After init, assign the bucket first.
func (c *Cluster) Seed(shard, bucket string, items int) {
	c.t.Helper()
	c.DB(shard).Exec(c.In(bucket)+workload.Seed, bucket, items)
}

// Rows returns the bucket's rows on a shard, whether or not it owns them.
func (c *Cluster) Rows(shard, bucket string) (rows workload.Rows) {
	c.t.Helper()
	db := c.DB(shard)
	conn := db.Connect()
	db.do(func(ctx context.Context) (err error) {
		defer conn.Close(ctx)
		if _, err = conn.Exec(ctx, c.In(bucket)); err == nil {
			rows, err = workload.ReadRows(ctx, conn, bucket)
		}
		return err
	})
	return rows
}

// AssertHolds fails the test unless the shard holds exactly what the ledger says.
func (c *Cluster) AssertHolds(shard, bucket string, ledger *workload.Ledger) {
	c.t.Helper()
	if diff := ledger.Diff(c.Rows(shard, bucket)); diff != "" {
		c.t.Fatalf("%s disagrees with the writers of bucket %s:\n%s", shard, bucket, diff)
	}
}

// ClientConfig reaches every server directly, and retries for as long as Patience.
func (c *Cluster) ClientConfig() client.Config {
	config := client.Config{Shards: map[string]string{}, Catalog: c.URL(catalogName), RetryFor: Patience}
	for _, name := range c.options.Shards {
		config.Shards[name] = c.URL(name)
	}
	return config
}

// Client returns a client that is closed when the test ends.
func (c *Cluster) Client(changes ...func(*client.Config)) *client.Client {
	c.t.Helper()
	config := c.ClientConfig()
	for _, change := range changes {
		change(&config)
	}
	router, err := client.New(config)
	must(c.t, err)
	c.t.Cleanup(router.Close)
	return router
}

// Writers are three writers of one bucket, one at each isolation level. They ride out refusals,
// crashes and commits of unknown outcome; any error that reaches one of them fails the test.
type Writers struct {
	t      testing.TB
	bucket string
	load   *workload.Load
	stop   func() (map[string]*workload.Ledger, error)
}

// StartWriters returns once each writer has committed. Nothing else may write the
// bucket's rows until Stop; a later set of writers starts from the rows that it finds.
func (c *Cluster) StartWriters(bucket string, changes ...func(*workload.Options)) *Writers {
	c.t.Helper()
	options := workload.Options{Client: c.ClientConfig(), Buckets: []string{bucket}, Count: 3, Total: 3, Think: 5 * time.Millisecond}
	options.OwnTables = c.options.BucketBy != ""
	for _, change := range changes {
		change(&options)
	}
	load, err := workload.Start(c.t.Context(), options)
	must(c.t, err)
	w := &Writers{t: c.t, bucket: bucket, load: load, stop: sync.OnceValues(load.Stop)}
	c.t.Cleanup(func() { _, _ = w.stop() })
	w.AwaitCommit()
	return w
}

// AwaitCommit waits until every writer has committed a request that it began after this call.
func (w *Writers) AwaitCommit() {
	w.t.Helper()
	w.AwaitCommits(2) // the first may have been in flight
}

// AwaitCommits waits until every writer has had n more requests acknowledged.
func (w *Writers) AwaitCommits(n int64) {
	w.t.Helper()
	w.await(n, workload.Commits)
}

// AwaitRetry waits until every writer has been refused, or has failed to connect, once more.
func (w *Writers) AwaitRetry() {
	w.t.Helper()
	w.await(1, workload.Retries)
}

func (w *Writers) await(n int64, counter workload.Counter) {
	w.t.Helper()
	ctx, cancel := patient()
	defer cancel()
	must(w.t, w.load.Await(ctx, n, counter))
}

// Retries is the number of refusals, conflicts and failures to connect so far.
func (w *Writers) Retries() int64 { return w.load.Count(workload.Retries) }

// Stop waits for the requests in flight, so the bucket must be writable, and returns every acknowledged write.
func (w *Writers) Stop() *workload.Ledger {
	w.t.Helper()
	ledgers, err := w.stop()
	must(w.t, err)
	return ledgers[w.bucket]
}
