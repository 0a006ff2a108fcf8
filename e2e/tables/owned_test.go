package tables

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// The tables of ActiveStorage. A variant of a blob has an attachment of its own, and so another blob.
const storageTables = `
	CREATE TABLE posts (id int PRIMARY KEY, tenant_id int NOT NULL);
	CREATE TABLE blobs (id bigserial PRIMARY KEY, key text NOT NULL UNIQUE, metadata text);
	CREATE TABLE variants (id int PRIMARY KEY, blob_id bigint NOT NULL REFERENCES blobs, digest text, UNIQUE (blob_id, digest));
	CREATE TABLE attachments (id int PRIMARY KEY, record_type text NOT NULL, record_id bigint NOT NULL, blob_id bigint NOT NULL REFERENCES blobs);
	CREATE INDEX ON attachments (record_type, record_id);
	CREATE INDEX ON attachments (blob_id);`

const storageRules = `
[tables.blobs]
owned_by = "attachments"
[tables.variants]
follows = "blobs"
[tables.attachments]
follows = [{ table = "posts", on = { record_id = "id" }, when = { record_type = "Post" } },
           { table = "variants", on = { record_id = "id" }, when = { record_type = "Variant" } }]
`

// storage has blobs 1 to 3 of tenant 1, where 2 is a variant of 1. Tenants 1 and 2 both have blob 4, tenant 2 has 5, and nobody has 6.
func storage(t *testing.T) (c *pgtest.Cluster, s0, s1 *pgtest.DB) {
	t.Parallel()
	c = pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "tenant_id", Config: storageRules})
	c.ExecAll(storageTables)
	s0, s1 = c.DB("s0"), c.DB("s1")
	s0.Exec(`
		INSERT INTO posts VALUES (1, 1), (2, 2);
		INSERT INTO blobs (key) SELECT 'k' || g FROM generate_series(1, 6) g;
		INSERT INTO variants VALUES (1, 1, 'small');
		INSERT INTO attachments VALUES (1, 'Post', 1, 1), (2, 'Variant', 1, 2), (3, 'Post', 1, 3), (4, 'Post', 1, 4), (5, 'Post', 2, 4), (6, 'Post', 2, 5);`)
	c.Must("init", "--interleave-sequences", "4")
	return c, s0, s1
}

func wantStorage(t *testing.T, when string, db *pgtest.DB, blobs, variants, attachments string) {
	t.Helper()
	got := db.Value(`
		SELECT concat((SELECT string_agg(concat(id, metadata), ' ' ORDER BY id) FROM blobs), ' / ',
		  (SELECT string_agg(id::text, ' ' ORDER BY id) FROM variants), ' / ', (SELECT string_agg(id::text, ' ' ORDER BY id) FROM attachments))`)
	if want := blobs + " / " + variants + " / " + attachments; got != want {
		t.Errorf("%s: blobs, variants and attachments are %q, want %q", when, got, want)
	}
	wantWholeReferences(db)
}

func TestOwnedRowsAreKeptCurrentAndGoWithTheirLastOwner(t *testing.T) {
	c, s0, s1 := storage(t)
	c.Must("enforce", "on")
	c.Must("check", "1", "--to", "s1")
	move := c.StartMove("1", "s1", pgtest.HoldAt(hook.Ready, hook.BeforeFence))
	move.Await(hook.Ready)
	wantStorage(t, "when ready", s1, "1 2 3 4", "1", "1 2 3 4")

	s0.Exec(`INSERT INTO blobs VALUES (7, 'k7'), (8, 'k8'), (9, 'k9'), (10, 'k10')`)
	s0.Exec(`INSERT INTO attachments VALUES (7, 'Post', 1, 7); UPDATE blobs SET metadata = 'a' WHERE id IN (1, 5); DELETE FROM attachments WHERE id = 3`)
	move.Release(hook.Ready)
	move.Await(hook.BeforeFence)
	// Only the pause can bring these.
	s0.Exec(`
		UPDATE blobs SET metadata = 'b' WHERE id IN (2, 7);
		DELETE FROM blobs WHERE id = 3;
		INSERT INTO variants VALUES (2, 7, 'small'), (3, 5, 'small');
		INSERT INTO attachments VALUES (8, 'Variant', 2, 8), (9, 'Post', 1, 9), (10, 'Variant', 3, 10)`)
	move.Release(hook.BeforeFence)
	move.Wait().Expect(refusal.Done)
	wantStorage(t, "after the move", s1, "1a 2b 4 7b 8 9", "1 2", "1 2 4 7 8 9")

	s1.Exec(`
		UPDATE blobs SET metadata = 'c' WHERE id = 1;
		DELETE FROM attachments WHERE id IN (2, 9); DELETE FROM variants WHERE id = 1; DELETE FROM blobs WHERE id IN (2, 9);
		INSERT INTO blobs VALUES (11, 'k11'); INSERT INTO attachments VALUES (11, 'Post', 1, 11)`)
	c.Must("rollback", "1")
	wantStorage(t, "after the rollback", s0, "1c 4 5a 6 7b 8 10 11", "2 3", "1 4 5 6 7 8 10 11")
	c.Must("cleanup", "1", "--now")
	wantStorage(t, "after its cleanup", s1, "", "", "")

	c.Move("1", "s1")
	s1.Exec(`UPDATE blobs SET metadata = 'd' WHERE id = 1`)
	c.ExecAll(`ALTER TABLE blobs ADD COLUMN checksum text DEFAULT 'none'`)
	c.Must("cleanup", "1", "--now")
	wantStorage(t, "on the old shard", s0, "4 5a 6 10", "3", "5 6 10")
	wantStorage(t, "on the owner", s1, "1d 4 7b 8 11", "2", "1 4 7 8 11")
	c.AssertNoLeftovers()
}

