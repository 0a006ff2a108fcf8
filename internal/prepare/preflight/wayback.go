package preflight

import (
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/schema"
)

// wayBack completes what back has found against a rollback, and reports it. It comes last, since it pairs the target's layout.
// A move that cannot be rolled back can still be made, so only a thorough check takes that for an error.
func (c *checker) wayBack(ctx context.Context, back *checker, source, target *side, r Request) {
	back.downstream(ctx, source, target)
	back.run(target.Name, back.staying(ctx, target))
	if r.Thorough { // it may read whole tables
		back.run(target.Name, back.unlistedTypes(ctx, target))
	}
	back.onlyOn(target, source, c.differencesBack(target, source))
	back.add(Error, target.Name, target.layout.Problems...)
	// A difference that stands in the way there would only be named a second time.
	differs := func(t *schema.Table) bool {
		ours := source.layout.Table(t.ID())
		return ours != nil && source.layout.HasProblem(ours)
	}
	target.layout.Moving, target.layout.Shared = slices.DeleteFunc(target.layout.Moving, differs), slices.DeleteFunc(target.layout.Shared, differs)
	back.pair(target, source)

	c.run(target.Name, back.failure)
	level := Warning
	if r.Thorough {
		level = Error
	}
	for _, f := range back.reported.Findings {
		alsoForward := slices.ContainsFunc(c.reported.Findings, func(known Finding) bool { return known.cause == f.cause && !known.wayBack })
		switch {
		case f.Level == Info && f.Shard == source.Name: // what its consumers will see
		case f.Level != Error || target.layout.Empty():
			continue
		case !alsoForward: // otherwise both shards have one fault, which is to be corrected on both
			f.Level, f.Problem, f.wayBack = level, "a rollback would be refused: "+f.Problem, true
		}
		c.reported.Add(f)
	}
}
