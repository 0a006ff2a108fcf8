package verify

import (
	"context"
	"fmt"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/plan"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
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
	// The key is one value, in the form of a change.Key, so that each row is tested and grouped once.
	key := pg.List(t.Key, ` || '\x00'::bytea || `, func(i int, _ *schema.Column) string { return "textsend(" + printed(t.Key[i]) + ")" })
	keyIfRecent := fmt.Sprintf("CASE WHEN age(t.xmin) <= (SELECT age('%d'::xid)) AND age(t.xmin) >= %d THEN %s END", since, -maxNewerXIDs, key)
	d.ask(&f.Source, []string{keyIfRecent}, func(digest Digest, group pipeline.Row) {
		d.bins[source][0] = d.bins[source][0].Plus(1, digest)
		if key, err := group.Bytes(0); err == nil && group[0] != nil && len(d.keys) < change.KeysPerPage {
			d.keys, d.digests[source] = append(d.keys, change.Key(key)), append(d.digests[source], digest)
		}
	})
	d.ask(&f.Target, nil, func(digest Digest, _ pipeline.Row) { d.bins[target][0] = digest })
	return d
}

// sendWithRecent sends the first questions of a comparison, and then looks the recent keys up on the target. Both readings there
// share a snapshot, since a batch that was applied between them would make the digests disagree.
func (v Verifier) sendWithRecent(ctx context.Context, sides Sides, f *Pipelines, recent map[int]*recentDiff) error {
	if len(recent) == 0 {
		return f.To(ctx, sides)
	}
	return pipeline.Transact(ctx, sides.Target, pipeline.Opening{SQL: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"}, func(tx *pipeline.Tx) error {
		tx.Include(&f.Target)
		f.Target = pipeline.Pipeline{}
		read := make(chan struct{})
		err := pipeline.Both(func() error {
			defer close(read)
			return f.Source.To(ctx, sides.Source)
		}, func() error { return tx.FlushAndWait(ctx, read) })
		for _, d := range recent {
			if !d.equal() {
				v.askRecent(&tx.Pipeline, d)
			}
		}
		return err
	})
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
