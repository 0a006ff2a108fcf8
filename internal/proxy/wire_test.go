package proxy

import (
	"bytes"
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/proxy/oids"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
	"github.com/bucketshift/bucketshift/internal/route"
)

// offline returns a session that has read these bytes from its client, and has reached no server.
func offline(t *testing.T, input []byte) *session {
	t.Helper()
	cfg, err := config.Parse("bucketshift.toml", []byte("bucket_column = 'a'\nshards.s0 = 'postgres://u@db0.invalid/app'\nproxy.comment = 'tenant'"))
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{options: cfg.Proxy, routes: route.NewCache(1), guards: newGuards("")}
	p.layout.Store(newLayout(cfg, &layout{}))
	shard := p.layout.Load().shards[0]
	shard.types.Store(new(oids.Registry).Map(nil, nil))
	known := &names{Names: &sqltext.Names{Relations: map[string]sqltext.Relation{"notes": {Moves: true}}}}
	p.names.current.Store(known)
	p.names.budget.paidUntil = p.names.budget.paidUntil.AddDate(2200, 0, 0) // so the catalog is never read
	s := newSession(t.Context(), p, nil)
	s.in.Source, s.out.Target, s.parser.Names, s.settings.custom = bytes.NewReader(input), io.Discard, known.Names, map[string]bool{}
	s.current = &backend{session: s, shard: shard, prepared: map[string]*prepared{}}
	return s
}

func encoded(messages ...pgproto3.Message) []byte {
	var w wire.Writer
	for _, message := range messages {
		w.Send(message)
	}
	return w.Bytes
}

func FuzzStartup(f *testing.F) {
	startup := &pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion32, Parameters: map[string]string{"user": "u", "database": "app", "_pq_.x": ""}}
	f.Add(encoded(&pgproto3.SSLRequest{}, startup, &pgproto3.PasswordMessage{Password: "p"}))
	f.Add(encoded(&pgproto3.CancelRequest{SecretKey: []byte("abcd")}))
	f.Fuzz(func(t *testing.T, input []byte) {
		s := offline(t, input)
		s.proxy.loopback = true
		parameters, err := s.readStartup()
		if err != nil || s.checkStartup(parameters) != nil || s.askPassword() != nil {
			return
		}
		for _, name := range []string{"user", "database", "replication"} {
			if _, passed := s.login.parameters[name]; passed || s.login.user == "" {
				t.Fatalf("user %q would send a server %v", s.login.user, s.login.parameters)
			}
		}
	})
}

// FuzzBatch holds that whatever a client sends is refused, or becomes whole messages in which no statement on a moving
// table comes before a guard.
func FuzzBatch(f *testing.F) {
	f.Add(encoded(&pgproto3.Query{String: "BEGIN; SET LOCAL bucketshift.key = 1; PREPARE p AS TABLE notes; EXECUTE p; END"}))
	f.Add(encoded(&pgproto3.Query{String: "TABLE notes"}))
	f.Add(encoded(
		&pgproto3.Parse{Query: "SELECT set_config($1, $2, true)", ParameterOIDs: []uint32{25, 23}},
		&pgproto3.Bind{ParameterFormatCodes: []int16{1}, Parameters: [][]byte{[]byte("bucketshift.key"), {0, 0, 0, 1}}}, &pgproto3.Execute{},
		&pgproto3.Parse{Name: "a", Query: "DELETE FROM notes"}, &pgproto3.Describe{ObjectType: 'S', Name: "a"},
		&pgproto3.Bind{PreparedStatement: "a", DestinationPortal: "p"}, &pgproto3.Execute{Portal: "p"}, &pgproto3.Close{ObjectType: 'P', Name: "p"}, &pgproto3.Sync{}))
	f.Fuzz(func(t *testing.T, input []byte) {
		s := offline(t, input)
		if s.readBatch() != nil || len(s.steps) == 0 {
			return
		}
		n, err := s.resolve(s.steps)
		if err != nil || s.holdBegin(s.steps) {
			return
		}
		p := s.plan(s.steps, n)
		if p.length == 0 {
			t.Fatal("nothing is planned")
		}
		s.encode(s.steps, &p)
		guarded := false
		for _, r := range s.replies {
			guarded = guarded || r.guard != nil
			if st := s.steps[r.step]; r.client && !guarded && (r.kind == 'Q' || r.kind == 'B') && st.portal.statement.Kind <= sqltext.Read && st.portal.statement.Moving != "" {
				t.Fatalf("%q has no guard", st.portal.statement.Text)
			}
		}
		for sent, rest := (wire.Reader{Source: bytes.NewReader(s.current.out.Bytes)}), len(s.current.out.Bytes); rest > 0; {
			_, size, err := sent.Header()
			if rest -= size; err != nil || sent.Skip(size) != nil {
				t.Fatalf("%q is not whole messages", s.current.out.Bytes)
			}
		}
	})
}
