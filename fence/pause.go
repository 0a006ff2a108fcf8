package fence

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
)

func updateGuard(bucket, setWhere string) string {
	return fmt.Sprintf("UPDATE bucketshift.guard SET %s AND bucket = %s;", setWhere, pg.Literal(bucket))
}

// fenced changes a guard while no writer is inside. It is one message and so one
// transaction, which ends on the server whatever becomes of this process.
func fenced(ctx context.Context, q pg.Querier, first, bucket string, maxPause time.Duration, setWhere string) error {
	_, err := q.Exec(ctx, fmt.Sprintf("%s SELECT bucketshift.stop_writers(ARRAY[%s], %d); %s",
		first, pg.Literal(bucket), maxPause.Milliseconds(), updateGuard(bucket, setWhere)))
	return err
}

// SetFrozen freezes or unfreezes a bucket, if the shard owns it. No write is in flight when it returns.
func SetFrozen(ctx context.Context, q pg.Querier, bucket string, frozen bool, maxPause time.Duration) error {
	return fenced(ctx, q, "", bucket, maxPause, fmt.Sprintf("frozen = %[1]t WHERE frozen <> %[1]t AND state IN ('ACTIVE', 'MIGRATING')", frozen))
}

// Pause is the cutover's open transaction on the source. Writers wait until it ends,
// and the server ends it by itself when maxPause is over.
type Pause struct {
	wave Wave
	conn *pgxpool.Conn
	// sent says that Commit has gone round pgx, and answered that the server has finished its reply.
	sent, answered bool
}

// Fence lets the writers in flight finish, stops new ones, and sets the guards MOVED without committing. Of several
// buckets it takes only those that are idle, which may be none. The caller keeps conn to itself, and ends with Rollback in any case.
func (c Claim) Fence(ctx context.Context, conn *pgxpool.Conn, target string, try Try, maxPause time.Duration) (*Pause, error) {
	p := &Pause{conn: conn}
	results, err := conn.Conn().PgConn().Exec(ctx, "BEGIN;"+c.fence(target, try, maxPause)).ReadAll()
	if err != nil {
		p.Rollback()
		return nil, err
	}
	for _, row := range results[1].Rows {
		p.wave.Buckets = append(p.wave.Buckets, string(row[0]))
		if string(row[1]) == "t" {
			p.wave.Frozen = append(p.wave.Frozen, string(row[0]))
		}
	}
	return p, nil
}

func (c Claim) fence(target string, try Try, maxPause time.Duration) string {
	return fmt.Sprintf("SELECT * FROM bucketshift.fence(%d, %d, %s, %s, %s, %d)",
		c.Move, c.Generation, textArray(try.Buckets), pg.Literal(target), pg.Literal(try.Token), maxPause.Milliseconds())
}

func textArray(items []string) string {
	return "ARRAY[" + pg.List(items, ",", func(_ int, item string) string { return pg.Literal(item) }) + "]::text[]"
}

// Wave is what the fence has stopped.
func (p *Pause) Wave() Wave { return p.wave }

// Rehearse has the server compile and plan what Fence runs, with no bucket.
func (c Claim) Rehearse(ctx context.Context, conn *pgxpool.Conn, maxPause time.Duration) error {
	_, err := conn.Exec(ctx, "SET LOCAL synchronous_commit = off;"+c.fence("", Try{}, maxPause))
	return err
}

const endTimeout = 5 * time.Second

// Commit is the commit point. After an error its outcome is unknown until a new claim is raised.
// It takes no context, since an interruption could only turn a known outcome into an unknown one.
//
// It goes round pgx, which sends a cancel request whenever it gives a connection up. That would end
// a wait for a synchronous standby, and show the token of a cutover that a failover could still undo.
func (p *Pause) Commit() error {
	conn := p.conn.Conn().PgConn()
	p.sent = true
	conn.Frontend().SendQuery(&pgproto3.Query{String: "COMMIT"})
	conn.Frontend().SendSync(&pgproto3.Sync{}) // Rollback has pgx read the answer to this
	if err := errors.Join(conn.Conn().SetDeadline(time.Now().Add(endTimeout)), conn.Frontend().Flush()); err != nil {
		return err
	}
	for {
		message, err := conn.Frontend().Receive()
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CommandComplete:
			if string(message.CommandTag) != "COMMIT" {
				return pgx.ErrTxCommitRollback
			}
		case *pgproto3.ReadyForQuery:
			p.answered = true
			return conn.Conn().SetDeadline(time.Time{})
		}
	}
}

// Rollback lets the writers go on. After Commit it only sees to the connection.
func (p *Pause) Rollback() {
	ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
	defer cancel()
	switch conn := p.conn.Conn().PgConn(); {
	case p.answered:
		_, _ = conn.ReceiveMessage(ctx) // so pgx learns that the transaction is over, and the next wave finds the connection warm
	case p.sent:
		if taken, err := conn.Hijack(); err == nil {
			taken.Conn.Close()
		}
		p.conn.Hijack()
	case conn.TxStatus() != 'I':
		_, _ = p.conn.Exec(ctx, "ROLLBACK") // if this fails the connection is closed, which rolls back too
	}
}
