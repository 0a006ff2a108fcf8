package whole

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestASchemaArrivesWholeGoesBackAndIsCleanedUp(t *testing.T) {
	t.Parallel()
	const tenant = `Tenant "B".x`
	c := tenants(t, "", tenant, "neighbour")
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(shop) // frameworks keep empty tables of the same names in public
	c.Must("init", "--copy-schema")
	s1.Want("SELECT count(*), to_regclass('public.orders') IS NOT NULL FROM pg_namespace WHERE nspname = 'neighbour'", "0|t")
	c.Must("check")
	c.Must("check", tenant, "--to", "s1")
	w, neighbour := startWriter(t, c, tenant), startWriter(t, c, "neighbour")

	c.Move(tenant, "s1")
	w.await()
	wantAlike(t, c, schemaFlag(tenant))
	s1.Want(in(tenant)+"SELECT nextval('invoice_numbers'), (TABLE first_customer), (SELECT count(*) FROM events)", "778|1|99")
	for _, write := range []string{"UPDATE customers SET orders = 0 WHERE false", "TRUNCATE history", "DELETE FROM events_old"} {
		s0.WantCode(in(tenant)+write, "BS002")
	}
	s1.Exec(in(tenant) + "SELECT setval('invoice_numbers', 3)") // it has gone round
	c.Must("rollback", tenant)
	w.await()
	s0.Want(in(tenant)+"SELECT nextval('invoice_numbers')", "4")

	c.Move(tenant, "s1")
	const read = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables WHERE schemaname LIKE 'Tenant%'"
	s0.AwaitDisconnected()
	before := s0.Value(read)
	c.Must("cleanup", tenant, "--now")
	s0.AwaitDisconnected()
	s0.Want(read, before)
	s0.Want("SELECT sum(pg_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname LIKE 'Tenant%'", "0")
	s0.WantCode(in(tenant)+"INSERT INTO history DEFAULT VALUES", "BS002")
	c.Must("enforce", "off")
	s0.WantCode(in(tenant)+"INSERT INTO history DEFAULT VALUES", "BS002")
	c.Must("enforce", "on")

	c.Move(tenant, "s0")
	w.judge(s0)
	neighbour.judge(s0)
	wantAlike(t, c, schemaFlag(tenant))
	s0.Want("SELECT count(*) FROM public.history", "0")
	c.Must("cleanup", tenant, "--now")
	c.Must("uninstall")
	c.AssertNoLeftovers()
}

func TestAMigrationIsFollowedWhileOtherTenantsComeAndGo(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a", "b")
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.Must("init")
	w := startWriter(t, c, "a")
	c.Hold("a", "s1")
	copied := s1.Value("SELECT min(xmin::text) FROM a.events")

	signUp(s0, "c")
	s0.Exec("ALTER TABLE b.orders ADD extra int; DROP SCHEMA b CASCADE")
	s0.Exec(in("a") + `
		ALTER TYPE status ADD VALUE 'void';
		CREATE TABLE tags (name text);
		INSERT INTO tags VALUES ('twice'), ('twice');
		CREATE TABLE events_new PARTITION OF events FOR VALUES FROM (100) TO (200);
		INSERT INTO events VALUES (1, 150);
		CREATE OR REPLACE VIEW unpaid AS SELECT id, note FROM orders WHERE state = 'new'`)
	s0.Exec("ALTER TABLE a.customers RENAME email TO address")
	s0.Exec("CREATE INDEX ON a.history (at)")
	c.Must("cutover", "a")
	wantAlike(t, c, schemaFlag("a"))
	s1.Want("SELECT (SELECT count(*) FROM a.tags), (SELECT count(address) FROM a.customers), count(*) FROM a.events", "2|50|100")
	s1.Want("SELECT min(xmin::text) FROM a.events_old", copied)

	// The old copy follows too, on the way back.
	s1.Exec("ALTER TABLE a.customers ADD vip boolean NOT NULL DEFAULT true; DROP TABLE a.tags, a.events_old")
	c.Must("rollback", "a")
	w.judge(s0)
	wantAlike(t, c, schemaFlag("a"))

	// The tenant that signed up is known to no command yet.
	c.Move("c", "s1")
	s1.Want("SELECT count(*) FROM c.customers", "50")
}

