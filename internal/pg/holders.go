package pg

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/retry"
)

// Locks is a condition on pg_locks.
type Locks string

// Writes matches the locks that a transaction holds once it has written to a table. They last until its commit is visible.
// Drivers are left out, since each writes only the bucket that it moves.
const Writes Locks = `mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
	AND coalesce(pid, 0) NOT IN (SELECT pid FROM pg_stat_activity WHERE application_name ~ '^bucketshift [0-9a-f]{16} ')`

// Writing is Writes on some tables.
func Writing(tables []uint32) Locks {
	return Locks(fmt.Sprintf("relation = ANY ('%s') AND %s", OIDArray(tables), Writes))
}

// Maintaining is the locks that keep a table from being published: those of VACUUM, CREATE INDEX and other DDL.
func Maintaining(tables []uint32) Locks {
	return Locks(fmt.Sprintf("relation = ANY ('%s') AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock', 'SIReadLock')", OIDArray(tables)))
}

// OIDArray is the text of an oid[].
func OIDArray(oids []uint32) string {
	return "{" + List(oids, ",", func(_ int, oid uint32) string { return fmt.Sprint(oid) }) + "}"
}

// Holder is a transaction that holds a lock.
type Holder struct {
	PID         int32 // 0 for a prepared transaction
	Transaction string
	Table       uint32 // one that it has locked, if the lock is on tables
}

// Holders is a list of such transactions.
type Holders []Holder

func (h Holders) String() string {
	return List(h[:min(len(h), 10)], ", ", func(_ int, one Holder) string {
		if one.PID == 0 {
			return "a prepared transaction (see pg_prepared_xacts)"
		}
		return fmt.Sprint("pid ", one.PID)
	})
}

func (h Holders) has(one Holder) bool {
	return slices.ContainsFunc(h, func(other Holder) bool { return other.Transaction == one.Transaction && other.PID == one.PID })
}

// Holders lists the transactions of this database that hold the locks.
func (l Locks) Holders(ctx context.Context, q Querier) (Holders, error) {
	return Rows[Holder](ctx, q, `
		SELECT coalesce(pid, 0), virtualtransaction, coalesce(min(relation), 0) FROM pg_locks
		 WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND `+string(l)+` GROUP BY 1, 2 ORDER BY 1`,
		pgx.QueryExecModeExec)
}

// Await waits until the transactions that hold the locks now have ended. It queues for
// nothing, so nobody queues behind it. waiting names them once that takes more than a moment.
func (l Locks) Await(ctx context.Context, q Querier, waiting func(Holders)) error {
	return l.await(ctx, q, time.Time{}, waiting)
}

// AwaitUntil is Await with a deadline, at which it returns nil. Unlike a context's deadline, it never closes the connection.
func (l Locks) AwaitUntil(ctx context.Context, q Querier, deadline time.Time) error {
	return l.await(ctx, q, deadline, func(Holders) {})
}

func (l Locks) await(ctx context.Context, q Querier, deadline time.Time, waiting func(Holders)) error {
	var left Holders
	began := time.Now()
	_, err := retry.Poll(ctx, deadline, 2*time.Millisecond, 100*time.Millisecond, func() (bool, error) {
		now, err := l.Holders(ctx, q)
		if left != nil {
			now = left.Among(now)
		}
		if left = now; len(left) > 0 && time.Since(began) > 50*time.Millisecond {
			waiting(left)
		}
		return len(left) == 0, err
	})
	return err
}

// Among picks, of those that hold the locks now, the ones that are these same transactions.
func (h Holders) Among(now Holders) Holders {
	// A transaction that is prepared keeps its locks under another name.
	renamed := slices.ContainsFunc(h, func(one Holder) bool { return one.PID != 0 && !now.has(one) })
	return slices.DeleteFunc(now, func(one Holder) bool { return !h.has(one) && (one.PID != 0 || !renamed) })
}
