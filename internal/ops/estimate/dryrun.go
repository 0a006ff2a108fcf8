package estimate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Request is a move as it would be asked for.
type Request struct {
	Buckets []string // in their canonical spelling; any interval stands for its keys
	Target  string
	Options catalog.Options
	Detach  bool // it would wait for its turn, and so needs no free slot now
}

// Preview is what check finds against a move, and what the move would cost.
type Preview struct {
	preflight.Report
	Estimate *Estimate `json:"estimate"` // nil if one of the errors has kept it from being made
}

// DryRun checks a move thoroughly and estimates it. What check finds, errors too, is in the Preview.
func DryRun(ctx context.Context, c *cluster.Cluster, r Request) (Preview, error) {
	if _, err := c.Config.Shard(r.Target); err != nil {
		return Preview{}, err
	}
	p := Preview{Report: preflight.Unsettled(ctx, c, r.Buckets)}
	if p.Err() != nil {
		return p, nil
	}
	parts, err := locate(ctx, c, r.Buckets)
	if err != nil {
		return Preview{}, err
	}
	leaving := seq.Filter(parts, func(b part) bool { return b.guard.Owner != r.Target })
	switch there := len(parts) - len(leaving); {
	case there > 0 && len(parts) == 1:
		p.note(preflight.Info, r.Target, "", "bucket %s is there already", refusal.Arg(parts[0].name))
	case there > 0:
		p.note(preflight.Info, r.Target, "", "buckets that are there already: %d", there)
	}
	var groups []Group
	for _, members := range scheduler.Form(c.Space.By, leaving, func(b part) (string, string, int64) { return b.guard.Owner, r.Target, 0 }) {
		group, err := p.check(ctx, c, r, members)
		if err != nil {
			return Preview{}, err
		}
		groups = append(groups, group)
	}
	facts, err := gather(ctx, c, groups, r.Options.Over(c.Config))
	if err == nil {
		p.Estimate = new(Of(facts...))
		p.warn(facts, r.Options)
	} else if p.Err() == nil || ctx.Err() != nil { // otherwise a finding, such as a missing privilege, is likely to be the cause
		return Preview{}, err
	}
	slices.SortStableFunc(p.Findings, func(a, b preflight.Finding) int { return a.Level.Compare(b.Level) })
	return p, nil
}

func (p *Preview) note(level preflight.Level, shard, remedy, format string, args ...any) {
	p.Add(preflight.Finding{Level: level, Shard: shard, Problem: fmt.Sprintf(format, args...), Remedy: remedy})
}

func (p *Preview) check(ctx context.Context, c *cluster.Cluster, r Request, members []part) (Group, error) {
	g := Group{Source: members[0].guard.Owner, Target: r.Target}
	request := preflight.Request{Source: g.Source, Target: g.Target, Queued: r.Detach, Thorough: true, AllowDrift: r.Options.AllowSharedDrift}
	for _, b := range members {
		g.Buckets = append(g.Buckets, b.name)
		if b.guard.State == fence.Migrating && b.guard.Peer == r.Target {
			request.Started = true
		} else if b.guard.State == fence.Migrating {
			p.note(preflight.Warning, g.Source, "let that finish, or run: bucketshift cancel "+refusal.Arg(b.guard.Bucket),
				"bucket %s is already moving to %s", refusal.Arg(b.guard.Bucket), b.guard.Peer)
		}
	}
	if request.Buckets = g.Buckets; r.Options.Force {
		request.Forced = g.Buckets
	}
	var report preflight.Report
	err := pg.RetryAfterGivingWay(ctx, func() (err error) {
		report, err = preflight.Move(ctx, c, request)
		return err
	})
	for _, f := range report.Findings {
		p.Add(f)
	}
	for _, bucket := range slices.Sorted(maps.Keys(report.Refused)) {
		p.Add(preflight.NewFinding(preflight.Error, g.Target, report.Refused[bucket]))
	}
	if request.Started {
		p.note(preflight.Info, g.Source, "", "the move has begun already, and the estimate is for all of it")
	}
	return g, err
}

// warn adds what only the estimate shows.
func (p *Preview) warn(groups []Facts, options catalog.Options) {
	for _, f := range groups {
		if pause := time.Duration(Of(f).PauseMS * float64(time.Millisecond)); pause > f.Config.MaxPause {
			p.note(preflight.Warning, f.Source, fmt.Sprintf("give --max-pause %s", min((2*pause).Round(time.Millisecond), config.LongestPause)),
				"the pause is estimated at %s, and max_pause is %s, so the cutover may keep backing off", pause.Round(time.Millisecond), f.Config.MaxPause)
		}
		if f.busy() >= 1 && !options.ThrottleWriters {
			p.note(preflight.Warning, f.Source, "move at a quieter time, or give --throttle-writers",
				"about %.0f rows change a second, so the move may never catch up", f.ownWrites())
		}
	}
}

func gather(ctx context.Context, c *cluster.Cluster, groups []Group, cfg config.Config) (facts []Facts, err error) {
	var shards []string
	measured := make([]*Measurement, len(groups))
	for i, g := range groups {
		if measured[i], err = Measure(ctx, c, g); err != nil {
			return nil, err
		}
		shards = append(shards, g.Source, g.Target)
	}
	var common Cluster
	if common.Earlier, err = c.Catalog.Timings(ctx); err != nil {
		return nil, c.Catalog.Explain(err)
	}
	if common.Servers, err = MeasureServers(ctx, c, shards); err != nil {
		return nil, err
	}
	for _, m := range measured {
		if err := m.watchWrites(ctx); err != nil {
			return nil, err
		}
		m.Config, m.Cluster = cfg, common
		facts = append(facts, m.Facts)
	}
	return facts, nil
}

// part is a bucket, or the keys of one that an interval has, with the guard that names its owner.
type part struct {
	name  string
	guard fence.Guard
}

// locate only reads the guards. Cluster.Owner would finish a cutover that is half done, and Cluster.Cover would correct the catalog.
func locate(ctx context.Context, c *cluster.Cluster, buckets []string) (parts []part, err error) {
	guards, failed := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) ([]fence.Guard, error) {
		if c.Space.Intervals() {
			return fence.ReadAll(ctx, shard.DB)
		}
		some, err := shard.Guards(ctx, buckets)
		return slices.DeleteFunc(some.Of(buckets), func(g fence.Guard) bool { return g.State == fence.Absent }), err
	})
	latest, _ := cluster.Latest(c.Space, slices.Concat(slices.Collect(maps.Values(guards))...))
	byKey := cluster.GuardMap(c.Space, slices.Collect(maps.Values(latest)))
	for _, bucket := range buckets {
		guard, known := latest[bucket]
		switch {
		case c.Space.Intervals():
			interval := c.Space.Interval(bucket)
			if gaps := byKey.Gaps(interval); len(gaps) > 0 {
				return nil, cmp.Or(c.First(failed), error(refusal.New(refusal.Refused, "no shard owns the keys %s", refusal.Arg(gaps[0].String())).Then("run: bucketshift recover")))
			}
			for _, entry := range byKey.Over(interval) {
				parts = append(parts, part{entry.Within(interval).String(), entry.Value})
			}
			continue
		case !known: // the default shard may have its rows
			if guard, err = c.Owner(ctx, bucket); err != nil {
				return nil, err
			}
		}
		parts = append(parts, part{bucket, guard})
	}
	for _, b := range parts {
		if err := failed[b.guard.Owner]; err != nil {
			return nil, err
		}
	}
	return parts, nil
}
