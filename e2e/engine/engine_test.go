// Package engine tests what a move proves, and how much work it does for that. Work is counted, never timed.
package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	bucket = "42"
	// Goes before a write to make it a guarded one.
	enter = "SELECT bucketshift.enter('42'); "

	// A table has several ranges, and no pause ends by itself, however busy the machine is.
	settings = "chunk_rows = 200\nmax_pause = \"60s\"\n"
)

// database is what a test starts from.
type database struct {
	config               string
	both, source, target string // SQL, before init
}

func (d database) start(t *testing.T) *pgtest.Cluster {
	t.Helper()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: d.config})
	c.ExecAll(d.both)
	c.DB("s0").Exec(d.source)
	c.DB("s1").Exec(d.target)
	c.Init()
	return c
}

// shop has the tenant outside every key. Bucket 42 and its neighbour 7 are on s0, and bucket 9 is on s1.
var shop = database{
	config: settings + "[tables.lines]\nfollows = \"orders\"\n",
	both: `
		CREATE TABLE orders (id int PRIMARY KEY, bucket int NOT NULL, note text);
		CREATE INDEX ON orders (bucket, id);
		CREATE TABLE lines (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders, note text);
		CREATE TABLE tags (id int PRIMARY KEY, bucket int NOT NULL, n int);
		CREATE TABLE hits (id int, bucket int NOT NULL, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
		CREATE TABLE hits_1 PARTITION OF hits FOR VALUES IN (1)`,
	source: `
		INSERT INTO orders SELECT n, 42 FROM generate_series(420001, 422000) n;
		INSERT INTO orders SELECT n, 7 FROM generate_series(700001, 700100) n;
		INSERT INTO lines SELECT id + 1000000, id FROM orders WHERE id % 10 = 0;
		INSERT INTO tags VALUES (1, 42, 0), (2, 42, 0), (3, 7, 0);
		INSERT INTO hits VALUES (1, 42, 1), (2, 7, 1)`,
	target: `INSERT INTO orders SELECT n, 9 FROM generate_series(900001, 900100) n`,
}

// shopRows reads bucket 42 without any of bucketshift's own SQL.
func shopRows(db *pgtest.DB) []string {
	return db.Query(`
		SELECT 'orders ' || t::text FROM orders t WHERE bucket = 42
		UNION ALL SELECT 'lines ' || t::text FROM lines t JOIN orders o ON o.id = order_id WHERE bucket = 42
		UNION ALL SELECT 'tags ' || t::text FROM tags t WHERE bucket = 42
		UNION ALL SELECT 'hits ' || t::text FROM hits t WHERE bucket = 42`)
}

// cutOverShop requires a cutover after which the target has just what the source had.
func cutOverShop(t *testing.T, c *pgtest.Cluster) *pgtest.Process {
	t.Helper()
	want := shopRows(c.DB("s0"))
	cutover := c.Start([]string{"cutover", bucket})
	cutover.Wait().Expect(refusal.Done)
	wantRows(t, shopRows(c.DB("s1")), want)
	c.AssertNoLeftovers()
	return cutover
}

// streamed writes to the shop and waits until the target has that, and so all that came before.
func streamed(c *pgtest.Cluster, note string) {
	c.DB("s0").Exec(enter+"UPDATE orders SET note = $1 WHERE id = 420001", note)
	c.DB("s1").Await("the write to arrive", "SELECT note = $1 FROM orders WHERE id = 420001", note)
}

func wantRows(t *testing.T, got, want []string) {
	t.Helper()
	slices.Sort(got)
	slices.Sort(want)
	if diff := pgtest.DiffRows(got, want); diff != "" {
		t.Fatal(diff)
	}
}

// manyTables have serial keys, the tenant outside them, and foreign keys that make a tree. Each bucket has
// the rows bucket * 1000 + 1 to 100 in every one, which refer to the first of them in the table above.
func manyTables(n int, config string, buckets ...int) database {
	d := database{config: config}
	for i := range n {
		d.both += fmt.Sprintf(`
			CREATE TABLE t%[1]d (id bigserial PRIMARY KEY, bucket int NOT NULL, parent bigint REFERENCES t%[2]d, val int NOT NULL);
			CREATE INDEX ON t%[1]d (bucket);`, i, i/2)
		for _, b := range buckets {
			d.source += fmt.Sprintf("INSERT INTO t%d SELECT %[2]d * 1000 + n, %[2]d, %[2]d * 1000 + 1, 0 FROM generate_series(1, 100) n;", i, b)
		}
		d.source += fmt.Sprintf("SELECT setval('t%d_id_seq', 1000000);", i)
	}
	return d
}

// manyRows reads a bucket of manyTables, as table|id|val.
func manyRows(db *pgtest.DB, tables, bucket int) []string {
	var sql string
	for i := range tables {
		sql += fmt.Sprintf("SELECT %[1]d, id, val FROM t%[1]d WHERE bucket = %d;", i, bucket)
	}
	return db.Query(sql)
}

var must = pgtest.NoError
