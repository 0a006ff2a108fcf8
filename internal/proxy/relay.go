package proxy

import (
	"cmp"

	"github.com/bucketshift/bucketshift/internal/proxy/oids"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// exchange is one write to a shard, and the reading of its answers.
type exchange struct {
	*session
	b     *backend
	steps []step
	plan  *plan
	sent  []byte
	at    int // the reply that is being read

	writing chan error // the end of a large write
	copying *copyIn
	copied  bool

	rows      oids.Rows
	translate bool   // the rows of this result
	bucket    string // that a guard has returned

	// A read that turns out to write can run again, from its guard, until the client has had a row of it.
	readStep  int
	readFrom  transaction
	mayRepeat bool
	described bool
}

// concurrentWrite is the size from which a write may not fit the sockets' buffers. The shard then reads the rest only
// once its answers are being read.
const concurrentWrite = 16 << 10

// relay sends a plan, passes its answers on, and returns how many steps are over.
func (s *session) relay(steps []step, p *plan, resolved int) (done int, err error) {
	b := s.current
	s.encode(steps, p)
	x := exchange{session: s, b: b, steps: steps, plan: p, sent: b.out.Bytes}
	s.proxy.metrics.requests.Inc()
	s.setRunning(b)
	b.busy, s.located = true, false
	if len(b.out.Bytes) < concurrentWrite {
		_ = b.out.Flush() // the read fails too, or finds the server's last words
	} else {
		writing := make(chan error, 1)
		go func() { writing <- b.out.Flush() }()
		x.writing = writing
	}
	x.beginResult()
	failure, err := x.readReplies()
	if err != nil {
		b.conn.Close() // which ends the writes
	}
	x.stopWriters()
	s.setRunning(nil)
	b.busy = err != nil
	switch {
	case err != nil:
		return x.lost(err)
	case failure != nil:
		return x.failed(failure)
	}
	done, err = x.succeeded()
	s.resolved = max(resolved-done, 0)
	return done, err
}

func (x *exchange) stopWriters() {
	if x.writing != nil {
		<-x.writing
		x.writing = nil
	}
	if x.copying != nil {
		x.copying.stop()
		x.copying = nil
	}
}

// endsReady reports whether the shard's answers end in ReadyForQuery.
func (x *exchange) endsReady() bool {
	if len(x.replies) == 0 {
		return false
	}
	last := x.replies[len(x.replies)-1].kind
	return last == 'Z' || last == 'S' || last == 'F'
}

// readReplies returns the error that the shard has answered with, if any. x.at is then the reply that has failed.
func (x *exchange) readReplies() (failure *problem, err error) {
	for x.at < len(x.replies) {
		kind, size, err := x.b.in.Header()
		if err != nil {
			return nil, err
		}
		r := &x.replies[x.at]
		if kind == 'N' || kind == 'A' || !r.hidden && !x.translate && (kind == 'D' || kind == 'd' || kind == 'V') {
			x.mayRepeat = x.mayRepeat && (kind == 'N' || kind == 'A')
			if err := x.out.Copy(&x.b.in, size); err != nil {
				return nil, err
			}
			continue
		}
		message, err := x.b.in.Take(size)
		if err != nil {
			return nil, err
		}
		switch kind {
		case 'S':
			x.b.noteParameter(message)
		case 'E':
			if failure = decodeProblem(message); failure.fatal() {
				return nil, failure
			}
			if x.b.skipping = true; !x.endsReady() {
				return failure, nil
			}
		case 'Z':
			if x.b.noteReady(message); failure == nil && x.at != len(x.replies)-1 {
				return nil, errOutOfStep
			}
			return failure, nil
		default:
			err = x.handle(r, message)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

var errOutOfStep = newProblem(codeProtocolViolation, "bucketshift proxy has counted the statements of a query string differently from the server")

// handle takes a message that belongs to a reply.
func (x *exchange) handle(r *reply, message []byte) (err error) {
	st, kind := &x.steps[r.step], message[0]
	switch kind {
	case 'D':
		x.row(r, message)
		return nil
	case 'T', 't':
		if r.client || r.kind == 'D' {
			err = x.describe(st, message)
		}
	case 'n':
		if source := st.described(); source != nil {
			source.described, source.columns = true, nil
		}
	case 'H':
		x.mayRepeat = false
	}
	if !r.hidden && (kind != 'T' || !st.answered) {
		x.out.Add(message)
	}
	switch {
	case kind == 'G':
		x.stopWriters()
		x.copying, x.copied = x.startCopyIn(x.b), true
	case r.kind == 'Z' || r.kind == 'S' || r.kind == 'F':
		return errOutOfStep
	case kind == '1', kind == '2', kind == '3', kind == 'C', kind == 'I', kind == 's', kind == 'n', kind == 'T' && r.kind == 'D':
		x.complete(r, st, message)
		x.at++
		x.beginResult()
	}
	return err
}

func (x *exchange) row(r *reply, message []byte) {
	switch {
	case !r.hidden:
		x.mayRepeat = false
		x.rows.Write(&x.out, message)
	case r.guard != nil && r.guard.names:
		row := decodeRow(message)
		x.bucket = text(row[len(row)-1])
	}
}

// complete notes what a message has done, once its answer has ended.
func (x *exchange) complete(r *reply, st *step, message []byte) {
	t := &x.tx
	switch {
	case r.guard != nil && (r.kind == 'E' || r.kind == 'Q'):
		x.passed(r.guard, x.bucket)
		x.readStep, x.readFrom, x.mayRepeat, x.described = r.step, *t, r.guard.mode == checkRead && !t.block, false
	case !r.client:
		t.started, t.wrapped = t.started || r.starts, t.wrapped || r.wraps
		x.b.oldSequences = x.b.oldSequences && !r.discards
	case r.kind == 'P':
		x.remember(st.statement)
	case r.kind == 'C' && st.portal == nil:
		x.forget(st.name)
	case r.kind == 'C':
		x.closePortal(st.portal)
		delete(x.portals, st.name)
	case r.kind == 'B':
		x.closePortal(x.portals[st.portalName])
		x.portals[st.portalName], st.portal.complete = st.portal, false
		if t.portals++; st.applies() {
			x.ran(st.portal, nil)
		}
	case r.kind == 'E', r.kind == 'Q':
		if x.mayRepeat = false; r.kind == 'E' && message[0] != 's' && x.portals[st.name] == st.portal {
			x.closePortal(st.portal)
		}
		if st.applies() {
			x.ran(st.portal, message)
		}
	}
}

func (x *exchange) closePortal(p *portal) {
	if p != nil && !p.complete {
		p.complete, x.tx.portals = true, max(x.tx.portals-1, 0)
	}
}

// ran notes a statement's effects on the session. message is its CommandComplete.
func (s *session) ran(p *portal, message []byte) {
	s.mayHaveRun(p)
	s.tx.apply(p)
	switch q := p.statement; q.Kind {
	case sqltext.Commit, sqltext.Rollback:
		committed := q.Kind == sqltext.Commit && string(message[wire.HeaderSize:]) != "ROLLBACK\x00"
		if q.Chain {
			s.chain(committed)
		} else {
			s.finish(committed)
		}
	case sqltext.Prepare:
		s.remember(p.defines)
	case sqltext.Deallocate:
		s.forget(q.Name)
	case sqltext.DeallocateAll:
		s.forgetNamed()
	case sqltext.DiscardAll:
		s.forgetNamed()
		s.finish(true)
		s.settings = settings{defaults: s.settings.defaults, values: map[string]string{}, custom: map[string]bool{}}
		s.tx.keyUnsure, s.listens = false, false
	}
}

// mayHaveRun notes what outlasts an error, as an advisory lock does.
func (s *session) mayHaveRun(p *portal) {
	if q := p.statement; q.Kind != sqltext.Prepare {
		s.settings.unsure = s.settings.unsure || q.Opaque
		s.settings.untracked = s.settings.untracked || q.Untracked && !q.TakesOIDs
		s.listens = s.listens || q.Listens
		s.current.used = s.current.used || q.Kind <= sqltext.Read
		s.current.drewValues = s.current.drewValues || q.Kind == sqltext.Write
	}
}

func (x *exchange) succeeded() (done int, err error) {
	n, last := x.plan.length, x.steps[len(x.steps)-1].kind
	switch x.search = (search{}); {
	case x.plan.guardOnly:
		if x.located = true; x.b.status == 'I' {
			x.finish(true)
		}
		return 0, nil
	case n == len(x.steps) && x.endsReady():
		if last == 'F' {
			x.ran(x.steps[0].portal, nil)
		}
		return n, x.ready()
	case x.copied && last == 'S' && n == len(x.steps)-1:
		return n + 1, nil // a server ignores a Sync that comes during COPY, so the client sends another
	case x.endsReady() && x.b.status == 'I':
		x.finish(true)
	}
	return n, nil
}

// described returns the statement whose result a step describes.
func (st *step) described() *prepared {
	if st.portal != nil {
		return st.portal.source
	}
	return cmp.Or(st.statement, &prepared{sql: unknownStatement})
}
