package replicas

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// rowsRead waits for bucketshift's backends to go, since only then are they sure to have reported.
func rowsRead(db *pgtest.DB, table string) int64 {
	db.Await("backends to end", "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL AND pid <> pg_backend_pid())")
	return db.Int("SELECT (SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = $1) + sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = $1", table)
}

func TestAStandbyTakesTheReadsUntilItLags(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	primary := c.DB("s0")
	standby := primary.Standby("spare")
	c.Configure(fmt.Sprintf("%s[standbys]\ns0 = %q", settings, standby.URL))
	c.Run("check").Expect(refusal.Done, "its standby is current")

	spared := func(what string, run func()) {
		t.Helper()
		here, there := rowsRead(primary, "items"), rowsRead(standby, "items")
		run()
		if here, there = rowsRead(primary, "items")-here, rowsRead(standby, "items")-there; here >= pgtest.SeedRows/20 || there < pgtest.SeedRows {
			t.Errorf("%s read %d rows on the primary, and %d on the standby", what, here, there)
		}
	}
	spared("a plan", func() { c.Must("plan") })
	spared("a move", func() { c.Move("7", "s1") })
	c.Must("cleanup", "7", "--now") // the digest from the standby is that of the primary's rows

	writers := c.StartWriters(bucket, gently)
	c.Move(bucket, "s1")
	c.Must("rollback", bucket)
	if status := c.Must("status", bucket); strings.Contains(status.Stdout, "standby") {
		t.Errorf("%s", status)
	}

	// A copy and a comparison that both read these old rows would agree.
	standby.Exec("SELECT pg_wal_replay_pause()")
	writers.AwaitCommits(5)
	ledger := writers.Stop()
	move := c.Hold(bucket, "s1")
	const trouble = "reads go to the primary of s0, and not to its standby: it lags"
	c.Run("status").Expect(refusal.Done, trouble)
	c.Run("status", "--json").Expect(refusal.Done, "standby_trouble")
	c.AssertHolds("s1", bucket, ledger)

	standby.Exec("SELECT pg_wal_replay_resume()")
	pgtest.Eventually(t, "reads to go back to the standby", func() bool {
		c.Must("verify", bucket)
		return !strings.Contains(c.Must("status").Stdout, trouble)
	})
	standby.Crash()
	c.Must("waive", "s0", "spare") // or the cutover would wait, since it could still be promoted
	c.Must("cutover", bucket)
	move.Wait().Expect(refusal.Done, "not to its standby")
	c.Must("cleanup", bucket, "--now")
	c.AssertHolds("s1", bucket, ledger)
	c.Run("check").Expect(refusal.Done, "not to its standby: cannot connect")

	primary.Exec("SELECT pg_create_logical_replication_slot('audit', 'test_decoding')")
	c.Configure(fmt.Sprintf("%s[standbys]\ns0 = %q\n[slots.audit]\nsees = \"marked\"", settings, standby.URL))
	standby.Restart(localpg.Settings{originLimit(primary): "4"})
	c.Run("check").Expect(refusal.Refused, "its standby has room for 4 replication origins")
}

func TestALookupTableIsReadFromTheStandby(t *testing.T) {
	t.Parallel()
	const rows, names = 12_000, "SELECT count(*) || ' ' || md5(string_agg(name, ',' ORDER BY id)) FROM cities"
	c := twoShards(t)
	c.ExecAll("CREATE TABLE cities (id int PRIMARY KEY, name text)")
	primary := c.DB("s0")
	primary.Exec("INSERT INTO cities SELECT n, 'city ' || n FROM generate_series(1, $1::int) n", rows)
	standby := primary.Standby("spare")
	c.Configure(fmt.Sprintf("%s[standbys]\ns0 = %q\n[tables.cities]\nshared = true", settings, standby.URL))

	before := rowsRead(primary, "cities")
	c.Move("7", "s1")
	if read := rowsRead(primary, "cities") - before; read >= rows/20 {
		t.Errorf("the move read %d of the table's rows on the primary", read)
	}
	c.DB("s1").Want(names, primary.Value(names))

	// A lag that does not count as a failure is still too long to wait for under the target's locks.
	standby.Restart(localpg.Settings{"recovery_min_apply_delay": "400ms"})
	primary.Exec("UPDATE cities SET name = 'delayed' WHERE id % 1000 = 0")
	before = rowsRead(primary, "cities")
	c.Must("assign", "11", "s0")
	if result := c.Must("move", "11", "--to", "s1"); strings.Contains(result.Stderr, "not to its standby") {
		t.Error("the standby was given up for all reads")
	}
	if read := rowsRead(primary, "cities") - before; read < rows {
		t.Errorf("the move waited for the standby, and read only %d of the table's rows on the primary", read)
	}
	c.DB("s1").Want(names, primary.Value(names))

	standby.Exec("SELECT pg_wal_replay_pause()")
	primary.Exec("UPDATE cities SET name = 'renamed' WHERE id % 1000 = 0")
	c.Move(bucket, "s1")
	c.DB("s1").Want(names, primary.Value(names))
}
