package serve

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestARequestActsOnlyOnWhatItNames(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	s.get("/api/servers").expect(http.StatusOK, `"silent":[]`)
	s.get("/api/check?bucket=42&to=s1").expect(http.StatusOK, `"findings":[`)
	s.get("/api/plan").expect(http.StatusOK, `"shortfall":"the buckets are too few`)
	s.post("/api/move", `{"bucket": "42", "to": "s1", "expect": {"owner": "s1"}}`).expect(http.StatusConflict, "CHANGED", "s0 owns it")

	s.ask("move", `{"bucket": "42", "to": "s1", "hold": true, "expect": {"id": 0, "owner": "s0"}}`)
	first := s.awaitPhase("42", "ready")
	c.Move("7", "s1")
	s.ask("cancel", fmt.Sprintf(`{"bucket": "42", "expect": {"id": %d}}`, first.ID))
	s.awaitPhase("42", "cancelled")
	// Twenty later moves that ended sooner do not push it off the list.
	c.DB("catalog").Exec(`
		WITH moves AS (
		  INSERT INTO bucketshift.move (id, group_id, bucket, source, target, goal, phase, live)
		  SELECT n, n, n, 's0', 's1', 'cancel', 'cancelled', false FROM generate_series(1001, 1020) n RETURNING id)
		INSERT INTO bucketshift.move_group (id, source, target, live, tally, ended_at)
		SELECT id, 's0', 's1', false, '{"buckets": 1}', now() - interval '1 hour' FROM moves`)
	s.get("/api/moves").expect(http.StatusOK, `"bucket":"42"`)
	s.ask("move", `{"bucket": "42", "to": "s1", "hold": true, "reversible": true}`)
	second := s.awaitPhase("42", "ready")
	stale := fmt.Sprintf(`{"bucket": "42", "expect": {"id": %d}`, first.ID)
	for _, verb := range []string{"cutover", "pause", "resume", "cancel", "rollback", "tune", "verify"} {
		s.post("/api/"+verb, stale+"}").expect(http.StatusConflict, "CHANGED", fmt.Sprint("move ", second.ID))
	}
	s.post("/api/move", stale+`, "to": "s1"}`).expect(http.StatusConflict, "CHANGED")
	s.post("/api/verify", `{"bucket": "42", "repair": true}`).expect(http.StatusAccepted, `"comparing":true`)
	s.ask("cutover", `{"bucket": "42"}`)
	s.await("42", "on its way back", func(m move) bool { return m.Rollback })

	s.post("/api/cleanup", `{"now": true}`).expect(http.StatusBadRequest, "names no old copy")
	s.post("/api/cleanup", `{"shard": "s0", "copies": 1, "now": true}`).expect(http.StatusConflict, "CHANGED")
	s.post("/api/cleanup", `{"shard": "s0", "now": true}`).expect(http.StatusConflict, "still kept in sync")
	s.post("/api/verify", `{"bucket": "7", "repair": true}`).expect(http.StatusConflict, "PAST_CUTOVER")
	s.post("/api/verify", `{"bucket": "7"}`).expect(http.StatusAccepted, `"rows_compared"`)
	s.ask("cleanup", `{"bucket": "7", "now": true}`)
	s.awaitPhase("7", "done")
	if left := c.DB("s0").Query(`SELECT DISTINCT bucket FROM items`); len(left) != 1 || left[0] != "42" {
		t.Errorf("s0 has rows of %q", left)
	}

	s.post("/api/drain", `{"shard": "s1", "moves": [{"bucket": "42", "source": "s0", "target": "s1"}]}`).expect(http.StatusBadRequest, "is not on s1, the shard to drain")
	s.get("/api/drain?shard=s1").expect(http.StatusOK, `"safe_to_remove":false`)
	long := c.DB("s1").Session(`BEGIN; SELECT bucketshift.enter('9'), bucketshift.enter('7')`) // it keeps the run live
	s.post("/api/drain", `{"shard": "s1", "moves": [{"bucket": "9", "source": "s1", "target": "s0"}, {"bucket": "7", "source": "s1", "target": "s0"}]}`).
		expect(http.StatusAccepted, `"drain":"s1"`)
	for _, verb := range []string{"pause", "resume", "cancel"} {
		s.post("/api/rebalance/"+verb, `{"expect": {"id": 999}}`).expect(http.StatusConflict, "CHANGED")
	}
	s.post("/api/rebalance/resume", `{"expect": {"state": "paused"}}`).expect(http.StatusConflict, "CHANGED")

	// These are the samples of a canary whose shard refuses connections.
	c.DB("catalog").Exec(`UPDATE bucketshift.run SET latencies = array_fill(5000::float8, ARRAY[200])`)
	long.Exec("ROLLBACK")
	pgtest.Eventually(t, "the canary's verdict", func() bool { return strings.Contains(s.get("/api/rebalance").body, "test commits on s1 and s0 failed") })
}
