package rebalance

import (
	"cmp"
	"context"
	"math"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/estimate"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
)

// addEstimate says what a run of the plan would cost: its canary, and then its groups, as many at once as the shards allow.
// It measures the largest bucket that leaves each shard, and takes the others to have tables like that one's.
func (s *survey) addEstimate(ctx context.Context, c *cluster.Cluster, plan *Plan) error {
	plan.EstimateMeasured = len(s.timings) > 0
	if len(plan.Moves) == 0 {
		return nil
	}
	largest := map[string]Move{}
	for _, m := range plan.Moves {
		if before, found := largest[m.Source]; !found || m.Bytes > before.Bytes {
			largest[m.Source] = m
		}
	}
	servers, err := estimate.MeasureServers(ctx, c, c.Config.ShardNames())
	if err != nil {
		return err
	}
	measured, failed := cluster.Gather(ctx, c, func(ctx context.Context, shard *cluster.Shard) (*estimate.Measurement, error) {
		m, leaves := largest[shard.Name]
		if !leaves {
			return nil, nil
		}
		return estimate.Measure(ctx, c, estimate.Group{Source: m.Source, Target: m.Target, Buckets: []string{m.Bucket}})
	})
	if err := c.First(failed); err != nil {
		return err
	}

	var all []estimate.Facts
	var canary, rest float64
	busy := map[string]float64{}
	for i, group := range append([][]Move{plan.Moves[:1]}, scheduler.Form(c.Space.By, plan.Moves[1:], Move.way)...) {
		facts := scaled(measured[group[0].Source].Facts, largest[group[0].Source], group)
		facts.Pace, facts.Cluster = estimate.PaceOf(c.Config, catalog.Options{}), estimate.Cluster{Servers: servers, Earlier: s.timings}
		all = append(all, facts)
		seconds := facts.Seconds()
		if i == 0 {
			canary = seconds
			continue
		}
		for _, shard := range []string{facts.Source, facts.Target} {
			busy[shard] += seconds
			rest = max(rest, seconds, busy[shard]/float64(c.Config.MaxMovesPerShard))
		}
	}
	plan.Estimate = new(estimate.Of(all...))
	plan.EstimatedSeconds = math.Ceil(100*(canary+rest)) / 100
	plan.Estimate.Seconds = plan.EstimatedSeconds
	return nil
}

// scaled describes a group by the facts of one bucket. An old copy of that bucket says nothing about the others.
func scaled(facts estimate.Facts, of Move, group []Move) estimate.Facts {
	var rows, bytes float64
	for _, m := range group {
		rows, bytes = rows+float64(m.Rows), bytes+float64(m.Bytes)
	}
	wider := 1.0
	if rows > 0 && of.Rows > 0 && of.Bytes > 0 {
		wider = cmp.Or(bytes/rows/(float64(of.Bytes)/float64(of.Rows)), 1)
	}
	facts = facts.Scaled(len(group), rows, wider)
	if len(group) > 1 || group[0] != of {
		facts = facts.WithoutOldCopy()
	}
	facts.Target = group[0].Target
	return facts
}
