package engine

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

func TestAssignDoesNotReadTheOtherBuckets(t *testing.T) {
	t.Parallel()
	const (
		buckets = 5000
		tuples  = `SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_user_tables WHERE schemaname = 'bucketshift' AND relname IN ('guard', 'route')`
	)
	c := database{
		both:   "CREATE TABLE docs (id int PRIMARY KEY, bucket int NOT NULL)",
		source: "INSERT INTO docs SELECT n, n FROM generate_series(1, 5000) n",
	}.start(t)
	c.ExecAll("ANALYZE")
	if read := counted(c, tuples, func() { c.Must("assign", "9999", "s1") }); read == 0 || read >= buckets {
		t.Errorf("beside %d buckets, assign read %d guards and routes", buckets, read)
	}
	wantRows(t, c.DB("s0").Query("SELECT shard FROM bucketshift.route WHERE bucket = '9999'"), []string{"s1"})
	c.Run("assign", "9999", "s0").Expect(refusal.Refused, "belongs to s1 already")
	c.DB("s0").Exec("INSERT INTO docs VALUES (0, 8888)")
	c.Run("assign", "8888", "s1").Expect(refusal.Refused, "is not empty")
}
