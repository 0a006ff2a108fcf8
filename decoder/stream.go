package decoder

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

const (
	maxBatchBytes   = 4 << 20
	maxBatchChanges = 500_000                // before merging
	linger          = 100 * time.Millisecond // a batch gathers changes this long, unless it fills or meets a watermark
	idleLinger      = 250 * time.Millisecond // and one that only moves the position, this long
	// PollInterval is how often to ask for a batch, beside whenever Due says so.
	PollInterval = linger / 4
)

// BrokenError says why a stream can never be read on from its position. A move then starts afresh.
type BrokenError string

func (e BrokenError) Error() string { return string(e) }

// Broken reports whether err is, or wraps, a BrokenError.
func Broken(err error) bool { return errors.As(err, new(BrokenError)) }

const (
	// ErrGap means that the slot cannot send all that follows the checkpoint.
	ErrGap BrokenError = "the slot was dropped, invalidated or recreated"
	// ErrTooLarge means that the server cannot put a row into a message.
	ErrTooLarge BrokenError = "a row in the stream is over 1 GB as text"
)

// Config says where to stream from.
type Config struct {
	Server  config.Server
	Name    string        // the connection's application_name
	Queries *pgxpool.Pool // for small questions to the same server
}

// Stream reads a slot. One goroutine owns the connection, and fills the next batch while the last is applied.
//
// A backlog comes from the walsender too. A read by SQL would spool all that it decodes to a temporary file on the
// server, and each such read would begin again at the oldest transaction that is still open.
type Stream struct {
	server  string
	signing signing
	slot    Slot
	queries *pgxpool.Pool
	conn    *pgconn.PgConn

	applied atomic.Uint64 // durably, by the reader of the batches
	safe    atomic.Uint64 // of that, what the slot may be told
	pacing  pacing
	stop    context.CancelFunc
	done    chan struct{}
	err     error         // why done was closed
	due     chan struct{} // the batch is full, or has met a watermark
	taken   chan struct{}

	mu      sync.Mutex
	filter  *filter
	lastCut time.Time
}

// Dial connects, which needs no slot yet. The stream must be closed even if it never begins.
func Dial(ctx context.Context, cfg Config) (*Stream, error) {
	s := &Stream{server: cfg.Server.Name, queries: cfg.Queries, done: make(chan struct{}), due: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
	settings := pg.Config(cfg.Server, pg.Use{Name: cfg.Name}).Config
	settings.RuntimeParams["replication"] = "database"
	// The server then speaks at least every ten seconds, even while it skips a huge transaction.
	settings.RuntimeParams["wal_sender_timeout"] = "20s"
	settings.DialFunc = s.pacing.dial(settings.DialFunc)
	err := pipeline.Both(
		func() (err error) { s.conn, err = pgconn.ConnectConfig(ctx, &settings); return err },
		func() (err error) { s.signing, err = readSigning(ctx, s.queries); return err })
	if err == nil {
		return s, nil
	}
	if s.conn != nil {
		s.Close()
	}
	return nil, pg.Unreachable(s.server, err)
}

// Begin starts streaming after selection.From.
func (s *Stream) Begin(ctx context.Context, selection Selection) {
	s.slot, s.filter, s.lastCut = selection.Slot, newFilter(selection), time.Now()
	s.filter.signing = s.signing
	s.Ack(selection.From.LSN)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = s.conn.Conn().Close() }) // the only way to end a read at once; the slot keeps its position
	group.Go(func() error { return s.clearForAck(ctx) })
	group.Go(func() error {
		// The server's own errors for a slot that is missing or lost would not say that the move must start afresh.
		if err := s.checkReach(ctx, selection.From.LSN); err != nil {
			return err
		}
		return s.follow(ctx)
	})
	go func() {
		defer close(s.done)
		s.err = fmt.Errorf("reading the stream of %s: %w", s.server, classify(group.Wait()))
	}()
}

func classify(err error) error {
	if pg.TooLarge(err) {
		return fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	return err
}

// Close ends the stream.
func (s *Stream) Close() {
	if s.stop == nil { // it has not begun
		_ = s.conn.Conn().Close()
		return
	}
	s.stop()
	<-s.done
}

// Hurry trades throughput for latency, for the moments around a pause.
func (s *Stream) Hurry(on bool) { s.pacing.hurried.Store(on) }

// Ack lets the slot release the WAL before a position that the target has durably committed.
func (s *Stream) Ack(lsn pg.LSN) { s.applied.Store(uint64(lsn)) }

// Due signals that Poll has a batch which should not wait.
func (s *Stream) Due() <-chan struct{} { return s.due }

// Next waits for the next batch.
func (s *Stream) Next(ctx context.Context) (*change.Batch, error) {
	for {
		if batch, err := s.Poll(); batch != nil || err != nil {
			return batch, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-s.done:
		case <-s.due:
		case <-time.After(PollInterval):
		}
	}
}

// Poll returns the next batch, or nil if it should gather more.
func (s *Stream) Poll() (*change.Batch, error) {
	select {
	case <-s.done:
		return nil, s.err
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f, wait := s.filter, linger
	if f.batch.Empty() {
		wait = idleLinger
	}
	// A transaction that has skipped the guard so far may yet enter it, so it is split only when it has to be.
	if f.batch.To == f.batch.From || !f.due() && (time.Since(s.lastCut) < wait || f.tx.open && len(f.tx.skipped) > 0) {
		return nil, nil
	}
	s.lastCut = time.Now()
	signal(s.taken)
	select {
	case <-s.due: // that was about this batch
	default:
	}
	return f.cut(), nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// take gives the filter a message, and reports whether it has room for no more.
func (s *Stream) take(message []byte) (full bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pacing.messages.Add(1)
	err = s.filter.take(message)
	if s.filter.due() {
		signal(s.due)
	}
	return s.filter.full(), err
}

func (s *Stream) full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.filter.full()
}

func (s *Stream) passed(lsn pg.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filter.passed(lsn)
}

// position is how far the filter has read.
func (s *Stream) position() pg.LSN {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.filter.batch.To.LSN
}

// checkReach must also come after the server has taken the slot, since that moves a start that lies before the slot forward without a word.
func (s *Stream) checkReach(ctx context.Context, from pg.LSN) error {
	state, err := s.slot.State(ctx, s.queries)
	if err == nil && !state.Reaches(from) {
		return ErrGap
	}
	return err
}
