package home

import (
	"context"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// loseChanges fails s1 over to a standby that lacks what s0 has written meanwhile. The subscription resumes past that.
func loseChanges(t *testing.T, c *pgtest.Cluster, changes string) {
	s0 := c.DB("s0")
	c.AwaitSpare("s1")
	c.Spare("s1").Stop()
	s0.Exec(changes)
	s0.Await("the subscription to confirm the changes", `SELECT bool_and(confirmed_flush_lsn >= $1::pg_lsn) FROM pg_replication_slots`,
		s0.Value(`SELECT pg_current_wal_lsn()`))
	c.Fail("s1")
	c.Promote("s1")
	s0.Exec(`INSERT INTO tags VALUES ('after')`)
	c.DB("s1").Await("the subscription to resume", `SELECT count(*) = 1 FROM tags WHERE name = 'after'`)
	if s0.Value(contents) == c.DB("s1").Value(contents) {
		t.Fatal("the failover has lost nothing")
	}
}

// keepWriting inserts, updates and deletes users until stop is called.
func keepWriting(t *testing.T, db *pgtest.DB) (stop func()) {
	var stopped atomic.Bool
	var writer sync.WaitGroup
	conn := db.Connect()
	writer.Go(func() {
		for !stopped.Load() {
			_, err := conn.Exec(context.Background(), `
				INSERT INTO users (password) VALUES ('brief');
				UPDATE users SET password = random() WHERE id = 50;
				DELETE FROM users WHERE password = 'brief' AND id < currval('users_id_seq') - 5;
				SELECT pg_sleep(0.005)`)
			if err != nil {
				t.Errorf("a writer on the home failed: %v", err)
				return
			}
		}
	})
	stop = func() { stopped.Store(true); writer.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestRecoverWritesWhatASubscribersFailoverHasLost(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	start(c, "s1")
	c.Must("enforce", "on")
	c.Move("1", "s1")
	c.AddSpare("s1")
	loseChanges(t, c, `
		UPDATE users SET password = 'new' WHERE id <= 20;
		UPDATE users SET email = NULL WHERE id = 1; UPDATE users SET email = '1' WHERE id = 2; UPDATE users SET email = '2' WHERE id = 1;
		DELETE FROM users WHERE id > 95;
		INSERT INTO users (email) VALUES ('late');
		DELETE FROM all_tags WHERE ctid = (SELECT min(ctid) FROM all_tags WHERE name = 'twice')`)
	s0, s1 := c.DB("s0"), c.DB("s1")
	s1.Exec(`SET session_replication_role = replica; INSERT INTO users VALUES (-1, 'only here')`)
	untouched := s1.Value(`SELECT xmin FROM users WHERE id = 60`)

	wantState(t, c, "stale")
	once := strings.Count(c.Must("status", "--json").Stdout, "may have missed changes")
	watch := c.Start([]string{"status", "--watch", "--json"})
	pgtest.Eventually(t, "a watch to warn each time", func() bool { return once > 0 && strings.Count(watch.Stdout(), "may have missed changes") > once })
	watch.Kill()
	c.Must("status").Expect(refusal.Done, "may have missed changes")
	c.Run("check").Expect(refusal.Refused, "may have missed changes", "bucketshift recover")

	stop := keepWriting(t, s0)
	for _, step := range []hook.Step{hook.HomeDetached, hook.HomeWritten} {
		c.StartAt(step, "recover").Kill()
		wantState(t, c, "stale")
		s1.Want(`SELECT count(*) FROM users WHERE id BETWEEN 1 AND 100`, "100")
	}
	c.Must("recover").Expect(refusal.Done, "subscribed again", "bucketshift.home_replaced")
	stop()
	awaitEqual(t, s0, s1)
	wantState(t, c, "current")
	s1.Want(`SELECT xmin FROM users WHERE id = 60`, untouched)
	s1.Want(`SELECT count(*) FROM posts`, "10")
	s1.Want(`SELECT deleted FROM bucketshift.home_replaced WHERE old_row ->> 'email' = 'only here'`, "t")
	s1.Want(`SELECT count(*) FROM bucketshift.home_replaced WHERE old_row ->> 'password' = 'old' AND (old_row ->> 'id')::int <= 20`, "20")
	c.Must("recover").Expect(refusal.Done, "nothing to recover")
}

func TestAMoveRepairsItsTargetsHomeTablesBeforeItCutsOver(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	start(c, "s1")
	c.AddSpare("s1")
	loseChanges(t, c, `UPDATE users SET password = 'new'`)
	move := c.StartAt(hook.Committed, "move", "1", "--to", "s1")
	c.DB("s1").Want(`SELECT count(*) FROM users WHERE password = 'new'`, "100")
	move.Release(hook.Committed)
	move.Wait().Expect(refusal.Done)
}

func TestAHomeThatFailsOverOrIsRestoredFeedsItsSubscribersAgain(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	start(c, "s1")
	s1 := c.DB("s1")
	backup := c.DB("s0").ColdCopy()
	// A restart loses nothing, so the subscription is only compared.
	before := s1.Value(`SELECT oid FROM pg_subscription`)
	c.Must("recover").Expect(refusal.Done, "compared, and equal")
	s1.Want(`SELECT oid FROM pg_subscription`, before)

	// The restored home has its slot, and writes positions that the subscription has already passed.
	c.DB("s0").Exec(`INSERT INTO users (email) SELECT 'lost' || n FROM generate_series(1, 200) n`)
	awaitEqual(t, c.DB("s0"), s1)
	c.DB("s0").Restore(backup)
	c.DB("s0").Exec(`UPDATE users SET password = 'restored' WHERE id = 1`)
	c.Must("recover")
	awaitEqual(t, c.DB("s0"), s1)
	s1.Want(`SELECT count(*) FROM bucketshift.home_replaced WHERE deleted`, "200")
	c.DB("s0").Want(`INSERT INTO users DEFAULT VALUES RETURNING id > 300`, "t") // posts may refer to the lost ids

	// The subscription knows only the first server's address, and serve is alone to see the failover.
	c.AddSpare("s0")
	c.StartServe()
	c.Fail("s0")
	c.Promote("s0")
	c.DB("s0").Exec(`INSERT INTO users (email) VALUES ('promoted')`)
	awaitEqual(t, c.DB("s0"), s1)
	c.DB("s0").Want(`SELECT count(*) = 1 AND bool_and(to_jsonb(s) ->> 'failover' IS DISTINCT FROM 'false') FROM pg_replication_slots s`, "t")
}

func TestASwitchoverLeavesNoSlotOnTheDemotedHome(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	c.AddSpare("s0")
	start(c, "s1")
	c.SwitchOver("s0")
	c.Spare("s0").Restart()
	c.Spare("s0").Want(`SELECT count(*) FROM pg_replication_slots`, "1")
	c.DB("s0").Exec(`UPDATE users SET password = 'new'`)
	c.Must("recover")
	c.DB("s1").Want(contents, c.DB("s0").Value(contents))
	c.Spare("s0").Want(`SELECT count(*) FROM pg_replication_slots`, "0")
}

func TestStatusSaysThatASubscriptionCountsAsASynchronousStandby(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	start(c, "s1")
	if subscriptions(c)[0].Synchronous {
		t.Error("the subscription is called synchronous, with no synchronous_standby_names")
	}
	c.DB("s0").Set("synchronous_standby_names", "*")
	c.Must("status").Expect(refusal.Done, "count as a synchronous standby")
	if !subscriptions(c)[0].Synchronous {
		t.Error("the JSON does not call the subscription synchronous")
	}
}

func TestNoPasswordReachesAServersLog(t *testing.T) {
	t.Parallel()
	c := forum(t, "s0", "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`
		CREATE ROLE dba LOGIN REPLICATION PASSWORD 'hunter2'; GRANT SET ON PARAMETER session_replication_role TO dba;
		ALTER DATABASE app OWNER TO dba; ALTER TABLE users OWNER TO dba; ALTER TABLE posts OWNER TO dba;
		ALTER TABLE tags OWNER TO dba; ALTER TABLE all_tags OWNER TO dba`)
	s1.Restart(localpg.Settings{"log_statement": "all"})
	for _, name := range []string{"s0", "s1"} {
		address, err := url.Parse(c.DB(name).URL)
		if err != nil {
			t.Fatal(err)
		}
		address.User = url.UserPassword("dba", "hunter2")
		c.SetURL(name, address.String())
	}
	c.Run("init").Expect(refusal.Refused, "CREATE SUBSCRIPTION")
	s1.Exec(`ALTER ROLE dba SUPERUSER`)
	start(c, "s1")

	// Without the right to subscribe, a restart needs no help, and a lost slot names the help that it needs.
	s1.Exec(`ALTER SUBSCRIPTION ` + s1.Value(`SELECT subname FROM pg_subscription`) + ` OWNER TO postgres; ALTER ROLE dba NOSUPERUSER`)
	s0.Restart()
	c.Must("recover").Expect(refusal.Done, "compared, and equal")
	s1.Stop()
	s0.Await("the slot to be dropped", `SELECT count(pg_drop_replication_slot(slot_name)) = 1 FROM pg_replication_slots WHERE NOT active`)
	s1.Restart()
	c.Run("recover").Expect(refusal.Refused, "with a superuser in the URL of s1")
	c.SetURL("s1", s1.URL)
	c.Must("recover")
	wantState(t, c, "current")

	if log := s1.Server.Log(); !strings.Contains(log, "home_statement") || strings.Contains(log, "hunter2") {
		t.Error("the server's log has the password, or lacks the statements that ought to be there")
	}
}
