package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	// ShortLockPatience is how long WithShortLock keeps trying.
	ShortLockPatience = 30 * time.Second
	// quietTries fail without a word, as they do on any busy table.
	quietTries = 5
)

// Session is a connection or a pool.
type Session interface {
	Querier
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// Locked is what some work must lock: a table with its partitions, a sequence, or without an Object all of a schema.
type Locked struct{ Schema, Object string }

// OwnSchema is bucketshift's own tables.
var OwnSchema = Locked{Schema: "bucketshift"}

// WithShortLock runs work whose locks would make the application queue behind it. A try waits 100 ms for a lock.
// If tries go on failing, the logger in ctx is told who is in the way.
func WithShortLock(ctx context.Context, db Session, locked Locked, work func(tx pgx.Tx) error) error {
	tries := 0
	err := retry.While(ctx, ShortLockPatience, func(err error) bool { return Code(err) == LockNotAvailable }, func() error {
		if tries++; tries == quietTries+1 {
			zerolog.Ctx(ctx).Info().Msgf("waiting up to %s to lock %s", ShortLockPatience, locked.describe(ctx, db))
		}
		return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL lock_timeout = '100ms'"}, work)
	})
	if Code(err) == LockNotAvailable {
		return refusal.New(refusal.Refused, "gave up after %s of waiting to lock %s", ShortLockPatience, locked.describe(ctx, db)).
			Then("let that long transaction finish, or end it, and run the command again; it continues where it stopped")
	}
	return err
}

// ExecWithShortLock is WithShortLock for statements alone.
func ExecWithShortLock(ctx context.Context, db Session, locked Locked, statements string, args ...any) error {
	return WithShortLock(ctx, db, locked, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, statements, args...)
		return err
	})
}

// describe names the thing, and the oldest transactions that have a lock on it.
func (l Locked) describe(ctx context.Context, q Querier) string {
	name := "schema " + l.Schema
	if l.Object != "" {
		name = l.Schema + "." + l.Object
	}
	var users string
	err := q.QueryRow(ctx, `
		SELECT coalesce(string_agg(who, ', '), 'another transaction') FROM (
		  SELECT coalesce('pid ' || l.pid, 'a prepared transaction') || coalesce(' (' || nullif(a.application_name, '') || ')', '') AS who
		    FROM pg_locks l JOIN pg_class c ON c.oid = coalesce(pg_partition_root(l.relation), l.relation)
		    JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN pg_stat_activity a ON a.pid = l.pid
		   WHERE l.granted AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		     AND n.nspname = $1 AND $2 IN ('', c.relname::text)
		   GROUP BY 1 ORDER BY min(a.xact_start) LIMIT 3) oldest`, l.Schema, l.Object).Scan(&users)
	if err == nil {
		name += ", which is in use by " + users
	}
	return refusal.Printable(name)
}
