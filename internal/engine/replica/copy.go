package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

const (
	maxKeysKept = 40 * change.KeysPerPage
	// A table that gains this many rows is analyzed, or the comparison and then the application would plan for an empty bucket.
	rowsWorthAnalyzing = 1000
	// Nothing rests on a chunk or an index before the checkpoint's next commit, which waits for all earlier ones too.
	commitAsynchronously = "SELECT set_config('synchronous_commit', 'off', true)"
)

// Copy copies the chunks that have no receipt. Parents go first: the target keeps no row without the one it follows.
func (r *Replica) Copy(ctx context.Context) error {
	chunks, err := r.planCopy(ctx)
	if err != nil {
		return err
	}
	var volume int64
	for _, k := range chunks {
		if !k.Done && !k.ByDiff {
			volume += k.Volume()
		}
	}
	if err := r.cfg.Target.ReserveDisk(ctx, volume); err != nil {
		return err
	}
	hook.At(hook.Planned)
	var level []*tablesync.Chunk // those of one depth
	for len(chunks) > 0 {
		if err := r.analyze(ctx, level); err != nil {
			return err
		}
		end := slices.IndexFunc(chunks, func(k *tablesync.Chunk) bool { return k.Table.Depth != chunks[0].Table.Depth })
		if end < 0 {
			end = len(chunks)
		}
		level, chunks = chunks[:end], chunks[end:]
		left := slices.DeleteFunc(slices.Clone(level), func(k *tablesync.Chunk) bool { return k.Done })
		plain := func(k *tablesync.Chunk) bool { return !k.ByDiff && k.Table.Follows == nil }
		if err := pace.EachRead(ctx, r.cfg.Gate, r.bundles(left, plain), bundle.volume, r.copyBundle); err != nil {
			return err
		}
		if err := r.buildIndexes(ctx); err != nil {
			return err
		}
	}
	hook.At(hook.Copied)
	// Only the tables that follow are planned by their parents' statistics, so the last level's need not come first.
	if err := attempt.Together(ctx, r.beginWatch, func(ctx context.Context) error { return r.analyze(ctx, level) }); err != nil {
		return err
	}
	return r.do(ctx, func() error { return r.endCopying(ctx) })
}

