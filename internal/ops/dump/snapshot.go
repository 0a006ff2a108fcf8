package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// pg_dump locks every table at its start, and keeps the locks. Here a table is locked only while it is read, inside a savepoint
// that is then rolled back. So a migration of any other table neither waits for the dump nor ends it. In return, each table
// must be checked once it is locked: TRUNCATE and a rewrite show an older snapshot an empty table, and no error.

const (
	savepoint = "SAVEPOINT reading"
	unlock    = "ROLLBACK TO " + savepoint
	// startTimeout is how long cutovers and migrations may keep a dump from starting.
	startTimeout = 10 * time.Second
)

var errOvertaken = errors.New("a cutover or a migration happened before the snapshot was taken")

// snapshot is a transaction in which the shard owns the bucket, and has the tables of the layout.
type snapshot struct {
	shard  *cluster.Shard
	layout *schema.Layout
	scope  tenancy.Set
	// The settings that the rows are printed under, and that the script must read them under.
	encoding, searchPath string

	conn    *pgx.Conn
	gaveWay func() bool
	close   func()
}

func openSnapshot(ctx context.Context, c *cluster.Cluster, bucket string) (s *snapshot, err error) {
	err = retry.While(ctx, startTimeout, func(err error) bool { return errors.Is(err, errOvertaken) }, func() error {
		s, err = trySnapshot(ctx, c, bucket)
		return err
	})
	if errors.Is(err, errOvertaken) {
		return nil, refusal.New(refusal.Refused, "for %s, the bucket's owner or its tables changed before every attempt to take a snapshot", startTimeout).
			Then("run the command again when the migration has ended")
	}
	return s, err
}

func trySnapshot(ctx context.Context, c *cluster.Cluster, bucket string) (*snapshot, error) {
	owner, err := c.Owner(ctx, bucket)
	if err != nil {
		return nil, err
	}
	s := &snapshot{scope: c.Scope(bucket)}
	if s.shard, err = c.Shard(ctx, owner.Owner); err != nil {
		return nil, err
	}
	if s.layout, err = c.Layout(ctx, s.shard, bucket); err != nil {
		return nil, err
	}
	hook.At(hook.OwnerFound)
	if err := s.connect(ctx); err != nil {
		return nil, pg.Unreachable(s.shard.Name, err)
	}
	if err := s.begin(ctx, owner); err != nil {
		s.close()
		return nil, err
	}
	hook.At(hook.SnapshotTaken)
	return s, nil
}

// connect takes the connection from a pool, since the lock watcher sees a connection for as long as it is acquired.
func (s *snapshot) connect(ctx context.Context) error {
	pool, err := pg.Pool(s.shard.Server, pg.Use{Name: "bucketshift dump", KeepReserve: true}, 1)
	if err != nil {
		return err
	}
	pg.LookWith(ctx, s.shard.Server, s.shard.DB)
	// The lock watcher would log that the work is done again, which a dump cannot do.
	conn, err := pool.Acquire(zerolog.New(io.Discard).WithContext(ctx))
	if err != nil {
		pg.ClosePools(pool)
		return err
	}
	s.conn, s.close = conn.Conn(), sync.OnceFunc(func() {
		conn.Release()
		pg.ClosePools(pool)
	})
	return nil
}

