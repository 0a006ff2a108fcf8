package proxy

import (
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/route"
)

// goTo takes the session to the plan's shard. If it has not arrived, the search has gone on, and a new plan is due.
func (s *session) goTo(p *plan) (arrived bool, err error) {
	if s.search.pause > 0 {
		return false, s.pause()
	}
	here := s.current
	if p.shard != here.shard || here.closed || !s.tx.started && !here.unsynced && !here.alive() {
		if here.closed && s.settings.unsure || !s.portable(&s.tx) {
			return false, here.lostWithState()
		}
		if err := s.switchTo(p.shard); err != nil {
			return false, s.missed(p, err)
		}
	}
	if s.search.TakeOver && s.search.Next.Shard == p.shard.name && s.search.failure == nil {
		return false, s.takeOver(p)
	}
	return true, nil
}

// switchTo leaves the session where it is if it fails.
func (s *session) switchTo(shard *shard) error {
	type opened struct {
		*backend
		err error
	}
	// A login takes longest, so it goes on while the old connection is inspected.
	opening := make(chan opened, 1)
	known := s.backendOf(shard)
	if known != nil && known.alive() {
		opening <- opened{backend: known}
	} else {
		go func() {
			b, err := s.open(shard)
			opening <- opened{b, err}
		}()
	}
	left := s.leave()
	next := <-opening
	if next.err == nil && next.backend != known {
		s.backends = append(s.backends, next.backend)
	}
	if left != nil {
		return left
	}
	if next.err != nil {
		return next.err
	}
	if err := s.restore(next.backend, s.current.settings); err != nil {
		if next.close(); unreachable(err) {
			return err
		}
		return sessionLost("shard %s rejects the session's settings: %v", shard.name, err)
	}
	next.oldSequences, next.parametersChanged = next.drewValues, true
	s.current = next.backend
	return s.loadTypes(shard, nil)
}

// leave makes sure that the proxy knows all of the session's state.
func (s *session) leave() error {
	b := s.current
	if err := s.abandon(); err != nil {
		return sessionLost("its transaction on shard %s cannot be rolled back: %v", b.shard.name, err)
	}
	// A redirect is rare, so it is worth a look for what a trigger or a view may have done unseen.
	if s.settings.unsure || s.search.redirected && b.used && b.alive() {
		if err := s.inspect(); err != nil && (s.settings.unsure || !b.closed) {
			return err
		}
	}
	b.settings = s.settings.all()
	return nil
}

func (b *backend) lostWithState() error {
	return sessionLost("the connection to shard %s is lost, and with it settings, locks or temporary tables that the session may have had", b.shard.name)
}

// The functions are called in place of their views, which a new connection takes longer to load.
var (
	askImmovable = sql(`SELECT CASE
		WHEN pg_catalog.pg_my_temp_schema() OPERATOR(pg_catalog.<>) 0 AND EXISTS (
		  SELECT FROM pg_catalog.pg_depend WHERE refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass
		     AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema()) THEN 'a temporary table'
		WHEN EXISTS (SELECT FROM pg_catalog.pg_listening_channels()) THEN 'LISTEN'
		WHEN EXISTS (SELECT FROM pg_catalog.pg_cursor() WHERE is_holdable) THEN 'a cursor WITH HOLD'
		WHEN EXISTS (SELECT FROM pg_catalog.pg_lock_status() WHERE locktype OPERATOR(pg_catalog.=) 'advisory'
		                AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()) THEN 'an advisory lock' END`)
	askChangedSettings = sql(`SELECT pg_catalog.lower(name), pg_catalog.current_setting(name) FROM pg_catalog.pg_show_all_settings()
		WHERE source OPERATOR(pg_catalog.=) 'session' AND NOT pg_catalog.starts_with(name, 'transaction_') OR name OPERATOR(pg_catalog.=) 'transaction_timeout' AND source OPERATOR(pg_catalog.=) 'session'`)
)

// inspect reads the session's state from its connection, between transactions. It fails if some of that cannot follow.
func (s *session) inspect() error {
	b := s.current
	if s.settings.untracked {
		return sessionLost("it must leave shard %s, and has loaded a library or made a setting under a computed name, which cannot be carried to another shard", b.shard.name)
	}
	if !b.alive() {
		return b.lostWithState()
	}
	names := slices.Concat(s.watched(), []string{sqltext.SessionAuthorization},
		slices.Collect(maps.Keys(s.settings.custom)), s.proxy.names.current.Load().settings)
	rows, err := b.query(askImmovable, askChangedSettings, readSettings(names))
	if err != nil {
		return sessionLost("its state cannot be read from shard %s: %v", b.shard.name, err)
	}
	if what := rows[0][0]; what != nil {
		return sessionLost("it must leave shard %s, and has %s there, which cannot be carried to another shard", b.shard.name, *what)
	}
	clear(s.settings.values)
	for _, row := range rows[1:] {
		if name := text(row[0]); row[1] != nil && (name != sqltext.SessionAuthorization || *row[1] != s.login.user) {
			s.settings.values[name] = *row[1]
		}
	}
	s.settings.unsure, s.listens, b.used = false, false, false
	return nil
}

// takeOver finishes a cutover whose driver is slow or dead. It has a transaction of its own, and is safe to repeat.
func (s *session) takeOver(p *plan) error {
	b := s.current
	if err := s.abandon(); err != nil {
		return err
	}
	err := b.sync(sql("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"),
		sql("SELECT bucketshift.take_over($1::pg_catalog.text, $2::pg_catalog.text)", s.search.key, s.search.Token), sql("COMMIT"))
	if err == nil {
		s.search.DropToken()
		return nil
	}
	answer, refused := refusalOf(problemOf(err))
	if b.closed {
		answer, refused = route.Answer{Reason: route.Unreachable}, true
	}
	if !refused || !s.follow(p.key, b.shard, answer) {
		s.search.failure = problemOf(err)
	}
	return s.abandon()
}
