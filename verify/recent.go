package verify

import (
	"fmt"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/plan"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Under writes the target is always a little behind, so a large range differs, and narrowing it down reads it a second time.
// As a rule only the rows that the source has just written are to blame. So the source names those in its one reading, and the
// target looks them up. If the two digests are equal without them, all other rows are.
//
// Which rows count as recent is only a guess. A wrong one leaves the digests unequal, and the range is narrowed down after all.

// A frozen row keeps its xmin, which after a wraparound can look newer than any transaction. Truly newer ones lie within this many.
const maxNewerXIDs = 1_000_000

// recentDiff is a diff of one bin.
type recentDiff struct {
	*diff
	keys    []change.Key
	digests [2][]Digest // of each key's row
}

// newRecentDiff takes rows for recent if the transaction since, or a later one, has written them.
func newRecentDiff(f *Pipelines, t *schema.Table, where string, since uint32) *recentDiff {
	d := &recentDiff{diff: &diff{table: t, from: t.From(), where: where, bin: "0", bins: [2][]Digest{{{}}, {{}}}}}
	keyIfRecent := seq.Map(t.Key, func(c *schema.Column) string {
		return fmt.Sprintf("CASE WHEN age(t.xmin) BETWEEN %d AND (SELECT age('%d'::xid)) THEN %s END", -maxNewerXIDs, since, schema.Select("t", []*schema.Column{c}))
	})
	d.ask(&f.Source, keyIfRecent, func(digest Digest, key pipeline.Row) {
		d.bins[source][0] = d.bins[source][0].Plus(1, digest)
		if !key.HasNull() && len(d.keys) < change.KeysPerPage {
			d.keys, d.digests[source] = append(d.keys, change.RawKey(key)), append(d.digests[source], digest)
		}
	})
	d.ask(&f.Target, nil, func(digest Digest, _ pipeline.Row) { d.bins[target][0] = digest })
	return d
}

// askRecent queues the reading of the recent keys on the target.
func (v Verifier) askRecent(f *pipeline.Pipeline, d *recentDiff) {
	t := d.table
	if d.digests[target] = make([]Digest, len(d.keys)); len(d.keys) == 0 {
		return
	}
	sql, args := plan.Find(t, func(find plan.Lookup) string {
		return fmt.Sprintf("SELECT %s, %s FROM %s, %s t WHERE %s AND %s GROUP BY 1",
			find.Place, DigestColumns(schema.Hash(t.Compared(), "t")), find.Keys, t.From(), find.On, v.Scope.Filter(t, "t"))
	})(d.keys)
	f.Add(`SELECT set_config('enable_seqscan', 'off', true)`)
	f.Once(sql, args...).About(t).Each(func(row pipeline.Row) { d.digests[target][row.Int(0)-1] = ScanDigest(row[1:]) })
	f.Add(`SELECT set_config('enable_seqscan', 'on', true)`)
}

// differing returns the recent keys that differ, and reports whether all other rows are equal.
func (d *recentDiff) differing() (keys []change.Key, restEqual bool) {
	rest := [2]Digest{d.bins[source][0], d.bins[target][0]}
	for i, key := range d.keys {
		if ours, theirs := d.digests[source][i], d.digests[target][i]; ours != theirs {
			keys, rest = append(keys, key), [2]Digest{rest[source].Plus(-1, ours), rest[target].Plus(-1, theirs)}
		}
	}
	return keys, rest[source] == rest[target]
}
