package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// transaction is the client's, explicit or not. A plan works on a copy, so no method overwrites an element of a slice.
type transaction struct {
	progress
	savepoint *savepoint // the innermost
	modes     []string   // the statements that began it and set its modes, which AND CHAIN carries over

	started bool // the current connection has it, prelude included
	block   bool // the client has sent BEGIN
	wrapped bool // the proxy has, and commits at the Sync
	failed  bool
	doomed  *problem // why no savepoint may revive it

	key     string // the first that has passed a guard
	named   string // by enter, or by a comment on BEGIN
	hasRead bool
	portals int  // bound, and not run to their end
	defines bool // it has run DDL

	opaque    bool // it may have changed settings in a way that only the server can tell
	keyUnsure bool // and the server has not been asked since
}

// progress is what a rollback to a savepoint takes back.
type progress struct {
	// prelude brings another shard to the same point, as long as the transaction is not anchored: BEGIN, SET, SAVEPOINT.
	prelude      []string
	preludeBytes int
	anchored     bool // it has done something that cannot be repeated elsewhere
	home         bool // that was a write to a home table
	changes      []change
	entered      []guard

	readOnly, oneSnapshot sqltext.Choice
}

// savepoint is an element of a linked list, so that a plan's copy of the transaction can push and pop without copying the rest.
type savepoint struct {
	progress
	name   string
	outer  *savepoint
	outers int // how many savepoints enclose it
}

// find returns the innermost savepoint of that name, or nil.
func (s *savepoint) find(name string) *savepoint {
	for s != nil && s.name != name {
		s = s.outer
	}
	return s
}

func (s *savepoint) depth() int {
	if s == nil {
		return 0
	}
	return s.outers + 1
}

func (t *transaction) active() bool { return t.started || len(t.prelude) > 0 || t.block }

// portable reports whether the transaction can continue on another shard without its client noticing. At READ COMMITTED
// that is so even after reads, since each statement has its own snapshot anyway.
func (s *session) portable(t *transaction) bool {
	return !t.anchored && !t.failed && t.portals == 0 && (!t.hasRead || !s.oneSnapshot(t))
}

func (s *session) oneSnapshot(t *transaction) bool {
	if t.oneSnapshot == sqltext.Unchanged {
		return isOneSnapshot(s.settings.value(defaultIsolation))
	}
	return t.oneSnapshot == sqltext.On
}

func isOneSnapshot(level string) bool {
	return strings.EqualFold(level, "repeatable read") || strings.EqualFold(level, "serializable")
}

func (s *session) readOnly(t *transaction) bool {
	return t.readOnly == sqltext.On || t.readOnly == sqltext.Unchanged && s.current.parameters["default_transaction_read_only"] == "on"
}

func (t *transaction) record(sql string) {
	t.preludeBytes += len(sql)
	if t.anchored = t.anchored || len(t.prelude) >= maxPrelude || t.preludeBytes > maxPreludeBytes; !t.anchored {
		t.prelude = append(t.prelude, strings.Clone(sql))
	}
}

// apply notes that a statement has run. The end of the transaction is session.finish.
func (t *transaction) apply(p *portal) {
	q := p.statement
	if q.Opaque && q.Kind != sqltext.Prepare {
		t.opaque, t.keyUnsure = true, true
	}
	switch q.Kind {
	case sqltext.Read, sqltext.Write, sqltext.Cursor:
		t.home = t.home || q.Home != "" && !t.anchored
		t.anchored = t.anchored || q.Kind != sqltext.Read || q.Opaque || p.mayWrite
		t.hasRead, t.defines, t.named = true, t.defines || q.Defines, cmp.Or(p.enters, t.named)
	case sqltext.Begin, sqltext.Set:
		t.applySet(p)
	case sqltext.Savepoint:
		t.record(q.Bare)
		t.savepoint = &savepoint{t.progress, q.Name, t.savepoint, t.savepoint.depth()}
	case sqltext.Release:
		t.record(q.Bare)
		if released := t.savepoint.find(q.Name); released != nil {
			t.savepoint = released.outer
		}
	case sqltext.RollbackTo:
		if target := t.savepoint.find(q.Name); target != nil {
			t.savepoint, t.progress = target, target.progress
			t.prelude, t.changes, t.entered = slices.Clip(t.prelude), slices.Clip(t.changes), slices.Clip(t.entered)
			t.failed, t.keyUnsure = false, t.opaque
		}
	}
}

