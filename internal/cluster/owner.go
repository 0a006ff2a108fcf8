package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/route"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Guard reads a bucket's guard on a shard.
func (s *Shard) Guard(ctx context.Context, bucket string) (fence.Guard, error) {
	guards, err := s.Guards(ctx, []string{bucket})
	return guards[bucket], err
}

// RouteOf is the route that an owner's guard implies.
func RouteOf(g fence.Guard) catalog.Route {
	r := catalog.Route{Bucket: g.Bucket, Shard: g.Owner, Epoch: g.Epoch, State: string(g.State)}
	if g.State == fence.Migrating && g.Peer != "" {
		r.Target = &g.Peer
	}
	if g.Frozen {
		r.State = "FROZEN"
	}
	return r
}

// Owner returns the guard on a bucket's owner. It finishes a cutover that it finds half done, as any client may.
// A bucket that has rows on the default shard, and has yet to be entered there, comes back Absent.
func (c *Cluster) Owner(ctx context.Context, bucket string) (fence.Guard, error) {
	routes, err := c.Catalog.Routes(ctx, &bucket)
	if err != nil {
		return fence.Guard{}, c.Catalog.Explain(err)
	}
	if len(routes) > 0 && routes[0].Bucket == bucket {
		if g, err := c.follow(ctx, bucket, routes[0].Shard); err == nil && g.Owns() {
			return g, nil
		}
	}
	guards, failed := Gather(ctx, c, func(ctx context.Context, shard *Shard) (fence.Guard, error) { return shard.Guard(ctx, bucket) })
	var lead fence.Guard
	for _, g := range guards {
		if g.Epoch > lead.Epoch || g.Epoch == lead.Epoch && g.Owns() {
			lead = g
		}
	}
	if lead.State != fence.Absent {
		g, err := c.follow(ctx, bucket, lead.Owner)
		if err == nil && g.State == fence.Absent && c.Space.Exhaustive() {
			return g, cmp.Or(c.First(failed), notABucket(bucket, routes))
		}
		if err == nil && !g.Owns() {
			err = refusal.New(refusal.Refused, "no shard owns bucket %s; it was last sent to %s", refusal.Arg(bucket), lead.Owner).
				Then(`if an assign was interrupted, run: bucketshift assign %s %s; after a failover or a restore: bucketshift recover %[1]s`, refusal.Arg(bucket), lead.Owner)
		}
		return g, err
	}
	if err := c.First(failed); err != nil {
		return fence.Guard{}, err
	}
	if c.Space.Exhaustive() {
		return fence.Guard{}, notABucket(bucket, routes)
	}
	return c.unadopted(ctx, bucket)
}

// Guards is Guard for several buckets.
func (s *Shard) Guards(ctx context.Context, buckets []string) (fence.Guards, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	guards, err := fence.ReadMany(ctx, s.DB, buckets)
	return guards, pg.Unreachable(s.Name, err)
}

// LastMove is the highest id that a driver has used on some shards. A new move that reused an id would inherit the old move's proof.
func (c *Cluster) LastMove(ctx context.Context, shards ...string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	ids, failed := GatherFrom(ctx, c, shards, func(ctx context.Context, shard *Shard) (id int64, err error) {
		err = shard.DB.QueryRow(ctx, `SELECT coalesce(max(move_id), 0) FROM bucketshift.claim`).Scan(&id)
		return id, err
	})
	if err := firstOf(shards, failed); err != nil {
		return 0, err
	}
	return slices.Max(slices.Collect(maps.Values(ids))), nil
}

// maxUnknown limits how many buckets without a guard are looked for in the tables. A list with more is probably a mistake.
const maxUnknown = 20

// Owners is Owner for many buckets. It asks each shard once for those whose routes are right, and returns the errors by bucket.
func (c *Cluster) Owners(ctx context.Context, buckets []string) (owners fence.Guards, failed map[string]error) {
	owners, failed = fence.Guards{}, map[string]error{}
	hints, _ := c.Catalog.Hints(ctx, buckets) // without them, Owner says what is wrong
	byShard := map[string][]string{}
	for bucket, shard := range hints {
		byShard[shard] = append(byShard[shard], bucket)
	}
	for name, some := range byShard {
		if shard, err := c.Shard(ctx, name); err == nil {
			if guards, err := shard.Guards(ctx, some); err == nil {
				maps.Copy(owners, guards)
			}
		}
	}
	var outage error
	for _, bucket := range buckets {
		switch {
		case owners[bucket].Owns():
		case outage != nil:
			failed[bucket] = outage
		default:
			var err error
			if owners[bucket], err = c.Owner(ctx, bucket); err != nil {
				failed[bucket] = err
			}
			if err != nil && (refusal.From(err).Status == refusal.Failed || ctx.Err() != nil || len(failed) >= maxUnknown) {
				outage = err
			}
		}
	}
	return owners, failed
}

