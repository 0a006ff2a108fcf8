package pg

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
)

// A spare pool is closed unless it is taken within this time.
const spareTime = 2 * time.Second

// A lent connection is pinged before its use if it has been idle for this long.
const pingAfter = 5 * time.Second

// Spares passes pools on from one move to the next. Starting backends, filling their
// caches and planning their statements is most of what a small move costs the servers.
type Spares struct {
	mu   sync.Mutex
	idle []*Lent
}

// Lent is a pool whose connections bear its present user's name whenever they are in use.
type Lent struct {
	*pgxpool.Pool
	kind   poolKind
	name   atomic.Pointer[string]
	book   atomic.Pointer[Booker]
	expiry *time.Timer
}

// Booker is asked before a pool opens a connection. Its results are those of Book.
type Booker func(ctx context.Context) (release func(), err error)

// GrowBy has the pool ask before each further connection, until it is taken back.
func (l *Lent) GrowBy(book Booker) { l.book.Store(&book) }

type poolKind struct {
	server string
	use    Use // without its name
	size   int32
}

// Take returns a spare pool of this kind, or else opens one.
func (s *Spares) Take(server config.Server, use Use, size int32) (*Lent, error) {
	l := &Lent{kind: poolKind{server.Name, use, size}}
	l.kind.use.Name = ""
	if spare := s.remove(func(idle *Lent) bool { return idle.kind == l.kind && idle.expiry.Stop() }); spare != nil {
		spare.name.Store(&use.Name)
		return spare, nil
	}
	cfg, err := PoolConfig(server, use, size)
	if err != nil {
		return nil, err
	}
	l.name.Store(&use.Name)
	cfg.BeforeConnect = l.beforeConnect
	cfg.PrepareConn = l.rename
	// A ping costs a round trip, and a driver's probe notices a lost server anyway.
	cfg.ShouldPing = func(_ context.Context, conn pgxpool.ShouldPingParams) bool { return conn.IdleDuration > pingAfter }
	if use.Origin {
		cfg.AfterConnect, cfg.BeforeClose = setUpOrigin, giveUpOrigin
	}
	l.Pool, err = pgxpool.NewWithConfig(context.Background(), cfg)
	return l, err
}

func (l *Lent) beforeConnect(ctx context.Context, conn *pgx.ConnConfig) (err error) {
	conn.RuntimeParams["application_name"] = *l.name.Load()
	if book := l.book.Load(); book != nil {
		traced := conn.Tracer.(tracer)
		traced.connected, err = (*book)(ctx)
		conn.Tracer = traced
	}
	return err
}

// rename comes before any use, since a driver's successor finds what to end by that name. A connection that fails is replaced.
func (l *Lent) rename(ctx context.Context, conn *pgx.Conn) (bool, error) {
	name := *l.name.Load()
	if conn.PgConn().ParameterStatus("application_name") == name {
		return true, nil
	}
	bounded, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := conn.Exec(bounded, "SET application_name = "+Literal(name))
	return err == nil, ctx.Err()
}

// Keep takes back a pool that nobody uses any more, and that has shown no fault.
func (s *Spares) Keep(l *Lent) {
	if l.kind.use.Origin { // they are too scarce to lie idle
		ClosePools(l.Pool)
		return
	}
	l.book.Store(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, l)
	l.expiry = time.AfterFunc(spareTime, func() {
		s.remove(func(idle *Lent) bool { return idle == l })
		ClosePools(l.Pool)
	})
}

// Close closes the spare pools now.
func (s *Spares) Close() {
	s.mu.Lock()
	var pools []*pgxpool.Pool
	for _, l := range s.idle {
		l.expiry.Stop()
		pools = append(pools, l.Pool)
	}
	s.idle = nil
	s.mu.Unlock()
	ClosePools(pools...)
}

func (s *Spares) remove(wanted func(*Lent) bool) *Lent {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.idle, wanted)
	if i < 0 {
		return nil
	}
	l := s.idle[i]
	s.idle = slices.Delete(s.idle, i, i+1)
	return l
}
