package dump

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const appTables = `
	CREATE TABLE countries (code text PRIMARY KEY, facts json);
	CREATE TABLE users (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE DEFERRABLE, invited_by int REFERENCES users, country text REFERENCES countries);
	CREATE TABLE accounts (bucket int PRIMARY KEY, pinned int NOT NULL, owner int REFERENCES users);
	CREATE TABLE roles (id int PRIMARY KEY, bucket int REFERENCES accounts, parent int REFERENCES roles);
	CREATE TABLE grants (role int NOT NULL REFERENCES roles, what text);
	CREATE TABLE posts (id serial PRIMARY KEY, bucket int NOT NULL REFERENCES accounts, parent int REFERENCES posts, role int REFERENCES roles,
	                    title text, length int GENERATED ALWAYS AS (length(title)) STORED);
	ALTER TABLE accounts ADD FOREIGN KEY (pinned) REFERENCES posts;
	CREATE TABLE tags (post int NOT NULL REFERENCES posts, tag text);
	CREATE TABLE blobs (id int PRIMARY KEY);
	CREATE TABLE variants (id int PRIMARY KEY, blob int NOT NULL REFERENCES blobs);
	CREATE TABLE attachments (id int PRIMARY KEY, kind text NOT NULL, record int NOT NULL, blob int NOT NULL REFERENCES blobs);
	CREATE TABLE events (bucket int, day int, post int REFERENCES posts) PARTITION BY RANGE (day);
	CREATE TABLE events_rest PARTITION OF events DEFAULT;
	CREATE TABLE notes (bucket int, id int PRIMARY KEY, post int);
	CREATE TABLE old_notes (why text, PRIMARY KEY (id)) INHERITS (notes);
	CREATE TABLE audit (bucket int, what text)`

// appRules come after the source's rows, some of which break them.
const appRules = `;
	ALTER TABLE notes ADD CONSTRAINT late FOREIGN KEY (post) REFERENCES posts NOT VALID, ADD CONSTRAINT small CHECK (id < 2) NOT VALID;
	COMMENT ON CONSTRAINT late ON notes IS 'kept';
	CREATE FUNCTION audited() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (0, TG_TABLE_NAME); RETURN NEW; END';
	CREATE TRIGGER audited AFTER INSERT ON posts FOR EACH ROW EXECUTE FUNCTION audited();
	CREATE TRIGGER audited BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION audited();
	CREATE TRIGGER audited AFTER INSERT ON users EXECUTE FUNCTION audited();
	CREATE TRIGGER unused AFTER INSERT ON users EXECUTE FUNCTION audited();
	ALTER TABLE users ENABLE ALWAYS TRIGGER audited, DISABLE TRIGGER unused;
	CREATE RULE swallowed AS ON INSERT TO countries DO INSTEAD NOTHING;
	ALTER TABLE posts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`

const appConfig = `
[tables]
countries = { shared = true }
users = { shared = "referenced" }
roles = { shared = "where_null" }
grants = { follows = "roles" }
tags = { follows = "posts" }
blobs = { owned_by = "attachments" }
variants = { follows = "blobs" }
attachments = { follows = [{ table = "posts", on = { record = "id" }, when = { kind = "Post" } }, { table = "variants", on = { record = "id" }, when = { kind = "Variant" } }] }
`

const appRows = `
	SET session_replication_role = replica;
	INSERT INTO countries VALUES ('de', '{}'), ('fr', '[]'), ('jp', '1');
	INSERT INTO users (name, invited_by, country) VALUES ('ann', 2, 'de'), ('bob', 3, NULL), ('cy', 1, 'fr'), ('di', 1, 'de'), ('ed', NULL, 'jp');
	INSERT INTO accounts VALUES (1, 1, 1), (2, 3, 4), (3, 4, 5);
	INSERT INTO roles VALUES (1, NULL, NULL), (2, NULL, 1), (3, NULL, NULL), (11, 1, 2), (12, 2, 1), (13, 3, 3);
	INSERT INTO grants VALUES (1, 'read'), (1, 'read'), (2, 'write'), (3, 'all'), (11, 'mine'), (12, 'theirs');
	INSERT INTO posts (bucket, parent, role, title) VALUES (1, 2, 11, 'one'), (1, NULL, NULL, 'two'), (2, 3, 12, 'three'), (3, NULL, 13, 'four');
	INSERT INTO tags VALUES (1, 'x'), (1, 'x'), (3, 'y'), (4, 'z');
	INSERT INTO blobs VALUES (1), (2), (3), (4);
	INSERT INTO variants VALUES (1, 1), (2, 4);
	INSERT INTO attachments VALUES (1, 'Post', 1, 1), (2, 'Variant', 1, 2), (3, 'Post', 3, 1), (4, 'Post', 4, 4), (5, 'Variant', 2, 3);
	CREATE TABLE events_early PARTITION OF events FOR VALUES FROM (0) TO (10);
	INSERT INTO events VALUES (1, 1, 1), (1, 20, 2), (2, 1, 3), (3, 20, 4);
	INSERT INTO notes VALUES (1, 5, 999), (2, 6, 3), (3, 7, 4);
	INSERT INTO old_notes VALUES (1, 8, 1, 'old'), (3, 9, 4, 'old');
	INSERT INTO audit VALUES (1, 'made'), (3, 'made')`

