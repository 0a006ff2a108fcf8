package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// backend is a session's connection to one shard.
type backend struct {
	session *session
	shard   *shard
	server  *pgconn.PgConn // for its process id and cancel requests
	conn    net.Conn
	in      wire.Reader
	out     wire.Writer

	status   byte // of the last ReadyForQuery
	unsynced bool // it has had messages of the extended protocol since then
	skipping bool // one of those has failed, so it ignores all up to a Sync
	busy     bool // answers are outstanding
	closed   bool
	pooled   bool // behind a pooler, which may give each transaction another server

	parameters        map[string]string // as the server reports them
	parametersChanged bool
	settings          map[string]string // the session's, as of when it was last here
	prepared          map[string]*prepared
	deallocations     int  // the session's count, as of when prepared was last compared with the session's
	used              bool // it has run a statement since it was last inspected
	drewValues        bool // it has run a write, which may have called nextval
	oldSequences      bool // currval would return what was drawn before the session left
}

// open logs in to a shard. It changes nothing in the session, so another goroutine may call it.
func (s *session) open(shard *shard) (*backend, error) {
	server, err := s.proxy.dial(s.life, shard, s.login, nil)
	if err == nil {
		err = endBackgroundRead(s.life, server)
	}
	if err != nil {
		if problemOf(err) != nil {
			return nil, err
		}
		if !shard.seemsDown() {
			s.proxy.log.Warn().Err(err).Str("shard", shard.name).Msg("cannot connect")
		}
		shard.failedAt.Store(time.Now().UnixNano())
		return nil, newProblem(codeConnectionFailure, "bucketshift proxy cannot connect to shard %s", shard.name).hint("The proxy's log has the cause.")
	}
	taken, err := server.Hijack()
	if err != nil {
		return nil, errors.Join(err, server.Close(s.life))
	}
	b := &backend{
		session: s, shard: shard, server: server, conn: taken.Conn.(*firstAnswer).Conn, status: 'I',
		parameters: taken.ParameterStatuses, prepared: map[string]*prepared{},
	}
	b.in.Source, b.in.BeforeRead, b.out.Target = b.conn, s.out.Flush, b.conn
	s.proxy.metrics.connections.WithLabelValues(shard.name).Inc()
	return b, nil
}

// endBackgroundRead must come before Hijack. After a slow write, as on a busy machine, pgconn leaves a goroutine
// reading the socket, which would take an answer that is meant for the session. It closes the connection if it fails.
func endBackgroundRead(ctx context.Context, server *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(ctx, ownQueryTimeout)
	defer cancel()
	if err := server.SyncConn(ctx); err != nil {
		return errors.Join(err, server.Close(ctx))
	}
	return nil
}

func (b *backend) close() {
	if b.closed {
		return
	}
	b.closed = true
	if !b.busy && b.conn.SetWriteDeadline(time.Now().Add(time.Second)) == nil {
		b.out.Bytes = b.out.Bytes[:0]
		b.out.Message('X')
		_ = b.out.Flush() // a courtesy, which keeps a line out of the server's log
	}
	b.conn.Close()
	b.session.proxy.metrics.connections.WithLabelValues(b.shard.name).Dec()
}

func (b *backend) idle() bool { return !b.closed && !b.busy && !b.unsynced && b.status == 'I' }

// alive reports whether an idle connection is still open. Finding that out before a statement is sent makes it safe
// to send that on a new one.
func (b *backend) alive() bool {
	socket := b.conn
	if encrypted, ok := socket.(*tls.Conn); ok {
		socket = encrypted.NetConn()
	}
	for !b.closed && (b.in.Buffered() > 0 || readable(socket)) {
		_ = b.conn.SetReadDeadline(time.Now().Add(10 * time.Millisecond)) // if that fails, so does the read
		_, _, err := b.in.Header()
		_ = b.conn.SetReadDeadline(time.Time{})
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil || b.readUnasked() != nil {
			b.close()
		}
	}
	return !b.closed
}

// readUnasked takes a message that answers nothing. An error among those is the server's last.
func (b *backend) readUnasked() error {
	message, err := b.read()
	switch {
	case err != nil:
		return err
	case message[0] == 'E':
		return decodeProblem(message)
	case message[0] == 'S':
		b.noteParameter(message)
	case message[0] == 'A':
		b.session.out.Add(message)
	}
	return nil
}

// read returns a whole message, which is valid until the next read.
func (b *backend) read() ([]byte, error) {
	_, size, err := b.in.Header()
	if err != nil {
		return nil, err
	}
	return b.in.Take(size)
}

