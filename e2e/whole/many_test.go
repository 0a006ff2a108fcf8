package whole

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestOneRebalanceSpreadsSchemasAtDifferentMigrations(t *testing.T) {
	t.Parallel()
	spread(t, 15, shop+stock, `
		ALTER TABLE customers ADD vip boolean NOT NULL DEFAULT false, DROP email;
		ALTER TYPE status ADD VALUE 'void';
		CREATE TABLE coupons (code text PRIMARY KEY, customer int REFERENCES customers);
		INSERT INTO coupons VALUES ('tea', 1)`)
}

// spread gives so many tenants an application's tables, beside those that their writers use. Every fourth misses the migration.
func spread(t *testing.T, tenants int, application, migration string) {
	shards := []string{"s0", "s1", "s2"}
	c := pgtest.New(t, pgtest.Options{Shards: shards, BucketBy: "schema", Config: patient})
	// contents has a tenant's columns, indexes, constraints and sequences, and the rows that nobody writes.
	contents := func(shard, tenant string) string {
		return c.DB(shard).Value(c.In(tenant) + `
			SELECT table_name, column_name, udt_name, column_default FROM information_schema.columns WHERE table_schema = current_schema ORDER BY 1, 2;
			SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema ORDER BY 1;
			SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = quote_ident(current_schema)::regnamespace AND contype <> 'n' ORDER BY 1;
			SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = current_schema ORDER BY 1;
			SELECT query_to_xml(format('SELECT t::text FROM %I t ORDER BY 1', tablename), false, false, '') FROM pg_tables
			 WHERE schemaname = current_schema AND tablename NOT IN ('items', 'request_log') ORDER BY tablename`)
	}
	var names []string
	before := map[string]string{}
	for n := range tenants {
		tenant := strconv.Itoa(100 + n)
		c.AddBucket("s0", tenant, 20)
		if c.DB("s0").Exec(c.In(tenant) + application); n%4 != 0 {
			c.DB("s0").Exec(c.In(tenant) + migration)
		}
		names, before[tenant] = append(names, tenant), contents("s0", tenant)
	}
	c.Must("init", "--copy-schema")
	load, err := workload.Start(t.Context(), workload.Options{
		Client: c.ClientConfig(), Buckets: names, Count: 1, Total: 1, OwnTables: true, Think: time.Duration(tenants) * 10 * time.Millisecond,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Log(c.Must("rebalance", "--by", "count", "--threshold", "3%", "--yes", "--canary-latency", "1m").Stdout)
	if err := load.Await(t.Context(), 2, workload.Commits); err != nil {
		t.Fatal(err)
	}
	ledgers, err := load.Stop()
	if err != nil {
		t.Fatal(err)
	}
	c.Must("cleanup", "--all", "--now")

	owned := map[string]int{}
	for _, route := range c.Status().Routes {
		owned[route.Shard]++
		c.AssertHolds(route.Shard, route.Bucket, ledgers[route.Bucket])
		if got := contents(route.Shard, route.Bucket); got != before[route.Bucket] {
			t.Fatalf("tenant %s was:\n%s\nOn %s it is:\n%s", route.Bucket, before[route.Bucket], route.Shard, got)
		}
	}
	for _, shard := range shards {
		if owned[shard] < tenants/3 {
			t.Errorf("the shards own %v", owned)
		}
	}
	c.AssertNoLeftovers()
}

// manyTables makes tables with a sequence, an index, a TOAST table and a foreign key each, in the first schema on the search_path.
func manyTables(n int) string {
	return fmt.Sprintf(`DO $$ BEGIN FOR n IN 1..%d LOOP
		EXECUTE format('CREATE TABLE t%%s (id serial PRIMARY KEY, note text, before int REFERENCES t%%s); CREATE INDEX ON t%%1$s (note);
		                INSERT INTO t%%1$s DEFAULT VALUES', n, greatest(1, n - 1));
		END LOOP; END $$`, n)
}

// All sessions share one lock table. The sampling may miss a peak, but cannot invent one.
func TestNoTransactionOnAWideSchemaTakesTooManyLocks(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: "schema", Config: patient})
	c.DB("s0").Exec("CREATE SCHEMA wide;" + in("wide") + manyTables(250))
	ctx, stop := context.WithCancel(t.Context())
	var sampling sync.WaitGroup
	defer func() { stop(); sampling.Wait() }()
	for _, shard := range []string{"s0", "s1"} {
		conn := c.DB(shard).Connect()
		sampling.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				var locks int
				var query string
				err := conn.QueryRow(ctx, `
					SELECT locks, left(query, 300) FROM (SELECT pid, count(*) FROM pg_locks GROUP BY 1) l(pid, locks) JOIN pg_stat_activity USING (pid)
					 WHERE application_name LIKE 'bucketshift%' AND locks > 800`).Scan(&locks, &query)
				if err == nil {
					t.Errorf("a session on %s has %d locks, in: %s", shard, locks, query)
					return
				}
				if !errors.Is(err, pgx.ErrNoRows) && ctx.Err() == nil {
					t.Errorf("sampling the locks of %s: %v", shard, err)
					return
				}
			}
		})
	}
	for _, args := range [][]string{
		{"init"}, {"check"}, {"plan"}, {"move", "wide", "--to", "s1"}, {"verify", "wide"}, {"maintain", "--", "true"},
		{"cleanup", "wide", "--now"}, {"drain", "s0", "--yes"}, {"uninstall"},
	} {
		c.Must(args...)
	}
	c.DB("s1").Want("SELECT count(*) FROM wide.t250", "1")
}

