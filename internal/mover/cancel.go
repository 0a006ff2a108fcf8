package mover

import (
	"context"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/oldcopy"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// cancel abandons a move. The claim is raised on the source and the guard there is not MOVED, so no cutover can happen any more.
func (a *attempt) cancel(ctx context.Context) error {
	a.meter.restart(nil)
	// The slot goes first: it is what endangers the source, and nothing below may hold that up.
	if err := a.dropSlot(ctx); err != nil {
		return err
	}
	if !a.guard.Owns() || a.guard.Move != a.claim.Move {
		return a.lease.End("cancelled") // it never began, so the target has not heard of it
	}
	if err := a.patiently(ctx, func() error { return a.claim.Release(ctx, a.source.byKey, a.Config.MaxPause) }); err != nil {
		return err
	}
	hook.At(hook.SourceReleased)
	released, err := fence.Read(ctx, a.source.byKey, a.claim.Bucket)
	if err != nil {
		return err
	}
	if err := a.lease.SetRoute(cluster.RouteOf(released)); err != nil {
		return err
	}
	if err := a.openTarget(ctx); err != nil {
		return err
	}
	if err := a.claim.Abandon(ctx, a.target.byKey); err != nil {
		return err
	}
	hook.At(hook.TargetClosed)
	if err := a.emptyTarget(ctx); err != nil {
		return err
	}
	if err := applier.Forget(ctx, a.target.byKey, a.claim.Move); err != nil {
		return err
	}
	return a.lease.End("cancelled")
}

// emptyTarget deletes what the move has copied. Rows that began as an old copy are left to cleanup.
func (a *attempt) emptyTarget(ctx context.Context) error {
	guard, err := fence.Read(ctx, a.target.byKey, a.claim.Bucket)
	if err != nil || !guard.Is(fence.Moved, a.claim.Move) {
		return err
	}
	if kept, err := oldcopy.Read(ctx, a.target.byKey, a.claim.Bucket); err != nil || kept != nil {
		return err
	}
	layout, err := schema.Discover(ctx, a.target.bulk, a.Config.Tables)
	if err != nil {
		return err
	}
	copied := oldcopy.Copy{DB: a.target.bulk, Scope: a.scope, Layout: layout, Gate: a.gate}
	return copied.Delete(ctx, guard, nil, a.Config.ChunkRows, func(int64, int64) {})
}
