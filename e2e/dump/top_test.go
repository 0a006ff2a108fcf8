package dump

import (
	"fmt"
	"testing"

	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func rank(c *pgtest.Cluster, flags ...string) (ranking rebalance.Ranking) {
	c.Must(append([]string{"top", "--json"}, flags...)...).JSON(&ranking)
	return ranking
}

func TestTopRanksBucketsOnTheirOwners(t *testing.T) {
	t.Parallel()
	c := newCluster(t, twoShards, plainTables, plainRows)
	c.Move("3", "s1")
	for want, flags := range map[string][]string{
		"3: 3 s1 600 1.00, 2 s0 400 0.67, 1 s0 200 0.33,": nil,
		"2: 2 s0 400 0.67, 1 s0 200 0.33,":                {"--shard", "s0"},
		"3: 3 s1 600 1.00,":                               {"--limit", "1"},
	} {
		ranking := rank(c, flags...)
		got := fmt.Sprint(ranking.Total, ":")
		for _, b := range ranking.Buckets {
			got += fmt.Sprintf(" %s %s %d %.2f,", b.Bucket, b.Shard, b.Rows, b.Share)
		}
		if got != want {
			t.Errorf("top %s gives %q, want %q", flags, got, want)
		}
	}
	c.Must("top").Expect(refusal.Done, "3 of 3 buckets, by size", "every row was read")
	c.Run("top", "--by", "count").Expect(refusal.Usage, "give size or load")
	c.Run("top", "--limit", "-1").Expect(refusal.Usage, "--limit")
	c.Run("top", "--shard", "s9").Expect(refusal.Usage, "s9")

	p := c.Start([]string{"top", "--json", "--by", "load", "--look", "1s"})
	pgtest.Eventually(t, "top to end", func() bool {
		c.DB("s0").Exec("SELECT bucketshift.enter('1'); UPDATE a SET body = '' WHERE bucket = 1")
		return p.Exited()
	})
	var ranking rebalance.Ranking
	p.Wait().Expect(refusal.Done).JSON(&ranking)
	if b := ranking.Buckets; b[0].Bucket != "1" || *b[0].WritesPerSecond == 0 || *b[1].WritesPerSecond != 0 {
		t.Errorf("by load, top gives %s", p.Stdout())
	}
	c.AssertNoLeftovers()
}

func TestLoadIsMeasuredOnShardsThatShareAServer(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}})
	c.DB("s0").Exec("CREATE DATABASE neighbour")
	neighbour := *c.DB("s0")
	neighbour.URL += "&dbname=neighbour"
	c.AddShard("s1", &neighbour)
	c.ExecAll(plainTables)
	c.DB("s0").Exec(plainRows)
	c.Init()
	if ranking := rank(c, "--by", "load", "--look", "1s"); ranking.Total != 3 || ranking.Buckets[0].WritesPerSecond == nil {
		t.Errorf("top gives %+v", ranking)
	}
	c.AssertNoLeftovers()
}

func TestAKilledTopLeavesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{}, plainTables, plainRows)
	p := c.Start([]string{"top", "--by", "load", "--look", "5m"})
	c.DB("s0").Await("the look to begin", "SELECT EXISTS (SELECT FROM pg_replication_slots) AND EXISTS (SELECT FROM pg_publication)")
	p.Kill()
	c.DB("s0").Await("the server to tidy up", `SELECT NOT EXISTS (SELECT FROM pg_replication_slots) AND NOT EXISTS (SELECT FROM pg_publication)
		AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'bucketshift%')`)
}
