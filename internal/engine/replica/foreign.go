package replica

import (
	"cmp"
	"context"
	"maps"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// Here are the rows on the target that the move has not written and the watch has not shown. None of them may be overwritten unasked.

func (r *Replica) noteForeign(rows []copies.ForeignRow) {
	for _, row := range rows {
		r.dirty.Name(row.Bucket, row.Table, row.Key)
	}
}

// checkOldCopies comes after the watch has begun, so no write can fall between the two.
func (r *Replica) checkOldCopies(ctx context.Context, buckets []string, records copies.Records) error {
	cfg := r.cfg
	for _, bucket := range buckets {
		records[bucket] = cmp.Or(records[bucket], &copies.Record{Digests: copies.Digests{}})
	}
	return CheckOldCopies(ctx, cfg.Pair, copies.On(cfg.Only(buckets), cfg.Target, r.survey.Theirs), records)
}

// CheckOldCopies refuses the buckets whose rows on a move's target are not what their records say.
func CheckOldCopies(ctx context.Context, cfg attempt.Pair, old copies.Copy, records copies.Records) error {
	changed, err := old.Check(ctx, records)
	causes := refusal.ByBucket{}
	for bucket, why := range changed {
		causes[bucket] = refusal.New(refusal.Refused, "the copy of bucket %s on %s may hold a write that %s lacks: %s",
			refusal.Arg(bucket), cfg.Target.Name, cfg.Source.Name, why).Then("copy that write to the owner, and add %s to overwrite the copy", refusal.Flag(refusal.Force)).Offering(refusal.Force)
	}
	if err != nil || len(changed) == 0 {
		return err
	}
	unsent, err := old.Unsent(ctx, changed, records, cfg.Target.Name, cfg.Source.Name, cfg.Source.Bulk)
	maps.Copy(causes, unsent)
	return cmp.Or(err, causes.OrNil())
}

// refuseGained keeps a copy by difference from deleting rows that a new rule has brought into a bucket.
// Tables that are suspended are checked when they return.
func (r *Replica) refuseGained(ctx context.Context) error {
	cfg := r.cfg
	found, err := copies.Gained(ctx, cfg.Only(r.unforced(cfg.Scope.Buckets())), cfg.Target, r.layout)
	causes := refusal.ByBucket{}
	for bucket, why := range found {
		causes[bucket] = refusal.New(refusal.Refused, "%s has rows of bucket %s that the move would delete: %s", cfg.Target.Name, refusal.Arg(bucket), why).
			Then("copy those rows to %s, and add %s to overwrite the copy", cfg.Source.Name, refusal.Flag(refusal.Force)).Offering(refusal.Force)
	}
	return cmp.Or(err, causes.OrNil())
}

// checkNewLeaves sees to the bucket's rows in partitions and tables that have come to the target. The move may have written some through
// their parent, so in a table that goes on they are compared. A copy would overwrite them, so there they count as another writer's.
func (r *Replica) checkNewLeaves(ctx context.Context, unseen map[*schema.Table][]*schema.Table, watched bool) error {
	for t, leaves := range unseen {
		if len(leaves) == 0 || r.tables.IsCopying(t) && !watched {
			continue
		}
		if err := r.cfg.Target.AwaitWriters(ctx, leaves); err != nil {
			return err
		}
		var samples []copies.Sample
		for _, leaf := range leaves {
			samples = append(samples, copies.Sample{Piece: copier.Piece{Range: schema.Range{Table: t.Only(leaf)}}, Condition: "true"})
		}
		found, err := copies.SampleRows(ctx, r.cfg.Pair, samples)
		if err != nil {
			return err
		}
		for _, row := range found {
			if r.tables.IsCopying(t) {
				r.dirty.Name(row.Bucket, t, row.Key)
			} else {
				r.dirty.Add(change.List{Table: t, Kind: change.MaybeForeign, Keys: []change.Key{row.Key}})
			}
		}
		if len(found) >= verify.MaxListed {
			r.invalidateTables(t)
		}
	}
	return nil
}

// spareForeign keeps a copy by difference from undoing what others have written. Only a repair may, and that compares everything.
func (r *Replica) spareForeign(ctx context.Context) error {
	if r.cfg.Target.Stream != nil {
		var watermark *decoder.Watermark
		err := r.write(ctx, func(tx *pipeline.Tx) error {
			watermark = r.cfg.Target.Slot.Watermark(&tx.Pipeline)
			return nil
		})
		if err != nil {
			return err
		}
		if _, err := r.readWatchTo(ctx, watermark); err != nil {
			return err
		}
	}
	if r.dirty.Named() == 0 {
		return nil
	}
	if err := r.store(ctx); err != nil {
		return err
	}
	return r.write(ctx, func(tx *pipeline.Tx) error {
		named := change.Keys{}
		r.lists.ReadAll(&tx.Pipeline, []change.Reason{change.Foreign}, func(list tablesync.Stored) { named.Add(list.Table, list.Keys...) })
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		for _, t := range r.tables.Copying() {
			if r.dirty.Named() >= verify.MaxListed { // there may be more
				r.applier.DropPending(tx, t, nil)
			} else if len(named[t]) > 0 {
				r.applier.DropPending(tx, t, named[t])
			}
		}
		return nil
	})
}
