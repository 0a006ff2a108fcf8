package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/readiness"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// readState reads all that the application's statements depend on there. It comes before the layout is paired.
func (c *checker) readState(ctx context.Context, s *side) (err error) {
	shard := readiness.Shard{Name: s.Name, DB: s.DB, Layout: s.layout, Cache: c.cluster.Definitions(s.Name)}
	if s.state, err = readiness.Read(ctx, shard, c.cluster.Config.Tables, &s.withState); err != nil {
		return err
	}
	c.add(Error, s.Name, s.state.Unreadable()...)
	return nil
}

// differences lists what one shard has and another lacks or has otherwise.
func (c *checker) differences(has, lacks *side) []readiness.Difference {
	if has.state == nil || lacks.state == nil { // why is a finding of its own
		return nil
	}
	return has.state.Compare(lacks.state, c.buckets)
}

// differencesBack leaves out what the comparison the other way has named.
func (c *checker) differencesBack(has, lacks *side) []readiness.Difference {
	return slices.DeleteFunc(c.differences(has, lacks), func(d readiness.Difference) bool { return d.Otherwise || d.Intrusive })
}

// Beyond so many remedies, a finding names the command that runs them.
const maxRemedies = 60

// onlyOn makes one finding of each weight for what is missing, and one for what differs. After a cutover to the shard
// that lacks them, the application's statements could fail, give other results, or show a tenant the rows of others.
func (c *checker) onlyOn(has, lacks *side, differences []readiness.Difference) {
	for weight, level := range map[readiness.Weight]Level{readiness.Blocking: Error, readiness.Minor: Warning} { // report sorts by level
		for _, otherwise := range []bool{false, true} {
			var names, remedies []string
			copyable := true
			for _, d := range differences {
				if d.Weight != weight || d.Otherwise != otherwise {
					continue
				}
				if remedies, copyable = append(remedies, d.Remedy), copyable && d.Copyable(); !d.Implied {
					names = append(names, refusal.Printable(d.ID)+d.Detail)
				}
			}
			if names == nil {
				continue
			}
			finding := found("%s is on %s and not on %s", names[0], has.Name, lacks.Name)
			if otherwise {
				finding = found("%s differs between %s and %s", names[0], lacks.Name, has.Name)
			} else if level == Warning {
				finding = found("%s lacks %s, which %s has", lacks.Name, names[0], has.Name)
			}
			if len(names) > 1 {
				finding.Problem += "; the same goes for " + few(names[1:])
			}
			if len(remedies) > maxRemedies && copyable {
				remedies = nil
			}
			if copyable {
				remedies = append(remedies, "-- bucketshift init --copy-schema copies this from the first shard with buckets")
			}
			c.add(level, lacks.Name, finding.Then("%s\n-- If that is intended, name it under may_differ in the configuration.", strings.Join(remedies, "\n")))
		}
	}
}

// End is a move's source or target.
type End struct {
	Shard  *cluster.Shard
	Layout *schema.Layout
}

// Again repeats the checks that DDL can have undone since a move began, and that its comparison of the rows does not make.
func Again(ctx context.Context, cl *cluster.Cluster, buckets []string, from, to End) (Report, error) {
	c := &checker{cluster: cl, buckets: buckets}
	source, target := &side{Shard: from.Shard, layout: from.Layout}, &side{Shard: to.Shard, layout: to.Layout}
	ask := func(s *side) error {
		c.subscriptions(s)
		return c.readState(ctx, s)
	}
	if err := pipeline.Both(func() error { return ask(source) }, func() error { return ask(target) }); err != nil {
		return Report{}, err
	}
	// A table that stays may be an analyst's own. If it has rows and no rule, the cutover is refused for those.
	c.onlyOn(source, target, slices.DeleteFunc(c.differences(source, target), func(d readiness.Difference) bool { return d.Staying }))
	return c.report()
}
