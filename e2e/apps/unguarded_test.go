package apps

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestUnguardedWriteRefusesTheCutover(t *testing.T) {
	t.Parallel()
	for _, group := range []map[string]struct{ table, sql string }{{
		"insert":                 {"orders", `INSERT INTO orders (bucket) VALUES (42)`},
		"update":                 {"orders", `UPDATE orders SET note = 'x' WHERE id = 4201`},
		"delete":                 {"orders", `DELETE FROM orders WHERE id = 4220`},
		"leave the bucket":       {"orders", `UPDATE orders SET bucket = 7 WHERE id = 4219`},
		"delete from partition":  {"events", `DELETE FROM events WHERE id = 4201`},
		"another bucket's guard": {"orders", `SELECT bucketshift.enter('7'); UPDATE orders SET note = 'x' WHERE id = 4202`},
	}, {
		"insert follower":   {"lines", `INSERT INTO lines (order_id) VALUES (4201)`},
		"update follower":   {"marks", `UPDATE marks SET note = 'x' WHERE id = 4202`},
		"delete follower":   {"marks", `DELETE FROM marks WHERE id = 4203`},
		"guard rolled back": {"events", `BEGIN; SAVEPOINT s; SELECT bucketshift.enter('42'); ROLLBACK TO s; UPDATE events SET note = 'x' WHERE id = 4204; COMMIT`},
	}} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			c := shop(t)
			c.DB("s0").Exec(`DELETE FROM lines WHERE order_id IN (4219, 4220)`)
			for name, write := range group {
				move := c.StartMoveAt(hook.BeforeFence, "42", "s1") // the latest that it can come
				c.DB("s0").Exec(write.sql)
				move.Release(hook.BeforeFence)
				t.Log(name)
				move.Wait().Expect(refusal.Refused, "unguarded write to public."+write.table+" on s0 at 20")
				c.Must("cancel", "42")
			}
		})
	}
}

func TestUnguardedWriteDuringTheCopyAndAllowUnguarded(t *testing.T) {
	t.Parallel()
	c := shop(t)
	move := c.StartMoveAt(hook.Copied, "42", "s1")
	c.DB("s0").Exec(`UPDATE orders SET note = 'x' WHERE id = 4201`)
	move.Release(hook.Copied)
	move.Wait().Expect(refusal.Refused, "unguarded write to public.orders", "enforce on", "--allow-unguarded")
	c.Run("cutover", "42").Expect(refusal.Refused, "unguarded write") // a new driver remembers it
	c.Must("cutover", "42", "--allow-unguarded")
	if got, rows := shopRowsOf(c.DB("s1"), 42), shopRowsOf(c.DB("s0"), 42); got != rows {
		t.Errorf("s1 has:\n%s\nand s0 had:\n%s", got, rows)
	}
}

func TestUnguardedDeleteDuringTheCopyCountsOnceItHits(t *testing.T) {
	t.Parallel()
	c := shop(t)
	c.DB("s0").Exec(`DELETE FROM lines WHERE order_id = 4220`)
	move := c.StartMoveAt(hook.Copied, "42", "s1")
	c.DB("s0").Exec(`DELETE FROM orders WHERE id = 4220`)
	move.Await(hook.Applied) // pending, since the copy has not ended
	move.Release(hook.Copied)
	move.Wait().Expect(refusal.Refused, "unguarded write to public.orders")
}

func TestOtherBucketsAndLateGuardsRaiseNoAlarm(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	steps := []hook.Step{hook.SlotCreated, hook.Copied, hook.BeforeFence}
	move := c.StartMove("42", "s1", pgtest.HoldAt(steps...))
	for i, step := range steps {
		move.Await(step)
		for _, sql := range []string{
			`INSERT INTO orders VALUES (800 + $1, 7); INSERT INTO lines VALUES (800 + $1, 800 + $1); INSERT INTO events VALUES (7, 800 + $1)`,
			`UPDATE orders SET note = $1::text WHERE bucket = 7; UPDATE marks SET note = $1::text WHERE id < 1000`,
			`DELETE FROM marks WHERE id = 710 + $1`,
			`DELETE FROM orders WHERE id = 701 + $1; DELETE FROM events WHERE id = 701 + $1`,
			`DELETE FROM orders WHERE id = 4201 + $1; UPDATE marks SET note = 'late' WHERE id = 4210 + $1; SELECT bucketshift.enter('042')`,
			// A row that has left the bucket is the other bucket's to write.
			`SELECT bucketshift.enter('42'); UPDATE orders SET bucket = 7 WHERE id = 4215 + $1`,
			`UPDATE orders SET note = 'theirs' WHERE id = 4215 + $1`,
		} {
			s0.Exec(sql, i)
		}
		move.Release(step)
	}
	move.Wait().Expect(refusal.Done)
	if got, rows := shopRowsOf(c.DB("s1"), 42), shopRowsOf(s0, 42); got != rows {
		t.Errorf("s1 has:\n%s\nand s0 had:\n%s", got, rows)
	}
}

func TestUnguardedWriteThatIsStreamedJustBeforeTheFenceRefusesTheCutover(t *testing.T) {
	t.Parallel()
	c := shop(t)
	move := c.StartMoveAt(hook.BeforeFence, "42", "s1")
	c.DB("s0").Exec(`UPDATE orders SET note = 'x' WHERE id = 4201`)
	pgtest.Eventually(t, "the stream to bring it", func() bool { return c.DB("s1").Int(`SELECT count(*) FROM bucketshift.suspicion`) > 0 })
	move.Release(hook.BeforeFence)
	move.Wait().Expect(refusal.Refused, "unguarded write to public.orders")
}
