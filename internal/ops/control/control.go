// Package control puts together the services through which commands and HTTP requests act.
// They store everything in the catalog, so any number of processes may share one.
package control

import (
	"cmp"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/driver"
	"github.com/bucketshift/bucketshift/internal/ops/buckets"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
	"github.com/bucketshift/bucketshift/internal/ops/overview"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Options say where the services report, and how long they wait. The zero value reports nothing.
type Options struct {
	Log     zerolog.Logger
	Observe func([]catalog.Group)
	// Timeout is how long a wait may go without progress. The default is retry.Outage.
	Timeout time.Duration
}

// Control lists the services of one cluster. It has no methods, and no service knows it.
type Control struct {
	Config     *config.Config
	Cluster    *cluster.Cluster
	Catalog    *catalog.Catalog
	Scheduler  *scheduler.Scheduler
	Recovery   *recovery.Service
	Goals      *goals.Service
	OldCopies  *oldcopies.Service
	Rebalances *rebalance.Service
	Buckets    *buckets.Service
	Overview   *overview.Service
}

// New gives each service what it uses.
func New(c *cluster.Cluster, options Options) *Control {
	log, timeout := options.Log, cmp.Or(options.Timeout, retry.Outage)
	s := &Control{Config: c.Config, Cluster: c, Catalog: c.Catalog, Overview: &overview.Service{Cluster: c}}
	s.Scheduler = &scheduler.Scheduler{Cluster: c, Catalog: c.Catalog, Drivers: driver.New(c, log), Log: log, Observe: options.Observe, Timeout: timeout}
	s.Recovery = &recovery.Service{Cluster: c, Log: log}
	s.Goals = &goals.Service{Cluster: c, Catalog: c.Catalog, Recovery: s.Recovery, Scheduler: s.Scheduler}
	s.Recovery.Finish, s.Overview.Goals = s.Goals.Finish, s.Goals
	s.OldCopies = &oldcopies.Service{Cluster: c, Catalog: c.Catalog, Goals: s.Goals, Recovery: s.Recovery, Log: log, Timeout: timeout}
	s.Rebalances = &rebalance.Service{Cluster: c, Goals: s.Goals, Scheduler: s.Scheduler}
	s.Buckets = &buckets.Service{Cluster: c, Recovery: s.Recovery}
	return s
}
