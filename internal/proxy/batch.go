package proxy

import (
	"io"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// step is one of a client's messages in the extended protocol, or one statement of a Query.
type step struct {
	kind    byte // the message's type
	message []byte
	name    string // of the statement or portal
	portal  *portal
	// statement is what Parse defines, or what Bind, Describe and Close refer to. It is nil if there is none.
	statement  *prepared
	replaces   *prepared // of a Parse or a Close: the statement that has had the name so far
	portalName string    // of a Bind

	text     *sqltext.Statement // of a Query
	textAt   int                // where it begins in what was sent
	answered bool               // the client has had its answer, or for a Query its RowDescription

	onlyReads bool // it and all later steps of its transaction are known not to write
	before    preface
}

func (st *step) describesPortal() bool { return st.message[wire.HeaderSize] == 'P' }

// serveBatch reads as much as a client sends before it expects an answer, and runs that.
func (s *session) serveBatch() error {
	s.releaseBuffers()
	if err := s.awaitClient(); err != nil {
		return err
	}
	s.takeCancel() // it was meant for an earlier statement
	if err := s.refreshNames(""); err != nil {
		return err
	}
	if err := s.readBatch(); err != nil {
		return err
	}
	return s.run(s.steps)
}

// readBatch fills the session's steps.
func (s *session) readBatch() error {
	for len(s.input) < maxBatch {
		kind, size, err := s.in.Header()
		switch {
		case err != nil:
			return err
		case kind == 'X':
			return io.EOF
		case kind == 'd', kind == 'c', kind == 'f', s.skipping && kind != 'S': // of a COPY or a pipeline that has failed
			return s.in.Skip(size)
		case size > maxMessage:
			return newProblem(codeLimit, "a message of %d bytes is over bucketshift proxy's limit of %d", size, maxMessage).hint("Use COPY, or smaller statements.")
		case (kind == 'Q' || kind == 'F') && len(s.steps) > 0:
			return nil
		}
		start := len(s.input)
		if s.input, err = s.in.Append(s.input, size); err != nil {
			return err
		}
		message := s.input[start:]
		switch kind {
		case 'Q':
			return s.readQuery(message)
		case 'H':
			return nil
		case 'S', 'F':
			s.steps = append(s.steps, step{kind: kind, message: message})
			return nil
		case 'P', 'B', 'D', 'E', 'C':
			s.steps = append(s.steps, step{kind: kind, message: message})
		default:
			return newProblem(codeProtocolViolation, "invalid frontend message type %d", kind)
		}
	}
	return nil
}

func (s *session) readQuery(message []byte) error {
	f := wire.Body(message)
	query := string(f.String())
	if f.Short || len(f.Rest) > 0 {
		return wire.ErrMalformed
	}
	var err error
	if s.statements, err = s.split(s.statements, query); err != nil {
		return err
	}
	s.forget("") // a Query replaces the unnamed statement
	for i := range s.statements {
		s.steps = append(s.steps, step{kind: 'Q', text: &s.statements[i]})
	}
	return nil
}

// split reads a query string. If that names a table which is new to the proxy, it reads the catalog first.
func (s *session) split(to []sqltext.Statement, query string) ([]sqltext.Statement, error) {
	statements := s.parser.Split(to[:0], query, maxStatements)
	if len(statements) > maxStatements {
		return nil, newProblem(codeLimit, "a query string has more than bucketshift proxy's limit of %d statements", maxStatements)
	}
	before := s.parser.Names
	for i := range statements {
		if st := &statements[i]; st.Unknown != "" && st.Moving == "" && !st.Defines {
			if err := s.refreshNames(st.Unknown); err != nil {
				return nil, err
			}
		}
	}
	if s.parser.Names != before {
		statements = s.parser.Split(to[:0], query, maxStatements)
	}
	return statements, nil
}

// releaseBuffers keeps an idle session small, whatever it has done before.
func (s *session) releaseBuffers() {
	s.input = reuse(s.input, 8<<10)
	clear(s.steps)
	clear(s.replies)
	clear(s.statements)
	s.steps, s.statements, s.replies = reuse(s.steps, 16), reuse(s.statements, 8), reuse(s.replies, 64)
	if s.in.Buffered() == 0 {
		_ = s.out.Flush() // the next read reports a failure
		s.in.Shrink()
		s.out.Shrink()
		s.current.in.Shrink()
		s.current.out.Shrink()
	}
}

func reuse[T any](buffer []T, limit int) []T {
	if cap(buffer) > limit {
		return nil
	}
	return buffer[:0]
}
