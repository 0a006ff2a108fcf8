package control_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func impatient(t *testing.T, c *pgtest.Cluster) *control.Control {
	t.Helper()
	cfg, err := config.Load(c.ConfigPath)
	must(t, err)
	opened, err := cluster.Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(opened.Close)
	return control.New(opened, control.Options{Timeout: time.Second})
}

func wantGaveUp(t *testing.T, err error, awaited string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "gave up after 1s") || !strings.Contains(err.Error(), awaited) || refusal.From(err).Remedy == "" {
		t.Fatalf("want a refusal that names %q and has a remedy, got: %v", awaited, err)
	}
}

func TestCleanupNamesTheProcessThatItWaitsFor(t *testing.T) {
	t.Parallel()
	c := pgtest.Shards(t, "s0", "s1")
	c.Move("42", "s1")
	first := c.Start([]string{"cleanup", "42", "--now"}, pgtest.HoldAt(hook.CleanupChecked))
	first.Await(hook.CleanupChecked)
	holder := fmt.Sprint(":", first.Pid())

	cleaned, err := impatient(t, c).OldCopies.Cleanup(t.Context(), []string{"42"}, oldcopies.CleanupOptions{Now: true})
	must(t, err)
	if len(cleaned.Refused) != 1 {
		t.Fatalf("got %+v", cleaned)
	}
	wantGaveUp(t, cleaned.Refused[0].Cause, holder)

	second := c.Start([]string{"cleanup", "42", "--now"})
	pgtest.Eventually(t, "the second cleanup to say what it waits for", func() bool { return strings.Contains(second.Stderr(), holder) })
	first.Kill()
	second.Wait().Expect(refusal.Done, "deleted the old copy")
}

// Another process drives, so that nothing here depends on how soon a driver starts.
func TestVerifyGivesUpOnAMoveThatKeepsWaiting(t *testing.T) {
	t.Parallel()
	c := pgtest.Shards(t, "s0", "s1")
	old := c.DB("s0").Connect()
	_, err := old.Exec(t.Context(), "BEGIN; SELECT pg_current_xact_id()")
	must(t, err)
	c.StartMove("42", "s1", pgtest.Flags("--hold"))
	backend := fmt.Sprint(old.PgConn().PID())
	pgtest.Eventually(t, "the move to wait for its slot", func() bool { return strings.Contains(string(c.Status().Move("42").WaitingFor), backend) })

	_, _, err = impatient(t, c).Goals.Verify(t.Context(), "42", false)
	wantGaveUp(t, err, backend)

	_, err = old.Exec(t.Context(), "ROLLBACK")
	must(t, err)
	c.Must("verify", "42")
}

func TestRebalanceGivesUpBehindAMoveThatStaysHeld(t *testing.T) {
	t.Parallel()
	c := pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "max_moves_per_shard = 1\n"})
	c.StartMove("42", "s1", pgtest.Flags("--hold"))
	c.AwaitPhase("42", "ready")
	ctl := impatient(t, c)
	plan, err := rebalance.Listed([]rebalance.Move{{Bucket: "7", Source: "s0", Target: "s1"}}).Plan(t.Context(), ctl.Cluster)
	must(t, err)
	run, err := rebalance.Start(t.Context(), ctl.Cluster, plan, rebalance.Options{})
	must(t, err)

	_, err = ctl.Rebalances.Attend(t.Context(), run.ID, func(*rebalance.Run, []catalog.Group) {})
	wantGaveUp(t, err, "its turn in the queue, after bucket 42")

	c.Must("cancel", "42")
	c.Must("rebalance")
	if shard := c.Status().Route("7").Shard; shard != "s1" {
		t.Errorf("bucket 7 is on %s", shard)
	}
}

func TestOneProcessDecidesAndStopsWhenItLosesItsLock(t *testing.T) {
	t.Parallel()
	c := pgtest.Shards(t, "s0", "s1")
	first, second := impatient(t, c).Catalog, impatient(t, c).Catalog
	rounds := 0
	count := func(context.Context) error { rounds++; return nil }
	err := first.Deciding(t.Context(), func(ctx context.Context) error {
		must(t, second.Deciding(ctx, count))
		c.DB("catalog").Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'bucketshift auto' AND datname = current_database()`)
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, catalog.ErrLeaseLost) || rounds != 0 {
		t.Fatalf("got %v, and %d rounds beside it", err, rounds)
	}
	if must(t, second.Deciding(t.Context(), count)); rounds != 1 {
		t.Error("the lock is not free afterwards")
	}
}
