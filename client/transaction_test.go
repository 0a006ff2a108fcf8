package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/client"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func TestFrozenBucket(t *testing.T) {
	w := newWorld(t)
	c, hasty := w.warmClient(), w.warmClient(func(config *client.Config) { config.RetryFor = 20 * time.Millisecond })
	w.DB("s0").Exec("UPDATE bucketshift.guard SET frozen = true")
	must(t, c.Read(t.Context(), "42", nothing))

	if err := hasty.Write(t.Context(), "42", note); !errors.Is(err, client.ErrGaveUp) || sqlState(err) != "BS003" {
		t.Errorf("after RetryFor: got %v", err)
	}
	w.takeRetries()

	done := make(chan error, 1)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { done <- c.Write(ctx, "42", note) }()
	w.awaitRetry("s0 FROZEN")
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("after the context's end: got %v", err)
	}
	w.takeRetries()

	go func() { done <- c.Write(t.Context(), "42", note) }()
	w.awaitRetry("s0 FROZEN")
	w.DB("s0").Exec("UPDATE bucketshift.guard SET frozen = false")
	must(t, <-done)
	w.wantNotes("1", "0")
}

func TestSerializationFailureIsRetried(t *testing.T) {
	w := newWorld(t)
	c := w.warmClient()
	w.DB("s0").Exec("CREATE TABLE counter AS SELECT 0 AS n")
	attempts := 0
	must(t, c.WriteTx(t.Context(), "42", pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if attempts++; attempts == 1 {
			w.DB("s0").Exec("UPDATE counter SET n = n + 10")
		}
		_, err := tx.Exec(t.Context(), "UPDATE counter SET n = n + 1")
		return err
	}))
	w.wantRetries("s0 CONFLICT")
	if n := w.DB("s0").Value("SELECT n FROM counter"); n != "11" {
		t.Errorf("the counter is %s", n)
	}
}

func TestConnectionLostBeforeCommitIsRetried(t *testing.T) {
	w := newWorld(t)
	c := w.warmClient()
	attempts := 0
	must(t, c.Write(t.Context(), "42", func(tx pgx.Tx) error {
		if attempts++; attempts == 1 {
			must(t, note(tx))
			w.DB("s0").Exec("SELECT pg_terminate_backend($1, 60000)", tx.Conn().PgConn().PID())
		}
		return note(tx)
	}))
	w.wantRetries("s0 UNREACHABLE")
	w.wantNotes("1", "0")
}

// lossyConn loses the reply to one COMMIT, after the server has sent it.
type lossyConn struct {
	net.Conn
	armed *atomic.Bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("COMMIT\x00")) && c.armed.CompareAndSwap(true, false) {
		return 0, errors.Join(io.ErrUnexpectedEOF, c.Close())
	}
	return n, err
}

func TestLostCommitReplyIsReportedAndNeverRepeated(t *testing.T) {
	w := newWorld(t)
	var armed atomic.Bool
	c := w.warmClient(func(config *client.Config) {
		config.ConfigurePool = func(_ string, pool *pgxpool.Config) {
			pool.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				return lossyConn{Conn: conn, armed: &armed}, err
			}
		}
	})
	armed.Store(true)
	if err := c.Write(t.Context(), "42", note); !errors.Is(err, client.ErrCommitUnknown) {
		t.Errorf("got %v", err)
	}
	w.wantRetries()
	w.wantNotes("1", "0")

	armed.Store(true)
	must(t, c.Read(t.Context(), "42", nothing))
	w.wantRetries("s0 UNREACHABLE")
}

func TestErrorsAtCommit(t *testing.T) {
	w := newWorld(t)
	c := w.warmClient()
	w.DB("s0").Exec(`
		CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE current_setting('test.sql'); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON notes INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()`)
	write := func(atCommit ...string) error {
		return c.Write(t.Context(), "42", func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "SELECT set_config('test.sql', $1, true)", atCommit[0])
			atCommit = atCommit[1:]
			return errors.Join(err, note(tx))
		})
	}
	if err := write("SELECT 1 / 0"); sqlState(err) != "22012" || errors.Is(err, client.ErrCommitUnknown) {
		t.Errorf("an ERROR is a rollback: got %v", err)
	}
	if err := write("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)"); !errors.Is(err, client.ErrCommitUnknown) {
		t.Errorf("a FATAL proves nothing: got %v", err)
	}
	must(t, write("DO $$ BEGIN RAISE serialization_failure; END $$", "SELECT 1"))
	w.wantRetries("s0 CONFLICT")
	w.wantNotes("1", "0")
}

func TestFailuresThatWriteNothingAreNotRetried(t *testing.T) {
	w := newWorld(t)
	c := w.warmClient()
	w.DB("s0").Exec("INSERT INTO bucketshift.guard (bucket, state, owner) VALUES ('7', 'MOVED', 's1')")
	own := errors.New("the application's own")
	for name, then := range map[string]func(pgx.Tx, context.CancelFunc) error{
		"an error":                func(pgx.Tx, context.CancelFunc) error { return own },
		"a commit by fn":          func(tx pgx.Tx, _ context.CancelFunc) error { return tx.Commit(t.Context()) },
		"the context's end":       func(_ pgx.Tx, cancel context.CancelFunc) error { cancel(); return nil },
		"an error that fn forgot": func(tx pgx.Tx, _ context.CancelFunc) error { _, _ = tx.Exec(t.Context(), "SELECT 1/0"); return nil },
		"another bucket's refusal": func(tx pgx.Tx, _ context.CancelFunc) error {
			_, err := tx.Exec(t.Context(), "SELECT bucketshift.enter('7')")
			return err
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		err := c.Write(ctx, "42", func(tx pgx.Tx) error { return errors.Join(note(tx), then(tx, cancel)) })
		cancel()
		if err == nil || errors.Is(err, client.ErrCommitUnknown) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := c.Read(t.Context(), "42", note); sqlState(err) != "25006" {
		t.Errorf("a write in Read: got %v", err)
	}
	w.wantRetries()
	w.wantNotes("0", "0")
}
