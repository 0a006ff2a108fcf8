package standby

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const pingInterval = time.Second

// standbyFault is a failure that is certainly the standby's.
type standbyFault struct{ error }

func (u standbyFault) Unwrap() error { return u.error }

var (
	errLagging    = fmt.Errorf("it lags by more than %s, or follows another server", Patience)
	errNoStandby  = errors.New("it is not in recovery, so it is no standby")
	errAnotherOne = errors.New("it has restarted, or its URL leads to several servers")
	errSilent     = fmt.Errorf("it has not answered for %s", Patience)
)

// link is a pool of connections to one server since its last start. That server's history only grows,
// so a watermark that one connection has seen is visible to all.
type link struct {
	db       *pgxpool.Pool
	life     context.Context
	end      context.CancelCauseFunc
	started  atomic.Pointer[time.Time]
	users    atomic.Int32
	watchdog sync.WaitGroup
}

func openLink(server config.Server, name string) (*link, error) {
	cfg, err := pg.PoolConfig(server, pg.Use{Name: name, KeepReserve: true}, config.MaxCopyWorkers+1)
	if err != nil {
		return nil, err
	}
	l := &link{}
	cfg.AfterConnect = l.admit
	if l.db, err = pgxpool.NewWithConfig(context.Background(), cfg); err != nil {
		return nil, err
	}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.watchdog.Go(l.watch)
	return l, nil
}

func (l *link) admit(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var started time.Time
	if err := conn.QueryRow(ctx, `SELECT pg_postmaster_start_time()`).Scan(&started); err != nil {
		return err
	}
	l.started.CompareAndSwap(nil, &started)
	if !l.started.Load().Equal(started) {
		return standbyFault{errAnotherOne}
	}
	return nil
}

// watch ends the reads of a server that hangs.
func (l *link) watch() {
	for retry.Sleep(l.life, pingInterval) == nil {
		if l.users.Load() == 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(l.life, Patience)
		if err := l.db.Ping(ctx); err != nil && ctx.Err() != nil { // a read meets any other fault by itself
			l.end(errSilent)
		}
		cancel()
	}
}

// use returns a context that also ends with the link.
func (l *link) use(ctx context.Context) (_ context.Context, done func()) {
	l.users.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.life, func() { cancel(context.Cause(l.life)) })
	return ctx, func() {
		stop()
		cancel(nil)
		l.users.Add(-1)
	}
}

// await waits until the standby shows the watermark. The deadline may be zero.
func (l *link) await(ctx context.Context, watermark Watermark, deadline time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	late := errSilent
	shown, err := retry.Poll(ctx, deadline, 200*time.Microsecond, 50*time.Millisecond, func() (shown bool, err error) {
		var recovering bool
		err = l.db.QueryRow(ctx, "SELECT pg_is_in_recovery(), coalesce("+string(watermark)+", false)", pgx.QueryExecModeExec).Scan(&recovering, &shown)
		if err == nil && !recovering {
			err = errNoStandby
		} else if err == nil {
			late = errLagging
		}
		return shown, err
	})
	switch {
	case shown:
		return nil
	case err == nil:
		return ErrBehind
	case l.life.Err() != nil:
		return standbyFault{context.Cause(l.life)}
	case ctx.Err() != nil:
		return standbyFault{late}
	}
	return standbyFault{err}
}

func (l *link) close(cause error) {
	l.end(cause)
	l.watchdog.Wait()
	pg.ClosePools(l.db)
}