func TestAMoveOfASchemaResumesAfterAKillAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a")
	c.Must("init")
	w := startWriter(t, c, "a")
	killAt := func(step hook.Step) { c.StartAt(step, "move", "a", "--to", "s1").Kill() }
	killAt(hook.Defined)
	c.Must("cancel", "a")
	killAt(hook.ChunkCopied)
	c.DB("s1").Want("SELECT count(*) FROM pg_index WHERE indrelid = 'a.orders'::regclass", "1")
	c.Must("cancel", "a")
	c.DB("s1").Want("SELECT sum(pg_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = 'a'", "0")
	killAt(hook.IndexBuilt)
	killAt(hook.Committed)
	c.Move("a", "s1")
	w.judge(c.DB("s1"))
	wantAlike(t, c, schemaFlag("a"))
	c.StartAt(hook.BatchDeleted, "cleanup", "a", "--now").Kill()
	c.Must("cleanup", "a", "--now")
	c.AssertNoLeftovers()
}

func TestAnOldCopyThatWasWrittenPastItsTriggersIsKept(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a", "b")
	s0 := c.DB("s0")
	c.Must("init")
	c.Must("move", "a", "b", "--to", "s1")
	s0.Exec(`
		ALTER TABLE a.history DISABLE TRIGGER zz_bucketshift_guard;
		INSERT INTO a.history VALUES (1);
		ALTER TABLE a.history ENABLE ALWAYS TRIGGER zz_bucketshift_guard`)
	c.DB("s1").Exec("ALTER TABLE a.history ADD extra int") // so that a move back would drop the table
	c.Run("rollback", "a").Expect(refusal.Refused, "may hold a write")
	c.Run("cleanup", "a", "b", "--now").Expect(refusal.Refused, "a.history")
	s0.Want("SELECT (SELECT count(*) FROM a.history), (SELECT count(*) FROM a.customers), count(*) FROM b.customers", "1|50|0")
	c.Must("cleanup", "a", "--now", "--force")
	s0.Want("SELECT count(*) FROM a.history", "0")
}

func TestWithoutEnforceNoTableWithRowsIsDropped(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a")
	c.Must("init")
	c.Must("enforce", "off")
	c.Hold("a", "s1").Kill()
	c.DB("s0").Exec("ALTER TABLE a.customers ADD vip boolean")
	c.Run("move", "a", "--to", "s1").Expect(refusal.Refused, `"a"."customers"`, "bucketshift enforce on")
	c.DB("s1").Exec("ALTER TABLE a.customers ADD vip boolean")
	c.Move("a", "s1")
	c.DB("s0").Exec("INSERT INTO a.history VALUES (1)")
	c.Run("cleanup", "a", "--now").Expect(refusal.Refused, "a.history")
	c.DB("s0").WantCode("INSERT INTO a.history VALUES (2)", "BS002")
}

