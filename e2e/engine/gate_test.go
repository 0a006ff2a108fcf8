package engine

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// A moment is when somebody else writes to the target. Each starts from no driver, and returns the cutover that follows.
var moments = []struct {
	name    string
	cutover func(c *pgtest.Cluster, write string) pgtest.Result
}{
	{"while the move is held", func(c *pgtest.Cluster, write string) pgtest.Result {
		defer c.Hold(bucket, "s1").Kill()
		c.DB("s1").Exec(write)
		return c.Run("cutover", bucket)
	}},
	{"with no driver", func(c *pgtest.Cluster, write string) pgtest.Result {
		c.Hold(bucket, "s1").Kill()
		c.DB("s1").Exec(write)
		return c.Run("cutover", bucket)
	}},
	{"in the pause", func(c *pgtest.Cluster, write string) pgtest.Result { return writeAt(c, hook.Fenced, write) }},
}

func writeAt(c *pgtest.Cluster, step hook.Step, write string) pgtest.Result {
	move := c.StartMoveAt(step, bucket, "s1")
	c.DB("s1").Exec(write)
	move.Release(step)
	return move.Wait()
}

func TestChangeOfImportedRowsBlocksTheCutover(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		write, table, key string
		byHand            string // what --repair may not do, since the row is now another bucket's
	}{
		"delete":            {write: "DELETE FROM orders WHERE id = 420777", table: "orders", key: "420777"},
		"update":            {write: "UPDATE orders SET note = 'stray' WHERE id = 420777", table: "orders", key: "420777"},
		"insert":            {write: "INSERT INTO orders VALUES (555555, 42)", table: "orders", key: "555555"},
		"into the bucket":   {write: "UPDATE orders SET bucket = 42 WHERE id = 900050", table: "orders", key: "900050", byHand: "INSERT INTO orders VALUES (900050, 9) ON CONFLICT (id) DO UPDATE SET bucket = 9"},
		"out of the bucket": {write: "UPDATE orders SET bucket = 9 WHERE id = 420777", table: "orders", key: "420777", byHand: "DELETE FROM orders WHERE id = 420777"},
		"follower's delete": {write: "DELETE FROM lines WHERE id = 1420770", table: "lines", key: "1420770"},
		"follower's update": {write: "UPDATE lines SET note = 'stray' WHERE id = 1420770", table: "lines", key: "1420770"},
		"follower's insert": {write: "INSERT INTO lines VALUES (555555, 420777)", table: "lines", key: "555555"},
		"partition's row":   {write: "INSERT INTO hits VALUES (555555, 42, 1)", table: "hits", key: "555555"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			for _, moment := range moments {
				t.Log(moment.name)
				moment.cutover(c, test.write).Expect(refusal.Differ, test.table, test.key)
				c.DB("s0").Exec(enter)
				c.DB("s1").Exec(test.byHand)
				c.Must("verify", bucket, "--repair")
			}
			cutOverShop(t, c)
			c.Must("cleanup", bucket, "--now")
		})
	}
}

func TestTruncateOnTheTargetIsMendedOrBlocksTheCutover(t *testing.T) {
	t.Parallel()
	for _, moment := range moments {
		t.Run(moment.name, func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			want := shopRows(c.DB("s0"))
			if cutover := moment.cutover(c, "TRUNCATE lines"); cutover.Status != refusal.Done {
				cutover.Expect(refusal.Differ, "lines")
				c.Must("verify", bucket, "--repair")
				c.Must("cutover", bucket)
			}
			wantRows(t, shopRows(c.DB("s1")), want)
		})
	}
}

func TestTargetsOwnTenantsNeverBlockTheCutover(t *testing.T) {
	t.Parallel()
	const writes = `SELECT bucketshift.enter('9');
		INSERT INTO orders VALUES (950000, 9); INSERT INTO lines VALUES (950000, 950000), (950001, 900001);
		UPDATE orders SET note = 'ours' WHERE bucket = 9; UPDATE lines SET note = 'ours' WHERE id = 950001;
		DELETE FROM lines WHERE id = 950000; DELETE FROM orders WHERE id IN (950000, 900002);
		INSERT INTO tags VALUES (3, 9, 0); DELETE FROM tags WHERE id = 3` // on the source, a neighbour has that key
	for _, moment := range moments {
		t.Run(moment.name, func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			want := shopRows(c.DB("s0"))
			moment.cutover(c, writes).Expect(refusal.Done)
			wantRows(t, shopRows(c.DB("s1")), want)
			wantRows(t, c.DB("s1").Query("SELECT note, count(*) FROM orders WHERE bucket = 9 GROUP BY 1"), []string{"ours|99"})
			c.Must("cleanup", bucket, "--now")
		})
	}
}

// No check can come between the last one and the COMMIT. So the old copy, which has the row, must stay.
func TestChangeOnTheTargetAfterTheLastCheckKeepsTheOldCopy(t *testing.T) {
	t.Parallel()
	c := shop.start(t)
	want := shopRows(c.DB("s0"))
	if move := writeAt(c, hook.Proven, "DELETE FROM orders WHERE id = 420777"); move.Status != refusal.Done {
		move.Expect(refusal.Differ, "420777")
	}
	c.Run("cleanup", bucket, "--now").Expect(refusal.Refused)
	wantRows(t, shopRows(c.DB("s0")), want)
}

func TestTargetThatCannotHaveASlot(t *testing.T) {
	t.Parallel()
	c := shop.start(t)
	c.DB("s1").Restart(localpg.Settings{"wal_level": "replica"})
	want := shopRows(c.DB("s0"))
	c.StartMove(bucket, "s1").Wait().Expect(refusal.Refused, "no slot can be created there", "bucketshift enforce on")
	c.Must("enforce", "on")
	c.Move(bucket, "s1")
	wantRows(t, shopRows(c.DB("s1")), want)
	c.Must("cleanup", bucket, "--now")
}