func (s *snapshot) begin(ctx context.Context, owner fence.Guard) error {
	var fingerprint string
	var f pipeline.Pipeline
	f.Once("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
	// psql reads nothing while it checks a large table's foreign keys. The server ends a dump that has hung for longer than that may take.
	f.Once(`SELECT current_setting('client_encoding'), current_setting('search_path'),
	               set_config('idle_in_transaction_session_timeout', $1, true), set_config('tcp_user_timeout', $1, true)`,
		pipeline.Int((maxStall + time.Minute).Milliseconds())).
		Each(func(row pipeline.Row) { s.encoding, s.searchPath = string(row[0]), string(row[1]) })
	// A query that sends no rows for long would outlive a dump that is killed, and keep its locks. Windows lacks the check.
	f.Once(`SELECT set_config('client_connection_check_interval', '1s', true) WHERE version() !~* 'windows|mingw|msvc|visual'`)
	s.layout.AskFingerprint(&f, &fingerprint)
	if err := f.Send(ctx, s.conn.PgConn()); err != nil {
		return fmt.Errorf("taking a snapshot on %s: %w", s.shard.Name, err)
	}
	// A cutover that commits after the snapshot does no harm: until then, this shard had every write.
	guard, err := fence.Read(ctx, s.conn, owner.Bucket)
	if err != nil {
		return err
	}
	unadopted := guard.State == fence.Absent && owner.State == fence.Absent
	if !guard.Owns() && !unadopted || fingerprint != s.layout.Fingerprint {
		return errOvertaken
	}
	doubt, err := fence.InDoubt(ctx, s.conn, []string{owner.Bucket})
	if err != nil {
		return err
	}
	if doubt {
		return refusal.New(refusal.Refused, "%s has failed over during a cutover of bucket %s, and may no longer own it", s.shard.Name, refusal.Arg(owner.Bucket)).
			Then("run: bucketshift recover %s", refusal.Arg(owner.Bucket))
	}
	s.gaveWay = pg.NoteGivingWay()
	_, err = s.conn.Exec(ctx, savepoint)
	return err
}

// changedSQL lists those of the tables that are not as the snapshot shows them. It reads pg_catalog under the snapshot,
// while the functions answer from the server's caches, which are current.
const changedSQL = `
	SELECT t.name FROM unnest($1::text[], $2::oid[]) t(name, oid) JOIN pg_class c USING (oid)
	 WHERE CASE
	   WHEN to_regclass(t.name) IS DISTINCT FROM c.oid OR pg_relation_filenode(c.oid) <> c.relfilenode THEN true
	   WHEN c.relispartition AND NOT EXISTS (
	     SELECT FROM pg_inherits, pg_partition_ancestors(c.oid) WHERE inhrelid = c.oid AND inhparent = relid) THEN true
	   ELSE EXISTS (
	     SELECT FROM pg_attribute a, pg_identify_object_as_address(c.tableoid, c.oid, a.attnum) present
	      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND present.object_names[3] IS DISTINCT FROM a.attname::text)
	 END`

// lock locks the tables and those that they follow, and fails if a migration has changed any since the snapshot.
func (s *snapshot) lock(ctx context.Context, tables ...*schema.Table) error {
	tables = inOrder(tables, (*schema.Table).Parents)
	parts := schema.WithPartitions(tables...)
	names := seq.Map(parts, (*schema.Table).ID)
	var f pipeline.Pipeline
	f.Once("LOCK " + pg.List(tables, ", ", func(_ int, t *schema.Table) string { return t.From() }) + " IN ACCESS SHARE MODE")
	f.Add(changedSQL, pipeline.Texts(names), pipeline.Text(pg.OIDArray(schema.OIDs(parts)))).Scan(func(row pipeline.Row) error {
		return s.migrated("has changed " + parts[slices.Index(names, string(row[0]))].String())
	})
	return f.Send(ctx, s.conn.PgConn())
}

// copyTable writes the bucket's rows of a table. The server lets go of the locks as soon as it has sent the last.
func (s *snapshot) copyTable(ctx context.Context, t *schema.Table, w io.Writer) error {
	err := s.lock(ctx, t)
	if err == nil {
		_, err = s.conn.PgConn().CopyTo(ctx, w, copySQL(t, s.scope.Where(t, "t"))+"; "+unlock)
	}
	return s.explain(err, t.String())
}

func copySQL(t *schema.Table, where string) string {
	return fmt.Sprintf("COPY (SELECT %s FROM %s t WHERE %s) TO STDOUT", schema.Select("t", t.Root().Stored), t.From(), where)
}

// explain words the failure of a read.
func (s *snapshot) explain(err error, reading string) error {
	switch {
	case err == nil || refusal.Is(err):
		return err
	case s.gaveWay():
		return s.migrated("has asked for a lock that the dump held to read " + reading + ", and the dump has given way")
	case pg.Code(err) == pg.LockNotAvailable:
		return s.migrated("keeps the dump from reading " + reading)
	case pg.Undefined(err):
		return s.migrated("has changed " + reading)
	}
	return fmt.Errorf("reading %s on %s: %w", reading, s.shard.Name, err)
}

func (s *snapshot) migrated(what string) error {
	return refusal.New(refusal.Refused, "a migration on %s %s", s.shard.Name, what).
		Then("run the command again when the migration has ended; what has been written so far loads nothing")
}
