package maintenance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// oldCopies are one shard's old copies that were unchanged when the maintenance began. Under enforce nobody but the migration can write to
// them, so the rows that they had hold no write that the owner lacks, however it changes them. Without enforce that is unknown, and
// their digests stay. A row that the migration brings into a bucket is another matter: it counts only if the owner has an equal one.
type oldCopies struct {
	shard    *cluster.Shard
	enforced string // changes if enforce is turned off, however briefly
	records  copies.Records
	keys     copies.Keys
}

func (o *oldCopies) copyOf(c *cluster.Cluster, layout *schema.Layout, buckets []string) copies.Copy {
	return copies.Copy{DB: o.shard.DB, Scope: c.Scope(buckets...), Layout: layout, Gate: pace.New(pace.Limits{Workers: 2})}
}

func (o *oldCopies) readEnforced(ctx context.Context) (version string, err error) {
	err = o.shard.DB.QueryRow(ctx, `SELECT xmin::text FROM bucketshift.shard`).Scan(&version)
	return version, err
}

func (w *Window) checkOldCopies(ctx context.Context) error {
	for _, name := range w.cluster.Config.ShardNames() {
		shard, err := w.cluster.Shard(ctx, name)
		if err != nil {
			return err
		}
		var o *oldCopies
		err = pg.RetryAfterGivingWay(ctx, func() error {
			o = &oldCopies{shard: shard}
			return w.check(ctx, o)
		})
		if err != nil {
			return fmt.Errorf("reading the old copies on %s: %w", name, err)
		}
		if len(o.records) > 0 {
			w.copies = append(w.copies, o)
		}
	}
	return nil
}

func (w *Window) check(ctx context.Context, o *oldCopies) error {
	buckets, err := pg.Column[string](ctx, o.shard.DB, `
		SELECT bucket FROM bucketshift.old_copy JOIN bucketshift.guard g USING (bucket) WHERE g.state = 'MOVED' AND digests IS NOT NULL AND stray IS NULL ORDER BY 1`)
	if err != nil || len(buckets) == 0 {
		return err
	}
	if o.enforced, err = o.readEnforced(ctx); err != nil {
		return err
	}
	layout, err := w.cluster.Layout(ctx, o.shard, buckets...)
	if err != nil {
		return err
	}
	covered, err := enforce.Covers(ctx, o.shard.DB, layout)
	if err != nil {
		return err
	}
	if !covered {
		w.log.Warn().Msgf("%s has old copies, and enforce does not cover all its tables. If the command changes or drops what they hold, cleanup and rollback will need --force", o.shard.Name)
		return nil
	}
	w.log.Info().Msgf("reading the old copies on %s, %d in all", o.shard.Name, len(buckets))
	if o.records, err = copies.Read(ctx, o.shard.DB, buckets); err != nil {
		return err
	}
	for some := range slices.Chunk(slices.Sorted(maps.Keys(o.records)), catalog.MaxGroup) {
		changed, err := o.copyOf(w.cluster, layout, some).Check(ctx, o.records)
		if err != nil {
			return err
		}
		for bucket, why := range changed {
			w.log.Warn().Msgf("the old copy of bucket %s on %s may hold a write that its owner lacks: %s", refusal.Arg(bucket), o.shard.Name, why)
			delete(o.records, bucket)
		}
		if err := o.keys.Remember(ctx, o.copyOf(w.cluster, layout, some)); err != nil {
			return err
		}
	}
	return nil
}

func (w *Window) record(ctx context.Context, o *oldCopies) error {
	c := w.cluster
	layout, err := c.Layout(ctx, o.shard, slices.Collect(maps.Keys(o.records))...)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(slices.Sorted(maps.Keys(o.records)), catalog.MaxGroup) {
		reading, err := o.copyOf(c, layout, some).Read(ctx)
		if err != nil {
			return err
		}
		// After the digests, so that it covers every row in them.
		lacking, err := o.lacking(ctx, c, layout, reading)
		if err != nil {
			return err
		}
		if now, err := o.readEnforced(ctx); err != nil {
			return err
		} else if now != o.enforced {
			return errors.New("enforce was turned off meanwhile")
		}
		// A cleanup or a move back that had begun earlier may have changed the record, and its version then stays.
		var batch pgx.Batch
		for _, bucket := range some {
			var stray *string
			if lack, found := lacking[bucket]; found {
				stray = new(fmt.Sprintf("%s came into the bucket by a migration, and its owner lacks them", lack))
				w.log.Warn().Msgf("the old copy of bucket %s on %s is kept: %s", refusal.Arg(bucket), o.shard.Name, *stray)
			}
			batch.Queue(`UPDATE bucketshift.old_copy SET digests = $4, stray = $5 WHERE bucket = $1 AND move_id = $2 AND digests = $3 AND stray IS NULL`,
				bucket, o.records[bucket].Move, o.records[bucket].Digests, reading.Digests[bucket], stray)
		}
		if err := o.shard.DB.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
	}
	return nil
}

// lacking finds the rows that the migration has brought into buckets, and that their owners do not have.
func (o *oldCopies) lacking(ctx context.Context, c *cluster.Cluster, layout *schema.Layout, now *copies.Reading) (map[string]copies.Lack, error) {
	changed := seq.Filter(layout.Moving, func(t *schema.Table) bool {
		for bucket, digests := range now.Digests {
			if digests[t.Family.ID()].Digest != o.records[bucket].Digests[t.Family.ID()].Digest {
				return true
			}
		}
		return false
	})
	if len(changed) == 0 {
		return nil, nil
	}
	// Where an interval has several owners by now, one is asked, and the others' rows count as lacking.
	byOwner, err := c.ByKeeper(ctx, slices.Collect(maps.Keys(now.Digests)), o.shard.Name)
	if err != nil {
		return nil, err
	}
	lacking := map[string]copies.Lack{}
	for name, buckets := range byOwner {
		owner, err := c.Shard(ctx, name)
		if err != nil {
			return nil, err
		}
		found, err := o.copyOf(c, layout, buckets).Lacking(ctx, owner.DB, o.keys.Newcomers(changed))
		if err != nil {
			return nil, err
		}
		maps.Copy(lacking, found)
	}
	return lacking, nil
}
