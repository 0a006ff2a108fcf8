// Package pace keeps bulk work gentle: it limits workers and bytes, and gives way when a server is strained.
package pace

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/config"
)

// Limits may change at any time.
type Limits struct {
	Workers int
	Rate    int64 // bytes a second; 0 is no limit
	Paused  bool
}

// Under strain one worker runs, and rests this many times as long as it worked.
const (
	restFactor = 4
	maxRest    = 5 * time.Second
)

// Gate admits pieces of work.
type Gate struct {
	mu      sync.Mutex
	limits  Limits
	strains map[string]string // by server
	running int
	debt    float64 // bytes
	paid    time.Time
	rest    time.Time
	reason  string
	freed   chan struct{}
}

// New returns a gate.
func New(limits Limits) *Gate {
	return &Gate{limits: limits, strains: map[string]string{}, freed: make(chan struct{}, 1)}
}

// Set changes the limits.
func (g *Gate) Set(limits Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
}

// Limits returns the limits.
func (g *Gate) Limits() Limits {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.limits
}

// Strain says why a server needs a rest, or with "" that it does not.
func (g *Gate) Strain(server, reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.strains[server] = reason; reason == "" {
		delete(g.strains, server)
	}
}

// Reason says what last held work back, or "".
func (g *Gate) Reason() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reason
}

func (g *Gate) setReason(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason = reason
}

func (g *Gate) tryEnter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if g.debt -= now.Sub(g.paid).Seconds() * float64(g.limits.Rate); g.debt < 0 || g.limits.Rate == 0 {
		g.debt = 0
	}
	g.paid, g.reason = now, ""
	workers := g.limits.Workers
	if g.limits.Rate > 0 {
		workers = 1 // work is charged when it ends, so more would only come in bursts
		g.reason = "max_copy_rate, " + config.Bytes(g.limits.Rate).String() + "/s"
	}
	for _, strain := range g.strains {
		workers, g.reason = 1, "slowed down: "+strain
	}
	if g.limits.Paused || g.running >= workers || g.debt > 0 || len(g.strains) > 0 && now.Before(g.rest) {
		return false
	}
	g.running++
	return true
}

func (g *Gate) enter(ctx context.Context) error {
	for ctx.Err() == nil {
		if g.tryEnter() {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-g.freed:
		case <-time.After(20 * time.Millisecond):
		}
	}
	return context.Cause(ctx)
}

func (g *Gate) leave(bytes int64, took time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	g.debt += float64(bytes)
	g.rest = time.Now().Add(min(restFactor*took, maxRest))
	select {
	case g.freed <- struct{}{}:
	default:
	}
}

// Pass charges for work that was done outside Each, and waits until more may begin.
func (g *Gate) Pass(ctx context.Context, bytes int64, took time.Duration) error {
	defer g.setReason("")
	if err := g.enter(ctx); err != nil {
		return err
	}
	g.leave(bytes, took)
	return nil
}

// Each runs work on the items as the gate allows. work returns the bytes that count against the rate.
func Each[T any](ctx context.Context, g *Gate, items []T, work func(ctx context.Context, item T) (int64, error)) error {
	defer g.setReason("")
	group, running := errgroup.WithContext(ctx)
	for _, item := range items {
		if g.enter(running) != nil {
			break
		}
		group.Go(func() error {
			began := time.Now()
			bytes, err := work(running, item)
			g.leave(bytes, time.Since(began))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
