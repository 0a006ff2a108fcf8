package pg

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// A migration that waits for one of our table locks makes every later query of that table wait behind it. So while
// any of our connections has been in use for long, an extra connection checks for such a migration, and ends the sessions in its way.
// To cancel their statements would not do: a backend ignores that while it waits for us to read or to send.

const (
	// longUse is how long a connection may be in use before the checks begin.
	longUse       = 400 * time.Millisecond
	checkInterval = 200 * time.Millisecond
	// The extra connection is closed after this long without a long use, and opened at most this often.
	watcherIdle = time.Second
	// backendPID is the key of a connection's CustomData. Behind a proxy, PgConn.PID is not the backend's.
	backendPID = "pid"
)

// blockersSQL lists those of the backends $1 that hold a lock which DDL waits for. A waiter for a weaker lock, such as VACUUM,
// has no writer behind it. A commit that waits for a synchronous standby is spared: ending it would show it before it is safe.
const blockersSQL = `
	WITH locks AS MATERIALIZED (
	  SELECT pid, relation, mode, granted FROM pg_locks
	   WHERE locktype = 'relation' AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
	SELECT DISTINCT ON (ours.pid) ours.pid, waiter.pid AS waiter, c.oid::regclass::text
	  FROM locks waiter JOIN locks ours USING (relation) JOIN pg_class c ON c.oid = relation JOIN pg_stat_activity a ON a.pid = ours.pid
	 WHERE NOT waiter.granted AND waiter.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
	   AND ours.granted AND ours.pid = ANY ($1::int[]) AND ours.pid = ANY (pg_blocking_pids(waiter.pid))
	   AND c.relnamespace IS DISTINCT FROM to_regnamespace('bucketshift')
	   AND starts_with(a.application_name, 'bucketshift') AND a.wait_event IS DISTINCT FROM 'SyncRep'`

var (
	lockWatchers sync.Map // by the server's URL
	terminations atomic.Int64
)

// NoteGivingWay returns a function that reports whether a connection of this process has given way to a migration since.
func NoteGivingWay() (gaveWay func() bool) {
	before := terminations.Load()
	return func() bool { return terminations.Load() != before }
}

// RetryAfterGivingWay runs work again if one of its sessions was ended for a migration.
// It keeps trying while the migration holds its locks, up to retry.Outage.
func RetryAfterGivingWay(ctx context.Context, work func() error) error {
	gaveWay := NoteGivingWay()
	again := func(err error) bool { return gaveWay() && Transient(err) }
	if err := work(); err == nil || !again(err) { // the limit counts from the first failure, since work may take hours
		return err
	}
	return retry.While(ctx, retry.Outage, again, work)
}

// lockWatcher knows which of this process's connections to one database are in use. pgx tells it, as their tracer.
type lockWatcher struct {
	server config.Server

	mu      sync.Mutex
	uses    map[*pgconn.PgConn]use
	lent    []loan
	running bool
}

type use struct {
	pid    string
	socket net.Conn
	since  time.Time
	depth  int // a query on a connection that was acquired is a use within a use
	log    *zerolog.Logger
}

func lockWatcherOf(server config.Server) *lockWatcher {
	l, _ := lockWatchers.LoadOrStore(server.URL, &lockWatcher{server: server, uses: map[*pgconn.PgConn]use{}})
	return l.(*lockWatcher)
}

func (l *lockWatcher) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	return ctx
}

func (l *lockWatcher) TraceAcquireEnd(ctx context.Context, _ *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	if data.Conn != nil {
		l.begin(ctx, data.Conn.PgConn())
	}
}

func (l *lockWatcher) TraceRelease(_ *pgxpool.Pool, data pgxpool.TraceReleaseData) {
	l.end(data.Conn.PgConn())
}

func (l *lockWatcher) TraceQueryEnd(_ context.Context, conn *pgx.Conn, _ pgx.TraceQueryEndData) {
	l.end(conn.PgConn())
}

