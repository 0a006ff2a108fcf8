package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/retry"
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

// withLock runs work if a statement that takes an advisory lock returns true. The lock lasts as long as its own connection.
func (c *Catalog) withLock(ctx context.Context, use pg.Use, key int32, take string, work func(*pgx.Conn) error) error {
	conn, err := pg.Connect(ctx, c.Server, use)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	var taken bool
	if err := conn.QueryRow(ctx, take, key).Scan(&taken); err != nil || !taken {
		return err
	}
	return work(conn)
}

// Exclusive runs work while no other process does so. It waits at most the connection's lock_timeout.
func (c *Catalog) Exclusive(ctx context.Context, work func() error) error {
	return c.withLock(ctx, pg.Use{}, lockAdmin, `SELECT true FROM pg_advisory_lock($1, 0)`, func(*pgx.Conn) error { return work() })
}

// Deciding runs work, unless another process does so. The timeout keeps a process that hangs from blocking the others for ever.
func (c *Catalog) Deciding(ctx context.Context, work func() error) error {
	const take = `SELECT pg_try_advisory_lock($1, 0) FROM set_config('idle_session_timeout', '1h', false)`
	return c.withLock(ctx, pg.Use{}, lockDecision, take, func(*pgx.Conn) error { return work() })
}

// StayAnnounced holds the lock by which commands know that a serve runs, until its connection fails or the process hangs.
func (c *Catalog) StayAnnounced(ctx context.Context, announced func()) error {
	const take = `SELECT true FROM pg_advisory_lock_shared($1, 0), set_config('idle_session_timeout', '10s', false)`
	return c.withLock(ctx, pg.Use{Name: "bucketshift serve"}, lockServe, take, func(conn *pgx.Conn) (err error) {
		announced()
		_, err = retry.Poll(ctx, time.Time{}, time.Second, 2*time.Second, func() (bool, error) {
			asking, cancel := context.WithTimeout(ctx, QueryTimeout)
			defer cancel()
			return false, conn.Ping(asking)
		})
		return err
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
