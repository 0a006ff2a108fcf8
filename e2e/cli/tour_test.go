package cli

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// It is the same in a URL, in JSON and in SQL.
const password = "tell-nobody-8f3a"

func withPassword(t *testing.T, db *pgtest.DB, user string) string {
	t.Helper()
	address, err := url.Parse(db.URL)
	if err != nil {
		t.Fatal(err)
	}
	if user == "" {
		user = address.User.Username()
	}
	address.User = url.UserPassword(user, password)
	return address.String()
}

func wantNoPassword(t *testing.T, where, text string) {
	t.Helper()
	if strings.Contains(text, password) {
		t.Errorf("the password is in %s: %s", where, text)
	}
}

// TestEveryCommand runs each with --json, with a password in every URL.
func TestEveryCommand(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	for _, shard := range []string{"s0", "s1"} {
		c.SetURL(shard, withPassword(t, c.DB(shard), ""))
	}
	toured := map[string]bool{"demo": true} // which has its own test, and reads no configuration
	start := func(line string) *pgtest.Process {
		args := strings.Fields(line)
		toured[args[0]] = true
		return c.Start(append(args, "--json"))
	}
	check := func(p *pgtest.Process, status refusal.Status) {
		t.Helper()
		r := p.Wait().Expect(status)
		if wantNoPassword(t, p.String(), r.Stdout+r.Stderr); !json.Valid([]byte(r.Stdout)) {
			t.Errorf("want exactly one JSON value from %s", r)
		}
	}
	each := func(status refusal.Status, lines ...string) {
		t.Helper()
		for _, line := range lines {
			check(start(line), status)
		}
	}

	each(refusal.Done, "init", "assign 43 s1", "check", "check 42 --to s1", "freeze 7", "unfreeze 7", "enforce on", "enforce off", "maintain --json echo", "status")
	each(refusal.Done, "top", "move 42 --to s1 --dry-run")
	each(refusal.Usage, "dump 42") // which writes SQL
	dumped := c.Must("dump", "42")
	wantNoPassword(t, "a dump", dumped.Stdout+dumped.Stderr)
	each(refusal.Done, "discover --bucket-column bucket "+withPassword(t, c.DB("s0"), ""))
	each(refusal.Usage, "move 42 --to nowhere", "move forty-two --to s1", "move 42 --to s1 --copy-workers 0")
	held := start("move 42 --to s1 --hold")
	c.AwaitPhase("42", "ready")
	each(refusal.Done, "pause 42", "resume 42", "tune 42 --copy-workers 2", "verify 42", "status 42")
	each(refusal.Refused, "status --idle", "uninstall")
	each(refusal.Done, "cutover 42")
	check(held, refusal.Done)
	each(refusal.Refused, "cancel 42", "cleanup 42")
	each(refusal.Done, "move 42 --to s1", "rollback 42", "cleanup 42 --now", "move 7 --to s1 --detach", "cancel 7")
	each(refusal.Done, "recover", "recover 42", "locate 42", "auto", "auto --resume")
	each(refusal.Usage, "split 42", "merge 42 43") // these buckets are values
	each(refusal.Usage, "recover --owner s1", "recover 42 --owner nowhere", "recover 4242", "waive s0 nobody", "waive nowhere spare")
	each(refusal.Done, "plan", "rebalance --yes", "drain s1 --yes")

	for _, name := range []string{"serve", "proxy"} {
		service := start(name + " --listen 127.0.0.1:0")
		pgtest.Eventually(t, name+" to listen", func() bool { return service.Stdout() != "" || service.Exited() })
		service.Signal(syscall.SIGTERM)
		check(service, refusal.Done)
	}

	// A server that goes away in the middle of a move leaves its errors in the logs and in the history.
	held = start("move 43 --to s1 --hold")
	c.AwaitPhase("43", "ready")
	c.DB("s1").Stop()
	pgtest.Eventually(t, "a failed connection", func() bool { return strings.Contains(held.Stderr(), "connection refused") })
	each(refusal.Done, "status")
	c.DB("s1").Restart()
	each(refusal.Done, "cutover 43")
	check(held, refusal.Done)

	for _, shard := range []string{"s0", "s1"} {
		db := c.DB(shard)
		tables := db.Query("SELECT oid::regclass FROM pg_class WHERE relnamespace = 'bucketshift'::regnamespace AND relkind = 'r'")
		if len(tables) == 0 {
			t.Fatalf("%s has no tables to search", shard)
		}
		for _, table := range tables {
			wantNoPassword(t, table+" on "+shard, db.Value(fmt.Sprintf("SELECT t::text FROM %s t", table)))
		}
	}
	each(refusal.Done, "uninstall")
	for _, name := range commands(t) {
		if !toured[name] {
			t.Errorf("add %s to this test", name)
		}
	}
}

func TestBadURLsKeepTheirPasswords(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}})
	good := withPassword(t, c.DB("s0"), "")
	for _, bad := range []string{
		withPassword(t, c.DB("s0"), "no_such_role"),
		strings.Replace(good, "/app", "/no_such_database", 1),
		strings.Replace(good, password, password+"%zz", 1),
		strings.Replace(good, password, "a@"+password, 1),
		strings.Replace(good, password, "1/"+password, 1),
		good + "&connect_timeout=soon",
		good + "&pool_max_conns=many",
		"port=none password=" + password,
	} {
		c.SetURL("s0", bad)
		for _, command := range []string{"init", "status --json"} {
			r := c.Run(strings.Fields(command)...)
			if wantNoPassword(t, command, r.Stdout+r.Stderr); r.Status == refusal.Done || !strings.Contains(r.Stderr, "s0") {
				t.Errorf("want an error that names the shard from %s", r)
			}
		}
	}
}
