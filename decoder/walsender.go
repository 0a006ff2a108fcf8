package decoder

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	statusInterval = 500 * time.Millisecond
	maxSilence     = 30 * time.Second
)

// follow reads from the walsender until the stream ends.
func (s *Stream) follow(ctx context.Context) error {
	from := s.position()
	err := pglogrepl.StartReplication(ctx, s.conn, string(s.slot), from, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "messages 'true'", fmt.Sprintf("publication_names '%s'", s.slot)},
	})
	if err != nil {
		return err
	}
	if err := s.checkReach(ctx, from); err != nil {
		return err
	}
	s.pacing.streaming.Store(true)
	var told pg.LSN
	for heard := time.Now(); ctx.Err() == nil; {
		if time.Since(heard) > maxSilence {
			return fmt.Errorf("it was silent for %s: %w", maxSilence, context.DeadlineExceeded)
		}
		if err := s.report(&told, time.Since(heard) > maxSilence/6); err != nil {
			return err
		}
		alive, err := s.receive(ctx)
		if err != nil {
			return err
		}
		if alive {
			heard = time.Now()
		}
	}
	return ctx.Err()
}

// receive reads until the next report is due. The deadline that the last one has set ends a read.
func (s *Stream) receive(ctx context.Context) (alive bool, err error) {
	next := time.After(statusInterval)
	for full := s.full(); ; {
		for ; full; full = s.full() {
			select {
			case <-ctx.Done():
				return false, ctx.Err()
			case <-next:
				return true, nil // it is we who are not listening
			case <-s.taken:
			}
		}
		message, err := s.conn.ReceiveMessage(context.Background())
		if pgconn.Timeout(err) {
			return alive, nil
		}
		if err != nil {
			return false, err
		}
		alive = true
		switch m := message.(type) {
		case *pgproto3.ErrorResponse:
			return false, pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return false, pg.TransientError("the server ended it")
		case *pgproto3.CopyData:
			var wantsReply bool
			if full, wantsReply, err = s.unwrap(m.Data); err != nil || wantsReply {
				return true, err
			}
		}
	}
}

func (s *Stream) unwrap(data []byte) (full, wantsReply bool, err error) {
	if len(data) == 0 {
		return false, false, errors.New("it sent an empty message")
	}
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		s.passed(keepalive.ServerWALEnd)
		return false, keepalive.ReplyRequested, err
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return false, false, err
	}
	full, err = s.take(record.WALData)
	return full, false, err
}

// report tells the server how far we are.
//
// A * in synchronous_standby_names matches any reader that has a flush position. Commits would then wait for us, or be
// acknowledged on our word. But only a flush position moves the slot. So we give one, and withdraw it in the same packet.
// What we have received is given as written, which is all that a fast shutdown waits for.
func (s *Stream) report(told *pg.LSN, askReply bool) error {
	server := s.conn.Frontend()
	if safe := pg.LSN(s.safe.Load()); safe > *told {
		server.Send(status(safe, safe, false))
		*told = safe
	}
	server.Send(status(s.position(), 0, askReply))
	socket := s.conn.Conn()
	if err := errors.Join(socket.SetWriteDeadline(time.Now().Add(maxSilence)), server.Flush()); err != nil {
		return err
	}
	return socket.SetReadDeadline(time.Now().Add(statusInterval))
}

var serverEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// status is a standby status update. The library's cannot leave the flush position out.
func status(written, flushed pg.LSN, askReply bool) *pgproto3.CopyData {
	data := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, word := range []uint64{uint64(written), uint64(flushed), 0, uint64(time.Since(serverEpoch).Microseconds())} {
		data = binary.BigEndian.AppendUint64(data, word)
	}
	if askReply {
		return &pgproto3.CopyData{Data: append(data, 1)}
	}
	return &pgproto3.CopyData{Data: append(data, 0)}
}

// clearForAck lets report give a flush position only when no commit before it can still be waiting for a standby, which
// that would release. Such a transaction is still running, so it is enough that all which ran at the time have ended.
func (s *Stream) clearForAck(ctx context.Context) error {
	var position uint64 // is safe once the transactions before horizon have ended
	var horizon int64
	for retry.Sleep(ctx, statusInterval/2) == nil {
		applied := s.applied.Load()
		if applied <= s.safe.Load() {
			continue
		}
		var f pipeline.Pipeline
		f.Add(`
			SELECT current_setting('synchronous_standby_names') = '', pg_snapshot_xmin(pg_current_snapshot()),
			       CASE WHEN $1::boolean AND current_setting('synchronous_standby_names') <> '' THEN pg_current_xact_id() END
			  FROM set_config('synchronous_commit', 'off', true)`, pipeline.Bool(horizon == 0)).Each(func(row pipeline.Row) {
			switch {
			case row.Bool(0):
				s.safe.Store(applied)
				horizon = 0
			case horizon == 0:
				position, horizon = applied, row.Int(2)
			case row.Int(1) > horizon:
				s.safe.Store(position)
				horizon = 0
			}
		})
		if err := f.To(ctx, s.queries); err != nil {
			return err
		}
	}
	return ctx.Err()
}
