package decoder

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	maxBatchBytes   = 4 << 20
	maxBatchChanges = 500_000                // before merging
	linger          = 100 * time.Millisecond // a batch gathers changes this long, unless it fills or meets a watermark
	idleLinger      = 250 * time.Millisecond // and one that only moves the position, this long
	statusInterval  = 500 * time.Millisecond
	maxSilence      = 30 * time.Second
)

// Config says what to stream.
type Config struct {
	Server config.Server
	Name   string // the connection's application_name
	Slot   Slot
	Scope  schema.Scope
	Tables []*schema.Table
	From   change.Position
}

// Stream reads a slot. One goroutine owns the connection, and fills the next batch while the last is applied.
type Stream struct {
	conn    *pgconn.PgConn
	acked   atomic.Uint64
	patient atomic.Bool
	stop    context.CancelFunc
	done    chan struct{}
	err     error         // why done was closed
	due     chan struct{} // the batch is full, or has met a watermark
	taken   chan struct{}

	mu      sync.Mutex
	filter  *filter
	lastCut time.Time
}

// Start begins streaming after cfg.From. The server moves a start that lies before the slot forward without
// a word, so the caller must then check that the slot reaches it.
func Start(ctx context.Context, cfg Config) (*Stream, error) {
	s := &Stream{
		done: make(chan struct{}), due: make(chan struct{}, 1), taken: make(chan struct{}, 1),
		filter: newFilter(cfg), lastCut: time.Now(),
	}
	settings := pg.Config(cfg.Server, pg.Use{Name: cfg.Name}).Config
	settings.RuntimeParams["replication"] = "database"
	// The server then speaks at least every ten seconds, even while it skips a huge transaction.
	settings.RuntimeParams["wal_sender_timeout"] = "20s"
	dial := settings.DialFunc
	settings.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &patientConn{Conn: conn, patient: &s.patient}, nil
	}
	var err error
	if s.conn, err = pgconn.ConnectConfig(ctx, &settings); err != nil {
		return nil, pg.Unreachable(cfg.Server.Name, err)
	}
	err = pglogrepl.StartReplication(ctx, s.conn, string(cfg.Slot), pglogrepl.LSN(cfg.From.LSN), pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "messages 'true'", fmt.Sprintf("publication_names '%s'", cfg.Slot)},
	})
	if err != nil {
		_ = s.conn.Conn().Close() // the first error is the one to tell
		return nil, fmt.Errorf("reading slot %s: %w", cfg.Slot, err)
	}
	s.Hurry(false)
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	go func() {
		defer close(s.done)
		s.err = s.receive(running)
	}()
	return s, nil
}

// Close ends the stream.
func (s *Stream) Close() {
	s.stop()
	_ = s.conn.Conn().Close() // the only way to end a read at once; the slot keeps its position
	<-s.done
}

// Hurry trades throughput for latency, for the moments around a pause.
func (s *Stream) Hurry(on bool) { s.patient.Store(!on) }

// Ack lets the slot release the WAL before a position that the target has durably committed.
func (s *Stream) Ack(position change.Position) { s.acked.Store(uint64(position.LSN)) }

// Next returns the next batch.
func (s *Stream) Next(ctx context.Context) (*change.Batch, error) {
	for {
		if batch := s.cut(); batch != nil {
			signal(s.taken)
			return batch, nil
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-s.done:
			return nil, s.err
		case <-s.due:
		case <-time.After(linger / 4):
		}
	}
}

func (s *Stream) cut() *change.Batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch, wait := s.filter.batch, linger
	if batch.Empty() {
		wait = idleLinger
	}
	// A transaction with suspects may yet enter the guard, so it is split only when it has to be.
	if batch.To == batch.From || !s.filter.due() && (time.Since(s.lastCut) < wait || s.filter.tx.open && len(s.filter.tx.suspects) > 0) {
		return nil
	}
	s.lastCut = time.Now()
	return s.filter.cut()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *Stream) receive(ctx context.Context) error {
	// The deadline that each report sets ends a read when the next report is due.
	heard, full := time.Now(), false
	for ctx.Err() == nil {
		if time.Since(heard) > maxSilence {
			return fmt.Errorf("the stream was silent for %s: %w", maxSilence, context.DeadlineExceeded)
		}
		if err := s.report(time.Since(heard) > maxSilence/6); err != nil {
			return err
		}
		next, alive := time.After(statusInterval), false
		for reportDue := false; !reportDue; {
			if full {
				alive = true // it is we who are not listening
				select {
				case <-ctx.Done():
					return ctx.Err()
				case <-next:
					reportDue = true
				case <-s.taken:
					s.mu.Lock()
					full = s.filter.full()
					s.mu.Unlock()
				}
				continue
			}
			message, err := s.conn.ReceiveMessage(context.Background())
			if pgconn.Timeout(err) {
				break
			}
			if err != nil {
				return fmt.Errorf("reading the stream: %w", err)
			}
			alive = true
			if reportDue, full, err = s.handle(message); err != nil {
				return err
			}
		}
		if alive {
			heard = time.Now()
		}
	}
	return ctx.Err()
}

func (s *Stream) report(askReply bool) error {
	socket := s.conn.Conn()
	if err := socket.SetWriteDeadline(time.Now().Add(maxSilence)); err != nil {
		return err
	}
	// The library copies the write position to the flush position, which is what acknowledges.
	update := pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.acked.Load()), ReplyRequested: askReply}
	if err := pglogrepl.SendStandbyStatusUpdate(context.Background(), s.conn, update); err != nil {
		return fmt.Errorf("acknowledging the stream: %w", err)
	}
	return socket.SetReadDeadline(time.Now().Add(statusInterval))
}

func (s *Stream) handle(message pgproto3.BackendMessage) (reportDue, full bool, err error) {
	switch m := message.(type) {
	case *pgproto3.ErrorResponse:
		return false, false, fmt.Errorf("reading the stream: %w", pgconn.ErrorResponseToPgError(m))
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return false, false, fmt.Errorf("the source ended the stream: %w", io.EOF)
	case *pgproto3.CopyData:
		s.mu.Lock()
		defer s.mu.Unlock()
		if reportDue, err = s.filter.take(m.Data); s.filter.due() {
			signal(s.due)
		}
		return reportDue, s.filter.full(), err
	}
	return false, false, nil
}
