package engine

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Each of these ends with a copy by difference, which would delete the row without a word.
func TestCopyByDifferenceSparesAStrayWrite(t *testing.T) {
	t.Parallel()
	const (
		stray     = "INSERT INTO tags (id, bucket, n) VALUES (555555, 42, 1)"
		migration = "ALTER TABLE tags ADD colour text"
	)
	apart := func(first, second string) func(*pgtest.Cluster) {
		return func(c *pgtest.Cluster) {
			defer c.Hold(bucket, "s1").Kill()
			c.DB(first).Exec(migration)
			c.AwaitWaitingFor(bucket, "tags", second)
			c.DB("s1").Exec(stray)
			c.DB(second).Exec(migration)
		}
	}
	for name, test := range map[string]struct {
		table  string
		happen func(*pgtest.Cluster)
	}{
		"while the source is a migration ahead": {"tags", apart("s0", "s1")},
		"while the target is":                   {"tags", apart("s1", "s0")},
		"in an altered table, with no driver": {"tags", func(c *pgtest.Cluster) {
			c.Hold(bucket, "s1").Kill()
			c.DB("s1").Exec(stray)
			c.ExecAll(migration)
		}},
		"before the copy is planned": {"tags", func(c *pgtest.Cluster) {
			move := c.StartMove(bucket, "s1", pgtest.Flags("--hold"), pgtest.HoldAt(hook.SlotCreated))
			defer move.Kill()
			move.Await(hook.SlotCreated)
			c.DB("s1").Exec(stray)
			move.Release(hook.SlotCreated)
			move.Await(hook.Ready)
		}},
		"in the copy, before an ALTER": {"tags", func(c *pgtest.Cluster) {
			c.StartMoveAt(hook.Copied, bucket, "s1").Kill()
			c.DB("s1").Exec(stray)
			c.ExecAll(migration)
		}},
		"in the copy, before a restart": {"tags", func(c *pgtest.Cluster) {
			c.DB("s0").Exec(enter + "DELETE FROM tags WHERE bucket = 42")
			c.StartMoveAt(hook.Copied, bucket, "s1").Kill()
			c.DB("s1").Exec(stray)
			c.DB("s0").Restart()
		}},
		"in a new partition": {"hits", func(c *pgtest.Cluster) {
			c.Hold(bucket, "s1").Kill()
			c.ExecAll("CREATE TABLE hits_2 PARTITION OF hits FOR VALUES IN (2)")
			c.DB("s1").Exec("INSERT INTO hits VALUES (555555, 42, 2)")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			test.happen(c)
			c.Run("cutover", bucket).Expect(refusal.Differ, test.table, "555555")
			wantRows(t, c.DB("s1").Query("SELECT id FROM "+test.table+" WHERE id = 555555"), []string{"555555"})
			c.Must("verify", bucket, "--repair")
			cutOverShop(t, c)
		})
	}
}

// The move has never read the new table, so nothing shows that the source ever had the row.
func TestRowInATableThatIsNewToTheMoveIsNotDeleted(t *testing.T) {
	t.Parallel()
	const row = "INSERT INTO late VALUES (555555, 42)"
	c := shop.start(t)
	c.Hold(bucket, "s1").Kill()
	c.ExecAll("CREATE TABLE late (id int PRIMARY KEY, bucket int NOT NULL)")
	c.DB("s1").Exec(row)
	c.Run("cutover", bucket).Expect(refusal.Refused, "1 of its rows in public.late", "copy those rows to s0, and add --force")
	wantRows(t, c.DB("s1").Query("SELECT id FROM late"), []string{"555555"})

	c.DB("s0").Exec(enter + row)
	c.Must("move", bucket, "--to", "s1", "--force")
	wantRows(t, c.DB("s1").Query("SELECT id FROM late WHERE bucketshift.owns('42')"), []string{"555555"})
}

// A rewrite gives every row another xmin than that of its receipt.
func TestMigrationInTheCopyIsNoStrayWrite(t *testing.T) {
	t.Parallel()
	for _, migration := range []string{"ALTER TABLE tags ADD colour text", "ALTER TABLE tags ALTER n TYPE bigint"} {
		t.Run(migration, func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			c.StartMoveAt(hook.Copied, bucket, "s1").Kill()
			c.ExecAll(migration)
			cutOverShop(t, c)
		})
	}
}

func TestCancelKeepsAStrayWriteThatItKnowsOfWithoutASlot(t *testing.T) {
	t.Parallel()
	for _, step := range []hook.Step{hook.Copied, hook.CaughtUp} {
		t.Run(string(step), func(t *testing.T) {
			t.Parallel()
			c := shop.start(t)
			c.DB("s1").Restart(localpg.Settings{"wal_level": "replica"})
			c.Must("enforce", "on") // or the move would be refused
			move := c.StartMoveAt(step, bucket, "s1")
			c.DB("s1").Exec("ALTER TABLE tags DISABLE TRIGGER USER; INSERT INTO tags VALUES (555555, 42, 1)")
			move.Release(step)
			move.Wait().Expect(refusal.Differ, "555555")
			c.Must("cancel", bucket)
			wantRows(t, c.DB("s1").Query("SELECT id FROM tags WHERE id = 555555"), []string{"555555"})
		})
	}
}

func TestCancelKeepsAStrayWriteBeforeTheCopyIsPlanned(t *testing.T) {
	t.Parallel()
	c := shop.start(t)
	c.StartMoveAt(hook.SlotCreated, bucket, "s1").Kill()
	c.DB("s1").Exec("INSERT INTO tags VALUES (555555, 42, 1)")
	c.Must("cancel", bucket)
	wantRows(t, c.DB("s1").Query("SELECT id FROM tags"), []string{"555555"})
}
