package decoder

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// RedefinedError means that the stream shows a table which was truncated, or is not as it was discovered.
type RedefinedError struct {
	Table *schema.Table
	How   string
	At    time.Time
}

func (e RedefinedError) Error() string { return fmt.Sprintf("%s was %s", e.Table, e.How) }

// Followed is a table whose changes count from a position on. Earlier ones are in its copy, and may have another form.
type Followed struct {
	Table *schema.Table
	Since pg.LSN
}

// Selection says which changes to keep.
type Selection struct {
	Slot Slot
	Move int64
	// OnTarget is set for the stream of the move's target, where the writes of moves are skipped.
	OnTarget bool
	Scope    tenancy.Set
	Leaves   map[uint32]Followed // by OID
	From     change.Position
	// KeysOnly leaves the rows out, so other columns may come and go. It skips what would
	// still be a RedefinedError, and is for a reader that learns of definitions in another way.
	KeysOnly bool
}

// filter turns pgoutput's messages into batches. It does no I/O.
type filter struct {
	Selection
	signing   signing
	relations map[uint32]*relation

	batch         *change.Batch
	tx            transaction
	message       rowMessage
	lastWatermark uint64 // its number
	takenOver     int    // buckets. Once that is all of them, what follows is the new owner's to write
}

type transaction struct {
	open      bool
	xid       uint32
	at        change.Position
	time      time.Time
	own       bool // it is a move's
	watermark string
	entered   change.Entered
	by        *change.Entered // the batch's copy of entered
	wrote     []write         // the buckets that it has certainly changed
	skipped   []change.Change // those that a late guard would still clear
}

type write struct {
	bucket string
	table  *schema.Table
}

func (tx *transaction) writes(bucket string, t *schema.Table) {
	for i := range slices.Backward(tx.wrote) {
		if tx.wrote[i].bucket == bucket {
			tx.wrote[i].table = t
			return
		}
	}
	tx.wrote = append(tx.wrote, write{bucket, t})
}

// keysOnly holds for a table of owned rows too. Those are always read again, and all of them after DDL.
func (f *filter) keysOnly(t *schema.Table) bool { return f.KeysOnly || t.Role == schema.Shared }

func (f *filter) allTakenOver() bool { return f.takenOver >= len(f.Scope.Buckets()) }

func newFilter(s Selection) *filter {
	return &filter{Selection: s, relations: map[uint32]*relation{}, batch: &change.Batch{From: s.From, To: s.From}}
}

func (f *filter) full() bool {
	return f.batch.Bytes >= maxBatchBytes || f.batch.Seen >= maxBatchChanges || f.batch.Locks.Count >= schema.LocksByKey
}

func (f *filter) due() bool { return f.batch.Watermark != "" || f.full() }

func (f *filter) cut() *change.Batch {
	batch := f.batch
	f.batch, f.tx.skipped, f.tx.by = batch.Next(), nil, nil
	return batch
}

// advance reports whether the position is new. A restart inside a transaction replays its beginning.
func (f *filter) advance(to change.Position) bool {
	if to.Compare(f.batch.To) <= 0 {
		return false
	}
	f.batch.To = to
	return true
}

// passed is told that the server has sent every transaction that commits before lsn.
func (f *filter) passed(lsn pg.LSN) {
	if !f.tx.open {
		f.advance(change.Position{LSN: lsn})
	}
}

// take reads one message. The kinds that come with every transaction are decoded in place, since pglogrepl.Parse allocates.
func (f *filter) take(data []byte) (err error) {
	if len(data) == 0 {
		return errors.New("the stream sent an empty message")
	}
	switch kind := pglogrepl.MessageType(data[0]); {
	case isRow(data[0]):
		if f.tx.own || f.allTakenOver() {
			return nil
		}
		if err = f.message.parse(data); err == nil {
			return f.row(&f.message)
		}
	case kind == pglogrepl.MessageTypeBegin:
		var m pglogrepl.BeginMessage
		if err = m.Decode(data[1:]); err == nil {
			f.tx = transaction{open: true, entered: f.tx.entered[:0], wrote: f.tx.wrote[:0], xid: m.Xid, at: change.Position{LSN: m.FinalLSN}, time: m.CommitTime}
		}
	case kind == pglogrepl.MessageTypeCommit:
		var m pglogrepl.CommitMessage
		if err = m.Decode(data[1:]); err == nil {
			f.commit(m.TransactionEndLSN)
		}
	case kind == pglogrepl.MessageTypeMessage:
		var m pglogrepl.LogicalDecodingMessage
		if err = m.Decode(data[1:]); err == nil {
			f.note(&m)
		}
	default:
		var m pglogrepl.Message
		if m, err = pglogrepl.Parse(data); err == nil {
			return f.definition(m)
		}
	}
	if err != nil {
		return fmt.Errorf("parsing the stream: %w", err)
	}
	return nil
}

// definition reads a message about whole tables.
func (f *filter) definition(message pglogrepl.Message) error {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		if followed, ok := f.Leaves[m.RelationID]; ok {
			f.relations[m.RelationID] = describe(m, followed, f.keysOnly(followed.Table))
		}
	case *pglogrepl.TruncateMessage:
		f.tx.at.Ordinal++
		if !f.advance(f.tx.at) || f.allTakenOver() || f.KeysOnly {
			return nil
		}
		for _, oid := range m.RelationIDs {
			if followed, ok := f.Leaves[oid]; ok && f.tx.at.LSN >= followed.Since && !f.keysOnly(followed.Table) {
				return RedefinedError{followed.Table, "truncated", f.tx.time}
			}
		}
	}
	return nil
}

