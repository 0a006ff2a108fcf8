// Package intervals tests range and hash buckets through the binary.
package intervals

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var must = pgtest.NoError

// rig is a Keyed cluster, with an observer that reads the guards by itself.
type rig struct {
	*pgtest.Cluster
	t      *testing.T
	shards []string
	seen   []span // the owners at the last look
}

func newRig(t *testing.T, by keyspace.By, shards ...string) *rig {
	t.Helper()
	return &rig{Cluster: pgtest.Keyed(t, by, pgtest.Options{Shards: shards}), t: t, shards: shards}
}

type span struct {
	name, shard   string
	lo, hi, epoch int64
}

func (r *rig) intervalsOn(shard, where string) (spans []span) {
	for _, row := range r.DB(shard).Query("SELECT bucket, epoch FROM bucketshift.guard WHERE " + where) {
		name, epoch, _ := strings.Cut(row, "|")
		lo, hi, _ := strings.Cut(name, "..")
		t := span{name: name, shard: shard, lo: math.MinInt64, hi: math.MaxInt64}
		for text, into := range map[*string]*int64{&lo: &t.lo, &hi: &t.hi, &epoch: &t.epoch} {
			if *text != "" {
				*into, _ = strconv.ParseInt(*text, 10, 64)
			}
		}
		spans = append(spans, t)
	}
	return spans
}

func (r *rig) assertCover(whose string, spans []span) {
	r.t.Helper()
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	at := int64(math.MinInt64)
	for _, t := range append(spans, span{lo: math.MaxInt64}) {
		if t.lo != at {
			r.t.Fatalf("%s leave a gap or overlap at %d: %v", whose, at, spans)
		}
		at = t.hi
	}
}

// look fails unless every key has one bucket on each shard, and one owner, at an epoch that has not fallen. No move may be cutting over.
func (r *rig) look() (owners []span) {
	r.t.Helper()
	for _, shard := range r.shards {
		r.assertCover("the guards of "+shard, r.intervalsOn(shard, "true"))
		owners = append(owners, r.intervalsOn(shard, "state IN ('ACTIVE', 'MIGRATING')")...)
	}
	r.assertCover("the owners", owners)
	for _, now := range owners {
		for _, was := range r.seen {
			if now.lo < was.hi && was.lo < now.hi && now != was && now.epoch <= was.epoch {
				r.t.Fatalf("%v has become %v, and its epoch has not risen", was, now)
			}
		}
	}
	r.seen = owners
	return owners
}

// want compares the owners, and the catalog as the last command has left it, with a list such as "..5 s0, 5.. s1".
func (r *rig) want(layout string) {
	r.t.Helper()
	var owners []string
	for _, t := range r.look() {
		owners = append(owners, t.name+" "+t.shard)
	}
	routes := r.DB("catalog").Value("SELECT string_agg(bucket || ' ' || shard, ', ' ORDER BY lo) FROM bucketshift.route")
	if got := strings.Join(owners, ", "); got != layout || routes != layout {
		r.t.Fatalf("the owners are %s and the routes %s; want %s", got, routes, layout)
	}
}

// finish cleans up. The rows that are left, owned or not, must then be those of the ledger.
func (r *rig) finish(ledger *workload.Ledger) {
	r.t.Helper()
	r.Must("cleanup", "--all", "--now")
	for shard, owned := range r.AssertOwnersHold(ledger) {
		if got, want := r.DB(shard).Value(`SELECT (SELECT count(*) FROM items) + count(*), (SELECT count(*) FROM bucketshift.old_copy) FROM request_log`), fmt.Sprint(owned, "|0"); got != want {
			r.t.Errorf("%s has rows and old copies %s, want %s", shard, got, want)
		}
	}
	r.AssertNoLeftovers()
}