// firstOf returns the error of the first name that has one. An outage gives all buckets the same.
func firstOf(names []string, failed map[string]error) error {
	return failed[seq.Find(names, func(name string) bool { return failed[name] != nil })]
}

// follow goes from guard to guard, as a client does. Each hop leads to an epoch at least as high.
func (c *Cluster) follow(ctx context.Context, bucket, name string) (g fence.Guard, err error) {
	search := route.Search{Next: route.Hint{Shard: name}}
	for range route.MaxHops(len(c.Config.Shards)) {
		shard, err := c.Shard(ctx, search.Next.Shard)
		if err != nil {
			return g, err
		}
		if g, err = shard.Guard(ctx, bucket); err != nil || g.Owns() || g.State == fence.Absent {
			return g, err
		}
		// The guard is MOVED or IMPORTING, and refuses a client for the reason of that name.
		search.Follow(route.Answer{Reason: route.Reason(g.State), Hint: route.Hint{Shard: g.Owner}, Token: g.Token})
		if search.TakeOver {
			if err := fence.TakeOver(ctx, shard.DB, bucket, search.Token); err != nil && pg.Code(err) != pg.StillImporting {
				return g, err
			}
			search.DropToken()
		}
	}
	return g, nil
}

func (c *Cluster) unadopted(ctx context.Context, bucket string) (fence.Guard, error) {
	if name := c.Config.DefaultShard; name != "" {
		shard, err := c.Shard(ctx, name)
		if err != nil {
			return fence.Guard{}, err
		}
		layout, err := c.Layout(ctx, shard, bucket)
		if err != nil {
			return fence.Guard{}, err
		}
		if table, err := copier.FirstOccupied(ctx, shard.DB, c.Scope(bucket), layout.Moving); err != nil || table != nil || layout.Parts() != nil {
			return fence.Guard{Bucket: bucket, Owner: name, Epoch: 1}, err
		}
	}
	return fence.Guard{}, refusal.New(refusal.Usage, "unknown bucket %s", refusal.Arg(bucket)).
		Then("bucketshift status lists the buckets; init registers those that have rows, and assign an empty one")
}

// Adopt is Owner for a caller that is about to change the guard, which must therefore exist.
func (c *Cluster) Adopt(ctx context.Context, bucket string) (*Shard, fence.Guard, error) {
	g, err := c.Owner(ctx, bucket)
	if err != nil {
		return nil, g, err
	}
	shard, err := c.Shard(ctx, g.Owner)
	if err != nil || g.State != fence.Absent {
		return shard, g, err
	}
	if _, err := shard.DB.Exec(ctx, `SELECT bucketshift.enter($1)`, bucket); err != nil {
		return nil, g, fmt.Errorf("adopting the bucket on %s: %w", shard.Name, err)
	}
	g, err = shard.Guard(ctx, bucket)
	return shard, g, err
}

// SetFrozen freezes or unfreezes a bucket on whichever shard owns it, trying until the timeout.
func (c *Cluster) SetFrozen(ctx context.Context, bucket string, frozen bool, timeout time.Duration) (catalog.Route, error) {
	trying, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	obstacle := "its writers"
	for { // a cutover may take the bucket away in between
		shard, g, err := c.Adopt(ctx, bucket)
		if err != nil {
			return catalog.Route{}, err
		}
		if g.Frozen == frozen {
			return RouteOf(g), c.Catalog.SetRoutes(ctx, RouteOf(g))
		}
		err = fence.Patiently(trying, shard.DB, bucket, c.Config.MaxPause, func(reason string) { obstacle = reason }, func() error {
			return fence.SetFrozen(ctx, shard.DB, bucket, frozen, c.Config.MaxPause)
		})
		if err != nil && trying.Err() != nil && ctx.Err() == nil {
			return catalog.Route{}, fenceTimedOut(timeout, obstacle)
		}
		if err != nil {
			return catalog.Route{}, err
		}
	}
}

// fenceTimedOut is the refusal for a change of guards that has not got the fence in time.
func fenceTimedOut(timeout time.Duration, obstacle string) error {
	return refusal.New(refusal.Refused, "gave up after %s, waiting for %s", timeout, obstacle).Then("end that transaction, or give a longer --timeout")
}