// commit judges the transaction only now: one that entered at any point held the fence's lock to its end.
func (f *filter) commit(end pg.LSN) {
	f.tx.open = false
	if !f.advance(change.Position{LSN: end}) {
		return
	}
	for _, w := range f.tx.wrote {
		if f.tx.entered.Lacks(w.bucket) {
			if f.batch.Unguarded == nil {
				f.batch.Unguarded = change.Skips{}
			}
			f.batch.Unguarded[w.bucket] = change.Unguarded{Table: w.table.String(), At: f.tx.time}
		}
	}
	if f.tx.watermark != "" {
		f.batch.Watermark = f.tx.watermark
	}
}

// note reads a logical message. Any role may emit these, and they bypass the publication. So each kind counts
// only in the stream where it belongs, and only with our signature.
func (f *filter) note(m *pglogrepl.LogicalDecodingMessage) {
	if !m.Transactional {
		return
	}
	switch content := string(m.Content); {
	case m.Prefix == watermarkPrefix:
		if number := f.Slot.watermarkNumber(content); number > f.lastWatermark {
			f.lastWatermark, f.tx.watermark = number, content
		}
	case m.Prefix == "bucketshift.move" && f.OnTarget:
		f.tx.own = f.tx.own || f.isOfAMove(m.Prefix, content)
	case m.Prefix == "bucketshift.take_over" && f.OnTarget:
		if bucket := f.signing.text(f.Move, content); f.Scope.Has(bucket) && f.isSigned(m, bucket) {
			if f.batch.TakenOver == nil {
				f.batch.TakenOver = map[string]int{}
			}
			f.batch.TakenOver[bucket], f.takenOver = len(f.batch.Changes), f.takenOver+1
		}
	case m.Prefix == "bucketshift.enter" && !f.OnTarget:
		bucket := f.signing.text(f.Move, content)
		// With enforce on, each row may bring a message, so the hash comes last.
		if f.Scope.Has(bucket) && f.tx.entered.Lacks(bucket) && f.isSigned(m, bucket) {
			f.entered(bucket)
		}
	}
}

func (f *filter) isSigned(m *pglogrepl.LogicalDecodingMessage, text string) bool {
	return string(m.Content) == f.signing.signed(m.Prefix, f.Move, f.tx.xid, text)
}

// isOfAMove also accepts other moves. Each writes only rows of its own buckets, though a row may have been this move's
// before, or become so later. By the time that its key is looked up, such a write would look like a stranger's.
func (f *filter) isOfAMove(prefix, content string) bool {
	id, _, _ := strings.Cut(content, " ")
	move, err := strconv.ParseInt(id, 10, 64)
	return err == nil && (move == f.Move || f.signing.signs(move)) && content == f.signing.signed(prefix, move, f.tx.xid, id)
}

func (f *filter) entered(bucket string) {
	for _, c := range f.tx.skipped {
		f.batch.Find(c.Table, c.Key).Skipped = false
	}
	f.tx.entered, f.tx.skipped = append(f.tx.entered, bucket), nil
	if f.tx.by != nil {
		*f.tx.by = append(*f.tx.by, bucket)
	}
}

func (f *filter) row(m *rowMessage) error {
	f.tx.at.Ordinal++
	isNew, r := f.advance(f.tx.at), f.relations[m.oid]
	if r == nil {
		return nil // its table has been suspended or dropped
	}
	counts := isNew && f.tx.at.LSN >= r.since
	switch {
	case !r.fits && counts && !f.keysOnly(r.table):
		return RedefinedError{r.table, "altered", f.tx.time}
	case !r.fits:
		return nil
	}
	was, is := unknown, outside
	if !m.existed {
		was = outside
	} else if m.before != nil {
		was = r.sideBefore(f.Scope, m.before)
	}
	if m.after != nil {
		is = r.side(f.Scope, m.after)
		if was == unknown && r.bucketInIdentity && m.before == nil {
			was = is // a change of the identity would have sent the old one
		}
	}
	for _, s := range [...]side{was, is} {
		if s.inside {
			f.tx.writes(s.bucket, r.table)
		}
	}
	if !counts || was == outside && is == outside {
		return nil
	}
	for _, c := range r.changes(m.before, m.after, was, is, m.existed) {
		if c.Table != nil {
			f.add(c)
		}
	}
	return nil
}

func (f *filter) add(c change.Change) {
	c.Skipped = c.Uncertain && len(f.tx.entered) == 0 && c.Table.Role != schema.Shared
	if c.Uncertain && !c.Skipped && f.Scope.Many() {
		if f.tx.by == nil {
			f.tx.by = new(slices.Clone(f.tx.entered))
		}
		c.By = f.tx.by
	}
	if c.Skipped {
		switch kept := f.batch.Find(c.Table, c.Key); {
		case kept == nil:
			f.tx.skipped = append(f.tx.skipped, change.Change{Table: c.Table, Key: c.Key})
		case c.Table.Follows == nil && kept.Row != nil:
			f.tx.writes(kept.Bucket, c.Table) // this very batch has shown the row to be the bucket's
		}
	}
	if n := len(f.batch.XIDs); n == 0 || f.batch.XIDs[n-1] != f.tx.xid {
		f.batch.XIDs = append(f.batch.XIDs, f.tx.xid)
	}
	f.batch.Committed = f.tx.time
	f.batch.Add(c)
}
