package engine

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// leaveBacklog kills a held move, and writes 80 MB of WAL. One transaction is open through all of it.
func leaveBacklog(t *testing.T, midway string) *pgtest.Cluster {
	t.Helper()
	c := pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "max_pause = \"60s\"\n"})
	source := c.DB("s0")
	c.Hold(bucket, "s1").Kill()
	long := source.Session("BEGIN;" + enter + "INSERT INTO request_log VALUES (42, 0)")
	for part := 1; part <= 4; part++ {
		writers := c.StartWriters(bucket)
		writers.AwaitCommits(20)
		c.AssertHolds("s0", bucket, writers.Stop())
		source.FillWAL(20)
		source.Exec(enter+`
			INSERT INTO items SELECT 42000000000 + 10000 * $1::integer + n, 42, n, 1 FROM generate_series(1, 5000) n;
			UPDATE items SET val = val + 1, row_version = row_version + 1 WHERE bucket = 42 AND item_id % 3 = 0;
			DELETE FROM items WHERE bucket = 42 AND item_id % 7 = $1::integer`, part)
		source.Exec("BEGIN;" + enter + "DELETE FROM items WHERE bucket = 42; ROLLBACK")
		source.Exec("SELECT bucketshift.enter('7'); UPDATE items SET val = val + 1 WHERE bucket = 7")
		if part == 2 {
			source.Exec(midway)
		}
	}
	long.Exec("INSERT INTO request_log VALUES (42, 1); COMMIT")
	return c
}

func TestLargeBacklogIsCaughtUp(t *testing.T) {
	t.Parallel()
	for name, kills := range map[string]int{"at one go": 0, "by drivers that are killed": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := leaveBacklog(t, "")
			writers := c.StartWriters(bucket)
			var all []*pgtest.Process
			for range kills {
				killed := c.StartMove(bucket, "s1", pgtest.Flags("--hold"), pgtest.HoldAt(hook.Applied))
				killed.Await(hook.Applied)
				killed.Kill()
				all = append(all, killed)
			}
			last := c.StartMove(bucket, "s1")
			last.Wait().Expect(refusal.Done)
			c.AssertHolds("s1", bucket, writers.Stop())
			c.AssertNoLeftovers()
			if again := workOf(append(all, last)...); again.slots > 0 {
				t.Errorf("the backlog was not read: %+v", again)
			}
		})
	}
}

func TestUnguardedWriteInALargeBacklogIsNoticed(t *testing.T) {
	t.Parallel()
	c := leaveBacklog(t, "INSERT INTO request_log VALUES (42, 2)")
	c.Run("cutover", bucket).Expect(refusal.Refused, "request_log", "guard")
}

// These readers acknowledge nothing as they go, so they must not wait for that.
func TestBacklogOfAStreamThatIsOnlySearched(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		killedAt hook.Step
		command  []string
	}{
		"resuming":        {hook.Ready, []string{"cutover", bucket}},
		"cancelling":      {hook.Ready, []string{"cancel", bucket}},
		"rolling forward": {hook.Committed, []string{"move", bucket, "--to", "s1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			c.StartMoveAt(test.killedAt, bucket, "s1").Kill()
			c.DB("s0").FillWAL(20)
			c.DB("s1").FillWAL(20)
			c.Must(test.command...)
			c.AssertNoLeftovers()
		})
	}
}

// A little WAL can decode to a lot of text, all of which a read by SQL would spool on the source.
func TestBacklogMakesNoTemporaryFileOnTheSource(t *testing.T) {
	t.Parallel()
	c := shop.start(t)
	source := c.DB("s0")
	c.Hold(bucket, "s1").Kill()
	source.FillWAL(10)
	source.Exec("SELECT bucketshift.enter('7'); INSERT INTO orders SELECT n, 7, repeat(md5(n::text), 3000) FROM generate_series(710001, 710200) n")
	cutOverShop(t, c)
	source.AwaitDisconnected()
	if spooled := source.Int("SELECT temp_bytes FROM pg_stat_database WHERE datname = current_database()"); spooled > 0 {
		t.Errorf("the source has written %d bytes of temporary files", spooled)
	}
}
