package whole

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestALaterWaveLeavesABucketThatIsCutOverAlone(t *testing.T) {
	inBothModes(t, func(t *testing.T, options pgtest.Options) {
		c := pgtest.ShardsWith(t, options)
		s0, s1 := c.DB("s0"), c.DB("s1")
		s0.Exec(`CREATE TABLE "42".tickets (id serial PRIMARY KEY)`)
		// Bucket 7 is busy during the first wave, and so goes in a second.
		betweenWaves := func(from, to *pgtest.DB, target, sql string) {
			t.Helper()
			move := c.StartAt(hook.Ready, "move", "42", "7", "--to", target)
			busy := from.Session("BEGIN; SELECT bucketshift.enter('7')")
			move.HoldAt(hook.TakenOver)
			move.Release(hook.Ready)
			move.Await(hook.TakenOver)
			to.Exec(sql)
			busy.Close()
			move.Release(hook.TakenOver)
			move.Wait().Expect(refusal.Done)
		}
		const ticket = `INSERT INTO "42".tickets DEFAULT VALUES RETURNING id`
		betweenWaves(s0, s1, "s1", ticket)
		s1.Want(ticket, "2")
		betweenWaves(s1, s0, "s0", `CREATE INDEX newer ON "42".items (val); ALTER TABLE "42".tickets ADD CHECK (id > 0)`)
		s0.Want(`SELECT to_regclass('"42".newer') IS NOT NULL, count(*) FROM pg_constraint WHERE conname = 'tickets_id_check'`, "t|1")
	})
}
