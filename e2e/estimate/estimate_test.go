// Package estimate tests move --dry-run against real servers. The benchmark judges its times.
package estimate

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/ops/estimate"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var twoShards = []string{"s0", "s1"}

// shop has buckets 1 to 3, each with 2,000 orders for each unit of its number, and a line for every other order.
func shop(t *testing.T) *pgtest.Cluster {
	c := pgtest.New(t, pgtest.Options{Shards: twoShards, Config: "[tables.lines]\nfollows = 'orders'\n"})
	c.ExecAll(`
		CREATE TABLE orders (id bigint PRIMARY KEY, bucket int NOT NULL, note text, extra jsonb) WITH (autovacuum_enabled = false);
		CREATE INDEX ON orders (bucket);
		CREATE TABLE lines (order_id bigint PRIMARY KEY REFERENCES orders, amount numeric) WITH (autovacuum_enabled = false)`)
	c.DB("s0").Exec(`
		INSERT INTO orders SELECT b * 100000 + n, b, md5(n::text), '{"a": 1}' FROM generate_series(1, 3) b, generate_series(1, 2000 * b) n;
		INSERT INTO lines SELECT id, 1 FROM orders WHERE id % 2 = 0`)
	c.Init()
	return c
}

func dryRun(c *pgtest.Cluster, args ...string) (p estimate.Preview) {
	c.Must(append([]string{"move", "--dry-run", "--json"}, args...)...).JSON(&p)
	return p
}

func near(t *testing.T, what string, estimated, actual int64, factor float64) {
	t.Helper()
	if ratio := float64(estimated) / float64(actual); !(ratio <= factor && ratio >= 1/factor) {
		t.Errorf("%s: estimated %d, and it is %d", what, estimated, actual)
	}
}

// everything is each row of each table with its version, bucketshift's own too, and the objects that a move makes.
func everything(c *pgtest.Cluster) (state []string) {
	for _, shard := range twoShards {
		db := c.DB(shard)
		state = append(state, db.Query(`
			SELECT oid::regclass::text, query_to_xml(format('SELECT count(*), md5(string_agg(concat(xmin, xmax, t), '''' ORDER BY ctid)) FROM %s t', oid::regclass), false, true, '')::text
			  FROM pg_class WHERE relkind = 'r' AND (oid >= 16384 OR relname IN ('pg_publication', 'pg_trigger', 'pg_namespace', 'pg_index', 'pg_replication_origin')) ORDER BY 1`)...)
		state = append(state, db.Query(`SELECT slot_name FROM pg_replication_slots UNION ALL SELECT concat(sequencename, last_value) FROM pg_sequences ORDER BY 1`)...)
	}
	return state
}

