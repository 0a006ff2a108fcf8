package proxy

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// prepared is a prepared statement of the session. A shard gets it when it is first used there.
type prepared struct {
	name       string
	query      string
	types      []uint32 // of its parameters, as the client knows them
	definition string   // the PREPARE that made it, if no Parse did
	sql        *sqltext.Statement
	readWith   *sqltext.Names

	described bool
	columns   []uint32 // the result's types as the client knows them, if any value can hold an OID
}

func (p *prepared) size() int { return len(p.query) + len(p.definition) + 4*len(p.types) }

// portal is one execution of a statement, with those of its parameters that matter to the proxy.
type portal struct {
	statement *sqltext.Statement // for EXECUTE, the prepared one
	source    *prepared          // nil in a Query
	key       string             // from a comment
	enters    string
	changes   []change
	mentions  []string // settings that it may change in other ways

	refersTo string    // a prepared statement that its SQL names
	referred *prepared // which is this, if the session has it
	defines  *prepared

	parameters int
	results    wire.Formats
	partial    bool // it is fetched in parts
	mayWrite   bool // it has turned out to, although it looks like a read
	describing bool // a Describe of it is on its way
	complete   bool
}

// pending is what the steps before one will have done to statements and portals by the time that it runs.
type pending struct {
	statements map[string]*prepared
	portals    map[string]*portal
	dropsAll   bool
}

func (s *session) remember(p *prepared) {
	s.forget(p.name)
	if s.prepared[p.name] = p; p.name != "" {
		s.preparedBytes += p.size()
	}
}

func (s *session) forget(name string) {
	if p := s.prepared[name]; p != nil && name != "" {
		s.preparedBytes -= p.size()
		s.deallocations++
	}
	delete(s.prepared, name)
}

func (s *session) forgetNamed() {
	for name := range s.prepared {
		if name != "" {
			s.forget(name)
		}
	}
}

// find returns nil for an unknown name. It reads the statement again if tables or functions have changed.
func (s *session) find(name string) (p *prepared, err error) {
	p, changed := s.pending.statements[name]
	if !changed && (!s.pending.dropsAll || name == "") {
		p = s.prepared[name]
	}
	if p != nil && p.readWith != s.parser.Names {
		err = s.read(p)
	}
	return p, err
}

// read takes the first statement, since a server refuses to prepare several.
func (s *session) read(p *prepared) error {
	statements, err := s.split(nil, p.query)
	if err == nil {
		p.sql, p.readWith = &statements[0], s.parser.Names
	}
	return err
}

// resolve finds what each step refers to, and returns how many steps can be planned together.
func (s *session) resolve(steps []step) (n int, err error) {
	if len(s.pending.statements)+len(s.pending.portals) > 8 || s.pending.statements == nil {
		s.pending = pending{statements: map[string]*prepared{}, portals: map[string]*portal{}}
	}
	clear(s.pending.statements)
	clear(s.pending.portals)
	s.pending.dropsAll = false
	for last := false; n < len(steps) && !last; n++ {
		st := &steps[n]
		if err := s.resolveStep(st); err != nil {
			return 0, err
		}
		if st.kind != 'Q' && st.kind != 'E' {
			continue
		}
		switch q := st.portal.statement; {
		case q.CopiesIn && st.kind == 'E':
			last = true
		case q.Kind == sqltext.Commit, q.Kind == sqltext.Rollback, q.Kind == sqltext.DiscardAll:
			last = n+1 < len(steps) && steps[n+1].kind != 'S'
		case q.Kind == sqltext.DeallocateAll:
			clear(s.pending.statements)
			s.pending.dropsAll = true
		case q.Kind == sqltext.Deallocate, q.Kind == sqltext.Prepare:
			s.pending.statements[q.Name] = st.portal.defines
		}
	}
	markReads(steps, n)
	return n, nil
}

var (
	functionCall     = &sqltext.Statement{Kind: sqltext.Write, Standalone: true}
	unknownStatement = &sqltext.Statement{Kind: sqltext.Show} // the server will say that it does not exist
	declaredCursor   = &sqltext.Statement{Kind: sqltext.Cursor}
)

func (s *session) resolveStep(st *step) (err error) {
	switch st.kind {
	case 'S':
		return nil
	case 'F':
		st.portal = &portal{statement: functionCall}
		return nil
	case 'Q':
		if st.portal == nil {
			st.portal, err = s.newPortal(st.text, nil, &wire.Bind{})
		}
		return err
	case 'B':
		return s.resolveBind(st)
	}
	f := wire.Body(st.message)
	if st.kind == 'D' || st.kind == 'C' {
		f.Bytes(1)
	}
	switch st.name = string(f.String()); {
	case f.Short:
		return wire.ErrMalformed
	case st.kind == 'P':
		return s.resolveParse(st, &f)
	case st.kind == 'E' || st.describesPortal():
		if st.portal = cmp.Or(s.pending.portals[st.name], s.portals[st.name]); st.portal == nil {
			st.portal = &portal{statement: declaredCursor, source: &prepared{sql: declaredCursor}}
		}
		st.portal.partial = st.portal.partial || st.kind == 'E' && f.Uint32() > 0
	case st.kind == 'C':
		st.replaces, err = s.find(st.name)
		s.pending.statements[st.name] = nil
	default:
		st.statement, err = s.find(st.name)
	}
	return err
}

