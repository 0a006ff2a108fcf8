//go:build postgres18

package replicas

import (
	"fmt"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestASubscriberOfBothShardsKeepsTheTenant(t *testing.T) {
	t.Parallel()
	c, warehouse := twoShards(t), pgtest.NewDB(t)
	warehouse.Set("wal_retrieve_retry_interval", "20ms")
	warehouse.Exec(workload.Schema)
	c.ExecAll("CREATE PUBLICATION reports FOR TABLE items, request_log")
	for _, shard := range shards {
		warehouse.Exec(fmt.Sprintf("CREATE SUBSCRIPTION from_%s CONNECTION '%s' PUBLICATION reports WITH (disable_on_error)", shard, c.DB(shard).URL))
	}
	warehouse.Await("the first copy", "SELECT count(*) = 4 FROM pg_subscription_rel WHERE srsubstate = 'r'")
	c.Run("move", bucket, "--to", "s1").Expect(refusal.Refused, "slot from_s1", "does not say")
	c.Configure(settings + c.Remedy("s0", "slot from_s0") + "\n" + c.Remedy("s1", "slot from_s1"))
	c.Run("move", bucket, "--to", "s1").Expect(refusal.Refused, "slot from_s1", "would get each row twice")
	for _, shard := range shards {
		warehouse.Exec(c.Remedy(shard, "would get each row twice"))
		c.DB(shard).Await("it to connect again", "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE query ~ '^START_REPLICATION.*origin .none.')")
	}
	c.Run("check").Expect(refusal.Done, "slot from_s0 (pgoutput) will see neither", "slot from_s1 (pgoutput) will see neither")

	// A row of a bucket that stays shows that the warehouse has all that its shard committed before.
	var version int
	holds := func(after string, ledger *workload.Ledger) {
		t.Helper()
		version++
		for shard, stays := range map[string]int{"s0": 7, "s1": 9} {
			c.DB(shard).Exec("UPDATE items SET val = $1 WHERE item_id = $2::bigint * 1000000000 + 1", version, stays)
		}
		warehouse.Await("both streams", `SELECT count(*) = 2 OR (SELECT NOT bool_and(subenabled) FROM pg_subscription)
			FROM items WHERE item_id IN (7000000001, 9000000001) AND val = $1`, version)
		warehouse.Want("SELECT bool_and(subenabled) FROM pg_subscription", "t")
		rows, err := workload.ReadRows(t.Context(), warehouse.Connect(), bucket)
		if err != nil {
			t.Fatal(err)
		}
		if diff := ledger.Diff(rows); diff != "" {
			t.Fatalf("after %s, the warehouse disagrees with the writers:\n%s", after, diff)
		}
	}
	// The warehouse applies nothing for a while, and the cutover waits for that, since nothing else orders its two streams.
	underWrites := func(args ...string) {
		t.Helper()
		writers := c.StartWriters(bucket, gently)
		stall := warehouse.Session("BEGIN; LOCK items")
		writers.AwaitCommits(5)
		move := c.Start(args)
		c.AwaitWaitingFor(bucket, "the reader of slot from_")
		stall.Exec("COMMIT")
		move.Wait().Expect(refusal.Done)
		writers.AwaitCommits(5)
		holds(args[0], writers.Stop())
	}
	underWrites("move", bucket, "--to", "s1")
	underWrites("rollback", bucket)
	writers := c.StartWriters(bucket, gently)
	c.Must("cleanup", bucket, "--now")
	holds("the cleanup of s1", writers.Stop())
	underWrites("move", bucket, "--to", "s1")
	writers = c.StartWriters(bucket, gently)
	c.Must("cleanup", bucket, "--now")
	holds("the cleanup of s0", writers.Stop())
	c.DB("s0").Want("SELECT count(*) FROM items WHERE bucket = 42", "0")
}

func TestASubscriberOfTheTargetAloneGetsTheTenantDespiteOriginNone(t *testing.T) {
	t.Parallel()
	c, mirror := twoShards(t), pgtest.NewDB(t)
	mirror.Exec(workload.Schema)
	c.DB("s1").Exec("CREATE PUBLICATION reports FOR TABLE items")
	mirror.Exec(fmt.Sprintf("CREATE SUBSCRIPTION mirror CONNECTION '%s' PUBLICATION reports WITH (origin = none)", c.DB("s1").URL))
	mirror.Await("the first copy", "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
	proposed := c.Remedy("s1", "slot mirror")
	c.Configure(settings + "[slots.mirror]\nsees = 'application'")
	c.Run("move", bucket, "--to", "s1").Expect(refusal.Refused, "would never get the bucket's rows")
	c.Configure(settings + proposed)
	c.Move(bucket, "s1")
	mirror.Await("the tenant", "SELECT count(*) = $1 FROM items WHERE bucket = 42", pgtest.SeedRows)
}

func TestALogicalSlotOnAStandbyKeepsTheOldCopy(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	primary := c.DB("s0")
	c.Move(bucket, "s1")
	standby := primary.Standby("reports")
	primary.Exec("SELECT pg_create_physical_replication_slot('reports')")
	standby.Restart(localpg.Settings{"primary_slot_name": "reports", "hot_standby_feedback": "on", "wal_receiver_status_interval": "1s"})
	made := make(chan error, 1)
	go func() { made <- standby.Try("SELECT pg_create_logical_replication_slot('warehouse', 'pgoutput')") }()
	primary.Await("the standby to report its slot", "SELECT pg_log_standby_snapshot() IS NOT NULL AND catalog_xmin IS NOT NULL FROM pg_replication_slots")
	primary.Exec("SELECT pg_log_standby_snapshot()")
	if err := <-made; err != nil {
		t.Fatal(err)
	}
	c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "slot reports (logical slots on its standby)")
	c.Configure(settings + c.Remedy("s0", "slot reports"))
	c.Must("cleanup", bucket, "--now")
}
