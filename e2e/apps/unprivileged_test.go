//go:build apps

package apps

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

// The privileges of mover are those in docs/guides/setup.md. Its default privileges are as careless as they can be.
const roles = `
	CREATE ROLE owner; CREATE ROLE app LOGIN; CREATE ROLE mover LOGIN REPLICATION;
	GRANT CREATE ON SCHEMA public TO owner;
	GRANT owner, pg_read_all_stats TO mover;
	GRANT CREATE, TEMPORARY ON DATABASE app TO mover;
	GRANT SET ON PARAMETER session_replication_role TO mover;
	ALTER DEFAULT PRIVILEGES FOR ROLE mover GRANT ALL ON SCHEMAS TO app;
	ALTER DEFAULT PRIVILEGES FOR ROLE mover GRANT ALL ON TABLES TO app;
	ALTER DEFAULT PRIVILEGES FOR ROLE mover GRANT ALL ON FUNCTIONS TO app`

func TestLifeCycleWithoutSuperuserBehindPgBouncer(t *testing.T) {
	t.Parallel()
	const config = patientPause + "default_shard = \"s0\"\n[tables.tags]\nfollows = \"items\"\n"
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: config})
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(roles)
	s0.Exec(`SET ROLE owner;` + workload.Schema + `
		CREATE TABLE tags (id bigserial PRIMARY KEY, item_id bigint NOT NULL REFERENCES items ON DELETE CASCADE);
		CREATE INDEX ON tags (item_id);
		CREATE FUNCTION tag() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
		  AS 'BEGIN INSERT INTO public.tags (item_id) VALUES (NEW.item_id); RETURN NULL; END';
		CREATE TRIGGER tag AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION tag();
		GRANT SELECT, INSERT, UPDATE, DELETE ON items, request_log TO app`)
	c.Seed("s0", "42", 200)
	c.Seed("s0", "7", 200)
	c.ConnectAs("mover")
	c.Must("init", "--copy-schema", "--interleave-sequences", "8")
	c.Must("enforce", "on")
	check(c).about("the role").none(t)

	c.SetURL("s1", c.PgBouncer("mover", 20, "s1")["s1"])
	check(c, toS1...).one(t, "error", "s1", "connection pooler")
	c.SetURL("s1", as(s1, "mover"))

	urls := c.PgBouncer("app", 20, "s0", "s1")
	for name := range urls {
		urls[name] += "&default_query_exec_mode=exec" // PgBouncer before 1.21 carries no prepared statements
	}
	pooled := func(o *workload.Options) {
		o.Client = client.Config{Shards: urls, Catalog: urls["s0"], DisableListen: true, RetryFor: pgtest.Patience}
	}
	moving, staying := c.StartWriters("42", pooled), c.StartWriters("7", pooled)

	move := c.StartMove("42", "s1", pgtest.HoldAt(hook.Copied, hook.Proven))
	move.Await(hook.Copied)
	moving.AwaitCommits(10)
	attempts := map[string][]string{"s0": forbidden(s0), "s1": forbidden(s1)}
	for shard, statements := range attempts {
		for _, sql := range statements {
			if _, err := runAs(t, urls[shard], sql); pg.Code(err) != pg.InsufficientPrivilege {
				t.Errorf("on %s, the application's %s gives %v", shard, sql, err)
			}
		}
	}
	move.Release(hook.Copied)
	move.Await(hook.Proven) // the source holds the token now, uncommitted
	var seen string
	for _, url := range urls {
		text, err := runAs(t, url, `SELECT query FROM pg_stat_activity; TABLE bucketshift.route`)
		must(t, err)
		seen += text
	}
	for _, call := range []string{"enter('42')", "enter_read('42')", "take_over('42', NULL)", "take_over('42', '')"} {
		_, err := runAs(t, urls["s1"], "SELECT bucketshift."+call)
		if got := pgtest.WantRedirect(t, err, "BS004"); got != (pgtest.Redirect{Bucket: "42", Shard: "s0", Epoch: 1}) {
			t.Errorf("%s says %+v", call, got)
		}
	}
	move.Release(hook.Proven)
	move.Wait().Expect(refusal.Done)
	_, err := runAs(t, urls["s0"], `DELETE FROM items WHERE bucket = 42`)
	if got := pgtest.WantRedirect(t, err, "BS002"); got.Token == "" || strings.Contains(seen, got.Token) {
		t.Errorf("after the commit point the source says %+v, and before it the application saw:\n%s", got, seen)
	}
	moving.AwaitCommits(10)

	c.Must("rollback", "42")
	moving.AwaitCommits(10)
	held := c.Hold("42", "s1")
	c.Must("cancel", "42")
	held.Wait().Expect(refusal.Refused)
	held = c.Hold("42", "s1")
	c.Must("verify", "42")
	c.Must("freeze", "42")
	c.Must("cutover", "42")
	held.Wait().Expect(refusal.Done)
	c.Must("unfreeze", "42")
	moving.AwaitCommits(10)
	c.Must("cleanup", "42", "--now")
	c.Must("assign", "5", "s1")

	c.AssertHolds("s1", "42", moving.Stop())
	c.AssertHolds("s0", "7", staying.Stop())
	s0.Want(`SELECT count(*) FROM items WHERE bucket = 42`, "0")
	for _, db := range []*pgtest.DB{s0, s1} { // every item has its one tag
		db.Want(`SELECT item_id FROM tags ORDER BY 1`, db.Value(`SELECT item_id FROM items ORDER BY 1`))
	}
	c.Must("uninstall")
	c.AssertNoLeftovers()
	s1.Want(`SELECT to_regnamespace('bucketshift')`, "")
}

// forbidden lists every way to change what bucketshift keeps.
func forbidden(db *pgtest.DB) []string {
	statements := []string{
		`UPDATE bucketshift.guard SET state = 'ACTIVE'`,
		`SELECT bucketshift.fence(1, 1, '{42}', 's1', 'x', 100)`,
		`SELECT bucketshift.stop_writers('{7}', 100)`,
		`CREATE TABLE bucketshift.mine ()`,
		`SET session_replication_role = replica`,
		`ALTER TABLE items DISABLE TRIGGER zz_bucketshift_guard`,
		`CREATE TEMP TABLE mine (item_id bigint); CREATE TRIGGER t BEFORE INSERT ON mine FOR EACH ROW EXECUTE FUNCTION ` +
			db.Value(`SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgrelid = 'tags'::regclass AND NOT tgisinternal`),
	}
	for _, table := range db.Query(`SELECT oid::regclass FROM pg_class WHERE relnamespace = 'bucketshift'::regnamespace AND relkind = 'r'`) {
		statements = append(statements, "DELETE FROM "+table, "INSERT INTO "+table+" DEFAULT VALUES", "TRUNCATE "+table)
	}
	return statements
}
