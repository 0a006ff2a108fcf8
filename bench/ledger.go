package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// sums stand for a bucket's rows. Each write adds 1 to a row's version and the row's id to its balance. So they
// follow from the acknowledged writes alone, and show a write that is lost, repeated or on another row.
type sums struct{ Rows, Versions, Balances, Weighted, Payloads int64 }

// ledger is what the bucket must hold. It owes nothing to bucketshift's own verify.
type ledger struct {
	mu sync.Mutex
	sums
}

func (l *ledger) record(id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.Versions, l.Balances, l.Weighted = l.Versions+1, l.Balances+id, l.Weighted+id
}

func (l *ledger) read() sums {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sums
}

func sumsOf(ctx context.Context, q pg.Querier) (s sums, err error) {
	err = q.QueryRow(ctx, `
		SELECT count(*), coalesce(sum(row_version), 0), coalesce(sum(balance), 0), coalesce(sum(id * row_version), 0),
		       coalesce(sum(hashtextextended(payload, id) >> 32), 0) FROM items WHERE tenant_id = 1`).
		Scan(&s.Rows, &s.Versions, &s.Balances, &s.Weighted, &s.Payloads)
	return s, err
}

func (s *site) openLedger(ctx context.Context) (err error) {
	s.ledger.sums, err = sumsOf(ctx, s.source().db)
	return err
}

func (s *site) check(ctx context.Context, d *side) error {
	got, err := sumsOf(ctx, d.db)
	if want := s.ledger.read(); err == nil && got != want {
		return fmt.Errorf("wrong rows on %s: it has %+v, and the writers were told %+v", d.server.Name, got, want)
	}
	return err
}

func (s *site) checkOwner(ctx context.Context) error  { return s.check(ctx, s.source()) }
func (s *site) checkTarget(ctx context.Context) error { return s.check(ctx, s.target()) }
