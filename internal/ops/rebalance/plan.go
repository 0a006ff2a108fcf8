// Package rebalance measures the buckets, plans where they go, and carries a plan out.
//
// A run is a plan that is stored in the catalog. Tick queues ordinary groups for its steps, a few at a time, and labels
// their moves with the run. Those moves say how the steps stand. Nothing is kept in memory, so any process can make the next tick.
// Whoever runs queued moves drives them: serve, or Attend in a command.
package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/estimate"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// The defaults of a Request.
const (
	DefaultThreshold = 0.1
	DefaultLook      = 10 * time.Second
)

const maxLook = 5 * time.Minute

// Request asks for a plan.
type Request struct {
	By        planner.Measure // "" is by size
	Threshold float64         // 0.1 is 10%
	Look      time.Duration   // how long to measure write rates; if 0, only a plan by load does
	Drain     string          // a shard to empty; no other shard's buckets then move

	// [auto] leaves the buckets that have just moved where they are, and splits off no piece that is smaller than these limits.
	resting    []string
	leastBytes int64
	leastLoad  float64
}

func checkLook(look time.Duration) error {
	if look < 0 || look > maxLook {
		return refusal.New(refusal.Usage, "cannot measure writes for %s", look).Then("give a time of up to %s", maxLook)
	}
	return nil
}

// Plan is a list of moves and what they lead to.
type Plan struct {
	By               planner.Measure    `json:"by"`
	Drain            string             `json:"drain,omitempty"`
	Spread           *Spread            `json:"spread"` // nil in a saved plan
	Shards           []planner.Outcome  `json:"shards"`
	Splits           []Split            `json:"splits"`
	Moves            []Move             `json:"moves"` // in order; the first is the canary
	Bytes            int64              `json:"bytes"`
	Estimate         *estimate.Estimate `json:"estimate"` // nil without moves
	EstimatedSeconds float64            `json:"estimated_seconds"`
	EstimateMeasured bool               `json:"estimate_measured"` // it is scaled by how long this cluster's moves have taken
	Sampled          bool               `json:"sampled"`           // some table was too large to read in full
	Notes            []string           `json:"notes"`
	Shortfall        string             `json:"shortfall,omitempty"` // why the spread stays above the threshold
}

// Spread is the largest distance of a shard from its even share, as a fraction of that share.
type Spread struct {
	Threshold float64 `json:"threshold"`
	Before    float64 `json:"before"`
	After     float64 `json:"after"`
}

// Move is one line of a plan.
type Move struct {
	Bucket string `json:"bucket"`
	Source string `json:"source"`
	Target string `json:"target"`
	Bytes  int64  `json:"bytes"`
	Rows   int64  `json:"rows"`
}

// Make measures the cluster and plans. It moves nothing.
func Make(ctx context.Context, c *cluster.Cluster, r Request) (*Plan, error) {
	goal := planner.Goal{By: cmp.Or(r.By, planner.BySize), Threshold: r.Threshold}
	if goal.By == planner.ByLoad {
		r.Look = cmp.Or(r.Look, DefaultLook)
	}
	if err := cmp.Or(checkLook(r.Look), goal.Check()); err != nil {
		return nil, err
	}
	if r.Drain != "" {
		if err := checkDrainable(ctx, c, r.Drain); err != nil {
			return nil, err
		}
	}
	s, err := takeSurvey(ctx, c, surveyOptions{window: r.Look})
	if err != nil {
		return nil, err
	}
	return s.plan(ctx, c, r)
}

func (s *survey) plan(ctx context.Context, c *cluster.Cluster, r Request) (*Plan, error) {
	input, notes, err := s.input(ctx, c, r)
	if err != nil {
		return nil, err
	}
	goal := planner.Goal{By: cmp.Or(r.By, planner.BySize), Threshold: r.Threshold}
	made, err := planner.Make(input, goal)
	aim, uneven := goal, made.SpreadAfter > goal.Threshold
	if err == nil && (len(made.Moves) > 0 || uneven) && (goal.By == planner.ByLoad || goal.By == planner.BySize && s.sampled) {
		// The next sample will differ a little. A plan that stopped at the threshold's edge would then be followed by another.
		aim.Threshold /= 2
		if len(made.Moves) > 0 {
			made, err = planner.Make(input, aim)
		}
	}
	if err == nil && uneven && s.byKey != nil && goal.By != planner.ByCount {
		sp := splitter{cluster: c, survey: s, input: input, goal: aim, leastBytes: r.leastBytes, leastLoad: r.leastLoad}
		made, err = sp.improve(ctx, made)
		notes = append(notes, sp.notes...)
	}
	if err != nil {
		return nil, err
	}
	moves := seq.Map(made.Moves, func(m planner.Move) Move { return s.move(m.Bucket, m.To) })
	plan := s.describe(c.Config, moves)
	plan.By, plan.Drain, plan.Notes = goal.By, r.Drain, notes
	plan.Spread = &Spread{Threshold: goal.Threshold, Before: made.SpreadBefore, After: made.SpreadAfter}
	if made.SpreadAfter > goal.Threshold && r.Drain == "" {
		plan.Shortfall = planner.Shortfall(input, goal)
	}
	return plan, s.addEstimate(ctx, c, plan)
}

// shardsOf gives the planner the configuration's shards.
func shardsOf(cfg *config.Config) (shards []planner.Shard) {
	for _, name := range cfg.ShardNames() {
		p := cfg.Placement[name]
		shards = append(shards, planner.Shard{Name: name, Weight: *cmp.Or(p.Weight, new(1.0)), Capacity: int64(p.Capacity), Closed: p.Closed})
	}
	return shards
}

