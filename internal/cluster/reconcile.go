package cluster

import (
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Reconcile corrects the catalog from the guards, for one bucket or with nil for all.
// It returns the shards that did not answer. What only they could tell stays as it is.
func (c *Cluster) Reconcile(ctx context.Context, bucket *string) (map[string]error, error) {
	if c.Space.Intervals() {
		bucket = nil // any other interval may have taken its keys
	}
	// The catalog comes first: what changes there after this is newer than the guards that are read, and stays.
	recorded, err := c.Catalog.Recorded(ctx, bucket)
	if err != nil {
		return nil, c.Catalog.Explain(err)
	}
	shards, failed := Gather(ctx, c, func(ctx context.Context, shard *Shard) (facts, error) {
		return shard.facts(ctx, bucket, c.Space.Intervals())
	})
	return failed, c.Catalog.Repair(ctx, difference(c.Space, c.ID, recorded, shards))
}

// facts is what one shard says.
type facts struct {
	guards []fence.Guard
	kept   map[string]oldCopy // by bucket
	slots  []decoder.Slot
}

// difference finds what the catalog must learn from the shards that have answered. It asks no server.
func difference(space keyspace.Space, id string, recorded catalog.Recorded, shards map[string]facts) catalog.Difference {
	d := catalog.Difference{At: recorded.At}
	owning := make([]fence.Guard, 0, len(recorded.Routes))
	listed := seq.Set(recorded.Copies)
	for _, name := range slices.Sorted(maps.Keys(shards)) {
		f := shards[name]
		for _, g := range f.guards {
			if g.Owns() {
				owning = append(owning, g)
			}
			m := catalog.Move{Group: g.Move, Bucket: g.Bucket, Source: name, Target: g.Peer, Phase: catalog.Queued, Live: true}
			// Past the cutover only the slot shows that work is left. A guard that was cut out of another has no token.
			unfinished := g.State == fence.Moved && g.Token != "" && slices.Contains(f.slots, decoder.SlotOf(id, g.Move))
			switch old := f.kept[g.Bucket]; {
			case g.Peer != "" && (g.State == fence.Migrating || unfinished):
			case g.State == fence.Importing:
				m.Source, m.Target = g.Owner, name
			case g.State == fence.Moved && old.move != 0:
				left := catalog.Copy{Key: catalog.Key{Group: old.move, Bucket: g.Bucket}, Shard: name, Peer: g.Owner, Rows: old.rows}
				if !listed[catalog.Listed{Key: left.Key, Shard: name}] {
					d.Found = append(d.Found, left)
				}
				if old.stray && g.Token == "" { // recover has closed it, or a cancel has kept it: nothing shows a cutover
					continue
				}
				m.Group, m.Target, m.Phase, m.Live, m.RowsTotal = old.move, g.Owner, catalog.Moved, false, old.rows
			default:
				continue
			}
			d.Moves = append(d.Moves, m)
		}
	}
	if space.Intervals() {
		d.Cut = cutCopies(recorded.Copies, shards)
	}
	owners, _ := Latest(space, owning)
	d.Routes = corrections(space, recorded.Routes, owners)
	return d
}

// cutCopies finds the listed copies whose shards no longer have a guard of that name.
func cutCopies(listed []catalog.Listed, shards map[string]facts) map[string][]catalog.Key {
	guarded, cut := map[string]map[string]bool{}, map[string][]catalog.Key{}
	for name, f := range shards {
		guarded[name] = seq.Set(fence.Buckets(f.guards))
	}
	for _, l := range listed {
		if len(guarded[l.Shard]) > 0 && !guarded[l.Shard][l.Bucket] {
			cut[l.Shard] = append(cut[l.Shard], l.Key)
		}
	}
	return cut
}

func corrections(space keyspace.Space, routes []catalog.Route, owners fence.Guards) (corrections []catalog.Correction) {
	seen := make(map[string]*catalog.Route, len(routes))
	for i, r := range routes {
		seen[r.Bucket] = &routes[i]
	}
	byKey := keyspace.MapOf(space, routes, func(r catalog.Route) string { return r.Bucket })
	for bucket, g := range owners {
		switch r, right := seen[bucket], RouteOf(g); {
		case r == nil && byKey != nil:
			corrections = append(corrections, catalog.Correction{Stale: byKey.Over(space.Interval(bucket)).Values(), Right: right})
		case r == nil || r.Shard != right.Shard || r.Epoch != right.Epoch || r.State != right.State:
			corrections = append(corrections, catalog.Correction{Seen: r, Right: right})
		}
	}
	return corrections
}

// oldCopy is a shard's record of a copy.
type oldCopy struct {
	move, rows int64
	stray      bool // it may hold a write that the owner lacks
}

// facts reads a shard in one round trip. It counts the old copies' rows only if asked, since that is slow for many.
func (s *Shard) facts(ctx context.Context, bucket *string, counted bool) (f facts, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var buckets []string
	if bucket != nil {
		buckets = []string{*bucket}
	}
	var p pipeline.Pipeline
	guards := fence.Ask(&p, buckets)
	f.kept = map[string]oldCopy{}
	p.Once(`
		SELECT bucket, move_id, CASE WHEN $2 THEN (SELECT sum((value ->> 'rows')::bigint) FROM jsonb_each(digests)) END::bigint, stray
		  FROM bucketshift.old_copy WHERE $1::text[] = '{}' OR bucket = ANY ($1)`, pipeline.Texts(buckets), pipeline.Bool(counted)).
		Each(func(row pipeline.Row) { f.kept[string(row[0])] = oldCopy{row.Int(1), row.Int(2), row[3] != nil} })
	p.Once(`SELECT slot_name FROM pg_replication_slots WHERE database = current_database()`).
		Each(func(row pipeline.Row) { f.slots = append(f.slots, decoder.Slot(row[0])) })
	err = p.To(ctx, s.DB)
	f.guards = guards.Of(slices.Sorted(maps.Keys(guards)))
	return f, err
}
