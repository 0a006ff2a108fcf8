package group

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

func TestKillAtEveryStepOfAGroup(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient+"chunk_rows = 200\n", "")
	judge := c.write()
	steps := []hook.Step{
		hook.Recorded, hook.Leased, hook.Migrating, hook.Importing, hook.Published, hook.SlotCreated, hook.Planned, hook.ChunkCopied, hook.Copied,
		hook.CaughtUp, hook.Compared, hook.Ready, hook.BeforeFence, hook.Fenced, hook.Watermarked, hook.Drained, hook.Proven,
		hook.Committed, hook.TakenOver, hook.Routed, hook.Sealed, // of the first wave
		hook.Proven, hook.Committed, hook.Sealed, // and of the second
		hook.SlotDropped,
	}
	for _, turn := range []struct {
		owner string
		args  []string
		steps []hook.Step
	}{
		{"s1", c.move("s1"), steps},
		// It differs from a move only in finding old copies on its target.
		{"s0", []string{"rollback", "--buckets-from", c.list}, []hook.Step{hook.Importing, hook.ChunkCopied, hook.Committed, hook.Sealed}},
	} {
		for _, step := range turn.steps {
			c.StartAt(step, turn.args...).Kill()
		}
		c.Must(turn.args...)
		c.wantOwned(turn.owner)
	}
	for _, step := range []hook.Step{hook.CleanupChecked, hook.BatchDeleted, hook.BatchDeleted, hook.Emptied} {
		c.StartAt(step, "cleanup", "--all", "--now").Kill()
	}
	c.Must("cleanup", "--all", "--now")
	judge("s0")
	c.want("s1", tenantsWithRows, "")
	c.AssertNoLeftovers()
}

func TestKillAtEveryStepOfOneBucketsCancel(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient+"chunk_rows = 2\n", "")
	c.hold().Kill()
	for _, step := range []hook.Step{hook.SourceReleased, hook.TargetClosed, hook.CleanupChecked, hook.BatchDeleted, hook.Emptied} {
		c.StartAt(step, "cancel", "1100").Kill()
	}
	c.Must("cancel", "1100")
	cutover := c.Start([]string{"cutover", "1000"})
	cutover.Wait().Expect(refusal.Done)
	if cutover.Count(hook.Compared) > 0 {
		t.Error("the cancel has cost the others their proof")
	}
	c.wantOwned("s1", "1100")
	c.want("s1", "SELECT count(*) FROM items WHERE bucket = 1100", "0")
	c.AssertNoLeftovers()
}

func TestClientsFinishAWaveWhoseDriverDied(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	c.StartAt(hook.Committed, c.move("s1")...).Kill()
	app := c.Client()
	for _, bucket := range []string{"1000", "1039", "1200"} {
		must(t, app.Write(t.Context(), bucket, func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "UPDATE items SET val = 1 WHERE bucket = $1", bucket)
			return err
		}))
	}
	c.want("s1", "SELECT bucket FROM bucketshift.guard WHERE state = 'ACTIVE' ORDER BY 1", "1000 1039")
	// The wave's token is good for no other bucket.
	token := c.DB("s0").Value("SELECT token FROM bucketshift.guard WHERE bucket = '1000'")
	if err := c.DB("s1").Try("SELECT bucketshift.take_over('1200', $1)", token); err == nil {
		t.Fatal("a bucket of a later wave was taken over")
	}
	c.Must(c.move("s1")...)
	c.wantOwned("s1")
	c.want("s1", "SELECT DISTINCT bucket FROM items WHERE val = 1 ORDER BY 1", "1000 1039 1200")
	c.Must("cleanup", "--all", "--now")
}

func TestCatalogLearnsOfAGroupFromTheGuards(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	c.StartAt(hook.Routed, c.move("s1")...).Kill()
	c.loseCatalog()
	c.Must(c.move("s1")...)
	c.want("catalog", "SELECT count(*), count(DISTINCT group_id) FROM bucketshift.move WHERE phase = 'moved'", "250|1")
	c.wantOwned("s1")
	c.loseCatalog()
	c.Must("cleanup", "--all", "--now")
	c.want("s0", tenantsWithRows, "")
	c.AssertNoLeftovers()
}

func (c *crowd) loseCatalog() {
	c.DB("catalog").Exec("TRUNCATE bucketshift.move, bucketshift.copy RESTART IDENTITY CASCADE")
}

func TestCommandForOneBucketRestoresItsWholeGroup(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	c.hold().Kill()
	c.loseCatalog()
	c.DB("s0").Exec("SELECT bucketshift.enter('1100'); UPDATE items SET val = 42 WHERE bucket = 1100")
	c.Must("verify", "1000")
	c.StartAt(hook.Committed, c.move("s1")...).Kill()
	c.loseCatalog()
	c.Must("move", "1200", "--to", "s1") // must leave the first wave's offers alone
	c.Must(c.move("s1")...)
	c.wantOwned("s1")
	c.want("s1", "SELECT sum(val) FROM items WHERE bucket = 1100", "210")
}

func TestNewMoveNeverInheritsTheProofOfOneThatTheCatalogHasLost(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, patient, "")
	c.hold().Kill()
	c.loseCatalog()
	c.Must("move", "7", "--to", "s1")
	c.want("s1", "SELECT count(*) FROM items WHERE bucket = 7", "100")
}
