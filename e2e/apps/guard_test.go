package apps

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func defaultShard(name string) string {
	return fmt.Sprintf("default_shard = %q\n%s%s", name, patientPause, shopRules)
}

func TestDefaultShardAdoptsNewBuckets(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	s1.WantCode(`SELECT bucketshift.enter('1')`, "BS005")
	s1.WantCode(`SELECT bucketshift.enter_read('1')`, "BS005")
	c.Configure(defaultShard("s1"))
	c.Must("init")

	if got := pgtest.WantRedirect(t, s1.Try(`SELECT bucketshift.enter('42')`), "BS002"); got != (pgtest.Redirect{Bucket: "42", Shard: "s0", Epoch: 1}) {
		t.Errorf("the default shard says %+v of a bucket that lives elsewhere", got)
	}
	s1.Exec(`BEGIN READ ONLY; SELECT bucketshift.enter_read('1'); COMMIT`)
	s1.Exec(`BEGIN; SELECT bucketshift.enter('2'); ROLLBACK`)
	c.Must("assign", "2", "s0")
	s1.WantCode(`SELECT bucketshift.enter('2')`, "BS002")

	s1.Exec(`BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT bucketshift.enter('01'); INSERT INTO orders VALUES (101, 1); COMMIT`)
	s0.WantCode(`SELECT bucketshift.enter('1')`, "BS005")
	c.Run("assign", "1", "s0").Expect(refusal.Refused, "belongs to s1")
	if route := c.Status().Route("1"); route.Shard != "s1" {
		t.Errorf("the adopted bucket's route is %+v", route)
	}

	s1.Exec(`INSERT INTO orders VALUES (301, 3)`) // a tenant that has never met the guard
	c.Move("3", "s0")
	s1.WantCode(`SELECT bucketshift.enter('3')`, "BS002")
	s0.Want(`SELECT bucketshift.enter('3'), id FROM orders WHERE bucket = 3`, "2|301")
}

func TestHandingTheDefaultOnNeverMakesTwoAdopters(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.Configure(defaultShard("s0"))
	c.Must("init")
	for i, pair := range [][2]string{{"s0", "s1"}, {"s1", "s0"}} {
		old, next := c.DB(pair[0]), c.DB(pair[1])
		enter := fmt.Sprintf("SELECT bucketshift.enter('%d')", 100+i)
		adopting := old.Session("BEGIN;" + enter)
		c.Configure(defaultShard(pair[1]))
		handing := c.Start([]string{"init"})
		pgtest.Eventually(t, "init to wait for the adoption", func() bool {
			return handing.Exited() || old.Value(`SELECT count(*) FROM pg_locks WHERE NOT granted`) != "0"
		})
		next.WantCode(enter, "BS005")
		adopting.Exec("COMMIT")
		handing.Wait().Expect(refusal.Done)

		if got := pgtest.WantRedirect(t, next.Try(enter), "BS002"); got.Shard != pair[0] {
			t.Errorf("the new default shard says %+v", got)
		}
		old.Exec(enter)
		fresh := fmt.Sprintf("SELECT bucketshift.enter('%d')", 200+i)
		old.WantCode(fresh, "BS005")
		next.Exec(fresh)
	}
	const owned = `SELECT string_agg(b::text, ' ') FROM unnest('{7,42,100,101,200,201,999}'::int[]) b WHERE bucketshift.owns(b::text)`
	s0.Want(owned, "7 42 100 201 999")
	s1.Want(owned, "101 200")
	c.Configure(shopRules)
	c.Must("init")
	s0.WantCode(`SELECT bucketshift.enter('999')`, "BS005")
}

func TestInitNeverRegistersABucketThatIsBeingAdopted(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.Configure(defaultShard("s0"))
	c.Must("init")
	s1.Exec(`INSERT INTO orders VALUES (501, 5)`)
	adopting := s0.Session(`BEGIN; SELECT bucketshift.enter('5')`)
	registering := c.Start([]string{"init"})
	pgtest.Eventually(t, "init to wait for the adoption", func() bool {
		return registering.Exited() || s0.Value(`SELECT count(*) FROM pg_locks WHERE NOT granted`) != "0"
	})
	adopting.Exec("COMMIT")
	registering.Wait().Expect(refusal.Refused, "bucket 5 is on two shards", "just adopted")
	s1.WantCode(`SELECT bucketshift.enter('5')`, "BS005")
}

func TestReadersSeeOneCopyAndNeverWait(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0, s1 := c.DB("s0"), c.DB("s1")
	const (
		job  = `SELECT count(*) FILTER (WHERE bucketshift.owns(bucket::text)), count(*) FROM orders WHERE bucket = 42`
		read = `BEGIN READ ONLY; SET LOCAL lock_timeout = 1; SELECT bucketshift.enter_read('42'); COMMIT`
	)
	move := c.StartMoveAt(hook.Fenced, "42", "s1")
	s0.WantCode(`SET lock_timeout = 1; SELECT bucketshift.enter('042')`, "55P03") // the same lock, whatever the spelling
	s0.Exec(read)
	s1.WantCode(read, "BS004")
	s0.Want(job, "20|20")
	s1.Want(job, "0|20")
	move.Release(hook.Fenced)
	move.Wait().Expect(refusal.Done)
	s0.WantCode(read, "BS002")
	s0.Want(job, "0|20")
	c.Must("freeze", "42")
	s1.Exec(read)
	s1.Want(job, "20|20")
	s1.WantCode(`SELECT bucketshift.enter(NULL)`, "22004")
	s1.WantCode(`SELECT bucketshift.enter('forty-two')`, "22P02")
}

func TestSpellingsMeetOneGuard(t *testing.T) {
	t.Parallel()
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	for columnType, spellings := range map[string][]string{
		"smallint":      {"42", "042", " +42 "},
		"uuid":          {id, strings.ToUpper(id), "{" + strings.ReplaceAll(id, "-", "") + "}"},
		"numeric(8, 2)": {"40", "40.00", "4e1"},
		"char(8)":       {"o'a", "o'a  "},
	} {
		t.Run(columnType, func(t *testing.T) {
			t.Parallel()
			c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: patientPause})
			c.ExecAll("CREATE TABLE notes (bucket " + columnType + ", id integer, PRIMARY KEY (bucket, id))")
			c.DB("s0").Exec(`INSERT INTO notes VALUES ($1, 100)`, spellings[0])
			c.Must("init")
			move := c.StartMove(spellings[1], "s1", pgtest.HoldAt(hook.Copied))
			move.Await(hook.Copied)
			for i, spelling := range spellings {
				c.DB("s0").Exec(`SELECT bucketshift.enter($1); INSERT INTO notes VALUES ($1, $2)`, spelling, i)
			}
			move.Release(hook.Copied)
			move.Wait().Expect(refusal.Done)
			c.DB("s1").Want(`SELECT count(*) FROM notes WHERE bucketshift.owns(bucket::text)`, fmt.Sprint(1+len(spellings)))
			for _, spelling := range spellings {
				if got := pgtest.WantRedirect(t, c.DB("s0").Try(`SELECT bucketshift.enter($1)`, spelling), "BS002"); got.Bucket != spellings[0] {
					t.Errorf("%q is redirected as %+v", spelling, got)
				}
			}
		})
	}
}
