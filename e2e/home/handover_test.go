package home

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// signUps makes users on whichever shard takes them, with a writer on each. stop returns those that were acknowledged.
func signUps(t *testing.T, c *pgtest.Cluster, shards ...string) (stop func() []string) {
	var stopped atomic.Bool
	var writers sync.WaitGroup
	acknowledged := make([][]string, len(shards))
	for i, shard := range shards {
		conn := c.DB(shard).Connect()
		writers.Go(func() {
			for n := 0; !stopped.Load(); n++ {
				var row string
				err := conn.QueryRow(context.Background(), `INSERT INTO users (email) VALUES ($1) RETURNING id || ' ' || email`, fmt.Sprint(shard, "-", n)).Scan(&row)
				if err == nil {
					acknowledged[i] = append(acknowledged[i], row)
				} else if !refusesWrites(err) {
					t.Errorf("a sign-up on %s failed: %v", shard, err)
					return
				}
				time.Sleep(10 * time.Millisecond) // the writers' pace
			}
		})
	}
	stop = func() []string {
		stopped.Store(true)
		writers.Wait()
		return slices.Sorted(slices.Values(slices.Concat(acknowledged...)))
	}
	t.Cleanup(func() { stop() })
	return stop
}

// takers lists the shards that accept a write to users.
func takers(c *pgtest.Cluster, shards ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(shards), func(shard string) bool {
		return refusesWrites(c.DB(shard).Try(`UPDATE users SET password = password WHERE id = 1`))
	}), " ")
}

func TestAHomeIsHandedOverUnderWritersWhereverInitIsKilled(t *testing.T) {
	t.Parallel()
	shards := []string{"s0", "s1", "s2"}
	c := forum(t, "s0", shards...)
	start(c, "s1", "s2")
	c.Must("enforce", "on")
	stop := signUps(t, c, shards...)
	wantTakers := func(when string, allowed ...string) {
		t.Helper()
		if got := takers(c, shards...); !slices.Contains(allowed, got) {
			t.Fatalf("%s, the shards that take writes are %q, want one of %q", when, got, allowed)
		}
	}

	// A handover that has not passed its point of no return can be called off.
	c.Configure(homeOn("s2"))
	c.StartAt(hook.HomeFenced, "init").Kill()
	wantTakers("with the old home fenced", "")
	c.Must("status").Expect(refusal.Done, "bucketshift init")
	c.Configure(homeOn("s0"))
	c.Must("init")
	wantTakers("after the rule was set back", "s0")

	// Each run is killed one statement later than the last.
	c.Configure(homeOn("s1"))
	for finished, steps := false, 1; !finished; steps++ {
		run := c.Start([]string{"init"}, pgtest.HoldAt(hook.HomeStepped, hook.HomeOpened))
		for step := 1; step <= steps && !finished; step++ {
			pgtest.Eventually(t, "the next statement", func() bool {
				return run.Count(hook.HomeStepped) >= step || run.Reached(hook.HomeOpened) || run.Exited()
			})
			if run.Exited() {
				t.Fatal(run.Wait())
			}
			finished = run.Reached(hook.HomeOpened)
			wantTakers("during the handover", "s0", "", "s1")
			if step < steps && !finished {
				run.Next(hook.HomeStepped)
			}
		}
		run.Kill()
	}
	c.Must("init")
	wantTakers("after the handover", "s1")
	c.DB("s1").Await("a sign-up on the new home", `SELECT count(*) > 0 FROM users WHERE email LIKE 's1-%'`)

	acknowledged := stop()
	got := c.DB("s1").Query(`SELECT id || ' ' || email FROM users WHERE id > 100`)
	if slices.Sort(got); !slices.Equal(got, acknowledged) {
		t.Errorf("the new home has %d new users, and %d were acknowledged", len(got), len(acknowledged))
	}
	awaitEqual(t, c.DB("s1"), c.DB("s0"), c.DB("s2"))
	c.DB("s0").Want(`SELECT count(*) FROM pg_replication_slots UNION ALL SELECT count(*) FROM pg_publication`, "0\n0")
	c.Must("check")
	c.Move("1", "s2")

	// The old home stays closed without enforce, and until uninstall.
	c.Must("enforce", "off")
	wantTakers("without enforce", "s1")
	if err := c.DB("s0").Try(`TRUNCATE tags`); !refusesWrites(err) {
		t.Errorf("TRUNCATE on the old home gave: %v", err)
	}
	c.Must("uninstall")
	c.AssertNoLeftovers()
	wantTakers("after uninstall", "s0 s1 s2")
}

func TestAHandoverThatCannotFinishLeavesTheOldHomeOpen(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	start(c, "s1")
	backup := c.DB("s0").ColdCopy()
	c.Hold("1", "s1").Kill()
	c.Configure(homeOn("s1"))
	c.Run("init").Expect(refusal.Refused, "bucketshift cancel 1")
	c.Must("cancel", "1")

	// The new home's standby stops with the writers already stopped. Promoted, it would lack their last commits.
	c.AddSpare("s1")
	run := c.StartAt(hook.HomeFenced, "init")
	c.Spare("s1").Stop()
	run.Release(hook.HomeFenced)
	run.Wait().Expect(refusal.Refused, "a failover could undo")
	if got := takers(c, "s0", "s1"); got != "s0" {
		t.Fatalf("the shards that take writes are %q, want the old home", got)
	}
	c.Spare("s1").Restart()
	c.Must("init")
	c.DB("s1").Exec(`UPDATE users SET password = 'new'`)

	// A restore makes the old home one again. Its rows must not overwrite the new home's.
	c.DB("s0").Restore(backup)
	c.Must("status").Expect(refusal.Done, "another shard publishes that table too")
	c.Run("recover").Expect(refusal.Refused, "bucketshift init")
	c.Must("init")
	if got := takers(c, "s0", "s1"); got != "s1" {
		t.Errorf("the shards that take writes are %q, want the new home", got)
	}
	awaitEqual(t, c.DB("s1"), c.DB("s0"))
	c.DB("s0").Want(`SELECT count(*) FROM users WHERE password = 'new'`, "100")
}

func TestAHomeThatIsGoneForGoodIsReplacedOnlyOnPurpose(t *testing.T) {
	t.Parallel()
	c := forum(t, "s1", "s0", "s1")
	s0 := c.DB("s0")
	c.DB("s1").Exec(`DELETE FROM posts`)
	start(c, "s0")
	c.Must("enforce", "on")
	c.DB("s1").Crash()
	config := fmt.Sprintf("bucket_column = 'bucket'\n%s[shards]\ns0 = %q\n", homeOn("s0"), s0.URL)
	if err := os.WriteFile(c.ConfigPath, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	_, remedy, _ := strings.Cut(c.Run("init").Expect(refusal.Refused, "is not in the configuration").Stderr, "on s0: ")
	s0.Exec(remedy)
	c.Must("init")
	s0.Want(`INSERT INTO users DEFAULT VALUES RETURNING id`, "101")
}