func (l *lockWatcher) begin(ctx context.Context, conn *pgconn.PgConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.uses[conn]
	if u.depth == 0 {
		u.pid, _ = conn.CustomData()[backendPID].(string)
		u.socket, u.since, u.log = conn.Conn(), time.Now(), zerolog.Ctx(ctx)
	}
	u.depth++
	l.uses[conn] = u
	if !l.running {
		l.running = true
		go l.run()
	}
}

func (l *lockWatcher) end(conn *pgconn.PgConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if u := l.uses[conn]; u.depth > 1 {
		u.depth--
		l.uses[conn] = u
	} else {
		delete(l.uses, conn)
	}
}

// longUses returns the connections that have been in use for long, by pid. If there is no use at all and mayStop is set, the caller must stop running.
func (l *lockWatcher) longUses(mayStop bool) (long map[string]use, running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	long = map[string]use{}
	for _, u := range l.uses {
		if time.Since(u.since) >= longUse {
			long[u.pid] = u
		}
	}
	l.running = len(l.uses) > 0 || !mayStop
	return long, l.running
}

// LookWith lends a pool to look for migrations with, until ctx ends. That saves a connection, and works on a server that has none to spare.
func LookWith(ctx context.Context, server config.Server, pool *pgxpool.Pool) {
	l := lockWatcherOf(server)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lent = append(l.lent, loan{ctx, pool})
}

type loan struct {
	life context.Context
	pool *pgxpool.Pool
}

// borrow returns nil if no pool is lent.
func (l *lockWatcher) borrow() *pgxpool.Pool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lent = slices.DeleteFunc(l.lent, func(one loan) bool { return one.life.Err() != nil }); len(l.lent) == 0 {
		return nil
	}
	return l.lent[0].pool
}

// run ignores failures: the next round tries again, and the work itself meets any fault of the server.
func (l *lockWatcher) run() {
	var own *pgconn.PgConn
	var needed time.Time // when its own connection was last needed
	for {
		time.Sleep(checkInterval)
		lent := l.borrow()
		long, running := l.longUses(own == nil)
		if !running {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		switch {
		case len(long) == 0:
		case lent != nil:
			_ = lent.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return l.terminateBlockers(ctx, conn.Conn().PgConn(), long) })
		case own == nil && time.Since(needed) > watcherIdle:
			needed = time.Now()
			if own, _ = pgconn.ConnectConfig(ctx, &Config(l.server, Use{Name: "bucketshift lookout", KeepReserve: true}).Config); own == nil {
				break
			}
			fallthrough
		case own != nil:
			if l.terminateBlockers(ctx, own, long) == nil {
				needed = time.Now()
			}
		}
		if own != nil && time.Since(needed) > watcherIdle {
			_ = own.Close(ctx)
			own = nil
		}
		cancel()
	}
}

func (l *lockWatcher) terminateBlockers(ctx context.Context, conn *pgconn.PgConn, long map[string]use) error {
	pids := [][]byte{[]byte("{" + strings.Join(slices.Collect(maps.Keys(long)), ",") + "}")}
	found := conn.ExecParams(ctx, blockersSQL, pids, nil, nil, nil).Read()
	if found.Err != nil || len(found.Rows) == 0 {
		return found.Err
	}
	terminations.Add(1) // before any work fails because its session has ended
	first := found.Rows[0]
	long[string(first[0])].log.Info().Msg(refusal.Printable(fmt.Sprintf("giving way on %s to pid %s, which waits to lock %s; the work is then done again",
		l.server.Name, first[1], first[2])))
	ended := conn.ExecParams(ctx, "SELECT pid, pg_terminate_backend(pid) FROM ("+blockersSQL+") blockers", pids, nil, nil, nil).Read()
	for _, row := range ended.Rows {
		_ = long[string(row[0])].socket.Close() // or a copy at a limited rate would first work through all that the socket holds
	}
	return ended.Err
}
