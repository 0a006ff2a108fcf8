// Package pg opens connections with pinned settings, and holds what all stages need of PostgreSQL.
package pg

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg/conninfo"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	connectTimeout = 5 * time.Second
	// By itself pgx reads 8 kB at a time, and a COPY would spend more on system calls than on its rows.
	readBuffer = 128 << 10
)

// Querier is a connection, a pool or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Use says what a connection is for.
type Use struct {
	// Name is its application_name, by which a driver's successor finds and ends it.
	Name string
	// Writes keeps the application's triggers and cascades from firing a second time.
	Writes bool
	// ByKey is for statements on lists of keys. A table that was just loaded has statistics
	// that call the bucket empty, so these must probe the key's index whatever they say.
	//
	// They come in pipelines that lock many tables. So they give a lock up before a deadlock with a migration could end that.
	ByKey bool
	// KeepReserve makes the connection fail if it would be one of the last few under max_connections.
	// It finds that out only once it is open, so a move also books its connections beforehand; see Book.
	KeepReserve bool
	// Origin gives its writes a replication origin, by which consumers can skip them. Only Spares.Take honours it.
	Origin bool
}

// Values travel as text, so both sides must print and read them alike. A commit must survive a crash,
// or the commit point could be undone. A policy must raise an error instead of hiding rows.
// Settings go by statement and not at start-up, so that a pooler gets our own error, and not its refusal of an unknown parameter.
const pinned = `
	SELECT pg_catalog.set_config(name, value, false) FROM (VALUES
	  -- Text of no encoding is passed on as it is. Any other client encoding would have it checked.
	  ('client_encoding', CASE pg_catalog.current_setting('server_encoding') WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END),
	  ('standard_conforming_strings', 'on'), ('DateStyle', 'ISO, MDY'),
	  ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'), ('extra_float_digits', '3'), ('bytea_output', 'hex'),
	  ('lc_monetary', 'C'), ('xmloption', 'content'), ('array_nulls', 'on'), ('quote_all_identifiers', 'off'),
	  ('row_security', 'off'), ('default_transaction_isolation', 'read committed'),
	  ('default_transaction_read_only', 'off'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0'),
	  ('client_min_messages', 'warning'), ('statement_timeout', '0'), ('transaction_timeout', '0'),
	  ('lock_timeout', '10s'), ('idle_session_timeout', '0'), ('idle_in_transaction_session_timeout', '60s'),
	  ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'),
	  ('synchronous_commit', CASE pg_catalog.current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END),
	  -- The application's checks and indexes call functions on the database's own path, as its owner would have it.
	  -- A key's type may keep its operators in an extension's schema.
	  ('search_path', (SELECT pg_catalog.concat_ws(', ', 'pg_catalog',
	     (SELECT pg_catalog.replace(pg_catalog.substring(pg_catalog.current_setting('search_path'), '[^ ].*'), '"$user"', datdba::pg_catalog.regrole::pg_catalog.text)
	        FROM pg_catalog.pg_database WHERE datname OPERATOR(pg_catalog.=) pg_catalog.current_database()), 'public',
	     pg_catalog.string_agg(DISTINCT extnamespace::pg_catalog.regnamespace::pg_catalog.text, ', '), 'pg_temp') FROM pg_catalog.pg_extension))
	) s(name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`

// Config returns the settings for one connection.
func Config(server config.Server, use Use) *pgx.ConnConfig {
	cfg := server.Conn.Copy()
	cfg.ConnectTimeout = conninfo.Timeout(&cfg.Config)
	cfg.RuntimeParams["application_name"] = cmp.Or(use.Name, "bucketshift")
	cfg.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, readBuffer), w)
	}
	cfg.Tracer, cfg.DefaultQueryExecMode = tracer{lockWatcher: lockWatcherOf(server)}, pgx.QueryExecModeExec
	cfg.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		ctx, cancel := context.WithTimeout(ctx, max(cfg.ConnectTimeout, connectTimeout))
		defer cancel()
		return setUp(ctx, conn, server, use)
	}
	return cfg
}

