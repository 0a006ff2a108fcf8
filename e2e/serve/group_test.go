package serve

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// order is an action on a group, or with a move that is not 0 on that member.
type order struct {
	action      string
	group, move int64
}

// scope returns the request for an order, after checking which buckets it touches.
func (s *service) scope(o order, fields string, want ...string) string {
	s.t.Helper()
	scope := decode[struct {
		ID    string
		Moves []struct{ Bucket string }
	}](s.get(fmt.Sprintf("/api/scope?action=%s&group=%d&move=%d", o.action, o.group, o.move)))
	var got []string
	for _, m := range scope.Moves {
		got = append(got, m.Bucket)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("%+v touches %q, want %q", o, got, want)
	}
	return fmt.Sprintf(`{"action": %q, "group": %d, "move": %d, "scope": %q%s}`, o.action, o.group, o.move, scope.ID, fields)
}

func (s *service) awaitGroup(id int64, texts ...string) {
	s.t.Helper()
	pgtest.Eventually(s.t, fmt.Sprintf("group %d to have %q", id, texts), func() bool {
		group, _, _ := strings.Cut(s.get(fmt.Sprint("/api/groups/", id)).body, `"members"`)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(group, text) })
	})
}

// threeBuckets has 42, 7 and 1 on s0.
func threeBuckets(t *testing.T) *pgtest.Cluster {
	t.Helper()
	c := twoShards(t, "")
	c.Must("assign", "1", "s0")
	c.Seed("s0", "1", pgtest.SeedRows)
	return c
}

// latest returns the ids of a bucket's latest move and of its group.
func latest(c *pgtest.Cluster, bucket string) (move, group int64) {
	const from = ` FROM bucketshift.move WHERE bucket = $1 ORDER BY group_id DESC LIMIT 1`
	return c.DB("catalog").Int(`SELECT id`+from, bucket), c.DB("catalog").Int(`SELECT group_id`+from, bucket)
}

func TestAGroupIsSteeredAsOne(t *testing.T) {
	t.Parallel()
	c := threeBuckets(t)
	s := serve(t, c)
	writers := c.StartWriters("42")
	c.Must("move", "42", "7", "1", "--to", "s1", "--detach", "--hold")
	one, group := latest(c, "1")
	s.awaitGroup(group, `"phase":"ready"`)
	all := []string{"42", "7", "1"}

	// What acts on the whole group cannot be asked of one member.
	s.post("/api/act", s.scope(order{"pause", group, one}, "")).expect(http.StatusConflict, "touches no bucket")
	s.post("/api/act", fmt.Sprintf(`{"action": "pause", "group": %d}`, group)).expect(http.StatusBadRequest, "names no scope")
	s.get("/api/scope?action=drop&group=1").expect(http.StatusBadRequest, "unknown action")
	for _, action := range []string{"pause", "tune", "resume", "verify"} {
		s.post("/api/act", s.scope(order{action, group, 0}, `, "copy_workers": 2`, all...)).expect(http.StatusAccepted, `"touched":3`)
	}

	// A request that was made for three buckets does nothing once one has left.
	stale := s.scope(order{"cutover", group, 0}, "", all...)
	s.ask("act", s.scope(order{"cutover", group, one}, "", "1"))
	s.post("/api/act", stale).expect(http.StatusConflict, "CHANGED")
	s.awaitGroup(group, `"live_buckets":2,"moved":1`, `"held":2`)

	// An open transaction in each keeps the others from their cutover, so that they can be held again.
	long := c.DB("s0").Session(`BEGIN; SELECT bucketshift.enter('7'), bucketshift.enter('42')`)
	s.ask("act", s.scope(order{"cutover", group, 0}, `, "max_pause": "50ms"`, "42", "7"))
	s.ask("act", s.scope(order{"hold", group, 0}, `, "max_pause": "20s"`, "42", "7"))
	s.awaitGroup(group, `"held":2`)
	long.Exec("ROLLBACK")
	s.ask("act", s.scope(order{"cutover", group, 0}, "", "42", "7"))
	s.awaitGroup(group, `"live":false`, `"moved":3`)

	// A bucket that has moved again is not rolled back with the group that it has left.
	stale = s.scope(order{"rollback", group, 0}, "", all...)
	c.Move("1", "s0")
	s.post("/api/act", stale).expect(http.StatusConflict, "CHANGED")
	s.ask("act", s.scope(order{"rollback", group, 0}, "", "42", "7"))
	_, back := latest(c, "42")
	s.awaitGroup(back, `"live":false`, `"moved":2`)
	c.AssertHolds("s0", "42", writers.Stop())
	s.post("/api/act", s.scope(order{"verify", back, 0}, "", "42", "7")).expect(http.StatusAccepted, `"rows_compared"`)

	// Only a copy that has been refused can be deleted by force.
	c.DB("s1").Exec(`SET session_replication_role = replica; UPDATE items SET val = val + 1 WHERE bucket = 7; RESET session_replication_role`)
	s.scope(order{"force_cleanup", back, 0}, "")
	s.post("/api/act", s.scope(order{"cleanup", back, 0}, `, "now": true`, "42", "7")).expect(http.StatusAccepted, `"touched":1`, `"action":"force_cleanup"`)
	s.ask("act", s.scope(order{"force_cleanup", back, 0}, "", "7"))
	if left := c.DB("s1").Query(`SELECT DISTINCT bucket FROM items ORDER BY 1`); !slices.Equal(left, []string{"1", "9"}) {
		t.Errorf("s1 has rows of %q", left)
	}
	c.AssertNoLeftovers()
}

