// Package failover promotes real standbys, and restores real backups, under moves. It judges by what the writers were told.
package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	seedRows = 20
	// A cluster serves many cases, each with keys of its own.
	maxCases, keysPerCase = 250, 3
)

// rig is two shards. Every key begins on s0.
type rig struct {
	*pgtest.Cluster
	t      *testing.T
	router *client.Client
	next   int
}

const byRange = "bucket_by = \"range\"\n"

func newRig(t *testing.T, options pgtest.Options, spares ...string) *rig {
	t.Helper()
	options.Shards, options.Config = []string{"s0", "s1"}, "max_pause = \"60s\"\nchunk_rows = 100\n"+options.Config
	r := &rig{t: t, next: 1, Cluster: pgtest.New(t, options)}
	r.ExecAll(workload.Schema)
	r.DB("s0").Exec(`INSERT INTO items SELECT b * 1000 + n, b, 0, 1 FROM generate_series(1, $1::int) b, generate_series(1, $2::int) n`, maxCases*keysPerCase, seedRows)
	r.Must("init")
	for _, name := range spares {
		r.AddSpare(name)
	}
	r.router = r.Client()
	return r
}

// keys returns some that no case has used.
func (r *rig) keys(n int) (keys []string) {
	for ; n > 0; n, r.next = n-1, r.next+1 {
		keys = append(keys, strconv.Itoa(r.next))
	}
	return keys
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	pgtest.Eventually(r.t, what, condition)
}

// failOver promotes a standby, with what it has.
func (r *rig) failOver(name string) {
	r.Fail(name)
	r.Promote(name)
}

// cutOff stops a standby that has everything so far.
func (r *rig) cutOff(name string) {
	r.AwaitSpare(name)
	r.Spare(name).Crash()
}

// enter returns the SQLSTATE that a writer gets from a shard, or "".
func (r *rig) enter(shard, key string) string {
	type coded interface {
		error
		SQLState() string
	}
	err := r.DB(shard).Try("SELECT bucketshift.enter($1)", key)
	if refused, ok := errors.AsType[coded](err); ok {
		return refused.SQLState()
	}
	must(r.t, err)
	return ""
}

func (r *rig) wantOwner(owner string, keys ...string) {
	r.t.Helper()
	for _, key := range keys {
		if ours, theirs := r.enter(owner, key), r.enter(other(owner), key); ours != "" || theirs == "" || theirs == "BS003" {
			r.t.Fatalf("%s must own key %s; it answers %q, and %s answers %q", owner, key, ours, other(owner), theirs)
		}
	}
}

func (r *rig) wantItems(shard string, want int, keys ...string) {
	r.t.Helper()
	for _, key := range keys {
		if got := len(r.Rows(shard, key).Items); got != want {
			r.t.Fatalf("%s has %d items of key %s, want %d", shard, got, key, want)
		}
	}
}

func other(shard string) string { return map[string]string{"s0": "s1", "s1": "s0"}[shard] }

var must = pgtest.NoError

// write is one that was acknowledged.
type write struct {
	key  string
	id   int64
	port int // of the server that did so
}

// ledger has writers that only insert, so the loss of one write says nothing of the next, and an observer of their keys' owners.
type ledger struct {
	rig  *rig
	keys []string
	stop func()

	mu      sync.Mutex
	writes  []write
	excused map[write]bool

	observer *pgtest.Observer
}

func (r *rig) startLedger(keys ...string) *ledger {
	l := &ledger{rig: r, keys: keys, excused: map[write]bool{}}
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for i, key := range keys {
		group.Go(func() { l.write(ctx, key, []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead}[i%2]) })
	}
	l.observer = r.StartObserver(10*time.Millisecond, keys...)
	l.stop = func() { cancel(); group.Wait(); l.observer.Stop() }
	r.t.Cleanup(l.stop)
	l.awaitWrites()
	return l
}

func (l *ledger) write(ctx context.Context, key string, isolation pgx.TxIsoLevel) {
	for id := time.Now().UnixNano(); ctx.Err() == nil; id++ {
		w := write{key: key, id: id}
		err := l.rig.router.WriteTx(ctx, key, pgx.TxOptions{IsoLevel: isolation}, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, "INSERT INTO request_log VALUES ($1::text::int, $2) RETURNING inet_server_port()", key, id).Scan(&w.port)
		})
		l.mu.Lock()
		if err == nil {
			l.writes = append(l.writes, w)
		} else if ctx.Err() == nil && !errors.Is(err, client.ErrCommitUnknown) {
			l.rig.t.Errorf("a writer of key %s got: %v", key, err)
		}
		l.mu.Unlock()
		time.Sleep(20 * time.Millisecond)
	}
}

// awaitWrites waits for a new write of each key, and a new look at an owner.
func (l *ledger) awaitWrites() {
	l.rig.t.Helper()
	l.mu.Lock()
	from, looks := len(l.writes), l.observer.Owned.Load()
	l.mu.Unlock()
	l.rig.await("a write of each key", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.observer.Owned.Load() > looks && !slices.ContainsFunc(l.keys, func(key string) bool {
			return !slices.ContainsFunc(l.writes[from:], func(w write) bool { return w.key == key })
		})
	})
}

// failOver promotes a standby. The returned function excuses the writes that the failed server acknowledged and the standby never received.
func (l *ledger) failOver(name string) (excuse func()) {
	r := l.rig
	failed, received := r.DB(name).Server.Port, map[string]bool{}
	if spare := r.Fail(name); name != "catalog" {
		for _, row := range spare.Query("SELECT bucket, request_id FROM request_log WHERE bucket::text = ANY ($1)", l.keys) {
			received[row] = true
		}
	}
	r.Promote(name)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, w := range l.writes {
			l.excused[w] = l.excused[w] || w.port == failed && !received[fmt.Sprintf("%s|%d", w.key, w.id)]
		}
	}
}

// judge ends the writers, and returns how many excused writes are lost.
func (l *ledger) judge(owner string) (lost int) {
	r := l.rig
	r.t.Helper()
	l.awaitWrites()
	l.stop()
	if n := l.observer.OwnedTwice.Load(); n > 0 {
		r.t.Fatalf("two shards accepted writes at once, in %d of %d looks", n, l.observer.Owned.Load())
	}
	r.wantOwner(owner, l.keys...)
	for _, key := range l.keys {
		rows := r.Rows(owner, key)
		if len(rows.Items) != seedRows {
			r.t.Fatalf("%s has %d items of key %s", owner, len(rows.Items), key)
		}
		for _, w := range l.writes {
			switch {
			case w.key != key || rows.Requests[w.id]:
			case l.excused[w]:
				lost++
			default:
				r.t.Fatalf("%s lacks write %d of key %s, which the server on port %d acknowledged", owner, w.id, key, w.port)
			}
		}
	}
	return lost
}
