package mover

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/copier"
	"github.com/bucketshift/bucketshift/internal/enforce"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// prepare does what is still undone of the move's set-up, and starts the stream.
func (a *attempt) prepare(ctx context.Context) (catalog.Phase, error) {
	if err := a.openTarget(ctx); err != nil {
		return "", err
	}
	layout, theirs, err := a.pairedLayouts(ctx, a.source.bulk, a.target.bulk, a.began)
	if err != nil {
		return "", err
	}
	a.assemble(layout)
	checkpoint, obstacle, err := a.resumable(ctx)
	if err != nil {
		return "", err
	}
	if obstacle != nil {
		if checkpoint, err = a.startAfresh(ctx, theirs, checkpoint, obstacle); err != nil {
			return "", err
		}
	} else if err := a.setGuards(ctx); err != nil {
		return "", err
	}
	a.definitions.Store(&definitions{source: checkpoint.Definitions, layout: layout, theirs: theirs})
	if err := a.startPump(ctx, checkpoint); err != nil {
		return "", err
	}
	if checkpoint.Parking {
		return catalog.Copying, nil
	}
	_, err = a.loadChunks(ctx)
	return catalog.CatchingUp, err
}

// pairedLayouts discovers both sides' tables, and refuses any that cannot move exactly.
func (m *Mover) pairedLayouts(ctx context.Context, source, target *pgxpool.Pool, move catalog.Move) (ours, theirs *schema.Layout, err error) {
	var group errgroup.Group
	group.Go(func() (err error) { ours, err = schema.Discover(ctx, source, m.Config.Tables); return err })
	group.Go(func() (err error) { theirs, err = schema.Discover(ctx, target, m.Config.Tables); return err })
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	if ours.Pair(theirs, move.Source, move.Target); len(ours.Problems) > 0 {
		return nil, nil, ours.Problems[0]
	}
	return ours, theirs, nil
}

func (a *attempt) assemble(layout *schema.Layout) {
	a.layout = layout
	a.verifier = verify.New(verify.Config{
		Bulk: verify.Sides{Source: a.source.bulk, Target: a.target.bulk}, ByKey: verify.Sides{Source: a.source.byKey, Target: a.target.byKey},
		Scope: a.scope, Layout: layout,
	})
	a.applier = applier.New(applier.Config{
		Move: a.claim.Move, Source: a.source.byKey, Target: a.target.byKey, Begin: a.claim.Importing(), Scope: a.scope, Layout: layout,
		Touched: a.verifier.Touched,
	})
	a.verifier.Fetch = a.applier.Fetch
	a.copier = &copier.Copier{
		Move: a.claim.Move, Source: a.source.bulk, Target: a.target.bulk, Begin: a.claim.Importing(), Scope: a.scope, Layout: layout,
		Gate: a.gate, Mend: a.mend, Copied: a.count,
	}
	a.meter.restart(a.verifier)
}

// resumable returns the checkpoint, and the reason why the stream cannot go on from it, if there is one.
func (a *attempt) resumable(ctx context.Context) (checkpoint *applier.Checkpoint, obstacle, err error) {
	if checkpoint, err = applier.ReadCheckpoint(ctx, a.target.byKey, a.claim.Move); err != nil || checkpoint == nil {
		return nil, errAfresh, err
	}
	slot, err := a.slot.State(ctx, a.source.bulk)
	if err != nil {
		return nil, nil, err
	}
	published, err := a.slot.Published(ctx, a.source.bulk)
	switch {
	case err != nil:
		return nil, nil, err
	case a.afresh != nil:
		return checkpoint, a.afresh, nil
	case !slot.Reaches(checkpoint.Position.LSN):
		return checkpoint, errGap, nil
	case checkpoint.Definitions != joinPrints(a.layout.Definitions, published):
		return checkpoint, errRedefined, nil
	}
	return checkpoint, nil, nil
}

var errGap = fmt.Errorf("%w: the slot was dropped, invalidated or made again", errAfresh)

