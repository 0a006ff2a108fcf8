package serve

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/poll"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	// The file is reloaded once two reads this far apart agree, since a half-written file can be valid.
	reloadInterval = 500 * time.Millisecond
	// A request waits this long for a changed file to be reloaded or rejected.
	reloadTimeout = 5 * time.Second
)

// Supervisor runs one Service at a time, and replaces it when the configuration file changes.
// To the moves, that is a restart of the process: their drivers leave, and the new service resumes them.
type Supervisor struct {
	options control.Options
	watcher sync.WaitGroup
	stop    context.CancelFunc

	mu      sync.RWMutex // requests hold it for reading
	service *Service
}

// Supervise starts the work, and returns once other processes can see that it runs, or ctx has ended.
func Supervise(ctx context.Context, configPath string, options control.Options) (*Supervisor, error) {
	cfg, file, err := loadConfig(configPath)
	if err != nil {
		return nil, err
	}
	c, err := cluster.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	s := &Supervisor{options: options}
	ctx, s.stop = context.WithCancel(ctx)
	s.service = start(ctx, control.New(c, options), file, options.Log)
	select {
	case <-s.service.announced:
	case <-ctx.Done():
	}
	s.watcher.Go(func() {
		previous := file.running
		loop := poll.Loop{Log: options.Log, Doing: "reading the configuration", Interval: reloadInterval}
		_ = loop.Run(ctx, func(ctx context.Context) (bool, error) { // it ends only with ctx
			file := s.service.file
			text, err := file.read()
			if err != nil {
				return false, notReloaded(err)
			}
			steady := text == previous
			if previous = text; steady && text != file.running {
				if err := s.reload(ctx, &configFile{path: file.path, running: text}); err != nil {
					return false, file.reject(text, err)
				}
			}
			return false, nil
		})
	})
	return s, nil
}

// reload leaves the running service alone unless the new one can take its place.
func (s *Supervisor) reload(ctx context.Context, file *configFile) error {
	cfg, err := config.Parse(file.path, []byte(file.running))
	if err != nil {
		return err
	}
	c, err := cluster.Open(ctx, cfg)
	if err != nil {
		return err
	}
	if err := checkLiveMoves(ctx, c); err != nil {
		c.Close()
		return err
	}
	s.service.stop() // first, so that the requests which hold the lock end
	s.mu.Lock()
	defer s.mu.Unlock()
	s.service.close()
	s.service = start(ctx, control.New(c, s.options), file, s.options.Log)
	s.options.Log.Info().Msgf("%s has changed, and serve has taken it up", file.path)
	return nil
}

// checkLiveMoves refuses a configuration under which nobody could drop a move's slots.
func checkLiveMoves(ctx context.Context, c *cluster.Cluster) error {
	live, err := c.Catalog.LiveGroups(ctx)
	shards := c.Config.ShardNames()
	for _, g := range live {
		if !slices.Contains(shards, g.Source) || !slices.Contains(shards, g.Target) {
			return refusal.New(refusal.Refused, "%s is moving from %s to %s, and the file does not list both", g.Name(), g.Source, g.Target).
				Then("list both shards until that move has ended")
		}
	}
	return err
}

// With runs work with the current service. Its context ends when that service does.
func (s *Supervisor) With(ctx context.Context, work func(context.Context, *Service)) {
	deadline := time.Now().Add(reloadTimeout)
	s.mu.RLock()
	defer s.mu.RUnlock()
	for errors.Is(s.service.Outdated(), errReloading) && time.Now().Before(deadline) && ctx.Err() == nil {
		s.mu.RUnlock()
		_ = retry.Sleep(ctx, reloadInterval/10) // the loop's condition sees the end of ctx
		s.mu.RLock()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.service.ctx, cancel)()
	work(ctx, s.service)
}

// Close stops the work, and leaves the moves to whichever process comes next.
func (s *Supervisor) Close() {
	s.stop()
	s.watcher.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.service.close()
}
