package apps

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestOneCheckGivesEveryRuleThatTheMoveNeeds(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		CREATE TABLE shops (id integer PRIMARY KEY);
		CREATE TABLE countries (code text PRIMARY KEY);
		CREATE TABLE users (id integer PRIMARY KEY, country text REFERENCES countries);
		CREATE TABLE currencies (code text PRIMARY KEY);
		INSERT INTO shops VALUES (42), (7); INSERT INTO countries VALUES ('CH'); INSERT INTO users VALUES (1, 'CH'); INSERT INTO currencies VALUES ('EUR');
		ALTER TABLE orders ADD FOREIGN KEY (bucket) REFERENCES shops, ADD user_id integer DEFAULT 1 REFERENCES users;
		ALTER TABLE marks ADD user_id integer DEFAULT 1 REFERENCES users, ADD currency text DEFAULT 'EUR' REFERENCES currencies`)
	c.Init("--copy-schema")
	s1.Exec(`INSERT INTO currencies VALUES ('EUR')`)

	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "public.shops", "public.users", "public.countries")
	if moves := c.Status().Moves; len(moves) > 0 {
		t.Errorf("the move has begun: %+v", moves)
	}
	errors := check(c, toS1...).at("error")
	if len(errors) != 2 {
		t.Fatalf("want one error for the four tables, and one for the way back:\n%s", errors)
	}
	c.Configure(patientPause + shopRules + "[tables.shops]\nshared = true\n[tables.events]\nshared = true")
	if remedy := check(c, toS1...).one(t, "warning", "s0", "rows belong to buckets").Remedy; !strings.Contains(remedy, `bucket_column = "id"`) ||
		!strings.Contains(remedy, `remove the rule under [tables."public.events"]`) {
		t.Errorf("the remedy is:\n%s", remedy)
	}

	c.Configure(patientPause + shopRules + errors[0].Remedy)
	check(c, toS1...).at("error").none(t)
	c.Move("42", "s1")
	s1.Want(`SELECT (SELECT string_agg(id::text, ',') FROM shops), (TABLE countries), count(*) FROM marks`, "42|CH|20")
	c.Must("rollback", "42")
	c.Must("cleanup", "42", "--now")
	s1.Want(`SELECT count(*) FROM shops`, "0")
}

func TestCheckReadsTheRows(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.Configure(patientPause + shopRules + "[tables.users]\nshared = true")
	c.ExecAll(`
		CREATE DOMAIN amount AS integer;
		CREATE TABLE users (id integer PRIMARY KEY, email text UNIQUE, name text, age integer);
		CREATE TABLE slugs (bucket integer, id integer, slug text, gone boolean, price amount, PRIMARY KEY (bucket, id));
		CREATE UNIQUE INDEX slug_in_use ON slugs (lower(slug)) WHERE NOT gone;
		CREATE TABLE rooms (bucket integer PRIMARY KEY, span int4range, EXCLUDE USING gist (span WITH &&));
		ALTER TABLE orders ADD user_id integer REFERENCES users, ADD previous bigint REFERENCES orders`)
	s0.Exec(`
		INSERT INTO users VALUES (1, 'one', 'ours', 30), (2, 'two', '', 30);
		UPDATE orders SET user_id = id % 2 + 1;
		UPDATE orders SET previous = 701 WHERE id = 4201; UPDATE orders SET previous = 4202 WHERE id = 702;
		INSERT INTO slugs SELECT 42, n, 'Slug ' || n, n = 6, 12000 - n FROM generate_series(1, 12001) n;
		INSERT INTO rooms VALUES (42, '[1,5)');
		CREATE TABLE events_high PARTITION OF events FOR VALUES FROM (10000) TO (20000); INSERT INTO events VALUES (42, 10000);
		UPDATE lines SET note = 'same' WHERE id IN (4201, 4202); UPDATE marks SET note = '' WHERE id = 4205;
		ALTER TABLE orders ALTER note SET DEFAULT 'none', ADD CHECK (id > 0); CREATE UNIQUE INDEX one_mark ON marks (line_id)`)
	s1.Exec(`
		INSERT INTO users VALUES (1, 'one', 'theirs', 30), (3, 'two', '', 30);
		INSERT INTO slugs VALUES (9, 1, 'SLUG 6', false), (9, 2, 'SLUG 7', true), (9, 3, 'SLUG 11000', false);
		INSERT INTO rooms VALUES (9, '[4,9)');
		CREATE UNIQUE INDEX one_note ON lines (note); ALTER TABLE events ALTER note SET NOT NULL;
		CREATE TABLE newer (bucket integer PRIMARY KEY)`)
	c.ExecAll(`ALTER TABLE marks ADD CONSTRAINT worded CHECK (note <> '') NOT VALID; ALTER DOMAIN amount ADD CONSTRAINT positive CHECK (VALUE >= 0) NOT VALID`)

	report := check(c, toS1...)
	wanted := [][2]string{
		{"s1", "name in row (id)=(1) of public.users is shared, and differs"},
		{"s1", "(email)=(two) under users_email_key"},
		{"s1", "=(slug 11000) under slug_in_use"},
		{"s1", "under rooms_span_excl"},
		{"s1", "(note)=(same) under one_note"},
		{"s1", "(id)=(701) of public.orders, which is not the bucket's"},
		{"s1", "(42, 10000) of public.events fits no partition"},
		{"s1", "the NOT NULL of column note of public.events"},
		{"s0", "row (id)=(4205), under check worded"},
		{"s0", "(42, 12001), under domain check positive"},
		{"s1", "is on s0 and not on s1"},
		{"s0", "is on s1 and not on s0"},
		{"s0", "a rollback would be refused: table public.newer is missing on s0"},
	}
	for _, w := range wanted {
		report.one(t, "error", w[0], w[1])
	}
	if errors := report.at("error"); len(errors) != len(wanted)-3 { // the clashes have one cause, and so have the NOT VALID checks
		t.Errorf("%d errors:\n%s", len(errors), errors)
	}
	report.one(t, "warning", "s0", "cleanup would refuse")
	check(c, append([]string{"--allow-shared-drift"}, toS1...)...).one(t, "warning", "s1", "is shared, and differs")
	only := report.one(t, "error", "s1", "is on s0 and not on s1")
	if n := strings.Count(only.Remedy, ";"); n != 3 {
		t.Errorf("want a default, a check and an index:\n%s", only.Remedy)
	}
	findings{only}.paste(c)
	check(c).about("is on s0 and not on s1").none(t)
}

func TestMoveWarnsOfNoWayBack(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.DB("s1").Exec(`ALTER TABLE lines REPLICA IDENTITY NOTHING; ALTER TABLE marks REPLICA IDENTITY NOTHING`)
	back := check(c, toS1...).one(t, "error", "s1", "a rollback would be refused: the replica identity of public.lines")
	c.Must("enforce", "on") // since the target can have no slot
	c.Run("move", "42", "--to", "s1").Expect(refusal.Done, "a rollback would be refused")
	c.Run("rollback", "42").Expect(refusal.Refused, "public.lines")
	findings{back}.paste(c)
	c.Must("rollback", "42")
}

func TestMisspelledBucketColumnIsRefused(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	c.ExecAll(`CREATE TABLE orders (tenant_id integer PRIMARY KEY); CREATE TABLE bills (account_id integer PRIMARY KEY)`)
	c.DB("s0").Exec(`INSERT INTO orders VALUES (42); INSERT INTO bills VALUES (42)`)
	configure(t, c, `bucket_column = ["tenant_id", "acount_id", "organization_id"]`)
	c.Must("init")
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "public.bills", `write "account_id" for "acount_id"`)
	configure(t, c, `bucket_column = ["tenant_id", "account_id", "organization_id"]`)
	c.Move("42", "s1")
	c.DB("s1").Want(`TABLE bills`, "42")
}

func TestCheckFindsOrphansThatTheBucketWouldAdopt(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.Configure(patientPause + shopRules + "[tables.links]\nfollows = { table = 'orders', on = { order_id = 'id' } }")
	c.ExecAll(`CREATE TABLE links (id integer PRIMARY KEY, order_id text)`)
	c.DB("s0").Exec(`INSERT INTO links VALUES (1, '4201')`)
	c.DB("s1").Exec(`INSERT INTO orders VALUES (901, 9); INSERT INTO links VALUES (2, '901'), (3, '4202')`)
	check(c, toS1...).one(t, "error", "s1", "(order_id)=(4202) in public.links has no parent")
	c.DB("s1").Exec(`DELETE FROM links WHERE id = 3`)
	check(c, toS1...).at("error").none(t)
	c.Move("42", "s1")
	c.DB("s1").Want(`SELECT id FROM links ORDER BY 1`, "1\n2")
}
