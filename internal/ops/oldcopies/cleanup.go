// Package oldcopies compares and deletes the copies that moves have left on shards which do not own their buckets.
package oldcopies

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/cluster/maintenance"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	// A deletion waits this long for a transaction from before the cutover to end.
	writerTimeout  = 5 * time.Second
	cleanupWorkers = 2
	beatInterval   = 250 * time.Millisecond
)

// CleanupOptions are the flags of cleanup.
type CleanupOptions struct {
	Now   bool // overrule keep_source
	Force bool // overrule signs that the old copy has changed
	Send  bool // first copy to the owner any rows that a later rule has added to the bucket
	// Progress, if given, learns of the rows deleted so far.
	Progress func(done, total int64)
}

// wait is how much longer keep_source keeps a copy.
func (o CleanupOptions) wait(shards *cluster.Cluster, c catalog.Copy) time.Duration {
	if o.Now || !c.CutOver() {
		return 0
	}
	return c.CutoverAt.Add(shards.Config.KeepSource).Sub(c.Now)
}

// causes says why each of some copies was refused.
type causes map[catalog.Key]*refusal.Refusal

// notDeleted is the copies that are still there after a cleanup.
type notDeleted struct {
	Busy    []catalog.Copy // another process is deleting them
	Refused causes
}

// clean deletes up to catalog.MaxGroup copies on one shard, with one pass over each table. A refusal that is a copy's own is also stored with it.
func clean(ctx context.Context, shards *cluster.Cluster, listed []catalog.Copy, options CleanupOptions) (notDeleted, error) {
	result := notDeleted{Refused: causes{}}
	listed = seq.Filter(listed, func(c catalog.Copy) bool {
		left := options.wait(shards, c)
		if left > 0 {
			result.Refused[c.Key] = refusal.New(refusal.Refused, "keep_source keeps the old copy of bucket %s on %s for another %s",
				refusal.Arg(c.Bucket), c.Shard, left.Round(time.Second)).Then("wait, or add %s", refusal.Flag(refusal.Now))
		}
		return left <= 0
	})
	if listed == nil {
		return result, nil
	}
	cleaning, err := shards.Catalog.Clean(ctx, listed)
	if err != nil {
		return result, err
	}
	defer cleaning.Close()
	result.Busy = cleaning.Busy
	if cleaning.Copies == nil {
		return result, nil
	}
	shard, err := shards.Shard(ctx, listed[0].Shard)
	if err != nil {
		return result, err
	}
	if reason, err := maintenance.Running(ctx, shard.DB); err != nil {
		return result, err
	} else if reason != "" {
		return result, refusal.New(refusal.Refused, "a migration may be writing to the old copies on %s", shard.Name).Then("wait for %s", reason)
	}
	db, downstream, err := connectToWrite(ctx, shards, shard, cleanupWorkers+1)
	if err != nil {
		return result, err
	}
	defer pg.ClosePools(db)
	gate := pace.New(pace.Limits{Workers: cleanupWorkers})
	c := &cleanup{
		cluster: shards, cleaning: cleaning, shard: shard.Name, options: options, mirrored: downstream.Mirrored(),
		postponed: refusal.ByBucket{}, refused: refusal.ByBucket{},
		old: copies.Copy{DB: db, Scope: shards.Scope(catalog.CopiedBuckets(cleaning.Copies)...), Gate: gate}, probe: pace.Probe{Server: shard.Name, Gate: gate},
	}
	if err := cleaning.During(ctx, beatInterval, c.beat, c.run); err != nil {
		return result, err
	}
	var deleted []catalog.Key
	for _, key := range catalog.Keys(cleaning.Copies) {
		if cause := cmp.Or(c.refused[key.Bucket], c.postponed[key.Bucket]); cause != nil {
			result.Refused[key] = cause
		} else {
			deleted = append(deleted, key)
		}
	}
	return result, cleaning.End(deleted, c.refused)
}

type cleanup struct {
	cluster  *cluster.Cluster
	cleaning *catalog.Cleaning
	shard    string // that has the copies
	old      copies.Copy
	probe    pace.Probe
	options  CleanupOptions
	mirrored bool

	postponed refusal.ByBucket // for a reason that says nothing against the copy
	refused   refusal.ByBucket
}

// beat lets the server's strain slow the deleting, and records what that waits for.
func (c *cleanup) beat(ctx context.Context) error {
	if err := c.probe.Sample(ctx, c.old.DB); err != nil {
		return err
	}
	return c.cleaning.Beat(c.old.Gate.Reason().Text)
}

// run begins again without a bucket that has to be postponed.
func (c *cleanup) run(ctx context.Context) error {
	for superseded := 0; ; {
		err := c.delete(ctx)
		causes, unconfirmed := errors.AsType[refusal.ByBucket](err)
		switch {
		case unconfirmed:
			maps.Copy(c.postponed, causes)
		case pg.Code(err) == pg.Superseded && superseded < len(c.cleaning.Copies):
			superseded++ // a move back has begun, and the guards will show whose
		default:
			return err
		}
	}
}

func (c *cleanup) left() []string {
	return slices.DeleteFunc(slices.Clone(c.old.Scope.Buckets()), func(bucket string) bool { return c.postponed[bucket] != nil })
}

