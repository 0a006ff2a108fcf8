package crash

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Both shards are asked at once which blobs the changed variants belong to, and their answers go into one set.
// CI runs this with -race, since two writes to that set seldom meet by themselves.
func TestBothShardsNameChangedOwnedRows(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{
		Shards: []string{"s0", "s1"},
		Config: longPause + "tables.blobs.owned_by = 'covers'\ntables.variants.follows = 'blobs'\n",
	})
	source, target := c.DB("s0"), c.DB("s1")
	c.ExecAll(`
		CREATE TABLE blobs (id int PRIMARY KEY);
		CREATE TABLE variants (id int PRIMARY KEY, blob int NOT NULL REFERENCES blobs, size int NOT NULL);
		CREATE INDEX ON variants (blob);
		CREATE TABLE covers (bucket int, blob int REFERENCES blobs, PRIMARY KEY (bucket, blob));
		CREATE INDEX ON covers (blob)`)
	source.Exec(`
		INSERT INTO blobs SELECT generate_series(1, 500);
		INSERT INTO variants SELECT id, id, 0 FROM blobs;
		INSERT INTO covers SELECT 42, id FROM blobs`)
	c.Must("init")

	move := c.Hold(bucket, "s1")
	for size := 1; size <= 5; size++ {
		source.Exec("SELECT bucketshift.enter('42'); UPDATE variants SET size = $1", size)
		target.Await("every variant to arrive", "SELECT bool_and(size = $1) FROM variants", size)
	}
	c.Must("cutover", bucket)
	move.Wait().Expect(refusal.Done)
	target.Want("SELECT size, count(*) FROM variants GROUP BY 1", "5|500")
}
