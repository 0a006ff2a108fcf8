package whole

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// subscriber has the tables of tenant a, with their foreign keys, and no rows.
func subscriber(t *testing.T) *pgtest.DB {
	db := pgtest.NewDB(t)
	db.Set("wal_retrieve_retry_interval", "20ms")
	db.Exec("CREATE SCHEMA a;" + in("a") + shop)
	return db
}

func published(t *testing.T, options pgtest.Options) (*pgtest.Cluster, string) {
	if options.BucketBy == "tables" {
		options.Config += "buckets.a = 'a.*'\n"
	}
	c := pgtest.New(t, options)
	signUp(c.DB("s0"), "a")
	c.Must("init", "--copy-schema")
	c.DB("s0").Exec("CREATE PUBLICATION reports FOR TABLE a.customers, a.orders")
	return c, options.Config
}

func TestAMirrorSeesABucketLeaveAndComeBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		c, config := published(t, options)
		s0, s1, mirror := c.DB("s0"), c.DB("s1"), subscriber(t)
		mirror.Exec(fmt.Sprintf("CREATE SUBSCRIPTION mirror CONNECTION '%s' PUBLICATION reports WITH (disable_on_error)", s0.URL))
		holds := func(customers int) {
			t.Helper()
			mirror.Await("the mirror", "SELECT count(*) = $1 OR (SELECT NOT subenabled FROM pg_subscription) FROM a.customers", customers)
			mirror.Want("SELECT subenabled FROM pg_subscription", "t")
		}
		holds(50)
		mirror.Await("the first copy", "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
		c.Configure(config + "[slots.mirror]\nsees = 'everything'")
		c.Move("a", "s1")
		c.Must("cleanup", "a", "--now")
		holds(0)

		// A table that is made again would have left the publication.
		const migration = "ALTER TABLE a.customers ADD vip boolean"
		s1.Exec(migration)
		c.Run("rollback", "a").Expect(refusal.Refused, "customers", "publication reports", "run the same migration on s0")
		mirror.Exec(migration)
		s0.Exec(migration)
		c.Must("rollback", "a")
		holds(50)
	})
}

func TestAWarehouseOfAllShardsMustBeGivenTheTargetsTables(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		c, config := published(t, options)
		s0, s1, warehouse := c.DB("s0"), c.DB("s1"), subscriber(t)
		s1.Exec("CREATE PUBLICATION reports")
		// Before PostgreSQL 16 a subscription cannot skip bucketshift's writes, so only the refusal and its remedy can be tried.
		sees, origin := "application", ", origin = none"
		skips := min(s0.Int("SHOW server_version_num"), s1.Int("SHOW server_version_num")) >= 160000
		if !skips {
			sees, origin = "marked", ", enabled = false"
		}
		for _, shard := range options.Shards {
			warehouse.Exec(fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION reports WITH (disable_on_error%s)", shard, c.DB(shard).URL, origin))
			config += fmt.Sprintf("slots.%s.sees = %q\n", shard, sees)
		}
		c.Configure(config)
		c.Run("move", "a", "--to", "s1").Expect(refusal.Refused, "a.customers", "would get none of their changes")
		for line := range strings.Lines(c.Remedy("", "would get none of their changes", "a", "--to", "s1")) {
			if command, isShell := strings.CutPrefix(line, `\! `); isShell {
				shell := exec.CommandContext(t.Context(), "bash", "-o", "pipefail", "-c", command)
				shell.Env = []string{"PATH=" + s1.Server.Bin + ":" + os.Getenv("PATH"), "SOURCE=" + s0.URL, "TARGET=" + s1.URL}
				if out, err := shell.CombinedOutput(); err != nil {
					t.Fatalf("%s: %v: %s", command, err, out)
				}
			} else {
				s1.Exec(line)
			}
		}
		if skips {
			warehouse.Exec("ALTER SUBSCRIPTION s1 REFRESH PUBLICATION")
			warehouse.Await("the first copies", "SELECT count(*) = 4 FROM pg_subscription_rel WHERE srsubstate = 'r'")
		}
		w := startWriter(t, c, "a")
		c.Move("a", "s1")
		c.Must("cleanup", "a", "--now")
		w.judge(s1)
		s1.Want("SELECT count(*) FROM pg_publication_tables", "2")
		if skips {
			warehouse.Await("every order", "SELECT sum(orders) = $1 AND (SELECT count(*) FROM a.orders) = $1 FROM a.customers", len(w.orders))
		}
	})
}
