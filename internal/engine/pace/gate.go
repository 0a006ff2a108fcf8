// Package pace keeps bulk work gentle: it limits workers and bytes, and gives way when a server is strained.
package pace

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Limits may change at any time.
type Limits struct {
	Workers int
	Rate    int64 // bytes a second; 0 is no limit
	Paused  bool  // no piece begins, and a long one is broken off
	Ending  bool  // no piece begins
	Gentle  bool  // large pieces take turns
}

const (
	// Under strain one worker runs, and rests this many times as long as it worked.
	restFactor = 4
	maxRest    = 5 * time.Second
	// Work that waits asks again this often.
	pollInterval = 20 * time.Millisecond
	// A reason outlasts its wait, or it would flicker between two pieces of work.
	reasonLasts = time.Second
	// unknownCost is the guess before any piece of a kind has ended.
	unknownCost = -1
	// Workers hide the round trips of smaller pieces. Larger ones keep a core and a disk busy, which the application feels.
	largePiece = 2 << 20
)

// Gate admits pieces of work.
//
// A piece's bytes are known only when it ends. Charged then, a rate would let all workers start at once,
// and then none for a long time. So a piece pays a deposit, which is what the last one cost.
type Gate struct {
	mu      sync.Mutex
	limits  Limits
	strains map[string]string // by server
	rooms   map[string]int    // by server: the workers that it has connections for
	running int
	debt    float64 // bytes
	paid    time.Time
	rest    time.Time
	reason  Reason
	waited  time.Time
	freed   chan struct{}
	turn    *semaphore.Weighted
}

// New returns a gate.
func New(limits Limits) *Gate {
	return &Gate{limits: limits, strains: map[string]string{}, rooms: map[string]int{}, paid: time.Now(), freed: make(chan struct{}, 1), turn: semaphore.NewWeighted(1)}
}

// Set changes the limits.
func (g *Gate) Set(limits Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pay()
	g.limits = limits
}

// Limits returns the limits.
func (g *Gate) Limits() Limits {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.limits
}

// Idle reports whether no work is running.
func (g *Gate) Idle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.running == 0
}

// Strain says what a server's rest waits for, or with "" that it needs none.
func (g *Gate) Strain(server, reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.strains[server] = reason
	if reason == "" {
		delete(g.strains, server)
	}
}

// Room says how many workers a server has connections for. One may always run.
func (g *Gate) Room(server string, workers int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rooms[server] = max(1, workers)
}

// Forget drops what is known of a server.
func (g *Gate) Forget(server string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.strains, server)
	delete(g.rooms, server)
}

func (g *Gate) workers() int {
	workers := g.limits.Workers
	for _, room := range g.rooms {
		workers = min(workers, room)
	}
	return workers
}

// Reason is what holds work back, or the zero value.
type Reason struct {
	Text   string // in words that follow "waiting for"
	ByRate bool   // otherwise a server is strained
}

// Reason says what has held work back within the last moment.
func (g *Gate) Reason() Reason {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.waited) > reasonLasts {
		return Reason{}
	}
	return g.reason
}

func (g *Gate) forgetReason() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason = Reason{}
}

// pay lets time work the debt off. It saves up only as much as waking late would lose.
func (g *Gate) pay() {
	now, rate := time.Now(), float64(g.limits.Rate)
	g.debt = max(g.debt-now.Sub(g.paid).Seconds()*rate, -pollInterval.Seconds()*rate)
	if rate == 0 {
		g.debt = 0
	}
	g.paid = now
}

// tryEnter admits a piece that is thought to cost this many bytes, and returns its deposit.
func (g *Gate) tryEnter(cost int64) (deposit int64, admitted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pay()
	switch limited := g.limits.Rate > 0; {
	case len(g.strains) > 0 && (g.running > 0 || time.Now().Before(g.rest)):
		g.reason, g.waited = g.strainReason(), time.Now()
	case g.debt > 0:
		g.reason, g.waited = g.rateReason(), time.Now()
	case g.limits.Paused, g.limits.Ending, g.running >= g.workers(), limited && cost == unknownCost && g.running > 0:
	default:
		g.running++
		if limited {
			deposit = max(cost, 0)
		}
		g.debt += float64(deposit)
		return deposit, true
	}
	return 0, false
}

