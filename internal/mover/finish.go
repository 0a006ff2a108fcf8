package mover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/oldcopy"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// rollForward does all that follows the commit point. Any process may run it, any number of times.
func (a *attempt) rollForward(ctx context.Context, token string) error {
	a.cutOver.Store(true)
	a.setOwnerKnown(false)
	a.meter.restart(a.verifier)
	bucket, id := a.claim.Bucket, a.claim.Move
	if err := a.openTarget(ctx); err != nil {
		return err
	}
	if err := fence.TakeOver(ctx, a.target.byKey, bucket, token); err != nil {
		return fmt.Errorf("taking over on %s: %w", a.target.Name, err)
	}
	hook.At(hook.TakenOver)
	owner, err := fence.Read(ctx, a.target.byKey, bucket)
	if err != nil {
		return err
	}
	if err := a.lease.CutOver(cluster.RouteOf(owner), a.pauseMS, a.progress()); err != nil {
		return err
	}
	if _, err := a.refresh(); err != nil {
		return err
	}
	hook.At(hook.Routed)
	if err := a.seal(ctx); err != nil {
		return err
	}
	hook.At(hook.Sealed)
	if a.pump != nil {
		a.pump.stop()
	}
	if err := a.dropSlot(ctx); err != nil {
		return err
	}
	if err := applier.Forget(ctx, a.target.byKey, id); err != nil {
		return err
	}
	if err := oldcopy.Forget(ctx, a.target.byKey, bucket, id); err != nil {
		return err
	}
	return a.lease.Finish(a.Config.KeepSource)
}

// seal records what the old copy is. The digest shows any write after it, and the stream any between the cutover and the digest.
func (a *attempt) seal(ctx context.Context) error {
	record, err := oldcopy.Read(ctx, a.source.byKey, a.claim.Bucket)
	if err != nil || record != nil && record.Move == a.claim.Move {
		return err
	}
	record = &oldcopy.Record{Move: a.claim.Move}
	var known map[*schema.Table]verify.Digest
	if a.verifier != nil {
		known = a.verifier.Untouched()
	} else if record.Stray, err = a.resumeStream(ctx); err != nil {
		return err
	}
	old := oldcopy.Copy{DB: a.source.bulk, Scope: a.scope, Layout: a.layout, Gate: a.gate}
	if record.Digests, err = old.Digest(ctx, known, a.ranges); err != nil {
		return err
	}
	if a.pump != nil {
		if err := a.drain(ctx); err != nil {
			return err
		}
		if stray := a.pump.strayWrite(); stray != nil {
			record.Stray = fmt.Sprintf("a write to %s at %s skipped the guard, after the cutover", stray.Table, stray.At.UTC().Format(time.DateTime+" MST"))
			a.log.Warn().Msg(record.Stray + "; it is only in the old copy")
		}
	}
	return pgx.BeginTxFunc(ctx, a.source.byKey, a.claim.Holding(), func(tx pgx.Tx) error { return oldcopy.Write(ctx, tx, a.claim.Bucket, *record) })
}

// resumeStream is for a process that did not make the cutover. It says so if the stream since then cannot be read.
func (a *attempt) resumeStream(ctx context.Context) (unchecked string, err error) {
	if a.layout, err = schema.Discover(ctx, a.source.bulk, a.Config.Tables); err != nil {
		return "", err
	}
	checkpoint, obstacle, err := a.resumable(ctx)
	if err != nil {
		return "", err
	}
	if obstacle != nil || a.failures > 0 {
		return "the slot was lost or a table redefined right after the cutover, so a write that skipped the guard cannot be ruled out", nil
	}
	return "", a.startPump(ctx, checkpoint)
}

// findStray looks for a change of the bucket in a batch that came after the cutover.
func (a *attempt) findStray(ctx context.Context, batch *change.Batch) (*change.Unguarded, error) {
	if batch.Unguarded != nil {
		return batch.Unguarded, nil
	}
	if batch.Truncated != nil {
		return &change.Unguarded{Table: batch.Truncated.String(), At: time.Now()}, nil
	}
	keys := map[*schema.Table][]change.Key{}
	for _, c := range batch.Changes {
		keys[c.Table] = append(keys[c.Table], c.Key)
	}
	for t, all := range keys {
		for page := range slices.Chunk(all, change.KeysPerPage) {
			if hit, err := a.wereOurs(ctx, t, page); err != nil || hit {
				return &change.Unguarded{Table: t.String(), At: batch.Committed}, err
			}
		}
	}
	return nil, nil
}

// wereOurs tells whether any of the keys is the bucket's on the source, or came to the target with the move.
// A row that the target has made since may share its key with another bucket's on the source.
func (a *attempt) wereOurs(ctx context.Context, t *schema.Table, keys []change.Key) (bool, error) {
	sql := fmt.Sprintf("SELECT 1 FROM %s t WHERE %s AND %s", t.From(), schema.Among(t.Key), a.scope.Filter(t, "t"))
	args := change.KeyArgs(keys, len(t.Key))
	hits, err := change.CollectKeys(ctx, a.source.byKey, sql, args)
	if err == nil && len(hits) == 0 {
		sql += fmt.Sprintf(" AND age(t.xmin) > (SELECT age(g.xmin) FROM bucketshift.guard g WHERE g.bucket = %s)", pg.Literal(a.claim.Bucket))
		hits, err = change.CollectKeys(ctx, a.target.byKey, sql, args)
	}
	return len(hits) > 0, err
}
