package e2e

import (
	"bytes"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// pgbench's TPC-B transaction, guarded and kept within one branch.
const branchScript = `
\set aid (:bid - 1) * 100000 + random(1, 100000)
\set tid (:bid - 1) * 10 + random(1, 10)
\set delta random(-5000, 5000)
BEGIN;
SELECT bucketshift.enter(CAST(:bid AS text));
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = :bid;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, :bid, :aid, :delta, now());
END;
`

var processed = regexp.MustCompile(`actually processed: (\d+)`)

// startPgbench returns a function that waits for it, and gives its output and the transactions that it counted.
func startPgbench(t *testing.T, db *pgtest.DB, script string, args ...string) (*exec.Cmd, func() (string, int)) {
	t.Helper()
	var out bytes.Buffer
	cmd := exec.CommandContext(t.Context(), db.Server.Program("pgbench"), append(args, db.URL)...)
	cmd.Env, cmd.SysProcAttr = append(localpg.Environ(), "LC_ALL=C"), localpg.ChildAttributes()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(script), &out, &out
	must(t, cmd.Start())
	return cmd, func() (string, int) {
		if err := cmd.Wait(); err != nil && !strings.Contains(out.String(), ": MOVED") {
			t.Fatalf("pgbench: %v\n%s", err, &out)
		}
		n := 0
		if match := processed.FindStringSubmatch(out.String()); match != nil {
			n, _ = strconv.Atoi(match[1])
		}
		return out.String(), n
	}
}

// moveUnderLoad runs a command that takes a bucket away from a running pgbench, and returns how many transactions that has committed.
func moveUnderLoad(t *testing.T, c *pgtest.Cluster, bucket string, wait func() (string, int), args ...string) int {
	t.Helper()
	c.Must(args...)
	out, transactions := wait()
	if !strings.Contains(out, "bucket "+bucket+": MOVED") {
		t.Fatalf("the source never refused the load:\n%s", out)
	}
	return transactions
}

func TestPgbenchBranchMovesWithItsBalances(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	_, wait := startPgbench(t, s0, "", "--initialize", "--scale=2")
	wait()
	c.Discover("--bucket-column", "bid")
	c.Must("init", "--copy-schema")
	c.Must("check", "2", "--to", "s1")

	load := func(db *pgtest.DB, branch, limit string) (*exec.Cmd, func() (string, int)) {
		return startPgbench(t, db, branchScript, "--no-vacuum", "--file=-", "--client=2", "--rate=200", "--define=bid="+branch, limit)
	}
	neighbour, waitStaying := load(s0, "1", "--time=300")
	// pgbench follows no redirect: its clients end at MOVED, and are started again on the new owner.
	transactions := 0
	move := func(owner *pgtest.DB, args ...string) {
		_, waitMoving := load(owner, "2", "--time=120")
		owner.Await("the load", "SELECT count(*) > $1::integer FROM pgbench_history WHERE bid = 2", transactions)
		transactions += moveUnderLoad(t, c, "2", waitMoving, args...)
	}
	move(s0, "move", "2", "--to", "s1")
	wantBalanced(t, s1, 2, transactions)
	if n := s1.Value("SELECT count(*) FROM pgbench_accounts"); n != "100000" {
		t.Errorf("the target has %s accounts", n)
	}
	move(s1, "rollback", "2")
	c.Must("cleanup", "2", "--now")
	must(t, neighbour.Process.Signal(syscall.SIGALRM)) // as the end of --time does
	_, stayed := waitStaying()

	wantBalanced(t, s0, 2, transactions)
	wantBalanced(t, s0, 1, stayed)
	const rows = "SELECT (SELECT count(*) FROM pgbench_accounts), (SELECT count(*) FROM pgbench_tellers), count(*) > 0 FROM pgbench_history"
	if ours, theirs := s0.Value(rows), s1.Value(rows); ours != "200000|20|t" || theirs != "0|0|f" {
		t.Errorf("accounts, tellers and whether there is history: %s on s0, %s on s1", ours, theirs)
	}
	c.AssertNoLeftovers()
}

func wantBalanced(t *testing.T, db *pgtest.DB, branch, transactions int) {
	t.Helper()
	got := db.Value(`SELECT (SELECT sum(abalance) FROM pgbench_accounts WHERE bid = $1), (SELECT sum(tbalance) FROM pgbench_tellers WHERE bid = $1),
		(SELECT bbalance FROM pgbench_branches WHERE bid = $1), count(*) FROM pgbench_history WHERE bid = $1`, branch)
	sum := db.Value("SELECT sum(delta) FROM pgbench_history WHERE bid = $1", branch)
	if want := fmt.Sprintf("%[1]s|%[1]s|%[1]s|%d", sum, transactions); got != want {
		t.Errorf("branch %d: accounts, tellers, branch and transactions are %s, want %s", branch, got, want)
	}
}

// pgbench's simple update, guarded and kept within a range of accounts.
const accountScript = `
\set aid random(:lo, :hi)
\set delta random(1, 5000)
BEGIN;
SELECT bucketshift.enter(CAST(:aid AS text));
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (1, 1, :aid, :delta, now());
END;
`

func TestPgbenchAccountsAreSplitAndMovedByRange(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "aid", Config: `bucket_by = "range"
		tables.pgbench_branches.ignore = true
		tables.pgbench_tellers.ignore = true`})
	s0, s1 := c.DB("s0"), c.DB("s1")
	_, wait := startPgbench(t, s0, "", "--initialize")
	wait()
	s0.Exec("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
	c.Must("init", "--copy-schema")
	load := func(lo, hi string) (*exec.Cmd, func() (string, int)) {
		return startPgbench(t, s0, accountScript, "--no-vacuum", "--file=-", "--client=2", "--rate=200", "--define=lo="+lo, "--define=hi="+hi, "--time=300")
	}
	neighbour, waitStaying := load("1", "75000")
	_, waitMoving := load("75001", "100000")
	s0.Await("the load", "SELECT count(*) > 20 FROM pgbench_history")
	c.Must("split", "..", "--by", "size")
	c.Must("move", "75001..", "--to", "s1")
	_, moved := waitMoving()
	c.Must("cleanup", "75001..", "--now")
	must(t, neighbour.Process.Signal(syscall.SIGALRM))
	out, stayed := waitStaying()
	if strings.Contains(out, "MOVED") || len(c.Status().Routes) != 3 {
		t.Errorf("the routes are %v, and the accounts that stayed had:\n%s", c.Status().Routes, out)
	}
	const balanced = `
		SELECT count(*), min(aid), count(*) FILTER (WHERE abalance <> coalesce(sum, 0)), (SELECT count(*) FROM pgbench_history)
		  FROM pgbench_accounts LEFT JOIN (SELECT aid, sum(delta) FROM pgbench_history GROUP BY 1) h USING (aid)`
	if got, want := s0.Value(balanced)+" "+s1.Value(balanced), fmt.Sprintf("75000|1|0|%d 25000|75001|0|%d", stayed, moved); got != want {
		t.Errorf("accounts, the first of them, wrong balances and transactions are %s, want %s", got, want)
	}
}
