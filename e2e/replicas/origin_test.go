package replicas

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const noOrigins = "SELECT NOT EXISTS (SELECT FROM pg_replication_origin WHERE roname LIKE 'bucketshift%')"

// originLimit names the setting.
func originLimit(db *pgtest.DB) string {
	return db.Value("SELECT min(name) FROM pg_settings WHERE name IN ('max_active_replication_origins', 'max_replication_slots')")
}

// seen counts the changes to items that a shard's consumer has yet to read: all of them, and those that it cannot skip.
func seen(db *pgtest.DB) (all, local int64) {
	const count = "SELECT count(*) FROM pg_logical_slot_peek_changes('audit', NULL, NULL, 'only-local', $1) WHERE data LIKE 'table public.items:%'"
	all, local = db.Int(count, "off"), db.Int(count, "on")
	return all, local
}

func TestCopiesAndDeletesAreWrittenAsTheConfigurationSays(t *testing.T) {
	t.Parallel()
	c := pgtest.ShardsWith(t, pgtest.Options{Shards: shards, Config: settings + "copy_workers = 16"})
	s0, s1 := c.DB("s0"), c.DB("s1")
	for _, db := range []*pgtest.DB{s0, s1} {
		db.Restart(localpg.Settings{originLimit(db): "6"})
	}
	c.ExecAll(`
		CREATE ROLE mover LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO mover; GRANT SET ON PARAMETER session_replication_role TO mover;
		GRANT ALL ON SCHEMA bucketshift TO mover; GRANT ALL ON ALL TABLES IN SCHEMA bucketshift TO mover;
		GRANT ALL ON ALL SEQUENCES IN SCHEMA bucketshift TO mover; GRANT ALL ON ALL FUNCTIONS IN SCHEMA bucketshift TO mover;
		ALTER TABLE items OWNER TO mover; ALTER TABLE request_log OWNER TO mover`)
	c.ExecAll("SELECT pg_create_logical_replication_slot('audit', 'test_decoding')")
	c.ConnectAs("mover")
	want := func(db *pgtest.DB, after string, all, local int64) {
		t.Helper()
		if gotAll, gotLocal := seen(db); gotAll != all || gotLocal != local {
			t.Fatalf("after %s the consumer sees %d changes and cannot skip %d; want %d and %d", after, gotAll, gotLocal, all, local)
		}
		// Each commit of rows has a time of its own.
		db.Want(`SELECT count(at) > 1 AND count(at) = count(DISTINCT at) FROM (
			SELECT max(substring(data, '^COMMIT .*\(at (.*)\)')) AS at FROM pg_logical_slot_get_changes('audit', NULL, NULL, 'include-timestamp', 'on')
			 GROUP BY xid::text HAVING bool_or(data LIKE 'table public.%')) commits`, "t")
	}
	const rows, unmarked, unlisted = pgtest.SeedRows, "cannot give its writes a replication origin", "the configuration does not say whether it should see"
	sees := func(what string) { c.Configure(settings + "copy_workers = 16\n[slots.audit]\nsees = '" + what + "'") }

	c.Run("move", "7", "--to", "s1").Expect(refusal.Refused, "slot audit", unlisted)
	sees("everything")
	c.Move("7", "s1")
	want(s1, "a move for a mirror", rows, rows)
	c.Configure(settings)
	c.Run("cleanup", "7", "--now").Expect(refusal.Refused, unlisted)
	c.Run("rollback", "7").Expect(refusal.Refused, unlisted)
	sees("marked")
	c.Run("cleanup", "7", "--now").Expect(refusal.Refused, unmarked, "the role may not")
	c.Run("move", bucket, "--to", "s1").Expect(refusal.Refused, unmarked, "the role may not")
	sees("everything")
	c.Must("cleanup", "7", "--now")
	want(s0, "a cleanup for a mirror", rows, rows)

	sees("marked")
	c.ExecAll(c.Remedy("s1", "the role may not use replication origins"))
	c.Remedy("s1", "6 are free")
	move := c.Hold(bucket, "s1")
	want(s1, "a copy", rows, 0)
	move.Kill() // which leaves its origins behind
	s1.Await("its backends to end", "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = 'mover')")
	c.Must("cancel", bucket)
	want(s1, "a cancel", rows, 0)
	s1.Await("the origins to go", noOrigins)
	c.Move(bucket, "s1")
	c.Must("cleanup", bucket, "--now")
	want(s0, "a cleanup", rows, 0)
	s0.Await("the origins to go", noOrigins)

	s0.Exec("SELECT pg_replication_origin_create('other' || n) FROM generate_series(1, 6) n")
	s0.Exec("SELECT pg_replication_origin_advance(roname, '0/1') FROM pg_replication_origin")
	c.Remedy("s0", "0 replication origins are free")
	c.Run("move", bucket, "--to", "s0").Expect(refusal.Refused, unmarked, "0 replication origins are free")
	s0.Want(noOrigins, "t")

	s1.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	c.Remedy("s1", unmarked+" for the readers of audit: publication everything includes")
}

func TestASlotThatAppearsInMidMoveStopsTheCutoverAndEveryDelete(t *testing.T) {
	t.Parallel()
	c := pgtest.ShardsWith(t, pgtest.Options{Shards: shards, Config: settings + `keep_source = "1ms"`})
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.Move("7", "s1")
	c.Hold(bucket, "s1")
	c.ExecAll("SELECT pg_create_logical_replication_slot('audit', 'pgoutput')")
	const unlisted = "the configuration does not say whether it should see"
	c.Run("cutover", bucket).Expect(refusal.Refused, unlisted, "[slots.audit]")
	c.Must("cancel", bucket)
	if got := c.Remedy("s1", "logical messages"); !strings.Contains(got, "message.prefix.exclude.list=bucketshift") {
		t.Errorf("the advice for Debezium is %q", got)
	}
	serve := c.Start([]string{"serve", "--listen", "127.0.0.1:0"})
	pgtest.Eventually(t, "serve to keep the old copy", func() bool { return strings.Contains(serve.Stderr(), unlisted) })
	for db, kept := range map[*pgtest.DB]string{s0: "7", s1: bucket} {
		db.Want("SELECT count(*) FROM items WHERE bucket = "+kept, fmt.Sprint(pgtest.SeedRows))
	}

	c.Configure(settings + "keep_source = '1ms'\n[slots.audit]\nsees = 'everything'")
	c.AwaitPhase("7", "done")
	c.Must("cleanup", bucket, "--now")
	s1.Want("SELECT count(*) FROM items WHERE bucket = 42", "0")
}