func TestAGroupOfSchemasRefersToHomeAndSharedTables(t *testing.T) {
	t.Parallel()
	c := tenants(t, "[tables.users]\nhome = 's0'\n[tables.plans]\nshared = true\n", "a", "b", "c")
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
		CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO plans VALUES (7);
		CREATE SEQUENCE ticket_ids;
		ALTER TABLE a.customers ADD login int DEFAULT 1 REFERENCES users, ADD ticket bigint UNIQUE DEFAULT nextval('ticket_ids');
		ALTER TABLE b.customers ADD plan int DEFAULT 7 REFERENCES plans`)
	c.Must("init", "--copy-schema")
	writers := []*writer{startWriter(t, c, "a"), startWriter(t, c, "b"), startWriter(t, c, "c")}
	c.Must("move", "a", "b", "c", "--to", "s1")
	c.Must("rollback", "c")
	writers[0].judge(s1)
	writers[1].judge(s1)
	writers[2].judge(s0)
	s1.Want("SELECT (TABLE plans), (SELECT count(*) FROM users), nextval('ticket_ids') > 50", "7|2|t")
	c.Must("cleanup", "a", "b", "c", "--now")
	s0.Want("SELECT (TABLE plans), (SELECT count(*) FROM users), count(*) FROM a.customers", "7|2|0")
}

func TestBadSchemasAreRefusedByNameAndNothingChanges(t *testing.T) {
	t.Parallel()
	c := tenants(t, "schemas = ['tenant_*']\n", "a")
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.Run("init").Expect(refusal.Usage, `"tenant_*"`, "matches no schema")
	s0.Want("SELECT to_regnamespace('bucketshift') IS NULL", "t")
	c.Configure("")
	s1.Exec("CREATE SCHEMA a; CREATE TABLE a.customers (id int PRIMARY KEY); INSERT INTO a.customers VALUES (1)")
	c.Run("init").Expect(refusal.Refused, "on two shards")
	s1.Exec("DROP SCHEMA a CASCADE")
	s0.Exec("CREATE SCHEMA b; CREATE TABLE b.things (id int PRIMARY KEY)")
	c.Must("init")

	for _, bad := range []struct {
		on         *pgtest.DB
		make, undo string
		names      []string
	}{
		{s1, "CREATE SCHEMA a; CREATE TABLE a.mine AS SELECT 1 AS n", "DROP SCHEMA a CASCADE", []string{"a.mine"}},
		{s0, "CREATE EXTENSION citext; CREATE TABLE a.names (name citext)", "DROP TABLE a.names; DROP EXTENSION citext", []string{"citext", "CREATE EXTENSION"}},
		{s0, "ALTER TABLE a.history ADD thing int REFERENCES b.things", "ALTER TABLE a.history DROP thing", []string{"b.things"}},
		{s0, "ALTER TABLE b.things ADD customer int REFERENCES a.customers", "ALTER TABLE b.things DROP customer", []string{"b.things"}},
		{s0, "CREATE RULE twice AS ON INSERT TO a.history DO ALSO NOTIFY x; ALTER TABLE a.history ENABLE ALWAYS RULE twice", "DROP RULE twice ON a.history", []string{"twice", "would fire"}},
		{s0, "CREATE UNLOGGED TABLE a.cache (id int PRIMARY KEY)", "DROP TABLE a.cache", []string{"a.cache", "unlogged"}},
		{s0, "CREATE TABLE a.files (id int PRIMARY KEY, contents oid)", "DROP TABLE a.files", []string{"a.files", "large objects"}},
	} {
		bad.on.Exec(bad.make)
		before := s1.Value("SELECT count(*) FROM pg_class")
		c.Run("check", "a", "--to", "s1").Expect(refusal.Refused, bad.names...)
		c.Run("move", "a", "--to", "s1").Expect(refusal.Refused, bad.names...)
		s1.Want("SELECT count(*) FROM pg_class", before)
		s0.Want("SELECT relreplident FROM pg_class WHERE oid = 'a.history'::regclass", "d")
		c.AssertNoLeftovers()
		bad.on.Exec(bad.undo)
	}
	c.Move("a", "s1")
}

func TestNoTriggerIsMadeThatWouldFireForAMovesOwnWrites(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a")
	c.Must("init")
	held := c.Hold("a", "s1")
	c.DB("s0").Exec(`
		CREATE FUNCTION a.noted() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY noted; RETURN NULL; END';
		CREATE TRIGGER noted AFTER INSERT ON a.history FOR EACH ROW EXECUTE FUNCTION a.noted();
		ALTER TABLE a.history ENABLE ALWAYS TRIGGER noted`)
	const remedy = "ALTER TABLE ONLY a.history ENABLE TRIGGER noted;"
	cutover := c.Start([]string{"cutover", "a"})
	c.AwaitWaitingFor("a", "would fire", remedy)
	c.DB("s1").Want("SELECT count(*) FROM pg_trigger WHERE tgname = 'noted'", "0")
	c.DB("s0").Exec(remedy)
	cutover.Wait().Expect(refusal.Done)
	held.Wait().Expect(refusal.Done)
	wantAlike(t, c, schemaFlag("a"))
}

func TestATableThatIsIgnoredAfterInitIsNeverDroppedWithItsRows(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a")
	c.DB("s0").Exec("INSERT INTO a.history VALUES (1)")
	c.Must("init")
	c.Configure("max_pause = '20s'\n[tables.\"a.history\"]\nignore = true\n")
	c.Move("a", "s1")
	const migration = "ALTER TABLE a.history ADD extra int"
	c.DB("s1").Exec(migration)
	c.Run("rollback", "a").Expect(refusal.Refused, "history", "run the same migration on s0")
	c.DB("s0").Exec(migration)
	c.Must("rollback", "a")
	c.DB("s0").Want("SELECT count(*) FROM a.history", "1")
}