func TestDryRunChangesNothingAndStopsNobody(t *testing.T) {
	t.Parallel()
	c := shop(t)
	before := everything(c)
	// Every lock that would stop a writer, a migration's aside, would have to wait for these transactions: the fence too.
	for _, shard := range twoShards {
		holder := c.DB(shard).Session(`BEGIN;
			DO $$ DECLARE name text; BEGIN
			  FOR name IN SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND oid >= 16384 LOOP EXECUTE 'LOCK ' || name || ' IN EXCLUSIVE MODE'; END LOOP;
			END $$`)
		if shard == "s0" {
			holder.Exec(`SELECT bucketshift.enter('1'), bucketshift.enter('2')`)
		}
	}
	c.Must("move", "1", "--to", "s1", "--dry-run").Expect(0, "errors: 0", "3,000", "disk on s1", "WAL on s1", "nothing has changed")
	if rows := dryRun(c, "1", "2", "--to", "s1", "--hold", "--reversible").Estimate.Rows; rows != 9000 {
		t.Errorf("the group has 9000 rows, and the estimate is %d", rows)
	}
	if after := everything(c); !reflect.DeepEqual(before, after) {
		t.Errorf("before:\n%s\nafter:\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
}

func TestDryRunFindsWhatCheckFinds(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.DB("s1").Exec(`ALTER TABLE orders ADD CHECK (id <> 100007)`)
	var checked, dry estimate.Preview
	c.Run("check", "1", "--to", "s1", "--json").Expect(refusal.Refused).JSON(&checked)
	c.Run("move", "1", "--to", "s1", "--dry-run", "--json").Expect(refusal.Refused).JSON(&dry)
	if !reflect.DeepEqual(checked.Findings, dry.Findings) || dry.Estimate == nil {
		t.Errorf("check finds %+v, and the dry run %+v", checked.Findings, dry)
	}
	c.Run("move", "9", "--to", "s1", "--dry-run").Expect(refusal.Usage, "unknown bucket 9")
	c.Run("move", "1", "--to", "s7", "--dry-run").Expect(refusal.Usage, "unknown shard s7")
	if p := dryRun(c, "1", "--to", "s0"); p.Estimate.Rows != 0 || p.Estimate.Seconds != 0 || !strings.Contains(p.Findings[0].Problem, "there already") {
		t.Errorf("a bucket that need not move: %+v", p)
	}
}

func TestEstimateFollowsFlagsEarlierMovesAndOldCopies(t *testing.T) {
	t.Parallel()
	c := shop(t)
	slow := dryRun(c, "3", "--to", "s1", "--max-copy-rate", "10KB", "--max-pause", "1ms")
	if slow.Estimate.Seconds < 40 || !strings.Contains(slow.Estimate.Bases.Time, "max_copy_rate") || !strings.Contains(fmt.Sprint(slow.Findings), "--max-pause") {
		t.Errorf("over 400 kB at 10 kB/s, with a pause of 1 ms: %+v %+v", slow.Findings, slow.Estimate)
	}
	c.Move("3", "s1")
	const size = `SELECT sum(pg_total_relation_size(name)) FROM unnest('{orders,lines}'::regclass[]) name`
	near(t, "disk", slow.Estimate.DiskBytes, c.DB("s1").Int(size), 1.5)

	c.DB("s1").Exec(`SELECT bucketshift.enter('3'); UPDATE orders SET note = 'new' WHERE id <= 300600`)
	back := dryRun(c, "3", "--to", "s0").Estimate
	if !strings.Contains(back.Bases.Disk, "8,400 rows of the old copy") || back.DiskBytes > slow.Estimate.DiskBytes/5 || !strings.Contains(back.Bases.Time, "1 earlier move") {
		t.Errorf("600 of 9,000 rows differ from the old copy: %+v", back)
	}

	var plan struct {
		Estimate estimate.Estimate `json:"estimate"`
		Moves    []struct{ Bucket, Target string }
	}
	c.Must("plan", "--drain", "s1", "--json").JSON(&plan)
	if len(plan.Moves) != 1 || plan.Estimate.Rows != back.Rows || plan.Estimate.DiskBytes != back.DiskBytes {
		t.Errorf("the plan is %+v, and the dry run of its move %+v", plan, back)
	}
}

func TestDryRunOfAnIntervalSplitsNothing(t *testing.T) {
	t.Parallel()
	for by, interval := range map[keyspace.By]string{keyspace.ByRange: "5000..25000", keyspace.ByHash: "0..8192"} {
		t.Run(string(by), func(t *testing.T) {
			t.Parallel()
			c := pgtest.Keyed(t, by, pgtest.Options{Shards: twoShards})
			before := everything(c)
			rows := dryRun(c, interval, "--to", "s1").Estimate.Rows
			if !reflect.DeepEqual(before, everything(c)) {
				t.Error("the dry run has changed something")
			}
			c.Must("move", interval, "--to", "s1")
			if moved := c.DB("s1").Int("SELECT count(*) FROM items"); rows != moved || moved == 0 {
				t.Errorf("estimated %d rows, and %d have moved", rows, moved)
			}
		})
	}
}

func TestDryRunOfASchemaCountsToastAndMakesNothing(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: twoShards, BucketBy: "schema"})
	c.DB("s0").Exec(`
		CREATE SCHEMA acme;
		CREATE TABLE acme.files (id int PRIMARY KEY, body text, padding text);
		CREATE INDEX ON acme.files (md5(body));
		INSERT INTO acme.files SELECT n, (SELECT string_agg(md5(concat(n, '.', i)), '') FROM generate_series(1, 300) i), repeat('x', 50000) FROM generate_series(1, 300) n`)
	c.Init()
	before := everything(c)
	e := dryRun(c, "acme", "--to", "s1").Estimate
	if !reflect.DeepEqual(before, everything(c)) {
		t.Error("the dry run has changed something")
	}
	began := c.DB("s1").Value("SELECT pg_current_wal_insert_lsn()")
	c.Move("acme", "s1")
	near(t, "rows", e.Rows, 300, 1)
	near(t, "disk", e.DiskBytes, c.DB("s1").Int("SELECT pg_total_relation_size('acme.files')"), 1.5)
	near(t, "WAL", e.WALBytes, c.DB("s1").Int("SELECT pg_current_wal_insert_lsn() - $1::pg_lsn", began), 2)
}

// The table has more pages than a dry run may sample. Its statistics are missing at first, then current, and then out of date.
func TestLargeTableIsNotReadInFull(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: twoShards})
	c.ExecAll(`CREATE TABLE items (bucket int, id int, filler text, PRIMARY KEY (bucket, id)) WITH (fillfactor = 10, autovacuum_enabled = false)`)
	s0 := c.DB("s0")
	fill := func(bucket, rows int) {
		s0.Exec(`INSERT INTO items SELECT $1::int, n, repeat('x', 150) FROM generate_series(1, $2::int) n`, bucket, rows)
	}
	fill(1, 60_000)
	fill(2, 30)
	c.Init()
	rowsRead := func() int64 {
		s0.AwaitDisconnected()
		return s0.Int(`SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'items'`)
	}
	expect := func(bucket string, rows int64, factor float64, how string, mostRead int64) {
		t.Helper()
		before := rowsRead()
		e := dryRun(c, bucket, "--to", "s1").Estimate
		if read := rowsRead() - before; read == 0 || read > mostRead {
			t.Errorf("the dry run of bucket %s has read %d rows; want at most %d", bucket, read, mostRead)
		}
		if near(t, "rows of bucket "+bucket, e.Rows, rows, factor); !strings.HasPrefix(e.Bases.Rows, how) {
			t.Errorf("the rows of bucket %s were %s, and not %s", bucket, e.Bases.Rows, how)
		}
	}
	expect("1", 60_000, 1.2, "sampled", 40_000)
	s0.Exec("ANALYZE items")
	expect("1", 60_000, 1.2, "from the statistics", 3000)
	expect("2", 30, 1, "counted", 100)
	fill(3, 3000)
	c.Init()
	expect("3", 3000, 1, "counted", 5000)
}
