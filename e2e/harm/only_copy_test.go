package harm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const (
	blog = `
		CREATE TABLE posts (id int PRIMARY KEY, bucket int, title text);
		CREATE TABLE uploads (id int PRIMARY KEY, post_id int NOT NULL, kind text)`
	blogRows = `
		INSERT INTO posts SELECT g, CASE WHEN g <= 10 THEN 42 WHEN g <= 20 THEN 7 END FROM generate_series(1, 22) g;
		INSERT INTO uploads SELECT g, g, CASE g % 2 WHEN 0 THEN 'image' ELSE 'video' END FROM generate_series(1, 20) g`

	uploadsStay  = "[tables.uploads]\nignore = true"
	imagesFollow = `[tables.uploads]
follows = [{ table = "posts", on = { post_id = "id" }, when = { kind = "image" } }, { ignore = true, when = { kind = "video" } }]`
	uploadsFollow = `[tables.uploads]
follows = { table = "posts", on = { post_id = "id" } }`
)

func migrate(c *pgtest.Cluster, sql string) pgtest.Result {
	psql := c.DB("s0").Server.Program("psql")
	return c.Run("maintain", "--", "sh", "-c", `for url in "$2" "$3"; do "$0" -Xq "$url" -c "$1" || exit; done`, psql, sql, c.DB("s0").URL, c.DB("s1").URL)
}

func TestRowsThatAMigrationBringsIntoAnOldCopyAreKept(t *testing.T) {
	t.Parallel()
	for name, widening := range map[string]struct{ config, sql, lacking string }{
		"a table gets the bucket column": {"", `ALTER TABLE uploads ADD bucket int; UPDATE uploads u SET bucket = p.bucket FROM posts p WHERE p.id = post_id`, "10 of its rows in public.uploads"},
		"rows get a bucket":              {uploadsStay, `UPDATE posts SET bucket = 42 WHERE bucket IS NULL`, "2 of its rows in public.posts"},
		"rows change their bucket":       {uploadsStay, `UPDATE posts SET bucket = 42 WHERE id = 11`, "1 of its rows in public.posts"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := withTables(t, uploadsStay, blog, blogRows)
			c.Must("enforce", "on")
			c.Move(bucket, "s1")
			c.Configure(settings + widening.config)
			migrate(c, widening.sql).Expect(refusal.Done, widening.lacking)
			c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, widening.lacking, "by a migration")
			c.Run("rollback", bucket).Expect(refusal.Refused, widening.lacking)
			c.DB("s0").Want(`SELECT (SELECT count(*) FROM posts), count(*) FROM uploads`, "22|20")
		})
	}
}

func TestAMigrationMayChangeAnOldCopyAndAddWhatTheOwnerHas(t *testing.T) {
	t.Parallel()
	c := withTables(t, uploadsStay, blog, blogRows)
	c.Must("enforce", "on")
	c.Move(bucket, "s1")
	c.DB("s1").Exec(`DELETE FROM posts WHERE id = 1; UPDATE posts SET title = 'newer' WHERE id = 2`)
	migrate(c, `
		UPDATE posts SET title = coalesce(title, 'untitled'); DELETE FROM posts WHERE id = 3;
		CREATE TABLE plans (bucket int PRIMARY KEY, plan text); INSERT INTO plans SELECT DISTINCT bucket, 'free' FROM posts WHERE bucket IS NOT NULL`).Expect(refusal.Done)
	c.Must("cleanup", bucket, "--now")
	c.DB("s0").Want(`SELECT (SELECT count(*) FROM posts WHERE bucket = 42), count(*) FROM plans`, "0|1")
}

// The videos stay on s0 when the bucket leaves. A rule that takes them in while the bucket comes back must not cost them.
func TestRowsThatANewRuleBringsIntoAMovingBucketAreKept(t *testing.T) {
	t.Parallel()
	for _, before := range []string{uploadsStay, imagesFollow} {
		for _, command := range [][]string{{"cancel", bucket}, {"cutover", bucket}} {
			t.Run(fmt.Sprint(command[0], len(before)), func(t *testing.T) {
				t.Parallel()
				c := withTables(t, before, blog, blogRows)
				c.Move(bucket, "s1")
				c.Must("cleanup", bucket, "--now")
				c.Hold(bucket, "s0").Kill()
				c.Configure(settings + uploadsFollow)
				if result := c.Run(command...); command[0] == "cutover" {
					result.Expect(refusal.Refused, "by a new rule or column", "--force")
					c.Must("cancel", bucket)
				}
				c.Run("cleanup", "--all", "--now").Expect(refusal.Refused, "by a new rule or column")
				c.DB("s0").Want(`SELECT count(*) FROM uploads WHERE post_id <= 10 AND kind = 'video'`, "5")
			})
		}
	}
}

func TestARuleThatWidensRightAfterTheCutoverKeepsTheOldCopy(t *testing.T) {
	t.Parallel()
	c := withTables(t, imagesFollow, blog, blogRows)
	c.StartAt(hook.Routed, "move", bucket, "--to", "s1").Kill()
	c.Configure(settings + uploadsFollow)
	c.Move(bucket, "s1")
	c.Run("cleanup", bucket, "--now").Expect(refusal.Refused, "5 of its rows in public.uploads")
	c.DB("s0").Want(`SELECT count(*) FROM uploads`, "20")
}

func TestACopyThatCancelHasKeptIsShownEverywhere(t *testing.T) {
	t.Parallel()
	c := withTables(t, uploadsFollow, blog, blogRows)
	keep := func() {
		move := c.Hold(bucket, "s1")
		c.DB("s1").Exec(`INSERT INTO posts VALUES (99, 42)`)
		c.Must("cancel", bucket)
		move.Wait()
	}
	keep()
	c.Run("status").Expect(refusal.Done, "cancel has kept the copy of bucket 42 on s1", "s1 keeps old copies of 1 bucket")
	c.Run("cleanup", "--all").Expect(refusal.Refused, "posts")
	c.Run("verify", bucket).Expect(refusal.Differ, "99", "only on the target", "cleanup 42 --now --force")
	c.Must("cleanup", bucket, "--now", "--force")
	c.DB("s1").Want(`SELECT count(*) FROM posts`, "0")

	// A later move that overwrites such a copy leaves nothing of it to clean up.
	keep()
	c.Move(bucket, "s1", pgtest.Flags("--force"))
	c.Must("cleanup", "--all", "--now")
	if status := c.Must("status"); strings.Contains(status.Stdout, "kept") {
		t.Errorf("it still shows the copy: %s", status)
	}
}

func TestAColumnThatOneShardHasAtTheStartOfARollbackIsNoStrayWrite(t *testing.T) {
	t.Parallel()
	for _, order := range [][2]string{{"s0", "s1"}, {"s1", "s0"}} {
		t.Run(order[0], func(t *testing.T) {
			t.Parallel()
			c := withTables(t, uploadsFollow, blog, blogRows)
			c.Move(bucket, "s1")
			rollback := c.StartAt(hook.Leased, "rollback", bucket)
			c.DB(order[0]).Exec(`ALTER TABLE posts ADD note text`)
			rollback.Release(hook.Leased)
			c.AwaitWaitingFor(bucket, "note")
			c.DB(order[1]).Exec(`ALTER TABLE posts ADD note text`)
			rollback.Wait().Expect(refusal.Done)
			c.DB("s0").Want(`SELECT bucketshift.owns('42'), count(*) FROM posts WHERE bucket = 42`, "t|10")
		})
	}
}
