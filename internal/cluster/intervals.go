package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// convert has the server pass a key through a query. A key that the server cannot read is refused with the remedy.
func (c *Cluster) convert(ctx context.Context, query, key, remedy string) (converted string, err error) {
	if err = c.Catalog.DB.QueryRow(ctx, query, key).Scan(&converted); strings.HasPrefix(pg.Code(err), "22") {
		return "", c.notAKey(key).Then("%s", remedy)
	}
	return converted, c.Catalog.Explain(err)
}

func (c *Cluster) notAKey(key string) *refusal.Refusal {
	return refusal.New(refusal.Usage, "%s is not a value of the bucket column's type, %s", refusal.Arg(key), c.Space.Kind)
}

// printKey has the server print a date or a time. Any other key stays as it is.
func (c *Cluster) printKey(ctx context.Context, key string) (string, error) {
	if !c.Space.Timed() || key == "" {
		return key, nil
	}
	return c.convert(ctx, "SELECT $1::text::"+c.Space.KeyType()+"::text", key, "write one such as 2025-01-31")
}

// stored has the guard's own function refuse an ambiguous key, and round a time as the bucket column does.
func (c *Cluster) stored(ctx context.Context, key string) (string, error) {
	if !c.Space.Timed() && c.Space.Kind != keyspace.Text {
		return key, nil
	}
	point, err := c.convert(ctx, "SELECT bucketshift.point_of($1)::text", key, "give a key as the column stores it; write a date as 2025-01-31")
	if c.Space.Timed() {
		key = point
	}
	return key, err
}

func (c *Cluster) canonInterval(ctx context.Context, written string) (string, error) {
	ends, bad := keyspace.Ends(written)
	for i := range ends {
		var err error
		if ends[i], err = c.printKey(ctx, ends[i]); err != nil {
			return "", err
		}
	}
	interval, err := c.Space.Between(ends)
	if bad = cmp.Or(bad, err); bad != nil {
		return "", refusal.New(refusal.Usage, "unknown bucket %s: %v", refusal.Arg(written), bad).
			Then("bucketshift status lists the buckets, and bucketshift locate KEY finds that of a key")
	}
	return interval.String(), nil
}

// Point parses a split point as a user has written it.
func (c *Cluster) Point(ctx context.Context, written string) (keyspace.Point, error) {
	if invalidName(written) {
		return keyspace.Point{}, refusal.New(refusal.Usage, "that is not a valid split point").Then("give UTF-8 text of at most %d bytes", maxBucketBytes)
	}
	printed, err := c.printKey(ctx, written)
	if err != nil {
		return keyspace.Point{}, err
	}
	point, err := c.Space.Bound(printed)
	if err != nil {
		return point, refusal.New(refusal.Usage, "cannot split at %s: %v", refusal.Arg(written), err).Then("give a point in the form that the buckets' names use")
	}
	return point, nil
}

// Locate returns the guard on the owner of a key.
func (c *Cluster) Locate(ctx context.Context, key string) (fence.Guard, error) {
	if c.Space.KeyIsName() || invalidName(key) {
		bucket, err := c.Canon(ctx, key)
		if err != nil {
			return fence.Guard{}, err
		}
		return c.Owner(ctx, bucket)
	}
	printed, err := c.stored(ctx, key)
	if err != nil {
		return fence.Guard{}, err
	}
	point, known := c.Space.Place(printed)
	if !known {
		return fence.Guard{}, c.notAKey(key).Then("give a key, and not a bucket's name")
	}
	owners, err := c.Cover(ctx, keyspace.Interval{Lo: point, Hi: c.Space.Next(point)})
	entry, _ := owners.At(point)
	return entry.Value, err
}

func notABucket(bucket string, over []catalog.Route) error {
	r := refusal.New(refusal.Usage, "%s is not a bucket", refusal.Arg(bucket)).Then("bucketshift status lists the buckets")
	over = seq.Filter(over, func(r catalog.Route) bool { return r.Bucket != bucket })
	if len(over) > 0 {
		r.Problem += "; its keys are in " + pg.List(over[:min(len(over), 4)], ", ", func(_ int, r catalog.Route) string { return refusal.Arg(r.Bucket) })
	}
	if len(over) > 4 {
		r.Problem += " and more"
	}
	return r
}

// Cover returns the owners' guards for all the keys of an interval. A guard may reach beyond the interval.
func (c *Cluster) Cover(ctx context.Context, interval keyspace.Interval) (keyspace.Map[fence.Guard], error) {
	const tries = 4 // the routes may be behind, and a split may pass between two questions
	for try := 1; ; try++ {
		routes, err := c.Catalog.Routes(ctx, new(interval.String()))
		if err != nil {
			return nil, c.Catalog.Explain(err)
		}
		owners, failed := c.ownerMap(ctx, catalog.Routed(routes))
		gaps := owners.Gaps(interval)
		if len(gaps) == 0 {
			return owners, nil
		}
		silent, err := c.Reconcile(ctx, nil)
		if err != nil {
			return nil, err
		}
		if try < tries && (try == 1 || len(silent) == 0) {
			continue
		}
		for _, err := range failed {
			if refusal.From(err).Status != refusal.Usage {
				return nil, err
			}
		}
		return nil, cmp.Or(c.First(silent), error(refusal.New(refusal.Refused, "no shard owns the keys %s", refusal.Arg(gaps[0].String())).
			Then(`if init was interrupted, run it again; after a failover or a restore, run: bucketshift recover`)))
	}
}

