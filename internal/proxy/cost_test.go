package proxy

import (
	"runtime"
	"testing"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
)

func TestASavepointCostsTheSameAtAnyDepth(t *testing.T) {
	apply := func(tx *transaction, kind sqltext.Kind, name string) {
		tx.apply(&portal{statement: &sqltext.Statement{Kind: kind, Name: name}})
	}
	const depth, pairs = 5000, 100
	var tx transaction
	for range depth {
		apply(&tx, sqltext.Savepoint, "outer")
	}
	planned := tx
	apply(&planned, sqltext.Release, "outer")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range pairs {
		apply(&planned, sqltext.Savepoint, "inner")
		apply(&planned, sqltext.RollbackTo, "inner")
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / pairs; each > 10*depth {
		t.Errorf("a savepoint at depth %d allocates %d bytes", depth, each)
	}
	if got := planned.savepoint.depth(); got != depth-1+pairs {
		t.Errorf("the plan has %d savepoints", got)
	}
	if tx.savepoint.depth() != depth || tx.savepoint.find("inner") != nil {
		t.Error("the plan has changed the session's own transaction")
	}
}
