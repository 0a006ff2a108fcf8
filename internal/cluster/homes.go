package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Homes looks at the subscriptions to home tables, on the shards that answer.
func (c *Cluster) Homes(ctx context.Context) home.Report {
	var states map[string]*home.State
	if len(home.Shards(c.Config.Tables)) > 0 {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		states, _ = Gather(ctx, c, func(ctx context.Context, shard *Shard) (*home.State, error) { return home.Read(ctx, shard.DB, c.ID) })
	}
	return home.Health(c.Config, c.ID, states)
}

// HomeMembers reads the named shards.
func (c *Cluster) HomeMembers(ctx context.Context, shards []string) (members []*home.Member, err error) {
	for _, name := range seq.Distinct(shards) {
		shard, err := c.Shard(ctx, name)
		if err != nil {
			return nil, err
		}
		m := &home.Member{Server: shard.Server, DB: shard.DB}
		if m.State, err = home.Read(ctx, shard.DB, c.ID); err != nil {
			return nil, pg.Unreachable(name, err)
		}
		if len(home.Shards(c.Config.Tables)) > 0 {
			if m.Layout, err = c.Layout(ctx, shard); err != nil {
				return nil, err
			}
		}
		members = append(members, m)
	}
	return members, nil
}

// HomePlan finds what the home tables still need on the named shards, which must include the homes.
func (c *Cluster) HomePlan(ctx context.Context, shards []string) (*home.Plan, error) {
	members, err := c.HomeMembers(ctx, shards)
	if err != nil {
		return nil, err
	}
	return home.NewPlan(ctx, c.ID, c.Config, members)
}

// RepairHome makes one shard's copy of a home's tables right. The caller sets only the options in how.
func (c *Cluster) RepairHome(ctx context.Context, homeName, shardName string, how home.Repair) (*home.Repaired, error) {
	from, err := c.Shard(ctx, homeName)
	if err != nil {
		return nil, err
	}
	to, err := c.Shard(ctx, shardName)
	if err != nil {
		return nil, err
	}
	how.Cluster, how.Rules, how.Home, how.Shard = c.ID, c.Config.Tables, from.Server, to.Server
	return how.Run(ctx)
}

// RepairHomes repairs the copies that are stale, and with always compares the others too. It also drops the slots of shards that were removed.
// One failure does not keep it from the other copies.
func (c *Cluster) RepairHomes(ctx context.Context, always bool) ([]home.Repaired, error) {
	return c.repairHomes(ctx, c.Homes(ctx), always, retry.ForEach[[2]string](time.Second, longestRepairPause))
}

// repairHomes skips a copy whose last repair has failed, until its back-off in failures is over.
func (c *Cluster) repairHomes(ctx context.Context, report home.Report, always bool, failures *retry.Each[[2]string]) (done []home.Repaired, first error) {
	for _, s := range report.Subscriptions {
		if s.Condition != home.Stale && !always {
			continue
		}
		key := [2]string{s.Home, s.Shard}
		err := failures.Resting(key)
		if err == nil {
			var repaired *home.Repaired
			if repaired, err = c.RepairHome(ctx, s.Home, s.Shard, home.Repair{Always: always}); repaired != nil {
				done = append(done, *repaired)
			}
			failures.Record(key, err)
		}
		first = cmp.Or(first, err)
	}
	for _, name := range slices.Sorted(maps.Keys(report.Orphans)) {
		server, err := c.Config.Shard(name)
		if err == nil {
			err = home.DropOrphans(ctx, server, report.Orphans[name])
		}
		first = cmp.Or(first, err)
	}
	return done, first
}

// A repair reads whole tables, so one that keeps failing is tried ever more seldom, down to once in this long.
const longestRepairPause = time.Minute

// HomeKeeper watches the copies of home tables for serve, and repairs those that a failover or a restore may have made stale.
// Look and Repair run in separate loops, so that a long repair does not freeze the metrics.
type HomeKeeper struct {
	cluster  *Cluster
	log      zerolog.Logger
	report   atomic.Pointer[home.Report]
	failures *retry.Each[[2]string] // by home and shard
}

// NewHomeKeeper returns a keeper whose report is empty until its first Look.
func NewHomeKeeper(c *Cluster, log zerolog.Logger) *HomeKeeper {
	k := &HomeKeeper{cluster: c, log: log, failures: retry.ForEach[[2]string](time.Second, longestRepairPause)}
	k.report.Store(&home.Report{})
	return k
}

// Report is what the last Look has found.
func (k *HomeKeeper) Report() home.Report { return *k.report.Load() }

// Look returns the first fault of a shard, for the log.
func (k *HomeKeeper) Look(ctx context.Context) error {
	report := k.cluster.Homes(ctx)
	k.report.Store(&report)
	if len(report.Faults) > 0 {
		return report.Faults[0].Refusal
	}
	return nil
}

// Repair repairs the stale copies, and drops the orphaned slots, that the last Look has found.
func (k *HomeKeeper) Repair(ctx context.Context) error {
	done, err := k.cluster.repairHomes(ctx, k.Report(), false, k.failures)
	for _, repaired := range done {
		k.log.Info().Msg(repaired.String())
	}
	return err
}