const definitionsSQL = `
	SELECT concat(conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
	UNION ALL SELECT concat(tgrelid::regclass, tgname, tgenabled) FROM pg_trigger WHERE NOT tgisinternal
	UNION ALL SELECT concat(tgrelid::regclass, tgfoid::regproc, tgdeferrable) FROM pg_trigger WHERE tgisinternal
	UNION ALL SELECT concat(rulename, ev_enabled) FROM pg_rewrite WHERE ev_type = '3'
	UNION ALL SELECT relname FROM pg_class WHERE relforcerowsecurity ORDER BY 1`

func TestTwoTenantsLoadAsTheOwner(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{Config: appConfig}, appTables, appRows+appRules)
	source, s := c.DB("s0"), newStaging(t, appTables+appRules)
	definitions := s.Value(definitionsSQL)

	if out := s.load(c.Must("dump", "1").Stdout); out != "" {
		t.Errorf("psql has printed %q", out)
	}
	want := map[string]string{
		"countries": "code <> 'jp'", "users": "id <= 3", "roles": "id IN (1, 2, 11)", "grants": "role IN (1, 2, 11)", "tags": "post = 1",
		"blobs": "id <= 2", "variants": "id = 1", "attachments": "id <= 2",
	}
	ofBuckets := func(condition string) {
		for _, table := range []string{"accounts", "posts", "events", "ONLY notes", "old_notes", "audit"} {
			want[table] = condition
		}
		s.wantRows(source, want)
	}
	ofBuckets("bucket = 1")
	s.Want("SELECT nextval('posts_id_seq') > 4 AND nextval('users_id_seq') > 5", "t")

	s.Exec("SELECT setval('posts_id_seq', 9000); UPDATE users SET name = 'changed' WHERE id = 2")
	if out := s.load(c.Must("dump", "2").Stdout); !strings.Contains(out, "other values for 1 of the dump's rows of public.users") {
		t.Errorf("psql has printed %q", out)
	}
	s.Want("UPDATE users SET name = 'bob' WHERE name = 'changed' RETURNING id", "2")
	want["users"], want["roles"], want["grants"], want["tags"], want["attachments"] = "id <= 4", "id IN (1, 2, 11, 12)", "role <> 3", "post <= 3", "id <= 3"
	ofBuckets("bucket <= 2")
	s.Want("SELECT nextval('posts_id_seq')", "9001")
	s.Want(definitionsSQL, definitions)
	c.AssertNoLeftovers()

	source.Exec("UPDATE posts SET parent = 1 WHERE id = 4; UPDATE posts SET role = 12 WHERE id = 1")
	empty := newStaging(t, appTables+appRules)
	for _, bucket := range []string{"1", "3"} { // each now refers to another tenant's row
		if out, err := empty.psql(c.Must("dump", bucket).Stdout); err == nil || !strings.Contains(out, "violates foreign key constraint") {
			t.Errorf("bucket %s: %v, %s", bucket, err, out)
		}
	}
	empty.Want("SELECT count(*), (SELECT is_called FROM posts_id_seq) FROM users", "0|f")

	source.Exec("CREATE TABLE strays AS SELECT 1 AS n")
	if r := c.Run("dump", "1").Expect(refusal.Refused, "public.strays"); r.Stdout != "" {
		t.Errorf("want no script from %s", r)
	}
}

