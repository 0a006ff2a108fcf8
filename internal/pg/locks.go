package pg

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ShortLockPatience is how long WithShortLock keeps trying.
const ShortLockPatience = 30 * time.Second

// WithShortLock runs DDL whose lock would make the application queue behind it. Each try waits 100 ms at most.
func WithShortLock(ctx context.Context, db *pgxpool.Pool, work func(tx pgx.Tx) error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL lock_timeout = '100ms'"}, work)
		if err != nil && Code(err) != LockNotAvailable {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(ShortLockPatience))
	return err
}
