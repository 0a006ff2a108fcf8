package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	// The server ends a silent holder's session after this long, and with it the lock.
	leaseIdleTimeout = "6s"
	leaseTimeout     = 5 * time.Second
)

// ErrLeased means that another process drives the move, or deletes the copy.
var ErrLeased = errors.New("another process is running the move")

// ErrLeaseLost wraps a failure after which a new lease may succeed, such as a lost connection.
var ErrLeaseLost = errors.New("this process has lost its lock in the catalog")

// ErrRejected wraps any other failure of a lease's statement, such as a missing privilege or a full disk.
var ErrRejected = errors.New("the catalog has rejected a statement")

// session holds an advisory lock on a connection of its own. Its holder writes to the catalog
// only through it, so one that has lost the lock can write nothing. Use it at least once a second.
type session struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

// open connects. take queues the statements that get the lock and record this process as its holder.
func (s *session) open(ctx context.Context, c *Catalog, name string, take func(batch *pgx.Batch, process string)) (err error) {
	host, _ := os.Hostname() // only a label
	signIn := func() error {
		err := s.send(func(batch *pgx.Batch) {
			batch.Queue(`SELECT set_config('idle_session_timeout', $1, false), set_config('idle_in_transaction_session_timeout', $1, false),
			                    set_config('application_name', $2, false)`, leaseIdleTimeout, name)
			batch.Queue(asyncCommit)
			take(batch, fmt.Sprintf("%s:%d", host, os.Getpid()))
		})
		if err != nil {
			pg.Close(s.conn)
		}
		return err
	}
	// A connection that the pool can spare saves a login. It may have been cut since its last use.
	if s.conn = spare(ctx, c.DB); s.conn != nil {
		if err := signIn(); !errors.Is(err, ErrLeaseLost) {
			return err
		}
	}
	if s.conn, err = pg.Connect(ctx, c.Server, pg.Use{Name: name}); err != nil {
		return err
	}
	return signIn()
}

// spare takes an idle connection out of a pool for good, or returns nil.
func spare(ctx context.Context, db *pgxpool.Pool) (taken *pgx.Conn) {
	for _, conn := range db.AcquireAllIdle(ctx) {
		if taken == nil {
			taken = conn.Hijack()
		} else {
			conn.Release()
		}
	}
	return taken
}

// Close gives the lock up. It is released first, so that whoever is told next can take it at once.
func (s *session) Close() {
	_ = s.use(func(ctx context.Context) error { // closing the connection releases it in any case
		_, err := s.conn.Exec(ctx, `SET application_name = 'bucketshift'; SELECT pg_advisory_unlock_all()`)
		return err
	})
	pg.Close(s.conn)
}

// During runs work, and beside it calls beat, which must use the session, at each interval. If beat fails, work's context ends.
func (s *session) During(ctx context.Context, interval time.Duration, beat, work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer stop(nil)
	beating.Go(func() {
		for retry.Sleep(ctx, interval) == nil {
			if err := beat(ctx); err != nil {
				stop(err)
			}
		}
	})
	if err := work(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// use takes no context: cancelling a statement would close the connection, and lose the lock.
func (s *session) use(work func(ctx context.Context) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), leaseTimeout)
	defer cancel()
	switch err := work(ctx); {
	case err == nil, errors.Is(err, ErrLeased):
		return err
	case s.conn.IsClosed(), pg.Transient(err), errors.Is(err, errNoGroup):
		return fmt.Errorf("%w: %w", ErrLeaseLost, err)
	default:
		return fmt.Errorf("%w: %w", ErrRejected, err)
	}
}

// send runs the statements that fill queues, as one transaction.
func (s *session) send(fill func(batch *pgx.Batch)) error {
	var batch pgx.Batch
	fill(&batch)
	return s.use(func(ctx context.Context) error { return s.conn.SendBatch(ctx, &batch).Close() })
}

// asyncCommit is for changes that a crash may harmlessly undo.
const asyncCommit = `SELECT set_config('synchronous_commit', 'off', true)`
