package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// Split cuts a bucket at points between its ends, on its owner. It waits for a long transaction until the timeout.
func (c *Cluster) Split(ctx context.Context, bucket string, points []keyspace.Point, timeout time.Duration) ([]catalog.Route, error) {
	pieces := keyspace.Names(c.Space.Interval(bucket).Cut(points...))
	if i := slices.IndexFunc(pieces, invalidName); i >= 0 {
		return nil, refusal.New(refusal.Usage, "a bucket's name would be longer than %d bytes", maxBucketBytes).Then("split at a shorter point")
	}
	return c.splitOrMerge(ctx, []string{bucket}, pieces, timeout)
}

// Merge joins two neighbours on one shard.
func (c *Cluster) Merge(ctx context.Context, a, b string, timeout time.Duration) ([]catalog.Route, error) {
	low, high := c.Space.Interval(a), c.Space.Interval(b)
	if high.Lo.Before(low.Lo) {
		low, high = high, low
	}
	if low.Hi != high.Lo {
		return nil, refusal.New(refusal.Usage, "%s and %s are not neighbours", refusal.Arg(a), refusal.Arg(b)).Then("give two buckets of which one begins where the other ends")
	}
	return c.splitOrMerge(ctx, []string{low.String(), high.String()}, []string{keyspace.Interval{Lo: low.Lo, Hi: high.Hi}.String()}, timeout)
}

// splitOrMerge succeeds, and changes nothing, if the new buckets are there already.
func (c *Cluster) splitOrMerge(ctx context.Context, old, buckets []string, timeout time.Duration) ([]catalog.Route, error) {
	trying, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for { // a move or a freeze may change a guard in between
		guards, err := c.idleGuards(ctx, old)
		if err != nil && refusal.From(err).Status == refusal.Usage {
			if now, failed := c.Owners(ctx, buckets); len(failed) == 0 {
				return c.route(ctx, now.Of(buckets))
			}
		}
		if err != nil {
			return nil, err
		}
		shard, err := c.Shard(ctx, guards[0].Owner)
		if err != nil {
			return nil, err
		}
		hook.At(hook.BeforeSplit)
		piece := guards[0]
		err = fence.Patiently(trying, shard.DB, old[0], c.Config.MaxPause, func(string) {}, func() (err error) {
			piece.Epoch, err = fence.SplitOrMerge(ctx, shard.DB, guards, buckets, c.Config.MaxPause)
			return err
		})
		switch {
		case err == nil:
			hook.At(hook.AfterSplit)
			pieces := make([]fence.Guard, len(buckets))
			for i, bucket := range buckets {
				piece.Bucket = bucket
				pieces[i] = piece
			}
			return c.route(ctx, pieces)
		case trying.Err() != nil && ctx.Err() == nil:
			obstacle := "their writers"
			if inside, _ := fence.Writers(ctx, shard.DB, old); len(inside) > 0 { // if this fails, the message names no pid
				obstacle = fence.LongTransaction(slices.Concat(slices.Collect(maps.Values(inside))...))
			}
			return nil, fenceTimedOut(timeout, obstacle)
		case pg.Code(err) != pg.Superseded:
			return nil, pg.Unreachable(shard.Name, err)
		}
	}
}

func (c *Cluster) route(ctx context.Context, owners []fence.Guard) ([]catalog.Route, error) {
	routes := seq.Map(owners, RouteOf)
	return routes, c.Catalog.Explain(c.Catalog.SetRoutes(ctx, routes...))
}

// idleGuards reads the guards before the moves. A move that begins after both changes a guard, or finds its bucket gone.
func (c *Cluster) idleGuards(ctx context.Context, buckets []string) ([]fence.Guard, error) {
	owners, failed := c.Owners(ctx, buckets)
	if err := firstOf(buckets, failed); err != nil {
		return nil, err
	}
	moves, err := c.Catalog.Past(ctx, buckets)
	if err != nil {
		return nil, c.Catalog.Explain(err)
	}
	guards := owners.Of(buckets)
	for _, g := range guards {
		first, name := guards[0], refusal.Arg(g.Bucket)
		switch {
		case g.State != fence.Active || slices.ContainsFunc(moves, func(m catalog.Move) bool { return m.Live && m.Bucket == g.Bucket }):
			return nil, refusal.New(refusal.Refused, "bucket %s is being moved", name).Then("let that finish, or run: bucketshift cancel %s", name)
		case g.Owner != first.Owner:
			return nil, refusal.New(refusal.Refused, "bucket %s is on %s, and %s on %s", refusal.Arg(first.Bucket), first.Owner, name, g.Owner).
				Then("first run: bucketshift move %s --to %s", name, first.Owner)
		case g.Frozen != first.Frozen:
			return nil, refusal.New(refusal.Refused, "only one of %s and %s is frozen", refusal.Arg(first.Bucket), name).Then("freeze or unfreeze one of them")
		}
	}
	return guards, nil
}

// SplitAtEnds splits buckets at the ends of an interval, except those that are on the shard spared.
func (c *Cluster) SplitAtEnds(ctx context.Context, interval keyspace.Interval, spared string, timeout time.Duration) error {
	owners, err := c.Cover(ctx, interval)
	for _, entry := range owners {
		if err == nil && !interval.Contains(entry.Interval) && entry.Value.Owner != spared {
			_, err = c.Split(ctx, entry.Value.Bucket, []keyspace.Point{interval.Lo, interval.Hi}, timeout)
		}
	}
	return err
}
