package serve

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestAnotherProcessTakesTheMoveOver(t *testing.T) {
	t.Parallel()
	for name, fate := range map[string]struct {
		step hook.Step
		end  func(*service)
	}{
		"killed in the copy":            {hook.ChunkCopied, (*service).Kill},
		"killed after the commit point": {hook.Committed, (*service).Kill},
		"hung in the copy":              {hook.ChunkCopied, (*service).Stop},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, "")
			writers := c.StartWriters("42")
			first := serve(t, c, pgtest.HoldAt(fate.step))
			c.Must("move", "42", "--to", "s1", "--detach")
			first.Await(fate.step)
			second := serve(t, c)
			second.await("42", "driven by the first", drivenBy(first))
			fate.end(first)
			second.awaitPhase("42", "moved")
			writers.AwaitCommit()
			c.AssertHolds("s1", "42", writers.Stop())
			c.AssertNoLeftovers()
		})
	}
}

func drivenBy(s *service) func(move) bool {
	return func(m move) bool { return strings.Contains(string(m.Driver), fmt.Sprintf(`:%d"`, s.Pid())) }
}

func TestSIGTERMLeavesTheMoveToTheNextProcess(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	writers := c.StartWriters("42")
	first := serve(t, c)
	c.Must("move", "42", "--to", "s1", "--detach", "--hold")
	first.awaitPhase("42", "ready")
	first.Signal(syscall.SIGTERM)
	first.Wait().Expect(refusal.Done, "retains WAL on s0")
	if left := c.Status().Move("42"); left.Driver != "" || left.Phase != "ready" || left.Error != "" {
		t.Fatalf("it has left %+v", left)
	}
	second := serve(t, c)
	second.await("42", "driven again", drivenBy(second))
	c.Must("cutover", "42")
	c.AssertHolds("s1", "42", writers.Stop())
	c.AssertNoLeftovers()
}

func TestItRidesOutARestartOfTheCatalog(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	writers := c.StartWriters("42")
	s.ask("move", `{"bucket": "42", "to": "s1", "hold": true}`)
	s.awaitPhase("42", "ready")
	c.DB("s0").Crash()
	s.get("/healthz").expect(http.StatusServiceUnavailable, "the catalog does not answer")
	s.get("/api/status").expect(http.StatusServiceUnavailable)
	s.scrape().want("catalog_up", 0)
	c.DB("s0").Restart()
	pgtest.Eventually(t, "health", func() bool { return s.get("/healthz").code == http.StatusOK })
	pgtest.Eventually(t, "commands to see it again", func() bool {
		return !strings.Contains(c.Must("move", "42", "--to", "s1", "--detach", "--hold").Stderr, "no serve is running")
	})
	s.ask("cutover", `{"bucket": "42"}`)
	s.awaitPhase("42", "moved")
	c.AssertHolds("s1", "42", writers.Stop())
}

func TestLimitsHoldAcrossProcesses(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]struct {
		config, setUp string
		most          int
	}{
		"max_moves_per_shard": {"max_moves_per_shard = 2", "SELECT", 2},
		"free slots": {"max_moves_per_shard = 9", `
			SELECT pg_create_physical_replication_slot('theirs_' || n) FROM generate_series(2, current_setting('max_replication_slots')::int) n`, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := twoShards(t, limit.config+"\nmay_differ = ['* public.at_once', '* public.note()']\n[tables.at_once]\nignore = true\n")
			c.DB("s0").Exec(limit.setUp)
			// At each admission the catalog notes how many moves have their turn and still need a slot.
			c.DB("catalog").Exec(`
				CREATE TABLE at_once (n bigint);
				CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				  INSERT INTO at_once SELECT count(*) FROM bucketshift.move WHERE live AND admitted AND phase <> 'moved'; RETURN NULL; END $$;
				CREATE TRIGGER note AFTER UPDATE OF admitted ON bucketshift.move FOR EACH ROW EXECUTE FUNCTION note()`)
			buckets := []string{"42", "7", "1", "2"}
			c.Must("assign", "1", "s0")
			c.Must("assign", "2", "s0")
			for _, bucket := range buckets {
				c.Must("move", bucket, "--to", "s1", "--detach", "--hold")
			}
			s := serve(t, c)
			serve(t, c)
			serve(t, c)
			// Each keeps its turn until it is cut over, so the others are passed over, oldest first.
			for i, bucket := range buckets {
				s.awaitPhase(buckets[min(i+limit.most, len(buckets))-1], "ready")
				s.ask("cutover", `{"bucket": "`+bucket+`"}`)
				s.awaitPhase(bucket, "moved")
			}
			if most := c.DB("catalog").Value(`SELECT max(n) FROM at_once`); most != fmt.Sprint(limit.most) {
				t.Errorf("%s moves ran at once, want %d", most, limit.most)
			}
		})
	}
}

