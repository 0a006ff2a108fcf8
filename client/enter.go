package client

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	enterWrite = "SELECT bucketshift.enter($1::text, nullif($2::bigint, 0))"
	enterRead  = "SELECT bucketshift.enter_read($1::text)"
	takeOver   = "SELECT bucketshift.take_over($1::text, $2::text)"
)

// begin opens a transaction and passes the guard. After an error the connection is in no transaction, or closed.
func (c *call) begin(ctx context.Context, conn *pgx.Conn) (pgx.Tx, error) {
	options, joined := c.options, c.joinedBegin()
	if joined != "" {
		options.BeginQuery = joined
	}
	tx, err := conn.BeginTx(ctx, options)
	switch {
	case err != nil || joined != "":
	case c.writes:
		err = tx.QueryRow(ctx, enterWrite, unprepared, c.bucket, c.route.Epoch).Scan(&c.route.Epoch)
	default:
		_, err = tx.Exec(ctx, enterRead, unprepared, c.bucket)
	}
	if err != nil {
		rollBack(ctx, conn)
		return nil, err
	}
	if c.route != c.cached {
		c.cached = c.route
		c.client.routes.put(c.bucket, c.route)
	}
	return tx, nil
}

// joinedBegin is BEGIN and the guard in one message, so that the guard costs no round trip. It is empty if
// the epoch must be read from the answer, or if the bucket must be bound: such a message takes no parameters.
func (c *call) joinedBegin() string {
	if c.options.BeginQuery != "" || c.writes && c.route.Epoch == 0 || strings.ContainsFunc(c.bucket, needsBinding) {
		return ""
	}
	begin := "BEGIN"
	if c.options.IsoLevel != "" {
		begin += " ISOLATION LEVEL " + string(c.options.IsoLevel)
	}
	begin += " " + string(c.options.AccessMode) + " " + string(c.options.DeferrableMode)
	if c.writes {
		return fmt.Sprintf("%s; SELECT bucketshift.enter('%s', %d::bigint)", begin, c.bucket, c.route.Epoch)
	}
	return fmt.Sprintf("%s; SELECT bucketshift.enter_read('%s')", begin, c.bucket)
}

// needsBinding is false only of characters that stand for themselves in a literal, whatever the session's encoding and settings.
func needsBinding(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' }

// takeOver has a transaction of its own, so that it stands even if fn fails. It is safe to repeat.
func (c *call) takeOver(ctx context.Context, conn *pgx.Conn) error {
	var batch pgconn.Batch // one round trip
	batch.ExecParams("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", nil, nil, nil, nil)
	batch.ExecParams(takeOver, [][]byte{[]byte(c.bucket), []byte(c.token)}, nil, nil, nil)
	batch.ExecParams("COMMIT", nil, nil, nil, nil)
	results, err := conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		rollBack(ctx, conn)
		return err
	}
	c.token, c.present = "", false
	c.route.Epoch, err = strconv.ParseInt(string(results[1].Rows[0][0]), 10, 64)
	return err
}

func rollBack(ctx context.Context, conn *pgx.Conn) {
	if conn.PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // if that fails, the pool closes the connection
	}
}
