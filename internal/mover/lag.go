package mover

import (
	"context"
	"fmt"
	"time"

	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
)

const (
	// WAL younger than this is not lag: batches gather for a while on purpose, and an idle one for longest.
	lagGrace = 700 * time.Millisecond
	// The two rates are compared over this long.
	trendWindow = 3 * time.Second
	maxSamples  = 100_000 // about seven hours of lag; beyond that the seconds are too few
)

type lagSample struct {
	at               time.Time
	written, applied pg.LSN
}

// lagGauge remembers when the source reached each position that the target has yet to reach.
type lagGauge struct {
	samples []lagSample
	trend   lagSample
	delay   time.Duration // of the bucket's writers
}

func (g *lagGauge) add(now lagSample) (bytes int64, behind time.Duration) {
	g.samples = append(g.samples, now)
	for len(g.samples) > maxSamples || len(g.samples) > 0 && g.samples[0].written <= now.applied {
		g.samples = g.samples[1:]
	}
	if len(g.samples) == 0 || now.at.Sub(g.samples[0].at) < lagGrace {
		return 0, 0
	}
	return int64(now.written - now.applied), now.at.Sub(g.samples[0].at)
}

func (a *attempt) measureLag(ctx context.Context, g *lagGauge, written pg.LSN) error {
	applied, _, _ := a.pump.state()
	now := lagSample{time.Now(), written, applied.LSN}
	bytes, behind := g.add(now)
	a.meter.update(func(p *catalog.Progress) { p.LagBytes, p.LagSeconds = bytes, behind.Round(time.Millisecond).Seconds() })
	move, _ := a.move()
	delay := g.delay
	switch window := now.at.Sub(g.trend.at); {
	case bytes == 0:
		g.trend, delay = now, delay*7/8
		a.meter.wait(waitLag, "")
	case g.trend.at.IsZero():
		g.trend = now
	case window >= trendWindow:
		rate := func(from, to pg.LSN) config.Bytes { return config.Bytes(float64(to-from) / window.Seconds()) }
		writing, applying := rate(g.trend.written, now.written), rate(g.trend.applied, now.applied)
		reason := fmt.Sprintf("lag of %s", config.Bytes(bytes))
		if applying <= writing {
			reason = fmt.Sprintf("%s; it cannot catch up while %s writes %s/s of WAL and the move applies %s/s", reason, a.source.Name, writing, applying)
			if move.Options.ThrottleWriters {
				// A delayed writer is inside the guard, and must leave in time for the fence.
				delay = min(max(4*delay, 2*time.Millisecond), a.Config.MaxPause/4)
			} else {
				reason += " (--throttle-writers would slow the bucket's writers)"
			}
		}
		if delay > 0 {
			reason += fmt.Sprintf("; the bucket's writers are delayed by %s", delay.Round(time.Millisecond))
		}
		g.trend = now
		a.meter.wait(waitLag, reason)
	}
	if delay < time.Millisecond {
		delay = 0
	}
	if delay == 0 && g.delay == 0 {
		return nil
	}
	g.delay = delay
	return a.claim.Throttle(ctx, a.source.byKey, delay)
}
