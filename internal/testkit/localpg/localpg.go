// Package localpg runs throwaway PostgreSQL servers from the installed programs, for the
// demo, the tests and the benchmark. They listen on loopback only, ask for no password,
// and never outlive the process that started them.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Superuser is the role that every server starts with.
const Superuser = "postgres"

const host = "127.0.0.1"

// Settings are lines of postgresql.conf, with the values unquoted.
type Settings map[string]string

var defaults = Settings{
	"listen_addresses":        host,
	"unix_socket_directories": "",
	"wal_level":               "logical",
	"max_replication_slots":   "40",
	"max_wal_senders":         "40",
	"max_connections":         "200",
}

// Options say what kind of server to start. The zero value gives a durable one.
type Options struct {
	Bin      string   // the directory of the server programs; by default see Find
	Settings Settings // on top of the defaults
}

// Server is one throwaway server. It keeps its port across restarts.
type Server struct {
	Installation
	Port int
	Dir  string // the data directory
	// Arguments are for the server's command line, from its next start on.
	Arguments []string

	workspace *workspace
	settings  Settings
}

// Start makes a new server and waits until it takes connections.
func Start(ctx context.Context, options Options) (*Server, error) {
	installation, err := Find(ctx, options.Bin)
	if err != nil {
		return nil, err
	}
	w, err := openWorkspace()
	if err != nil {
		return nil, err
	}
	template, err := w.template(ctx, installation)
	if err != nil {
		return nil, err
	}
	s := &Server{Installation: installation, workspace: w, settings: merged(defaults, options.Settings)}
	return s.create(ctx, func() error { return w.run(ctx, "cp", "-Rp", template+"/.", s.Dir) })
}

// Standby starts a streaming standby of s, whose application_name is name.
func (s *Server) Standby(ctx context.Context, name string) (*Server, error) {
	standby := &Server{Installation: s.Installation, workspace: s.workspace}
	return standby.create(ctx, func() error { return standby.copyFrom(ctx, s, name) })
}

// Rejoin throws the server's files away, and starts it on its own port as a standby of another.
func (s *Server) Rejoin(ctx context.Context, primary *Server, name string) (err error) {
	if err := s.Remove(); err != nil {
		return err
	}
	if s.Dir, err = s.workspace.mkdir(s.workspace.dir, "data"); err != nil {
		return err
	}
	if err := s.copyFrom(ctx, primary, name); err != nil {
		return err
	}
	return s.start(ctx)
}

func (s *Server) copyFrom(ctx context.Context, primary *Server, name string) error {
	s.settings = merged(primary.settings, Settings{"primary_conninfo": primary.URL("postgres") + "&application_name=" + name})
	err := s.workspace.run(ctx, s.Program("pg_basebackup"), "--dbname", primary.URL("postgres"),
		"--pgdata", s.Dir, "--checkpoint", "fast", "--no-sync", "--no-manifest")
	if err != nil {
		return err
	}
	return s.workspace.run(ctx, "touch", filepath.Join(s.Dir, "standby.signal"))
}

func (s *Server) create(ctx context.Context, fill func() error) (_ *Server, err error) {
	if s.Dir, err = s.workspace.mkdir(s.workspace.dir, "data"); err != nil {
		return nil, err
	}
	if err = fill(); err == nil {
		err = s.startOnFreePort(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Remove())
	}
	return s, nil
}

// Ports come from below the kernel's range for outgoing connections, one of
// which could otherwise take the port of a server while it is down.
func (s *Server) startOnFreePort(ctx context.Context) (err error) {
	for range 50 {
		s.Port = 15000 + rand.IntN(15000)
		var probe net.Listener
		if probe, err = new(net.ListenConfig).Listen(ctx, "tcp", s.Addr()); err != nil {
			continue
		}
		probe.Close()
		// Another process can still win the port between the probe and the start.
		if err = s.start(ctx); err == nil || !strings.Contains(err.Error(), "could not bind") {
			return err
		}
	}
	return fmt.Errorf("find a free port: %w", err)
}

func (s *Server) start(ctx context.Context) error {
	settings := merged(s.settings, Settings{"port": strconv.Itoa(s.Port)})
	quote := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	var conf strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, quote.Replace(settings[name]))
	}
	if err := os.WriteFile(filepath.Join(s.Dir, "postgresql.conf"), []byte(conf.String()), 0o600); err != nil {
		return err
	}
	if err := s.control(ctx, "start", "--log", s.logFile(), "--options", strings.Join(s.Arguments, " ")); err != nil {
		const shown = 4096
		log := s.Log()
		return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-shown):])
	}
	return nil
}

func (s *Server) control(ctx context.Context, args ...string) error {
	return s.workspace.run(ctx, s.Program("pg_ctl"), append([]string{"--pgdata", s.Dir, "--silent", "--wait", "--timeout", "120"}, args...)...)
}

// Addr is the server's host and port.
func (s *Server) Addr() string { return net.JoinHostPort(host, strconv.Itoa(s.Port)) }

// URL connects to a database as the superuser. More parameters may be appended with "&".
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", Superuser, s.Addr(), database)
}

// CreateDatabase makes an empty database and returns its URL.
func (s *Server) CreateDatabase(ctx context.Context, name string) (string, error) {
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize())
	return s.URL(name), err
}

// RefuseReaders keeps connections out whenever the server is next started as a standby.
func (s *Server) RefuseReaders() { s.settings = merged(s.settings, Settings{"hot_standby": "off"}) }

// Promote makes a standby a primary, on a new timeline.
func (s *Server) Promote(ctx context.Context) error { return s.control(ctx, "promote") }

// Running reports whether the server is up.
func (s *Server) Running() bool {
	_, err := os.Stat(filepath.Join(s.Dir, "postmaster.pid"))
	return err == nil
}

// Stop shuts the server down cleanly, and keeps its files for Restart.
func (s *Server) Stop(ctx context.Context) error { return s.stop(ctx, "fast") }

// Crash ends the server without a checkpoint, so that Restart runs crash recovery.
func (s *Server) Crash(ctx context.Context) error { return s.stop(ctx, "immediate") }

func (s *Server) stop(ctx context.Context, mode string) error {
	if !s.Running() {
		return nil
	}
	return s.control(ctx, "stop", "--mode", mode)
}

// Restart stops the server if it is up, and starts it with these changes to its settings, if any.
func (s *Server) Restart(ctx context.Context, changes ...Settings) error {
	if err := s.Stop(ctx); err != nil {
		return err
	}
	for _, change := range changes {
		s.settings = merged(s.settings, change)
	}
	return s.start(ctx)
}

// Remove ends the server and deletes its files.
func (s *Server) Remove() error {
	if err := s.Crash(context.Background()); err != nil {
		return err
	}
	return os.RemoveAll(s.Dir)
}

// Log returns the server's log.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.logFile())
	return string(text)
}

func (s *Server) logFile() string { return filepath.Join(s.Dir, "server.log") }

func merged(base, changes Settings) Settings {
	all := maps.Clone(base)
	maps.Copy(all, changes)
	return all
}
