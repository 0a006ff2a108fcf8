// Package e2e tests the built binary against real servers, as a user would run it.
package e2e

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// The first item that pgtest seeds in bucket 42.
const firstItem = 42_000_000_001

// twoShards has small chunks, so that even a small bucket is copied in
// parallel, and a long max_pause, so that a busy machine fails no test.
func twoShards(t *testing.T) *pgtest.Cluster {
	t.Helper()
	return pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "chunk_rows = 200\nmax_pause = \"20s\""})
}

var must = pgtest.NoError

// refused requires the guard's refusal with this SQLSTATE and message.
func refused(t *testing.T, err error, code, message string) pgtest.Redirect {
	t.Helper()
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Message != message {
		t.Fatalf("want %s %q, got %v", code, message, err)
	}
	return pgtest.WantRedirect(t, err, code)
}

func wantRoute(t *testing.T, c *pgtest.Cluster, want pgtest.Route) {
	t.Helper()
	if got := c.Status().Route(want.Bucket); got != want {
		t.Fatalf("the route is %+v, want %+v", got, want)
	}
}
