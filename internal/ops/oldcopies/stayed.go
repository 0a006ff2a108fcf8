package oldcopies

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// deleteWithStayed handles rows that no move copied, because a later rule has added them to the bucket. Once their owner has
// them, they become a part of the old copy's record, and the copy is deleted. It leaves in obstacles what still stands in the way.
func (c *cleanup) deleteWithStayed(ctx context.Context, old copies.Copy, deletion copies.Deletion, obstacles copies.Obstacles) error {
	old.Scope = old.Scope.Only(slices.Collect(maps.Keys(obstacles))...)
	found, err := old.FindStayed(ctx, deletion.Records)
	if err != nil {
		return err
	}
	deletion.Records = copies.Records{}
	for _, stayed := range found {
		byOwner, err := c.cluster.ByKeeper(ctx, stayed.Scope.Buckets(), c.shard)
		if err != nil {
			return err
		}
		delete(byOwner, c.shard) // they have moved back
		for owner, buckets := range byOwner {
			causes, err := c.bringToOwner(ctx, stayed.Only(buckets), owner)
			if err != nil {
				return err
			}
			for _, bucket := range buckets {
				if cause := causes[bucket]; cause != nil {
					obstacles[bucket] = cause
				} else {
					deletion.Records[bucket] = stayed.Records[bucket]
					delete(obstacles, bucket)
				}
			}
		}
	}
	if len(deletion.Records) == 0 {
		return nil
	}
	old.Scope = old.Scope.Only(slices.Collect(maps.Keys(deletion.Records))...)
	err = pipeline.Transact(ctx, old.DB, fence.Deleting(deletion.Guards.Of(old.Scope.Buckets())), func(tx *pipeline.Tx) error {
		return copies.Write(ctx, tx, deletion.Records)
	})
	if err != nil {
		return err
	}
	left, err := old.Delete(ctx, deletion)
	maps.Copy(obstacles, left)
	return err
}

// bringToOwner returns the buckets whose owner cannot be relied on to have the rows.
func (c *cleanup) bringToOwner(ctx context.Context, stayed copies.Stayed, name string) (refusal.ByBucket, error) {
	owner, err := c.cluster.Shard(ctx, name)
	if err != nil {
		return nil, err
	}
	lacking, err := stayed.Lacking(ctx, owner.DB, stayed.Suspects)
	if err != nil {
		return nil, err
	}
	causes := refusal.ByBucket{}
	for bucket, lack := range lacking {
		if !c.options.Send {
			causes[bucket] = lack.Refusal(bucket, c.shard, name)
			continue
		}
		// Bucket by bucket, so that each transaction holds one guard, and one refusal keeps no other back.
		err := c.send(ctx, stayed.Only([]string{bucket}), owner)
		if cause, refused := errors.AsType[*refusal.Refusal](err); refused {
			causes[bucket] = cause
		} else if err != nil {
			return nil, err
		}
	}
	if len(causes) == len(stayed.Records) {
		return causes, nil
	}
	lagging, err := failover.AwaitShard(ctx, name, owner.Server, owner.DB)
	for bucket := range stayed.Records {
		if lagging != "" && causes[bucket] == nil {
			causes[bucket] = refusal.New(refusal.Refused, "a failover of %s could lose the rows of bucket %s that were sent from %s, so cleanup is waiting for %s",
				name, refusal.Arg(bucket), c.shard, lagging).Then("when that is over, run the command again")
		}
	}
	return causes, err
}

func (c *cleanup) send(ctx context.Context, stayed copies.Stayed, owner *cluster.Shard) error {
	db, _, err := connectToWrite(ctx, c.cluster, owner, 1)
	if err != nil {
		return err
	}
	defer pg.ClosePools(db)
	return copies.Sending{Stayed: stayed, Rules: c.cluster.Config.Tables, From: c.shard, To: owner.Name, Owner: db}.Send(ctx)
}
