// Package whole moves buckets that are a schema, a database or some tables. It judges by its writers' ledgers and by pg_dump.
package whole

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// shop is a tenant's tables, for whichever schema comes first on the search_path.
const shop = `
	CREATE TYPE status AS ENUM ('new', 'paid');
	CREATE TABLE customers (id serial PRIMARY KEY, email text UNIQUE, orders int NOT NULL DEFAULT 0);
	CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int NOT NULL REFERENCES customers, state status DEFAULT 'new', note text);
	CREATE INDEX ON orders (customer);
	CREATE INDEX ON orders (lower(note));
	CREATE TABLE history (customer int, at timestamptz DEFAULT now());
	CREATE TABLE events (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (100);
	CREATE INDEX ON events (day);
	CREATE SEQUENCE invoice_numbers CYCLE MAXVALUE 1000;
	CREATE VIEW unpaid AS SELECT id FROM orders WHERE state = 'new';
	CREATE MATERIALIZED VIEW first_customer AS SELECT min(id) AS id FROM customers;`

const stock = `
	INSERT INTO customers (email) SELECT n FROM generate_series(1, 50) n;
	INSERT INTO events SELECT n, n FROM generate_series(1, 99) n;
	SELECT setval('invoice_numbers', 777);
	REFRESH MATERIALIZED VIEW first_customer;`

func in(schema string) string { return "SET search_path = " + pg.Ident(schema) + ", public;" }

func signUp(db *pgtest.DB, schema string) {
	db.Exec("CREATE SCHEMA " + pg.Ident(schema) + ";" + in(schema) + shop + stock)
}

// tenants has a shop for each schema on s0, and nothing on s1. It is before init.
func tenants(t *testing.T, config string, schemas ...string) *pgtest.Cluster {
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: "schema", Config: "max_pause = '20s'\ndefault_shard = 's0'\n" + config})
	for _, schema := range schemas {
		signUp(c.DB("s0"), schema)
	}
	return c
}

// writer orders from a shop without ever calling the guard, and goes to the other shard when the triggers refuse it.
type writer struct {
	t       *testing.T
	schema  string
	commits atomic.Int64
	stopped atomic.Bool
	done    chan error
	orders  []string // the ids that were acknowledged
}

func startWriter(t *testing.T, c *pgtest.Cluster, schema string) *writer {
	w := &writer{t: t, schema: schema, done: make(chan error, 1)}
	conns := []*pgx.Conn{c.DB("s0").Connect(), c.DB("s1").Connect()}
	go func() { w.done <- w.run(conns); close(w.done) }()
	t.Cleanup(func() { w.stopped.Store(true); <-w.done })
	w.await()
	return w
}

func (w *writer) run(conns []*pgx.Conn) error {
	order := strings.ReplaceAll(`
		WITH counted AS (UPDATE $s.customers SET orders = orders + 1 WHERE id = $1), noted AS (INSERT INTO $s.history (customer) VALUES ($1))
		INSERT INTO $s.orders (customer) VALUES ($1) RETURNING id::text || pg_sleep(0.003)`, "$s", pg.Ident(w.schema))
	for on := 0; !w.stopped.Load(); {
		var id string
		switch err := conns[on].QueryRow(context.Background(), order, pgx.QueryExecModeExec, 1+len(w.orders)%50).Scan(&id); {
		case err == nil:
			w.orders = append(w.orders, id)
			w.commits.Add(1)
		case strings.HasPrefix(pg.Code(err), "BS"):
			on = 1 - on
		default:
			return err
		}
	}
	return nil
}

// await returns after some more commits.
func (w *writer) await() {
	w.t.Helper()
	enough := w.commits.Load() + 5
	pgtest.Eventually(w.t, "the writer's commits", func() bool { return w.commits.Load() >= enough || len(w.done) > 0 })
}

// judge stops the writer, and holds its ledger against a shard.
func (w *writer) judge(db *pgtest.DB) {
	w.t.Helper()
	w.await()
	w.stopped.Store(true)
	if err := <-w.done; err != nil {
		w.t.Fatalf("the writer of %s: %v", w.schema, err)
	}
	if got := db.Query(in(w.schema) + "SELECT id FROM orders ORDER BY id"); !slices.Equal(got, w.orders) {
		w.t.Errorf("%s has %d orders, and %d were acknowledged", w.schema, len(got), len(w.orders))
	}
	db.Want(in(w.schema)+"SELECT sum(orders), (SELECT count(*) FROM history) FROM customers", fmt.Sprintf("%d|%[1]d", len(w.orders)))
}

var dumpNoise = regexp.MustCompile(`(?m)^(--|\\(un)?restrict).*\n|^\n`)

func dump(db *pgtest.DB, args ...string) []string {
	out := db.Tool("", "pg_dump", append(args, "--schema-only", "--exclude-schema=bucketshift", db.URL)...)
	return strings.Split(dumpNoise.ReplaceAllString(out, ""), "\n")
}

// wantAlike compares the two shards' dumps. Two major versions spell definitions differently, and are not compared.
func wantAlike(t *testing.T, c *pgtest.Cluster, args ...string) {
	t.Helper()
	if c.DB("s0").Server.Installation != c.DB("s1").Server.Installation {
		return
	}
	ours, theirs := dump(c.DB("s0"), args...), dump(c.DB("s1"), args...)
	for i := range min(len(ours), len(theirs)) {
		if ours[i] != theirs[i] {
			t.Fatalf("the dumps differ:\ns0: %s\ns1: %s", ours[i], theirs[i])
		}
	}
	if len(ours) != len(theirs) {
		t.Fatalf("the dumps have %d and %d lines", len(ours), len(theirs))
	}
}

func schemaFlag(schema string) string { return "--schema=" + pg.Ident(schema) }
