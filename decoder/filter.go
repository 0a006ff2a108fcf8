package decoder

import (
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// ErrRedefined means that the stream shows a table that is not as it was discovered.
var ErrRedefined = errors.New("has a new definition")

// filter reads protocol messages, and keeps what concerns the bucket.
type filter struct {
	scope     schema.Scope
	slot      Slot
	tables    map[uint32]*schema.Table // by the OID of each leaf
	relations map[uint32]*relation

	batch       *change.Batch
	watermarked bool
	tx          transaction
	message     rowMessage
}

type transaction struct {
	open      bool
	xid       uint32
	at        change.Position
	time      time.Time
	guarded   bool
	watermark bool
	wrote     *schema.Table // a table in which it certainly changed the bucket
	suspects  []change.Change
}

func newFilter(cfg Config) *filter {
	f := &filter{
		scope: cfg.Scope, slot: cfg.Slot, tables: map[uint32]*schema.Table{}, relations: map[uint32]*relation{},
		batch: &change.Batch{From: cfg.From, To: cfg.From},
	}
	for _, t := range cfg.Tables {
		for _, leaf := range t.Leaves() {
			f.tables[leaf.OID] = t
		}
	}
	return f
}

func (f *filter) full() bool {
	return f.batch.Bytes >= maxBatchBytes || f.batch.Seen >= maxBatchChanges
}

func (f *filter) due() bool { return f.watermarked || f.full() }

func (f *filter) cut() *change.Batch {
	batch := f.batch
	f.batch, f.watermarked, f.tx.suspects = &change.Batch{From: batch.To, To: batch.To}, false, nil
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

// take reads one CopyData message, and reports whether the server wants a reply.
func (f *filter) take(data []byte) (bool, error) {
	if len(data) == 0 {
		return false, errors.New("the stream sent an empty message")
	}
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err == nil && !f.tx.open {
			f.advance(change.Position{LSN: pg.LSN(keepalive.ServerWALEnd)})
		}
		return keepalive.ReplyRequested, err
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil || len(record.WALData) == 0 {
		return false, err
	}
	if isRow(record.WALData[0]) {
		if err := f.message.parse(record.WALData); err != nil {
			return false, fmt.Errorf("parsing the stream: %w", err)
		}
		return false, f.row(f.message.oid, f.message.before, f.message.after, f.message.existed)
	}
	message, err := pglogrepl.Parse(record.WALData)
	if err != nil {
		return false, fmt.Errorf("parsing the stream: %w", err)
	}
	return false, f.dispatch(message)
}

func (f *filter) dispatch(message pglogrepl.Message) error {
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		f.tx = transaction{open: true, xid: m.Xid, at: change.Position{LSN: pg.LSN(m.FinalLSN)}, time: m.CommitTime}
	case *pglogrepl.CommitMessage:
		// Judged at the commit: a transaction that entered at any point held the fence's lock to its end.
		if f.advance(change.Position{LSN: pg.LSN(m.TransactionEndLSN)}) && f.tx.wrote != nil && !f.tx.guarded {
			f.batch.Unguarded = &change.Unguarded{Table: f.tx.wrote.String(), At: f.tx.time}
		}
		f.watermarked = f.watermarked || f.tx.watermark
		f.tx.open = false
	case *pglogrepl.LogicalDecodingMessage:
		f.note(m)
	case *pglogrepl.RelationMessage:
		f.relations[m.RelationID] = describe(m, f.tables[m.RelationID])
	case *pglogrepl.TruncateMessage:
		f.tx.at.Ordinal++
		isNew := f.advance(f.tx.at)
		for _, oid := range m.RelationIDs {
			if t := f.tables[oid]; t != nil && isNew {
				f.batch.Truncated = t
			}
		}
	}
	return nil
}

// note reads a logical message. These bypass the publication, so they may be another move's.
func (f *filter) note(m *pglogrepl.LogicalDecodingMessage) {
	switch {
	case !m.Transactional:
	case m.Prefix == "bucketshift.watermark" && string(m.Content) == string(f.slot):
		f.tx.watermark = true
	case m.Prefix == "bucketshift.enter" && string(m.Content) == f.scope.Bucket:
		f.tx.guarded = true
		for _, c := range f.tx.suspects {
			f.batch.Find(c.Table, c.Key).Suspect = false
		}
		f.tx.suspects = nil
	}
}

func (f *filter) row(oid uint32, before, after tuple, existed bool) error {
	r := f.relations[oid]
	if r == nil {
		return fmt.Errorf("the table with OID %d %w", oid, ErrRedefined)
	}
	if r.table == nil {
		return fmt.Errorf("%s %w", r.name, ErrRedefined)
	}
	f.tx.at.Ordinal++
	isNew := f.advance(f.tx.at)
	was, is := unknown, outside
	if !existed {
		was = outside
	} else if before != nil {
		was = r.sideBefore(f.scope, before)
	}
	if after != nil {
		is = r.side(f.scope, after)
		if was == unknown && r.bucketInIdentity && before == nil {
			was = is // a change of the identity would have sent the old one
		}
	}
	if was == inside || is == inside {
		f.tx.wrote = r.table
	}
	if !isNew || was == outside && is == outside {
		return nil
	}
	for _, c := range r.changes(before, after, was, is, existed) {
		f.add(c, was != inside && is != inside)
	}
	return nil
}

func (f *filter) add(c change.Change, uncertain bool) {
	if c.Table == nil {
		return
	}
	if c.Suspect = uncertain && !f.tx.guarded; c.Suspect {
		switch kept := f.batch.Find(c.Table, c.Key); {
		case kept == nil:
			f.tx.suspects = append(f.tx.suspects, change.Change{Table: c.Table, Key: c.Key})
		case c.Table.Follows == nil && kept.Row != nil:
			f.tx.wrote = c.Table // this very batch has shown the row to be the bucket's
		}
	}
	if n := len(f.batch.XIDs); n == 0 || f.batch.XIDs[n-1] != f.tx.xid {
		f.batch.XIDs = append(f.batch.XIDs, f.tx.xid)
	}
	f.batch.Committed = f.tx.time
	f.batch.Add(c)
}
