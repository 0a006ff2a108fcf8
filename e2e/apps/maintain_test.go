package apps

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// TestMigrationPage runs the commands of docs/guides/migrations.md, with two old copies, a move under way and enforce on.
func TestMigrationPage(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/guides/migrations.md")
	must(t, err)
	blocks := shellBlock.FindAllStringSubmatch(string(page), -1)
	script := filepath.Join(t.TempDir(), "migrate.sh")
	must(t, os.WriteFile(script, []byte(blocks[1][1]), 0o600))
	command := func(block int) []string {
		return strings.Fields(strings.Replace(blocks[block][1], "migrate.sh", script, 1))[1:]
	}

	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`INSERT INTO orders VALUES (801, 8), (901, 9); UPDATE orders SET note = ' padded '`)
	c.Must("init")
	c.Move("9", "s1")
	s0.Exec(`UPDATE orders SET note = 'stray' WHERE bucket = 9`)
	c.Must("enforce", "on")
	c.Move("7", "s1")
	c.Move("8", "s1")
	move := c.Hold("42", "s1")

	env := pgtest.Env("SHARDS="+s0.URL+" "+s1.URL, "PATH="+filepath.Dir(s0.Server.Program("psql"))+":"+os.Getenv("PATH"))
	c.Start(command(0), env).Wait().Expect(refusal.Done, "bucketshift verify 42 --repair", "old copy of bucket 9 on s0 may hold a write")
	s0.WantCode(`UPDATE orders SET note = '' WHERE bucket = 7`, "BS002")
	c.Must(command(2)...)
	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)
	c.Must("rollback", "8")
	c.Must("cleanup", "7", "--now")
	c.Must("cleanup", "42", "--now")
	c.Run("cleanup", "9", "--now").Expect(refusal.Refused, "orders")
	const orders = `SELECT bucket, note, state, count(*) FROM orders WHERE bucketshift.owns(bucket::text) GROUP BY 1, 2, 3 ORDER BY 1`
	s0.Want(orders, "8|padded|open|1")
	s1.Want(orders, "7|padded|open|20\n9|padded|open|1\n42|padded|open|20")
}

// startMaintenance runs a command that prints its key and its pid, and stays.
func startMaintenance(t *testing.T, c *pgtest.Cluster) *pgtest.Process {
	t.Helper()
	return c.Start([]string{"maintain", "--", "sh", "-c", `echo "$BUCKETSHIFT_MAINTENANCE $$"; exec sleep 600 >/dev/null 2>&1`})
}

func awaitCommand(t *testing.T, p *pgtest.Process) (key string, pid int) {
	t.Helper()
	pgtest.Eventually(t, "the command to run", func() bool { return strings.HasSuffix(p.Stdout(), "\n") })
	_, err := fmt.Sscan(p.Stdout(), &key, &pid)
	must(t, err)
	return key, pid
}

func TestMaintainHoldsMovesOff(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	c.Must("enforce", "on")

	// It waits for a pause, and then for the rest of that move.
	move := c.StartMove("42", "s1", pgtest.HoldAt(hook.Proven, hook.Committed))
	move.Await(hook.Proven)
	c.Run("maintain", "--timeout", "200ms", "--", "true").Expect(refusal.Refused, "did not run the command")
	maintain := startMaintenance(t, c)
	move.Release(hook.Proven)
	pgtest.Eventually(t, "it to wait", func() bool { return strings.Contains(maintain.Stderr(), "which is cut over, to finish") })
	if maintain.Stdout() != "" {
		t.Error("the command runs during a cutover")
	}
	move.Release(hook.Committed)
	move.Wait().Expect(refusal.Done)
	key, pid := awaitCommand(t, maintain)

	backfill := func(key string) string {
		return "SET bucketshift.maintenance = '" + key + "'; UPDATE orders SET note = note WHERE bucket = 42"
	}
	s0.Exec(backfill(key))
	s0.WantCode(backfill("guessed"), "BS002")
	s0.WantCode(backfill(key)+"; SELECT bucketshift.enter('42')", "BS002")
	c.Run("cleanup", "42", "--now").Expect(refusal.Refused, "maintain")

	// No move starts, until the command dies.
	move = c.StartMove("7", "s1", pgtest.HoldAt(hook.BeforeFence))
	c.AwaitWaitingFor("7", "bucketshift maintain")
	s0.Want(`SELECT state FROM bucketshift.guard WHERE bucket = '7'`, "ACTIVE")
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	maintain.Wait().Expect(137)
	s0.WantCode(backfill(key), "BS002")

	// One that has already decided to cut over does not, until maintain itself dies.
	move.Await(hook.BeforeFence)
	maintain = startMaintenance(t, c)
	_, pid = awaitCommand(t, maintain)
	move.Release(hook.BeforeFence)
	c.AwaitWaitingFor("7", "bucketshift maintain")
	s0.Exec(`SELECT bucketshift.enter('7'); UPDATE orders SET note = 'late' WHERE id = 701`)
	maintain.Kill()
	_ = syscall.Kill(pid, syscall.SIGKILL) // it may have gone with its parent
	move.Wait().Expect(refusal.Done)
	c.DB("s1").Want(`SELECT note FROM orders WHERE id = 701`, "late")

	c.Run("maintain", "sh", "-c", "exit 7").Expect(7)
	c.Run("maintain", "--", "no-such-program").Expect(refusal.Usage, "no-such-program")
}

func TestMaintainBetweenTheWavesOfAGroup(t *testing.T) {
	t.Parallel()
	c := shop(t)
	move := c.Start([]string{"move", "42", "7", "--to", "s1"}, pgtest.HoldAt(hook.BeforeFence, hook.Proven))
	move.Await(hook.BeforeFence)
	busy := c.DB("s0").Session(`BEGIN; SELECT bucketshift.enter('7')`) // which leaves it for a later wave
	move.Release(hook.BeforeFence)
	move.Await(hook.Proven)
	maintain := startMaintenance(t, c)
	c.DB("s0").Await("maintain to queue", `SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted`)
	move.Release(hook.Proven)
	_, pid := awaitCommand(t, maintain)
	busy.Exec(`COMMIT`)
	c.AwaitWaitingFor("7", "bucketshift maintain")
	c.DB("s0").Want(`SELECT bucket, state FROM bucketshift.guard ORDER BY 1`, "42|MOVED\n7|MIGRATING")
	must(t, syscall.Kill(pid, syscall.SIGTERM))
	move.Wait().Expect(refusal.Done)
}
