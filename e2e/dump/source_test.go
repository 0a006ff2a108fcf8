package dump

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const dumpSessions = "SELECT FROM pg_stat_activity WHERE application_name = 'bucketshift dump'"

func TestADumpIsOfTheOwnerAtOneInstant(t *testing.T) {
	t.Parallel()
	c := newCluster(t, twoShards, plainTables, plainRows)
	overtaken, earlier := c.StartAt(hook.OwnerFound, "dump", "1"), c.StartAt(hook.SnapshotTaken, "dump", "1")
	c.Move("1", "s1")
	c.DB("s1").Exec("SELECT bucketshift.enter('1'); INSERT INTO a VALUES (1, -1, 'new'); INSERT INTO b VALUES (1, -1, 'new')")
	overtaken.Release(hook.OwnerFound)
	s := newStaging(t, plainTables)
	s.load(overtaken.Wait().Expect(refusal.Done, "from s1").Stdout)
	s.wantRows(c.DB("s1"), map[string]string{"a": "true", "b": "true"})

	c.Must("cleanup", "1", "--now")
	earlier.Release(hook.SnapshotTaken)
	s.Exec("TRUNCATE a, b")
	s.load(earlier.Wait().Expect(refusal.Done, "from s0").Stdout)
	s.wantRows(c.DB("s1"), map[string]string{"a": "id > 0", "b": "id > 0"})
}

func TestADumpSaysHowManyRowsItHas(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{}, plainTables, plainRows+"; INSERT INTO a VALUES (4, 1, '')")
	c.Run("dump", "4").Expect(refusal.Done, ": 1 row, ")
	c.Run("dump", "3").Expect(refusal.Done, ": 600 rows, ")
}

func TestAMigrationAfterTheSnapshotCannotFalsifyADump(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{}, plainTables+`;
		CREATE TABLE c (LIKE a INCLUDING ALL) PARTITION BY RANGE (id); CREATE TABLE c0 PARTITION OF c DEFAULT`, plainRows+"; INSERT INTO c TABLE a")
	for _, migration := range []string{
		"ALTER TABLE b ALTER id TYPE bigint",
		"ALTER TABLE b ADD next text; UPDATE b SET next = body; ALTER TABLE b DROP body; ALTER TABLE b RENAME next TO body",
		"CREATE TABLE next (LIKE b INCLUDING ALL); INSERT INTO next TABLE b; DROP TABLE b; ALTER TABLE next RENAME TO b",
		"ALTER TABLE c DETACH PARTITION c0",
		"TRUNCATE b",
	} {
		p := c.StartAt(hook.SnapshotTaken, "dump", "1")
		c.DB("s0").Exec(migration)
		p.Release(hook.SnapshotTaken)
		if r := p.Wait().Expect(refusal.Refused, "a migration on s0 has changed public."); strings.Contains(r.Stdout, "\nCOMMIT") {
			t.Errorf("after %s the dump commits", migration)
		}
	}
	p := c.StartAt(hook.SnapshotTaken, "dump", "1")
	c.DB("s0").Exec("ALTER TABLE a ADD more int; CREATE TABLE c1 PARTITION OF c DEFAULT")
	p.Release(hook.SnapshotTaken)
	p.Wait().Expect(refusal.Done)
}

// manyRows are more than the sockets hold, so the server still has its lock while the dump waits.
const manyRows = plainRows + "; INSERT INTO b SELECT 1, -n, repeat('x', 1000) FROM generate_series(1, 30000) n"

func TestAPacedDumpGivesWayOnlyOnTheTableThatItReads(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{Config: `max_copy_rate = "100kB"`}, plainTables, manyRows)
	p := c.Start([]string{"dump", "1"})
	pgtest.Eventually(t, "the dump to be held up", func() bool { return strings.Contains(p.Stderr(), "waiting for max_copy_rate") })
	c.DB("s0").Exec("SET lock_timeout = '1ms'; SELECT bucketshift.enter('1'); UPDATE b SET body = '' WHERE id = 1; ALTER TABLE a ADD more int")
	c.DB("s0").Exec("ALTER TABLE b ADD more int")
	if r := p.Wait().Expect(refusal.Refused, "has given way"); strings.Count(r.Stdout, "BEGIN;") != 1 || strings.Contains(r.Stdout, "\nCOMMIT") {
		t.Error("want one script, without its end")
	}
}

func TestADumpEndsWhenItsReaderGoesOrItIsInterrupted(t *testing.T) {
	t.Parallel()
	c := newCluster(t, pgtest.Options{}, plainTables, manyRows)
	for _, end := range []func(*exec.Cmd, io.Closer) error{
		func(_ *exec.Cmd, pipe io.Closer) error { return pipe.Close() },
		func(cmd *exec.Cmd, _ io.Closer) error { return cmd.Process.Signal(os.Interrupt) },
	} {
		var logged strings.Builder
		cmd := exec.CommandContext(t.Context(), pgtest.Binary(t), "dump", "1", "--config", c.ConfigPath)
		cmd.Env, cmd.Stderr = localpg.Environ(), &logged
		pipe, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		c.DB("s0").Await("the pipe to be full", "SELECT EXISTS ("+dumpSessions+" AND wait_event = 'ClientWrite')")
		if err := end(cmd, pipe); err != nil {
			t.Fatal(err)
		}
		if err := cmd.Wait(); err == nil || strings.TrimPrefix(logged.String(), "bucketshift: interrupted\n") != "" {
			t.Errorf("the dump has ended with %v, and logged %q", err, logged.String())
		}
		c.DB("s0").Await("the snapshot to end", "SELECT NOT EXISTS ("+dumpSessions+")")
	}
}