// Each database is a cluster of its own, and the two share the servers' slots.
func TestTwoDatabasesMoveAtOnceBetweenTheSameServers(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: "tables", Config: patient})
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.SetURL("s0", s0.URL+"&dbname=${TENANT}")
	c.SetURL("s1", s1.URL+"&dbname=${TENANT}")
	start := func(tenant string, args ...string) *pgtest.Process {
		return c.Start(args, pgtest.Env("TENANT="+tenant))
	}
	do := func(tenant string, args ...string) { start(tenant, args...).Wait().Expect(refusal.Done) }
	of := func(db *pgtest.DB, tenant string) *pgtest.DB {
		other := *db
		other.URL += "&dbname=" + tenant
		return &other
	}
	create := func(tenant, template string) {
		s0.Exec("CREATE DATABASE " + tenant + " TEMPLATE " + template)
		s1.Exec("CREATE DATABASE " + tenant)
	}
	for _, tenant := range []string{"acme", "bolt"} {
		create(tenant, "template0")
		of(s0, tenant).Exec(shop + stock)
		do(tenant, "init")
	}
	create("clone", "acme")
	do("clone", "init")

	hold := func(tenant string) *pgtest.Process {
		p := start(tenant, "move", "all", "--to", "s1", "--hold")
		of(s0, tenant).Await("the move to be ready", "SELECT bool_or(phase = 'ready') FROM bucketshift.move")
		of(s0, tenant).Exec("INSERT INTO orders (customer, note) VALUES (1, current_database())")
		return p
	}
	acme, bolt := hold("acme"), hold("bolt")
	// A copy of a database has its cluster's id too, from which the names of slots are made.
	start("clone", "move", "all", "--to", "s1").Wait().Expect(refusal.Refused, "another database", "bucketshift uninstall")
	do("clone", "cancel", "all")
	do("clone", "uninstall")
	do("clone", "init")
	clone := hold("clone")

	for _, p := range []*pgtest.Process{start("acme", "cutover", "all"), start("bolt", "cutover", "all"), start("clone", "cutover", "all"), acme, bolt, clone} {
		p.Wait().Expect(refusal.Done)
	}
	for _, tenant := range []string{"acme", "bolt", "clone"} {
		of(s1, tenant).Want("SELECT note FROM orders", tenant)
		do(tenant, "cleanup", "all", "--now")
	}
	c.AssertNoLeftovers()
}
