package harm

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Nobody takes the move over, so only the server can end these pauses. Its own clock judges them, from the fence's BEGIN until the writer
// is let in. The bound is max_pause and one commit, as another session measures that which wakes and commits at the same moment.
func TestServerEndsThePauseOfAHungDriver(t *testing.T) {
	t.Parallel()
	const (
		maxPause = 2 * time.Second
		// A busy machine may run the two sessions this far apart.
		scheduling = maxPause / 20
	)
	c := twoShards(t, "", func(o *pgtest.Options) { o.Config = fmt.Sprintf("max_pause = %q\n", maxPause) })
	source := c.DB("s0")
	// A sequence keeps the time when the fence rolls back.
	source.Exec(`
		CREATE SEQUENCE bucketshift.fenced_at;
		CREATE FUNCTION bucketshift.note_fence() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		  PERFORM setval('bucketshift.fenced_at', (extract(epoch FROM transaction_timestamp()) * 1e6)::bigint);
		  RETURN NULL;
		END $$;
		CREATE TRIGGER note_fence AFTER UPDATE ON bucketshift.guard FOR EACH ROW WHEN (NEW.state = 'MOVED') EXECUTE FUNCTION bucketshift.note_fence()`)
	writer, control := source.Session(enter), source.Session("SET synchronous_commit = on")
	moment := func(s pgtest.Session, sql string, args ...any) (at time.Time) {
		t.Helper()
		must(t, s.Conn.QueryRow(t.Context(), sql, args...).Scan(&at))
		return at
	}
	steps := []hook.Step{hook.Fenced, hook.Watermarked, hook.Drained, hook.Proven}
	move := c.StartMove(bucket, "s1", pgtest.HoldAt(hook.Fenced))
	for _, step := range steps {
		move.Await(hook.Fenced)
		deadline := moment(control, "SELECT to_timestamp(last_value / 1e6) FROM bucketshift.fenced_at").Add(maxPause)
		written := writer.Start(enter + `SELECT set_config('test.began', transaction_timestamp()::text, false), set_config('test.entered', clock_timestamp()::text, false);
			UPDATE items SET val = val + 1 WHERE item_id = 42000000001`)
		if step != hook.Fenced {
			// Half is spent first, so a step that began the server's wait again would show.
			moment(control, "SELECT clock_timestamp() FROM pg_sleep_until($1)", deadline.Add(-maxPause/2))
			move.HoldAt(step)
			move.Next(hook.Fenced)
			move.Await(step)
		}
		move.Stop()
		began := moment(control, "SELECT now() FROM pg_sleep_until($1), pg_logical_emit_message(true, 'commit', '')", deadline)
		commit := moment(control, "SELECT clock_timestamp()").Sub(slices.MaxFunc([]time.Time{began, deadline}, time.Time.Compare))
		if err := <-written; err != nil {
			t.Fatalf("with the driver hung at %s, a writer got: %v", step, err)
		}
		asked, entered := moment(writer, "SELECT current_setting('test.began')::timestamptz"), moment(writer, "SELECT current_setting('test.entered')::timestamptz")
		over := min(entered.Sub(deadline), entered.Sub(asked))
		t.Logf("hung at %s: the pause ended %s after max_pause, and a commit took %s", step, over, commit)
		if over > commit+scheduling || entered.Before(deadline.Add(-scheduling)) {
			t.Errorf("with the driver hung at %s, the pause did not end within a commit of max_pause", step)
		}
		move.Continue()
		if step == hook.Fenced {
			move.Next(step)
		} else {
			move.Release(step)
		}
	}
	move.Release(hook.Fenced)
	move.Wait().Expect(refusal.Done)
	c.DB("s1").Want("SELECT val FROM items WHERE item_id = 42000000001", "4")
}

func TestErrorOfTheCutoversCommitIsLogged(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	c.DB("s0").Exec(`
		CREATE SEQUENCE bucketshift.commits;
		CREATE FUNCTION bucketshift.fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		  IF nextval('bucketshift.commits') = 1 THEN RAISE 'the disk is on fire'; END IF;
		  RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON bucketshift.guard INITIALLY DEFERRED
		  FOR EACH ROW WHEN (NEW.state = 'MOVED') EXECUTE FUNCTION bucketshift.fail_once();
		ALTER TABLE bucketshift.guard ENABLE ALWAYS TRIGGER at_commit`)
	writers := c.StartWriters(bucket, gently)
	c.StartMove(bucket, "s1").Wait().Expect(refusal.Done, "the disk is on fire")
	c.AssertHolds("s1", bucket, writers.Stop())
}
