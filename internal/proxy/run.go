package proxy

import (
	"slices"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
)

// run carries out a batch. Most take one round trip. One takes more if it goes on after its transaction's end, if a
// guard refuses, or if only the server knows the key.
func (s *session) run(steps []step) error {
	s.search, s.located, s.resolved = search{}, false, 0
	for len(steps) > 0 {
		if s.skipping { // up to a Sync, which can only be the last
			if steps = steps[len(steps)-1:]; steps[0].kind != 'S' {
				return nil
			}
		}
		done, err := s.attempt(steps)
		if err != nil {
			return err
		}
		steps = steps[done:]
	}
	return nil
}

// attempt sends as many steps as can go together, and returns how many of them are over.
func (s *session) attempt(steps []step) (done int, err error) {
	if s.tx.keyUnsure && !s.tx.started && !s.tx.opaque && !s.skipping {
		if err := s.askKey(); err != nil {
			return 0, err
		}
	}
	// A batch may take an attempt for each statement, so the rest of it is resolved again only if something has gone wrong.
	n := s.resolved
	if s.resolved = 0; n == 0 {
		if n, err = s.resolve(steps); err != nil {
			return 0, err
		}
	}
	if s.holdBegin(steps) {
		return len(steps), s.sendReady()
	}
	p := s.plan(steps, n)
	if p.length == 0 {
		s.resolved = n
		return 0, s.askKey()
	}
	if arrived, err := s.goTo(&p); !arrived {
		return 0, err
	}
	if err := s.checkTypes(steps[:p.length]); err != nil {
		return 0, err
	}
	return s.relay(steps, &p, n)
}

// holdBegin answers a lone BEGIN without a server. It is sent with the next statement, whose key is not known yet.
func (s *session) holdBegin(steps []step) bool {
	isBegin := func(st *sqltext.Statement) bool {
		return st != nil && st.Kind == sqltext.Begin && st.Valid && !st.TwoKeys
	}
	if s.tx.active() || s.skipping || len(steps) > 5 {
		return false
	}
	if steps[0].kind == 'Q' {
		if len(steps) > 1 || !isBegin(steps[0].text) || steps[0].text.Start > 0 {
			return false
		}
		s.begin(steps[0].portal)
		return true
	}
	var kinds []byte
	for i := range steps {
		st := &steps[i]
		switch kinds = append(kinds, st.kind); {
		case st.kind == 'P' && (st.name != "" || !isBegin(st.statement.sql) || len(st.statement.types) > 0):
			return false
		case st.kind == 'B' && (!isBegin(st.portal.statement) || st.portal.parameters > 0):
			return false
		case (st.kind == 'D' || st.kind == 'E') && (i == 0 || st.portal == nil || st.portal != steps[i-1].portal):
			return false
		}
	}
	if !slices.Contains([]string{"BES", "BDES", "PBES", "PBDES"}, string(kinds)) {
		return false
	}
	for i := range steps {
		switch st := &steps[i]; st.kind {
		case 'P':
			s.remember(st.statement)
			s.out.Message('1')
		case 'B':
			s.out.Message('2')
		case 'D':
			s.out.Message('n')
		case 'E':
			s.begin(st.portal)
		}
	}
	return true
}

func (s *session) begin(p *portal) {
	s.tx.apply(p)
	if p.statement.Bare[0]|0x20 == 's' {
		s.out.Message('C', "START TRANSACTION\x00")
	} else {
		s.out.Message('C', "BEGIN\x00")
	}
}