func TestOnlyItsOwnOrphansAreDropped(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s0 := c.DB("s0")
	ours := s0.Value(`SELECT 'bucketshift_' || cluster || '_' FROM bucketshift.shard`)
	ended := c.Move("7", "s1").ID
	// The catalog loses a live move, as after a restore, so that its slot looks like an orphan.
	held := c.StartMove("42", "s1", pgtest.Flags("--hold"))
	lost := fmt.Sprint(ours, c.AwaitPhase("42", "ready").ID)
	held.Kill()
	s0.Exec(`DELETE FROM bucketshift.move WHERE live`)
	theirs := []string{"bucketshift_0123abcd_1", ours + "1_copy", ours + "01", "debezium"}
	for _, name := range append([]string{fmt.Sprint(ours, ended), ours + "900"}, theirs...) {
		s0.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, name)
		s0.Exec(`CREATE PUBLICATION ` + name)
	}
	c.DB("s1").Exec(`CREATE PUBLICATION ` + ours + "901")

	s := serve(t, c)
	for _, id := range []int64{ended, 900, 901} {
		s.awaitLog(fmt.Sprint("orphaned slot and publication ", ours, id, " "))
	}
	s.await("42", "restored and driven", drivenBy(s))
	want := slices.Sorted(slices.Values(append(theirs, lost, lost+"_watch")))
	for _, query := range []string{`SELECT slot_name FROM pg_replication_slots`, `SELECT pubname FROM pg_publication`} {
		if got := slices.Sorted(slices.Values(slices.Concat(s0.Query(query), c.DB("s1").Query(query)))); !slices.Equal(got, want) {
			t.Errorf("%s gives %q, want %q", query, got, want)
		}
	}
	if strings.Contains(s.Stderr(), lost+" ") {
		t.Error("it dropped the slot of the move that the catalog had lost")
	}
}

func TestOldCopiesGoAfterKeepSource(t *testing.T) {
	t.Parallel()
	c := twoShards(t, `keep_source = "1h"`)
	expire := func(bucket string) {
		c.DB("catalog").Exec(`UPDATE bucketshift.copy SET cutover_at = cutover_at - interval '1h' WHERE bucket = $1`, bucket)
	}
	c.Move("42", "s1")
	c.Move("7", "s1")
	c.Move("9", "s0")
	c.DB("s0").Exec(`UPDATE items SET val = 1 WHERE item_id = $1`, firstItem) // it skips the guard
	s := serve(t, c)

	expire("42")
	s.await("42", "refused its cleanup", func(m move) bool { return strings.Contains(string(m.Error), "may hold a write") })
	s.scrape().want("refused_cleanups", 1)
	// Copies are taken oldest first, so when the last has gone, the two before it were passed over.
	expire("9")
	s.awaitPhase("9", "done")
	for bucket, want := range map[[2]string]int{{"s0", "42"}: pgtest.SeedRows, {"s0", "7"}: pgtest.SeedRows, {"s1", "9"}: 0, {"s0", "9"}: pgtest.SeedRows} {
		if got := len(c.Rows(bucket[0], bucket[1]).Items); got != want {
			t.Errorf("%v has %d rows, want %d", bucket, got, want)
		}
	}
	if n := strings.Count(s.Stderr(), "the old copy on s0 was not deleted"); n != 1 {
		t.Errorf("the refused copy was scanned %d times", n)
	}
}

func TestAReversibleMoveIsKeptInSyncAndThenCleanedUp(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c)
	writers := c.StartWriters("42")
	c.Move("42", "s1", pgtest.Flags("--reversible")) // it does not stay attached
	s.await("42", "held for the way back", func(m move) bool { return m.Rollback && m.Phase == "ready" && drivenBy(s)(m) })
	writers.AwaitCommit()
	ledger := writers.Stop()
	pgtest.Eventually(t, "the old copy to have every write", func() bool { return ledger.Diff(c.Rows("s0", "42")) == "" })

	c.DB("catalog").Exec(`UPDATE bucketshift.copy SET cutover_at = cutover_at - interval '1h'; UPDATE bucketshift.move SET expires_at = expires_at - interval '1h'`)
	s.awaitLog("the old copy on s0 is deleted")
	if left := len(c.Rows("s0", "42").Items); left > 0 {
		t.Errorf("%d rows are left", left)
	}
	c.AssertHolds("s1", "42", ledger)
	c.AssertNoLeftovers()
}

// A table without a key is copied in one piece, which would take five minutes at this rate.
func TestAPauseBreaksOffALongRead(t *testing.T) {
	t.Parallel()
	c := twoShards(t, `max_copy_rate = "64kB"`)
	c.ExecAll(`CREATE TABLE log (bucket integer, line text); ALTER TABLE log REPLICA IDENTITY FULL`)
	c.Must("assign", "5", "s1")
	c.DB("s1").Exec(`INSERT INTO log SELECT 5, repeat(md5(n::text), 30) FROM generate_series(1, 20000) n`)
	s := serve(t, c)
	s.ask("rebalance", `{"moves": [{"bucket": "5", "source": "s1", "target": "s0"}]}`)
	const reading = `EXISTS (SELECT FROM pg_stat_progress_copy WHERE bytes_processed > 1 << 20)`
	c.DB("s1").Await("the long read", `SELECT `+reading)
	s.ask("rebalance/pause", "")
	c.DB("s1").Await("its end", `SELECT NOT `+reading)
	if paused := c.Status().Move("5"); paused.Phase != "copying" || paused.Error != "" {
		t.Fatalf("the paused move is %+v", paused)
	}
	s.ask("tune", `{"bucket": "5", "max_copy_rate": "0"}`)
	s.ask("rebalance/resume", "")
	s.awaitPhase("5", "moved")
	const sum = `SELECT count(*), sum(hashtext(line)) FROM log`
	if source, target := c.DB("s1").Value(sum), c.DB("s0").Value(sum); source != target {
		t.Errorf("the source has %s, and the target %s", source, target)
	}
	if strings.Contains(s.Stderr(), "copying:") {
		t.Errorf("the pause was taken for a failure:\n%s", s.Stderr())
	}
}