func TestWhateverRowsAndNamesHoldStaysData(t *testing.T) {
	t.Parallel()
	const (
		bucket = "it's\n\\! touch bucket\n:x $do$"
		table  = "\"t\n\\.\n\\! touch table\n:'x' $do$ {tables} \"\" ぁ\\\""
		lookup = "\"l\n\\! touch lookup\n$do$ $do0$ % '\""
		column = "\"c\n\\! touch column\n$do$\""
		tables = `
			CREATE TABLE ` + lookup + ` (` + column + ` serial PRIMARY KEY, differing text, r text);
			CREATE TABLE ` + table + ` (bucket text, id int, ` + column + ` text, kind int REFERENCES ` + lookup + `,
			  f float8, d timestamptz, i interval, a text[], x xml, b bytea, m money, c regclass, PRIMARY KEY (bucket, id));
			CREATE TABLE lines (bucket text)`
	)
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}, Config: `[tables."l\n\\! touch lookup\n$do$ $do0$ % '"]` + "\nshared = true"})
	source := c.DB("s0")
	source.Exec(tables + "; INSERT INTO " + lookup + ` VALUES (DEFAULT, E'\n\\.\n\\! touch shared', '');
		INSERT INTO lines VALUES ('\.'), ($v$` + bucket + `$v$);
		INSERT INTO ` + table + ` SELECT $v$` + bucket + `$v$, n, v, 1, 0.1::float8 + 0.2, '2020-02-03 04:05:06.789+01', '-1 day 2 hours', '{NULL,"NULL"}', 'a<b/>', '\x5c2e0a', 1.5, 'lines'
		  FROM unnest(ARRAY['\.', E'\n\\.\n\\! touch value\n', E'\r\n\\.\r\n', 'ぁ\', E'ぁ\n\\.', ':x', '\N', NULL, '', E'\t', '''; COMMIT; --']) WITH ORDINALITY u(v, n)`)
	c.Init()
	source.Exec("ALTER ROLE CURRENT_USER SET extra_float_digits = -3")
	script := c.Must("dump", bucket).Stdout
	source.Exec("ALTER ROLE CURRENT_USER RESET extra_float_digits")
	s := newStaging(t, tables)
	s.load(script)
	s.load(c.Must("dump", `\.`).Stdout)
	s.wantRows(source, map[string]string{table: "true", lookup: "true", "lines": "true"})

	s.Exec("DROP TABLE " + table)
	if out, err := s.psql(script); err == nil || strings.Count(out, "ERROR") != 1 {
		t.Errorf("want psql to stop at the COPY that fails: %v, %s", err, out)
	}
}

func TestAPartOfADumpLoadsNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{}, plainTables, plainRows)
	script, s := c.Must("dump", "1").Stdout, newStaging(t, plainTables)
	for _, end := range []string{"\t1\t50\n", `COPY "public"."b"`, "-- Checks the foreign keys"} {
		part, _, found := strings.Cut(script, end)
		if out, err := s.psql(part); err == nil || !found {
			t.Errorf("cut before %q: psql has succeeded: %s", end, out)
		}
	}
	part, _, _ := strings.Cut(script, `COPY "public"."b"`)
	if out, _ := s.psql(part + "COMMIT;"); !strings.Contains(out, "the_dump_was_cut_short") {
		t.Errorf("want a COMMIT to fail: %s", out)
	}
	s.Want("SELECT count(*) FROM a", "0")
	if out, err := s.psql(script, "--single-transaction"); err != nil {
		t.Fatal(err, out)
	}
	s.wantRows(c.DB("s0"), map[string]string{"a": "bucket = 1", "b": "bucket = 1"})
}

func TestHomeRowsComeWithTheHomesSequence(t *testing.T) {
	t.Parallel()
	const tables = `CREATE TABLE users (id serial PRIMARY KEY); CREATE TABLE a (bucket int, id int, author int REFERENCES users, PRIMARY KEY (bucket, id))`
	c := newCluster(t, pgtest.Options{Shards: twoShards.Shards, Config: "[tables.users]\nhome = \"s0\""}, tables,
		"INSERT INTO users SELECT FROM generate_series(1, 25000); INSERT INTO a SELECT 1, n, n FROM generate_series(2, 24000) n")
	c.Move("1", "s1")
	s := newStaging(t, tables)
	s.load(c.Must("dump", "1").Stdout)
	s.wantRows(c.DB("s0"), map[string]string{"a": "true", "users": "id BETWEEN 2 AND 24000"})
	s.Want("SELECT nextval('users_id_seq') > 25000", "t")
}

