package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

const (
	leaseName = "bucketshift lease "
	// The server ends a silent holder's session after this long, and with it the lock.
	leaseIdle    = "6s"
	leaseTimeout = 5 * time.Second
)

// ErrLeased means that another process drives the move.
var ErrLeased = errors.New("another process drives the move")

// ErrLeaseLost wraps every failure of a lease's connection.
var ErrLeaseLost = errors.New("the lease is lost")

// Lease is the right to drive one move: an advisory lock on a connection of its own. A driver writes to the
// catalog only through it, so one that has lost the lease can write nothing. Use it at least once a second.
type Lease struct {
	move int64
	mu   sync.Mutex
	conn *pgx.Conn
}

// Lease takes a move's lease, or returns ErrLeased.
func (c *Catalog) Lease(ctx context.Context, move int64) (*Lease, error) {
	conn, err := pg.Connect(ctx, c.Server, pg.Use{Name: fmt.Sprint(leaseName, move)})
	if err != nil {
		return nil, err
	}
	l := &Lease{move: move, conn: conn}
	host, _ := os.Hostname() // only a label
	err = l.do(func(ctx context.Context, tx pgx.Tx) error {
		var taken bool
		err := tx.QueryRow(ctx, `
			SELECT pg_try_advisory_lock($1, ($2::bigint % 2147483647)::int)
			  FROM set_config('idle_session_timeout', $3, false) a, set_config('idle_in_transaction_session_timeout', $3, false) b`,
			lockLease, move, leaseIdle).Scan(&taken)
		if err != nil || !taken {
			return errors.Join(err, ErrLeased)
		}
		_, err = tx.Exec(ctx, `
			UPDATE bucketshift.move SET driver = $2, driver_pid = pg_backend_pid(), heartbeat = now(), progress = progress - 'waiting_for'
			  FROM set_config('synchronous_commit', 'off', true) WHERE id = $1`, move, fmt.Sprintf("%s:%d", host, os.Getpid()))
		return err
	})
	if err != nil {
		pg.Close(conn)
		return nil, err
	}
	return l, nil
}

// Close gives the lease up. The lock is released first, so that whoever is told next can take it at once.
func (l *Lease) Close() {
	_ = l.use(func(ctx context.Context) error { // closing the connection releases it in any case
		_, err := l.conn.Exec(ctx, `SET application_name = 'bucketshift'; SELECT pg_advisory_unlock_all()`)
		return err
	})
	pg.Close(l.conn)
}

// use takes no context: cancelling a statement would close the connection, and lose the lease.
func (l *Lease) use(work func(ctx context.Context) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), leaseTimeout)
	defer cancel()
	if err := work(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrLeaseLost, err)
	}
	return nil
}

func (l *Lease) do(work func(ctx context.Context, tx pgx.Tx) error) error {
	return l.use(func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, l.conn, func(tx pgx.Tx) error { return work(ctx, tx) })
	})
}

// set changes the move, and notes the event if anything changed.
func (l *Lease) set(event, setWhere string, args ...any) error {
	return l.do(func(ctx context.Context, tx pgx.Tx) error { return l.setIn(ctx, tx, event, setWhere, args...) })
}

func (l *Lease) setIn(ctx context.Context, tx pgx.Tx, event, setWhere string, args ...any) error {
	tag, err := tx.Exec(ctx, "UPDATE bucketshift.move SET "+setWhere+" AND id = $1", append([]any{l.move}, args...)...)
	if err != nil || tag.RowsAffected() == 0 || event == "" {
		return err
	}
	return note(ctx, tx, l.move, event)
}

// Read reads the move.
func (l *Lease) Read() (m Move, err error) {
	err = l.use(func(ctx context.Context) (err error) {
		m, err = readMove(ctx, l.conn, l.move)
		return err
	})
	return m, err
}

// Beat records progress. It waits for no disk and no standby.
func (l *Lease) Beat(p Progress) error {
	return l.set("", "progress = $2, heartbeat = now() FROM set_config('synchronous_commit', 'off', true) WHERE true", p)
}

// NextGeneration returns a number above the one named, and above all that any driver of the move has had.
func (l *Lease) NextGeneration(above int64) (generation int64, err error) {
	err = l.use(func(ctx context.Context) error {
		return l.conn.QueryRow(ctx, `UPDATE bucketshift.move SET generation = greatest(generation, $2) + 1 WHERE id = $1 RETURNING generation`,
			l.move, above).Scan(&generation)
	})
	return generation, err
}