func (t *transaction) applySet(p *portal) {
	q := p.statement
	if q.Kind == sqltext.Begin {
		t.block, t.wrapped, t.named = true, false, cmp.Or(t.named, p.key)
	}
	if (q.Kind == sqltext.Begin || q.ReadOnly != sqltext.Unchanged || q.OneSnapshot != sqltext.Unchanged) && len(t.modes) < maxPrelude {
		t.modes = append(t.modes, strings.Clone(q.Bare))
	}
	t.readOnly, t.oneSnapshot = cmp.Or(q.ReadOnly, t.readOnly), cmp.Or(q.OneSnapshot, t.oneSnapshot)
	if !q.Selects {
		t.record(q.Bare)
	}
	for _, c := range p.changes {
		if q.Selects {
			t.record(fmt.Sprintf("SELECT pg_catalog.set_config(%s, %s, %t)", pg.Literal(c.name), pg.Literal(c.value), c.local))
		}
		switch c.name {
		case "transaction_read_only":
			if t.readOnly = sqltext.Off; c.value == "on" || c.value == "true" {
				t.readOnly = sqltext.On
			}
		case "transaction_isolation":
			if t.oneSnapshot = sqltext.Off; isOneSnapshot(c.value) {
				t.oneSnapshot = sqltext.On
			}
		case "transaction_deferrable", "seed":
		default:
			t.changes = append(t.changes, c)
		}
	}
	if len(t.changes) > maxChanges {
		t.changes, t.opaque, t.keyUnsure = nil, true, true
	}
}

// finish ends the transaction.
func (s *session) finish(committed bool) {
	t := &s.tx
	if committed {
		s.settings.commit(t.changes)
	}
	if t.defines {
		s.proxy.names.expire()
	}
	s.settings.unsure, s.absentType = s.settings.unsure || t.opaque, 0
	*t = transaction{keyUnsure: t.opaque || t.keyUnsure}
	clear(s.portals)
}

// chain ends the transaction, and begins one with the same modes.
func (s *session) chain(committed bool) {
	last := s.tx
	s.finish(committed)
	s.tx.started, s.tx.block, s.tx.modes, s.tx.prelude = true, true, last.modes, slices.Clone(last.modes)
	s.tx.readOnly, s.tx.oneSnapshot = last.readOnly, last.oneSnapshot
}

// abandon rolls a portable transaction back on the current connection. The client's goes on.
func (s *session) abandon() (err error) {
	b, t := s.current, &s.tx
	switch {
	case b.closed:
	case b.unsynced && !b.skipping && !t.block && !t.wrapped:
		err = b.sync(sql("BEGIN"), sql("ROLLBACK")) // a Sync alone would commit its settings
	case b.unsynced:
		err = b.sync()
	}
	if err == nil && !b.closed && b.status != 'I' {
		err = b.sync(sql("ROLLBACK"))
	}
	t.started, t.wrapped, t.entered = false, false, nil
	for open := t.savepoint; open != nil; open = open.outer {
		open.entered = nil
	}
	clear(s.portals)
	if b.closed {
		return nil // the server rolls back by itself
	}
	return err
}

// ready adopts the transaction status of the shard's ReadyForQuery, at the end of what the client has sent.
func (s *session) ready() (err error) {
	b, t := s.current, &s.tx
	switch {
	case t.failed && t.block && !t.started:
		// The error came before the held BEGIN had run, as a syntax error does. The client expects a failed transaction.
		if err = s.abandon(); err == nil {
			if err = b.sync(append(t.preludeCommands(), sql(raise))...); b.status == 'E' {
				t.started, err = true, nil
			}
		}
	case t.wrapped && b.status != 'I':
		err = b.sync(sql("ROLLBACK"))
	}
	if err != nil {
		return err
	}
	if b.status == 'I' {
		s.finish(!t.failed)
	} else {
		t.anchored = t.anchored || !t.block
		t.block, t.failed = true, b.status == 'E'
	}
	s.skipping = false
	return s.sendReady()
}

func (t *transaction) preludeCommands() []command {
	return seq.Map(t.prelude, func(statement string) command { return sql(statement) })
}
