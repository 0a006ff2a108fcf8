package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Reconcile corrects the catalog from the guards, for one bucket or with nil for all.
// It returns the shards that did not answer. What only they could tell stays as it is.
func (c *Cluster) Reconcile(ctx context.Context, bucket *string) (map[string]error, error) {
	var leftovers []catalog.Leftover
	var err error
	if c.Space.Intervals() {
		bucket = nil // any other interval may have taken its keys
		leftovers, err = c.Catalog.Leftovers(ctx)
	}
	// The catalog comes first: what changes there after this is newer than the guards that are read, and stays.
	routes, also := c.Catalog.Routes(ctx, bucket)
	if err = cmp.Or(err, also); err != nil {
		return nil, c.Catalog.Explain(err)
	}
	shards, failed := Gather(ctx, c, func(ctx context.Context, shard *Shard) (facts, error) {
		return shard.facts(ctx, bucket, c.Space.Intervals())
	})
	return failed, c.Catalog.Repair(ctx, difference(c.Space, c.ID, routes, leftovers, shards))
}

// facts is what one shard says.
type facts struct {
	guards []fence.Guard
	kept   map[string]oldCopy // by bucket
	slots  []decoder.Slot
}

// difference finds what the catalog must learn from the shards that have answered. It asks no server.
func difference(space keyspace.Space, id string, routes []catalog.Route, leftovers []catalog.Leftover, shards map[string]facts) (d catalog.Difference) {
	owning := make([]fence.Guard, 0, len(routes))
	for _, name := range slices.Sorted(maps.Keys(shards)) {
		f, guarded := shards[name], map[string]bool{}
		for _, g := range f.guards {
			if len(leftovers) > 0 {
				guarded[g.Bucket] = true
			}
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
				m.Group, m.Target, m.Phase, m.Live, m.RowsTotal = old.move, g.Owner, catalog.Moved, false, old.rows
			default:
				continue
			}
			d.Moves = append(d.Moves, m)
		}
		for _, l := range leftovers {
			switch {
			case l.Shard != name || len(guarded) == 0:
			case l.Cut && f.kept[l.Bucket].move == l.Group:
				d.Whole = append(d.Whole, l.Move)
			case !l.Cut && !guarded[l.Bucket]:
				d.Cut = append(d.Cut, l.Move)
			}
		}
	}
	owners, _ := Latest(space, owning)
	d.Routes = corrections(space, routes, owners)
	return d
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

// oldCopy has the id of the move that left the copy, and its row count.
type oldCopy struct{ move, rows int64 }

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
		SELECT bucket, move_id, CASE WHEN $2 THEN (SELECT sum((value ->> 'rows')::bigint) FROM jsonb_each(digests)) END::bigint
		  FROM bucketshift.old_copy WHERE $1::text[] = '{}' OR bucket = ANY ($1)`, pipeline.Texts(buckets), pipeline.Bool(counted)).
		Each(func(row pipeline.Row) { f.kept[string(row[0])] = oldCopy{row.Int(1), row.Int(2)} })
	p.Once(`SELECT slot_name FROM pg_replication_slots WHERE database = current_database()`).
		Each(func(row pipeline.Row) { f.slots = append(f.slots, decoder.Slot(row[0])) })
	err = p.To(ctx, s.DB)
	f.guards = guards.Of(slices.Sorted(maps.Keys(guards)))
	return f, err
}