func TestAnOwnedRowThatWasWrittenOnTheOldShardIsKept(t *testing.T) {
	c, s0, s1 := storage(t)
	c.Must("move", "1", "2", "--to", "s1")
	s0.Exec(`UPDATE blobs SET metadata = 'late' WHERE id = 2`)
	c.Run("cleanup", "1", "2", "--now").Expect(refusal.Refused, "old copy of bucket 1", "row {2} of public.blobs")
	wantStorage(t, "after the refusal", s0, "1 2late 3 4 6", "1", "1 2 3 4")

	s1.Exec(`UPDATE blobs SET metadata = 'late' WHERE id = 2`)
	c.Must("cleanup", "1", "--now")
	wantStorage(t, "after the rescue", s0, "6", "", "")
	wantStorage(t, "on the owner", s1, "1 2late 3 4 5", "1", "1 2 3 4 5 6")
}

func TestCancelDeletesTheOwnedRowsThatNobodyElseHas(t *testing.T) {
	c, s0, s1 := storage(t)
	c.Move("2", "s1")
	move := c.Hold("1", "s1")
	s0.Exec(`BEGIN; SELECT bucketshift.enter('1'); DELETE FROM attachments WHERE id = 3; UPDATE blobs SET metadata = 'a' WHERE id = 1; COMMIT`)
	s1.Await("the held move to bring the update", `SELECT metadata = 'a' FROM blobs WHERE id = 1`)

	// The next driver has only what the shards have stored.
	move.Kill()
	s0.Exec(`UPDATE blobs SET metadata = 'b' WHERE id = 2`)
	c.Hold("1", "s1")
	s1.Await("the next driver to bring the update", `SELECT metadata = 'b' FROM blobs WHERE id = 2`)

	// Tenant 2 and tenant 1 write the blob that they share, each on its own shard.
	s1.Exec(`UPDATE blobs SET metadata = 'theirs' WHERE id = 4`)
	s0.Exec(`UPDATE blobs SET metadata = 'ours' WHERE id = 4`)
	c.Run("cutover", "1").Expect(refusal.Refused, "public.blobs (id)=(4)", "--allow-shared-drift")
	c.Must("cancel", "1")
	wantStorage(t, "after the cancel", s1, "4theirs 5", "", "5 6")
}

func TestCleanupWaitsForAnotherTenantThatAttachesAnOwnedRow(t *testing.T) {
	c, s0, _ := storage(t)
	c.Move("1", "s1")
	cleanup := c.StartAt(hook.CleanupChecked, "cleanup", "1", "--now")
	attaching := s0.Session(`BEGIN; INSERT INTO attachments VALUES (7, 'Post', 2, 3)`)
	cleanup.Release(hook.CleanupChecked)
	s0.Await("the cleanup to wait", `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)`)
	attaching.Exec(`COMMIT`)
	cleanup.Wait().Expect(refusal.Done)
	wantStorage(t, "on the old shard", s0, "3 4 5 6", "", "5 6 7")
}

