package home

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// obstacles runs drain, and wants one obstacle for each text.
func obstacles(t *testing.T, c *pgtest.Cluster, shard string, texts ...string) []string {
	t.Helper()
	var said struct {
		Safe      bool `json:"safe_to_remove"`
		Obstacles []string
	}
	c.Must("drain", shard, "--yes", "--json").JSON(&said)
	if said.Safe != (len(texts) == 0) || !slices.EqualFunc(said.Obstacles, texts, strings.Contains) {
		t.Fatalf("drain says %+v, want the obstacles %q", said, texts)
	}
	return said.Obstacles
}

func TestDrainCallsAShardSafeOnlyWhenNothingIsLostOrLeft(t *testing.T) {
	t.Parallel()
	c := forum(t, "s1", "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	const rules = "[tables.jobs]\nignore = true\n[tables.versions]\nignore = true\n[tables.plans]\nshared = true\n"
	c.Configure(homeOn("s1") + rules)
	c.ExecAll(`
		CREATE TABLE jobs (id int); CREATE TABLE notes (id int); CREATE TABLE plans (id int PRIMARY KEY);
		CREATE TABLE versions (id int); INSERT INTO versions VALUES (1); INSERT INTO plans VALUES (1)`)
	start(c, "s0")
	c.Must("drain", "s1", "--yes")
	c.Must("cleanup", "--all", "--now")

	s1.Exec(`INSERT INTO jobs VALUES (1); INSERT INTO notes VALUES (1); INSERT INTO plans VALUES (2)`)
	found := obstacles(t, c, "s1", "public.jobs has rows that no other", "public.notes has rows", "public.plans has rows", "is the home of tables")
	for _, obstacle := range found[:2] {
		_, statements, _ := strings.Cut(obstacle, "on s1: ")
		s1.Exec(statements)
	}
	s0.Exec(`INSERT INTO plans VALUES (2), (3)`)
	c.Configure(homeOn("s0") + rules)
	obstacles(t, c, "s1", "still the home")
	c.Must("init")

	s1.Exec(`SET session_replication_role = replica; INSERT INTO users VALUES (-1, 'only here')`)
	_, statement, _ := strings.Cut(obstacles(t, c, "s1", "a repair has replaced (1)")[0], "on s1: ")
	s1.Exec(statement)
	obstacles(t, c, "s1")
	for _, command := range []string{"init", "recover", "check"} {
		c.Must(command)
		s0.Want(`SELECT count(*) FROM pg_replication_slots`, "0")
	}
	wantState(t, c, "retired")

	// The shard is used again after all.
	s0.Exec(`INSERT INTO users (id) VALUES (500); INSERT INTO posts VALUES (500, 1, 500)`)
	c.Move("1", "s1")
	s1.Want(contents, s0.Value(contents))
	wantState(t, c, "current")
}

func TestServeWatchesHomeTablesAndDropsTheSlotOfARemovedShard(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	start(c, "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	name := s1.Value(`SELECT subname FROM pg_subscription`)
	s0.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, name[:len(name)-12]+"000000000000")
	c.Must("status").Expect(refusal.Done, "serves no shard")
	serve := c.StartServe()
	s0.Await("the slot to be dropped", `SELECT count(*) = 1 FROM pg_replication_slots`)

	awaitMetric := func(pattern string) {
		t.Helper()
		pgtest.Eventually(t, pattern, func() bool {
			return regexp.MustCompile(`(?m)^bucketshift_` + pattern + `$`).MatchString(serve.Get("/metrics"))
		})
	}
	awaitMetric(`home_subscriptions\{state="current"\} 1`)
	s1.Exec(`ALTER SUBSCRIPTION ` + name + ` DISABLE`)
	awaitMetric(`home_subscriptions\{state="disabled"\} 1`)
	s0.FillWAL(12)
	awaitMetric(`shard_retained_wal_bytes\{shard="s0"\} .*e\+07`)
	awaitMetric(`home_lag_bytes\{shard="s1"\} .*e\+07`)
	s0.Set("synchronous_standby_names", "*")
	awaitMetric(`home_synchronous_standby\{shard="s0"\} 1`)
}
