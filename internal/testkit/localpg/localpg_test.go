package localpg_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const victimVariable = "LOCALPG_TEST_VICTIM"

func TestMain(m *testing.M) {
	if os.Getenv(victimVariable) == "" {
		pgtest.Main(m)
		return
	}
	server, err := localpg.Start(context.Background(), localpg.Options{})
	if err != nil {
		panic(err)
	}
	fmt.Println(server.Addr(), server.Dir)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

var must = pgtest.NoError

func query(t *testing.T, server *localpg.Server, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), server.URL("postgres"))
	must(t, err)
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	must(t, err)
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

func TestCrashKeepsCommitsAndStandbyFollows(t *testing.T) {
	t.Parallel()
	server, err := localpg.Start(t.Context(), localpg.Options{Settings: localpg.Settings{"cluster_name": "it's"}})
	must(t, err)
	query(t, server, "CREATE TABLE t AS SELECT 1 AS n")
	must(t, server.Crash(t.Context()))
	must(t, server.Restart(t.Context(), localpg.Settings{"work_mem": "7MB"}))
	if !strings.Contains(server.Log(), "automatic recovery") {
		t.Errorf("no crash recovery ran:\n%s", server.Log())
	}
	got := query(t, server, `SELECT concat_ws(' ', n, current_setting('cluster_name'), current_setting('work_mem'),
		current_setting('wal_level'), current_setting('fsync')) FROM t`)
	if want := "1 it's 7MB logical on"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	standby, err := server.Standby(t.Context(), "twin")
	must(t, err)
	query(t, server, "UPDATE t SET n = 2")
	pgtest.Eventually(t, "the standby to follow", func() bool { return query(t, standby, "SELECT n FROM t") == "2" })
	if name := query(t, server, "SELECT application_name FROM pg_stat_replication"); name != "twin" {
		t.Errorf("the standby is called %q", name)
	}
}

func TestSIGKILLLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	victim := exec.CommandContext(t.Context(), os.Args[0])
	victim.Env = append(os.Environ(), victimVariable+"=1")
	victim.Stderr = os.Stderr
	_, err := victim.StdinPipe()
	must(t, err)
	stdout, err := victim.StdoutPipe()
	must(t, err)
	must(t, victim.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	addr, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
	listening := func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
		return err == nil && conn.Close() == nil
	}
	if !listening() {
		t.Fatalf("no server at %s", addr)
	}

	must(t, victim.Process.Kill())
	_ = victim.Wait()
	pgtest.Eventually(t, "the server and its files to go", func() bool {
		_, err := os.Stat(filepath.Dir(dir))
		return os.IsNotExist(err) && !listening()
	})
}

func TestWrongPGBINIsRefused(t *testing.T) {
	t.Setenv("PGBIN", t.TempDir())
	_, err := localpg.Start(t.Context(), localpg.Options{})
	if !refusal.Is(err) || !strings.Contains(err.Error(), "PGBIN") {
		t.Fatalf("got %v", err)
	}
}