// setUp takes one round trip. It uses the simple protocol, since a WAL sender knows no other.
func setUp(ctx context.Context, conn *pgconn.PgConn, server config.Server, use Use) error {
	statements := []string{"SELECT pg_catalog.pg_backend_pid()"}
	if !server.Direct {
		// A pooler makes the pid up. This then fails, so that no setting is left behind on a connection that it lends to others.
		statements = append(statements, fmt.Sprintf("SELECT 1 OPERATOR(pg_catalog./) (pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %d)::int", conn.PID()))
	}
	statements = append(statements, pinned)
	if use.Writes {
		statements = append(statements, "SET session_replication_role = replica; SET bucketshift.internal = on")
	}
	if use.ByKey {
		statements = append(statements, "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET lock_timeout = '500ms'")
	}
	if use.KeepReserve {
		statements = append(statements, ConnectionsSQL)
	}
	results, err := conn.Exec(ctx, strings.Join(statements, ";")).ReadAll()
	if len(results) == 0 || len(results[0].Rows) == 0 {
		return err
	}
	pid := string(results[0].Rows[0][0])
	conn.CustomData()[backendPID] = pid
	if pid != fmt.Sprint(conn.PID()) && !server.Direct {
		return refusal.New(refusal.Refused, "%s is reached through a connection pooler, which cannot carry a move's locks, settings or stream", server.Name).
			Then("give bucketshift the server's own host and port; the application may keep its pooler. " +
				"If this is a proxy that gives each connection a session of its own, as Neon's direct endpoint does, set direct = true")
	}
	if err != nil || !use.KeepReserve {
		return err
	}
	return scanConnections(results[len(results)-1].Rows[0]).checkReserve()
}

// Connect opens one connection.
func Connect(ctx context.Context, server config.Server, use Use) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, Config(server, use))
	return conn, Unreachable(server.Name, err)
}

// Close ends a connection, waiting at most a second.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the server cleans up either way
}

// Pool opens up to size connections as they are needed.
func Pool(server config.Server, use Use, size int32) (*pgxpool.Pool, error) {
	cfg, err := PoolConfig(server, use, size)
	if err != nil {
		return nil, err
	}
	return pgxpool.NewWithConfig(context.Background(), cfg)
}

// PoolConfig returns the settings for a Pool.
func PoolConfig(server config.Server, use Use, size int32) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(string(server.URL))
	if err != nil {
		return nil, fmt.Errorf("%s: the connection URL has a pool setting that cannot be used", server.Name)
	}
	cfg.ConnConfig = Config(server, use)
	cfg.MaxConns, cfg.MinConns = size, 0
	cfg.MaxConnIdleTime, cfg.HealthCheckPeriod, cfg.PingTimeout = 10*time.Second, 2*time.Second, connectTimeout
	return cfg, nil
}

// ClosePools closes pools, waiting at most a second: closing a half-open connection takes much longer.
func ClosePools(pools ...*pgxpool.Pool) {
	closed := make(chan struct{}, len(pools))
	for _, pool := range pools {
		go func() {
			pool.Close()
			closed <- struct{}{}
		}()
	}
	limit := time.After(time.Second)
	for range pools {
		select {
		case <-closed:
		case <-limit:
			return
		}
	}
}

// Hosts returns a server for each host of a URL, named HOST:PORT. Connect reaches it whether it is a primary or a standby.
func Hosts(server config.Server) (hosts []config.Server) {
	all := server.Conn
	// pgx has one entry for each host and way to encrypt.
	for _, way := range append([]*pgconn.FallbackConfig{{Host: all.Host, Port: all.Port, TLSConfig: all.TLSConfig}}, all.Fallbacks...) {
		name := net.JoinHostPort(way.Host, strconv.Itoa(int(way.Port)))
		if i := slices.IndexFunc(hosts, func(h config.Server) bool { return h.Name == name }); i >= 0 {
			hosts[i].Conn.Fallbacks = append(hosts[i].Conn.Fallbacks, way)
			continue
		}
		one := all.Copy()
		one.Host, one.Port, one.TLSConfig, one.Fallbacks, one.ValidateConnect = way.Host, way.Port, way.TLSConfig, nil, nil
		one.ConnectTimeout = conninfo.Timeout(&all.Config)
		hosts = append(hosts, config.Server{Name: name, Conn: one, Direct: server.Direct})
	}
	return hosts
}
