package driver

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// goals is what the catalog asks of a driver, as the lease last read it. Every goroutine of the driver may use it.
type goals struct {
	lease  *catalog.Lease
	config *config.Config
	gate   *pace.Gate
	meter  *monitor.Meter

	// refreshing is held through each read of the group, or an older answer could replace a newer one.
	refreshing sync.Mutex

	// The pause needs mu, so it is never held while a server is asked.
	mu        sync.Mutex
	group     catalog.Group
	latest    members
	unchanged context.Context // ends when a move is asked for something else
	change    context.CancelFunc
	commit    commitPoint
	stopping  bool
	ending    bool // the attempt begins no further chunk
	clock     clock
}

func newGoals(lease *catalog.Lease, cfg *config.Config) *goals {
	g := &goals{lease: lease, config: cfg, gate: pace.New(pace.Limits{}), meter: &monitor.Meter{}, clock: newClock()}
	g.unchanged, g.change = context.WithCancel(context.Background())
	return g
}

func (g *goals) close() { g.locked(func() { g.change() }) }

func (g *goals) locked(work func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	work()
}

// current returns the live moves as they were last read, and a context that ends when one is asked for something else.
func (g *goals) current() (all members, unchanged context.Context) {
	g.locked(func() { all, unchanged = g.latest, g.unchanged })
	return all, unchanged
}

func (g *goals) members() members {
	all, _ := g.current()
	return all
}

func (g *goals) maxPause(some members) time.Duration { return some.maxPause(g.config.MaxPause) }

// keepLease reads the goals and writes the progress, until the lease is lost.
func (g *goals) keepLease(ctx context.Context) error {
	var written catalog.Progress
	for beaten := time.Now(); retry.Sleep(ctx, pollInterval) == nil; {
		_, err := g.refresh()
		if err == nil {
			err = g.expire()
		}
		// While nothing changes, once a second is enough.
		if p, since := g.progress(), time.Since(beaten); err == nil && (since >= time.Second || since >= beatInterval && !reflect.DeepEqual(p, written)) {
			err, written, beaten = g.lease.Beat(p), p, time.Now()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *goals) refresh() (members, error) {
	g.refreshing.Lock()
	defer g.refreshing.Unlock()
	known := g.group.Version
	if g.group.Alone() {
		known = 0 // one row is as cheap to read as its version
	}
	group, all, err := g.lease.Read(known)
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.group = group; group.Version != known {
		g.replace(all)
	}
	g.setPace()
	return g.latest, nil
}

func (g *goals) setPace() {
	head := g.latest.head()
	cfg := head.Options.Over(g.config)
	g.gate.Set(pace.Limits{
		Workers: cfg.CopyWorkers, Rate: cfg.MaxCopyRate, Gentle: !cfg.WorkersChosen,
		Ending: g.ending,
		Paused: head.Paused && staying(head) && g.commit != possible && g.group.Cancelling == 0 && !g.stopping,
	})
}

func (g *goals) replace(all members) {
	before := make(map[int64]*catalog.Move, len(g.latest))
	for i, m := range g.latest {
		before[m.ID] = &g.latest[i]
	}
	asked, changed := false, false
	for _, m := range all {
		old := before[m.ID]
		asked = asked || old == nil || m.Request != old.Request && m.Goal != catalog.Cancel || m.Paused != old.Paused
		changed = changed || asked || m.Goal != old.Goal || m.VerifyAsked != old.VerifyAsked
	}
	if asked {
		g.clock.askedAt, g.clock.readySince = time.Now(), time.Time{}
	}
	if changed {
		g.change()
		g.unchanged, g.change = context.WithCancel(context.Background())
	}
	g.latest = all
}

func (g *goals) progress() catalog.Progress {
	return g.meter.Read(g.members().head().Paused, g.gate.Reason())
}

func (g *goals) beat() error { return g.lease.Beat(g.progress()) }

func (g *goals) setPhase(phase catalog.Phase) error { return g.lease.SetPhase(phase, g.progress()) }

// cutOver records a wave, in the catalog and here: reading thousands of moves again would take longer than the wave.
func (g *goals) cutOver(wave members, routes []catalog.Route, pause time.Duration) error {
	var pauseMS *float64
	if pause > 0 {
		pauseMS = new(float64(pause.Microseconds()) / 1000)
	}
	g.refreshing.Lock()
	defer g.refreshing.Unlock()
	if err := g.lease.CutOver(wave, routes, pauseMS, g.progress()); err != nil {
		return err
	}
	moved, all := seq.Set(wave.buckets()), slices.Clone(g.members())
	for i, m := range all {
		if moved[m.Bucket] {
			all[i].Phase = catalog.Moved
		}
	}
	g.locked(func() { g.latest, g.clock.readySince = all, time.Now() })
	return nil
}

// repace makes a change that the pace depends on.
func (g *goals) repace(change func()) {
	g.locked(func() {
		change()
		g.setPace()
	})
}

// know records what has become known of the commit point. A pause holds nothing back once that may have passed.
func (g *goals) know(commit commitPoint) { g.repace(func() { g.commit = commit }) }

// ignorePause is for a driver that stops. It must read the copy before it can drop the target's slot, and a pause must not keep that slot.
func (g *goals) ignorePause() { g.repace(func() { g.stopping = true }) }

func (g *goals) setEnding(ending bool) { g.repace(func() { g.ending = ending }) }

func (g *goals) commitPoint() (commit commitPoint) {
	g.locked(func() { commit = g.commit })
	return commit
}

// mayCommit reports whether the requests of a wave still stand, and keeps them from being given up from now on.
func (g *goals) mayCommit(wave members) (may bool) {
	g.locked(func() {
		if may = !wave.any(func(m catalog.Move) bool { return g.clock.givenUp[m.ID] == m.Request }); may {
			g.commit = possible
		}
	})
	return may
}

// refuse answers requests for the cutover, and holds their moves again.
func (g *goals) refuse(failures []catalog.Failure) error {
	if len(failures) == 0 {
		return nil
	}
	if err := g.lease.Refuse(failures); err != nil {
		return err
	}
	_, err := g.refresh()
	return err
}

// refuseAll is refuse for one cause. lead begins the line that says how to go on.
func (g *goals) refuseAll(wanted members, cause *refusal.Refusal, lead string) error {
	return g.refuse(wanted.failures(func(m catalog.Move) *refusal.Refusal {
		return refusal.New(cause.Status, "%s", cause.Problem).
			Then("%s\n%sthe move is held; then %s", cause.Advised(), lead, refusal.Run(refusal.Cutover, "cutover %s", refusal.Arg(m.Bucket)))
	}))
}
