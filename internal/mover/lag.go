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
	// Each window without headway makes the writers' delay four times as long, within these bounds.
	minWriterDelay = 2 * time.Millisecond
	maxWriterDelay = 250 * time.Millisecond
)

type lagSample struct {
	at               time.Time
	written, applied pg.LSN
}

// lagGauge remembers when the source reached each position that the target has yet to reach.
type lagGauge struct {
	samples []lagSample
	trend   lagSample
	losing  string        // both rates, if the last window made no headway
	lasting bool          // the lag has outlasted a window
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

// steer compares the two rates, and sets the writers' delay, up to limit. A limit of 0 forbids any.
func (g *lagGauge) steer(now lagSample, lagging bool, source string, limit time.Duration) {
	switch window := now.at.Sub(g.trend.at); {
	case !lagging:
		g.trend, g.lasting, g.losing, g.delay = now, false, "", g.delay*7/8
	case g.trend.at.IsZero():
		g.trend = now
	case window >= trendWindow:
		rate := func(from, to pg.LSN) config.Bytes {
			return config.Bytes(float64(max(from, to)-from) / window.Seconds())
		}
		writing, applying := rate(g.trend.written, now.written), rate(g.trend.applied, now.applied)
		g.trend, g.lasting, g.losing = now, true, ""
		// A stream that stands still beside an idle source is not the writers' fault.
		if writing > 0 && applying <= writing {
			g.losing = fmt.Sprintf("%s writes %s/s of WAL and the move applies %s/s", source, writing, applying)
			g.delay = max(4*g.delay, minWriterDelay)
		}
	}
	if g.delay = min(g.delay, limit); g.delay < time.Millisecond {
		g.delay = 0
	}
}

// reason is what status shows, or "". Delayed writers are never left unsaid.
func (g *lagGauge) reason(bytes int64, mayDelay bool) string {
	reason := "the stream, which lags by " + config.Bytes(bytes).String()
	if g.losing != "" {
		if reason += "; it cannot catch up while " + g.losing; !mayDelay {
			reason += " (tune --throttle-writers would slow the bucket's writers)"
		}
	}
	switch {
	case g.delay > 0:
		return fmt.Sprintf("%s; the bucket's writers are delayed by %s", reason, g.delay.Truncate(time.Millisecond))
	case g.lasting:
		return reason
	}
	return ""
}

func (a *attempt) measureLag(ctx context.Context, g *lagGauge, written pg.LSN) error {
	applied, _, _ := a.pump.state()
	// written was read first, and is 0 if the slot has gone.
	now := lagSample{time.Now(), max(written, applied.LSN), applied.LSN}
	bytes, behind := g.add(now)
	a.meter.update(func(p *catalog.Progress) { p.LagBytes, p.LagSeconds = bytes, behind.Round(time.Millisecond).Seconds() })
	move, _ := a.move()
	var limit time.Duration
	if move.Options.ThrottleWriters {
		// A delayed writer is inside the guard, and must leave in time for the fence.
		limit = min(a.Config.MaxPause/4, maxWriterDelay)
	}
	before := g.delay
	g.steer(now, bytes > 0, a.source.Name, limit)
	a.meter.wait(waitLag, g.reason(bytes, move.Options.ThrottleWriters))
	if before == 0 && g.delay == 0 {
		return nil
	}
	return a.claim.Throttle(ctx, a.source.byKey, g.delay)
}
