package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// As large as the decoder's batches.
const maxBatchBytes = 4 << 20

// changeLog feeds bucketshift's applier from the trigger design's table.
type changeLog struct {
	from, to *side
	table    *schema.Table
	applier  *applier.Applier
	position change.Position
	// Every transaction before watermark has been applied, and every one that copied sees.
	watermark, copied string
}

// newApplier begins a move on the target, whose batches go straight to the table.
func (s *site) newApplier(ctx context.Context, start pg.LSN) (*applier.Applier, error) {
	a := applier.New(applier.Config{
		Move: s.newMove(), Source: s.source().byKey, Target: s.target().byKey, Begin: pgx.TxOptions{BeginQuery: "BEGIN;"}, Scope: scope, Layout: s.layout,
	})
	if err := a.Restart(ctx, start, ""); err != nil {
		return nil, err
	}
	return a, a.EndParking(ctx)
}

// startCapture adds triggers that exist only during the move, and that fire only for the bucket.
// Their lock waits for the writers in flight, so no later commit is missed.
func (s *site) startCapture(ctx context.Context) (*changeLog, error) {
	l := &changeLog{from: s.source(), to: s.target(), table: s.layout.Moving[0]}
	var err error
	if l.applier, err = s.newApplier(ctx, 0); err != nil {
		return nil, err
	}
	err = statement(l.from.db, `
		CREATE TRIGGER written AFTER INSERT OR UPDATE ON items FOR EACH ROW WHEN (NEW.tenant_id = 1) EXECUTE FUNCTION triggers.capture();
		CREATE TRIGGER deleted AFTER DELETE ON items FOR EACH ROW WHEN (OLD.tenant_id = 1) EXECUTE FUNCTION triggers.capture()`)(ctx)
	if err != nil {
		return nil, err
	}
	return l, l.snapshot(ctx, l.from.bulk)
}

// stop empties the log only now, so the design never pays for pruning it.
func (l *changeLog) stop(ctx context.Context) error {
	return statement(l.from.db, `DROP TRIGGER written ON items; DROP TRIGGER deleted ON items; TRUNCATE triggers.change_log`)(ctx)
}

func (l *changeLog) snapshot(ctx context.Context, q pg.Querier) error {
	return q.QueryRow(ctx, `SELECT pg_snapshot_xmin(s)::text, s::text FROM pg_current_snapshot() s`).Scan(&l.watermark, &l.copied)
}

func (l *changeLog) copy(ctx context.Context) error {
	return pgx.BeginTxFunc(ctx, l.from.bulk, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if err := l.snapshot(ctx, tx); err != nil {
			return err
		}
		return pipe(ctx, tx.Conn(), l.to)
	})
}

// drain applies all that has committed by now. It must wait for every older transaction on the server.
func (l *changeLog) drain(ctx context.Context) error {
	var next string
	if err := l.from.byKey.QueryRow(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text`).Scan(&next); err != nil {
		return err
	}
	if err := await(ctx, l.from.byKey, pollInterval/200, `SELECT pg_snapshot_xmin(pg_current_snapshot()) >= $1::text::xid8`, next); err != nil {
		return err
	}
	return l.poll(ctx)
}

// poll applies the transactions in [watermark, xmin), all of which have ended.
func (l *changeLog) poll(ctx context.Context) error {
	var xmin string
	if err := l.from.byKey.QueryRow(ctx, `SELECT pg_snapshot_xmin(pg_current_snapshot())::text`).Scan(&xmin); err != nil {
		return err
	}
	// One batch is read while the last is applied, as in the decoder.
	batches := make(chan *change.Batch)
	reader := background(ctx, func(ctx context.Context) error {
		defer close(batches)
		return l.read(ctx, xmin, func(batch *change.Batch) error {
			select {
			case batches <- batch:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
	})
	defer reader.abandon()
	for batch := range batches {
		batch.From, batch.To = l.position, change.Position{LSN: l.position.LSN + 1}
		if _, err := l.applier.Apply(ctx, batch); err != nil {
			return err
		}
		l.position = batch.To
	}
	if err := reader.wait(ctx); err != nil {
		return err
	}
	l.watermark = xmin
	// Txids are not in commit order, so an older image can come in a later poll. The applier then owes its key.
	_, err := l.applier.Settle(ctx, nil)
	return err
}

func (l *changeLog) read(ctx context.Context, xmin string, each func(*change.Batch) error) error {
	t := l.table
	query := fmt.Sprintf(`
		SELECT op, %s FROM triggers.change_log
		 WHERE txid >= $1::text::xid8 AND txid < $2::text::xid8 AND NOT pg_visible_in_snapshot(txid, (SELECT $3::text::pg_snapshot)) ORDER BY n`,
		pg.List(slices.Concat(t.Key, t.Stored), ", ", func(_ int, c *schema.Column) string { return "image ->> " + pg.Literal(c.Name) }))
	ops := map[byte]change.Op{'I': change.Insert, 'U': change.Update, 'D': change.Delete}
	batch := &change.Batch{}
	err := change.Scan(ctx, l.from.byKey, query, []any{l.watermark, xmin, l.copied}, func(values [][]byte) error {
		c := change.Change{Table: t, Key: change.RawKey(values[1 : 1+len(t.Key)]), Op: ops[values[0][0]]}
		if c.Op != change.Delete {
			c.Row = make([]change.Value, len(t.Stored))
			for i, value := range values[1+len(t.Key):] {
				c.Row[i] = change.Value{Kind: change.Text, Text: string(value)} // no column may be NULL
			}
		}
		if batch.Add(c); batch.Bytes < maxBatchBytes {
			return nil
		}
		full := batch
		batch = &change.Batch{}
		return each(full)
	})
	if err != nil || batch.Empty() {
		return err
	}
	return each(batch)
}