func TestAGroupTakesOrClosesItsWayBack(t *testing.T) {
	t.Parallel()
	c := threeBuckets(t)
	s := serve(t, c)
	writers := c.StartWriters("42")
	c.Must("move", "42", "7", "1", "--to", "s1", "--reversible")
	one, back := latest(c, "1")
	forth := c.DB("catalog").Int(`SELECT min(group_id) FROM bucketshift.move`)
	for _, o := range []order{{"cleanup", forth, 0}, {"rollback", forth, 0}, {"cutover", back, 0}} {
		s.scope(o, "")
	}
	s.ask("act", s.scope(order{"cancel", back, one}, "", "1"))
	s.awaitGroup(back, `"cancelled":1`)
	s.scope(order{"cleanup", forth, 0}, "", "1")
	s.ask("act", s.scope(order{"rollback", back, 0}, "", "42", "7"))
	s.awaitGroup(back, `"live":false`, `"moved":2`)
	c.AssertHolds("s0", "42", writers.Stop())
	s.scope(order{"rollback", forth, 0}, "", "1")
}

func TestAnIntervalRollsBackOnlyTheKeysThatHaveNotMovedOn(t *testing.T) {
	t.Parallel()
	c := pgtest.Keyed(t, keyspace.ByRange, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings})
	c.Must("move", "..300000", "--to", "s1")
	s := serve(t, c)
	_, group := latest(c, "..300000")
	s.scope(order{"rollback", group, 0}, "", "..300000")
	c.Must("move", "..100000", "--to", "s0")
	s.scope(order{"rollback", group, 0}, "", "100000..300000")
	// The rest goes back under another name.
	c.Must("move", "300000..", "--to", "s1")
	c.Must("merge", "100000..300000", "300000..")
	s.scope(order{"rollback", group, 0}, "", "100000..300000")
	c.Must("move", "100000..", "--to", "s0")
	s.scope(order{"rollback", group, 0}, "")
}

func TestThePieceOfACutCopyIsDeletedThroughItsGroupOrItsShard(t *testing.T) {
	t.Parallel()
	c := pgtest.Keyed(t, keyspace.ByRange, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings})
	c.Must("move", "..300000", "--to", "s1")
	_, group := latest(c, "..300000")
	c.Must("move", "100000..200000", "--to", "s0")
	c.DB("s0").Exec(`INSERT INTO items VALUES (200001, 7, 1)`) // it skips the guard
	s := serve(t, c)

	s.post("/api/act", s.scope(order{"cleanup", group, 0}, `, "now": true`, "..100000", "200000..300000")).expect(http.StatusAccepted, `"touched":1`, "may hold a write")
	s.scrape().want("refused_cleanups", 1)
	s.get("/api/status").expect(http.StatusOK, `"refused":1`)
	s.post("/api/act", s.scope(order{"verify", group, 0}, "", "200000..300000")).expect(http.StatusAccepted, "200001")
	s.scope(order{"force_cleanup", group, 0}, "", "200000..300000")
	scope := decode[struct{ ID string }](s.get("/api/scope?action=force_cleanup&shard=s0"))
	s.post("/api/act", fmt.Sprintf(`{"action": "force_cleanup", "shard": "s0", "scope": %q}`, scope.ID)).expect(http.StatusAccepted, `"touched":1`)
	if left := c.DB("s0").Int(`SELECT count(*) FROM items WHERE item_id < 100000 OR item_id >= 200000 AND item_id < 300000`); left > 0 {
		t.Errorf("the pieces have %d rows left", left)
	}
}
