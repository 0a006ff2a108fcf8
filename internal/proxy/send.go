package proxy

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// reply is an answer that the shard owes.
type reply struct {
	kind     byte // of the message that asks for it; Q for one statement of a Query, and Z for a Query's end
	step     int  // the one that it belongs to, or goes before
	client   bool // the message is the client's
	hidden   bool
	starts   bool // it ends the prelude
	wraps    bool
	discards bool // DISCARD SEQUENCES
	guard    *guard
	refusal  *problem

	// The connection's prepared statements are noted as they are sent. These undo that if the answer never comes.
	prepares bool
	name     string
	previous *prepared
	all      map[string]*prepared
}

// sender writes a plan, with the proxy's own statements between the client's.
type sender struct {
	*session
	b        *backend
	simple   bool // all is one Query
	wraps    bool // the transaction block is the proxy's own
	discards bool
	next     reply // what the replies from here on have in common
}

// encode fills the connection's buffer and the session's replies.
func (s *session) encode(steps []step, p *plan) {
	b := s.current
	w := sender{session: s, b: b, simple: steps[0].kind == 'Q' && !p.guardOnly, wraps: s.tx.wrapped, next: reply{hidden: true}}
	s.replies = s.replies[:0]
	query := 0
	if w.simple {
		query = b.out.Begin('Q')
		delete(b.prepared, "")
	}
	w.prelude()
	var last byte
	for i := range steps[:p.length] {
		st := &steps[i]
		w.next, last = reply{step: i, hidden: true}, 0
		if w.preface(&st.before); st.before.refusal == nil && !p.guardOnly {
			w.step(st)
			last = st.kind
		}
	}
	switch {
	case w.simple:
		b.out.Add([]byte{0})
		b.out.End(query)
		w.expect('Z')
	case p.guardOnly, steps[0].kind == 'F' && last != 'F':
		b.out.Message('S')
		w.expect('Z')
	case last != 'S' && last != 'F':
		b.out.Message('H')
	}
	b.unsynced = true
}

func (w *sender) expect(kind byte) *reply {
	w.next.kind = kind
	w.replies = append(w.replies, w.next)
	return &w.replies[len(w.replies)-1]
}

// prepares notes what the connection has under a name once this reply has come.
func (w *sender) prepares(r *reply, name string, p *prepared) {
	if r.prepares, r.name = true, name; name != "" { // the unnamed statement is lost even by a Parse that fails
		r.previous = w.b.prepared[name]
	}
	if w.b.prepared[name] = p; p == nil {
		delete(w.b.prepared, name)
	}
}

// unsend takes back the changes to prepared that were recorded for replies which will not come.
func (b *backend) unsend(replies []reply) {
	for _, r := range slices.Backward(replies) {
		switch {
		case r.all != nil:
			b.prepared = r.all
		case r.prepares && r.previous == nil:
			delete(b.prepared, r.name)
		case r.prepares:
			b.prepared[r.name] = r.previous
		}
	}
}

// own writes a statement of the proxy's, and returns its last reply.
func (w *sender) own(c command) *reply {
	if w.simple {
		w.b.out.Bytes = append(append(w.b.out.Bytes, c.sql...), ';', ' ')
		return w.expect('Q')
	}
	w.b.writeOwn(c)
	w.expect('C')
	w.expect('P')
	w.expect('B')
	return w.expect('E')
}

func (w *sender) prelude() {
	t := &w.tx
	if w.skipping || t.started {
		return
	}
	for i, statement := range t.prelude {
		w.own(sql(statement)).starts = i == len(t.prelude)-1
	}
	t.started = len(t.prelude) == 0
}

func (w *sender) preface(p *preface) {
	if p.refusal != nil {
		w.next.refusal = p.refusal
		w.own(sql(raise))
		return
	}
	if p.wraps {
		w.own(sql("BEGIN")).wraps = true
		w.wraps = true
	}
	for i := range p.guards {
		g := &p.guards[i]
		w.next.guard = g
		switch call := w.proxy.guards[g.guardKind]; {
		case w.simple:
			w.own(sql(inline(call.query, g.key)))
		case w.b.pooled:
			w.own(sql(call.query, g.key))
		default:
			w.provide(call.name, call)
			w.b.out.Run(call.name, g.key)
			w.expect('B')
			w.expect('E')
		}
	}
	w.next.guard = nil
}

// provide makes the connection have this prepared statement under the name, or none.
func (w *sender) provide(name string, p *prepared) {
	have := w.b.prepared[name]
	switch {
	case have == p:
		return
	case have == nil:
	case w.simple:
		w.prepares(w.own(sql("DEALLOCATE "+pg.Ident(name))), name, nil)
	default:
		w.b.writeClose(name)
		w.prepares(w.expect('C'), name, nil)
	}
	switch {
	case p == nil:
	case p.definition != "":
		w.prepares(w.own(sql(p.definition)), name, p)
	case w.simple:
		w.prepares(w.own(sql("PREPARE "+pg.Ident(name)+" AS "+p.sql.Bare)), name, p)
	default:
		w.parse(p)
		w.prepares(w.expect('P'), name, p)
	}
}

