package whole

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

const patient = "max_pause = '20s'\n"

// inBothModes runs a test with each bucket_by. Its options give pgtest's buckets tables of their own.
func inBothModes(t *testing.T, test func(*testing.T, pgtest.Options)) {
	t.Parallel()
	for _, by := range []string{"schema", "tables"} {
		t.Run(by, func(t *testing.T) {
			t.Parallel()
			test(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: by, Config: patient})
		})
	}
}

func gently(o *workload.Options) { o.Think = 50 * time.Millisecond }

func ownerOf(c *pgtest.Cluster, bucket string) string {
	var route pgtest.Route
	c.Must("locate", bucket, "--json").JSON(&route)
	return route.Shard
}

func TestPlansEvenOutAndEmptyShards(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		options.Shards = append(options.Shards, "s2")
		c := pgtest.ShardsWith(t, options)
		c.AddBucket("s0", "1", 1000)
		c.AddBucket("s0", "2", 1000)
		c.AddBucket("s0", "3", 1000)
		c.Must("init")
		writers := map[string]*pgtest.Writers{"42": c.StartWriters("42", gently), "7": c.StartWriters("7", gently)}
		owned := func() (counts string) {
			for _, shard := range options.Shards {
				counts += c.DB(shard).Value("SELECT count(*) FROM bucketshift.guard WHERE state = 'ACTIVE'")
			}
			return counts
		}
		run := func(args ...string) (said struct {
			Safe bool `json:"safe_to_remove"`
			Plan struct {
				Spread struct{ Before, After float64 }
				Shards []struct{ After struct{ Buckets int } }
			}
		},
		) {
			c.Must(append(args, "--yes", "--canary-latency", "1m", "--json")...).JSON(&said)
			return said
		}

		c.Must("plan").Expect(refusal.Done, "3 moves")
		if run("rebalance", "--by", "load", "--look", "2s"); ownerOf(c, "42") == ownerOf(c, "7") {
			t.Error("the two buckets that are written are still on one shard")
		}
		// The written buckets grow for as long as the test takes, so an even plan may give a shard fewer buckets than another.
		plan, planned := run("rebalance", "--by", "size").Plan, ""
		for _, shard := range plan.Shards {
			planned += fmt.Sprint(shard.After.Buckets)
		}
		if owned() != planned || strings.Contains(planned, "0") || plan.Spread.After >= plan.Spread.Before {
			t.Errorf("after a rebalance by size, the shards own %s buckets; the plan was %+v", owned(), plan)
		}
		if run("drain", "s2").Safe {
			t.Error("drain calls a shard with old copies safe to remove")
		}
		c.Must("cleanup", "--all", "--now")
		if !run("drain", "s2").Safe {
			t.Errorf("drain keeps an empty shard: %s", c.Run("drain", "s2", "--yes"))
		}
		if run("rebalance", "--by", "count"); owned() != "222" {
			t.Errorf("after a rebalance by count, the shards own %s buckets", owned())
		}
		for bucket, w := range writers {
			c.AssertHolds(ownerOf(c, bucket), bucket, w.Stop())
		}
		c.AssertNoLeftovers()
	})
}

func TestOneBucketIsFrozenVerifiedAndRepaired(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		c := pgtest.ShardsWith(t, options)
		s0, s1 := c.DB("s0"), c.DB("s1")
		c.Must("freeze", "42")
		s0.WantCode(`DELETE FROM "42".items`, "BS003")
		c.Must("unfreeze", "42")

		c.Hold("42", "s1")
		c.Must("verify", "42").Expect(refusal.Done, "1,000 rows")
		c.Must("status", "42").Expect(refusal.Done, "ready")
		const stray = `UPDATE "42".items SET val = 1 WHERE item_id = 42000000001;`
		s1.WantCode(stray, "BS004")
		s1.Exec(`ALTER TABLE "42".items DISABLE TRIGGER USER;` + stray + `ALTER TABLE "42".items ENABLE ALWAYS TRIGGER zz_bucketshift_guard`)
		c.Run("verify", "42").Expect(refusal.Differ, "42000000001")
		c.Run("cutover", "42").Expect(refusal.Differ, "42000000001")
		c.Must("verify", "42", "--repair")
		c.Must("cutover", "42")
		s1.Want(`SELECT count(*), sum(val) FROM "42".items`, "1000|0")
		c.Must("verify", "42")
		s1.Exec(stray)
		c.Run("verify", "42").Expect(refusal.Differ, "42000000001")
	})
}

