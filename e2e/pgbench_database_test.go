package e2e

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// pgbench runs its own script here, and knows nothing of the guard. PGBIN_TARGET makes this a major upgrade, and then a downgrade.
func TestPgbenchDatabaseMovesThereAndBack(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	_, wait := startPgbench(t, s0, "", "--initialize", "--foreign-keys")
	wait()
	transactions := 0
	move := func(from, to *pgtest.DB, args ...string) {
		_, wait := startPgbench(t, from, "", "--no-vacuum", "--client=2", "--rate=200", "--time=120")
		from.Await("the load", "SELECT count(*) > $1::integer FROM pgbench_history", transactions)
		transactions += moveUnderLoad(t, c, "all", wait, args...)
		wantBalanced(t, to, 1, transactions)
	}
	c.Discover("--by", "tables")
	c.Must("init")
	move(s0, s1, "move", "all", "--to", "s1")
	move(s1, s0, "rollback", "all")
	move(s0, s1, "move", "all", "--to", "s1")
	c.Must("cleanup", "all", "--now")
	c.Must("uninstall")

	// This time the first server has no table, so they are made from the second's definitions.
	s0.Exec("DROP TABLE pgbench_accounts, pgbench_branches, pgbench_tellers, pgbench_history")
	c.Must("init")
	move(s1, s0, "move", "all", "--to", "s0")
	const rows = "SELECT count(*), (SELECT count(*) FROM pg_constraint WHERE conname LIKE 'pgbench%key' AND convalidated) FROM pgbench_accounts"
	if got := s0.Value(rows); got != "100000|8" {
		t.Errorf("accounts and keys: %s", got)
	}
	c.AssertNoLeftovers()
}
