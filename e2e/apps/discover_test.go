package apps

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestDiscoverProposesWhatMovesAWholeTenant(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		CREATE TABLE companies (id int PRIMARY KEY);
		CREATE TABLE countries (code text PRIMARY KEY);
		CREATE TABLE users (id int PRIMARY KEY);
		CREATE TABLE sessions (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users);
		CREATE TABLE roles (id int PRIMARY KEY, company_id int);
		CREATE TABLE invoices (id uuid PRIMARY KEY, company_id int NOT NULL, user_id int, country text REFERENCES countries, role_id int REFERENCES roles);
		CREATE TABLE "Odd ""Things""" (id int, at date, "companyId" int NOT NULL, user_id int, PRIMARY KEY (id, at));
		CREATE TABLE odd_thing_parts (odd_thing_id int NOT NULL, odd_thing_at date NOT NULL, user_id int);
		CREATE TABLE lines (id int PRIMARY KEY, invoice_id uuid NOT NULL REFERENCES invoices, user_id int);
		CREATE TABLE imports (id int PRIMARY KEY, line_id int NOT NULL);
		CREATE TABLE logs (id int PRIMARY KEY, company_id text);
		CREATE TABLE comments (id int PRIMARY KEY, subject_type text, subject_id text);
		CREATE TABLE audits (id int PRIMARY KEY, item_type text, item_id int);
		CREATE TABLE schema_migrations (version text PRIMARY KEY);
		INSERT INTO companies VALUES (1), (2); INSERT INTO countries VALUES ('CH'); INSERT INTO users VALUES (1); INSERT INTO sessions VALUES (1, 1);
		INSERT INTO roles VALUES (1, NULL), (2, 2);
		INSERT INTO invoices SELECT md5(id::text)::uuid, id, 1, 'CH', id FROM companies;
		INSERT INTO "Odd ""Things""" SELECT id, '2024-01-01', id FROM companies; INSERT INTO odd_thing_parts SELECT id, '2024-01-01' FROM companies;
		INSERT INTO lines SELECT company_id, id FROM invoices;
		INSERT INTO imports VALUES (1, 900), (2, 901); -- lines of a file, and not of that table
		INSERT INTO logs SELECT id, id FROM companies;
		INSERT INTO comments SELECT company_id, 'Billing::Invoice', id FROM invoices; INSERT INTO comments VALUES (3, 'User', '1');
		INSERT INTO audits SELECT id, 'Comment', id FROM companies; INSERT INTO audits SELECT 10 + id, 'Line', id FROM companies`)
	before := dump(s0)
	printed := c.Must("discover", strings.Replace(s0.URL, "@", ":secret@", 1))
	if dump(s0) != before || strings.Contains(printed.Stdout, "secret") {
		t.Errorf("discover has changed the database, or shown the password:\n%s", printed.Stdout)
	}
	for _, text := range []string{
		"# GUESS: the column below is in 4 of the 14 tables", `default_shard = "s0"`, `bucket_column = ["companyId", "company_id"]`,
		"# by its foreign key lines_invoice_id_fkey\n[tables.\"public.lines\"]\nfollows = \"public.invoices\"",
		"[tables.\"public.users\"]\nhome = \"s0\"", `{ ignore = true, when = { subject_type = "User" } }`, "ALTER TABLE public.odd_thing_parts REPLICA IDENTITY FULL;",
	} {
		if !strings.Contains(printed.Stdout, text) {
			t.Errorf("no %s in:\n%s", text, printed.Stdout)
		}
	}
	for _, result := range []pgtest.Result{printed, c.Must("discover", s0.URL, "--bucket-column", "company_id")} {
		result.Expect(refusal.Done, fmt.Sprintf("guesses: %d,", strings.Count(result.Stdout, "# GUESS: ")))
	}
	c.Run("discover", s0.URL, "--bucket-column", "tenant_id").Expect(refusal.Usage, "no table has a column tenant_id")
	c.Run("discover", s1.URL).Expect(refusal.Refused, "has no table")
	c.Run("discover", "postgres://a:b/c@d").Expect(refusal.Usage, "not a connection URL")

	p := c.Discover()
	if !slices.Equal(p.Unplaced, []string{"public.imports", "public.sessions"}) || slices.Contains(p.Guesses, "public.lines") || len(p.Obstacles) > 0 {
		t.Fatalf("%+v", p)
	}
	c.Must("init", "--copy-schema")
	s1.Await("the home table", `SELECT count(*) = 1 FROM users`)
	c.Move("1", "s1")
	for table, ids := range map[string]string{
		"companies": "1", "roles": "1", `"Odd ""Things"""`: "1", "lines": "1", "logs": "1", "comments": "1", "audits": "1\n11", "imports": "",
	} {
		s1.Want("SELECT id FROM "+table+" ORDER BY 1", ids)
	}
	s1.Want(`SELECT company_id, odd_thing_id, code FROM invoices, odd_thing_parts, countries`, "1|1|CH")

	c.Must("enforce", "on")
	s0.Exec("INSERT INTO companies VALUES (3)")
	if err, _ := errors.AsType[*pgconn.PgError](s1.Try("INSERT INTO companies VALUES (4)")); err == nil || !strings.Contains(err.Hint, "default_shard") {
		t.Errorf("a sign-up on another shard gives %#v", err)
	}
}

// discovered runs discover on a database with these tables.
func discovered(db *pgtest.DB, c *pgtest.Cluster, tables string, flags ...string) pgtest.Result {
	db.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public;" + tables)
	return c.Run(append([]string{"discover", db.URL}, flags...)...)
}

func TestDiscoverStopsWhereItIsUnsureOfTheTenant(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}})
	db := c.DB("s0")
	tables := func(columns string, names ...string) string {
		return pg.List(names, "", func(_ int, name string) string {
			return "CREATE TABLE " + name + " (id int PRIMARY KEY" + columns + ");"
		})
	}
	const org, workspace = ", org_id int NOT NULL REFERENCES orgs", ", workspace_id int NOT NULL REFERENCES workspaces"
	for name, test := range map[string]struct {
		tables string
		status refusal.Status
		texts  []string
	}{
		"two columns that are as likely": {
			tables(", org_id int", "a", "b") + tables(", workspace_id int", "c", "d"), refusal.Refused, []string{"--bucket-column org_id", "--bucket-column workspace_id"},
		},
		"tenants within tenants": {
			tables("", "orgs") + tables(org, "workspaces") + tables(workspace, "a", "b", "c", "d", "e"), refusal.Refused, []string{"org_id", "workspace_id"},
		},
		"the upper of the two is in every table": {
			tables("", "orgs") + tables(org, "workspaces") + tables(org+workspace, "a", "b"), refusal.Done, []string{`bucket_column = "org_id"`},
		},
		"a shop's customers": {
			tables("", "customers", "a", "b", "c", "d") + tables(", customer_id int", "orders"), refusal.Refused, []string{"only 1 of the 6 tables", "--by tables"},
		},
		"another word, in most tables": {
			tables("", "clinics") + tables(", clinic_id int", "a", "b", "c"), refusal.Done, []string{`bucket_column = "clinic_id"`},
		},
		"no tenant": {tables("", "authors", "a", "b", "c") + tables(", author_id int", "books"), refusal.Done, []string{`bucket_by = "tables"`, "author_id (1)"}},
	} {
		t.Log(name)
		discovered(db, c, test.tables).Expect(test.status, test.texts...)
	}
	discovered(db, c, tables("", "a"), "--by", "value").Expect(refusal.Refused, "--by tables")
	c.Run("discover", db.URL, "--by", "schema").Expect(refusal.Refused, "no schema but public")
	c.Run("discover", db.URL, "--by", "tables", "--bucket-column", "id").Expect(refusal.Usage, "leave --bucket-column out")
	c.Run("discover", db.URL, "--by", "hash").Expect(refusal.Usage, `bucket_by = "hash"`)
}

func TestAColumnWithTheBucketColumnsNameNeedNotBeTheTenant(t *testing.T) {
	t.Parallel()
	const accounts = "[tables.accounts]\nbucket_column = 'id'\n"
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "account_id", Config: accounts})
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		CREATE TABLE accounts (id int PRIMARY KEY);
		CREATE TABLE projects (account_id int REFERENCES accounts, id int, PRIMARY KEY (account_id, id));
		CREATE TABLE tasks (account_id int, project_id int, PRIMARY KEY (account_id, project_id), FOREIGN KEY (account_id, project_id) REFERENCES projects);
		CREATE TABLE ledger_accounts (id int PRIMARY KEY, account_id int NOT NULL REFERENCES accounts);
		CREATE TABLE entries (id int PRIMARY KEY, account_id int NOT NULL REFERENCES ledger_accounts);
		CREATE TABLE notes (id int PRIMARY KEY, account_type text, account_id int);
		CREATE TABLE fees (id int PRIMARY KEY, account_type text, account_id int);
		CREATE TABLE payouts (id int PRIMARY KEY, account_id int, entry_id int NOT NULL REFERENCES entries);
		INSERT INTO accounts VALUES (1), (2); INSERT INTO ledger_accounts VALUES (2, 1), (1, 2); INSERT INTO entries VALUES (10, 2), (20, 1);
		INSERT INTO notes VALUES (10, 'LedgerAccount', 2), (11, 'Account', 1), (20, 'LedgerAccount', 1);
		INSERT INTO fees VALUES (10, 'premium', 1), (20, 'free', 2); INSERT INTO payouts VALUES (10, 901, 10), (20, 902, 20)`)
	c.Must("init", "--copy-schema")
	for _, command := range []string{"check", "move"} {
		result := c.Run(command, "1", "--to", "s1").Expect(refusal.Refused, "public.entries has a column account_id", `follows = "public.ledger_accounts"`, "public.notes", "public.fees")
		if strings.Contains(result.String(), "public.tasks has a column") {
			t.Errorf("a key that includes the bucket column is doubted: %s", result)
		}
	}
	c.Discover()
	c.Must("init")
	c.Move("1", "s1")
	for table, ids := range map[string]string{"entries": "10", "notes": "10\n11", "fees": "10", "payouts": "10"} {
		s1.Want("SELECT id FROM "+table+" ORDER BY 1", ids)
	}
}

