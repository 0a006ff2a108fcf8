package mover

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/fence"
)

// crew is the connections that one try at a cutover keeps to itself. A pool might hand the pause
// one that has not rehearsed, or open a new one, and either takes longer than all the rest of the pause.
type crew struct {
	fence, source, target *pgxpool.Conn
}

func (a *attempt) gatherCrew(ctx context.Context) (*crew, error) {
	c := &crew{}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { c.source, err = a.source.byKey.Acquire(ctx); return err })
	group.Go(func() (err error) {
		if c.target, err = a.target.byKey.Acquire(ctx); err == nil {
			err = fence.RehearseTakeOver(ctx, c.target, a.claim.Bucket)
		}
		return err
	})
	group.Go(func() (err error) {
		if c.fence, err = a.source.bulk.Acquire(ctx); err == nil {
			_, err = fence.Read(ctx, c.fence, a.claim.Bucket) // fills its caches
		}
		return err
	})
	if err := group.Wait(); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

func (c *crew) release() {
	for _, conn := range []*pgxpool.Conn{c.fence, c.source, c.target} {
		if conn != nil {
			conn.Release()
		}
	}
}

// rehearse does all that a pause does, without the fence, until it gets no quicker.
// That leaves little to drain, and every connection open and every statement prepared.
func (a *attempt) rehearse(ctx context.Context, c *crew) (took time.Duration, err error) {
	// The pause then has this to do only if the fence finds otherwise.
	if err := a.claim.CarryFrozen(ctx, a.target.byKey, a.guard.Frozen); err != nil {
		return 0, err
	}
	for round := range maxRounds {
		began, last := time.Now(), took
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return a.carryOver(ctx, c) })
		group.Go(func() error { _, err := a.round(ctx); return err })
		if err := group.Wait(); err != nil {
			return 0, err
		}
		if took = time.Since(began); round > 0 && (took > last*2/3 || took < 10*time.Millisecond) {
			break
		}
	}
	return took, nil
}

// carryOver sees to all that the stream does not bring.
func (a *attempt) carryOver(ctx context.Context, c *crew) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.checkSourceDefinitions(ctx, c.source) })
	group.Go(func() error { return a.checkTargetDefinitions(ctx, c.target) })
	group.Go(func() error { return a.applier.AdvanceSequences(ctx) })
	return group.Wait()
}
