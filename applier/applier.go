// Package applier writes batches of changes to a move's target. It is a part of the program, not an API.
//
// Its rules:
//
//   - Version. A batch commits with the checkpoint, and only if that is where the batch began,
//     so a replay changes nothing. An update that would lower the version column is not applied.
//   - Tombstone. A delete beats any older image of its key; a later insert starts a new life.
//   - Scope. Every statement is confined to the bucket, and no row is written without the parent it follows.
//   - Owed keys. Whatever cannot be written from its image is recorded, and later deleted and read
//     again from the source. Until the copy ends that is every key, since a chunk may yet bring an older row.
//
// A row that was read again can be ahead of the stream, and an older image may then replace it.
// The stream goes on to bring the newer one, so the target is right whenever the stream is drained.
package applier

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// ErrReplay means that a batch does not begin at the checkpoint. Nothing was changed.
var ErrReplay = errors.New("the batch does not begin at the target's checkpoint")

// Config says where to apply.
type Config struct {
	Move           int64
	Source, Target *pgxpool.Pool // with pg.Use.ByKey
	Begin          pgx.TxOptions // begins a transaction on the target, and fails unless this driver may write
	Scope          schema.Scope
	Layout         *schema.Layout
	// Touched learns of rows that were written beyond the keys of the stream, and of rows that were removed.
	Touched func(t *schema.Table, keys []change.Key, removed bool)
}

// Applier applies one move's changes. A source snapshot must see a batch before Apply gets it.
type Applier struct {
	Config
	// turn keeps a batch from landing between the read of an owed row and its write.
	turn  *semaphore.Weighted
	owing map[*schema.Table]bool // tables that may have owed keys; under turn
	// owingUnknown is set when a pass was cut short, and owing must be read from the target again.
	owingUnknown atomic.Bool
}

// New returns an applier.
func New(cfg Config) *Applier {
	a := &Applier{Config: cfg, turn: semaphore.NewWeighted(1)}
	if a.Touched == nil {
		a.Touched = func(*schema.Table, []change.Key, bool) {}
	}
	// A COMMIT can still be on its way when a cancelled call gives up its turn, so the server keeps the order too.
	a.Begin.BeginQuery += fmt.Sprintf("SELECT FROM bucketshift.checkpoint WHERE move_id = %d FOR UPDATE;", a.Move)
	return a
}

// writer is one transaction on the target.
type writer struct {
	*Applier
	tx pgx.Tx
}

func (a *Applier) write(ctx context.Context, work func(w writer) error) error {
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.turn.Release(1)
	return pgx.BeginTxFunc(ctx, a.Target, a.Begin, func(tx pgx.Tx) error { return work(writer{a, tx}) })
}

// Apply commits a batch. It returns a write in it that skipped the guard, if there is one.
func (a *Applier) Apply(ctx context.Context, batch *change.Batch) (*change.Unguarded, error) {
	byTable := map[*schema.Table][]*change.Change{}
	for i := range batch.Changes {
		c := &batch.Changes[i]
		byTable[c.Table] = append(byTable[c.Table], c)
	}
	// A clash on a secondary index can come of keeping one change for each key. The batch is then
	// written again with that table's keys owed: rare enough not to pay for savepoints every time.
	clashing := map[*schema.Table]bool{}
	for {
		var run *batchRun
		err := a.write(ctx, func(w writer) error {
			run = &batchRun{writer: w, batch: batch, unguarded: batch.Unguarded}
			return run.apply(ctx, byTable, clashing)
		})
		switch {
		case err == nil:
			return run.unguarded, nil
		case pg.Clash(err) && run != nil && run.table != nil && !clashing[run.table]:
			clashing[run.table] = true
		case run != nil && run.table != nil:
			return nil, fmt.Errorf("writing to %s: %w", run.table, err)
		default:
			return nil, err
		}
	}
}
