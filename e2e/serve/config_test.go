package serve

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestItTakesUpChangedTables(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	writers := c.StartWriters("7")
	s.ask("move", `{"bucket": "7", "to": "s1", "hold": true}`)
	s.awaitPhase("7", "ready")
	c.ExecAll(`CREATE TABLE tenants (id integer PRIMARY KEY)`)
	c.Configure(settings + "[tables.\"public.tenants\"]\nbucket_column = \"id\"")
	s.awaitLog("serve has taken it up")
	c.DB("s0").Exec(`INSERT INTO tenants VALUES (42)`)
	s.ask("move", `{"bucket": "42", "to": "s1"}`)
	s.awaitPhase("42", "moved")
	if got := c.DB("s1").Value(`SELECT id FROM tenants`); got != "42" {
		t.Errorf("the new table has %q on the target", got)
	}
	s.ask("cutover", `{"bucket": "7"}`)
	s.awaitPhase("7", "moved")
	c.AssertHolds("s1", "7", writers.Stop())
	c.AssertNoLeftovers()
}

func TestItNeverActsOnAStalePlacement(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	c.Must("assign", "1", "s0")
	s := serve(t, c, pgtest.HoldAt(hook.Ready))
	plan := `{"shard": "s0", "plan": ` + quote(decode[struct{ ID string }](s.get("/api/plan?drain=s0")).ID) + `}`

	// Each request comes at once after the change.
	for config, cause := range map[string]string{"[placement.s1]\nclosed = true": "s1 is closed", "pinned = [42]": "42 is pinned", `default_shard = "s0"`: "default shard"} {
		c.Configure(settings + config)
		s.post("/api/drain", plan).expect(http.StatusConflict, cause)
	}

	// A run that has begun leaves out what is pinned since.
	c.Configure(settings)
	s.ask("drain", plan)
	s.Await(hook.Ready)
	s.ask("rebalance/pause", "")
	s.Release(hook.Ready)
	c.Configure(settings + "pinned = [42, 7]")
	s.ask("rebalance/resume", "")
	pgtest.Eventually(t, "the run to end", func() bool {
		run := s.get("/api/rebalance").body
		if strings.Contains(run, `"state":"stopped"`) { // a busy machine is over the canary's limits
			s.ask("rebalance/resume", "")
		}
		return strings.Contains(run, `"live":false`)
	})
	s.get("/api/rebalance").expect(http.StatusOK, `"moves_done":1,"moves_skipped":2`, "it has been pinned since")
}

func TestItSaysWhyItHasNotTakenAFileUp(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	s.ask("move", `{"bucket": "42", "to": "s1", "hold": true}`)
	s.awaitPhase("42", "ready")
	refuses := func(cause string) {
		t.Helper()
		s.post("/api/cutover", `{"bucket": "42"}`).expect(http.StatusConflict, "has not taken it up", cause)
		s.get("/healthz").expect(http.StatusServiceUnavailable, cause)
		s.get("/api/servers").expect(http.StatusOK, cause)
		s.get("/api/status").expect(http.StatusOK, cause)
		s.scrape().want("config_current", 0)
		s.awaitLog(cause)
	}
	c.Configure(settings + "pinnned = [42]")
	refuses("pinnned")
	must(t, os.WriteFile(c.ConfigPath, []byte("bucket_column = \"bucket\"\n[shards]\ns0 = "+quote(c.DB("s0").URL)), 0o600))
	refuses("does not list both")
	must(t, os.Remove(c.ConfigPath))
	refuses("cannot read it")
	c.Configure(settings)
	s.ask("cutover", `{"bucket": "42"}`)
	s.awaitPhase("42", "moved")

	// A new catalog is taken up once init has filled it, and the old one gets no further move.
	catalog := pgtest.NewDB(t)
	c.Configure(settings + "catalog = " + quote(catalog.URL))
	refuses("has no bucketshift schema")
	c.Must("init")
	pgtest.Eventually(t, "health", func() bool { return s.get("/healthz").code == http.StatusOK })
	s.ask("move", `{"bucket": "7", "to": "s1"}`)
	s.awaitPhase("7", "moved")
	const count = `SELECT count(*) FROM bucketshift.move WHERE bucket = '7'`
	if old, now := c.DB("s0").Int(count), catalog.Int(count); old != 0 || now != 1 {
		t.Errorf("the old catalog has %d such moves, and the new one %d", old, now)
	}
}
