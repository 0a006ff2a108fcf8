package replica

import (
	"context"

	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// write commits work on the target, and with it all that has changed in the tables' states, the dirty keys and the checkpoint.
func (r *Replica) write(ctx context.Context, work func(tx *pipeline.Tx) error) error {
	return r.writeAs(ctx, r.cfg.Claim.Importing(), work)
}

// Store commits what is known only in memory so far, such as which chunks are proven, for an attempt that is about to end.
func (r *Replica) Store(ctx context.Context) error {
	return r.do(ctx, func() error {
		if r.retired {
			return nil
		}
		return r.store(ctx)
	})
}

// store is write with no other work.
func (r *Replica) store(ctx context.Context) error {
	return r.write(ctx, func(*pipeline.Tx) error { return nil })
}

func (r *Replica) writeAs(ctx context.Context, opening pipeline.Opening, work func(tx *pipeline.Tx) error) error {
	source, target := r.cfg.Source, r.cfg.Target
	err := pipeline.Transact(ctx, target.Serial, opening, func(tx *pipeline.Tx) error {
		if err := work(tx); err != nil {
			return err
		}
		if err := r.boundDirtyKeys(ctx); err != nil {
			return err
		}
		r.tables.Save(&r.unsent)
		r.suspicions.Save(&r.unsent)
		lists, replace := r.dirty.Unstored()
		if replace {
			r.lists.Drop(&r.unsent, verify.DirtyReasons, 0, r.lists.Last())
		}
		r.lists.Add(&r.unsent, lists)
		tx.Include(&r.unsent)
		// A batch has moved the position by itself.
		moved := r.stored
		moved.Position = r.checkpoint.Position
		if moved != r.checkpoint {
			r.checkpoint.Write(tx, r.cfg.Claim.Move)
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.unsent, r.stored = pipeline.Pipeline{}, r.checkpoint
	r.applied.Store(uint64(r.checkpoint.Position.LSN))
	if source.Stream != nil {
		source.Stream.Ack(r.checkpoint.Position.LSN)
	}
	if target.Stream != nil {
		target.Stream.Ack(r.checkpoint.Watch.At)
	}
	r.show()
	return nil
}

// boundDirtyKeys forgets dirty keys while there are too many, and has the ranges that they lie in compared again instead.
func (r *Replica) boundDirtyKeys(ctx context.Context) error {
	for {
		t, keys, removed := r.dirty.Evict()
		switch {
		case t == nil:
			return nil
		case t.Role == schema.Shared:
			r.tables.InvalidateAll()
			continue
		case removed:
			r.invalidateTables(r.verifier.Referring(t)...)
		}
		chunks, err := r.tables.Locate(ctx, r.cfg.Source.Serial, t, keys)
		if err != nil {
			return err
		}
		r.tables.Invalidate(chunks...)
	}
}

func (r *Replica) invalidateTables(tables ...*schema.Table) {
	for _, t := range tables {
		r.tables.Invalidate(r.tables.Of(t).Chunks...)
	}
}

func (r *Replica) rowsCompared() (rows int64) {
	for _, k := range r.tables.Chunks(tablesync.All) {
		rows += k.Compared
	}
	return rows
}

func (r *Replica) show() {
	compared := r.rowsCompared()
	r.cfg.Meter.Update(func(p *monitor.Progress) {
		p.DirtyKeys, p.RowsVerified, p.UnguardedWrites = r.dirty.Count(), compared, r.checkpoint.Skips
	})
}

// showCopied counts the chunks anew. No worker may be copying one.
// The rows copied never fall, since those of chunks that were given up, as by starting afresh, have been written all the same.
func (r *Replica) showCopied() {
	r.cfg.Meter.Update(func(p *monitor.Progress) {
		before := p.RowsCopied
		p.RowsTotal, p.RowsCopied, p.RowsCovered, p.BytesCopied = 0, 0, 0, 0
		for _, k := range r.tables.Chunks(tablesync.All) {
			p.RowsTotal += k.Rows
			if k.Done {
				countCopied(p, k)
			}
		}
		p.RowsCopied = max(p.RowsCopied, before)
	})
}

func countCopied(p *monitor.Progress, k *tablesync.Chunk) {
	p.RowsCopied, p.RowsCovered, p.BytesCopied = p.RowsCopied+k.Copied, p.RowsCovered+k.Rows, p.BytesCopied+k.Bytes
}
