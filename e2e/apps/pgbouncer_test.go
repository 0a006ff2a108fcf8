//go:build apps

package apps

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// TestStockPgbenchMovesBehindPgBouncer is the recipe of docs/guides/pgbouncer.md. One run of pgbench, with its built-in script, lasts through it all.
func TestStockPgbenchMovesBehindPgBouncer(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "bid"})
	s0, s1 := c.DB("s0"), c.DB("s1")
	var report bytes.Buffer
	pgbench := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), s0.Server.Program("pgbench"), args...)
		cmd.Env, cmd.SysProcAttr = append(localpg.Environ(), "LC_ALL=C"), localpg.ChildAttributes()
		cmd.Stdout, cmd.Stderr = &report, &report
		return cmd
	}
	must(t, pgbench("--initialize", s0.URL).Run())
	s0.Exec(`ALTER TABLE pgbench_history REPLICA IDENTITY FULL`)
	c.Must("init", "--copy-schema")
	c.Must("enforce", "on")
	c.ExecAll(`CREATE ROLE app LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO app`)

	aliases := filepath.Join(pgtest.PublicDir(t), "tenants.ini")
	listing := func(owner *pgtest.DB) string {
		const line = "%s = host=127.0.0.1 port=%d dbname=app user=app%s\n"
		return fmt.Sprintf(line+line+line, "s0", s0.Server.Port, "", "s1", s1.Server.Port, "", "tenant_1", owner.Server.Port, " pool_size=2")
	}
	must(t, os.WriteFile(aliases, []byte(listing(s0)), 0o644))
	url := c.StartPgBouncer("app", 20, "%include "+aliases+"\n")
	repoint, err := filepath.Abs("../../examples/pgbouncer/repoint")
	must(t, err)
	command := fmt.Sprintf("[%q, %q, %q]", repoint, aliases, url("pgbouncer"))
	c.Configure(patientPause + "[hooks]\nbefore_cutover = " + command + "\nafter_cutover = " + command + "\n")
	start := func(args []string, options ...pgtest.Option) *pgtest.Process {
		return c.Start(args, append(options, pgtest.Env("PATH="+filepath.Dir(s0.Server.Program("psql"))+":"+os.Getenv("PATH")))...)
	}

	load := pgbench("--no-vacuum", "--client=4", "--rate=200", "--time=600", url("tenant_1"))
	must(t, load.Start())
	awaitLoad := func(owner *pgtest.DB) {
		t.Helper()
		owner.Await("pgbench to write", `SELECT count(*) > $1::integer + 20 FROM pgbench_history`, owner.Int(`SELECT count(*) FROM pgbench_history`))
	}
	awaitLoad(s0)

	// Killed in the pause: the next driver resumes the clients on the source, and then cuts over.
	move := []string{"move", "1", "--to", "s1"}
	driver := start(move, pgtest.HoldAt(hook.Fenced))
	driver.Await(hook.Fenced)
	driver.Kill()
	driver = start(move, pgtest.HoldAt(hook.BeforeFence))
	driver.Await(hook.BeforeFence)
	awaitLoad(s0)
	driver.Release(hook.BeforeFence)
	driver.Wait().Expect(refusal.Done)
	awaitLoad(s1)

	// Killed at the commit point: the next one has the target take over before it lets them in.
	rollback := []string{"rollback", "1"}
	driver = start(rollback, pgtest.HoldAt(hook.Committed))
	driver.Await(hook.Committed)
	driver.Kill()
	start(rollback).Wait().Expect(refusal.Done)
	awaitLoad(s0)
	c.Must("cleanup", "1", "--now")

	must(t, load.Process.Signal(syscall.SIGALRM)) // as the end of --time does
	err = load.Wait()
	processed := regexp.MustCompile(`actually processed: (\d+)`).FindStringSubmatch(report.String())
	if err != nil || processed == nil || !strings.Contains(report.String(), "failed transactions: 0 ") {
		t.Fatalf("pgbench: %v\n%s", err, &report)
	}
	sum := s0.Value(`SELECT sum(delta) FROM pgbench_history`)
	s0.Want(`SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers), (SELECT bbalance FROM pgbench_branches),
		count(*) FROM pgbench_history`, fmt.Sprintf("%[1]s|%[1]s|%[1]s|%s", sum, processed[1]))
	if text, err := os.ReadFile(aliases); err != nil || string(text) != listing(s0) {
		t.Errorf("the aliases are now %s (%v)", text, err)
	}

	c.Must("assign", "2", "s0")
	start([]string{"move", "2", "--to", "s1"}).Wait().Expect(refusal.Refused, "needs a line such as: tenant_2 =")
}

func TestPgBouncerKeepsItsFileAndFollowsTheOwner(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	aliases := filepath.Join(pgtest.PublicDir(t), "tenants.ini")
	const line = "%s = host=127.0.0.1 port=%d dbname=app user=postgres\n"
	must(t, os.WriteFile(aliases, fmt.Appendf(nil, line+line+line, "s0", s0.Server.Port, "s1", s1.Server.Port, "tenant_1", s0.Server.Port), 0o600))
	if os.Geteuid() == 0 { // PgBouncer then runs as nobody
		nobody, err := user.Lookup("nobody")
		must(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		must(t, os.Chown(aliases, uid, gid))
	}
	access := func() string {
		info, err := os.Stat(aliases)
		must(t, err)
		owner, _ := info.Sys().(*syscall.Stat_t)
		return fmt.Sprint(info.Mode(), owner.Uid, owner.Gid)
	}
	before := access()
	url := c.StartPgBouncer("postgres", 2, "%include "+aliases+"\n")
	for _, step := range []struct{ hook, bucket, outcome, owner string }{
		{"before_cutover", "1", "pending", "s0"},
		{"after_cutover", "1", "moved", "s1"},
		{"after_cutover", "1", "given_up", "s0"}, // a failover has undone it
		{"after_cutover", "2", "given_up", "s0"}, // which has no alias
	} {
		event := fmt.Sprintf(`{"hook":%q,"buckets":[%q],"source":"s0","target":"s1","outcome":%q,"owner":%q}`, step.hook, step.bucket, step.outcome, step.owner)
		pgtest.Start(t, []string{aliases, url("pgbouncer")}, pgtest.Program("../../examples/pgbouncer/repoint"), pgtest.Stdin(event),
			pgtest.Env("PATH="+s0.Server.Bin+":"+os.Getenv("PATH"))).Wait().Expect(refusal.Done)
		if now := access(); now != before {
			t.Fatalf("the file's mode and owner were %s, and are %s", before, now)
		}
		if step.outcome != "pending" {
			port := strings.TrimSpace(s0.Tool("", "psql", "-XAtc", "SHOW port", url("tenant_1")))
			if port != strconv.Itoa(c.DB(step.owner).Server.Port) {
				t.Errorf("after %s the alias leads to port %s, and not to %s", event, port, step.owner)
			}
		}
	}
}
