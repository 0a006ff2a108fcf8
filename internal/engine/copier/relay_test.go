package copier_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// sides has one connection to a source with 100 items, and one to a target with none.
type sides struct {
	source, target *pgxpool.Pool
	items          *schema.Table
}

func newSides(t *testing.T) (s sides) {
	source, target := pgtest.NewDB(t), pgtest.NewDB(t)
	const create = "CREATE TABLE items (bucket int, id int, PRIMARY KEY (bucket, id));"
	source.Exec(create + "INSERT INTO items SELECT 1, generate_series(1, 100)")
	target.Exec(create)
	path := filepath.Join(t.TempDir(), "bucketshift.toml")
	pgtest.NoError(t, os.WriteFile(path, []byte("bucket_column = 'bucket'\nshards = { s0 = '"+source.URL+"', s1 = '"+target.URL+"' }"), 0o600))
	cfg, err := config.Load(path)
	pgtest.NoError(t, err)
	for i, pool := range []**pgxpool.Pool{&s.source, &s.target} {
		*pool, err = pg.Pool(cfg.Shards[i], pg.Use{}, 1)
		pgtest.NoError(t, err)
		t.Cleanup(func() { pg.ClosePools(*pool) })
	}
	layout, err := schema.Discover(t.Context(), s.source, cfg.Tables)
	pgtest.NoError(t, err)
	s.items = layout.Moving[0]
	return s
}

func (s sides) load(ctx context.Context, where string) (loaded []copier.Loaded, err error) {
	opening := pipeline.Opening{SQL: "SET LOCAL idle_in_transaction_session_timeout = '1s'"}
	err = pipeline.Transact(ctx, s.target, opening, func(tx *pipeline.Tx) (err error) {
		loaded, err = copier.Load(ctx, s.source, tx, copier.Rows{Table: s.items, Where: where})
		return err
	})
	return loaded, err
}

func TestTheTargetOutwaitsASlowSource(t *testing.T) {
	t.Parallel()
	loaded, err := newSides(t).load(t.Context(), "(SELECT true FROM pg_sleep(1.5))")
	if err != nil || loaded[0].Rows != 100 {
		t.Errorf("got %v, %v", loaded, err)
	}
}

func TestALoadEndsWithItsContextWhileTheSourceReadsNothing(t *testing.T) {
	t.Parallel()
	s := newSides(t)
	var backend int
	pgtest.NoError(t, s.source.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&backend))
	pgtest.NoError(t, syscall.Kill(backend, syscall.SIGSTOP))
	defer func() { pgtest.NoError(t, syscall.Kill(backend, syscall.SIGCONT)) }()

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := s.load(ctx, "true"+strings.Repeat(" ", 32<<20)) // more than the sockets hold
		ended <- err
	}()
	select {
	case err := <-ended:
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	case <-time.After(20 * time.Second):
		t.Error("the load is still sending its query")
	}
}