// planCopy returns the chunks of the tables that are copying, and first cuts those tables that have none.
func (r *Replica) planCopy(ctx context.Context) (chunks []*tablesync.Chunk, err error) {
	cfg := r.cfg
	var copying, unplanned, onTarget []*schema.Table
	err = r.look(ctx, func() {
		copying = r.tables.Copying()
		for _, t := range copying {
			if len(r.tables.Of(t).Chunks) == 0 {
				unplanned = append(unplanned, t)
			}
			if r.checkpoint.Watch.At != 0 {
				onTarget = append(onTarget, t.OnTarget)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	err = pipeline.Both(func() error { return cfg.Source.AwaitWriters(ctx, copying) }, func() error { return cfg.Target.AwaitWriters(ctx, onTarget) })
	if err != nil {
		return nil, err
	}
	if err := cfg.Gate.Pass(ctx, 0, 0); err != nil { // a paused move reads nothing
		return nil, err
	}
	cut, err := cutChunks(ctx, cfg.Pair, unplanned)
	if err != nil {
		return nil, fmt.Errorf("planning the copy: %w", err)
	}
	err = r.do(ctx, func() error {
		err := r.write(ctx, func(tx *pipeline.Tx) error {
			r.tables.Plan(tx, cut)
			return nil
		})
		r.showCopied()
		chunks = r.tables.Chunks(func(k *tablesync.Chunk) bool { return r.tables.IsCopying(k.Table) })
		return err
	})
	return chunks, err
}

func cutChunks(ctx context.Context, p attempt.Pair, tables []*schema.Table) ([]*tablesync.Chunk, error) {
	var pieces []copier.Piece
	var occupied []bool
	err := pipeline.Both(func() error {
		return p.Source.Reads.Read(ctx, func(ctx context.Context, from standby.Source) (err error) {
			pieces, err = copier.Split(ctx, from.DB, p.Scope, tables, copier.ChunkSizes(p.Config.ChunkRows, p.Gate.Limits().Rate))
			return err
		})
	}, func() (err error) {
		occupied, err = copier.Occupied(ctx, p.Target.Bulk, p.Scope, schema.Whole(tables))
		return err
	})
	if err != nil {
		return nil, err
	}
	chunks := make([]*tablesync.Chunk, len(pieces))
	for i, piece := range pieces {
		byDiff := occupied[slices.Index(tables, piece.Table)]
		// Later rows come by the stream. A follower's do not, if its parent enters the bucket.
		chunks[i] = &tablesync.Chunk{Piece: piece, ByDiff: byDiff, Done: !byDiff && piece.Rows == 0 && piece.Table.Follows == nil}
	}
	return chunks, nil
}

// copyBundle returns the bytes that have not been charged to the rate as they passed.
func (r *Replica) copyBundle(ctx context.Context, chunks bundle) (uncharged int64, err error) {
	if len(chunks) > 1 {
		end := r.deferred.begin(chunks...)
		uncharged, err := r.load(ctx, chunks)
		end()
		switch {
		case err == nil:
			for _, k := range chunks {
				r.noteCopied(k)
			}
			return uncharged, nil
		case pg.Transient(err) || pg.Code(err) == "" && !errors.Is(err, pace.ErrPaused):
			return 0, fmt.Errorf("copying: %w", err)
		}
		// Nothing has committed. One by one, the chunks show which of them is at fault.
	}
	for _, k := range chunks {
		bytes, err := r.copyChunk(ctx, k)
		for errors.Is(err, pace.ErrPaused) {
			if err = r.cfg.Gate.AwaitResume(ctx); err == nil {
				bytes, err = r.copyChunk(ctx, k)
			}
		}
		if err != nil {
			return 0, err
		}
		uncharged += bytes
	}
	return uncharged, nil
}

func (r *Replica) copyChunk(ctx context.Context, k *tablesync.Chunk) (uncharged int64, err error) {
	cfg := r.cfg
	defer r.deferred.begin(k)()
	if !k.ByDiff {
		uncharged, err = r.load(ctx, bundle{k})
	}
	// Chunks have snapshots of their own, so a unique value can pass from a copied row to one in this chunk.
	if k.ByDiff || pg.Clash(err) {
		if k.Copied, err = r.queueDifferences(ctx, k); err == nil {
			err = pipeline.Transact(ctx, cfg.Target.Bulk, cfg.Claim.Importing(), func(tx *pipeline.Tx) error {
				r.tables.Receipt(tx, k, false)
				return nil
			})
		}
	}
	if err != nil {
		return 0, fmt.Errorf("copying: %w", err)
	}
	r.noteCopied(k)
	return uncharged, nil
}

func (r *Replica) noteCopied(k *tablesync.Chunk) {
	k.Done = true
	r.cfg.Meter.Update(func(p *monitor.Progress) { countCopied(p, k) })
	hook.At(hook.ChunkCopied)
}

// load copies chunks in one transaction, with their receipts.
func (r *Replica) load(ctx context.Context, chunks bundle) (uncharged int64, err error) {
	cfg := r.cfg
	// A scattered table's chunk can be many times the size of another, so it keeps to the pace as it goes.
	usual := copier.ChunkSizes(0, cfg.Gate.Limits().Rate).Ordered.Bytes
	flow := func(bytes int64) error {
		if uncharged += bytes; uncharged < 2*usual {
			return nil
		}
		bytes, uncharged = uncharged, 0
		cfg.Meter.Advanced()
		return cfg.Gate.Flow(ctx, bytes)
	}
	rows := make([]copier.Rows, len(chunks))
	for i, k := range chunks {
		rows[i] = copier.Rows{Scope: cfg.Scope, Table: k.Table, Where: cfg.Scope.InRange(k.Range, "t"), Flow: flow}
	}
	err = cfg.Source.Reads.Read(ctx, func(reading context.Context, from standby.Source) error {
		return pipeline.Transact(ctx, cfg.Target.Bulk, cfg.Claim.Importing(), func(tx *pipeline.Tx) error {
			tx.Add(commitAsynchronously)
			loaded, err := r.stages.load(reading, from.DB, tx, rows...)
			if err != nil {
				return err
			}
			hook.At(hook.ChunkLoaded)
			if err := from.Confirm(); err != nil {
				return err
			}
			for i, k := range chunks {
				k.Copied, k.Bytes = loaded[i].Rows, loaded[i].Bytes
				r.tables.Receipt(tx, k, true)
			}
			return nil
		})
	})
	return uncharged, err
}

// queueDifferences compares a chunk on both shards, and queues the keys that differ to be read again.
// It serves a copy onto existing rows, a chunk that clashed, and a repair.
func (r *Replica) queueDifferences(ctx context.Context, k *tablesync.Chunk) (queued int64, err error) {
	seen := map[change.Key]bool{} // a row that differs comes once from each side
	var clash *applier.ClashError
	queue := func(tx *pipeline.Tx, t *schema.Table, keys []change.Key) error {
		err := r.applier.CheckFree(ctx, tx, t, keys)
		// A group looks on, so that one attempt finds all the buckets that it must leave.
		if more, ok := errors.AsType[applier.ClashError](err); ok && r.cfg.Scope.Many() {
			more.Keys = append(more.Keys, cmp.Or(clash, &applier.ClashError{}).Keys...)
			clash, err = &more, nil
		}
		if err == nil && clash == nil {
			r.applier.AddPending(tx, t, keys, applier.Pending{})
		}
		return err
	}
	found := func(t *schema.Table, keys []change.Key) error {
		if len(seen) > maxKeysKept {
			clear(seen) // the count may then be high, but memory stays bounded
		}
		for _, key := range keys {
			if !seen[key] {
				seen[key], queued = true, queued+1
			}
		}
		return r.do(ctx, func() error {
			err := r.write(ctx, func(tx *pipeline.Tx) error { return queue(tx, t, keys) })
			if err == nil && clash != nil && len(clash.Keys) > maxKeysKept {
				return *clash
			}
			return err
		})
	}
	err = r.cfg.Source.Reads.Read(ctx, func(reading context.Context, from standby.Source) error {
		_, err := r.verifier.Diff(reading, r.cfg.BulkFrom(from), k.Range, k.Rows, found)
		return err
	})
	if err == nil && clash != nil {
		return queued, *clash
	}
	return queued, err
}

func (r *Replica) analyze(ctx context.Context, chunks []*tablesync.Chunk) error {
	gained := map[*schema.Table]int64{}
	var tables []*schema.Table
	for _, k := range chunks {
		if !k.ByDiff {
			gained[k.Table] += k.Rows
		}
		if gained[k.Table] >= rowsWorthAnalyzing && !slices.Contains(tables, k.Table) {
			tables = append(tables, k.Table)
		}
	}
	return pace.Each(ctx, r.cfg.Gate, tables, func(ctx context.Context, t *schema.Table) (int64, error) {
		_, err := r.cfg.Target.Bulk.Exec(ctx, "ANALYZE (SKIP_LOCKED) "+t.Name.SQL())
		return 0, err
	})
}

// endCopying lets batches go straight to the tables. The first of them stores that.
func (r *Replica) endCopying(ctx context.Context) (err error) {
	for more := true; more; {
		if more, err = r.probeDeferred(ctx); err != nil {
			return err
		}
	}
	var source pipeline.Pipeline
	var ahead pg.LSN
	pg.AskInserted(&source, &ahead)
	if err := pipeline.Both(func() error { return r.spareForeign(ctx) }, func() error { return source.To(ctx, r.cfg.Source.Serial) }); err != nil {
		return err
	}
	r.checkpoint.Ahead = ahead
	r.applier.ReadUntil(ahead)
	r.tables.EndCopying()
	return nil
}
