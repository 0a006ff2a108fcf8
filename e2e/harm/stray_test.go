package harm

import (
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// A stray write skips the guard, on a shard that does not own the bucket. It is acknowledged, and no other copy has it.
var strayWrites = map[string]string{
	"insert": "INSERT INTO items VALUES (42000500000, 42, 777777, 1)",
	"update": "UPDATE items SET val = 777777 WHERE item_id = 42000000900",
}

const (
	strayRows  = "SELECT count(*) FROM items WHERE val = 777777"
	bucketRows = "SELECT count(*) FROM items WHERE bucket = 42"
)

// openWindow makes a reversible move, and returns its driver once the way back is ready.
func openWindow(t *testing.T, c *pgtest.Cluster) *pgtest.Process {
	t.Helper()
	move := c.StartMove(bucket, "s1", pgtest.Flags("--reversible"))
	move.Await(hook.SlotDropped)
	c.AwaitWayBack(bucket, "s0")
	return move
}

// wantKeptUntilForced is what cleanup owes a copy with a stray write.
func wantKeptUntilForced(t *testing.T, c *pgtest.Cluster, shard string) {
	t.Helper()
	for range 2 { // a refusal must not use the evidence up
		c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "--force")
		c.DB(shard).Want(strayRows, "1")
	}
	c.Run("verify", bucket).Expect(refusal.Differ, "any write that only "+shard+" has, then run: bucketshift cleanup 42 --now --force")
	c.Must("cleanup", bucket, "--now", "--force")
	c.DB(shard).Want(bucketRows, "0")
	c.AssertNoLeftovers()
}

func TestStrayWriteAroundAReversibleWindowIsKept(t *testing.T) {
	t.Parallel()
	for kind, write := range strayWrites {
		for _, moment := range []string{"in the window", "with no driver", "before cancel", "after cancel"} {
			t.Run(kind+" "+moment, func(t *testing.T) {
				t.Parallel()
				c := twoShards(t, "")
				move := openWindow(t, c)
				c.DB("s1").Exec(enter + "UPDATE items SET val = 5 WHERE item_id = 42000000001")
				switch moment {
				case "with no driver":
					move.Kill()
				case "after cancel":
					c.Must("cancel", bucket)
				}
				c.DB("s0").Exec(write)
				if moment == "before cancel" {
					c.Must("cancel", bucket)
				}
				wantKeptUntilForced(t, c, "s0")
			})
		}
	}
}

func TestReversibleWindowWithoutAStrayWriteIsCleanedUp(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"cleanup", "cancel", "kill"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			writers, neighbours := c.StartWriters(bucket, gently), c.StartWriters("7", gently)
			move := openWindow(t, c)
			writers.AwaitCommits(10)
			switch end {
			case "cancel":
				c.Must("cancel", bucket)
			case "kill":
				move.Kill()
			}
			c.Must("cleanup", bucket, "--now")
			c.DB("s0").Want(bucketRows, "0")
			c.AssertHolds("s1", bucket, writers.Stop())
			c.AssertHolds("s0", "7", neighbours.Stop())
			c.AssertNoLeftovers()
		})
	}
}

func TestServeKeepsAStrayWriteOfAReversibleWindow(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	c.StartServe()
	c.StartMove(bucket, "s1", pgtest.Flags("--reversible"))
	c.AwaitWayBack(bucket, "s0")
	c.DB("s0").Exec(strayWrites["insert"])
	c.DB("catalog").Exec(`UPDATE bucketshift.copy SET cutover_at = cutover_at - interval '1h'; UPDATE bucketshift.move SET expires_at = expires_at - interval '1h'`)
	pgtest.Eventually(t, "serve to refuse the cleanup", func() bool {
		refused := slices.ContainsFunc(c.Status().Moves, func(m pgtest.Move) bool {
			return m.Source == "s0" && strings.Contains(string(m.Error), "--force")
		})
		c.DB("s0").Want(strayRows, "1")
		return refused
	})
	wantKeptUntilForced(t, c, "s0")
}

