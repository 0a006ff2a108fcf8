package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/bucketshift/bucketshift/internal/proxy/oids"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// session is one client. Its goroutine owns all that no lock is named for.
type session struct {
	proxy       *Proxy
	life        context.Context
	socket      net.Conn
	conn        net.Conn // the socket, or TLS over it
	in          wire.Reader
	out         wire.Writer
	login       credentials
	databaseKey string
	reported    map[string]string // the parameters that the client has been told

	current  *backend
	backends []*backend

	settings      settings
	prepared      map[string]*prepared
	preparedBytes int
	deallocations int // of named statements so far
	portals       map[string]*portal
	tx            transaction
	skipping      bool // a message of the extended protocol has failed, so all up to a Sync is ignored
	located       bool // the next statement has passed its guard in a round trip of its own
	resolved      int  // how many of the batch's next steps need not be resolved again
	listens       bool
	absentType    uint32 // the last one that the shard's catalog did not show to other connections
	search        search

	// These are buffers, which are used again for each batch.
	parser     sqltext.Parser
	input      []byte
	statements []sqltext.Statement
	steps      []step
	replies    []reply
	pending    pending
	columns    []oids.Column

	cancelKey  cancelKey
	cancelled  chan struct{}
	cancelLock sync.Mutex
	running    *backend // under cancelLock

	idle atomic.Bool // it waits for the client, outside a transaction
}

func newSession(life context.Context, p *Proxy, conn net.Conn) *session {
	s := &session{
		proxy: p, life: life, socket: conn, conn: conn, cancelled: make(chan struct{}, 1),
		reported: map[string]string{}, prepared: map[string]*prepared{}, portals: map[string]*portal{},
	}
	s.in.Source, s.in.BeforeRead, s.out.Target = conn, s.out.Flush, conn
	s.parser.Comment = p.options.Comment
	return s
}

func (s *session) serve() {
	defer func() {
		if cause := recover(); cause != nil { // a fault in one session must not end the others
			s.proxy.log.Error().Interface("panic", cause).Bytes("stack", debug.Stack()).Msg("a session has failed")
		}
		s.conn.Close()
		for _, b := range s.backends {
			b.close()
		}
		s.proxy.remove(s)
	}()
	err := s.start()
	for err == nil {
		err = s.serveBatch()
	}
	if errors.Is(err, wire.ErrMalformed) {
		err = newProblem(codeProtocolViolation, "invalid message format")
	}
	if p := problemOf(err); p != nil && !s.out.Partial {
		s.proxy.metrics.endings.WithLabelValues(p.Code).Inc()
		s.out.Send(p.response("FATAL"))
	}
	if s.socket.SetWriteDeadline(time.Now().Add(time.Second)) == nil {
		_ = s.out.Flush() // the client may be gone
	}
}

func (s *session) start() error {
	if err := s.socket.SetDeadline(time.Now().Add(loginTimeout)); err != nil {
		return err
	}
	if err := s.awaitClient(); err != nil {
		return err
	}
	if first, err := s.in.Peek(4); err == nil && isHTTP(first) {
		read, _ := s.in.Take(s.in.Buffered()) // this reads nothing more
		s.proxy.serveHTTP(s.socket, read)
		return io.EOF
	}
	parameters, err := s.readStartup()
	if err != nil {
		return err
	}
	return cmp.Or(s.logIn(parameters), s.socket.SetDeadline(time.Time{}))
}

func (s *session) backendOf(shard *shard) *backend {
	s.backends = slices.DeleteFunc(s.backends, func(b *backend) bool { return b.closed })
	return seq.Find(s.backends, func(b *backend) bool { return b.shard == shard })
}

// sendReady ends an answer to the client.
func (s *session) sendReady() error {
	if s.current.parametersChanged {
		if err := s.reportParameters(); err != nil {
			return err
		}
	}
	switch {
	case s.tx.failed:
		s.out.Message('Z', "E")
	case s.tx.block:
		s.out.Message('Z', "T")
	default:
		s.out.Message('Z', "I")
	}
	return nil
}

// unsafeEncodings have characters with a quote or a backslash as their second byte, which would mislead the lexer.
var unsafeEncodings = []string{"SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "UHC", "GB18030", "JOHAB"}

// reportParameters tells the client what has changed. The server's version stays that of the first shard that it saw.
func (s *session) reportParameters() error {
	now := s.current.parameters
	if encoding := now["client_encoding"]; slices.Contains(unsafeEncodings, encoding) {
		return newProblem(codeUnsupported, "bucketshift proxy cannot read statements in encoding %s", encoding).hint("Use UTF8.")
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if old, told := s.reported[name]; !told || old != now[name] && name != "server_version" {
			s.reported[name] = now[name]
			s.out.Send(&pgproto3.ParameterStatus{Name: name, Value: now[name]})
		}
	}
	s.current.parametersChanged, s.parser.Backslashes = false, now["standard_conforming_strings"] == "off"
	return nil
}