func TestDiscoverLeavesATypeThatNamesNoTableToTheUser(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	c.DB("s0").Exec(`
		CREATE TABLE posts (id int PRIMARY KEY, tenant_id int NOT NULL, type text);
		CREATE TABLE versions (id int PRIMARY KEY, item_type text, item_id int);
		CREATE TABLE likes (id int PRIMARY KEY, item_type text, item_id int);
		INSERT INTO posts VALUES (1, 1, NULL), (2, 1, 'Essay');
		INSERT INTO versions SELECT n, 'Post', n FROM generate_series(3, 9) n; -- of posts that are gone
		INSERT INTO versions VALUES (1, 'Post', 1), (2, 'Essay', 2), (10, 'Widget', 1)`)
	p := c.Discover()
	if len(p.Decisions) != 2 || !strings.HasPrefix(p.Decisions[0], "public.likes") || strings.Contains(p.Config, `[tables."public.likes"]`) {
		t.Fatalf("%+v", p)
	}
	c.Must("init", "--copy-schema")
	c.Run("move", "1", "--to", "s1").Expect(refusal.Refused, "1 of 'Widget'")
	_, entry, _ := strings.Cut(p.Decisions[1], "if they are to stay, add ")
	must(t, os.WriteFile(c.ConfigPath, []byte("max_pause = '20s'\n"+strings.Replace(p.Config, "follows = [", "follows = ["+entry+", ", 1)), 0o600))
	c.Move("1", "s1")
	c.DB("s1").Want("SELECT id FROM versions ORDER BY 1", "1\n2")
}

