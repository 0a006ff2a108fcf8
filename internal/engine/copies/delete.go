package copies

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	rowsPerDelete, bytesPerDelete = 50_000, 8 << 20
	// Rows that VACUUM FULL has moved look like changed ones, until the copy is read again.
	maxReadings = 3
)

// Deletion says how to delete a copy.
type Deletion struct {
	Guards  fence.Guards // each batch fails unless those of its buckets still stand
	Records Records      // one for each bucket
	Force   bool         // even if the copy has changed
	MaxRows int64
	// Unshared says that no other row can refer to the copy, since nobody has been able to see it.
	Unshared bool
	// Mirrored says that a slot's reader is to see the deletion, so no table is truncated. A subscriber would halt at a TRUNCATE
	// of a table that another refers to, and many publications leave it out.
	Mirrored bool
	// ConfirmOwners fails unless other shards still have the rows of these buckets.
	ConfirmOwners func(ctx context.Context, buckets []string) error
	// Owners connects to those shards.
	Owners   func(ctx context.Context, buckets []string) ([]*pgxpool.Pool, error)
	Progress func(done, total int64)
}

// deleter is a deletion under way.
type deleter struct {
	Deletion
	obstacles   Obstacles
	done, total int64
}

// Delete removes the copy in small batches, and then its records. At the first sign of a write to a bucket it leaves the changed rows, names the
// bucket, and goes on with the others. A batch deletes only row versions that were listed in a reading which matched the records, and takes them out of those.
func (c Copy) Delete(ctx context.Context, deletion Deletion) (Obstacles, error) {
	d := &deleter{Deletion: deletion, obstacles: Obstacles{}}
	c, err := d.truncateGuarded(ctx, c)
	if err != nil {
		return d.obstacles, err
	}
	sets := []*bucketSet{{buckets: c.Scope.Buckets()}}
	if !d.Force {
		sets = c.sets(d.Records, d.obstacles)
	}
	for _, bucket := range d.unhindered(c.Scope.Buckets()) {
		d.total += d.Records[bucket].Rows()
	}
	for _, set := range sets {
		if err := d.deleteSet(ctx, c, set); err != nil {
			return d.obstacles, err
		}
	}
	return d.obstacles, nil
}

func (d *deleter) batchRows() int64 { return min(d.MaxRows, rowsPerDelete) }

func (d *deleter) unhindered(buckets []string) []string {
	return slices.DeleteFunc(slices.Clone(buckets), func(bucket string) bool { return d.obstacles[bucket] != nil })
}

// deleteSet reads again after each obstacle, without the buckets that have met one.
func (d *deleter) deleteSet(ctx context.Context, all Copy, set *bucketSet) error {
	for readings := 1; ; {
		c := all.only(d.unhindered(set.buckets))
		if len(c.Scope.Buckets()) == 0 {
			return nil
		}
		reading, found, err := d.read(ctx, c, set)
		if err == nil && len(found) == 0 && !d.Unshared {
			found, err = c.referenced(ctx, all.Scope.Only(d.unhindered(all.Scope.Buckets())...))
		}
		if err != nil {
			return err
		}
		maps.Copy(d.obstacles, found)
		if len(found) > 0 {
			continue
		}
		hook.At(hook.CleanupChecked)
		err = d.deleteRead(ctx, c, reading)
		if kept, isKept := errors.AsType[shared.KeptError](err); isKept {
			return d.blame(ctx, all, set, kept)
		}
		if _, changed := errors.AsType[ChangedError](err); !changed {
			return err
		}
		if readings++; readings > maxReadings*min(len(set.buckets), maxReadings) {
			for _, bucket := range c.Scope.Buckets() {
				d.obstacles[bucket] = err
			}
		}
	}
}

// blame finds, by halving, the buckets of a set whose owned rows must be kept, and deletes the others.
func (d *deleter) blame(ctx context.Context, all Copy, set *bucketSet, kept shared.KeptError) error {
	buckets := d.unhindered(set.buckets)
	if len(buckets) == 1 {
		d.obstacles[buckets[0]] = ChangedError{kept.Error()}
		return nil
	}
	for half := range slices.Chunk(buckets, (len(buckets)+1)/2) {
		if err := d.deleteSet(ctx, all, &bucketSet{buckets: half, forms: set.forms, largest: set.largest}); err != nil {
			return err
		}
	}
	return nil
}

