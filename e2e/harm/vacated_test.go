package harm

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const triggers = `SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'zz\_bucketshift%'`

func TestAfterCleanupAShardRefusesNewRowsOfTheBucket(t *testing.T) {
	t.Parallel()
	for by, name := range map[string]string{"value": bucket, "range": "40..50"} {
		t.Run(by, func(t *testing.T) {
			t.Parallel()
			config := "bucket_by = \"" + by + "\"\n"
			c := withTables(t, config+uploadsFollow, blog, blogRows)
			s0 := c.DB("s0")
			c.ExecAll(`CREATE ROLE app_` + by + `; GRANT ALL ON posts, uploads TO app_` + by)
			app := `SET ROLE app_` + by + `; `
			old := s0.Session(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
			c.Must("move", name, "--to", "s1")
			c.Must("cleanup", name, "--now")

			s0.WantCode(app+`INSERT INTO posts VALUES (100, 7), (101, 42)`, pg.Moved)
			s0.WantCode(app+`INSERT INTO uploads VALUES (100, 1)`, "23503")
			if old.Try(`INSERT INTO posts VALUES (102, 42)`) == nil {
				t.Error("a snapshot from before the move has let a row in")
			}
			old.Exec(`ROLLBACK`)
			// Its own tenants, new ones and rows without one are written as before, and so is the audit trail of a deletion.
			s0.WantCode(app+`INSERT INTO posts VALUES (103, 7), (104, 8), (105, NULL); INSERT INTO uploads VALUES (103, 103)`, "")
			s0.WantCode(app+`DELETE FROM posts WHERE id = 104; INSERT INTO uploads VALUES (104, 104)`, "")
			s0.WantCode(app+`SELECT bucketshift.enter('7'); INSERT INTO uploads VALUES (105, 999)`, "")
			c.DB("s1").Want(triggers, "0")

			// A new table is covered, and one that now stays is not.
			c.Configure(settings + config + uploadsStay)
			migrate(c, `CREATE TABLE notes (id int PRIMARY KEY, bucket int)`).Expect(refusal.Done)
			s0.WantCode(`INSERT INTO notes VALUES (1, 42)`, pg.Moved)
			s0.WantCode(`INSERT INTO uploads VALUES (100, 1)`, "")
			c.Must("enforce", "on")
			c.Must("enforce", "off")
			s0.WantCode(`INSERT INTO posts VALUES (101, 42)`, pg.Moved)

			c.Must("move", name, "--to", "s0")
			s0.WantCode(`INSERT INTO posts VALUES (101, 42)`, "")
			c.Must("uninstall")
			s0.Want(triggers, "0")
		})
	}
}

func TestCleanupWaitsForATransactionFromBeforeTheCutover(t *testing.T) {
	t.Parallel()
	c := withTables(t, uploadsFollow, blog, blogRows)
	c.Move("7", "s1")
	c.Must("cleanup", "7", "--now") // from here on, no cleanup has to lock the tables
	move := c.Hold(bucket, "s1")
	late := c.DB("s0").Session(`BEGIN; INSERT INTO posts VALUES (99, 42)`)
	c.Must("cutover", bucket)
	move.Wait()
	c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "still open")
	late.Exec(`COMMIT`)
	c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "posts", "skipped the guard")
}
