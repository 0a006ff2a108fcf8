package pipeline

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Opening is the first statement of a transaction, which fails unless its writer may still write.
type Opening struct {
	SQL  string
	Args []Arg
}

// Tx is a transaction of one pipeline or more. Its BEGIN travels with the first, and its COMMIT with the last.
type Tx struct {
	Pipeline
	Conn *pgconn.PgConn
}

// Flush sends what is queued, for a caller that needs the answers to go on.
func (tx *Tx) Flush(ctx context.Context) error {
	if tx.Empty() {
		return nil
	}
	return tx.Send(ctx, tx.Conn)
}

const keepAliveInterval = time.Second

// FlushAndWait is Flush, and then keeps idle_in_transaction_session_timeout from ending the transaction until done is closed.
// That timeout still ends it if this process hangs.
func (tx *Tx) FlushAndWait(ctx context.Context, done <-chan struct{}) error {
	for {
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		select {
		case <-done:
			return nil
		case <-time.After(keepAliveInterval):
			tx.Add("SELECT")
		}
	}
}

const beforeCommit = "pipeline.beforeCommit"

// BeforeEachCommit makes a statement the last of every Tx on a connection.
func BeforeEachCommit(conn *pgconn.PgConn, sql string) { conn.CustomData()[beforeCommit] = sql }

const rollbackTimeout = 5 * time.Second

// Transact commits what work queues, unless it fails.
func Transact(ctx context.Context, db *pgxpool.Pool, opening Opening, work func(tx *Tx) error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		return TransactOn(ctx, conn.Conn().PgConn(), opening, work)
	})
}

// TransactOn is Transact for a connection that the caller has.
func TransactOn(ctx context.Context, conn *pgconn.PgConn, opening Opening, work func(tx *Tx) error) error {
	tx := &Tx{Conn: conn}
	tx.Add("BEGIN")
	tx.Add(opening.SQL, opening.Args...)
	err := work(tx)
	if err == nil {
		if last, ok := tx.Conn.CustomData()[beforeCommit].(string); ok {
			tx.Add(last)
		}
		tx.Add("COMMIT")
		err = tx.Flush(ctx)
	}
	if err != nil && !tx.Conn.IsClosed() && tx.Conn.TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
		defer cancel()
		_ = tx.Conn.Exec(ctx, "ROLLBACK").Close() // if this fails the pool closes the connection, which rolls back too
	}
	return err
}
