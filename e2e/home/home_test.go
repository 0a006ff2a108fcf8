// Package home fails over, restores, hands over and drains the shards that have home tables. It judges by reading their rows.
package home

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func homeOn(shard string) string {
	return "max_pause = '20s'\n[tables.users]\nhome = '" + shard + "'\n[tables.tags]\nhome = '" + shard + "'\n"
}

// forum has buckets 1 and 2 on the home, which has users and tags too. tags is partitioned, and has no key. It is before init.
func forum(t *testing.T, home string, shards ...string) *pgtest.Cluster {
	c := pgtest.New(t, pgtest.Options{Shards: shards, Config: homeOn(home), Settings: localpg.Settings{"wal_retrieve_retry_interval": "50ms"}})
	c.ExecAll(`
		CREATE TABLE users (id serial PRIMARY KEY, email text UNIQUE, password text);
		CREATE TABLE tags (name text, note text) PARTITION BY LIST (name);
		CREATE TABLE all_tags PARTITION OF tags DEFAULT;
		ALTER TABLE all_tags REPLICA IDENTITY FULL;
		CREATE TABLE posts (id int PRIMARY KEY, bucket int NOT NULL, author int REFERENCES users ON DELETE CASCADE)`)
	c.DB(home).Exec(`
		INSERT INTO users (email, password) SELECT n, 'old' FROM generate_series(1, 100) n;
		INSERT INTO tags VALUES ('twice'), ('twice'), ('once');
		INSERT INTO posts SELECT n, 1 + n % 2, n FROM generate_series(1, 20) n`)
	return c
}

const contents = `SELECT (SELECT string_agg(u::text, ' ' ORDER BY id) FROM users u), (SELECT string_agg(t::text, ' ' ORDER BY t::text) FROM tags t)`

func awaitEqual(t *testing.T, home *pgtest.DB, others ...*pgtest.DB) {
	t.Helper()
	for _, db := range others {
		pgtest.Eventually(t, "a copy to equal its home", func() bool { return db.Value(contents) == home.Value(contents) })
	}
}

// start runs init, and waits until every subscription has filled its tables.
func start(c *pgtest.Cluster, subscribers ...string) {
	c.Must("init")
	for _, name := range subscribers {
		c.DB(name).Await("the first copy", `SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel`)
	}
}

func refusesWrites(err error) bool {
	cause, _ := errors.AsType[*pgconn.PgError](err)
	return cause != nil && cause.Code == "55000"
}

type subscription struct {
	Home, Shard, State string
	Synchronous        bool `json:"synchronous_standby"`
}

func subscriptions(c *pgtest.Cluster) []subscription {
	var status struct{ Homes []subscription }
	c.Must("status", "--json").JSON(&status)
	return status.Homes
}

func wantState(t *testing.T, c *pgtest.Cluster, state string) {
	t.Helper()
	if got := subscriptions(c); len(got) != 1 || got[0].State != state {
		t.Errorf("status has the subscriptions %+v, want one that is %s", got, state)
	}
}
