package copies_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/sql"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// left is a shard that buckets 1 and 2 have left, with their records. Bucket 3 lives there.
type left struct {
	*pgtest.DB
	rows     copies.Copy
	deletion copies.Deletion
}

const counts = `SELECT count(*) FILTER (WHERE bucket = 1), count(*) FILTER (WHERE bucket = 2), count(*) FILTER (WHERE bucket = 3), (SELECT count(*) FROM tags) FROM posts`

// With indexed, a batch holds one bucket, and finds its posts by an index.
func newLeft(t *testing.T, indexed bool) *left {
	t.Helper()
	db, ctx, space := pgtest.NewDB(t), t.Context(), keyspace.Space{Kind: keyspace.Integer}
	must(t, sql.Install(ctx, db.Connect(), sql.Identity{Name: "s0", Space: space}))
	db.Exec(`
		CREATE TABLE posts (id int PRIMARY KEY, bucket int NOT NULL, title text);
		CREATE TABLE tags (post int NOT NULL REFERENCES posts, tag text); ALTER TABLE tags REPLICA IDENTITY FULL;
		CREATE TABLE links (post int REFERENCES posts);
		INSERT INTO posts SELECT g, g / 10, 'post' FROM generate_series(10, 39) g;
		INSERT INTO tags SELECT id, 'twice' FROM posts, generate_series(1, 2);
		INSERT INTO bucketshift.guard (bucket, state, owner, move_id) VALUES ('1', 'MOVED', 's1', 5), ('2', 'MOVED', 's1', 5), ('3', 'ACTIVE', 's0', 0)`)
	maxRows := int64(7)
	if indexed {
		db.Exec("CREATE INDEX ON posts (bucket)")
		maxRows = 30
	}
	path := filepath.Join(t.TempDir(), "bucketshift.toml")
	must(t, os.WriteFile(path, []byte(`
		bucket_column = "bucket"
		tables = { tags = { follows = "posts" }, links = { ignore = true } }
		shards = { s0 = "`+db.URL+`" }`), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	pool, err := pg.Pool(cfg.Shards[0], pg.Use{Writes: true}, 2)
	must(t, err)
	t.Cleanup(pool.Close)
	layout, err := schema.Discover(ctx, pool, cfg.Tables)
	must(t, err)
	l := &left{DB: db, rows: copies.Copy{DB: pool, Scope: tenancy.Of(space, "1", "2"), Layout: layout, Gate: pace.New(pace.Limits{Workers: 1})}}
	reading, err := l.rows.Read(ctx)
	must(t, err)
	guards, err := fence.ReadMany(ctx, pool, []string{"1", "2"})
	must(t, err)
	l.deletion = copies.Deletion{
		Guards: guards, MaxRows: maxRows, Records: copies.Records{"1": {Move: 5, Digests: reading.Digests["1"]}, "2": {Move: 5, Digests: reading.Digests["2"]}},
		ConfirmOwners: func(context.Context, []string) error { return nil }, Progress: func(int64, int64) {},
	}
	return l
}

func (l *left) want(t *testing.T, sql, want string) {
	t.Helper()
	if got := l.Value(sql); got != want {
		t.Errorf("got %s, want %s, from: %s", got, want, sql)
	}
}

func TestAnUnchangedCopyGoesAndItsNeighbourStays(t *testing.T) {
	t.Parallel()
	l := newLeft(t, false)
	l.Exec(`ALTER TABLE posts ADD later text DEFAULT 'a new column is no change'`)
	obstacles, err := l.rows.Delete(t.Context(), l.deletion)
	if err != nil || len(obstacles) > 0 {
		t.Fatal(err, obstacles)
	}
	l.want(t, counts, "0|0|10|20")
	l.want(t, `SELECT count(*) FROM bucketshift.old_copy`, "0")
}

// Each write comes once before the copy is read, and once between two batches: of rows by their places, and of buckets by an index.
func TestAWriteKeepsItsOwnBucketOnly(t *testing.T) {
	t.Parallel()
	for write, survivor := range map[string]string{
		`UPDATE posts SET title = 'stray' WHERE id = 29`:                             `SELECT count(*) FROM posts WHERE title = 'stray'`,
		`INSERT INTO posts VALUES (99, 2, 'stray')`:                                  `SELECT count(*) FROM posts WHERE title = 'stray'`,
		`UPDATE posts SET bucket = 2 WHERE id = 30`:                                  `SELECT count(*) FROM posts WHERE id = 30`,
		`INSERT INTO tags VALUES (29, 'stray')`:                                      `SELECT count(*) FROM tags JOIN posts ON id = post WHERE tag = 'stray'`,
		`DELETE FROM tags WHERE ctid = (SELECT max(ctid) FROM tags WHERE post = 29)`: `SELECT count(*) FROM posts WHERE id = 29`,
	} {
		for _, when := range []string{"before", "midway", "midway, indexed"} {
			t.Run(when+": "+write, func(t *testing.T) {
				l, pending := newLeft(t, when == "midway, indexed"), when != "before"
				if !pending {
					l.Exec(write)
				}
				l.deletion.Progress = func(int64, int64) {
					if pending {
						l.Exec(write)
					}
					pending = false
				}
				obstacles, err := l.rows.Delete(t.Context(), l.deletion)
				if _, changed := errors.AsType[copies.ChangedError](obstacles["2"]); err != nil || !changed || len(obstacles) != 1 {
					t.Errorf("got %v and %v, want bucket 2 alone to have changed", obstacles, err)
				}
				l.want(t, survivor, "1")
				l.want(t, `SELECT count(*) FROM posts WHERE bucket = 1`, "0")
			})
		}
	}
}

func TestNothingGoesWithoutItsEvidence(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*left){
		"the owner does not answer": func(l *left) {
			l.deletion.ConfirmOwners = func(context.Context, []string) error { return errors.New("no answer") }
		},
		"a move back has begun": func(l *left) {
			l.Exec(`UPDATE bucketshift.guard SET state = 'IMPORTING', move_id = 6 WHERE state = 'MOVED'`)
		},
		"another row refers to it":   func(l *left) { l.Exec(`INSERT INTO links VALUES (10), (20)`) },
		"its records have no digest": func(l *left) { l.deletion.Records = copies.Records{"1": {Move: 5}, "2": {Move: 5}} },
		"its records have a doubt":   func(l *left) { l.deletion.Records["1"].Stray, l.deletion.Records["2"].Stray = "doubt", "doubt" },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLeft(t, false)
			spoil(l)
			if obstacles, err := l.rows.Delete(t.Context(), l.deletion); err == nil && len(obstacles) != 2 {
				t.Errorf("got only %v", obstacles)
			}
			l.want(t, counts, "10|10|10|60")
		})
	}
}

func TestLackingCountsEachDuplicate(t *testing.T) {
	t.Parallel()
	l, owner := newLeft(t, false), newLeft(t, false)
	lacking := func(owner *pgxpool.Pool) map[string]copies.Lack {
		found, err := l.rows.Lacking(t.Context(), owner, copies.AllRows(l.rows.Layout.Moving))
		must(t, err)
		return found
	}
	owner.Exec(`INSERT INTO posts VALUES (99, 1, 'newer'); DELETE FROM tags WHERE ctid = (SELECT max(ctid) FROM tags WHERE post = 29)`)
	if got := lacking(owner.rows.DB); len(got) != 1 || got["2"].String() != "1 of its rows in public.tags" {
		t.Errorf("got %v, want one of the two equal tags", got)
	}
	owner.Exec(`DROP TABLE tags`)
	if got := lacking(owner.rows.DB); got["1"].Rows != 20 || got["2"].Rows != 20 {
		t.Errorf("got %v, want every row of the table that the owner lacks", got)
	}
}
