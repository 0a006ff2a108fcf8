package standby_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a shard with one note, a claim, and a standby.
type rig struct {
	t                *testing.T
	primary, replica *pgtest.DB
	config           standby.Config
	reports          []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, primary: pgtest.Shards(t, "s0").DB("s0")}
	r.primary.Exec("CREATE TABLE note (text) WITH (autovacuum_enabled = off) AS SELECT 'first'")
	server, err := config.ParseServer("s0", r.primary.URL)
	must(t, err)
	db, err := pg.Pool(server, pg.Use{}, 2)
	must(t, err)
	t.Cleanup(db.Close)
	claim := fence.Claim{Move: 1, Generation: 1}
	_, err = claim.Raise(t.Context(), db, "s1")
	must(t, err)
	r.replica = r.primary.Standby("spare")
	r.config = standby.Config{
		Server: server, Primary: db, Name: "reader", Report: func(report string) { r.reports = append(r.reports, report) },
		Watermark: func(ctx context.Context) (standby.Watermark, error) {
			condition, err := claim.Stamp(ctx, db)
			return standby.Watermark(condition), err
		},
	}
	return r
}

// read returns what each try found, and where. before runs between the first watermark and the first try's query, and gives more SQL for it.
func (r *rig) read(from *pgtest.DB, before func() string) (tries []string) {
	r.t.Helper()
	server, err := config.ParseServer("the standby", from.URL)
	must(r.t, err)
	r.config.Server.Standby = &server
	reader := standby.New(r.config)
	defer reader.Close()
	must(r.t, reader.Read(r.t.Context(), func(ctx context.Context, from standby.Source) error {
		query := "SELECT text || CASE WHEN current_setting('application_name') = 'reader' THEN ' on the standby' ELSE ' on the primary' END FROM note"
		if before != nil && tries == nil {
			query += before()
		}
		found := "nothing"
		err := from.DB.QueryRow(ctx, query, pgx.QueryExecModeExec).Scan(&found)
		tries = append(tries, found)
		return err
	}))
	return tries
}

func (r *rig) want(tries []string, report string, wanted ...string) {
	r.t.Helper()
	if !slices.Equal(tries, wanted) {
		r.t.Errorf("the tries found %q, want %q", tries, wanted)
	}
	if got := strings.Join(r.reports, "\n"); !strings.Contains(got, report) || report == "" && got != "" {
		r.t.Errorf("the report is %q, want %q", got, report)
	}
	r.reports = nil
}

func TestAReadWaitsForReplayAndOutlivesAConflict(t *testing.T) {
	r := newRig(t)
	r.replica.Set("recovery_min_apply_delay", "500ms")
	r.primary.Exec("UPDATE note SET text = 'second'")
	r.want(r.read(r.replica, nil), "", "second on the standby")

	r.replica.Set("recovery_min_apply_delay", "0")
	r.replica.Set("max_standby_streaming_delay", "0")
	changed := make(chan error, 1)
	tries := r.read(r.replica, func() string {
		go func() {
			changed <- r.replica.Try(`DO $$ BEGIN
				WHILE NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'reader' AND wait_event = 'PgSleep') LOOP
				  PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
				END LOOP; END $$`)
			changed <- r.primary.Try("LOCK note; UPDATE note SET text = 'third'")
		}()
		return ", pg_sleep(80)"
	})
	must(t, <-changed)
	must(t, <-changed)
	// The second watermark may come before the commit that holds the lock, but the query waits for that lock.
	r.want(tries, "", "nothing", "third on the standby")
}

func TestAReadOfAnotherHistoryIsThrownAway(t *testing.T) {
	r := newRig(t)
	tries := r.read(r.replica, func() string {
		r.replica.Exec("SELECT pg_promote()")
		r.replica.Exec("UPDATE note SET text = 'forked'")
		return ""
	})
	r.want(tries, "not in recovery", "forked on the standby", "first on the primary")

	// This one is in recovery, and has the same identifier, the same claim, a later position and later transactions.
	r.replica.FillWAL(20)
	r.replica.Exec("DO $$ BEGIN FOR i IN 1..200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
	r.want(r.read(r.replica.Standby("cascade"), nil), "follows another server", "first on the primary")
}

func TestAReadLeavesAStandbyThatHangsOrDies(t *testing.T) {
	r := newRig(t)
	var pids []string
	signal := func(s syscall.Signal) {
		for _, pid := range pids {
			n, err := strconv.Atoi(pid)
			must(t, err)
			must(t, syscall.Kill(n, s))
		}
	}
	tries := r.read(r.replica, func() string {
		pids = r.replica.Query(`SELECT pid::text FROM pg_stat_activity WHERE application_name = 'reader' UNION SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)`)
		signal(syscall.SIGSTOP)
		return ""
	})
	signal(syscall.SIGCONT)
	r.want(tries, "has not answered", "nothing", "first on the primary")

	tries = r.read(r.replica, func() string {
		r.replica.Crash()
		return ""
	})
	r.want(tries, "a read there failed", "nothing", "first on the primary")
	r.want(r.read(r.replica, nil), "cannot connect", "first on the primary")
}
