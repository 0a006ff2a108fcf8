package pg_test

import (
	"fmt"
	"net"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestUnreachableGivesTheAddressAndTheReason(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	closed := listener.Addr().String()
	listener.Close()
	server, err := url.Parse(pgtest.NewDB(t).URL)
	if err != nil {
		t.Fatal(err)
	}
	server.Path = "/absent"

	for given, want := range map[string]string{
		"postgres://dba@" + closed + "/app?sslmode=disable": closed + ": connection refused",
		"postgres://dba@" + closed + "/app?sslmode=prefer":  closed + ": connection refused",
		server.String(): server.Host + `: FATAL: database "absent" does not exist (SQLSTATE 3D000)`,
	} {
		_, err := pgconn.Connect(t.Context(), given)
		err = pg.Unreachable("s1", fmt.Errorf("probing s1: %w", err))
		if got := refusal.From(err).Problem; got != "cannot connect to s1: "+want || !pg.Transient(err) {
			t.Errorf("%s gives %q, want %q", given, got, want)
		}
	}
}

func TestTooLargeKnowsTheServersAllocator(t *testing.T) {
	db := pgtest.NewDB(t)
	for statement, want := range map[string]bool{
		"SELECT to_char(now(), repeat('x', 90000000))":                                                   true, // it allocates twelve times the format's length
		"SELECT format('%1073741823s', 'x')":                                                             true,
		"DO $$ BEGIN RAISE internal_error USING MESSAGE = 'invalid memory alloc request size 1'; END $$": false,
	} {
		if err := db.Try(statement); err == nil || pg.TooLarge(err) != want {
			t.Errorf("%s gives %v; want TooLarge to be %v", statement, err, want)
		}
	}
}