func TestDiscoverProposesAHomeOnlyWhereASubscriptionWillWork(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	const users = "CREATE TABLE users (id int PRIMARY KEY, last_team int); INSERT INTO users VALUES (1); ANALYZE users;"
	s0.Exec(users + "CREATE TABLE teams (id int PRIMARY KEY); CREATE TABLE seats (id int PRIMARY KEY, team_id int REFERENCES teams, user_id int REFERENCES users)")
	s1.Exec("CREATE ROLE plain LOGIN; GRANT CREATE ON DATABASE app TO plain")
	discover := func(url string) pgtest.Result { return c.Run("discover", s0.URL, url) }
	discover(s1.URL).Expect(refusal.Done, `home = "s0"`)
	s1.Want("SELECT count(*) FROM pg_subscription", "0")
	discover(s1.URL+"&user=plain").Expect(refusal.Done, "may not subscribe on s1", `shared = "referenced"`)
	if s1.Int("SHOW server_version_num") >= 160000 {
		s1.Exec("GRANT pg_create_subscription TO plain")
		discover(s1.URL+"&user=plain").Expect(refusal.Done, "only with a password", `shared = "referenced"`)
		c.Run("discover", s0.URL+"&password=secret", s1.URL+"&user=plain").Expect(refusal.Done, `home = "s0"`)
	}
	discover(s1.Server.URL("missing")).Expect(refusal.Done, "other obstacles: 1", "run discover again")

	s0.Exec("ALTER TABLE users ADD CONSTRAINT last_team FOREIGN KEY (last_team) REFERENCES teams")
	discover(s1.URL).Expect(refusal.Done, "DECIDE: public.users", "ALTER TABLE public.users DROP CONSTRAINT last_team;")
	s1.Exec(users)
	discover(s1.URL).Expect(refusal.Done, "public.users has rows on s1 already", `shared = "referenced"`)
}

