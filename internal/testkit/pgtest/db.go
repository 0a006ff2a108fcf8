package pgtest

import (
	"bytes"
	"context"
	"maps"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// DB is a database called app, on a server that no other test is using.
type DB struct {
	URL    string // as the superuser; more parameters may be appended with "&"
	Server *localpg.Server

	t       testing.TB
	options localpg.Options
}

// NewDB returns an empty database. Settings cost a new server, about half a second.
func NewDB(t testing.TB, settings ...localpg.Settings) *DB {
	t.Helper()
	return newDB(t, "", settings...)
}

func newDB(t testing.TB, bin string, settings ...localpg.Settings) *DB {
	t.Helper()
	db := &DB{t: t, options: localpg.Options{Bin: bin, Settings: localpg.Settings{}}}
	db.remember(settings)
	db.do(func(ctx context.Context) (err error) {
		db.Server, err = lease(ctx, db.options)
		return err
	})
	db.URL = db.Server.URL(database)
	t.Cleanup(func() {
		db.do(func(ctx context.Context) error { return release(ctx, db.Server, db.options) })
	})
	return db
}

func (db *DB) remember(settings []localpg.Settings) {
	for _, some := range settings {
		maps.Copy(db.options.Settings, some)
	}
}

func (db *DB) do(action func(context.Context) error) {
	db.t.Helper()
	ctx, cancel := patient()
	defer cancel()
	must(db.t, action(ctx))
}

// Connect opens a connection that is closed when the test ends.
func (db *DB) Connect() (conn *pgx.Conn) {
	db.t.Helper()
	db.do(func(ctx context.Context) (err error) {
		conn, err = pgx.Connect(ctx, db.URL)
		return err
	})
	db.t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// Try is Exec for SQL that may fail. Any goroutine may call it.
func (db *DB) Try(sql string, args ...any) error {
	_, err := db.query(sql, args)
	return err
}

// Exec runs SQL in a new connection. It may hold several statements, and $1 arguments.
func (db *DB) Exec(sql string, args ...any) {
	db.t.Helper()
	db.Query(sql, args...)
}

// Query returns the rows of one statement as psql -At prints them: columns joined by "|", NULL as nothing.
func (db *DB) Query(sql string, args ...any) []string {
	db.t.Helper()
	lines, err := db.query(sql, args)
	if err != nil {
		db.t.Fatalf("%v, in: %s", err, sql)
	}
	return lines
}

// Value is Query with the rows joined by newlines, which for a single value is that value.
func (db *DB) Value(sql string, args ...any) string {
	db.t.Helper()
	return strings.Join(db.Query(sql, args...), "\n")
}

func (db *DB) query(sql string, args []any) ([]string, error) {
	ctx, cancel := patient()
	defer cancel()
	conn, err := pgx.Connect(ctx, db.URL)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	if len(args) > 0 {
		rows, _ := conn.Query(ctx, sql, append([]any{pgx.QueryExecModeSimpleProtocol}, args...)...)
		return pgx.CollectRows(rows, func(row pgx.CollectableRow) (string, error) { return line(row.RawValues()), nil })
	}
	// Sent untouched, since pgx would take the $1 in a function's body for an argument.
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	var lines []string
	for _, result := range results {
		for _, row := range result.Rows {
			lines = append(lines, line(row))
		}
	}
	return lines, err
}

func line(values [][]byte) string { return string(bytes.Join(values, []byte("|"))) }

// Crash ends the server as pg_ctl -m immediate does.
func (db *DB) Crash() {
	db.t.Helper()
	db.do(db.Server.Crash)
}

// Stop shuts the server down cleanly.
func (db *DB) Stop() {
	db.t.Helper()
	db.do(db.Server.Stop)
}

// Restart starts the server again on the same port, with these changes to its settings, if any.
func (db *DB) Restart(settings ...localpg.Settings) {
	db.t.Helper()
	db.remember(settings)
	db.do(func(ctx context.Context) error { return db.Server.Restart(ctx, settings...) })
}

// Standby starts a streaming standby whose application_name is name.
func (db *DB) Standby(name string) *DB {
	db.t.Helper()
	standby := &DB{t: db.t, options: localpg.Options{Settings: localpg.Settings{}}}
	db.do(func(ctx context.Context) (err error) {
		standby.Server, err = db.Server.Standby(ctx, name)
		return err
	})
	standby.URL = standby.Server.URL(database)
	db.t.Cleanup(func() { must(db.t, standby.Server.Remove()) })
	return standby
}

// ColdCopy restarts the server, and copies its files while it is down.
func (db *DB) ColdCopy() (files localpg.ColdCopy) {
	db.t.Helper()
	db.do(func(ctx context.Context) (err error) {
		files, err = db.Server.ColdCopy(ctx)
		return err
	})
	return files
}

// Restore takes the server back to a cold copy. It then writes the same WAL positions a second time.
func (db *DB) Restore(files localpg.ColdCopy) {
	db.t.Helper()
	db.do(func(ctx context.Context) error { return db.Server.Restore(ctx, files) })
}

// Int is Value for a number.
func (db *DB) Int(sql string, args ...any) int64 {
	db.t.Helper()
	n, err := strconv.ParseInt(db.Value(sql, args...), 10, 64)
	must(db.t, err)
	return n
}

// Await polls until the query returns true.
func (db *DB) Await(what, sql string, args ...any) {
	db.t.Helper()
	Eventually(db.t, what, func() bool { return db.Value(sql, args...) == "t" })
}

// AwaitDisconnected waits until bucketshift has no session on the server. Only then are its statistics sure to be reported.
func (db *DB) AwaitDisconnected() {
	db.t.Helper()
	db.Await("bucketshift's sessions to end", "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'bucketshift%')")
}

// Tool runs one of the server's programs, such as psql or pg_dump, which has to succeed. It returns the program's output.
func (db *DB) Tool(input, program string, args ...string) string {
	db.t.Helper()
	cmd := exec.CommandContext(db.t.Context(), db.Server.Program(program), args...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stderr = localpg.Environ(), strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		db.t.Fatalf("%s %q: %v\n%s", program, args, err, &stderr)
	}
	return string(out)
}

// Set changes a setting of the running server, and waits until new sessions have it. Spell the value as SHOW does.
func (db *DB) Set(name, value string) {
	db.t.Helper()
	db.Exec("ALTER SYSTEM SET "+name+" = $1", value)
	db.Exec("SELECT pg_reload_conf()")
	db.Await(name+" to be "+value, "SELECT current_setting($1) = $2", name, value)
}

// FillWAL writes this many megabytes of WAL that no move has a use for.
func (db *DB) FillWAL(megabytes int) {
	db.t.Helper()
	db.Exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 1 << 20)) FROM generate_series(1, $1::integer)", megabytes)
}