// Note adds a step to the history, unless it repeats the last.
func (l *Lease) Note(text string) error {
	return l.set(text, `heartbeat = now() WHERE $2 IS DISTINCT FROM (SELECT text FROM bucketshift.event WHERE move_id = $1 ORDER BY id DESC LIMIT 1)`, text)
}

// SetPhase records a phase before the cutover. Nothing is lost if a crash undoes it.
func (l *Lease) SetPhase(phase Phase, p Progress) error {
	return l.set(string(phase), "phase = $2, progress = $3 FROM set_config('synchronous_commit', 'off', true) WHERE phase <> $2", phase, p)
}

// SetRoute is Catalog.SetRoute for a driver.
func (l *Lease) SetRoute(r Route) error {
	return l.do(func(ctx context.Context, tx pgx.Tx) error { return setRoute(ctx, tx, r) })
}

// Answer records a comparison's report, as the answer to every verify up to the one named.
func (l *Lease) Answer(asked int64, report verify.Report) error {
	return l.set("", "verify_answered = greatest(verify_answered, $2), report = $3 WHERE true", asked, report)
}

// Refuse answers a request for the cutover, and holds the move again.
func (l *Lease) Refuse(request int64, r *refusal.Refusal) error {
	return l.set("cutover refused: "+r.Problem, "goal = 'hold', failure = $3 WHERE request = $2 AND goal = 'cutover'", request, r)
}

// Stop records why the move cannot go on.
func (l *Lease) Stop(r *refusal.Refusal) error {
	return l.set("stopped: "+r.Problem, "stopped = true, failure = $2, progress = progress - 'lag_bytes' - 'lag_seconds' WHERE live", r)
}

// GiveUp sets the goal to cancel. The reason may be nil.
func (l *Lease) GiveUp(why string, r *refusal.Refusal) error {
	return l.set("cancelling: "+why, "goal = 'cancel', request = request + 1, failure = $2 WHERE goal <> 'cancel'", r)
}

// Expire cancels a move back that nobody has asked for in time.
func (l *Lease) Expire() error {
	return l.set("cancelling: keep_source is over", "goal = 'cancel', request = request + 1 WHERE goal = 'hold' AND expires_at <= now()")
}

// Fail records why a cleanup was refused.
func (l *Lease) Fail(r *refusal.Refusal) error {
	return l.set("cleanup refused: "+r.Problem, "failure = $2 WHERE failure IS DISTINCT FROM $2", r)
}

// CutOver records the new owner. pauseMS is nil if the driver that made the cutover did not live to tell.
func (l *Lease) CutOver(r Route, pauseMS *float64, p Progress) error {
	event := "moved"
	if pauseMS != nil {
		event = fmt.Sprintf("moved, with a pause of %.1f ms", *pauseMS)
	}
	return l.do(func(ctx context.Context, tx pgx.Tx) error {
		if err := setRoute(ctx, tx, r); err != nil {
			return err
		}
		return l.setIn(ctx, tx, event, "phase = 'moved', cutover_at = now(), pause_ms = $2, progress = $3, failure = NULL WHERE cutover_at IS NULL", pauseMS, p)
	})
}

// Finish ends a move that was cut over. If it is reversible, the move back begins in the same transaction.
func (l *Lease) Finish(keepSource time.Duration) error {
	return l.do(func(ctx context.Context, tx pgx.Tx) error {
		m, err := readMove(ctx, tx, l.move)
		if err != nil {
			return err
		}
		if err := l.setIn(ctx, tx, "finished; the old copy is kept", "live = false, failure = NULL, goal = 'cutover' WHERE true"); err != nil {
			return err
		}
		if err := markDone(ctx, tx, m.Bucket, m.Target, m.ID, "the bucket has moved back onto the old copy"); err != nil || !m.Options.Reversible {
			return err
		}
		m.Options.Reversible, m.Options.Force, m.Options.Deadline = false, false, nil
		_, err = insert(ctx, tx, Move{
			Bucket: m.Bucket, Source: m.Target, Target: m.Source, Rollback: true, Goal: Hold, Options: m.Options, Admitted: true,
			ExpiresAt: new(m.CutoverAt.Add(keepSource)),
		}, m.ID)
		return err
	})
}

// End closes a move that will not be driven again: it is cancelled, unless it was cut over.
func (l *Lease) End(why string) error {
	return l.set(why, "live = false, phase = CASE WHEN cutover_at IS NULL THEN 'cancelled' ELSE phase END WHERE live")
}