// configured returns the buckets of a configuration key in their canonical spelling.
func configured(ctx context.Context, c *cluster.Cluster, key string, written []string) ([]string, error) {
	if len(written) == 0 {
		return nil, nil
	}
	buckets, _, err := c.CanonAll(ctx, written)
	if r := refusal.From(err); err != nil && r.Status == refusal.Usage {
		return nil, refusal.New(refusal.Usage, "%s, %s: %s", c.Config.Path, key, r.Problem).Then("%s", r.Remedy)
	}
	return buckets, err
}

// pinnedAmong returns the buckets that the configuration pins, or that more names. An interval pins every known bucket that it overlaps.
func pinnedAmong(ctx context.Context, c *cluster.Cluster, known []string, more ...string) (map[string]bool, error) {
	named, err := configured(ctx, c, "pinned", c.Config.Pinned)
	return seq.Set(c.Space.Meant(append(named, more...), known)), err
}

func (s *survey) names() []string { return slices.Collect(maps.Keys(s.buckets)) }

func (s *survey) input(ctx context.Context, c *cluster.Cluster, r Request) (in planner.Cluster, notes []string, err error) {
	drain := r.Drain
	pinned, err := pinnedAmong(ctx, c, s.names(), r.resting...)
	if err != nil {
		return in, nil, err
	}
	alone, err := configured(ctx, c, "isolated", c.Config.Isolated)
	if err != nil {
		return in, nil, err
	}
	isolated, notes := seq.Set(alone), []string{}
	for _, bucket := range slices.Concat(slices.Sorted(maps.Keys(pinned)), seq.Distinct(alone)) {
		if _, known := s.buckets[bucket]; !known {
			notes = append(notes, fmt.Sprintf("%s names bucket %s, which no shard owns", c.Config.Path, refusal.Arg(bucket)))
		}
	}
	live, err := c.Catalog.Live(ctx)
	if err != nil {
		return in, nil, err
	}
	for _, m := range live {
		size := s.buckets[m.Bucket]
		if m.Goal == catalog.Cutover && size.Shard == m.Source {
			size.Shard = m.Target
			s.buckets[m.Bucket] = size
		}
		if size.Shard == drain && drain != "" {
			return in, nil, refusal.New(refusal.Refused, "bucket %s is already moving from %s to %s", refusal.Arg(m.Bucket), m.Source, m.Target).
				Then("let that finish, or run: bucketshift cancel %s", refusal.Arg(m.Bucket))
		}
		pinned[m.Bucket], isolated[m.Bucket] = true, false
		if m.Alone() {
			notes = append(notes, fmt.Sprintf("bucket %s is already moving; the plan counts it on %s", refusal.Arg(m.Bucket), size.Shard))
		} else if note := fmt.Sprintf("group %d is already moving; the plan leaves its buckets alone", m.Group); !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	reserved, count := map[string]bool{}, map[string]int{}
	for bucket, size := range s.buckets {
		b := planner.Bucket{ID: bucket, Shard: size.Shard, Bytes: size.Bytes, Load: s.load[bucket], Pinned: pinned[bucket], Alone: isolated[bucket]}
		reserved[b.Shard], count[b.Shard] = b.Alone, count[b.Shard]+1
		if drain != "" {
			b.Pinned, b.Alone = b.Pinned || b.Shard != drain, false
		}
		in.Buckets = append(in.Buckets, b)
	}
	for _, shard := range shardsOf(c.Config) {
		shard.Other, shard.Drain = s.other[shard.Name], shard.Name == drain
		shard.Closed = shard.Closed || drain != "" && reserved[shard.Name] && count[shard.Name] == 1
		in.Shards = append(in.Shards, shard)
	}
	return in, notes, nil
}

func (s *survey) move(bucket, target string) Move {
	size := s.buckets[bucket]
	return Move{Bucket: bucket, Source: size.Shard, Target: target, Bytes: size.Bytes, Rows: size.Rows}
}

func (s *survey) describe(cfg *config.Config, moves []Move) *Plan {
	plan := &Plan{By: planner.BySize, Splits: s.splitsFor(moves), Moves: moves, Sampled: s.sampled, Notes: []string{}, Shards: make([]planner.Outcome, len(cfg.Shards))}
	shards, target := map[string]*planner.Outcome{}, map[string]string{}
	for i, name := range cfg.ShardNames() {
		plan.Shards[i].Name, shards[name] = name, &plan.Shards[i]
	}
	for _, m := range moves {
		target[m.Bucket] = m.Target
		plan.Bytes += m.Bytes
		shards[m.Target].Needs += m.Bytes
	}
	for bucket, size := range s.buckets {
		if owner := shards[size.Shard]; owner != nil {
			owner.Before.Add(size.Bytes, size.Rows, s.load[bucket])
			shards[cmp.Or(target[bucket], size.Shard)].After.Add(size.Bytes, size.Rows, s.load[bucket])
		}
	}
	if s.byKey != nil {
		s.countIntervals(plan, shards)
	}
	return plan
}

// countIntervals counts the buckets as they are and will be. The survey may have cut more than the plan does.
func (s *survey) countIntervals(plan *Plan, shards map[string]*planner.Outcome) {
	before := map[string]int64{}
	for _, entry := range s.byKey {
		before[entry.Value.Owner]++
	}
	after := maps.Clone(before)
	for _, split := range plan.Splits {
		after[split.Shard] += int64(len(split.Into) - 1)
	}
	for _, m := range plan.Moves {
		after[m.Source]--
		after[m.Target]++
	}
	for name, shard := range shards {
		shard.Before.Buckets, shard.After.Buckets = before[name], after[name]
	}
}
