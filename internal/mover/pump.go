package mover

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// pump carries batches from the stream to the target.
type pump struct {
	stream *decoder.Stream
	// stop ends the pump and the stream without failing the attempt.
	stop func()
	// busy is held from a batch's marking to its commit. Whoever takes it stops the pump between batches.
	busy *semaphore.Weighted

	mu        sync.Mutex
	applied   change.Position
	advanced  chan struct{}     // closed and replaced when applied changes
	unguarded *change.Unguarded // before the cutover
	stray     *change.Unguarded // after it
}

func (p *pump) state() (change.Position, *change.Unguarded, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.applied, p.unguarded, p.advanced
}

func (p *pump) advance(to change.Position, unguarded *change.Unguarded) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.applied = to; unguarded != nil {
		p.unguarded = unguarded
	}
	close(p.advanced)
	p.advanced = make(chan struct{})
}

func (p *pump) strayWrite() *change.Unguarded {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stray
}

func (a *attempt) startPump(ctx context.Context, checkpoint *applier.Checkpoint) error {
	stream, err := decoder.Start(ctx, decoder.Config{
		Server: a.source.Server, Name: a.claim.Name(), Slot: a.slot, Scope: a.scope, Tables: a.layout.Moving, From: checkpoint.Position,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	a.pump = &pump{
		stream: stream, stop: func() { cancel(); stream.Close() }, busy: semaphore.NewWeighted(1),
		applied: checkpoint.Position, advanced: make(chan struct{}), unguarded: checkpoint.Unguarded,
	}
	// Only now that the slot is held can nobody make it again behind this check.
	if slot, err := a.slot.State(ctx, a.source.bulk); err != nil {
		return err
	} else if !slot.Reaches(checkpoint.Position.LSN) {
		return errGap
	}
	stream.Ack(checkpoint.Position)
	a.streamed = true
	a.meter.update(func(p *catalog.Progress) { p.UnguardedWrites, p.ChangesProduced = checkpoint.Skips, p.ChangesApplied })
	a.background(ctx, a.runPump)
	a.background(ctx, a.watchStream)
	return nil
}

func (a *attempt) runPump(ctx context.Context) error {
	for {
		batch, err := a.pump.stream.Next(ctx)
		if err != nil {
			return err
		}
		// Everything after this may read the source and trust it to be no older than the stream.
		err = pg.AwaitVisible(ctx, a.source.byKey, batch.XIDs, func() {
			a.meter.wait(waitVisible, "commits to become visible on "+a.source.Name+"; a synchronous standby may have stalled")
		})
		if a.meter.wait(waitVisible, ""); err != nil {
			return err
		}
		if err := a.halted(ctx, func() error { return a.deliver(ctx, batch) }); err != nil {
			return err
		}
	}
}

// halted runs work while no batch is on its way.
func (a *attempt) halted(ctx context.Context, work func() error) error {
	if err := a.pump.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.pump.busy.Release(1)
	return work()
}

func (a *attempt) deliver(ctx context.Context, batch *change.Batch) error {
	if a.cutOver.Load() {
		stray, err := a.findStray(ctx, batch)
		if err != nil {
			return err
		}
		a.pump.mu.Lock()
		a.pump.stray = cmp.Or(a.pump.stray, stray)
		a.pump.mu.Unlock()
		a.pump.advance(batch.To, nil)
		return nil
	}
	if batch.Truncated != nil {
		return fmt.Errorf("%w: %s was truncated", errAfresh, batch.Truncated)
	}
	a.meter.update(func(p *catalog.Progress) { p.ChangesProduced += batch.Seen })
	a.verifier.Mark(batch)
	unguarded, err := a.applier.Apply(ctx, batch)
	if err != nil {
		return err
	}
	if !batch.Empty() {
		hook.At(hook.Applied)
	}
	a.meter.update(func(p *catalog.Progress) {
		if p.ChangesApplied += batch.Seen; unguarded != nil {
			p.UnguardedWrites++
		}
	})
	a.pump.advance(batch.To, unguarded)
	a.pump.stream.Ack(batch.To)
	return nil
}

// drain waits until the target has durably committed all that the source has committed by now.
func (a *attempt) drain(ctx context.Context) error {
	watermark, err := fence.Watermark(ctx, a.source.byKey, string(a.slot))
	if err != nil {
		return err
	}
	return a.drainTo(ctx, watermark)
}

func (a *attempt) drainTo(ctx context.Context, watermark pg.LSN) error {
	for {
		applied, _, advanced := a.pump.state()
		if applied.LSN >= watermark {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-advanced:
		}
	}
}
