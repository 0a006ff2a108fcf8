package engine

import (
	"fmt"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

func TestSharedRowsTakeFewRoundTripsAndANeighboursNone(t *testing.T) {
	t.Parallel()
	const lookups = 40
	d := database{
		config: "max_pause = \"60s\"\ntables.blobs.owned_by = \"covers\"\n",
		both: `CREATE TABLE blobs (id int PRIMARY KEY, size int);
			CREATE TABLE covers (bucket int, id int REFERENCES blobs, PRIMARY KEY (bucket, id));`,
		source: "INSERT INTO blobs SELECT generate_series(1, 2000); INSERT INTO covers SELECT 42 + id % 2, id FROM blobs;",
	}
	for i := range lookups {
		d.config += fmt.Sprintf("tables.kinds_%d.shared = true\n", i)
		d.both += fmt.Sprintf("CREATE TABLE kinds_%d (id int PRIMARY KEY);", i)
		d.source += fmt.Sprintf("INSERT INTO kinds_%d VALUES (1), (2);", i)
	}
	c := d.start(t)
	relay := c.CountTrips()
	result, trips, chain := relay.Of(c.StartMove("42", "s1"), polls)
	result.Expect(refusal.Done)
	if t.Logf("%d round trips", trips); trips > 150+lookups {
		t.Errorf("want at most %d:\n%s", 150+lookups, chain)
	}
	wantRows(t, c.DB("s1").Query("SELECT count(*), (SELECT count(*) FROM kinds_39) FROM blobs"), []string{"1000|2"})

	// Bucket 42's blobs change on its old shard, while bucket 43 moves the same way.
	move := c.StartMoveAt(hook.BeforeFence, "43", "s1")
	c.DB("s0").Exec("UPDATE blobs SET size = 1")
	move.Release(hook.BeforeFence)
	move.Wait().Expect(refusal.Done)
	wantRows(t, c.DB("s1").Query("SELECT 42 + id % 2, count(size) FROM blobs GROUP BY 1 ORDER BY 1"), []string{"42|0", "43|1000"})
}