func TestStrayWriteOnTheTargetOutlivesCancel(t *testing.T) {
	t.Parallel()
	for kind, write := range strayWrites {
		for name, driven := range map[string]bool{"driven": true, "with no driver": false} {
			t.Run(kind+" "+name, func(t *testing.T) {
				t.Parallel()
				c := twoShards(t, "")
				want := ledgerOf(c, "s0")
				move := c.Hold(bucket, "s1")
				if !driven {
					move.Kill()
				}
				c.DB("s1").Exec(write)
				c.Must("cancel", bucket)
				c.DB("s1").Want(strayRows, "1")
				wantKeptUntilForced(t, c, "s1")
				c.DB("s0").Exec(enter)
				c.AssertHolds("s0", bucket, want)
			})
		}
	}
}

func TestStrayWriteDuringCleanupIsKept(t *testing.T) {
	t.Parallel()
	const (
		tables = `
			CREATE TABLE orders (id int PRIMARY KEY, bucket int NOT NULL, note text);
			CREATE TABLE lines (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders, note text);
			CREATE TABLE drafts (id int PRIMARY KEY, bucket int NOT NULL, note text)`
		rows = `
			INSERT INTO orders SELECT 10 * n, 42 FROM generate_series(1, 1000) n;
			INSERT INTO lines SELECT id, id FROM orders`
		// A follower counts only with its parent, without which it is in no bucket.
		kept = `SELECT count(*) FROM (SELECT note FROM orders UNION ALL SELECT note FROM drafts
			UNION ALL SELECT l.note FROM lines l JOIN orders o ON o.id = order_id) n WHERE note = 'stray'`

		begun       = "SELECT true"
		ordersBegun = "SELECT count(*) < 1000 FROM orders"
	)
	for name, test := range map[string]struct{ once, write string }{
		"update":                     {begun, "UPDATE orders SET note = 'stray' WHERE id = 9000"},
		"insert into a full range":   {begun, "INSERT INTO orders VALUES (9001, 42, 'stray')"},
		"insert into an emptied one": {ordersBegun, "INSERT INTO orders SELECT min(n), 42, 'stray' FROM generate_series(10, 10000, 10) n WHERE n NOT IN (SELECT id FROM orders)"},
		"insert past the last key":   {ordersBegun, "INSERT INTO orders VALUES (20000, 42, 'stray')"},
		"insert into an empty table": {ordersBegun, "INSERT INTO drafts VALUES (1, 42, 'stray')"},
		"update of a follower":       {begun, "UPDATE lines SET note = 'stray' WHERE id = (SELECT max(id) FROM lines)"},
		"insert of a late follower":  {ordersBegun, "INSERT INTO lines SELECT 1, max(id), 'stray' FROM orders"},
	} {
		for way, index := range map[string]string{"by place": "", "by range": "; CREATE INDEX ON orders (bucket, id)"} {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				c := withTables(t, "[tables.lines]\nfollows = \"orders\"\n", tables+index, rows)
				old := c.DB("s0")
				c.Move(bucket, "s1")
				cleanup := c.Start([]string{"cleanup", bucket, "--now"}, pgtest.HoldAt(hook.BatchDeleted))
				for cleanup.Await(hook.BatchDeleted); old.Value(test.once) != "t"; cleanup.Await(hook.BatchDeleted) {
					cleanup.Next(hook.BatchDeleted)
				}
				old.Exec("SET session_replication_role = replica; " + test.write) // or the cleanup's trigger would refuse an INSERT
				old.Want(kept, "1")
				cleanup.Release(hook.BatchDeleted)
				cleanup.Wait().Expect(refusal.Refused, "--force")
				c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "--force")
				old.Want(kept, "1")

				c.Must("cleanup", bucket, "--now", "--force")
				old.Want("SELECT id FROM orders UNION ALL SELECT id FROM lines UNION ALL SELECT id FROM drafts", "")
			})
		}
	}
}