func (c *cleanup) delete(ctx context.Context) error {
	// The guards are read first, so that every check below is one of the copy that each stands for.
	guards, err := fence.ReadMany(ctx, c.old.DB, c.left())
	if err != nil {
		return pg.Unreachable(c.shard, err)
	}
	for _, key := range catalog.Keys(c.cleaning.Copies) {
		switch g, read := guards[key.Bucket]; {
		case !read || g.State == fence.Moved:
		case g.Move <= key.Group:
			c.postponed[key.Bucket] = failover.LostCutover(c.shard)
		default:
			c.postponed[key.Bucket] = failover.MovingBack(key.Bucket, c.shard)
		}
	}
	confirm := failover.ConfirmOwners(c.cluster, c.shard, guards)
	if err := confirm(ctx, c.left()); err != nil {
		return err
	}
	records, err := copies.Read(ctx, c.old.DB, c.left())
	// A catalog that was restored may list a copy which has since given way to a later one, with a keep_source of its own.
	listed := map[string]int64{}
	for _, key := range catalog.Keys(c.cleaning.Copies) {
		listed[key.Bucket] = max(listed[key.Bucket], key.Group)
	}
	maps.DeleteFunc(records, func(bucket string, r *copies.Record) bool { return r.Move > listed[bucket] })
	if err != nil || len(records) == 0 {
		return err
	}
	if err := failover.ConfirmStandbys(ctx, c.cluster, c.shard, guards, slices.Collect(maps.Keys(records))); err != nil {
		return err
	}
	old := c.old
	old.Scope = old.Scope.Only(slices.Collect(maps.Keys(records))...)
	if old.Layout, err = schema.Discover(ctx, old.DB, c.cluster.Config.Tables, old.Scope.Buckets()...); err != nil {
		return err
	}
	if err := c.closeToInserts(ctx, old); err != nil {
		return err
	}
	deletion := copies.Deletion{
		Guards: guards, Records: records, Force: c.options.Force, MaxRows: c.cluster.Config.ChunkRows, ConfirmOwners: confirm, Progress: c.options.Progress,
		Owners: c.owners, Mirrored: c.mirrored,
	}
	if deletion.Progress == nil {
		deletion.Progress = func(int64, int64) {}
	}
	obstacles, err := old.Delete(ctx, deletion)
	if err == nil && len(obstacles) > 0 && !deletion.Force {
		err = c.deleteWithStayed(ctx, old, deletion, obstacles)
	}
	if err != nil || len(obstacles) == 0 {
		return err
	}
	return c.explain(ctx, guards, obstacles)
}

// owners connects to the shards that own some of the buckets.
func (c *cleanup) owners(ctx context.Context, buckets []string) (pools []*pgxpool.Pool, err error) {
	keepers, _ := c.cluster.Keepers(ctx, buckets, c.shard) // one that is not found vouches for no row
	for _, keeper := range keepers {
		shard, err := c.cluster.Shard(ctx, keeper.Owner)
		if err != nil {
			return nil, err
		}
		if keeper.Owner != c.shard && !slices.Contains(pools, shard.DB) {
			pools = append(pools, shard.DB)
		}
	}
	return pools, nil
}

// closeToInserts makes sure that no row of the buckets can appear once their copies have been checked. Triggers refuse new
// ones, and a transaction that wrote before the copies were recorded must have ended, or it could still commit one.
func (c *cleanup) closeToInserts(ctx context.Context, old copies.Copy) error {
	if slices.ContainsFunc(c.cleaning.Copies, catalog.Copy.CutOver) {
		if err := enforce.Vacate(ctx, old.DB, old.Layout); err != nil {
			return err
		}
	}
	writers, err := old.EarlierWriters(ctx, time.Now().Add(writerTimeout))
	if err != nil || len(writers) == 0 {
		return err
	}
	return refusal.New(refusal.Refused, "a transaction on %s that wrote before the cutover is still open, and could still commit a row to the old copy: %s", c.shard, writers).
		Then("let it finish, or end it, and run the command again")
}

// explain turns the obstacles into refusals. What was found may be the work of a move back that has begun since.
func (c *cleanup) explain(ctx context.Context, before fence.Guards, obstacles copies.Obstacles) error {
	now, err := fence.ReadMany(ctx, c.old.DB, slices.Collect(maps.Keys(obstacles)))
	for bucket, obstacle := range obstacles {
		changed, isChanged := errors.AsType[copies.ChangedError](obstacle)
		switch name := refusal.Arg(bucket); {
		case now[bucket].Move != before[bucket].Move:
			c.postponed[bucket] = failover.MovingBack(bucket, c.shard)
		case isChanged:
			c.refused[bucket] = refusal.New(refusal.Refused, "the old copy of bucket %s on %s may hold a write that the owner lacks: %s", name, c.shard, changed).
				Then("%s lists the keys that differ; copy any such write to the owner, then %s",
					refusal.Command(refusal.Verify, "verify %s", name), refusal.Run(refusal.ForceCleanup, "cleanup %s --now --force", name)).
				Offering(refusal.Force)
		default:
			c.refused[bucket] = refusal.From(obstacle)
		}
	}
	return err
}

// connectToWrite refuses to change rows on a shard until each reader of its slots sees what the configuration says.
func connectToWrite(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard, size int32) (*pgxpool.Pool, subscribers.Downstream, error) {
	d, err := subscribers.AwaitDownstream(ctx, shard.DB, c.Config)
	if err == nil {
		err = d.CheckRoom(ctx, shard.DB)
	}
	if err != nil {
		return nil, d, err
	}
	if r := d.Obstacle(shard.Name); r != nil {
		return nil, d, r
	}
	lent, err := c.Spares.Take(shard.Server, pg.Use{Name: "bucketshift", Writes: true, KeepReserve: true, Origin: d.UsesOrigin()}, size)
	if err != nil {
		return nil, d, err
	}
	return lent.Pool, d, nil
}
