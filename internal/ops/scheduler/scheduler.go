// Package scheduler forms groups of moves, admits them and gives them drivers, for commands, rebalances and serve alike.
// policy.go has the decisions, which ask no server.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/driver"
	"github.com/bucketshift/bucketshift/internal/ops/poll"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Scheduler admits groups and gives them drivers. It is safe for concurrent use.
type Scheduler struct {
	Cluster *cluster.Cluster
	Catalog *catalog.Catalog
	Drivers *driver.Drivers
	Log     zerolog.Logger
	// Observe, if set, sees the live groups of the moves that a command waits for, several times a second.
	Observe func([]catalog.Group)
	// Timeout is how long a wait may go without progress.
	Timeout time.Duration
}

// Dispatcher has the drivers that one command, or serve, has started. Its users differ only in which groups they bring.
type Dispatcher struct {
	scheduler *Scheduler
	ended     func(ctx context.Context, g catalog.Group, err error)
	silent    *retry.Each[string] // sources; only for Admit

	drivers sync.WaitGroup
	mu      sync.Mutex
	driving map[int64]bool
	failing *retry.Each[int64]
}

// NewDispatcher returns a Dispatcher with no drivers. ended is told how each driver has ended, unless it never had the lease.
func (s *Scheduler) NewDispatcher(ended func(context.Context, catalog.Group, error)) *Dispatcher {
	return &Dispatcher{
		scheduler: s, ended: ended, silent: retry.ForEach[string](time.Second, 10*time.Second),
		driving: map[int64]bool{}, failing: retry.ForEach[int64](200*time.Millisecond, 4*time.Second),
	}
}

// Admit lets queued groups begin, oldest first, and marks them as admitted. It decides by live, which has every live group,
// and once more under the catalog's lock. One goroutine at a time may call it.
func (d *Dispatcher) Admit(ctx context.Context, groups, live []catalog.Group) (admitted bool, err error) {
	perShard, free := d.scheduler.Cluster.Config.MaxMovesPerShard, map[string]int{}
	underWay := seq.Filter(live, catalog.Group.UnderWay)
	var silence error
	for i, g := range groups {
		if !g.Queued() || !fits(g, underWay, perShard, math.MaxInt) {
			continue
		}
		// The slots are counted after the groups were read, so a slot that is made in between counts twice and is never missed.
		if _, asked := free[g.Source]; !asked {
			free[g.Source], err = d.freeSlots(ctx, g.Source)
			silence = cmp.Or(silence, err)
		}
		fitsBeside := func(underWay []catalog.Group) bool { return fits(g, underWay, perShard, free[g.Source]) }
		if !fitsBeside(underWay) {
			continue
		}
		if groups[i].Admitted, err = d.scheduler.Catalog.Admit(ctx, g, fitsBeside, d.scheduler.companions); err != nil {
			return admitted, err
		}
		if groups[i].Admitted {
			admitted, underWay = true, append(underWay, g)
			if g.Gathers {
				break // others may have been joined with it, so the list is out of date
			}
		}
	}
	return admitted, silence
}

// freeSlots is how many more moves a source can stream. It is 0 if the source does not answer.
func (d *Dispatcher) freeSlots(ctx context.Context, name string) (int, error) {
	if err := d.silent.Resting(name); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, catalog.QueryTimeout)
	defer cancel()
	var slots, senders int
	source, err := d.scheduler.Cluster.Shard(ctx, name)
	if err == nil {
		slots, senders, err = preflight.FreeSlots(ctx, source.DB)
	}
	if err != nil {
		cause := refusal.From(pg.Unreachable(name, err))
		err = refusal.New(refusal.Failed, "moves from %s stay queued: %s", name, cause.Problem).Then("%s", cause.Remedy)
	}
	d.silent.Record(name, err)
	return min(slots, senders), err
}

// Drive starts a driver for each of the groups that needs one. A driver leaves once every move meets until, which may be nil.
func (d *Dispatcher) Drive(ctx context.Context, groups []catalog.Group, until func(catalog.Move) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range groups {
		if needsDriver(g) && !d.driving[g.ID] && d.failing.Resting(g.ID) == nil {
			d.driving[g.ID] = true
			d.drivers.Go(func() { d.drive(ctx, g, until) })
		}
	}
}

func (d *Dispatcher) drive(ctx context.Context, g catalog.Group, until func(catalog.Move) bool) {
	err := d.scheduler.Drivers.Drive(ctx, g.ID, until)
	d.mu.Lock()
	delete(d.driving, g.ID)
	d.failing.Record(g.ID, err)
	d.mu.Unlock()
	if errors.Is(err, catalog.ErrLeased) {
		return
	}
	if log := driver.LogOf(d.scheduler.Log, g); err != nil && ctx.Err() == nil {
		log.Warn().Msg("this process has stopped running the move: " + refusal.From(err).Problem)
	}
	d.ended(ctx, g, err)
}

func (d *Dispatcher) drives(id int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.driving[id]
}

// Wait returns when the drivers have stopped.
func (d *Dispatcher) Wait() { d.drivers.Wait() }

// A command ends once the catalog has rejected a statement of this many drivers. One rejection may be a race with another process.
const maxRejections = 3

// Run lends a command a dispatcher, and repeats round until that is over. It retries through an outage for as long as
// Timeout, and also ends if a driver gives up on an outage. The drivers have stopped when it returns.
func (s *Scheduler) Run(ctx context.Context, interval time.Duration, round func(context.Context, *Dispatcher) (over bool, err error)) error {
	ctx, stop := context.WithCancelCause(ctx)
	loop := poll.Loop{Log: s.Log, Doing: "trying again", Interval: interval, Alarm: make(poll.Alarm, 1)}
	var rejections atomic.Int32
	d := s.NewDispatcher(func(_ context.Context, _ catalog.Group, err error) {
		if err == nil {
			rejections.Store(0)
		}
		if errors.Is(err, retry.ErrGaveUp) || errors.Is(err, catalog.ErrRejected) && rejections.Add(1) >= maxRejections {
			stop(err)
		}
		loop.Alarm.Ring()
	})
	defer d.Wait()
	defer stop(nil)
	outage := Stall{Limit: s.Timeout}
	return loop.Run(ctx, func(ctx context.Context) (bool, error) {
		over, err := round(ctx, d)
		return over || outage.Lasts(err != nil) || err != nil && !pg.Transient(err) && !refusal.Is(err), err
	})
}
