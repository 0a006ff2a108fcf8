package intervals

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestBadInputGetsItsCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1")
	r.Must("move", "0100..+200", "--to", "s1")
	r.Must("split", "200..", "--at", "300")
	r.Must("freeze", "300..")
	for _, c := range []struct {
		command string
		status  refusal.Status
		cause   string
	}{
		{"split 100..200 --at 250", refusal.Usage, "250 is outside bucket 100..200"},
		{"split 100..200 --at 200", refusal.Usage, "at an end of"},
		{"split 100..200 --at 100", refusal.Usage, "at an end of"},
		{"split 100..200 --at many", refusal.Usage, "not a value of the bucket column's type"},
		{"split 100..200 --by count", refusal.Usage, "give size or load"},
		{"split 100..200", refusal.Refused, "shows no rows"},
		{"split 50..150 --at 120", refusal.Usage, "its keys are in ..100, 100..200"},
		{"merge ..100 100..200", refusal.Refused, "is on s0, and 100..200 on s1"},
		{"merge ..100 200..300", refusal.Usage, "not neighbours"},
		{"merge 200..300 300..", refusal.Refused, "is frozen"},
		{"move 42 --to s1", refusal.Usage, "not an interval"},
		{"move 9..3 --to s1", refusal.Usage, "not below"},
		{"move 3..9 --to s7", refusal.Usage, "unknown shard"},
		{"rollback 3..9", refusal.Refused, "no cutover"},
		{"check 50..150 --to s1", refusal.Usage, "on s0 and on s1"},
		{"locate 1..2", refusal.Usage, "give a key"},
		{"assign 3..9 s1", refusal.Usage, "every key has a bucket"},
	} {
		r.Run(strings.Fields(c.command)...).Expect(c.status, c.cause)
	}
	r.want("..100 s0, 100..200 s1, 200..300 s0, 300.. s0")
	var route pgtest.Route
	r.Must("locate", "199", "--json").JSON(&route)
	if inSQL := r.DB("catalog").Value("SELECT * FROM bucketshift.locate('199')"); inSQL != "100..200|s1|3" || inSQL != fmt.Sprint(route.Bucket, "|", route.Shard, "|", route.Epoch) {
		t.Errorf("key 199 is at %+v, and in SQL at %s", route, inSQL)
	}

	text, err := os.ReadFile(r.ConfigPath)
	must(t, err)
	must(t, os.WriteFile(r.ConfigPath, []byte(strings.Replace(string(text), `"range"`, `"hash"`, 1)), 0o600))
	for _, verb := range []string{"init", "status"} {
		r.Run(verb).Expect(refusal.Usage, `was "range" at the first init`)
	}
}

func TestInit(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "k"})
	const rows = "INSERT INTO t SELECT n * n FROM generate_series(1, 100) n"
	for _, x := range []struct {
		by, column, s0, s1 string
		flags              []string
		want               string // the routes, or a refusal
	}{
		{by: "range", column: "numeric", want: "has no order that ranges can use"},
		{by: "hash", column: "date", want: "has no hash that is the same on every server"},
		{by: "hash", column: "int", s0: rows, s1: "INSERT INTO t VALUES (2)", want: "one interval are on two shards"},
		{by: "range", column: "text", flags: []string{"--buckets", "4"}, want: "no rows to show"},
		{by: "range", column: "int", s1: rows, want: ".. s1"},
		{by: "range", column: "int", s1: rows, flags: []string{"--buckets", "4"}, want: "..676 s1, 676..2601 s1, 2601..5776 s1, 5776.. s1"},
		{by: "range", column: "smallint", flags: []string{"--buckets", "2"}, want: "..16384 s0, 16384.. s1"},
		{by: "hash", column: "int", s0: rows, flags: []string{"--buckets", "2"}, want: "..32768 s0, 32768.. s0"},
		{by: "hash", column: "uuid", flags: []string{"--buckets", "4"}, want: "..16384 s0, 16384..32768 s0, 32768..49152 s1, 49152.. s1"},
		{by: "value", column: "int", s1: "INSERT INTO t VALUES (7)", want: "7 s1"},
	} {
		c.Configure(fmt.Sprintf("bucket_by = %q", x.by))
		for shard, fill := range map[string]string{"s0": x.s0, "s1": x.s1} {
			c.DB(shard).Exec(fmt.Sprintf("DROP SCHEMA IF EXISTS bucketshift CASCADE; DROP TABLE IF EXISTS t; CREATE TABLE t (k %s PRIMARY KEY); %s", x.column, fill))
		}
		if result := c.Run(append([]string{"init"}, x.flags...)...); result.Status != refusal.Done {
			if !strings.Contains(result.Stderr, x.want) || c.DB("s0").Value("SELECT to_regnamespace('bucketshift')") != "" {
				t.Errorf("%+v has left a schema, or: %s", x, result)
			}
			continue
		}
		c.Must(append([]string{"init"}, x.flags...)...)
		var routes []string
		for _, route := range c.Status().Routes {
			routes = append(routes, route.Bucket+" "+route.Shard)
		}
		if got := strings.Join(routes, ", "); got != x.want {
			t.Errorf("%+v: got %s", x, got)
		}
	}
	c.Must("locate", "007")
	if got := c.DB("s0").Value("SELECT * FROM bucketshift.locate('007')"); got != "7|s1|1" {
		t.Errorf("the value 007 is at %q", got)
	}
	c.Run("split", "7").Expect(refusal.Usage, "one value cannot be split")
}

