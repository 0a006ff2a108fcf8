//go:build apps

package apps

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// TestRailsTenantMovesWhole takes an ActiveRecord application through a move, with the proxy and what discover prints.
// After each of its writes the application counts the posts that have their tags, comment, author and attachment.
func TestRailsTenantMovesWhole(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	rails := []string{"ruby", "-W0", "testdata/with_rails.rb"}
	setup := exec.CommandContext(t.Context(), rails[0], append(rails[1:], "setup")...)
	setup.Env, setup.Stderr = append(localpg.Environ(), "DATABASE_URL="+s0.URL), t.Output()
	must(t, setup.Run())

	t.Log(c.Discover().Config)
	c.Must("init", "--copy-schema", "--interleave-sequences", "4")
	s1.Await("the users", `SELECT count(*) = 2 FROM users`)
	check(c, toS1...).at("error").none(t)

	blog := startProgram(t, "rails", rails, "DATABASE_URL="+c.StartProxy().URL)
	app := startLoad(t, func(n int64) error { return blog.expect(fmt.Sprint(100000+n), fmt.Sprint(20+n)) })
	for _, args := range [][]string{{"move", "42", "--to", "s1"}, {"rollback", "42"}, {"move", "42", "--to", "s1"}} {
		steps := []hook.Step{hook.SlotCreated, hook.BeforeFence}
		move := c.Start(args, pgtest.HoldAt(steps...))
		for _, step := range steps {
			move.Await(step)
			// One by one: a subscription locks each row FOR UPDATE, and would deadlock with a post that refers to both users.
			for _, id := range s0.Query(`SELECT id FROM users`) {
				s0.Exec(`UPDATE users SET name = concat(name, '.') WHERE id = $1`, id)
			}
			app.awaitWrites()
			move.Release(step)
		}
		move.Wait().Expect(refusal.Done)
	}
	c.Must("cleanup", "42", "--now")
	app.awaitWrites()
	written := app.stop()[0]
	s0.Want(`SELECT sum(visits) FROM users`, fmt.Sprint(written))
	n := 20 + written

	const counts = `SELECT (SELECT string_agg(id::text, ',') FROM accounts), (SELECT count(*) FROM posts), (SELECT count(*) FROM posts_tags), (SELECT count(*) FROM comments),
		count(*), (SELECT max(name) FROM users) FROM active_storage_attachments a JOIN active_storage_blobs b ON b.id = blob_id`
	s1.Want(counts, fmt.Sprintf("42|%d|%d|%d|%d|......", n, 2*n, n, n+1))
	s0.Want(counts, "7|20|40|20|23|......") // with the users' two avatars
}
