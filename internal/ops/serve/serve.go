// Package serve is the background work of bucketshift serve.
package serve

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/driver"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
	"github.com/bucketshift/bucketshift/internal/ops/poll"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
)

const (
	scheduleInterval = 250 * time.Millisecond
	// A bucket that is in doubt refuses its writers, so serve looks this often whether a server has restarted or failed over.
	recoverInterval = time.Second
	homeInterval    = 2 * time.Second
	sweepInterval   = 5 * time.Second
	// Each round connects to every host of every shard.
	leftoverInterval = 10 * time.Second
)

// Service has a loop for each job. Advancing a rebalance and admitting moves ask the shards, so they are apart from
// driving: a shard that hangs must not delay the takeover of a move.
type Service struct {
	// These two have what their loops last found, for the metrics.
	Recovery *recovery.Watcher
	Homes    *cluster.HomeKeeper

	Control *control.Control
	// Since is when its configuration was loaded.
	Since time.Time

	ctx                context.Context
	stop               context.CancelFunc
	announced          chan struct{} // closed once other processes can see that it runs
	log                zerolog.Logger
	file               *configFile
	dispatcher         *scheduler.Dispatcher
	tick, admit, drive poll.Alarm
	loops              sync.WaitGroup
}

func start(ctx context.Context, c *control.Control, file *configFile, log zerolog.Logger) *Service {
	ctx, stop := context.WithCancel(ctx)
	s := &Service{
		Recovery: &recovery.Watcher{Service: c.Recovery}, Homes: cluster.NewHomeKeeper(c.Cluster, log),
		Control: c, Since: time.Now(), ctx: ctx, stop: stop, announced: make(chan struct{}), log: log, file: file,
		tick: make(poll.Alarm, 1), admit: make(poll.Alarm, 1), drive: make(poll.Alarm, 1),
	}
	s.dispatcher = c.Scheduler.NewDispatcher(s.ended)
	repeat := func(doing string, interval time.Duration, alarm poll.Alarm, round func(context.Context) error) {
		loop := poll.Loop{Log: log, Doing: doing, Interval: interval, Alarm: alarm}
		s.loops.Go(func() {
			_ = loop.Run(ctx, func(ctx context.Context) (bool, error) { return false, round(ctx) }) // it ends only with ctx
		})
	}

	announce := sync.OnceFunc(func() { close(s.announced) })
	repeat("announcing this process", time.Second, nil, func(ctx context.Context) error { return c.Catalog.StayAnnounced(ctx, announce) })
	repeat("rebalancing", 2*scheduleInterval, s.tick, s.ifCurrent(func(ctx context.Context) error {
		defer s.admit.Ring()
		return c.Rebalances.Tick(ctx)
	}))
	repeat("admitting moves", scheduleInterval, s.admit, s.ifCurrent(s.admitMoves))
	repeat("looking for moves", scheduleInterval, s.drive, s.driveMoves)
	repeat("cleaning up", oldcopies.CleanInterval, nil, s.ifCurrent(oldcopies.NewCleaner(c.Cluster, log).Round))
	repeat("recovering", recoverInterval, nil, s.ifCurrent(s.Recovery.Round))
	repeat("watching home tables", homeInterval, nil, s.Homes.Look)
	repeat("repairing home tables", recoverInterval, nil, s.ifCurrent(s.Homes.Repair))
	repeat("looking for orphans", sweepInterval, nil, s.ifCurrent(c.Recovery.Sweep))
	repeat("looking for leftovers", leftoverInterval, nil, s.ifCurrent(func(ctx context.Context) error { return c.Recovery.ClearLeftovers(ctx, false) }))
	if auto := c.Config.Auto; auto != nil {
		repeat("deciding by [auto]", min(time.Duration(auto.Every)/4, sweepInterval), nil, s.ifCurrent(s.decide))
	}
	return s
}

// ifCurrent runs a round only while the configuration is current. The supervisor logs why it is not.
func (s *Service) ifCurrent(round func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if s.Outdated() == nil {
			return round(ctx)
		}
		return nil
	}
}

// Go runs work that outlives its request, for as long as the service does.
func (s *Service) Go(work func(context.Context)) { s.loops.Go(func() { work(s.ctx) }) }

// close returns when the work has stopped.
func (s *Service) close() {
	s.stop()
	s.loops.Wait()
	s.dispatcher.Wait()
	s.Control.Cluster.Close()
}

// Wake starts the next rounds of rebalancing, admitting and driving at once.
func (s *Service) Wake() {
	s.tick.Ring()
	s.admit.Ring()
	s.drive.Ring()
}

// Outdated says why the service takes no new work, or returns nil.
func (s *Service) Outdated() error { return s.file.check() }

func (s *Service) admitMoves(ctx context.Context) error {
	live, err := s.Control.Catalog.LiveGroups(ctx)
	if err != nil {
		return err
	}
	admitted, err := s.dispatcher.Admit(ctx, live, live)
	if admitted {
		s.Wake()
	}
	return err
}

func (s *Service) driveMoves(ctx context.Context) error {
	live, err := s.Control.Catalog.LiveGroups(ctx)
	// After the moves are read: any that was made with a newer file is then seen to be so.
	if s.Outdated() == nil {
		s.dispatcher.Drive(ctx, live, nil)
	}
	return err
}

func (s *Service) ended(ctx context.Context, g catalog.Group, err error) {
	log := driver.LogOf(s.log, g)
	if ctx.Err() != nil {
		log.Info().Msgf("stopping; until another process runs the move, its slot retains WAL on %s", g.Source)
		return
	}
	if err != nil {
		return
	}
	s.Wake()
	if !g.Alone() {
		if now, err := s.Control.Catalog.Groups(ctx, []int64{g.ID}); err == nil && len(now) > 0 {
			log.Info().Msgf("%d of %d buckets moved from %s to %s, and %d were refused", now[0].Moved, now[0].Buckets, g.Source, g.Target, now[0].Refused)
		}
		return
	}
	switch move, err := s.Control.Catalog.Move(ctx, g.ID); {
	case err != nil: // the history has it
	case move.Failure != nil:
		log.Error().Msg(move.Failure.Error())
	case move.PauseMS != nil:
		log.Info().Msgf("moved from %s to %s, with a pause of %.1f ms", move.Source, move.Target, *move.PauseMS)
	default:
		log.Info().Msg(string(move.Phase))
	}
}

func (s *Service) decide(ctx context.Context) error {
	return rebalance.Auto(ctx, s.Control.Cluster, func(d rebalance.Decision) {
		entry := s.log.Info()
		if d.Action == rebalance.Halt {
			entry = s.log.Error()
		}
		entry.Msgf("auto: %s %s: %s", d.Action, d.What, d.Reason)
		s.Wake()
	})
}
