package intervals

import (
	"errors"
	"fmt"
	"testing"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const ambiguous = "22023"

// ticks has the keys from March 2026 on s1, and the earlier ones on s0.
func ticks(t *testing.T, tables string) *pgtest.Cluster {
	t.Helper()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "at", Config: "max_pause = \"60s\"\nbucket_by = \"range\""})
	c.ExecAll(tables)
	c.DB("s0").Exec("INSERT INTO ticks VALUES (1, '2026-02-01 00:00+00'), (2, '2026-04-01 00:00+00')")
	c.Must("init")
	c.Move("2026-03-01..", "s1")
	return c
}

func TestAKeyIsRoundedAsItsColumnRoundsIt(t *testing.T) {
	t.Parallel()
	c := ticks(t, "CREATE DOMAIN second AS timestamp(0); CREATE DOMAIN moment AS second; CREATE TABLE ticks (id int PRIMARY KEY, at moment NOT NULL)")
	s0, s1 := c.DB("s0"), c.DB("s1")
	router, err := client.New(client.Config{Shards: map[string]string{"s0": s0.URL, "s1": s1.URL}, Catalog: s0.URL})
	must(t, err)
	defer router.Close()
	for _, x := range []struct{ key, owner string }{
		{"2026-02-28 23:59:59.3", "s0"}, {"2026-02-28 23:59:59.7", "s1"}, {"2026-02-28 12:00:00", "s0"}, {"2026-02-28 24:00:00", "s1"}, {"2026-03-01", "s1"},
	} {
		for _, shard := range []string{"s0", "s1"} {
			c.DB(shard).WantCode("SELECT bucketshift.enter('"+x.key+"')", map[bool]string{false: "BS002"}[shard == x.owner])
		}
		var located struct{ Shard string }
		c.Must("locate", x.key, "--json").JSON(&located)
		route, err := router.Route(t.Context(), x.key)
		if inSQL := s0.Value("SELECT shard FROM bucketshift.locate($1)", x.key); err != nil || located.Shard != x.owner || inSQL != x.owner || route.Shard != x.owner {
			t.Errorf("%s is on %s; locate says %s, the function %s, and the client %s (%v)", x.key, x.owner, located.Shard, inSQL, route.Shard, err)
		}
	}

	c.ExecAll("CREATE TABLE tocks (id int PRIMARY KEY, at timestamp NOT NULL)")
	c.Run("move", "2026-03-01..", "--to", "s0").Expect(refusal.Refused, "of another precision", "TYPE; then run: bucketshift init")
	c.ExecAll("ALTER TABLE ticks ALTER COLUMN at TYPE timestamp")
	c.Run("move", "..2026-03-01", "--to", "s1").Expect(refusal.Refused, "since init", "bucketshift init")
	c.Must("init")
	s0.WantCode("SELECT bucketshift.enter('2026-02-28 23:59:59.7')", "")
	c.Move("..2026-03-01", "s1")
}

func TestASessionsSettingsNeverDecideTheBucket(t *testing.T) {
	t.Parallel()
	c := ticks(t, "CREATE TABLE ticks (id int PRIMARY KEY, at timestamptz NOT NULL)")
	c.Must("enforce", "on")
	s0 := c.DB("s0")
	// This style prints India's zone as IST, which is read back as Israel's.
	const india = "SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'SQL, DMY';"
	for statements, code := range map[string]string{
		"SET TimeZone = UTC; SELECT bucketshift.enter('2026-02-28 23:00')":                                                                    "",
		"SET TimeZone = UTC; SELECT bucketshift.enter('02/03/2026')":                                                                          ambiguous,
		india + "SELECT bucketshift.enter('2026-03-01 02:00')":                                                                                ambiguous,
		india + "SELECT bucketshift.enter_read('2026-03-01')":                                                                                 ambiguous,
		india + "SELECT bucketshift.locate('today')":                                                                                          ambiguous,
		india + "SELECT bucketshift.enter('2026-03-01 02:00+05:30')":                                                                          "",
		india + "SELECT bucketshift.enter('2026-03-01 02:00 Asia/Kolkata')":                                                                   "",
		india + "SELECT bucketshift.enter('2026-02-28T23:00:00Z')":                                                                            "",
		india + "SELECT bucketshift.enter('2026-02-28 23:00-02')":                                                                             "BS002",
		india + "INSERT INTO ticks VALUES (3, '2026-02-28 23:00+00')":                                                                         "",
		india + "INSERT INTO ticks VALUES (4, '2026-02-02'), (5, '2026-03-01 01:00+00')":                                                      "BS002",
		india + "INSERT INTO ticks VALUES (6, '2026-02-02'); SET DateStyle = 'SQL, MDY'; INSERT INTO ticks VALUES (7, '2026-03-01 01:00+00')": "BS002",
	} {
		s0.WantCode(statements, code)
	}
}

func TestAKeyThatItsColumnWouldChangeIsRefused(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0"}, BucketColumn: "k"})
	s0 := c.DB("s0")
	long := fmt.Sprintf("%064d", 0)
	for _, x := range []struct{ by, first, second, good, bad string }{
		{"value", "numeric(6,2)", "numeric", "1.250", "1.255"},
		{"value", "numeric(6,-1)", "numeric(6,1)", "20", "24"},
		{"value", "text", "code", "abc ", "abcd "},
		{"value", "name", "text", long[1:], long},
		{"hash", "varchar(4)", "varchar(9)", "abcd", "abcd "},
		{"range", "code", "text", "abcde", "abc  "},
	} {
		c.Configure(fmt.Sprintf("bucket_by = %q\n%s", x.by, map[string]string{"value": `default_shard = "s0"`}[x.by]))
		s0.Exec(fmt.Sprintf(`DROP SCHEMA IF EXISTS bucketshift CASCADE; DROP TABLE IF EXISTS a, b; DROP DOMAIN IF EXISTS code; CREATE DOMAIN code AS varchar(4);
			CREATE TABLE a (k %s PRIMARY KEY); CREATE TABLE b (k %s PRIMARY KEY)`, x.first, x.second))
		c.Must("init")
		if err := errors.Join(s0.Try("SELECT bucketshift.enter($1)", x.good), s0.Try("SELECT bucketshift.locate($1)", x.good)); err != nil {
			t.Errorf("%v: %v", x, err)
		}
		s0.WantCode("SELECT bucketshift.enter("+pg.Literal(x.bad)+")", ambiguous)
		c.Run("locate", x.bad).Expect(refusal.Usage, "not a value of the bucket column's type")
	}
}
