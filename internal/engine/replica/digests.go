package replica

import (
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// proofDigests keeps the source's digest of each chunk from the proof. If no change touches the chunk until the cutover,
// that is also its digest in the old copy, and the source need not read it a third time.
// A digest that is out of date loses nothing: cleanup would find that the old copy differs, and keep it.
type proofDigests struct {
	of map[*tablesync.Chunk]verify.Digest
	// The stream's changes count from when the first comparison has begun.
	begun     bool
	changed   map[*schema.Table]bool
	unlocated change.Keys               // the latest changed keys, whose chunks have yet to be found
	touched   map[*tablesync.Chunk]bool // the chunks of the earlier ones
	allOf     map[*schema.Table]bool    // the tables whose every chunk counts as touched
	// written has the tables in which the stream has shown a change, and is true of those where one was a delete.
	written map[*schema.Table]bool
	lastXID uint32 // the first of the last batch that had any
}

func newProofDigests() proofDigests {
	return proofDigests{
		of: map[*tablesync.Chunk]verify.Digest{}, changed: map[*schema.Table]bool{}, unlocated: change.Keys{},
		touched: map[*tablesync.Chunk]bool{}, allOf: map[*schema.Table]bool{}, written: map[*schema.Table]bool{},
	}
}

// A table that has this many changed keys between two searches for their chunks is taken for changed throughout.
const maxUnlocated = 20 * change.KeysPerPage

// begin comes before a comparison takes its first snapshot.
// The proof has one sum for all the buckets of a group, which is of no use to their old copies.
func (d *proofDigests) begin(alone bool) { d.begun = alone }

func (d *proofDigests) note(t *schema.Table, changes []*change.Change) {
	d.written[t] = d.written[t] || slices.ContainsFunc(changes, func(c *change.Change) bool { return c.Op == change.Delete })
	if !d.begun || d.allOf[t] {
		return
	}
	d.changed[t] = true
	for _, c := range changes {
		d.unlocated.Add(t, c.Key)
	}
	if len(d.unlocated[t]) > maxUnlocated {
		d.allOf[t] = true
		delete(d.unlocated, t)
	}
}

// locateChanges finds the chunks of the changed keys, in each table that has at least so many.
// A table that grows at one end then keeps the digests of all its other chunks, however much is written.
func (r *Replica) locateChanges(ctx context.Context, least int) error {
	d := &r.digests
	for t, keys := range d.unlocated {
		if len(keys) < least {
			continue
		}
		found, err := r.tables.Locate(ctx, r.cfg.Source.Serial, t, keys)
		if err != nil {
			return err
		}
		for _, k := range found {
			d.touched[k] = true
		}
		d.allOf[t] = !slices.ContainsFunc(r.tables.Of(t).Chunks, func(k *tablesync.Chunk) bool { return !d.touched[k] })
		delete(d.unlocated, t)
	}
	return nil
}

// expect says what the stream has shown of a chunk's table.
func (d *proofDigests) expect(k *tablesync.Chunk) verify.Expected {
	expected := verify.Expected{Range: k.Range, Rows: k.Rows}
	if deletes, written := d.written[k.Table]; written {
		expected.Since, expected.Deletes = d.lastXID, deletes
	}
	return expected
}

// keep takes a digest only if the target had the same rows. The stream is then sure to show every later change to them.
func (d *proofDigests) keep(k *tablesync.Chunk, result verify.Compared) {
	if delete(d.of, k); d.begun && result.Equal {
		d.of[k] = result.Source
	}
}

// parentChanged reports whether rows may have entered or left a table that follows, with no change of their own.
func (d *proofDigests) parentChanged(t *schema.Table) bool {
	return slices.ContainsFunc(t.Parents(), func(parent *schema.Table) bool { return d.changed[parent] || d.parentChanged(parent) })
}

// Retire leaves the streams to the sealing of the buckets that have been cut over, and returns what that needs.
func (r *Replica) Retire(ctx context.Context) (h *copies.Handover, err error) {
	err = r.do(ctx, func() error {
		r.retired, h = true, &copies.Handover{Layout: r.layout, Departures: r.departures, Proven: copies.Digests{}}
		if err := r.locateChanges(ctx, 1); err != nil {
			return err
		}
		d := &r.digests
		for _, t := range r.layout.Moving {
			allTouched := d.allOf[t] || d.parentChanged(t)
			for _, k := range r.tables.Of(t).Chunks {
				if digest, known := d.of[k]; known && !allTouched && !d.touched[k] {
					h.Proven.Add(t, copies.ProofForm(t), digest)
				} else {
					h.Unread = append(h.Unread, k.Piece)
				}
			}
		}
		return nil
	})
	return h, err
}
