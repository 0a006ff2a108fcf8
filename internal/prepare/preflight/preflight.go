// Package preflight finds every reason why a move would fail or hurt. It changes nothing.
package preflight

import (
	"cmp"
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/program"
	"github.com/bucketshift/bucketshift/internal/prepare/grants"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Request is a move to check.
type Request struct {
	Buckets        []string // that would travel as one group
	Source, Target string
	Forced         []string // of those, the ones whose rows on the target may be overwritten
	Queued         bool     // it will wait for its turn, so it needs no free slot yet
	Started        bool     // the rows on the target are its own, and so is a slot
	Connected      bool     // its driver has its connections already
	// Thorough also reads the bucket's rows, which a move leaves to its own proof, and demands a way back.
	Thorough   bool
	AllowDrift bool // shared rows may differ
}

// Move checks one move. back gathers what would stand in the way of its rollback.
func Move(ctx context.Context, cl *cluster.Cluster, r Request) (Report, error) {
	c, back := &checker{cluster: cl, buckets: r.Buckets}, &checker{cluster: cl}
	sides := c.open(ctx, r.Source, r.Target)
	source, target := sides[0], sides[1]
	both, hasSlot := source != nil && target != nil, r.Queued || r.Started
	c.hooks(r.Source, hasSlot)
	var unpublishable []grants.Lack // on the target
	c.onEach(sides, func(s *side) error {
		if s == source {
			c.asSource(ctx, s, hasSlot)
			c.privileges(s, grants.Use{Source: true})
			back.asTarget(s, grants.Use{Target: true})
		} else {
			c.asTarget(s, grants.Use{Target: true, Enforce: source != nil && source.triggers.On && len(s.triggers.Uncovered(s.layout)) > 0})
			c.asEither(s)
			s.guards = fence.Ask(&s.withState, r.Buckets)
			back.sourceSettings(s, hasSlot)
			grants.Ask(&s.batch, s.layout, grants.Use{Source: true}, func(lack grants.Lack) {
				unpublishable = append(unpublishable, lack)
				back.add(Error, s.Name, mayNot(lack))
			})
		}
		if !hasSlot && !r.Connected {
			c.connections(s)
		}
		if r.Thorough {
			s.askConstraints()
		}
		if err := cmp.Or(c.readDownstream(ctx, s, hasSlot || r.Connected), c.readState(ctx, s)); err != nil || !r.Thorough && !s.downstream.UsesOrigin() {
			return err // a move finds out by itself whether it can read on a standby
		}
		return c.standby(ctx, s)
	})
	if source != nil && r.Thorough {
		c.run(source.Name, c.longWriters(ctx, source, r))
	}
	if both {
		c.homes(ctx, !r.Thorough, r.Source, r.Target)
		c.downstreamOfMove(ctx, source, target)
		if c.run(target.Name, c.definitions(ctx, source, target, r)); source.layout.WholeTables() && c.failed() {
			return c.report() // the other checks would ask the target about what it lacks
		}
		c.between(ctx, source, target)
		c.onlyOn(source, target, c.differences(source, target))
	}
	sound := both && !c.failed()
	if sound || both && r.Thorough {
		c.run(source.Name, c.rows(ctx, source, target, r))
	}
	var sizing error
	c.onEach(sides, func(s *side) error {
		if s == source {
			sizing = c.size(ctx, s, r.Buckets)
		}
		switch {
		case !sound:
			return nil
		case s == source:
			return c.missingPartitions(ctx, s, r)
		}
		c.watch(source, s, unpublishable, hasSlot)
		return c.targetRows(ctx, s, r)
	})
	if both {
		c.wayBack(ctx, back, source, target, r)
	}
	if !c.failed() { // a finding, such as a missing privilege, may be why there is no estimate
		c.run(r.Source, sizing)
	}
	return c.report()
}

// Bucket thoroughly checks a move of a bucket, as the user spelled it, from wherever it is now.
func Bucket(ctx context.Context, cl *cluster.Cluster, written, target string, allowDrift bool) (Report, error) {
	if _, err := cl.Config.Shard(target); err != nil {
		return Report{}, err
	}
	bucket, err := cl.Canon(ctx, written)
	if err != nil {
		return Report{}, err
	}
	if report := Unsettled(ctx, cl, []string{bucket}); report.Err() != nil {
		return report, nil
	}
	owner, err := cl.Sender(ctx, bucket, target)
	if err != nil {
		return Report{}, err
	}
	if owner.Owner == target {
		return Report{Findings: []Finding{{Level: Info, Shard: target, Problem: "bucket " + refusal.Arg(bucket) + " is there already"}}}, nil
	}
	return Move(ctx, cl, Request{
		Buckets: []string{bucket}, Source: owner.Owner, Target: target, Started: owner.State == fence.Migrating && owner.Peer == target,
		Thorough: true, AllowDrift: allowDrift,
	})
}

// Unsettled finds what a failover or a restore has left of some buckets. Until that is recovered, their moves cannot be checked.
func Unsettled(ctx context.Context, cl *cluster.Cluster, buckets []string) Report {
	c := &checker{cluster: cl}
	c.needsRecovery(ctx, buckets)
	report, _ := c.report() // that check has only findings
	return report
}

// Cluster checks every shard as a source and as a target.
func Cluster(ctx context.Context, cl *cluster.Cluster) (Report, error) {
	c := &checker{cluster: cl}
	sides := slices.DeleteFunc(c.open(ctx, cl.Config.ShardNames()...), func(s *side) bool { return s == nil })
	c.needsRecovery(ctx, nil)
	if len(sides) == len(cl.Config.Shards) {
		c.homes(ctx, false, cl.Config.ShardNames()...)
	}
	c.hooks(cl.Config.Shards[0].Name, false)
	c.onEach(sides, func(s *side) error {
		c.asSource(ctx, s, false)
		c.asTarget(s, grants.Use{Source: true, Target: true})
		c.connections(s)
		return cmp.Or(c.readDownstream(ctx, s, false), c.readState(ctx, s), c.standby(ctx, s))
	})
	model := slices.IndexFunc(sides, func(s *side) bool { return len(s.layout.Moving) > 0 })
	for i, s := range sides {
		c.downstream(ctx, s, sides...)
		c.run(s.Name, c.bucketProblems(ctx, s))
		if model < 0 || i == model {
			continue
		}
		for _, pair := range [][2]*side{{sides[model], s}, {s, sides[model]}} {
			// A layout can be paired only once.
			if fresh := c.open(ctx, pair[0].Name, pair[1].Name); fresh[0] != nil && fresh[1] != nil {
				c.between(ctx, fresh[0], fresh[1])
			}
		}
		c.onlyOn(sides[model], s, c.differences(sides[model], s))
		c.onlyOn(s, sides[model], c.differencesBack(s, sides[model]))
	}
	return c.report()
}

func (c *checker) asSource(ctx context.Context, s *side, hasSlot bool) {
	if len(s.layout.Moving) == 0 && len(s.layout.Problems) == 0 && !s.layout.WholeTables() {
		c.add(Error, s.Name, found("no table has the bucket column").Then("correct bucket_column; for an empty shard, run: bucketshift init --copy-schema"))
	} else if s.layout.Kind != c.cluster.Space.Kind && s.layout.Kind != "" {
		c.add(Error, s.Name, found("the bucket column is now of a %s type, and the buckets are %s", s.layout.Kind, c.cluster.Space.Kind).Then("run bucketshift uninstall, then init"))
	}
	c.add(Error, s.Name, s.layout.Problems...)
	if !s.triggers.On {
		c.add(Warning, s.Name, found("enforce is off, so a write that skips the guard is caught only if it runs during the move").Then("bucketshift enforce on"))
	}
	c.sourceSettings(s, hasSlot)
	c.transactions(s)
	c.bucketIndexes(s)
	c.optionalParents(s)
	c.conversions(s)
	c.keylessScans(s)
	c.virtualColumns(s)
	c.sharedTenantRows(s)
	c.run(s.Name, c.unlistedTypes(ctx, s))
	c.run(s.Name, c.staying(ctx, s))
	c.asEither(s)
}

func (c *checker) asTarget(s *side, use grants.Use) {
	c.firingTriggers(s)
	c.privileges(s, use)
}

func (c *checker) asEither(s *side) {
	if uncovered := s.triggers.Uncovered(s.layout); s.triggers.On && len(uncovered) > 0 {
		c.add(Warning, s.Name, found("enforce does not yet cover %s", namesOf(uncovered)).Then("bucketshift enforce on (the next move does so too)"))
	}
	c.locks(s)
	c.standbys(s)
	c.subscriptions(s)
	c.backupsAndPublications(s)
}

func (c *checker) between(ctx context.Context, source, target *side) {
	c.pair(source, target)
	c.alike(source, target)
	c.run(target.Name, c.sequences(ctx, source, target))
}

// pair pairs the source's layout with the target's, and finds their differences.
func (c *checker) pair(source, target *side) {
	own := len(source.layout.Problems)
	source.layout.Pair(target.layout, source.Name, target.Name)
	c.add(Error, target.Name, source.layout.Problems[own:]...)
}

// hooks checks that the hooks' programs exist. A missing one is only a warning where the driver may be on another machine.
func (c *checker) hooks(shard string, elsewhere bool) {
	level := Error
	if elsewhere {
		level = Warning
	}
	c.add(level, shard, program.Check(c.cluster.Config))
}

// needsRecovery finds what a failover or a restore has left. It takes nil for all buckets.
// It does not wait again for shards that have failed already.
func (c *checker) needsRecovery(ctx context.Context, buckets []string) {
	silent := map[string]error{}
	for _, f := range c.reported.Findings {
		if f.status == refusal.Failed {
			silent[f.Shard] = found("%s", f.Problem)
		}
	}
	for _, u := range failover.Survey(ctx, c.cluster, failover.Request{Buckets: buckets, Silent: silent}).Unsettled {
		c.add(Error, u.Shard, found("%s", u.Problem).Then("%s", u.Remedy))
	}
}
