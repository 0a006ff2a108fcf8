package rebalance

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestPlanChangesNothingAndKeepsToTheConfiguration(t *testing.T) {
	c := crowded(t, 11, "default_shard = \"s0\"\n", "s0", "s1", "s2")
	c.DB("s0").Exec(`SELECT bucketshift.enter('12')`) // adopted, so it has no route
	c.Seed("s0", "12", 112)
	p := planOf(c, "--by", "count")
	wantEqual(t, "what s0 holds", [2]int64{p.Shards[0].Before.Buckets, p.Shards[0].Before.Rows}, [2]int64{12, 1278})
	wantEqual(t, "the canary", p.Moves[0].Bucket, "1")
	wantEqual(t, "the space needed", p.Shards[1].Needs+p.Shards[2].Needs, p.Bytes)
	c.Must("plan").Expect(refusal.Done, "SPACE NEEDED", "########", "(canary)", "roughly")
	c.Start(rebalance(), pgtest.Stdin("n\n")).Wait().Expect(refusal.Refused, "[y/N]", "nothing was moved")
	c.Run("drain", "s1", "--threshold", "150%").Expect(refusal.Usage, "150%")
	c.Run("plan", "--by", "weight").Expect(refusal.Usage, "size, load or count")
	wantEqual(t, "the catalog", c.DB("s0").Value(`
		SELECT (SELECT count(*) FROM bucketshift.route), (SELECT count(*) FROM bucketshift.move), (SELECT count(*) FROM bucketshift.run)`), "11|0|0")

	after := func(config string) (counts [3]int64, moves []move) {
		c.Configure(config)
		p := planOf(c, "--by", "count", "--threshold", "0")
		for i, s := range p.Shards {
			counts[i] = s.After.Buckets
		}
		return counts, p.Moves
	}
	counts, moves := after("pinned = [1, \"02\"]\n[placement.s2]\nweight = 2")
	wantEqual(t, "by weight", counts, [3]int64{3, 3, 6})
	if slices.ContainsFunc(moves, func(m move) bool { return m.Bucket == "1" || m.Bucket == "2" }) {
		t.Errorf("a pinned bucket moves: %v", moves)
	}
	counts, _ = after("[placement.s1]\nclosed = true")
	wantEqual(t, "with s1 closed", counts, [3]int64{6, 0, 6})
	counts, _ = after("[placement.s1]\ncapacity = \"25kB\"") // a bucket has about 11 kB
	wantEqual(t, "with little room on s1", counts, [3]int64{5, 2, 5})
	counts, moves = after("isolated = 5")
	alone := moves[slices.IndexFunc(moves, func(m move) bool { return m.Bucket == "5" })].Target
	wantEqual(t, "the buckets on the shard of an isolated one", counts[alone[1]-'0'], 1)
	for config, want := range map[string]string{
		"[placement.s9]\nweight = 1":     `"s9" is not a shard`,
		"[placement.s1]\nweight = 0":     "closed = true",
		"[placement.s1]\nweight = \"2\"": "without quotes",
		"[placement.s1]\nwieght = 2":     `did you mean "weight"`,
		"pinned = [true]":                "not a bucket",
		"pinned = [\"acme\"]":            "pinned: unknown bucket acme",
	} {
		c.Configure(config)
		c.Run("plan").Expect(refusal.Usage, want)
	}
}

func TestLargeTablesAreSampledAndFollowersCounted(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}, Config: "[tables.\"public.lines\"]\nfollows = \"public.orders\""})
	// A low fill factor makes a large file of few rows.
	c.ExecAll(`
		CREATE TABLE orders (id int PRIMARY KEY, bucket text NOT NULL);
		CREATE TABLE lines (id int PRIMARY KEY, order_id int REFERENCES orders, note text) WITH (fillfactor = 10);
		INSERT INTO orders VALUES (1, 'acme "inc" #1'), (2, 'b');
		INSERT INTO lines SELECT n, 1 + (n > 15000)::int, repeat('x', 100) FROM generate_series(1, 20000) n`)
	c.Must("init")
	p := planOf(c)
	if rows := p.Shards[0].Before.Rows; !p.Sampled || math.Abs(float64(rows)/20002-1) > 0.15 {
		t.Errorf("sampled %v, with %d rows of 20002", p.Sampled, rows)
	}
}