func (b *backend) noteParameter(message []byte) {
	f := wire.Body(message)
	name := string(f.String())
	b.parameters[name], b.parametersChanged = string(f.String()), true
}

func (b *backend) noteReady(message []byte) {
	b.status, b.unsynced, b.skipping = message[len(message)-1], false, false
}

func decodeProblem(message []byte) *problem {
	var response pgproto3.ErrorResponse
	if response.Decode(message[wire.HeaderSize:]) != nil {
		return &problem{Severity: "FATAL", Code: codeProtocolViolation, Message: "a shard has sent a malformed error"}
	}
	return (*problem)(&response)
}

// command is a statement of the proxy's own.
type command struct {
	sql       string
	arguments []string
}

func sql(text string, arguments ...string) command { return command{text, arguments} }

// ownStatement is the name under which commands run, since the unnamed statement is the client's.
const ownStatement = "bucketshift_proxy"

func (b *backend) writeClose(name string) { b.out.Message('C', "S", name, "\x00") }

func (b *backend) writeOwn(c command) {
	b.writeClose(ownStatement)
	b.out.Message('P', ownStatement, "\x00", c.sql, "\x00\x00\x00")
	b.out.Run(ownStatement, c.arguments...)
}

// query runs commands in one round trip, and returns all their rows, with nil for NULL. In the middle of a client's
// pipeline it does not end that.
func (b *backend) query(commands ...command) ([][]*string, error) {
	return b.exchange(commands, !b.unsynced)
}

// sync ends a pipeline.
func (b *backend) sync(commands ...command) error {
	_, err := b.exchange(commands, true)
	return err
}

func (b *backend) exchange(commands []command, sync bool) (rows [][]*string, failure error) {
	for _, c := range commands {
		b.writeOwn(c)
	}
	b.writeClose(ownStatement)
	if sync {
		b.out.Message('S')
	} else {
		b.out.Message('H')
	}
	b.busy = true
	b.session.proxy.metrics.requests.Inc()
	err := cmp.Or(b.conn.SetDeadline(time.Now().Add(ownQueryTimeout)), b.out.Flush())
	for closes := len(commands) + 1; err == nil && b.busy; {
		var message []byte
		if message, err = b.read(); err != nil {
			break
		}
		switch message[0] {
		case 'D':
			rows = append(rows, decodeRow(message))
		case 'E':
			failure, b.skipping, b.busy = decodeProblem(message), true, sync
		case 'S':
			b.noteParameter(message)
		case 'A':
			b.session.out.Add(message)
		case '3':
			closes--
			b.busy = sync || closes > 0
		case 'Z':
			b.noteReady(message)
			b.busy = false
		}
	}
	if err = cmp.Or(err, b.conn.SetDeadline(time.Time{})); err != nil {
		b.close()
		return nil, b.lost(err)
	}
	return rows, failure
}

func (b *backend) lost(cause error) error {
	return fmt.Errorf("%w: %w", newProblem(codeConnectionFailure, "bucketshift proxy has lost its connection to shard %s", b.shard.name), cause)
}

func decodeRow(message []byte) []*string {
	f := wire.Body(message)
	row := make([]*string, f.Uint16())
	for i := range row {
		if value := f.Value(); value != nil {
			row[i] = new(string(value))
		}
	}
	return row
}

func text(value *string) string {
	if value == nil {
		return ""
	}
	return *value
}

// readCatalog runs a query whose result all sessions share, so nothing that this one has set may sway it. It uses a
// connection of its own unless the session's is between transactions.
func (s *session) readCatalog(shard *shard, queries ...command) (rows [][]*string, err error) {
	b := s.backendOf(shard)
	if b == nil || !b.idle() || !b.alive() {
		if b, err = s.open(shard); err != nil {
			return nil, err
		}
		defer b.close()
	}
	// The caller holds a lock that all sessions share, so it must not wait for this one's client to read.
	b.in.BeforeRead = nil
	defer func() { b.in.BeforeRead = s.out.Flush }()
	commands := []command{
		sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"), sql("SET LOCAL statement_timeout = 0"), sql("SET LOCAL jit = off"),
		sql("SET LOCAL search_path = pg_catalog, pg_temp"), sql("SET LOCAL client_encoding = 'UTF8'"),
	}
	rows, err = b.query(append(append(commands, queries...), sql("ROLLBACK"))...)
	if !b.closed && b.status != 'I' {
		err = cmp.Or(err, b.sync(sql("ROLLBACK")))
	}
	return rows, err
}
