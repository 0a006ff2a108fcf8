package schema

import (
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// The server has one table of locks for all its sessions. When that is full, the application's statements fail.
const (
	// MaxLocks is how many locks a statement on one table may take. A pipeline of bulk reads commits at about this many.
	MaxLocks = 200
	// LocksByKey is about how many a transaction may take that finds rows by key. It is higher, so that a pause needs only one transaction.
	LocksByKey = 800
)

// Locks counts what a statement on all of the table locks: each partition, and each of their indexes.
func (t *Table) Locks() (n int) {
	for _, part := range WithPartitions(t) {
		n += 1 + len(part.Orders)
	}
	return n
}

// LockTally adds up the locks of the tables that one transaction uses.
type LockTally struct {
	Count  int
	tables map[*Table]bool
}

// Add counts a table, once.
func (l *LockTally) Add(t *Table) {
	if l.tables[t] {
		return
	}
	if l.tables == nil {
		l.tables = map[*Table]bool{}
	}
	l.tables[t], l.Count = true, l.Count+t.Locks()
}

// Reads is a pipeline that reads many tables in one round trip. It commits whenever it holds MaxLocks.
type Reads struct {
	pipeline.Pipeline
	locks LockTally
}

// Lock comes before a statement that locks t.
func (r *Reads) Lock(t *Table) {
	if r.locks.Count >= MaxLocks {
		r.Commit()
		r.locks = LockTally{}
	}
	r.locks.Add(t)
}

// Of queues a statement that reads t.
func (r *Reads) Of(t *Table, sql string, args ...pipeline.Arg) *pipeline.Statement {
	r.Lock(t)
	return r.Once(sql, args...).About(t)
}
