package client

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	enterWrite = "SELECT bucketshift.enter($1::text, $2::bigint)"
	enterRead  = "SELECT bucketshift.enter_read($1::text)"
	takeOver   = "SELECT bucketshift.take_over($1::text, $2::text)"
	andName    = ", bucketshift.bucket_of($1::text)"
)

// begin opens a transaction and passes the guard. After an error the connection is in no transaction, or closed.
func (c *call) begin(ctx context.Context, conn *pgx.Conn) (tx pgx.Tx, err error) {
	if c.unnamed() {
		c.search.Next.Epoch = 0 // a former owner knows nothing of later splits
	}
	// A retry may be waiting out a cutover, on a connection that would first have to prepare.
	prepared := !c.retrying && !c.unnamed() && c.options.BeginQuery == ""
	if prepared {
		if prepared, err = keepsStatements(ctx, conn); err != nil {
			return nil, err
		}
	}
	short := prepared && c.takesShortcut(conn)
	if short {
		if tx, err = c.beginPrepared(ctx, conn, true); lacksShortcuts(err) {
			rollBack(ctx, conn)
			conn.PgConn().CustomData()[lacksShortcutsKey], short = true, false
		}
	}
	if prepared && !short {
		tx, err = c.beginPrepared(ctx, conn, false)
	}
	if hasCode(err, invalidStatementName) { // the application has run DISCARD ALL, and may again
		rollBack(ctx, conn)
		conn.PgConn().CustomData()[keepsStatementsKey], prepared = false, false
	}
	if !prepared {
		tx, err = c.beginUnprepared(ctx, conn)
	}
	if err != nil {
		rollBack(ctx, conn)
		return nil, err
	}
	if c.search.Next != c.cached {
		c.cached = c.search.Next
		c.client.routes.Put(c.bucket, c.search.Next)
	}
	return tx, nil
}

const keepsStatementsKey = "bucketshift.keepsStatements"

// keepsStatements reports whether the application lets pgx prepare statements, and the connection is a session of its own.
// A pooler gives itself away by announcing a process id that is not the server's. Each connection is asked once.
func keepsStatements(ctx context.Context, conn *pgx.Conn) (bool, error) {
	data := conn.PgConn().CustomData()
	keeps, known := data[keepsStatementsKey].(bool)
	if known {
		return keeps, nil
	}
	if config := conn.Config(); config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement && config.StatementCacheCapacity > 0 {
		var pid int64
		if err := conn.QueryRow(ctx, "SELECT pg_catalog.pg_backend_pid()", unprepared).Scan(&pid); err != nil {
			return false, err
		}
		keeps = pid == int64(conn.PgConn().PID())
	}
	data[keepsStatementsKey] = keeps
	return keeps, nil
}

// beginPrepared sends BEGIN and the guard in one round trip, and the server neither parses nor plans them.
// With short, the guard is the route's shortcut.
func (c *call) beginPrepared(ctx context.Context, conn *pgx.Conn, short bool) (pgx.Tx, error) {
	var batch pgx.Batch
	batch.BeginTx(c.options)
	switch hint := &c.search.Next; {
	case short:
		batch.Queue(shortcuts[hint.Shortcut], c.bucket, hint.Epoch).Exec(func(tag pgconn.CommandTag) error {
			if tag.RowsAffected() > 0 { // it had to call enter, so the next transaction tries the next shortcut
				hint.Shortcut++
			}
			return nil
		})
	case !c.writes:
		batch.Queue(enterRead, c.bucket)
	case hint.Epoch == 0:
		batch.Queue(enterWrite, c.bucket, c.epoch()).QueryRow(func(row pgx.Row) error { return row.Scan(&hint.Epoch) })
	default:
		batch.Queue(enterWrite, c.bucket, c.epoch())
	}
	results := conn.SendBatch(ctx, &batch)
	return results.Tx(), results.Close()
}

// beginUnprepared leaves nothing in the session.
func (c *call) beginUnprepared(ctx context.Context, conn *pgx.Conn) (pgx.Tx, error) {
	options, joined := c.options, c.joinedBegin()
	if joined != "" {
		options.BeginQuery = joined
	}
	tx, err := conn.BeginTx(ctx, options)
	switch {
	case err != nil || joined != "":
	case c.writes && c.unnamed():
		err = tx.QueryRow(ctx, enterWrite+andName, unprepared, c.bucket, c.epoch()).Scan(&c.search.Next.Epoch, &c.search.Next.Bucket)
	case c.unnamed():
		err = tx.QueryRow(ctx, enterRead+andName, unprepared, c.bucket).Scan(nil, &c.search.Next.Bucket)
	case c.writes:
		err = tx.QueryRow(ctx, enterWrite, unprepared, c.bucket, c.epoch()).Scan(&c.search.Next.Epoch)
	default:
		_, err = tx.Exec(ctx, enterRead, unprepared, c.bucket)
	}
	return tx, err
}

// unnamed reports whether the owner has yet to say which interval the key is in.
func (c *call) unnamed() bool {
	return c.search.Next.Bucket == "" && !c.client.routes.Space().KeyIsName()
}

// epoch is the parameter for enter, which is NULL while the epoch is not known.
func (c *call) epoch() pgtype.Int8 {
	return pgtype.Int8{Int64: c.search.Next.Epoch, Valid: c.search.Next.Epoch != 0}
}

// joinedBegin is BEGIN and the guard in one message, so that the guard costs no round trip. It is empty if
// the epoch must be read from the answer, or if the bucket must be bound: such a message takes no parameters.
func (c *call) joinedBegin() string {
	if c.options.BeginQuery != "" || c.writes && c.search.Next.Epoch == 0 || c.unnamed() || strings.ContainsFunc(c.bucket, needsBinding) {
		return ""
	}
	begin := "BEGIN"
	if c.options.IsoLevel != "" {
		begin += " ISOLATION LEVEL " + string(c.options.IsoLevel)
	}
	begin += " " + string(c.options.AccessMode) + " " + string(c.options.DeferrableMode)
	if c.writes {
		return fmt.Sprintf("%s; SELECT bucketshift.enter('%s', %d::bigint)", begin, c.bucket, c.search.Next.Epoch)
	}
	return fmt.Sprintf("%s; SELECT bucketshift.enter_read('%s')", begin, c.bucket)
}

// needsBinding is false only of characters that stand for themselves in a literal, whatever the session's encoding and settings.
func needsBinding(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' }

// takeOver has a transaction of its own, so that it stands even if fn fails. It is safe to repeat.
func (c *call) takeOver(ctx context.Context, conn *pgx.Conn) error {
	var batch pgconn.Batch // one round trip
	batch.ExecParams("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", nil, nil, nil, nil)
	batch.ExecParams(takeOver, [][]byte{[]byte(c.bucket), []byte(c.search.Token)}, nil, nil, nil)
	batch.ExecParams("COMMIT", nil, nil, nil, nil)
	results, err := conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		rollBack(ctx, conn)
		return err
	}
	c.search.DropToken()
	c.search.Next.Epoch, err = strconv.ParseInt(string(results[1].Rows[0][0]), 10, 64)
	return err
}

func rollBack(ctx context.Context, conn *pgx.Conn) {
	if conn.PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // if that fails, the pool closes the connection
	}
}
