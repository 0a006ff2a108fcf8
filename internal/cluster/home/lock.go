package home

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Another process's repair is waited for this long.
const lockTimeout = time.Minute

// connect opens a session that the server ends if its process hangs. One end of a comparison may wait long for the other.
// It comes from a pool, so that it counts as in use, and gives way to a migration, also between its statements.
// If it is locking, it holds the shard's lock until it is disconnected.
func connect(ctx context.Context, server config.Server, locking bool) (_ *pgx.Conn, disconnect func(), err error) {
	pool, err := pg.Pool(server, pg.Use{}, 1)
	if err != nil {
		return nil, nil, err
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		pg.ClosePools(pool)
		return nil, nil, pg.Unreachable(server.Name, err)
	}
	disconnect = func() {
		conn.Release()
		pg.ClosePools(pool)
	}
	_, err = conn.Exec(ctx, `SET idle_session_timeout = '15min'; SET idle_in_transaction_session_timeout = '15min'`)
	if err == nil && locking {
		err = lock(ctx, conn.Conn(), server.Name)
	}
	if err != nil {
		disconnect()
		return nil, nil, err
	}
	return conn.Conn(), disconnect, nil
}

// lock lets one process at a time change a shard's subscriptions, until the session ends.
// It polls, since a statement that waits would hold a snapshot, and could hold up the other process's new slot.
func lock(ctx context.Context, conn *pgx.Conn, shard string) error {
	return retry.While(ctx, lockTimeout, refusal.Is, func() error {
		var locked bool
		if err := conn.QueryRow(ctx, `SELECT pg_try_advisory_lock(hashtextextended('bucketshift home tables', 0))`).Scan(&locked); err != nil || locked {
			return err
		}
		return refusal.New(refusal.Failed, "another process is working on the home tables of %s", shard).Then("let it finish, and run the command again")
	})
}

// Lock keeps other processes' repairs off some shards, until unlock is called.
func Lock(ctx context.Context, shards ...config.Server) (unlock func(), err error) {
	var disconnects []func()
	unlock = func() {
		for _, disconnect := range disconnects {
			disconnect()
		}
	}
	for _, server := range shards {
		_, disconnect, err := connect(ctx, server, true)
		if err != nil {
			unlock()
			return nil, err
		}
		disconnects = append(disconnects, disconnect)
	}
	return unlock, nil
}