func TestWhatHasNoMeaningHereIsRefusedInTheseModesOwnWords(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		c := pgtest.ShardsWith(t, options)
		refused := func(status refusal.Status, text string, args ...string) string {
			t.Helper()
			result := c.Run(args...).Expect(status, text)
			for _, foreign := range []string{"bucket column", "bucket_column", "one value", "follows"} {
				if strings.Contains(result.Stdout+result.Stderr, foreign) {
					t.Errorf("%q has no meaning here: %s", foreign, result)
				}
			}
			return result.Stderr
		}
		mode := fmt.Sprintf("bucket_by = %q", options.BucketBy)
		refused(refusal.Usage, mode, "split", "42", "--at", "5")
		refused(refusal.Usage, mode, "merge", "42", "7")
		refused(refusal.Usage, mode, "init", "--buckets", "4")
		refused(refusal.Usage, mode, "assign", "public", "s1")
		refused(refusal.Usage, "unknown bucket", "locate", "nobody")
		refused(refusal.Usage, "unknown bucket", "move", "nobody", "--to", "s1")
		if routes := c.Status().Routes; len(routes) != 3 {
			t.Errorf("the routes are now %v", routes)
		}

		c.ExecAll(`CREATE TABLE countries (id int PRIMARY KEY); CREATE TABLE jobs (id int PRIMARY KEY)`)
		c.DB("s0").Exec(`INSERT INTO countries VALUES (1)`)
		refused(refusal.Refused, "public.jobs", "check")
		refused(refusal.Refused, "public.countries", "move", "42", "--to", "s1")
		c.Configure(patient + c.Remedy("", "would stay behind: public.countries"))
		c.Must("init")
		c.Move("42", "s1")
	})
}

func TestAnEmptyShardIsToldHowToGetTheHomeTables(t *testing.T) {
	t.Parallel()
	c := tenants(t, "tables.users.home = 's0'\n", "a")
	c.DB("s0").Exec("CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1)")
	c.Must("init")
	c.Run("move", "a", "--to", "s1").Expect(refusal.Refused, "bucketshift init --copy-schema")
	c.Must("init", "--copy-schema")
	c.Move("a", "s1")
	c.DB("s1").Await("the home's row", "SELECT count(*) = 1 FROM users")
}

// The standby that takes over has none of the cutover.
func TestRecoverAfterAFailoverOfEitherEnd(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		options.Catalog = true
		c := pgtest.ShardsWith(t, options)
		for bucket, lost := range map[string]struct{ shard, owner, other string }{"42": {"s0", "s1", "s0"}, "7": {"s1", "s0", "s1"}} {
			db, writers := c.DB(lost.shard), c.StartWriters(bucket, gently)
			standby := db.Standby(pgtest.SpareName)
			db.AwaitSpare()
			move := c.StartAt(hook.BeforeFence, "move", bucket, "--to", "s1")
			ledger := writers.Stop()
			db.AwaitSpare()
			standby.Crash()
			if lost.shard == "s0" {
				c.Must("waive", "s0", pgtest.SpareName)
			}
			move.HoldAt(hook.Routed)
			move.Release(hook.BeforeFence)
			move.Await(hook.Routed)
			move.Kill()
			db.FailOverInPlace(standby)

			c.Must("recover")
			c.AssertHolds(lost.owner, bucket, ledger)
			c.DB(lost.other).WantCode(c.In(bucket)+"DELETE FROM items", map[string]string{"s0": "BS002", "s1": "BS004"}[lost.other])
			writers = c.StartWriters(bucket, gently)
			c.Move(bucket, "s1")
			c.Must("cleanup", bucket, "--now", "--force")
			c.DB("s0").Want(c.In(bucket)+"SELECT count(*) FROM items", "0")
			c.AssertHolds("s1", bucket, writers.Stop())
		}
		c.AssertNoLeftovers()
	})
}

// The privileges of mover are those in docs/guides/setup.md.
func TestARoleThatIsNoSuperuserMovesATenant(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		options.Config += "no_virtual_columns = true\n" // from PostgreSQL 18, check asks such a role for it
		if options.BucketBy == "tables" {
			options.Config += "buckets.a = 'a.*'\n"
		}
		c := pgtest.New(t, options)
		s0, s1 := c.DB("s0"), c.DB("s1")
		c.ExecAll(`
			CREATE ROLE owner; CREATE ROLE app; CREATE ROLE mover LOGIN REPLICATION;
			GRANT owner, pg_read_all_stats TO mover;
			GRANT CREATE, TEMPORARY ON DATABASE app TO mover;
			GRANT SET ON PARAMETER session_replication_role TO mover`)
		s0.Exec("CREATE SCHEMA a AUTHORIZATION owner; SET ROLE owner;" + in("a") + shop + stock + `
			GRANT USAGE ON SCHEMA a TO app; GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA a TO app;
			ALTER DEFAULT PRIVILEGES IN SCHEMA a GRANT SELECT ON TABLES TO app;
			ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON orders TO app USING (customer = 1)`)
		c.ConnectAs("mover")
		c.Must("init", "--copy-schema")
		c.Must("check", "a", "--to", "s1")
		c.Must("plan")
		w := startWriter(t, c, "a")
		c.Move("a", "s1")
		s1.Exec("ALTER TABLE a.history ADD vip boolean")
		c.Must("rollback", "a")
		c.Must("cleanup", "a", "--now")
		c.Move("a", "s1")
		w.judge(s1)
		wantAlike(t, c, schemaFlag("a"))
		s0.WantCode("SET ROLE app; INSERT INTO a.history VALUES (1)", "BS002")
		s1.Exec("SET ROLE app; INSERT INTO a.history VALUES (1)")
		c.Must("cleanup", "a", "--now")
		c.Must("uninstall")
	})
}
