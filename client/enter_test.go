package client_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/pgtest"
	"github.com/bucketshift/bucketshift/sql"
)

func TestBucketsStayText(t *testing.T) {
	cluster := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}})
	db := cluster.DB("s0")
	conn := db.Connect()
	must(t, sql.Install(t.Context(), conn, sql.Identity{Name: "s0", Cluster: "test", BucketKind: sql.Text}))
	must(t, conn.Close(t.Context()))
	c := cluster.Client(func(config *client.Config) {
		config.ConfigurePool = func(_ string, pool *pgxpool.Config) {
			pool.ConnConfig.RuntimeParams["standard_conforming_strings"] = "off"
		}
	})
	for _, bucket := range []string{"acme", "", "o'brien", `'); SELECT 1/0; --`, `a\`, `a\101`, "$1 %s $$ /* --", "müller", "two\nlines"} {
		db.Exec("INSERT INTO bucketshift.guard (bucket, state, owner) VALUES ($1, 'ACTIVE', 's0')", bucket)
		// The first write learns the epoch, so the second may take another path.
		for range 2 {
			must(t, c.Write(t.Context(), bucket, func(tx pgx.Tx) error {
				var held bool
				err := tx.QueryRow(t.Context(), `
					SELECT (classid::bigint << 32 | objid::bigint) = bucketshift.lock_key($1) FROM pg_locks
					 WHERE locktype = 'advisory' AND pid = pg_backend_pid()`, bucket).Scan(&held)
				if !held {
					t.Errorf("a write to %q has not entered that bucket's guard", bucket)
				}
				return err
			}))
		}
		must(t, c.Read(t.Context(), bucket, nothing))
	}
}

func TestTransactionOptionsAreHonoured(t *testing.T) {
	c := newWorld(t).warmClient()
	for want, options := range map[string]pgx.TxOptions{
		"read committed off off":  {},
		"repeatable read off off": {IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadWrite},
		"serializable off on":     {IsoLevel: pgx.Serializable, DeferrableMode: pgx.Deferrable},
		"read committed on off":   {AccessMode: pgx.ReadOnly},
		"serializable off off":    {BeginQuery: "BEGIN ISOLATION LEVEL SERIALIZABLE -- the user's own"},
	} {
		var got string
		must(t, c.WriteTx(t.Context(), "42", options, func(tx pgx.Tx) error {
			return tx.QueryRow(t.Context(), `
				SELECT concat_ws(' ', current_setting('transaction_isolation'), current_setting('transaction_read_only'), current_setting('transaction_deferrable'))
				  FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`).Scan(&got)
		}))
		if got != want {
			t.Errorf("%+v: got %q, want %q", options, got, want)
		}
	}
}

func TestRefusalKeepsTheConnection(t *testing.T) {
	w := newWorld(t)
	c := w.warmClient(func(config *client.Config) {
		config.ConfigurePool = func(_ string, pool *pgxpool.Config) { pool.MaxConns = 1 }
	})
	opened := c.Pool("s0").Stat().NewConnsCount()
	w.guard("s0", "ACTIVE", "s0", 3, "")
	must(t, c.Write(t.Context(), "42", note))
	w.wantRetries("s0 STALE_EPOCH")
	w.wantNotes("1", "0")
	if more := c.Pool("s0").Stat().NewConnsCount() - opened; more != 0 {
		t.Errorf("the refusal cost %d new connections", more)
	}
}
