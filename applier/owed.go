package applier

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

func rawKeys(keys []change.Key) [][]byte {
	raw := make([][]byte, len(keys))
	for i, key := range keys {
		raw[i] = []byte(key)
	}
	return raw
}

// debt is what is known of owed keys.
type debt struct {
	deep    bool       // the rows that follow them are owed too
	suspect *time.Time // they come of tombstones that skipped the guard
}

func (w writer) owe(ctx context.Context, t *schema.Table, keys []change.Key, d debt) error {
	if len(keys) == 0 {
		return nil
	}
	if w.owing != nil {
		w.owing[t] = true
	}
	_, err := w.tx.Exec(ctx, `
		INSERT INTO bucketshift.owed AS o (move_id, relation, id, key, deep, suspect)
		SELECT DISTINCT $1::bigint, $2::text, substr(sha256(k), 1, 16), k, $4::boolean, $5::timestamptz FROM unnest($3::bytea[]) k
		ON CONFLICT (move_id, relation, id) DO UPDATE SET deep = o.deep OR excluded.deep, tries = 0,
		  suspect = CASE WHEN excluded.suspect IS NOT NULL THEN o.suspect END
		WHERE o.tries > 0 OR excluded.deep AND NOT o.deep OR o.suspect IS NOT NULL AND excluded.suspect IS NULL`,
		w.Move, t.Name.SQL(), rawKeys(keys), d.deep, d.suspect)
	return err
}

// Owe records keys whose rows Settle must copy again.
func (a *Applier) Owe(ctx context.Context, t *schema.Table, keys []change.Key) error {
	return a.write(ctx, func(w writer) error {
		if err := w.checkFree(ctx, t, keys); err != nil {
			return err
		}
		return w.owe(ctx, t, keys, debt{})
	})
}

// checkFree refuses keys that belong to another bucket on the target.
func (w writer) checkFree(ctx context.Context, t *schema.Table, keys []change.Key) error {
	sql := fmt.Sprintf("SELECT %s FROM %s t WHERE %s AND NOT %s", schema.Select("t", t.Key), t.From(), schema.Among(t.Key), w.Scope.Filter(t, "t"))
	held, err := change.CollectKeys(ctx, w.tx, sql, change.KeyArgs(keys, len(t.Key)))
	if err != nil || len(held) == 0 {
		return err
	}
	return refusal.New(refusal.Refused, "key %s of %s belongs to another bucket on the target", held[0].Show(t), t).
		Then("give one of the two rows another key, or clean up the old copy that holds it; " +
			"bucketshift init --interleave-sequences keeps shards from issuing the same ids")
}

// Settlement is the outcome of Settle.
type Settlement struct {
	Rows, Bytes int64
	Left        int   // keys that clash with another row, and stay owed
	Clash       error // names one of those
	// Unguarded is a parked tombstone that skipped the guard, and has hit a copied row.
	Unguarded *change.Unguarded
}

// Settle deletes the rows of owed keys and reads them again from the source, in one pass.
// Drain the stream between passes. between, if given, is called after each page.
func (a *Applier) Settle(ctx context.Context, between func(bytes int64) error) (Settlement, error) {
	var total Settlement
	for _, t := range a.Layout.Moving { // parents first, since they make followers owed
		owes, err := a.startPass(ctx, t)
		for after := []byte{}; owes && err == nil && after != nil; {
			p := page{table: t, Settlement: &total}
			bytes := total.Bytes
			err = a.write(ctx, func(w writer) error {
				p.writer = w
				after, err = p.settle(ctx, after)
				return err
			})
			if err == nil && between != nil {
				err = between(total.Bytes - bytes)
			}
		}
		if err != nil {
			a.owingUnknown.Store(true)
			return total, fmt.Errorf("copying rows of %s again: %w", t, err)
		}
	}
	return total, nil
}

// startPass reports whether t may have owed keys, and takes them as settled until more are owed.
// So a pause asks the target nothing when nothing is owed.
func (a *Applier) startPass(ctx context.Context, t *schema.Table) (bool, error) {
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer a.turn.Release(1)
	if a.owingUnknown.Swap(false) || a.owing == nil {
		rows, _ := a.Target.Query(ctx, `SELECT DISTINCT relation FROM bucketshift.owed WHERE move_id = $1`, a.Move)
		names, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return false, err
		}
		a.owing = map[*schema.Table]bool{}
		for _, name := range names {
			a.owing[a.Layout.Table(name)] = true
		}
	}
	owes := a.owing[t]
	delete(a.owing, t)
	return owes, nil
}
