// Package pgtest runs tests against real PostgreSQL servers and the real binary.
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
//	db := pgtest.NewDB(t)               // one empty database
//	c := pgtest.New(t, pgtest.Options{  // empty shards and a configuration file
//		Shards: []string{"s0", "s1"}})
//	c := pgtest.Shards(t, "s0", "s1")   // the same with the demo's tables, after init
//
// Every database is called app and has a server to itself for the length of the test, so a
// test may run in parallel with others, hold transactions open, make roles and crash servers.
// That is cheap because servers go back to a pool afterwards.
//
// PGBIN picks the version of PostgreSQL, and PGBIN_TARGET another one for every shard but the first.
//
// Methods fail the test themselves, so call them from the test's goroutine. Every wait ends after Patience.
package pgtest

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// Patience limits every wait. It is long, because only a failing test uses it up.
const Patience = 90 * time.Second

// Main runs the tests, then removes the servers before the process exits.
func Main(m *testing.M) {
	m.Run() // its status is the process's once TestMain returns
	if err := localpg.Cleanup(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Eventually polls until the condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// patient does not derive from the test's context, which has ended by the time cleanups run.
func patient() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), Patience)
}

// NoError ends the test at an error.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var must = NoError