// Each key has a follower, and a row without a key stays where it is.
func TestEveryTypeMovesJustItsInterval(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "k"})
	c.ExecAll(`DO $$ BEGIN
		CREATE COLLATION house (provider = icu, locale = 'und');
		EXCEPTION WHEN feature_not_supported THEN CREATE COLLATION house (locale = 'C.UTF-8'); -- a build without ICU
		END $$`)
	for _, x := range []struct{ by, column, keys, bucket, inside string }{
		{"range", "text COLLATE house", `{a,B,a..b,"a\"",a.,é,"",Z}`, `Z.."a..b"`, `{Z,a,"a\"",a.}`},
		{"range", "timestamptz", `{-infinity,"0044-03-15 BC","2025-01-01 00:00:00.5+01","2025-01-01 00:00+00",12025-01-01,infinity}`,
			"0100-01-01 BC..2025-01-01T01:00+01", `{"0044-03-15 BC","2025-01-01 00:00:00.5+01"}`},
		{"hash", "varchar(9)", "{a,b,acme,é}", "..30000", "{acme,é}"},
	} {
		c.Configure(fmt.Sprintf("bucket_by = %q\n[tables.child]\nfollows = \"parent\"", x.by))
		c.ExecAll(fmt.Sprintf(`DROP SCHEMA IF EXISTS bucketshift CASCADE; DROP TABLE IF EXISTS parent, child;
			CREATE TABLE parent (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, k %s); CREATE TABLE child (id int PRIMARY KEY REFERENCES parent, n int)`, x.column))
		s0, s1, base := c.DB("s0"), c.DB("s1"), strings.Fields(x.column)[0]
		s0.Exec("INSERT INTO parent (k) SELECT unnest($1::"+base+"[]) UNION ALL SELECT NULL; INSERT INTO child SELECT id, 0 FROM parent", x.keys)
		c.Init()
		c.Must("enforce", "on")
		c.StartMove(x.bucket, "s1", pgtest.Flags("--hold"))
		s0.Await("the move to be ready", "SELECT EXISTS (SELECT FROM bucketshift.move WHERE phase = 'ready')")
		s0.Exec("SET TimeZone = 'Asia/Kolkata'; UPDATE child SET n = 1; UPDATE parent SET k = k")
		c.Must("cutover", x.bucket)
		c.Must("cleanup", x.bucket, "--now")
		const count = "SELECT count(*), count(*) FILTER (WHERE k = ANY ($1::%s[])) FROM parent JOIN child USING (id) WHERE n = 1"
		all, inside := strings.Count(x.keys, ",")+2, strings.Count(x.inside, ",")+1
		got := s0.Value(fmt.Sprintf(count, base), x.inside) + " " + s1.Value(fmt.Sprintf(count, base), x.inside)
		if want := fmt.Sprintf("%d|0 %d|%[2]d", all-inside, inside); got != want {
			t.Errorf("%s by %s: the shards have %s rows and rows of the interval, want %s: %v", x.column, x.by, got, want, s1.Query("TABLE parent"))
		}
	}
}

func TestADumpOfIntervalsRestores(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByHash, "s0", "s1")
	r.Must("move", "6000..", "--to", "s1")
	r.Must("enforce", "on")
	from, to := r.DB("s0"), pgtest.NewDB(t)
	to.Tool(from.Tool("", "pg_dump", from.URL), "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", to.URL)
	if got := to.Value("SELECT bucketshift.enter('1'), bucketshift.owns('42'), shard FROM bucketshift.locate('42')"); got != "2|f|s1" {
		t.Errorf("after the restore: %s", got)
	}
}
