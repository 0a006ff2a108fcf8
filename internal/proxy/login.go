package proxy

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg/conninfo"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// credentials are the client's own, and all that the proxy ever shows a server.
type credentials struct {
	user       string
	password   config.Secret
	parameters map[string]string
}

// logIn lets the first shard that answers decide. Each other one decides for itself when the session comes to it.
func (s *session) logIn(parameters map[string]string) error {
	if err := s.checkStartup(parameters); err != nil {
		return err
	}
	if !s.proxy.loopback || !s.proxy.trusted(s.life, s.login.user) {
		if err := s.askPassword(); err != nil {
			return err
		}
	}
	l := s.proxy.layout.Load()
	var failure error
	for _, shard := range l.likelyUpFirst(l.shard(s.proxy.routes.Get(s.databaseKey).Shard)) {
		b, err := s.open(shard)
		if err == nil {
			s.current, s.backends = b, []*backend{b}
			return s.greet()
		}
		if failure = cmp.Or(failure, err); !unreachable(err) {
			s.proxy.trust.forget(s.login.user)
			return err
		}
	}
	return failure
}

func (s *session) checkStartup(parameters map[string]string) error {
	user, replication := parameters["user"], strings.ToLower(parameters["replication"])
	database := cmp.Or(parameters["database"], user)
	key, named := s.proxy.options.KeyOfDatabase(database)
	own := slices.ContainsFunc(s.proxy.layout.Load().config.Shards, func(shard config.Server) bool {
		return cmp.Or(shard.Conn.Database, shard.Conn.User) == database
	})
	switch {
	case !s.proxy.loopback && !s.encrypted():
		return newProblem(codeNotAuthorized, "bucketshift proxy accepts only connections with TLS").hint("Connect with sslmode=verify-full.")
	case user == "":
		return newProblem(codeNotAuthorized, "no PostgreSQL user name specified in startup packet")
	case !slices.Contains([]string{"", "0", "false", "off", "no"}, replication):
		return newProblem(codeNotAuthorized, "bucketshift proxy does not accept replication connections").hint("Connect to the shard itself.")
	case !named && !own:
		return newProblem(codeNoDatabase, "database %q does not exist", database).
			hint("bucketshift proxy serves the shards' database, and the names that fit database under [proxy].")
	case !own:
		s.databaseKey = key
	}
	for _, name := range []string{"user", "database", "replication"} {
		delete(parameters, name)
	}
	s.login = credentials{user: user, parameters: parameters}
	return nil
}

func (s *session) askPassword() error {
	s.out.Send(&pgproto3.AuthenticationCleartextPassword{})
	kind, size, err := s.in.Header()
	if err != nil {
		return err
	}
	if kind != 'p' || size > maxStartup {
		return newProblem(codeProtocolViolation, "expected a password of at most %d bytes", maxStartup)
	}
	message, err := s.in.Take(size)
	if err != nil {
		return err
	}
	f := wire.Body(message)
	s.login.password = config.Secret(f.String())
	return nil
}

// greet tells the client that it is logged in.
func (s *session) greet() error {
	if err := s.readDefaults(); err != nil {
		return err
	}
	if err := s.refreshNames(""); err != nil {
		return err
	}
	if err := s.loadTypes(s.current.shard, nil); err != nil {
		return err
	}
	if err := s.proxy.admit(s); err != nil {
		return err
	}
	s.out.Send(&pgproto3.AuthenticationOk{})
	if err := s.reportParameters(); err != nil {
		return err
	}
	s.out.Send(s.cancelKey.message())
	return s.sendReady()
}

// dial logs in to a shard as the client. Of the configuration's URL it uses only where the server is and how to
// encrypt: its user, password, certificate and options are bucketshift's.
func (p *Proxy) dial(ctx context.Context, shard *shard, login credentials, change func(*pgconn.Config)) (*pgconn.PgConn, error) {
	server, err := p.layout.Load().config.Shard(shard.name)
	if err != nil {
		return nil, err
	}
	c := server.Conn.Config.Copy()
	c.Database = cmp.Or(c.Database, c.User)
	c.User, c.Password, c.RuntimeParams = login.user, string(login.password), maps.Clone(login.parameters)
	c.SSLCertMode, c.MaxProtocolVersion, c.MinProtocolVersion = "disable", "3.0", "3.0"
	c.ConnectTimeout = conninfo.Timeout(c)
	if !p.mayBeTrusted(c) && c.RequireAuth != "scram-sha-256" {
		c.RequireAuth = "password,md5,scram-sha-256"
	}
	reached, earlier := false, c.AfterNetConnect
	c.AfterNetConnect = func(ctx context.Context, c *pgconn.Config, conn net.Conn) (net.Conn, error) {
		if earlier != nil {
			if conn, err = earlier(ctx, c, conn); err != nil {
				return conn, err
			}
		}
		return &firstAnswer{Conn: conn, trusted: &reached}, nil
	}
	if change != nil {
		change(c)
	}
	conn, err := pgconn.ConnectConfig(ctx, c)
	switch {
	case err == nil:
		shard.failedAt.Store(0)
		return conn, nil
	case reached && problemOf(err) == nil && !p.mayBeTrusted(c):
		return nil, newProblem(codeNotAuthorized, "shard %s would let user %q in without a password, because of the proxy's address", shard.name, login.user).
			hint("Make pg_hba.conf ask the proxy for a password, with scram-sha-256.")
	case problemOf(err) != nil:
		return nil, problemOf(err)
	}
	return nil, err
}

// mayBeTrusted reports whether a server that asks for no password gives clients nothing new. Whoever reaches a
// listener on loopback has the proxy's address already. On a Unix socket the server may go by the proxy's user instead.
func (p *Proxy) mayBeTrusted(c *pgconn.Config) bool {
	isSocket := func(host string) bool { return strings.HasPrefix(host, "/") }
	return p.loopback && !isSocket(c.Host) && !slices.ContainsFunc(c.Fallbacks, func(f *pgconn.FallbackConfig) bool { return isSocket(f.Host) })
}

// firstAnswer notes whether a server's first message is AuthenticationOk. pgconn refuses that where a password is
// required, but with an error that cannot be told from a broken connection.
type firstAnswer struct {
	net.Conn
	trusted *bool
	seen    bool
}

func (c *firstAnswer) Read(to []byte) (int, error) {
	n, err := c.Conn.Read(to)
	if !c.seen {
		c.seen, *c.trusted = true, *c.trusted || strings.HasPrefix(string(to[:n]), "R\x00\x00\x00\x08\x00\x00\x00\x00")
	}
	return n, err
}
