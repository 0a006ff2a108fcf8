package serve

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestEveryGoalOverTheAPI(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	writers := c.StartWriters("42")
	const bucket = `{"bucket": "42"}`

	s.ask("move", `{"bucket": "042", "to": "s1", "hold": true}`)
	s.awaitPhase("42", "ready")
	s.ask("cancel", bucket)
	s.awaitPhase("42", "cancelled")

	s.ask("move", `{"bucket": "42", "to": "s1", "hold": true}`)
	s.ask("tune", `{"bucket": "42", "copy_workers": 1, "max_copy_rate": "5MB"}`)
	if got := c.DB("catalog").Value(`SELECT options->'copy_workers', options->'max_copy_rate' FROM bucketshift.move WHERE live`); got != "1|5242880" {
		t.Errorf("tune has set %s", got)
	}
	for _, step := range []struct{ field, want string }{
		{`"throttle_writers": true`, "t"}, {`"copy_workers": 2`, "t"}, {`"throttle_writers": false`, "f"},
	} {
		s.ask("tune", `{"bucket": "42", `+step.field+`}`)
		if got := c.DB("catalog").Value(`SELECT options @> '{"throttle_writers": true}' FROM bucketshift.move WHERE live`); got != step.want {
			t.Errorf("after a tune with %s, whether writers are throttled is %q", step.field, got)
		}
	}
	s.awaitPhase("42", "ready")
	s.ask("pause", bucket)
	s.post("/api/cutover", bucket).expect(http.StatusConflict, "is paused")
	s.ask("resume", bucket)
	s.ask("cutover", `{"bucket": "42", "timeout": "80s"}`)
	moved := s.awaitPhase("42", "moved")
	writers.AwaitCommit()
	s.post("/api/cancel", bucket).expect(http.StatusConflict, "PAST_CUTOVER")
	s.get(fmt.Sprint("/api/moves/", moved.ID)).expect(http.StatusOK, "moved, with a pause of", `"rows_compared"`)

	s.ask("rollback", bucket)
	s.await("42", "rolled back", func(m move) bool { return m.Rollback && !m.Live })
	writers.AwaitCommit()
	c.AssertHolds("s0", "42", writers.Stop())
	c.AssertNoLeftovers()

	for path, args := range map[string][]string{"/api/status": {"status", "--json"}, "/api/status?bucket=42": {"status", "42", "--json"}} {
		pgtest.Eventually(t, path+" to be what the command prints", func() bool { // the last driver may still be leaving
			var printed map[string]any
			c.Must(args...).JSON(&printed)
			return reflect.DeepEqual(printed, decode[map[string]any](s.get(path)))
		})
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	t.Parallel()
	s := serve(t, twoShards(t, ""))
	for body, cause := range map[string]string{
		``:                                    "names no bucket",
		`{"bucket": "42"}`:                    "names no shard",
		`{"bucket": "42", "to": "s9"}`:        "unknown shard s9",
		`{"bucket": "5", "to": "s1"}`:         "unknown bucket 5",
		`{"bucket": "'; --", "to": "s1"}`:     "not a value",
		`{"bucket": "\u0000", "to": "s1"}`:    "not a valid bucket name",
		`{"bucket": 42, "to": "s1"}`:          `\"bucket\" cannot be a JSON number`,
		`{"bucket": "42", "to": "s1"} {}`:     "more after the object",
		`{"bucket": "42", "to": "s1"`:         "unexpected EOF",
		`{"bucket": "42", "hlod": true}`:      `unknown field \"hlod\"`,
		`{"bucket": "42", "copy_workers": 0}`: "from 1 to 32",
		`{"bucket": "42", "timeout": "soon"}`: `"remedy":"correct timeout"`,
	} {
		s.post("/api/move", body).expect(http.StatusBadRequest, cause)
	}
	s.post("/api/cutover", "\ufeff{\"bucket\": \"42\"}\r\n").expect(http.StatusConflict, "no move to cut over")
	s.post("/api/rebalance/pause", "").expect(http.StatusConflict, "no rebalance")
	s.get("/api/status?bucket=5").expect(http.StatusBadRequest, "unknown bucket 5")
	s.get("/api/plan?by=colour").expect(http.StatusBadRequest, "colour")
	s.get("/api/plan?by=load").expect(http.StatusBadRequest, "plan --by load")
	s.get("/api/plan?threshold=NaN").expect(http.StatusBadRequest, "threshold")
	s.get("/api/moves/7").expect(http.StatusNotFound)
	s.get("/api/moves/seven").expect(http.StatusNotFound)
	s.get("/api/cancel").expect(http.StatusMethodNotAllowed, "use POST")
	s.get("/nothing").expect(http.StatusNotFound, "openapi.yaml")
	s.get("/api/openapi.yaml").expect(http.StatusOK, "openapi: 3")
	if moves := s.moves(); len(moves) > 0 {
		t.Errorf("a bad request has made %+v", moves)
	}
}

func TestRebalanceOverTheAPI(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	for _, bucket := range []string{"1", "2", "3"} {
		c.Must("assign", bucket, "s0")
		c.Seed("s0", bucket, pgtest.SeedRows)
	}
	s := serve(t, c, pgtest.HoldAt(hook.Copied))
	s.get("/api/sizes").expect(http.StatusOK, `{"bucket":"9","shard":"s1"`, `"rows":1000`)
	s.get("/api/rebalance").expect(http.StatusOK, `"run":null`)
	s.post("/api/rebalance", `{"moves": [{"bucket": "9", "source": "s0", "target": "s0"}]}`).expect(http.StatusBadRequest, "line 1")
	awaitRun := func(state string) {
		pgtest.Eventually(t, "the run to be "+state, func() bool {
			return decode[struct{ Run struct{ State string } }](s.get("/api/rebalance")).Run.State == state
		})
	}
	plan := `{"moves": ` + string(decode[struct{ Moves json.RawMessage }](s.get("/api/plan")).Moves) + `}`

	s.ask("rebalance", plan)
	s.Await(hook.Copied)
	s.post("/api/rebalance", plan).expect(http.StatusConflict, "under way")
	s.ask("rebalance/cancel", "")
	s.Next(hook.Copied)
	awaitRun("cancelled")

	s.ask("rebalance", plan)
	s.Await(hook.Copied)
	s.ask("rebalance/pause", "")
	awaitRun("paused")
	s.scrape().want("rebalance_moves_left", 2)
	s.Release(hook.Copied)
	s.ask("rebalance/resume", "")
	pgtest.Eventually(t, "the run to end", func() bool {
		run := s.get("/api/rebalance")
		if strings.Contains(run.body, `"state":"stopped"`) && strings.Contains(run.body, `"moves_done":1`) { // a busy machine is over the canary's limits
			s.ask("rebalance/resume", "")
		}
		return strings.Contains(run.body, `"live":false`)
	})
	s.get("/api/rebalance").expect(http.StatusOK, `"moves_done":2`)
	s.get("/api/plan?by=count").expect(http.StatusOK, `"moves":[]`)
	s.post("/api/rebalance", plan).expect(http.StatusConflict, "no move left")
}

func TestDemoBehindThePage(t *testing.T) {
	t.Parallel()
	dbs, args := []*pgtest.DB{pgtest.NewDB(t), pgtest.NewDB(t), pgtest.NewDB(t)}, []string{"demo", "--web", "--rows", "300", "--listen", "127.0.0.1:0"}
	for _, db := range dbs {
		args = append(args, "--server", db.URL)
	}
	p := pgtest.Start(t, args)
	s := attach(t, p, p.Stderr)
	s.awaitPhase("3", "moved")
	s.awaitPhase("7", "ready")
	s.ask("move", `{"bucket": "5", "to": "s0"}`)
	s.awaitPhase("5", "moved")
	p.Signal(os.Interrupt)
	p.Wait().Expect(refusal.Done, "s0 -> s2", "s1 -> s0", "No write was lost")
	if left := dbs[1].Value(`SELECT slot_name FROM pg_replication_slots`); left != "" {
		t.Errorf("the held move has left %s", left)
	}
}

func TestTablesThatStayBehindAreNamed(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "[tables.meant]\nignore = true\n")
	c.DB("s0").Exec(`CREATE TABLE links AS SELECT 1 AS id; CREATE TABLE meant AS SELECT 1 AS id; CREATE TABLE drained AS SELECT 1 AS id; DELETE FROM drained`)
	c.DB("s1").Exec(`CREATE TABLE links (id int); CREATE TABLE meant (id int); CREATE TABLE drained (id int)`)
	s := serve(t, c)
	s.get("/api/status").expect(http.StatusOK, "stay behind: public.links;") // the page shows these warnings
	s.post("/api/move", `{"bucket": "42", "to": "s1"}`).expect(http.StatusConflict, "stay behind: public.links")
	c.DB("s0").Exec(`DELETE FROM links`)
	s.post("/api/move", `{"bucket": "42", "to": "s1"}`).expect(http.StatusAccepted)
	s.awaitPhase("42", "moved")
}

func TestLocateAnswersForABucketThatIsNotRegisteredYet(t *testing.T) {
	t.Parallel()
	c := twoShards(t, `default_shard = "s0"`)
	c.DB("s0").Exec(workload.Seed, "99", 1)
	serve(t, c).get("/api/locate?key=99").expect(http.StatusOK, `"shard":"s0"`, `"state":""`)
}

func TestAnIntervalIsAnsweredWithAllItsMoves(t *testing.T) {
	t.Parallel()
	c := pgtest.Keyed(t, keyspace.ByRange, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings})
	c.Must("move", "..300000", "--to", "s1")
	c.Must("split", "300000..", "--at", "600000")
	s := serve(t, c)

	var queued struct {
		Bucket string
		Moves  []move
	}
	must(t, json.Unmarshal([]byte(s.post("/api/move", `{"bucket": "..", "to": "s1", "hold": true}`).expect(http.StatusAccepted).body), &queued))
	if queued.Bucket != "300000..600000" || len(queued.Moves) != 3 || queued.Moves[2].Bucket != "600000.." {
		t.Errorf("the answer is %+v", queued)
	}
	s.post("/api/move", `{"bucket": "300000..", "to": "s0"}`).expect(http.StatusConflict, "is already moving to s1")
}
