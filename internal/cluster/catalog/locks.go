package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// The first keys of the catalog's two-key advisory locks.
const (
	lockLease int32 = 0x62730001 + iota
	lockAdmin
	lockAdmission
	lockServe
	lockDecision
	lockCleaning = lockLease + 16
)

// Exclusive runs work while no other process does so. It waits at most the connection's lock_timeout.
// Unlike a session's lock this one never expires, since nothing would stop a holder that has hung and wakes up.
func (c *Catalog) Exclusive(ctx context.Context, work func() error) error {
	conn, err := pg.Connect(ctx, c.Server, pg.Use{})
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock($1, 0)`, lockAdmin); err != nil {
		return err
	}
	return work()
}

// holding runs work for as long as a session has the lock that a function tries to take. It does nothing if another process has that.
func (c *Catalog) holding(ctx context.Context, name, tryLock string, key int32, work func(context.Context) error) error {
	var s session
	err := s.open(ctx, c, name, func(batch *pgx.Batch, _ string) {
		batch.Queue(`SELECT WHERE `+tryLock+`($1, 0)`, key).Exec(leasedIfNone)
	})
	if errors.Is(err, ErrLeased) {
		return nil
	} else if err != nil {
		return err
	}
	defer s.Close()
	return s.During(ctx, time.Second, func(context.Context) error { return s.use(s.conn.Ping) }, work)
}

// Deciding runs work, unless another process does so.
func (c *Catalog) Deciding(ctx context.Context, work func(context.Context) error) error {
	return c.holding(ctx, "bucketshift auto", "pg_try_advisory_lock", lockDecision, work)
}

// StayAnnounced holds the lock by which commands know that a serve runs, until its connection fails or the process hangs.
func (c *Catalog) StayAnnounced(ctx context.Context, announced func()) error {
	return c.holding(ctx, "bucketshift serve", "pg_try_advisory_lock_shared", lockServe, func(ctx context.Context) error {
		announced()
		<-ctx.Done()
		return ctx.Err()
	})
}

// Served reports whether a serve is running.
func (c *Catalog) Served(ctx context.Context) (served bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	err = c.DB.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid::bigint = $1 AND objid = 0 AND objsubid = 2 AND granted
		                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, lockServe).Scan(&served)
	return served, err
}