func TestADumpLoadsIntoAShard(t *testing.T) {
	t.Parallel()
	const tables = "CREATE TABLE a (bucket int, id bigserial PRIMARY KEY)"
	c := newCluster(t, twoShards, tables, "INSERT INTO a SELECT 1 FROM generate_series(1, 100)")
	s, script := staging{c.DB("s1"), t}, c.Must("dump", "1").Stdout
	remainder := s.Value("SELECT nextval('a_id_seq') % 16")
	c.ExecAll("CREATE ROLE loader; ALTER TABLE a OWNER TO loader")
	refused := func(on staging, cause string) {
		t.Helper()
		if out, err := on.psql(script); err == nil || !strings.Contains(out, cause) {
			t.Errorf("want the load refused with %s; got %v: %s", cause, err, out)
		}
		on.Want("SELECT count(*) FROM a", "0")
	}
	c.Must("enforce", "on")
	refused(s, "UNKNOWN_BUCKET")
	c.Must("enforce", "off")
	s.load(script)
	s.wantRows(c.DB("s0"), map[string]string{"a": "true"})
	s.Want("SELECT n > 100, n % 16 FROM nextval('a_id_seq') n", "t|"+remainder)

	s.Exec("DELETE FROM a")
	c.Move("1", "s1")
	c.Must("cleanup", "1", "--now")
	left := staging{c.DB("s0"), t}
	refused(left, "MOVED")
	c.Must("enforce", "on")
	s.Exec("DELETE FROM a")
	s.load(script) // into its owner
	s.Want("SELECT count(*) FROM a", "100")

	// A copy of a shard's definitions has the triggers, and is no shard.
	left.Exec("TRUNCATE bucketshift.shard, bucketshift.guard")
	left.load(script)
	left.Want("SELECT count(*) FROM a", "100")
}

func TestEveryKindOfBucket(t *testing.T) {
	t.Parallel()
	const wholeTables = `
		CREATE SCHEMA t1; CREATE SCHEMA t2;
		CREATE TABLE t1.a (id serial PRIMARY KEY); CREATE TABLE t2.a (id serial PRIMARY KEY); CREATE SEQUENCE t1.numbers;
		CREATE TABLE t1.schema_migrations (version text PRIMARY KEY); INSERT INTO t1.schema_migrations VALUES ('1')`
	for _, kind := range []struct{ by, config string }{
		{"range", ""}, {"hash", ""}, {"schema", ""}, {"tables", "[buckets]\nt1 = [\"t1.*\"]\nt2 = [\"t2.*\"]"},
	} {
		t.Run(kind.by, func(t *testing.T) {
			t.Parallel()
			var c *pgtest.Cluster
			var s staging
			if kind.by == "schema" || kind.by == "tables" {
				c = newCluster(t, pgtest.Options{BucketBy: kind.by, Config: kind.config}, wholeTables,
					"INSERT INTO t1.a SELECT FROM generate_series(1, 5000); INSERT INTO t2.a VALUES (1); SELECT setval('t1.numbers', 77); ANALYZE")
				s = newStaging(t, wholeTables)
			} else {
				c, s = newCluster(t, pgtest.Options{Config: "bucket_by = \"" + kind.by + "\""}, plainTables, plainRows), newStaging(t, plainTables)
				c.Must("split", rank(c).Buckets[0].Bucket)
			}
			ranking := rank(c)
			if len(ranking.Buckets) < 2 {
				t.Fatalf("top lists %+v", ranking)
			}
			first := ranking.Buckets[0]
			s.load(c.Must("dump", "--", first.Bucket).Stdout)
			if kind.by == "schema" || kind.by == "tables" {
				s.wantRows(c.DB("s0"), map[string]string{"t1.a": "true", "t1.schema_migrations": "true"})
				s.Want("SELECT count(*), nextval('t1.a_id_seq') FROM t2.a", "0|5001")
				if kind.by == "schema" {
					s.Want("SELECT nextval('t1.numbers')", "78")
				}
				return
			}
			condition := "bucketshift.bucket_of(bucket::text) = '" + first.Bucket + "'"
			s.wantRows(c.DB("s0"), map[string]string{"a": condition, "b": condition})
			if rows := 2 * s.Int("SELECT count(*) FROM a"); first.Rows != rows || rows == 1200 {
				t.Errorf("top counts %d rows, and the dump has %d of 1200", first.Rows, rows)
			}
		})
	}
}

// A scan of the followers for each user in the chain would outlast the test's patience.
func TestALongChainOfSharedRowsWithFollowers(t *testing.T) {
	t.Parallel()
	const tables = `
		CREATE TABLE users (id int PRIMARY KEY, boss int REFERENCES users);
		CREATE TABLE settings (owner int NOT NULL REFERENCES users);
		CREATE TABLE a (bucket int PRIMARY KEY, author int REFERENCES users)`
	c := newCluster(t, pgtest.Options{Config: "[tables]\nusers = { shared = \"referenced\" }\nsettings = { follows = \"users\" }"}, tables, `
		SET session_replication_role = replica;
		INSERT INTO users SELECT n, nullif(n - 1, 0) FROM generate_series(1, 100000) n; INSERT INTO settings SELECT id FROM users; INSERT INTO a VALUES (1, 20000); ANALYZE`)
	s := newStaging(t, tables)
	s.load(c.Must("dump", "1").Stdout)
	s.wantRows(c.DB("s0"), map[string]string{"users": "id <= 20000", "settings": "owner <= 20000"})
}