func (s *session) resolveParse(st *step, f *wire.Fields) (err error) {
	if st.statement == nil {
		st.statement = &prepared{name: st.name, query: string(f.String())}
		for n := f.Uint16(); n > 0 && !f.Short; n-- {
			st.statement.types = append(st.statement.types, f.Uint32())
		}
		if f.Short || len(f.Rest) > 0 {
			return wire.ErrMalformed
		}
		if err := s.read(st.statement); err != nil {
			return err
		}
	}
	if st.name != "" {
		st.replaces, err = s.find(st.name)
	}
	s.pending.statements[st.name] = st.statement
	return err
}

func (s *session) resolveBind(st *step) error {
	bind, err := wire.ReadBind(st.message)
	if err != nil {
		return err
	}
	if st.portal == nil {
		st.name = string(bind.Statement)
		if st.statement, err = s.find(st.name); err != nil {
			return err
		}
		source := cmp.Or(st.statement, &prepared{sql: unknownStatement})
		if st.portal, err = s.newPortal(source.sql, source, &bind); err != nil {
			return err
		}
		st.portalName = string(bind.Portal)
	}
	s.pending.portals[st.portalName] = st.portal
	return nil
}

func (s *session) newPortal(q *sqltext.Statement, source *prepared, bind *wire.Bind) (p *portal, err error) {
	p = &portal{statement: q, source: source, key: q.Key, parameters: bind.Count}
	if bind.Results.AnyBinary() {
		p.results = slices.Clone(bind.Results)
	}
	if p.refersTo = q.Executes; q.Kind == sqltext.Prepare || q.Kind == sqltext.Deallocate || q.Kind == sqltext.Execute {
		p.refersTo = q.Name
	}
	if p.refersTo != "" {
		if p.referred, err = s.find(p.refersTo); err != nil {
			return nil, err
		}
	}
	switch {
	case q.Kind == sqltext.Prepare:
		p.defines = &prepared{name: q.Name, query: strings.Clone(q.Prepared()), definition: strings.Clone(q.Bare)}
		return p, s.read(p.defines)
	case q.Kind == sqltext.Execute && p.referred == nil:
		p.statement = unknownStatement
	case q.Kind != sqltext.Deallocate && p.referred != nil:
		p.statement, p.key, bind = executed(q, p.referred.sql), cmp.Or(q.Key, p.referred.sql.Key), &wire.Bind{}
	}
	p.readArguments(bind)
	return p, nil
}

// executed combines an EXECUTE, or a statement with one inside it, with the prepared statement.
func executed(outer, inner *sqltext.Statement) *sqltext.Statement {
	both := *inner
	both.Opaque, both.Untracked, both.TakesOIDs = inner.Opaque || outer.Opaque, inner.Untracked || outer.Untracked, false
	if outer.Kind != sqltext.Execute || outer.Writes {
		both.Kind, both.Opaque = sqltext.Write, both.Opaque || inner.Kind == sqltext.Set
	}
	return &both
}

func (p *portal) readArguments(bind *wire.Bind) {
	q := p.statement
	if q.Enters != nil {
		p.enters, _ = p.argument(*q.Enters, bind)
	}
	untracked, exact := false, true
	for _, v := range q.Settings {
		name, known := p.argument(v, bind)
		p.mentions, untracked = append(p.mentions, strings.ToLower(name)), untracked || !known
	}
	for _, a := range q.Assignments {
		name, nameKnown := p.argument(a.Name, bind)
		value, valueKnown := p.argument(a.Value, bind)
		word, _ := p.argument(a.Local, bind)
		local, localKnown := map[string]bool{"true": true, "t": true, "\x01": true, "false": false, "f": false, "\x00": false}[strings.ToLower(word)]
		name = strings.Clone(strings.ToLower(name))
		p.changes, p.mentions = append(p.changes, change{name, strings.Clone(value), a.Reset, local}), append(p.mentions, name)
		untracked, exact = untracked || !nameKnown, exact && nameKnown && valueKnown && localKnown && !strings.Contains(name+value, "\x00")
	}
	if !exact || untracked || q.Kind != sqltext.Set && p.changes != nil {
		vague := *q
		if vague.Opaque, vague.Untracked = true, q.Untracked || untracked; q.Kind == sqltext.Set {
			vague.Kind = sqltext.Read
		}
		p.statement, p.changes = &vague, nil
	}
}

// argument returns a value as text. A parameter in binary format is known only if it is text, a boolean or an integer.
func (p *portal) argument(v sqltext.Value, bind *wire.Bind) (text string, known bool) {
	if v.Parameter == 0 {
		return v.Text, true
	}
	i := v.Parameter - 1
	value := bind.Value(i)
	if value == nil || !bind.Formats.Binary(i) || i >= len(p.source.types) {
		return string(value), value != nil
	}
	switch t := p.source.types[i]; {
	case t == 0, t == pgtype.TextOID, t == pgtype.VarcharOID, t == pgtype.UnknownOID, t == pgtype.NameOID, t == pgtype.BoolOID:
		return string(value), true
	case t == pgtype.Int2OID && len(value) == 2:
		return strconv.Itoa(int(int16(binary.BigEndian.Uint16(value)))), true
	case t == pgtype.Int4OID && len(value) == 4:
		return strconv.Itoa(int(int32(binary.BigEndian.Uint32(value)))), true
	case t == pgtype.Int8OID && len(value) == 8:
		return strconv.FormatInt(int64(binary.BigEndian.Uint64(value)), 10), true
	case t == pgtype.UUIDOID && len(value) == 16:
		return pgtype.UUID{Bytes: [16]byte(value), Valid: true}.String(), true
	}
	return "", false
}