// placeholder stands for a statement of which only the name is needed. The real one may not be valid on this shard.
func placeholder(name string, p *prepared) *prepared {
	if p == nil {
		return nil
	}
	return &prepared{name: name, sql: &sqltext.Statement{Bare: "SELECT"}} // an empty Parse works even in a failed transaction
}

// provideName makes the name taken on the connection if it is in the session, and free if it is not.
func (w *sender) provideName(name string, p *prepared) {
	if (w.b.prepared[name] == nil) != (p == nil) {
		w.provide(name, placeholder(name, p))
	}
}

func (w *sender) parse(p *prepared) {
	out, types, query := &w.b.out, w.b.shard.types.Load(), p.query
	if p.sql != nil && p.sql.TakesOIDs {
		query = sqltext.ReplaceNumbers(query, types.NumbersToShard)
	}
	start := out.Begin('P')
	out.Bytes = append(append(append(append(out.Bytes, p.name...), 0), query...), 0)
	out.Bytes = binary.BigEndian.AppendUint16(out.Bytes, uint16(len(p.types)))
	for _, oid := range p.types {
		out.Bytes = binary.BigEndian.AppendUint32(out.Bytes, types.ToShard(oid))
	}
	out.End(start)
}

// step writes a message of the client's, after whatever that needs on this connection.
func (w *sender) step(st *step) {
	if st.answered && st.kind != 'Q' && st.kind != 'B' {
		return
	}
	w.prepareFor(st)
	out, types := &w.b.out, w.b.shard.types.Load()
	switch {
	case st.kind == 'Q':
		text := st.text.Text
		if st.textAt = len(out.Bytes); st.text.TakesOIDs {
			text = sqltext.ReplaceNumbers(text, types.NumbersToShard)
		}
		out.Bytes = append(out.Bytes, text...)
	case st.kind == 'P':
		w.parse(st.statement)
	case st.kind == 'B' && st.portal.statement.TakesOIDs:
		bind, _ := wire.ReadBind(st.message) // resolve has checked it
		types.WriteBind(out, st.message, &bind)
	default:
		out.Add(st.message)
	}
	r := w.expect(st.kind)
	r.client, r.hidden = true, st.answered && st.kind == 'B'
	switch {
	case st.kind == 'P':
		w.prepares(r, st.name, st.statement)
	case st.kind == 'C' && st.portal == nil:
		w.prepares(r, st.name, nil)
	case st.kind == 'Q' || st.kind == 'E':
		w.noteEffects(r, st.portal)
	}
}

func (w *sender) prepareFor(st *step) {
	p := st.portal
	if (st.kind == 'Q' || st.kind == 'B') && w.b.oldSequences && p.statement.Kind <= sqltext.Read && !p.statement.Standalone && !w.discards {
		w.own(sql("DISCARD SEQUENCES")).discards = true
		w.discards = true
	}
	switch {
	case st.kind == 'P' && st.name != "":
		w.provideName(st.name, st.replaces)
	case st.kind == 'B':
		w.provide(st.name, st.statement)
		p.describing = false
	case st.kind == 'D' && p == nil:
		w.provide(st.name, st.statement)
	case st.kind == 'D':
		p.describing = true
	case st.kind == 'E' && !p.describing && !p.source.described && (p.results != nil || p.statement.ShowsOIDs):
		w.b.out.Message('D', "P", st.name, "\x00") // to learn which columns can hold an OID
		w.expect('D')
	case st.kind == 'S' && w.wraps && !w.skipping:
		w.own(sql("COMMIT"))
	}
	if st.kind == 'P' || st.kind == 'D' && p == nil {
		if st.statement != nil && st.statement.sql.Kind == sqltext.Execute {
			w.provide(st.statement.sql.Name, cmp.Or(w.pending.statements[st.statement.sql.Name], w.prepared[st.statement.sql.Name]))
		}
	} else if (st.kind == 'B' || st.kind == 'Q') && p.refersTo != "" {
		if kind := p.statement.Kind; kind == sqltext.Prepare || kind == sqltext.Deallocate {
			w.provideName(p.refersTo, p.referred)
		} else {
			w.provide(p.refersTo, p.referred)
		}
	}
}

// noteEffects notes what a statement does to the connection.
func (w *sender) noteEffects(r *reply, p *portal) {
	switch q := p.statement; q.Kind {
	case sqltext.Prepare, sqltext.Deallocate:
		w.prepares(r, q.Name, p.defines)
	case sqltext.DeallocateAll, sqltext.DiscardAll:
		r.all, w.b.prepared = w.b.prepared, map[string]*prepared{}
		if unnamed := r.all[""]; unnamed != nil {
			w.b.prepared[""] = unnamed
		}
	case sqltext.Begin, sqltext.Commit, sqltext.Rollback:
		w.wraps = false
	}
}
