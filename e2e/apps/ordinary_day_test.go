//go:build apps

package apps

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const ordinaryDay = "a new account is free and sees 0 posts, 10 plans, files and posts, 0 broken posts, three short words, " +
	"0 files of the deleted, create and destroy, 0 stray visits, in its day's partition: true"

// TestRailsBlogHasItsOrdinaryDayOnEveryShard takes the example of docs/guides/applications.md from one server to two, by discover's last lines alone.
func TestRailsBlogHasItsOrdinaryDayOnEveryShard(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll("CREATE ROLE app LOGIN")
	command := []string{"ruby", "-W0", "testdata/ordinary_day.rb"}
	setup := exec.CommandContext(t.Context(), command[0], append(command[1:], "setup")...)
	setup.Env, setup.Stderr = append(localpg.Environ(), "DATABASE_URL="+s0.URL), t.Output()
	must(t, setup.Run())

	blog := startProgram(t, "the blog", command, "DATABASE_URL="+strings.Replace(s0.URL, localpg.Superuser+"@", "app@", 1))
	days, shards := 0, []*pgtest.DB{s0}
	day := func() {
		t.Helper()
		days++
		for _, db := range shards { // each night's job, on each shard by its own URL
			db.Exec(fmt.Sprintf("SELECT partman.create_partition_time('public.visits', ARRAY['2100-01-%02d'::timestamptz])", days))
		}
		for _, email := range []string{"ann", "bob"} {
			must(t, blog.expect(fmt.Sprintf("day %d %s", days, email), ordinaryDay))
		}
	}
	must(t, blog.expect("sign_up ann", "1"))
	must(t, blog.expect("sign_up bob", "2"))
	day()

	p := c.Propose()
	t.Log(p.Config)
	if commands := 1 + len(p.Commands); commands > 6 || len(p.Decisions)+len(p.Obstacles)+len(p.Unplaced) > 0 {
		t.Errorf("%d commands, and left to the user: %q %q %q", commands, p.Decisions, p.Obstacles, p.Unplaced)
	}
	wantInGuide(t, strings.NewReplacer(refusal.Arg(s0.URL), "postgres://dba@db0/blog").Replace(p.Config))
	c.Follow(p, func() {
		blog = startProgram(t, "the blog", command, "DATABASE_URL="+c.StartProxy().URLFor("app", "app"))
		shards = append(shards, s1)
		day()
	})
	const owned = "SELECT string_agg(DISTINCT account_id::text, ',') FROM posts"
	s1.Want(owned, "1")
	day()
	s1.Want("SELECT count(*) FROM visits", "3")

	// A file is analysed when the rollback has copied its blob, and another only once its account is back.
	must(t, blog.expect("upload ann", "uploaded"))
	rollback := c.StartAt(hook.BeforeFence, "rollback", "1")
	must(t, blog.expect("work", "done"))
	must(t, blog.expect("upload ann", "uploaded"))
	rollback.Release(hook.BeforeFence)
	rollback.Wait().Expect(refusal.Done)
	day()
	s0.Want("SELECT count(*) FROM visits WHERE account_id = 1", "4")

	c.Move("1", "s1")
	c.Must("cleanup", "1", "--now")
	day()
	c.Must("check")
	// Rails' purge job would delete the file of a blob that looks unattached.
	const files = `SELECT count(*), count(*) FILTER (WHERE id NOT IN (SELECT blob_id FROM active_storage_attachments)) FROM active_storage_blobs`
	s0.Want(owned, "2")
	s0.Want(files, "5|0")
	s1.Want(files, "7|0")
}

var codeBlock = regexp.MustCompile("(?s)```(ruby|toml)\n(.*?)```")

// wantInGuide holds each paragraph of the guide's code to the example, and each line of its configuration to what discover has printed.
func wantInGuide(t *testing.T, config string) {
	t.Helper()
	guide, err := os.ReadFile("../../docs/guides/applications.md")
	must(t, err)
	example, err := os.ReadFile("../../examples/rails/blog.rb")
	must(t, err)
	for _, block := range codeBlock.FindAllStringSubmatch(string(guide), -1) {
		original := map[string]string{"ruby": string(example), "toml": config}[block[1]]
		for part := range strings.SplitSeq(block[2], "\n\n") {
			if !strings.Contains(original, part) {
				t.Errorf("the guide has this, and the example does not:\n%s", part)
			}
		}
	}
}