func (g *Gate) enter(ctx context.Context, cost func() int64) (deposit int64, err error) {
	for ctx.Err() == nil {
		if deposit, admitted := g.tryEnter(cost()); admitted {
			return deposit, nil
		}
		select {
		case <-ctx.Done():
		case <-g.freed:
		case <-time.After(pollInterval):
		}
	}
	return 0, context.Cause(ctx)
}

func (g *Gate) charge(bytes int64, took time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.debt += float64(bytes)
	g.rest = time.Now().Add(min(restFactor*took, maxRest))
}

func (g *Gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	select {
	case g.freed <- struct{}{}:
	default:
	}
}

// Pass charges for work that was done outside Each, and waits until more may begin.
func (g *Gate) Pass(ctx context.Context, bytes int64, took time.Duration) error {
	g.charge(bytes, took)
	if _, err := g.enter(ctx, func() int64 { return 0 }); err != nil {
		return err
	}
	g.leave()
	return nil
}

// ErrPaused breaks a long piece off. To hold it up instead would keep its snapshot, and so hold back vacuum, for as long as the pause lasts.
var ErrPaused = errors.New("the move is paused")

// AwaitResume is for a worker whose piece was broken off, and is to begin again.
func (g *Gate) AwaitResume(ctx context.Context) (err error) {
	for err == nil && g.Limits().Paused {
		err = retry.Sleep(ctx, pollInterval)
	}
	return err
}

// Flow charges for bytes of a long piece that is under way, and holds it up for the rate or a strained server.
func (g *Gate) Flow(ctx context.Context, bytes int64) error {
	if g.Limits().Paused {
		return ErrPaused
	}
	g.mu.Lock()
	g.pay()
	g.debt += float64(bytes)
	var wait time.Duration
	if g.limits.Rate > 0 {
		wait = time.Duration(g.debt / float64(g.limits.Rate) * float64(time.Second))
		g.reason, g.waited = g.rateReason(), time.Now().Add(wait)
	}
	if len(g.strains) > 0 {
		wait = max(wait, maxRest)
		g.reason, g.waited = g.strainReason(), time.Now().Add(wait)
	}
	g.mu.Unlock()
	return retry.Sleep(ctx, wait)
}

func (g *Gate) rateReason() Reason {
	return Reason{Text: "max_copy_rate, " + config.Bytes(g.limits.Rate).String() + "/s", ByRate: true}
}

func (g *Gate) strainReason() Reason {
	return Reason{Text: strings.Join(slices.Sorted(maps.Values(g.strains)), ", and ") + "; the work is slowed down"}
}

// Each runs work on the items as the gate allows. work returns the bytes that count against the rate.
func Each[T any](ctx context.Context, g *Gate, items []T, work func(ctx context.Context, item T) (int64, error)) error {
	defer g.forgetReason()
	var cost atomic.Int64
	cost.Store(unknownCost)
	group, running := errgroup.WithContext(ctx)
	for _, item := range items {
		deposit, err := g.enter(running, cost.Load)
		if err != nil {
			break
		}
		group.Go(func() error {
			defer g.leave()
			began := time.Now()
			bytes, err := work(running, item)
			g.charge(bytes-deposit, time.Since(began))
			cost.Store(bytes)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// EachRead is Each for work that reads rows, about as many bytes as volume says. If the limits are gentle, large pieces go one at a time.
func EachRead[T any](ctx context.Context, g *Gate, items []T, volume func(T) int64, work func(ctx context.Context, item T) (int64, error)) error {
	return Each(ctx, g, items, func(ctx context.Context, item T) (int64, error) {
		if volume(item) >= largePiece && g.Limits().Gentle {
			if err := g.turn.Acquire(ctx, 1); err != nil {
				return 0, err
			}
			defer g.turn.Release(1)
		}
		return work(ctx, item)
	})
}