func (d *deleter) read(ctx context.Context, c Copy, set *bucketSet) (*Reading, Obstacles, error) {
	if !d.Force {
		return c.check(ctx, set, d.Records, d.batchRows())
	}
	reading, err := c.read(ctx, func(*schema.Table) Form { return FormOf(nil) }, d.batchRows(), 0)
	return reading, nil, err
}

func (d *deleter) deleteRead(ctx context.Context, c Copy, reading *Reading) error {
	var parts []*part
	var bytes int64
	for _, t := range c.childrenFirst() {
		for _, p := range reading.parts {
			if p.Table != t || p.digest.Rows == 0 {
				continue
			}
			if bytes += p.listingBytes(p.digest.Rows); bytes > bytesPerListing {
				if err := d.deleteParts(ctx, c, parts); err != nil {
					return err
				}
				parts, bytes = nil, p.listingBytes(p.digest.Rows)
			}
			parts = append(parts, p)
		}
	}
	if err := d.deleteParts(ctx, c, parts); err != nil {
		return err
	}
	hook.At(hook.Emptied)
	return d.forget(ctx, c)
}

// deleteParts goes bucket by bucket, so that a batch rewrites few records.
func (d *deleter) deleteParts(ctx context.Context, c Copy, parts []*part) error {
	if err := c.listAgain(ctx, slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return p.listing != nil })); err != nil {
		return err
	}
	var runs []run
	for _, p := range parts {
		runs = append(runs, p.listing.runs...)
		p.listing.runs, p.listing = nil, nil
	}
	slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(a.bucket, b.bucket) })
	for len(runs) > 0 {
		var batch []run
		batch, runs = nextBatch(runs, d.batchRows())
		began := time.Now()
		if err := d.deleteBatch(ctx, c, parts, batch); err != nil {
			return err
		}
		for _, r := range batch {
			d.done += r.count()
		}
		d.Progress(d.done, max(d.done, d.total))
		hook.At(hook.BatchDeleted)
		if err := c.Gate.Pass(ctx, 0, time.Since(began)); err != nil {
			return err
		}
	}
	return nil
}

// nextBatch takes as many rows off the front as one transaction may delete, by their number, their size and their tables' locks.
func nextBatch(runs []run, maxRows int64) (batch, rest []run) {
	var locks schema.LockTally
	for bytes := int64(bytesPerDelete); len(runs) > 0 && maxRows > 0 && bytes > 0 && locks.Count < schema.LocksByKey; {
		r := runs[0]
		n := min(r.count(), maxRows, bytes/r.part.Width+1)
		switch {
		case n == r.count(), r.rows == nil && batch == nil:
			runs = runs[1:]
		case r.rows == nil: // a range is not divided
			return batch, runs
		default:
			r.rows, runs[0].rows = r.rows[:n], r.rows[n:]
		}
		batch, maxRows, bytes = append(batch, r), maxRows-n, bytes-n*r.part.Width
		locks.Add(r.part.Table)
	}
	return batch, runs
}

// listAgain lists parts that were only digested. Their rows must still be those of their digests.
func (c Copy) listAgain(ctx context.Context, parts []*part) error {
	for _, some := range bundles(parts) {
		if err := c.list(ctx, some); err != nil {
			return err
		}
		if i := slices.IndexFunc(some, func(p *part) bool { return p.listing.digest != p.digest }); i >= 0 {
			return changedIn(some[i].Table)
		}
	}
	return nil
}

// forget deletes the records, but for those of buckets that have got a row meanwhile.
func (d *deleter) forget(ctx context.Context, c Copy) error {
	occupants, err := copier.Occupants(ctx, c.DB, c.Scope, c.Layout.Moving)
	if err != nil {
		return err
	}
	// A row may be the work of a move back, which the guard then shows.
	err = pipeline.Transact(ctx, c.DB, fence.Deleting(d.Guards.Of(c.Scope.Buckets())), func(tx *pipeline.Tx) error {
		emptied := slices.DeleteFunc(slices.Clone(c.Scope.Buckets()), func(bucket string) bool { return occupants[bucket] != nil })
		erase(tx, emptied)
		return nil
	})
	for bucket, t := range occupants {
		if d.Force {
			return cmp.Or(err, error(changedIn(t)))
		}
		d.obstacles[bucket] = changedIn(t)
	}
	return err
}
