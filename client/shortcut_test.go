package client_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/sql"
)

// settled is a client on one connection, which has had the time to find the shortcut for the bucket's state.
func (w *world) settled(state string, settings map[string]string) *client.Client {
	w.DB("s0").Exec(`UPDATE bucketshift.guard SET state = $1, move_id = 1`, state)
	c := w.warmClient(func(config *client.Config) {
		config.ConfigurePool = func(_ string, pool *pgxpool.Config) {
			pool.MaxConns, pool.ConnConfig.RuntimeParams["track_functions"] = 1, "all"
			for name, value := range settings {
				pool.ConnConfig.RuntimeParams[name] = value
			}
		}
	})
	for range 10 { // the server changes to a generic plan after five
		must(w.t, c.Write(w.t.Context(), "42", nothing))
	}
	return c
}

// passage tells how one transaction has passed the guard. The calls of earlier transactions may not have been flushed yet.
func passage(t *testing.T, c *client.Client) (got string) {
	t.Helper()
	_, err := c.Pool("s0").Exec(t.Context(), "SELECT pg_stat_force_next_flush()")
	must(t, err)
	must(t, c.Write(t.Context(), "42", func(tx pgx.Tx) error {
		return tx.QueryRow(t.Context(), `
			SELECT concat_ws(', ', (SELECT string_agg('locked', ' ') FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'),
			                 (SELECT 'called' FROM pg_stat_xact_user_functions WHERE funcname = 'enter' AND calls > 0),
			                 (SELECT 'logged' WHERE pg_current_xact_id_if_assigned() IS NOT NULL), current_setting('bucketshift.entered', true))`).Scan(&got)
	}))
	return got
}

func TestShortcutsCallNoFunction(t *testing.T) {
	w := newWorld(t)
	w.DB("s0").Exec(`INSERT INTO bucketshift.guard (bucket, state, owner) VALUES ('41', 'ACTIVE', 's0'), ('43', 'ACTIVE', 's0'); ANALYZE bucketshift.guard`) // a scan passes these
	for _, test := range []struct {
		state    string
		settings map[string]string
		want     string
	}{
		{"ACTIVE", nil, "locked"},
		{"MIGRATING", nil, "locked, logged"},
		{"ACTIVE", map[string]string{"bucketshift.entered": ""}, "locked, 42"},
		{"ACTIVE", map[string]string{"default_transaction_isolation": "repeatable read"}, "locked, called, logged"},
	} {
		if got := passage(t, w.settled(test.state, test.settings)); got != test.want {
			t.Errorf("%s with %v: got %q, want %q", test.state, test.settings, got, test.want)
		}
	}
}

// A writer whose snapshot were older than its lock would still see the source as the owner.
func TestShortcutsLockBeforeTheyRead(t *testing.T) {
	for _, state := range []string{"ACTIVE", "MIGRATING"} {
		for _, plans := range []string{"force_generic_plan", "force_custom_plan"} {
			t.Run(state+" "+plans, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t)
				c, fence := w.settled(state, map[string]string{"plan_cache_mode": plans}), w.DB("s0").Connect()
				_, err := fence.Exec(t.Context(), `BEGIN; SELECT pg_advisory_xact_lock(bucketshift.lock_key('42'))`)
				must(t, err)
				written := make(chan error, 1)
				go func() { written <- c.Write(context.Background(), "42", note) }()
				pgtest.Eventually(t, "the writer to wait", func() bool {
					return w.DB("s0").Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query ~ 'NOT EXISTS'`) == 1
				})
				w.cutOver()
				_, err = fence.Exec(t.Context(), "COMMIT")
				must(t, err)
				must(t, <-written)
				w.wantNotes("0", "1")
			})
		}
	}
}

func TestClientDoesWithoutShortcuts(t *testing.T) {
	w := newWorld(t)
	c := w.settled("ACTIVE", nil)
	w.DB("s0").Exec("DROP SCHEMA bucketshift CASCADE")
	must(t, sql.Install(t.Context(), w.DB("s0").Connect(), sql.Identity{Name: "s0", Cluster: "test", Space: keyspace.Values(keyspace.Integer)}))
	w.guard("s0", "ACTIVE", "s0", 1, "")
	must(t, c.Write(t.Context(), "42", note))

	w.DB("s0").Exec("DROP VIEW bucketshift.guard_at_rest, bucketshift.guard_moving; DROP DOMAIN bucketshift.locked_bucket")
	if got := passage(t, w.settled("ACTIVE", nil)); got != "locked, called" {
		t.Errorf("on the schema of an earlier release: got %q", got)
	}
	w.wantRetries()
}

func TestShortcutsIgnoreTheSearchPath(t *testing.T) {
	w := newWorld(t)
	w.DB("s0").Exec(`
		CREATE SCHEMA shadow;
		CREATE FUNCTION shadow.yes(text, text) RETURNS boolean RETURN true;
		CREATE FUNCTION shadow.yes(bigint, bigint) RETURNS boolean RETURN true;
		CREATE OPERATOR shadow.= (LEFTARG = text, RIGHTARG = text, FUNCTION = shadow.yes);
		CREATE OPERATOR shadow.= (LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = shadow.yes);
		INSERT INTO bucketshift.guard (bucket, state, owner) VALUES ('43', 'ACTIVE', 's0')`)
	c := w.settled("ACTIVE", map[string]string{"search_path": "shadow, pg_catalog, public"})
	w.cutOver()
	must(t, c.Write(t.Context(), "42", note))
	w.wantNotes("0", "1")
}