func TestLookupTablesArriveWholeAndStayCurrent(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "tenant_id", Config: `
tables.plans.shared = true
tables.plan_limits.follows = "plans"
tables.colours.shared = true
tables.roles.shared = "where_null"
tables.grants.follows = "roles"
`})
	c.ExecAll(`
		CREATE TABLE plans (id int PRIMARY KEY, name text UNIQUE);
		CREATE TABLE plan_limits (plan_id int NOT NULL REFERENCES plans, seats int);
		CREATE TABLE colours (name text);
		CREATE TABLE roles (id int PRIMARY KEY, tenant_id int, name text);
		CREATE TABLE grants (role_id int REFERENCES roles, action text, PRIMARY KEY (role_id, action));
		CREATE TABLE seats (tenant_id int, id int, plan_id int REFERENCES plans, role_id int REFERENCES roles, PRIMARY KEY (tenant_id, id))`)
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		INSERT INTO plans VALUES (1, 'free'), (2, 'gold'), (3, 'taken');
		INSERT INTO plan_limits VALUES (1, 1), (2, 50), (2, 50);
		INSERT INTO colours VALUES ('red'), ('red'), ('blue');
		INSERT INTO roles VALUES (1, NULL, 'admin'), (2, NULL, 'guest'), (3, NULL, 'spare'), (4, NULL, 'other'), (10, 1, 'own'), (20, 2, 'theirs');
		INSERT INTO grants VALUES (1, 'read'), (1, 'write'), (2, 'read'), (3, 'read'), (4, 'read'), (10, 'read'), (20, 'read');
		INSERT INTO seats VALUES (1, 1, 1, 1), (1, 2, 1, 3), (2, 1, 1, 1)`)
	s1.Exec(`INSERT INTO plans VALUES (99, 'taken')`)
	c.Must("init")
	wantEqual := func(when string, queries ...string) {
		t.Helper()
		for _, query := range queries {
			query = fmt.Sprintf("SELECT q::text FROM (%s) q ORDER BY 1", query)
			if ours, theirs := s0.Query(query), s1.Query(query); !slices.Equal(ours, theirs) {
				t.Errorf("%s: %s\ngives %q on the target, want %q", when, query, theirs, ours)
			}
		}
	}

	move := c.StartMoveAt(hook.Ready, "1", "s1")
	s0.Exec(`
		BEGIN; SELECT bucketshift.enter('1');
		UPDATE plans SET name = 'basic' WHERE id = 1; INSERT INTO plans VALUES (4, 'new'); UPDATE plan_limits SET seats = 2 WHERE plan_id = 1;
		DELETE FROM grants WHERE action = 'write'; INSERT INTO grants VALUES (2, 'comment');
		UPDATE roles SET tenant_id = 1 WHERE id = 3;
		COMMIT`)
	move.Release(hook.Ready)
	move.Wait().Expect(refusal.Done, "public.plans on s1 differs in part from that on s0", "plans_name_key")
	wantEqual("after the first move",
		"SELECT * FROM plans WHERE name <> 'taken'", "TABLE plan_limits", "TABLE colours", "SELECT * FROM roles WHERE id < 20", "SELECT * FROM grants WHERE role_id < 20")

	// Between two moves a row changes, a tenant takes one, and the target deletes one.
	s0.Exec(`UPDATE plans SET name = 'starter' WHERE id = 1; UPDATE roles SET tenant_id = 2 WHERE id = 4`)
	s1.Exec(`DELETE FROM plans WHERE id = 4`)
	// Another changes on both, and the target alone sets it back.
	c.ExecAll(`UPDATE plans SET name = 'retired' WHERE id = 2`)
	s1.Exec(`UPDATE plans SET name = 'gold' WHERE id = 2`)
	c.Must("check", "2", "--to", "s1")
	c.Move("2", "s1")
	wantEqual("after the second move", "TABLE roles", "TABLE grants", "TABLE seats", "SELECT * FROM plans WHERE id = 1")
	if s1.Value(`SELECT name FROM plans WHERE id = 2`) != "gold" {
		t.Error("the target's own write is overwritten")
	}
	if s1.Int(`SELECT count(*) FROM plans WHERE id = 4`) > 0 {
		t.Error("a deleted row has come back")
	}
	wantWholeReferences(s1)
}

// uploader is one tenant's application. Its ledger is the blobs that it has been told are stored, with their metadata.
type uploader struct {
	tenant  int
	shards  []*pgx.Conn
	ledger  map[int]int
	commits atomic.Int64
}

// run uploads, analyses and purges blobs, each with a variant, on whichever shard takes the write.
func (u *uploader) run(ctx context.Context, stop *atomic.Bool) error {
	for n, at := 1, 0; !stop.Load(); {
		id := u.tenant*1_000_000 + n/4*2
		sql, apply := "", func() {}
		switch n % 4 {
		case 0:
			sql = `INSERT INTO blobs VALUES (:id, ':id', 0); INSERT INTO attachments VALUES (:id, 'Post', :tenant, :id)`
			apply = func() { u.ledger[id] = 0 }
		case 1:
			sql = `UPDATE blobs SET metadata = metadata::int + 1 WHERE id BETWEEN :id - 6 AND :id`
			apply = func() {
				for some := id - 6; some <= id; some++ {
					if _, has := u.ledger[some]; has {
						u.ledger[some]++
					}
				}
			}
		case 2:
			sql = `
				INSERT INTO variants SELECT id, id FROM blobs WHERE id = :id; INSERT INTO blobs SELECT id + 1, id + 1, 0 FROM variants WHERE id = :id;
				INSERT INTO attachments SELECT id + 1, 'Variant', id, id + 1 FROM variants WHERE id = :id`
			apply = func() {
				if _, has := u.ledger[id]; has {
					u.ledger[id+1] = 0
				}
			}
		case 3:
			if id -= 4; n%8 == 3 {
				sql = `DELETE FROM attachments WHERE id IN (:id, :id + 1); DELETE FROM variants WHERE id = :id; DELETE FROM blobs WHERE id IN (:id, :id + 1)`
				apply = func() { delete(u.ledger, id); delete(u.ledger, id+1) }
			}
		}
		sql = strings.NewReplacer(":id", fmt.Sprint(id), ":tenant", fmt.Sprint(u.tenant)).Replace(`SELECT bucketshift.enter(':tenant'), pg_sleep(0.005);` + sql)
		switch _, err := u.shards[at].Exec(ctx, sql); {
		case err == nil:
			apply()
			n++
			u.commits.Add(1)
		case strings.HasPrefix(pg.Code(err), "BS"):
			at = (at + 1) % len(u.shards)
		default:
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

func TestOwnedRowsUnderWritesGoRoundThreeShards(t *testing.T) {
	for by, buckets := range map[string][]string{"": {"1", "2"}, "bucket_by = 'range'\n": {"1..3"}} {
		t.Run(buckets[0], func(t *testing.T) {
			t.Parallel()
			names := []string{"s0", "s1", "s2"}
			c := pgtest.New(t, pgtest.Options{Shards: names, BucketColumn: "tenant_id", Config: by + "max_pause = '20s'\n" + storageRules})
			c.ExecAll(storageTables)
			c.DB("s0").Exec(`INSERT INTO posts VALUES (1, 1), (2, 2), (3, 3)`)
			c.Must("init", "--interleave-sequences", "4")
			c.Must("enforce", "on")
			var stop atomic.Bool
			var running errgroup.Group
			defer stop.Store(true)
			uploaders := make([]*uploader, 3)
			for i := range uploaders {
				u := &uploader{tenant: i + 1, ledger: map[int]int{}, shards: []*pgx.Conn{c.DB("s0").Connect(), c.DB("s1").Connect(), c.DB("s2").Connect()}}
				uploaders[i] = u
				running.Go(func() error { return u.run(t.Context(), &stop) })
			}
			// The last two moves are onto old copies, from a shard that those have never met.
			for _, to := range []string{"s1", "s2", "s0", "s1"} {
				for _, u := range uploaders {
					before := u.commits.Load()
					pgtest.Eventually(t, "a tenant to write", func() bool { return u.commits.Load() > before+12 })
				}
				c.Must(slices.Concat([]string{"move", "--to", to}, buckets)...)
			}
			c.Must("cleanup", "--all", "--now")
			stop.Store(true)
			if err := running.Wait(); err != nil {
				t.Fatal(err)
			}
			for shard, owned := range map[string][]*uploader{"s0": uploaders[2:], "s1": uploaders[:2], "s2": nil} {
				var want []string
				for _, u := range owned {
					for id, metadata := range u.ledger {
						want = append(want, fmt.Sprintf("%d|%d|1", id, metadata))
					}
				}
				slices.Sort(want)
				wantRows(t, "the blobs on "+shard,
					c.DB(shard).Query(`SELECT id, metadata, (SELECT count(*) FROM attachments WHERE blob_id = b.id) FROM blobs b ORDER BY id`), want)
				wantWholeReferences(c.DB(shard))
			}
		})
	}
}
