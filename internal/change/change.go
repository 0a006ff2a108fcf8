// Package change holds the plain values that the stages hand to each other.
package change

import (
	"cmp"
	"time"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Position is a point in the stream, and so the version of a change. Everything committed before LSN
// lies behind it, and the first Ordinal row changes of the transaction that commits at LSN.
type Position struct {
	LSN     pg.LSN
	Ordinal int64
}

// Compare orders positions.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.LSN, q.LSN), cmp.Compare(p.Ordinal, q.Ordinal))
}

// Kind says what is known of a value.
type Kind uint8

// The kinds.
const (
	Unchanged Kind = iota // a large value that an UPDATE left alone, and did not send
	Null
	Text
)

// Value is one column of a row, as the server prints it.
type Value struct {
	Text string
	Kind Kind
}

// Op is what must happen to a key.
type Op uint8

// The operations.
const (
	Insert Op = iota // a new life of the key
	Update
	Delete // a tombstone: the key is not in the bucket, whether or not it ever was
	Reread // the stream does not tell enough, so the source decides
)

// Change is the newest state of one key.
type Change struct {
	Table *schema.Table
	Key   Key
	Op    Op
	// Replaces is set on an Insert that is more than a new row: an earlier life of the
	// key may be on the target, or the row existed before and may have followers.
	Replaces bool
	// Suspect is set if the transaction skipped the guard and the stream does not
	// show the bucket. It is an unguarded write if the row proves to be the bucket's.
	Suspect bool
	Row     []Value // in the order of Table.Stored; nil in a tombstone
}

// Unguarded is a write to the bucket whose transaction did not pass the guard.
type Unguarded struct {
	Table string
	At    time.Time
}