func (c *Cluster) ownerMap(ctx context.Context, buckets []string) (keyspace.Map[fence.Guard], map[string]error) {
	guards, failed := c.Owners(ctx, buckets)
	return GuardMap(c.Space, seq.Filter(guards.Of(buckets), fence.Guard.Owns)), failed
}

// GuardMap lays guards over the keys. Where two overlap, the later one counts.
func GuardMap(space keyspace.Space, guards []fence.Guard) keyspace.Map[fence.Guard] {
	return keyspace.MapOf(space, guards, func(g fence.Guard) string { return g.Bucket })
}

// Keepers is Owners for buckets of which a shard has copies. Such an interval may have been split or merged since. It then
// gets the guard that is least favourable to deleting the copy: one on that same shard, or else the one with the lowest epoch.
func (c *Cluster) Keepers(ctx context.Context, buckets []string, shard string) (fence.Guards, map[string]error) {
	if !c.Space.Intervals() {
		return c.Owners(ctx, buckets)
	}
	// One reading serves all the intervals. Cover sees to any that it has missed, and says what is wrong.
	var known keyspace.Map[fence.Guard]
	if len(buckets) > 1 {
		routes, _ := c.Catalog.Routes(ctx, nil)
		known, _ = c.ownerMap(ctx, c.Space.Overlapping(catalog.Routed(routes), buckets))
	}
	keepers, failed := fence.Guards{}, map[string]error{}
	var outage error
	for _, bucket := range buckets {
		interval := c.Space.Interval(bucket)
		owners := known.Over(interval)
		if outage == nil && len(known.Gaps(interval)) > 0 {
			owners, outage = c.Cover(ctx, interval)
		}
		if outage != nil {
			failed[bucket] = outage
			continue
		}
		guards := owners.Values()
		keepers[bucket] = slices.MinFunc(guards, func(a, b fence.Guard) int { return cmp.Compare(a.Epoch, b.Epoch) })
		if i := slices.IndexFunc(guards, func(g fence.Guard) bool { return g.Owner == shard }); i >= 0 {
			keepers[bucket] = guards[i]
		}
	}
	return keepers, failed
}

// ByKeeper groups the buckets by the shard that Keepers finds for each. It fails unless all are found.
func (c *Cluster) ByKeeper(ctx context.Context, buckets []string, shard string) (map[string][]string, error) {
	keepers, failed := c.Keepers(ctx, buckets, shard)
	byOwner := map[string][]string{}
	for bucket, g := range keepers {
		byOwner[g.Owner] = append(byOwner[g.Owner], bucket)
	}
	return byOwner, firstOf(buckets, failed)
}

// Sender is Owner for a dry run of a move. An interval need not be a bucket yet, if one shard has all its keys.
func (c *Cluster) Sender(ctx context.Context, bucket, target string) (fence.Guard, error) {
	if !c.Space.Intervals() {
		return c.Owner(ctx, bucket)
	}
	owners, err := c.Cover(ctx, c.Space.Interval(bucket))
	if err != nil {
		return fence.Guard{}, err
	}
	for _, entry := range owners {
		if first := owners[0].Value; entry.Value.Owner != first.Owner {
			return first, refusal.New(refusal.Usage, "the keys %s are on %s and on %s", refusal.Arg(bucket), first.Owner, entry.Value.Owner).
				Then("check those of one shard at a time, such as: bucketshift check %s --to %s", refusal.Arg(entry.Within(c.Space.Interval(bucket)).String()), target)
		}
	}
	return owners[0].Value, nil
}

// Latest divides guards from any shards into the newest for their keys, and those that a newer guard overlaps.
func Latest(space keyspace.Space, guards []fence.Guard) (latest fence.Guards, outdated []fence.Guard) {
	rank := func(g fence.Guard) int64 {
		if g.Owns() {
			return 2*g.Epoch + 1
		}
		return 2 * g.Epoch
	}
	guards = slices.Clone(guards)
	slices.SortStableFunc(guards, func(a, b fence.Guard) int { return cmp.Compare(rank(b), rank(a)) })
	latest = make(fence.Guards, len(guards))
	disjoint := space.Disjoint()
	for _, g := range guards {
		if _, taken := latest[g.Bucket]; !taken && (!space.Intervals() || disjoint(g.Bucket)) {
			latest[g.Bucket] = g
		} else {
			outdated = append(outdated, g)
		}
	}
	return latest, outdated
}

// NeedIntervals refuses a cluster of any other buckets.
func (c *Cluster) NeedIntervals() error {
	if c.Space.Intervals() {
		return nil
	}
	if c.Space.WholeTables() {
		return refusal.New(refusal.Usage, "with bucket_by = %q a bucket is whole tables, and cannot be split or merged", c.Space.By).
			Then("bucketshift move takes it to another shard as it is")
	}
	return refusal.New(refusal.Usage, "a bucket that is one value cannot be split or merged").Then("docs/guides/ranges.md describes bucket_by, which is chosen at the first init")
}