func TestDiscoverTellsLookupTablesFromOwnedAndLargeOnes(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		CREATE TABLE currencies (code text);
		CREATE TABLE products (id int PRIMARY KEY);
		CREATE TABLE addresses (id int PRIMARY KEY);
		CREATE TABLE roles (id int PRIMARY KEY, tenant_id int);
		CREATE TABLE permissions (role_id int REFERENCES roles, action text, PRIMARY KEY (role_id, action));
		CREATE TABLE seats (id int PRIMARY KEY, tenant_id int NOT NULL, role_id int REFERENCES roles, product_id int REFERENCES products,
		                    address_id int UNIQUE REFERENCES addresses);
		CREATE TABLE delayed_jobs (id int PRIMARY KEY);
		INSERT INTO currencies VALUES ('CHF'), ('EUR'); INSERT INTO products SELECT generate_series(1, 10001); INSERT INTO addresses VALUES (1), (2);
		INSERT INTO roles VALUES (1, NULL), (2, NULL), (3, 2); INSERT INTO permissions SELECT id, 'read' FROM roles;
		INSERT INTO seats VALUES (1, 1, 1, 1, 1), (2, 2, 3, 2, 2); INSERT INTO delayed_jobs VALUES (1)`)
	c.Follow(c.Propose(), nil)
	c.Must("cleanup", "2", "--now")
	for table, rows := range map[string]string{"currencies": "2", "products": "1", "addresses": "1", "permissions": "3", "delayed_jobs": "0"} {
		s1.Want("SELECT count(*) FROM "+table, rows)
	}
	s0.Want("SELECT id, (SELECT count(*) FROM products) FROM addresses", "1|10001")
}
