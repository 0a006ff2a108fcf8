package pgtest

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Session is a connection that keeps its transaction and its locks from one statement to the next.
type Session struct {
	Conn *pgx.Conn

	t testing.TB
}

// Session opens a connection and runs the SQL in it, which usually begins a transaction.
func (db *DB) Session(sql string) Session {
	db.t.Helper()
	s := Session{db.Connect(), db.t}
	s.Exec(sql)
	return s
}

// Exec runs SQL that has to succeed.
func (s Session) Exec(sql string) {
	s.t.Helper()
	must(s.t, s.Try(sql))
}

// Try is Exec for SQL that may fail. Any one goroutine at a time may call it.
func (s Session) Try(sql string) error {
	ctx, cancel := context.WithTimeout(s.t.Context(), Patience)
	defer cancel()
	_, err := s.Conn.Exec(ctx, sql)
	return err
}

// Start runs a statement that will have to wait.
func (s Session) Start(sql string) <-chan error {
	outcome := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { outcome <- s.Try(sql) })
	s.t.Cleanup(running.Wait)
	return outcome
}

// Close ends the session, and with it any transaction.
func (s Session) Close() {
	s.t.Helper()
	must(s.t, s.Conn.Close(s.t.Context()))
}

// PID is that of the session's backend.
func (s Session) PID() uint32 { return s.Conn.PgConn().PID() }

// Name is how bucketshift names the session as the cause of a wait.
func (s Session) Name() string { return fmt.Sprint("pid ", s.PID()) }
