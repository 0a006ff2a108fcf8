package driver

import (
	"cmp"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	// DefaultPatience is how long a ready move tries to cut over before it is held again.
	DefaultPatience = time.Minute
	// defaultStall is how long an earlier phase may wait without advancing. A timeout that was given counts for both.
	defaultStall = 15 * time.Minute
)

// clock is the time that runs on the requests for a cutover, and what to tell whoever made one when it has run out.
type clock struct {
	askedAt    time.Time
	readySince time.Time                // since the latest request, or wave
	givenUp    map[int64]int64          // for a move, the request that was
	obstacles  map[string]string        // what a bucket waits for by itself
	advised    map[string]time.Duration // a max_pause that a bucket's tries would have needed
}

func newClock() clock { return clock{givenUp: map[int64]int64{}, advised: map[string]time.Duration{}} }

// ready starts the clock, once the move has done all that it can do by itself.
func (g *goals) ready() {
	g.locked(func() { g.clock.readySince = cmp.Or(g.clock.readySince, time.Now()) })
}

// advisePause notes a max_pause that a bucket's cutover would have needed, and returns the longest so far.
func (g *goals) advisePause(bucket string, pause time.Duration) (longest time.Duration) {
	g.locked(func() {
		longest = max(g.clock.advised[bucket], pause)
		g.clock.advised[bucket] = longest
	})
	return longest
}

// expire gives up cutovers that have taken too long, and moves back that nobody has asked for.
func (g *goals) expire() error {
	awaited, stalled := *cmp.Or(g.progress().WaitingFor, new("")), g.meter.Stalled()
	var late []catalog.Failure
	expired := false
	g.locked(func() {
		for i := range g.latest {
			switch m := &g.latest[i]; {
			case m.Goal == catalog.Hold:
				expired = expired || m.WayBack() && !g.group.Now.Before(*m.ExpiresAt)
			case m.Goal == catalog.Cutover && g.isLate(m, stalled):
				g.clock.givenUp[m.ID] = m.Request
				late = append(late, catalog.Failure{Move: *m, Cause: g.timedOut(m, awaited)})
			}
		}
	})
	if expired {
		return g.lease.Expire()
	}
	return g.refuse(late)
}

func (g *goals) isLate(m *catalog.Move, stalled time.Duration) bool {
	switch patience := time.Duration(m.Options.PatienceMS) * time.Millisecond; {
	case g.commit == possible, m.CutOver(), g.commit == unread && g.group.Phase == catalog.Ready:
		return false
	case m.Options.Deadline != nil:
		return g.group.Now.After(*m.Options.Deadline)
	case m.Paused:
		return false
	case !g.clock.readySince.IsZero():
		return time.Since(g.clock.readySince) > cmp.Or(patience, DefaultPatience)
	default:
		return min(stalled, time.Since(g.clock.askedAt)) > cmp.Or(patience, defaultStall)
	}
}

func (g *goals) timedOut(m *catalog.Move, awaited string) *refusal.Refusal {
	bucket := refusal.Arg(m.Bucket)
	cutover, timeout := refusal.Run(refusal.Cutover, "cutover %s", bucket), refusal.Flag(refusal.Timeout)
	r := refusal.New(refusal.Refused, "the cutover of bucket %s was given up; --timeout passed in the phase %s, though nothing was blocking it", bucket, g.group.Phase).
		Then("the move is held; %s, with a longer %s", cutover, timeout)
	if obstacle := cmp.Or(g.clock.obstacles[m.Bucket], awaited); obstacle != "" {
		r = refusal.New(refusal.Refused, "the cutover of bucket %s was given up; it was waiting for %s", bucket, obstacle).
			Then("the move is held; when that is over, %s (with a longer %s, if need be)", cutover, timeout)
	}
	if pause := g.clock.advised[m.Bucket]; pause > m.Options.MaxPause(g.config.MaxPause) {
		r = r.Then("%s\n  its attempts have needed a longer max_pause; if its writers can wait that long, %s", r.Advised(), cutover.With(refusal.MaxPause, pause.String()))
	}
	return r
}
