package apps

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const homeRules = "[tables.users]\nhome = 's0'\n"

// forum has users at home on s0, and buckets 42 and 7 there. It is before init.
func forum(t *testing.T, shards ...string) *pgtest.Cluster {
	c := pgtest.New(t, pgtest.Options{Shards: shards, Config: patientPause + homeRules, Settings: localpg.Settings{"wal_retrieve_retry_interval": "50ms"}})
	c.ExecAll(`
		CREATE TABLE users (id int PRIMARY KEY, name text);
		CREATE TABLE posts (id serial PRIMARY KEY, bucket int NOT NULL, author int NOT NULL REFERENCES users)`)
	for i, shard := range shards {
		c.DB(shard).Exec(fmt.Sprintf("ALTER SEQUENCE posts_id_seq RESTART %d MAXVALUE %d", i*1e6+1, (i+1)*1e6))
	}
	c.DB("s0").Exec(`INSERT INTO users SELECT generate_series(1, 3); INSERT INTO posts (bucket, author) VALUES (42, 1), (42, 2), (7, 3)`)
	return c
}

func subscriptionOn(db *pgtest.DB) string { return db.Value(`SELECT subname FROM pg_subscription`) }

func TestACutoverWaitsForHomeTablesAndNamesWhatDangles(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s1", "s2")
	s0, s1, s2 := c.DB("s0"), c.DB("s1"), c.DB("s2")
	c.Must("init")
	c.Must("enforce", "on")
	s1.WantCode(`INSERT INTO users VALUES (9)`, "55000")

	move := c.Hold("42", "s1")
	s1.Exec(`ALTER SUBSCRIPTION ` + subscriptionOn(s1) + ` DISABLE`)
	s1.Await("the subscription to stop", `SELECT count(pid) = 0 FROM pg_stat_subscription`)
	s0.Exec(`SELECT bucketshift.enter('42'); INSERT INTO users VALUES (4); INSERT INTO posts (bucket, author) VALUES (42, 4)`)
	cutover := c.Start([]string{"cutover", "42"})
	c.AwaitWaitingFor("42", "the subscription of s1")
	c.Must("status").Expect(refusal.Done, "is disabled")
	findings{check(c).one(t, "error", "s1", "is disabled")}.pasteAfter(c, "on s1: ")
	cutover.Wait().Expect(refusal.Done)
	move.Wait().Expect(refusal.Done)
	s1.Want(`SELECT string_agg(u.id::text, ' ' ORDER BY u.id) FROM posts JOIN users u ON u.id = author`, "1 2 4")

	move = c.Hold("42", "s2")
	s0.Exec(`SET session_replication_role = replica; DELETE FROM users WHERE id = 2`) // the old copy there still refers to it
	c.Run("cutover", "42").Expect(refusal.Refused, "public.posts (id)=(2)", "public.users")
	s1.Exec(`DELETE FROM posts WHERE author = 2`)
	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)
	s2.Want(`SELECT count(*) FROM posts`, "2")

	c.Must("uninstall")
	c.AssertNoLeftovers()
	s2.Want(`SELECT count(*), (SELECT count(*) FROM pg_subscription) FROM users`, "3|0")
}

// pasteAfter runs what follows a prefix in each remedy.
func (all findings) pasteAfter(c *pgtest.Cluster, prefix string) {
	for _, f := range all {
		_, statements, _ := strings.Cut(f.Remedy, prefix)
		c.DB(f.Shard).Exec(statements)
	}
}

func TestInitKeepsHomeTablesAsTheRulesSay(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`CREATE TABLE plans (name text)`)
	s0.Exec(`INSERT INTO plans VALUES ('free')`)
	s1.Exec(`INSERT INTO users VALUES (1, 'stale')`)
	c.Run("init").Expect(refusal.Refused, "public.users has rows on s1")
	findings{check(c).one(t, "error", "s1", "must be empty")}.pasteAfter(c, "then on s1: ")
	c.Must("init")
	s1.Await("the users", `SELECT count(*) = 3 FROM users`)

	c.Configure(homeRules + "[tables.plans]\nhome = 's0'\n")
	c.Run("init").Expect(refusal.Refused, "ALTER TABLE public.plans REPLICA IDENTITY FULL")
	s0.Exec(`UPDATE plans SET name = 'free'`) // it was not published
	c.ExecAll(`ALTER TABLE plans REPLICA IDENTITY FULL`)
	check(c).one(t, "error", "s0", "do not match the current rules")
	c.Must("init")
	s1.Await("the plans", `SELECT count(*) = 1 FROM plans`)
	check(c).at("error").none(t)

	c.Configure("tables.users.shared = true")
	c.Must("init")
	c.AssertNoLeftovers()
	s1.Want(`SELECT count(*) FROM pg_subscription`, "0")
}

func TestInitPrintsTheSubscriptionThatItsRoleMayNotMake(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`CREATE ROLE dba LOGIN REPLICATION PASSWORD 'hunter2'; ALTER DATABASE app OWNER TO dba; ALTER TABLE users OWNER TO dba; ALTER TABLE posts OWNER TO dba;
		GRANT SET ON PARAMETER session_replication_role TO dba`)
	for _, name := range []string{"s0", "s1"} {
		address, err := url.Parse(c.DB(name).URL)
		must(t, err)
		address.User = url.UserPassword("dba", "hunter2")
		c.SetURL(name, address.String())
	}
	refused := c.Run("init").Expect(refusal.Refused, "CREATE SUBSCRIPTION")
	s0.Want(`SELECT count(*) FROM pg_replication_slots`, "0")
	if strings.Contains(refused.Stdout+refused.Stderr, "hunter2") {
		t.Errorf("the password is shown:\n%s", refused)
	}
	var db *pgtest.DB
	for line := range strings.Lines(refused.Stderr) {
		if shard, ok := strings.CutPrefix(strings.TrimSpace(line), "-- on "); ok {
			db = c.DB(shard)
		} else if db != nil {
			db.Exec(strings.ReplaceAll(line, "PASSWORD", "hunter2"))
		}
	}
	c.Must("init")
	c.Move("42", "s1")
	s1.Want(`SELECT count(*) FROM posts JOIN users u ON u.id = author`, "2")
	s1.Exec(`DROP SUBSCRIPTION ` + subscriptionOn(s1))
}
