// Package proxy_test runs sessions through "bucketshift proxy".
package proxy_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const keys = `
[proxy]
database = "tenant_{key}"
setting  = "app.tenant"
comment  = "tenant"
`

const schema = `
	CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
	CREATE TYPE pair AS (m mood, n int);
	CREATE TABLE notes (tenant int, id int, n int NOT NULL DEFAULT 0, m mood, ms mood[], PRIMARY KEY (tenant, id));
	CREATE TABLE scratch (id int);
	CREATE FUNCTION bump(t int) RETURNS int LANGUAGE sql AS 'UPDATE notes SET n = n + 1 WHERE tenant = t AND id = 1 RETURNING n';
	CREATE FUNCTION choose(t text) RETURNS text LANGUAGE plpgsql AS $$BEGIN RETURN set_config('app.tenant', t, false); END$$;
	CREATE FUNCTION flavour(t text) RETURNS text LANGUAGE plpgsql AS $$BEGIN RETURN set_config('app.flavour', t, false); END$$;
	CREATE VIEW bumping AS SELECT bump(1) AS n;
	CREATE ROLE clerk;
	GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk;`

// rig has tenants 1 and 3 on s0 and tenant 2 on s1, each with the notes 1 to 3. The types' OIDs differ between the shards.
type rig struct {
	*pgtest.Cluster
	t     *testing.T
	proxy *pgtest.Proxy
}

func newCluster(t *testing.T, config string, more ...string) *pgtest.Cluster {
	t.Helper()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "tenant", Config: config + "\n[tables.scratch]\nignore = true\n"})
	c.DB("s1").Exec("CREATE TYPE unused AS ENUM (); DROP TYPE unused")
	c.ExecAll(schema + strings.Join(more, ";"))
	c.Init()
	for tenant, shard := range map[string]string{"1": "s0", "2": "s1", "3": "s0"} {
		c.Must("assign", tenant, shard)
		c.DB(shard).Exec(seed(tenant))
	}
	return c
}

func seed(tenant string) string {
	return "INSERT INTO notes SELECT " + tenant + ", id, 0, 'fine', '{sad,glad}' FROM generate_series(1, 3) id"
}

func newRig(t *testing.T, config string, more ...string) *rig {
	t.Helper()
	t.Parallel()
	return start(t, newCluster(t, config, more...))
}

func start(t *testing.T, c *pgtest.Cluster) *rig { return &rig{c, t, c.StartProxy()} }

type session struct {
	*pgx.Conn
	t    *testing.T
	ctx  context.Context
	mode pgx.QueryExecMode
}

var modes = []pgx.QueryExecMode{pgx.QueryExecModeSimpleProtocol, pgx.QueryExecModeExec, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeCacheStatement}

func connect(t *testing.T, url string, mode pgx.QueryExecMode) *session {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(context.Background()) })
	return &session{conn, t, context.WithoutCancel(t.Context()), mode}
}

// session connects to a database's name, with more parameters if any follow a "&".
func (r *rig) session(database string, mode pgx.QueryExecMode) *session {
	r.t.Helper()
	database, more, _ := strings.Cut(database, "&")
	return connect(r.t, r.proxy.URLFor("postgres", database)+"&"+more, mode)
}

func (r *rig) simple(database string) *session {
	return r.session(database, pgx.QueryExecModeSimpleProtocol)
}

// try returns the rows as psql -At prints them. In the simple protocol those of all statements are joined.
func (s *session) try(sql string, args ...any) (string, error) {
	var lines []string
	add := func(row [][]byte) {
		fields := make([]string, len(row))
		for i, value := range row {
			fields[i] = string(value)
		}
		lines = append(lines, strings.Join(fields, "|"))
	}
	if s.mode == pgx.QueryExecModeSimpleProtocol && len(args) == 0 {
		results, err := s.PgConn().Exec(s.ctx, sql).ReadAll()
		for _, result := range results {
			for _, row := range result.Rows {
				add(row)
			}
		}
		return strings.Join(lines, "\n"), err
	}
	rows, _ := s.Query(s.ctx, sql, append([]any{s.mode, pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
	for rows.Next() {
		add(rows.RawValues())
	}
	return strings.Join(lines, "\n"), rows.Err()
}

func (s *session) run(statements ...string) (last string) {
	s.t.Helper()
	for _, sql := range statements {
		var err error
		if last, err = s.try(sql); err != nil {
			s.t.Fatalf("%s, in mode %v: %v", sql, s.mode, err)
		}
	}
	return last
}

func (s *session) expect(sql, want string, args ...any) {
	s.t.Helper()
	if got, err := s.try(sql, args...); err != nil || got != want {
		s.t.Fatalf("%s, in mode %v: got %q, %v; want %q", sql, s.mode, got, err, want)
	}
}

func (s *session) fails(sql, code string, texts ...string) {
	s.t.Helper()
	_, err := s.try(sql)
	expectError(s.t, sql, err, code, texts...)
}

func expectError(t *testing.T, what string, err error, code string, texts ...string) {
	t.Helper()
	e, _ := errors.AsType[*pgconn.PgError](err)
	if e == nil || e.Code != code {
		t.Fatalf("%s: got %v, want SQLSTATE %s", what, err, code)
	}
	for _, text := range texts {
		if !strings.Contains(e.Message+"\n"+e.Hint, text) {
			t.Fatalf("%s: %q with hint %q lacks %q", what, e.Message, e.Hint, text)
		}
	}
}

const where = "SELECT inet_server_port()"

func (r *rig) port(shard string) string { return strconv.Itoa(r.DB(shard).Server.Port) }

func (r *rig) trips() int { return int(r.proxy.Metric("bucketshift_proxy_round_trips_total")) }

func (r *rig) awaitRetry(reason string, since float64) {
	r.t.Helper()
	pgtest.Eventually(r.t, "a retry for "+reason, func() bool { return r.retries(reason) > since })
}

func (r *rig) retries(reason string) float64 {
	return r.proxy.Metric(`bucketshift_proxy_retries_total{reason="` + reason + `"}`)
}

// start runs a statement in the background.
func (s *session) start(sql string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := s.try(sql)
		done <- err
	}()
	return done
}

var must = pgtest.NoError
