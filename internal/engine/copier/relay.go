package copier

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// The source sends a message for each row. The target gets them merged into messages of this size, which cost it less.
const messageBytes = 60 << 10

var errTargetStopped = errors.New("the target stopped reading")

// relay pipes one COPY for each range from the source into the table that into names. However many ranges there are, that takes one
// round trip to the source and one to the target. What tx has queued is sent during the first.
//
// It speaks the protocol itself, since pgconn has calls only for a query with one COPY.
func relay(ctx context.Context, db *pgxpool.Pool, tx *pipeline.Tx, ranges []Rows, into func(Rows) string) ([]Loaded, error) {
	source, err := db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Release()
	begun := make(chan struct{})
	reading, stopReading := context.WithCancelCause(ctx)
	defer stopReading(nil)
	input := &copyInput{to: tx.Conn.Conn(), begun: begun}
	loaded, read := make([]Loaded, len(ranges)), make(chan error, 1)
	go func() { // the target's answers are read meanwhile: a server whose warnings nobody reads would stop reading too
		read <- input.end(readRows(reading, source.Conn().PgConn(), ranges, loaded, input))
	}()
	if err = tx.Flush(ctx); err != nil {
		input.to = io.Discard
		close(begun)
	} else {
		// This query does not wait for the first rows, or idle_in_transaction_session_timeout would end the transaction while a slow source is read.
		written, copies := 0, seq.Map(ranges, func(r Rows) string { return r.copyIn(into(r)) })
		err = exchange(ctx, tx.Conn, copies, func() { close(begun) }, func(message pgproto3.BackendMessage) error {
			if done, ok := message.(*pgproto3.CommandComplete); ok {
				loaded[written].Rows = pgconn.NewCommandTag(string(done.CommandTag)).RowsAffected()
				written++
			}
			return nil
		})
	}
	if err != nil {
		stopReading(errTargetStopped)
		// A write may still be under way, to a target that has hung since it answered.
		socket := tx.Conn.Conn()
		defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	}
	if readErr := <-read; readErr != nil && !errors.Is(readErr, errTargetStopped) {
		return nil, readErr
	}
	return loaded, cmp.Or(err, input.err)
}

// readRows runs the source's COPYs, and counts their bytes.
func readRows(ctx context.Context, conn *pgconn.PgConn, ranges []Rows, loaded []Loaded, input *copyInput) error {
	n, unreported := 0, int64(0)
	return exchange(ctx, conn, append(seq.Map(ranges, Rows.copyOut), pg.FlushSQL), func() {}, func(message pgproto3.BackendMessage) error {
		flow := ranges[min(n, len(ranges)-1)].Flow
		switch message := message.(type) {
		case *pgproto3.CopyData:
			input.add(message.Data)
			loaded[n].Bytes += int64(len(message.Data))
			if unreported += int64(len(message.Data)); unreported < messageBytes {
				return nil
			}
		case *pgproto3.CopyDone:
			input.queue(message)
			n++
		default:
			return nil
		}
		bytes := unreported
		switch unreported = 0; {
		case input.err != nil:
			return errTargetStopped
		case flow == nil:
			return nil
		}
		return flow(bytes)
	})
}

// exchange sends statements as one query, calls sent, and passes on each message of the answer.
// If ctx ends or each fails, the connection is closed and its statement cancelled.
func exchange(ctx context.Context, conn *pgconn.PgConn, statements []string, sent func(), each func(pgproto3.BackendMessage) error) error {
	// pgconn would watch ctx anew for every row. When one of its reads fails, it sends the server a cancel request.
	socket := conn.Conn()
	stillOpen := context.AfterFunc(ctx, func() { _ = socket.Close() })
	conn.Frontend().Send(&pgproto3.Query{String: strings.Join(statements, ";")})
	if conn.Frontend().Flush() != nil {
		_ = socket.Close() // so that the first read fails too
	}
	sent()
	var ours, theirs error
	for {
		message, err := conn.ReceiveMessage(context.Background())
		if err != nil {
			stillOpen()
			return cmp.Or(ours, theirs, context.Cause(ctx), err)
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			theirs = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			if !stillOpen() || ours != nil {
				_ = conn.Close(ctx)
				return cmp.Or(ours, theirs, context.Cause(ctx))
			}
			return theirs
		}
		if ours == nil {
			if ours = each(message); ours != nil {
				_ = socket.Close()
			}
		}
	}
}

// copyInput writes the input of a query's COPYs to the target. After an error in one of those, the server discards the rest.
type copyInput struct {
	to       io.Writer
	begun    <-chan struct{} // closed once nothing else writes to the target
	rows     []byte          // that are in no message yet
	messages []byte
	err      error
}

func (in *copyInput) add(data []byte) {
	for len(data) > 0 {
		n := min(len(data), messageBytes-len(in.rows))
		if in.rows, data = append(in.rows, data[:n]...), data[n:]; len(in.rows) == messageBytes {
			in.queue()
		}
	}
}

// queue adds messages behind the rows so far.
func (in *copyInput) queue(messages ...pgproto3.FrontendMessage) {
	if len(in.rows) > 0 {
		messages = append([]pgproto3.FrontendMessage{&pgproto3.CopyData{Data: in.rows}}, messages...)
	}
	for _, message := range messages {
		if in.err == nil {
			in.messages, in.err = message.Encode(in.messages)
		}
	}
	if in.rows = in.rows[:0]; len(in.messages) >= messageBytes {
		in.send()
	}
}

func (in *copyInput) send() {
	if <-in.begun; in.err == nil {
		_, in.err = in.to.Write(in.messages)
	}
	in.messages = in.messages[:0]
}

// end sends the rest. If the reading has failed, it fails the COPY that the target is in, and returns the same error.
func (in *copyInput) end(readErr error) error {
	if readErr != nil {
		in.queue(&pgproto3.CopyFail{Message: "the source's rows have not all been read"})
	}
	in.send()
	return readErr
}
