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
	// changed has the keys that the stream has shown since the first comparison began. Beyond a page of them, all of a table counts as changed.
	changed change.Keys
	begun   bool
	// written has the tables in which the stream has shown a change, and is true of those where one was a delete.
	written map[*schema.Table]bool
	lastXID uint32 // the first of the last batch that had any
}

func newProofDigests() proofDigests {
	return proofDigests{of: map[*tablesync.Chunk]verify.Digest{}, changed: change.Keys{}, written: map[*schema.Table]bool{}}
}

// begin comes before a comparison takes its first snapshot.
func (d *proofDigests) begin() { d.begun = true }

func (d *proofDigests) note(t *schema.Table, changes []*change.Change) {
	d.written[t] = d.written[t] || slices.ContainsFunc(changes, func(c *change.Change) bool { return c.Op == change.Delete })
	for _, c := range changes {
		if !d.begun || len(d.changed[t]) > change.KeysPerPage {
			return
		}
		d.changed[t] = append(d.changed[t], c.Key)
	}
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
	if delete(d.of, k); result.Equal {
		d.of[k] = result.Source
	}
}

// parentChanged reports whether rows may have entered or left a table that follows, with no change of their own.
func (d *proofDigests) parentChanged(t *schema.Table) bool {
	return slices.ContainsFunc(t.Parents(), func(parent *schema.Table) bool { return len(d.changed[parent]) > 0 || d.parentChanged(parent) })
}

// Retire leaves the streams to the sealing of the buckets that have been cut over, and returns what that needs.
func (r *Replica) Retire(ctx context.Context) (h *copies.Handover, err error) {
	err = r.do(ctx, func() error {
		r.retired, h = true, &copies.Handover{Layout: r.layout, Departures: r.departures, Proven: copies.Digests{}}
		d := &r.digests
		for _, t := range r.layout.Moving {
			chunks := r.tables.Of(t).Chunks
			touched := chunks // the proof has one sum for all the buckets of a group
			switch keys := d.changed[t]; {
			case r.cfg.Scope.Many() || d.parentChanged(t) || len(keys) > change.KeysPerPage:
			case len(keys) == 0:
				touched = nil
			default:
				if touched, err = r.tables.Locate(ctx, r.cfg.Source.Serial, t, keys); err != nil {
					return err
				}
			}
			for _, k := range chunks {
				if digest, known := d.of[k]; known && !slices.Contains(touched, k) {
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