func TestPlanByLoadLooksAtTheStream(t *testing.T) {
	c := crowded(t, 4, "", "s0", "s1")
	writers := []*pgtest.Writers{c.StartWriters("3"), c.StartWriters("4")}
	var p plan
	pgtest.Eventually(t, "a look that sees both buckets written alike", func() bool {
		p = planOf(c, "--by", "load", "--look", "500ms")
		return len(p.Moves) > 0
	})
	if len(p.Moves) != 1 || p.Moves[0].Bucket < "3" || p.Shards[1].After.Writes == 0 || p.Shards[0].After.Writes == 0 {
		t.Errorf("want one of the two busy buckets to move, got %+v", p)
	}
	c.AssertNoLeftovers()

	interrupted := c.Start([]string{"plan", "--look", "5m"})
	pgtest.Eventually(t, "the slot", func() bool { return c.DB("s0").Value(`SELECT count(*) FROM pg_replication_slots`) == "1" })
	interrupted.Signal(os.Interrupt)
	interrupted.Wait().Expect(refusal.Interrupted)
	pgtest.Eventually(t, "the temporary slots to go", func() bool {
		const slots = `SELECT count(*) FROM pg_replication_slots`
		return c.DB("s0").Value(slots)+c.DB("s1").Value(slots) == "00"
	})
	c.AssertNoLeftovers()
	c.AssertHolds("s0", "3", writers[0].Stop())
	c.AssertHolds("s0", "4", writers[1].Stop())
}

func TestSavedPlans(t *testing.T) {
	c := crowded(t, 4, "pinned = 4\n[placement.s2]\nclosed = true\n[placement.s1]\ncapacity = \"30kB\"", "s0", "s1", "s2")
	for _, bad := range []struct {
		line   string
		status refusal.Status
		want   string
	}{
		{"2 s0", refusal.Usage, "line 3: this is not a move"},
		{"2 s0 s9", refusal.Usage, "line 3: unknown shard s9"},
		{"01 s0 s1", refusal.Usage, "line 3: bucket 1 is already moved by line 2"},
		{"9 s0 s1", refusal.Refused, "line 3: no shard owns bucket 9"},
		{"2 s2 s1", refusal.Refused, "line 3: bucket 2 is on s0, not on s2"},
		{"4 s0 s1", refusal.Refused, "line 3: bucket 4 is pinned"},
		{"2 s0 s2", refusal.Refused, "line 3: s2 is closed"},
		{toS1(2, 3), refusal.Refused, "line 4: s1 would hold"},
	} {
		c.Run(rebalance("--yes", "--plan", planFile(t, "# mine\n1 s0 s1\n"+bad.line))...).Expect(bad.status, bad.want)
	}
	wantOwned(t, c, map[string]int{"s0": 4})
	c.Run("plan", "--out", c.ConfigPath).Expect(refusal.Usage, "is not a plan")

	saved := filepath.Join(t.TempDir(), "grow.plan")
	made := planOf(c, "--out", saved)
	if again := decode(c.Must(rebalance("--yes", "--detach", "--plan", saved)...)); len(made.Moves) != 2 || !slices.Equal(again.Plan.Moves, made.Moves) {
		t.Fatalf("saved %v, and read %v", made.Moves, again.Plan.Moves)
	}
	edited := planFile(t, "\ufeff# saved on Windows\r\n\"3\"\ts0\ts1 # first\r\n 001 s0 s1\r\n")
	c.Run(rebalance("--yes", "--plan", edited)...).Expect(refusal.Refused, "another rebalance is under way")
	wantEqual(t, "the run", decode(c.Must(rebalance("--cancel")...)).Run.State, "cancelled")
	done := decode(c.Start(rebalance("--plan", edited), pgtest.Stdin("Y\r\n")).Wait().Expect(refusal.Done))
	wantEqual(t, "the canary", done.Run.Canary.Bucket, "1")
	wantEqual(t, "what s1 owns", c.DB("s1").Value(`SELECT string_agg(bucket, ' ' ORDER BY bucket) FROM bucketshift.guard WHERE state = 'ACTIVE'`), "1 3")
	c.Must("rebalance", "--plan", edited).Expect(refusal.Done, "nothing to move", "2 of the 2 lines")
}

func TestInitDealsBucketsByWeight(t *testing.T) {
	c := crowded(t, 0, "default_shard = \"s0\"\n[placement.s1]\nweight = 3\n[placement.s2]\nclosed = true", "s0", "s1", "s2")
	c.Run("init", "--buckets", "0").Expect(refusal.Usage, "cannot make 0 buckets")
	c.Must("init", "--buckets", "16")
	wantOwned(t, c, map[string]int{"s0": 4, "s1": 12, "s2": 0})
	wantEqual(t, "the last route", c.Status().Route("15"), pgtest.Route{Bucket: "15", Shard: "s1", Epoch: 1, State: "ACTIVE"})
	c.Configure("default_shard = \"s0\"")
	c.Must("init", "--buckets", "16") // other weights move nothing
	c.Must("init", "--buckets", "8").Expect(refusal.Done, "--buckets 8 changes nothing", "16 buckets already")
	wantOwned(t, c, map[string]int{"s0": 4, "s1": 12, "s2": 0})
}
