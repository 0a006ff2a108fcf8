package keyspace_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/sql"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// docs/reference/sql.md lists these, and they must never change.
func TestHashVectors(t *testing.T) {
	for _, v := range []struct {
		kind      keyspace.Kind
		key, slot string
	}{
		{keyspace.Integer, "0", "49327"}, {keyspace.Integer, "1", "5958"}, {keyspace.Integer, "42", "65224"}, {keyspace.Integer, "-1", "2378"}, {keyspace.Integer, "9223372036854775807", "16311"},
		{keyspace.Text, "acme", "13229"}, {keyspace.Text, "é", "21886"}, {keyspace.UUID, "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "6542"},
	} {
		space := keyspace.Space{By: keyspace.ByHash, Kind: v.kind}
		if point, _ := space.Place(v.key); space.Text(point) != v.slot {
			t.Errorf("%s is in slot %s, want %s", v.key, space.Text(point), v.slot)
		}
	}
}

func TestGoAndTheServerAgreeOnOrderAndNames(t *testing.T) {
	db := pgtest.NewDB(t)
	const micros = "'2000-01-01'::%s + (random() - 0.25) * 10 ^ (random() * 11.7) * interval '1 s'"
	for kind, keys := range map[keyspace.Kind]string{
		keyspace.Integer: "((random() - 0.5) * 2 ^ (random() * 64))::bigint",
		keyspace.UUID:    "md5(random()::text)::uuid",
		keyspace.Text:    `(SELECT string_agg(substr('.."" aZé€', 1 + (random() * 8)::int, 1), '') FROM generate_series(0, n % 4))`,
		keyspace.Date:    "(" + fmt.Sprintf(micros, "date") + ")::date", keyspace.Timestamp: fmt.Sprintf(micros, "timestamp"), keyspace.TimestampTZ: fmt.Sprintf(micros, "timestamptz"),
	} {
		for _, by := range []keyspace.By{keyspace.ByRange, keyspace.ByHash} {
			space := keyspace.Space{By: by, Kind: kind}
			if by == keyspace.ByHash && space.Timed() {
				continue
			}
			db.Exec("DROP SCHEMA IF EXISTS bucketshift CASCADE")
			if err := sql.Install(t.Context(), db.Connect(), sql.Identity{Space: space}); err != nil {
				t.Fatal(err)
			}
			rows := db.Query(`SET TimeZone = UTC; DO $$ BEGIN PERFORM setseed(0.5); END $$;
				SELECT DISTINCT ON (bucketshift.point_of(k)) k, bucketshift.point_of(k) FROM (SELECT (` + keys + `)::text FROM generate_series(1, 300) n) keys(k) ORDER BY 2`)
			var points []keyspace.Point
			var texts []string
			for _, row := range rows {
				key, text, _ := strings.Cut(row, "|")
				point, known := space.Place(key)
				if last := len(points) - 1; !known || space.Text(point) != text || last >= 0 && (!points[last].Before(point) || point.Before(space.Next(points[last])) && space.Next(points[last]) != keyspace.End) {
					t.Fatalf("%s: the server places %q at %q, after %v; Go has %v", space, key, text, points[max(0, last):], point)
				}
				points, texts = append(points, point), append(texts, text)
			}
			pieces := keyspace.All.Cut(points...)
			for _, piece := range pieces {
				if again := space.Interval(piece.String()); again != piece {
					t.Fatalf("%s: %s is read as %s", space, piece, again)
				}
			}
			db.Exec("INSERT INTO bucketshift.route SELECT unnest($1::text[]), 's', 1, 'ACTIVE'", keyspace.Names(pieces))
			if ends := db.Query("SET TimeZone = UTC; SELECT hi FROM bucketshift.route WHERE hi IN (SELECT lo FROM bucketshift.route) ORDER BY lo"); !slices.Equal(ends, texts) {
				t.Errorf("%s: the server reads the names' ends as %q, want %q", space, ends, texts)
			}
		}
	}
}

func TestAMapHasTheLatestValueOfEachPoint(t *testing.T) {
	space, dice := keyspace.Space{By: keyspace.ByRange, Kind: keyspace.Integer}, rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var m keyspace.Map[int]
		var want [20]int
		for value := 1; value < 8; value++ {
			lo := dice.IntN(20)
			hi := lo + 1 + dice.IntN(20-lo)
			m.Put(space.Interval(fmt.Sprint(lo, "..", hi)), value)
			for n := lo; n < hi; n++ {
				want[n] = value
			}
			for n := range want {
				point, _ := space.Place(strconv.Itoa(n))
				entry, _ := m.At(point)
				if inGap := slices.ContainsFunc(m.Gaps(keyspace.All), func(gap keyspace.Interval) bool { return gap.Holds(point) }); entry.Value != want[n] || inGap != (want[n] == 0) {
					t.Fatalf("%d has %d in %v, want %v", n, entry.Value, m, want)
				}
			}
		}
	}
}
