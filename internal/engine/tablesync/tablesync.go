// Package tablesync keeps each table's own state in a move, on the target.
//
//	copying      its chunks are copied, and its changed keys are pending instead of written
//	catching up  batches go straight to it, and the pending keys are read again
//	proven       each of its chunks has been compared; from then on the dirty keys stand for all that changes
//
// All of it survives a crash: a chunk's receipt commits with its rows, and its proof with or after the keys that it found
// to differ. A new driver holds the definitions against the stored ones, and sends back only what they show to have changed:
//
//	columns, key, TRUNCATE, a rewrite, a dropped partition   the table and its followers copy what differs
//	constraints                                              the table is compared again
//	a new partition                                          its rows are pending, and no other is read
//	a new slot                                               every table copies what differs, in the chunks that it has
//
// Two races:
//
//   - The stream still holds changes from before the DDL. They are skipped up to Since, which lies
//     before the table is read again, and the copy waits until their transactions are visible.
//   - A chunk is being compared when dirty keys in it are given up. Its Invalidations has then risen, and the comparison does not count.
package tablesync

import (
	"slices"

	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Chunk is a range of a table, with how far it has come.
type Chunk struct {
	copier.Piece
	N      int64
	ByDiff bool // the target has rows in it, so only those that differ are copied
	Done   bool
	Copied int64
	Bytes  int64

	Proven        bool
	Compared      int64 // rows
	Invalidations int64 // rises whenever its proof is taken back
}

// Table is one table's state.
type Table struct {
	Definition Definition
	Since      pg.LSN // the source's changes count from here
	Copying    bool
	Chunks     []*Chunk // in the order of their keys; none until the copy is planned
}

// Set is the state of every table of a move. It is not safe for concurrent use.
type Set struct {
	move   int64
	layout *schema.Layout
	tables map[*schema.Table]*Table
	next   int64 // the number of the next chunk
	// What the target has yet to be told.
	unsaved     map[*schema.Table]bool
	changed     map[*Chunk]bool
	invalidated []string
}

// Of returns a moving table's state.
func (s *Set) Of(t *schema.Table) *Table { return s.tables[t] }

// IsCopying reports whether a table is.
func (s *Set) IsCopying(t *schema.Table) bool { return s.tables[t].Copying }

// Since is where a table's changes begin to count.
func (s *Set) Since(t *schema.Table) pg.LSN { return s.tables[t].Since }

// Copying lists the tables that are, parents first.
func (s *Set) Copying() []*schema.Table {
	return slices.DeleteFunc(slices.Clone(s.layout.Moving), func(t *schema.Table) bool { return !s.IsCopying(t) })
}

// Chunks lists those that wanted accepts, parents first.
func (s *Set) Chunks(wanted func(*Chunk) bool) (chunks []*Chunk) {
	for _, t := range s.layout.Moving {
		if state := s.tables[t]; state != nil { // nil before Reconcile, for a table that is new
			chunks = append(chunks, slices.DeleteFunc(slices.Clone(state.Chunks), func(k *Chunk) bool { return !wanted(k) })...)
		}
	}
	return chunks
}

// All is for Chunks.
func All(*Chunk) bool { return true }

// Unproven is for Chunks.
func Unproven(k *Chunk) bool { return !k.Proven }

// Proven reports whether every table is.
func (s *Set) Proven() bool { return len(s.Copying()) == 0 && len(s.Chunks(Unproven)) == 0 }

// EndCopying lets batches go straight to the tables. Every chunk must have committed.
func (s *Set) EndCopying() {
	for _, t := range s.Copying() {
		s.tables[t].Copying, s.unsaved[t] = false, true
	}
}

// Prove records a comparison that began when the chunk had so many invalidations.
func (s *Set) Prove(k *Chunk, invalidations, rows int64) {
	if k.Invalidations == invalidations {
		k.Proven, k.Compared, s.changed[k] = true, rows, true
	}
}

// Invalidate takes the proof of chunks back.
func (s *Set) Invalidate(chunks ...*Chunk) {
	for _, k := range chunks {
		if k.Proven {
			s.changed[k] = true
		}
		k.Proven, k.Compared = false, 0
		k.Invalidations++
	}
}

// InvalidateAll takes the whole proof back.
func (s *Set) InvalidateAll() { s.Invalidate(s.Chunks(All)...) }

// Change is what Reconcile has found.
type Change struct {
	Redefined []*schema.Table // they had been copied, and copy again
	// Added is the source's new partitions of tables that go on.
	Added map[*schema.Table][]*schema.Table
	// Unseen is the target's leaves that the move has not known so far, in any table.
	Unseen map[*schema.Table][]*schema.Table
}

// News is what Reconcile holds the stored state against.
type News struct {
	Source, Target Entries
	// NewSlot says that changes were missed. Entries are then not compared, since the publication is new too.
	NewSlot bool
	// Now is where the source stands, after the tables were published.
	Now pg.LSN
	// Shown names the tables in which the stream has shown DDL, which may have been undone since.
	Shown map[string]bool
}

// Reconcile brings the state up to the layout. Nothing is stored until Save.
func (s *Set) Reconcile(news News) Change {
	found := Change{Added: map[*schema.Table][]*schema.Table{}, Unseen: map[*schema.Table][]*schema.Table{}}
	again := map[*schema.Table]bool{}
	for _, t := range s.layout.Moving { // parents first
		now, state := Define(t, news.Source, news.Target), s.tables[t]
		if state != nil && news.NewSlot {
			state.Definition.Source.republish(now.Source)
			state.Definition.Target.republish(now.Target)
		}
		found.Unseen[t] = t.OnTarget.Leaves()
		if state != nil {
			found.Unseen[t] = state.Definition.Target.added(t.OnTarget)
		}
		again[t] = state == nil || news.Shown[t.ID()] || slices.ContainsFunc(t.Parents(), func(parent *schema.Table) bool { return again[parent] }) ||
			now.Columns != state.Definition.Columns || !now.Source.keeps(state.Definition.Source) || !now.Target.keeps(state.Definition.Target) ||
			news.NewSlot && !now.Equal(state.Definition)
		switch {
		case again[t]:
			if state != nil {
				found.Redefined = append(found.Redefined, t)
			}
			s.tables[t] = &Table{Since: news.Now, Copying: true}
			s.invalidated = append(s.invalidated, t.ID())
		case news.NewSlot:
			s.recopy(state, news.Now)
		case now.Equal(state.Definition):
			continue
		default:
			if now.Constraints != state.Definition.Constraints {
				s.Invalidate(state.Chunks...)
			}
			found.Added[t] = state.Definition.Source.added(t)
		}
		s.tables[t].Definition, s.unsaved[t] = now, true
	}
	return found
}

func (l Leaves) republish(now Leaves) {
	for oid, leaf := range l {
		leaf.Entry = now[oid].Entry
		l[oid] = leaf
	}
}

// recopy keeps the chunks. One that was never loaded is still empty on the target, and goes by COPY as it would have.
func (s *Set) recopy(state *Table, now pg.LSN) {
	state.Copying, state.Since = true, now
	s.Invalidate(state.Chunks...)
	for _, k := range state.Chunks {
		k.ByDiff, k.Done, s.changed[k] = k.ByDiff || k.Done, false, true
	}
}
