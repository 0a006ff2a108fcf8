package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/bucketshift/bucketshift/internal/cluster"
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
	for _, name := range c.Config.ShardNames() {
		// A plan needs no estimate to be sound, so it does not fail for want of one.
		if m, leaves := largest[name]; leaves && failed[name] != nil {
			width := float64(m.Bytes) / float64(max(m.Rows, 1))
			table := estimate.Table{Rows: float64(m.Rows), Stored: width, Raw: width, Leaves: 1, FillFactor: 1}
			measured[name] = &estimate.Measurement{Facts: estimate.Facts{Source: name, Buckets: 1, Tables: []estimate.Table{table}}}
			plan.Notes = append(plan.Notes, fmt.Sprintf("the estimate leaves out the tables and indexes of %s: %v", name, failed[name]))
		}
	}

	var all []estimate.Facts
	var canary, rest float64
	busy := map[string]float64{}
	for i, group := range append([][]Move{plan.Moves[:1]}, scheduler.Form(c.Space.By, plan.Moves[1:], Move.way)...) {
		facts := scaled(measured[group[0].Source].Facts, largest[group[0].Source], group)
		facts.Config, facts.Cluster = *c.Config, estimate.Cluster{Servers: servers, Earlier: s.timings}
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
	plan.Estimate.Bases.Rows = "the sizes of the plan's buckets, whose tables are taken to be like those of the largest that leaves each shard"
	plan.Estimate.Bases.Time += "; groups overlap as far as max_moves_per_shard allows"
	return ctx.Err()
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
