package whole

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestDiscoverRecognisesASchemaForEachTenant(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		CREATE TABLE users (id serial PRIMARY KEY); INSERT INTO users DEFAULT VALUES;
		CREATE TABLE domains (name text);
		CREATE FUNCTION tidy(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT lower($1)';
		CREATE FUNCTION host_key(text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN tidy($1); END';
		CREATE INDEX ON domains (host_key(name)); -- a subscription has no search_path
		INSERT INTO domains VALUES ('a.example');
		CREATE TABLE schema_migrations (version text PRIMARY KEY); INSERT INTO schema_migrations VALUES ('1');
		CREATE TABLE history (customer int)`)
	for _, name := range []string{"shop_a", "shop_ab", "shop_old"} {
		signUp(s0, name)
		s0.Exec(in(name) + "ALTER TABLE customers ADD account_id int DEFAULT 1, ADD user_id int DEFAULT 1 REFERENCES public.users")
	}
	s0.Exec("DROP TABLE shop_old.events")
	if printed := c.Must("discover", s0.URL).Stdout; strings.Contains(printed, "schemas =") || !strings.Contains(printed, "GUESS: 3 schemas are alike") {
		t.Errorf("every schema is a tenant, and discover prints:\n%s", printed)
	}
	c.Run("discover", s0.URL, "--bucket-column", "account_id").Expect(refusal.Done, `bucket_column = "account_id"`)
	s0.Exec("CREATE SCHEMA shop_tools; CREATE FUNCTION shop_tools.one() RETURNS int RETURN 1")
	c.Run("discover", s0.URL, "--by", "schema").Expect(refusal.Done, `schemas = ["shop_a", "shop_ab", "shop_old"]`)
	s0.Exec("ALTER SCHEMA shop_tools RENAME TO tools")

	p := c.Propose()
	for _, text := range []string{
		`schemas = ["shop_*"]`, `default_shard = "s0"`, "users\"]\nhome = \"s0\"", "domains\"]\nhome = \"s0\"",
		"history\"]\nignore = true", "schema_migrations\"]\nignore = true",
	} {
		if !strings.Contains(p.Config, text) {
			t.Errorf("no %s in:\n%s", text, p.Config)
		}
	}
	c.Follow(p, nil)
	s1.Await("the home tables", "SELECT count(*) = 1 FROM domains")
	s1.Want("TABLE schema_migrations", "1")
	s1.Want("SELECT count(*), tools.one(), to_regnamespace('shop_ab') IS NULL FROM shop_a.customers JOIN users ON users.id = user_id", "50|1|t")

	// check proposes a rule of the same kind for a table that comes later.
	s0.Exec("CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO plans VALUES (1)")
	c.Run("check", "shop_ab", "--to", "s1").Expect(refusal.Refused, `[tables."public.plans"]`, `home = "s0"`)
}

func TestDiscoverReadsOnlyAFewOfManySchemas(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}})
	s0 := c.DB("s0")
	// Reading a table's definition would find that it is unlogged, which is an obstacle.
	for i := range 40 {
		s0.Exec(fmt.Sprintf("CREATE SCHEMA t%d; CREATE UNLOGGED TABLE t%[1]d.a (); CREATE TABLE t%[1]d.b (); CREATE TABLE t%[1]d.c (); CREATE TABLE t%[1]d.own%[1]d ()", i))
	}
	s0.Exec("CREATE SCHEMA reports; CREATE TABLE reports.daily (id int PRIMARY KEY)")
	if p := c.Discover(); len(p.Obstacles) != 3 || !strings.Contains(p.Config, `schemas = ["t*"]`) {
		t.Errorf("%+v", p)
	}

	// Where the schemas that are alike are the smaller part, and have the tenant column, either may be the tenant.
	for i := range 170 {
		s0.Exec(fmt.Sprintf("CREATE TABLE p%d (tenant_id int)", i))
	}
	s0.Exec("ALTER TABLE t1.b ADD tenant_id int; ALTER TABLE t2.b ADD tenant_id int")
	c.Run("discover", s0.URL).Expect(refusal.Refused, "t1 and t2 are alike", "--by schema", "--bucket-column tenant_id")
}

func TestDiscoverMovesADatabaseWithoutTenantsWhole(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	pgtest.Start(t, []string{"--initialize", "--foreign-keys", s0.URL}, pgtest.Program(s0.Server.Program("pgbench"))).Wait().Expect(refusal.Done)
	s0.Exec("DELETE FROM pgbench_accounts WHERE aid > 100; INSERT INTO pgbench_history (aid) VALUES (1)")
	if p := c.Propose("--by", "tables"); len(p.Guesses) > 0 {
		t.Errorf("%+v", p)
	}
	p := c.Propose()
	if !slices.Equal(p.Guesses, []string{"bucket_by"}) || !strings.Contains(p.Config, "--bucket-column; there are bid (4)") {
		t.Errorf("%+v", p)
	}
	c.Follow(p, nil)
	s1.Want("SELECT count(*), (SELECT count(*) FROM pgbench_history) FROM pgbench_accounts", "100|1")
	wantAlike(t, c)
}

func TestCheckProposesRulesForTablesThatNoBucketLists(t *testing.T) {
	t.Parallel()
	c := database(t, "[buckets]\nbilling = ['billing.*']\norders = ['orders']\n")
	c.Must("init", "--copy-schema")
	result := c.Run("check", "orders", "--to", "s1").Expect(refusal.Refused, "public.orders refers to it", `home = "s0"`, "list it under [buckets]")
	if strings.Contains(result.Stdout, "follows") || strings.Contains(result.Stdout, "bucket_column") {
		t.Errorf("a rule that these buckets cannot have: %s", result)
	}
}