func (a *attempt) startAfresh(ctx context.Context, theirs *schema.Layout, old *applier.Checkpoint, why error) (*applier.Checkpoint, error) {
	if old != nil {
		if !errors.Is(why, errAfresh) {
			why = fmt.Errorf("%w: %w", errAfresh, why)
		}
		if err := errors.Join(a.lease.Note(why.Error()), a.lease.SetPhase(catalog.Queued, a.progress())); err != nil {
			return nil, err
		}
	}
	if err := a.check(ctx); err != nil {
		return nil, err
	}
	if err := a.coverNewTables(ctx, theirs); err != nil {
		return nil, err
	}
	if err := a.setGuards(ctx); err != nil {
		return nil, err
	}
	err := a.asClaimant(ctx, func(conn *pgx.Conn) error {
		if err := a.slot.Drop(ctx, conn); err != nil {
			return err
		}
		if err := a.slot.Publish(ctx, conn, a.scope, a.layout.Moving); err != nil {
			return fmt.Errorf("creating the publication: %w", err)
		}
		hook.At(hook.Published)
		published, err := a.slot.Published(ctx, conn)
		if err != nil {
			return err
		}
		start, err := a.slot.Create(ctx, conn)
		if err != nil {
			return fmt.Errorf("creating the slot: %w", err)
		}
		hook.At(hook.SlotCreated)
		return a.applier.Restart(ctx, start, joinPrints(a.layout.Definitions, published))
	})
	if err != nil {
		return nil, err
	}
	a.afresh = nil
	return applier.ReadCheckpoint(ctx, a.target.byKey, a.claim.Move)
}

func (a *attempt) check(ctx context.Context) error {
	if _, fresh := a.checked.LoadAndDelete(a.claim.Move); fresh {
		return nil
	}
	report, err := preflight.Move(ctx, a.Cluster, preflight.Request{
		Bucket: a.claim.Bucket, Source: a.began.Source, Target: a.began.Target, Force: a.began.Options.Force,
		Started: a.guard.Is(fence.Migrating, a.claim.Move),
	})
	if err != nil {
		return err
	}
	return report.Err()
}

// coverNewTables keeps the promise of enforce on: the bucket must not arrive on a shard or in a table without it.
func (a *attempt) coverNewTables(ctx context.Context, theirs *schema.Layout) error {
	on, _, err := enforce.State(ctx, a.source.bulk, a.layout)
	if err != nil || !on {
		return err
	}
	if err := enforce.On(ctx, a.source.bulk, a.layout); err != nil {
		return err
	}
	return enforce.On(ctx, a.target.bulk, theirs)
}

// setGuards marks the source, then the target, and learns the token.
func (a *attempt) setGuards(ctx context.Context) (err error) {
	bucket := a.claim.Bucket
	if a.guard.State == fence.Absent {
		if _, _, err := a.Adopt(ctx, bucket); err != nil {
			return err
		}
	}
	if !a.guard.Is(fence.Migrating, a.claim.Move) {
		if err := a.patiently(ctx, func() error { return a.claim.Migrate(ctx, a.source.byKey, a.Config.MaxPause) }); err != nil {
			return err
		}
		if a.guard, err = fence.Read(ctx, a.source.byKey, bucket); err != nil {
			return err
		}
	}
	if !a.guard.Is(fence.Migrating, a.claim.Move) {
		return a.unexpectedGuard(a.source.Name, a.guard)
	}
	hook.At(hook.Migrating)
	if err := a.claim.Import(ctx, a.target.byKey, a.guard); err != nil {
		return err
	}
	theirs, err := fence.Read(ctx, a.target.byKey, bucket)
	if err != nil {
		return err
	}
	if !theirs.Is(fence.Importing, a.claim.Move) {
		return a.unexpectedGuard(a.target.Name, theirs)
	}
	a.token = theirs.Token
	hook.At(hook.Importing)
	return a.lease.SetRoute(cluster.RouteOf(a.guard))
}

func (a *attempt) unexpectedGuard(shard string, g fence.Guard) error {
	return refusal.New(refusal.Refused, "the guard of bucket %s on %s is %s for move %d, which move %d cannot work from",
		refusal.Arg(g.Bucket), shard, g.State, g.Move, a.claim.Move).Then("bucketshift status %s shows the owner", refusal.Arg(g.Bucket))
}

func (a *attempt) patiently(ctx context.Context, try func() error) error {
	defer a.meter.wait(waitFence, "")
	return fence.Patiently(ctx, a.source.bulk, a.claim.Bucket, a.Config.MaxPause, func(reason string) { a.meter.wait(waitFence, reason) }, try)
}

// awaitEarlierCommits waits for commits that lie before the slot's start and are not yet visible. Neither the copy nor the stream would have them.
func (a *attempt) awaitEarlierCommits(ctx context.Context) error {
	defer a.meter.wait(waitStep, "")
	return pg.AwaitRunning(ctx, a.source.bulk, func(pids string) {
		a.meter.wait(waitStep, "transactions on "+a.source.Name+" that are older than the slot: "+pids)
	})
}
