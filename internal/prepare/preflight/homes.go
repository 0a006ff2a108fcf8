package preflight

import (
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/home"
)

// homes looks at the copies of home tables on some shards.
func (c *checker) homes(ctx context.Context, forMove bool, shards ...string) {
	homes := home.Shards(c.cluster.Config.Tables)
	if len(homes) == 0 {
		return
	}
	plan, err := c.cluster.HomePlan(ctx, slices.Concat(homes, shards))
	if err != nil {
		c.run(homes[0], err)
		return
	}
	for _, obstacle := range plan.Obstacles {
		c.add(Error, obstacle.Shard, obstacle.Refusal)
	}
	if len(plan.Steps) > 0 {
		c.add(Error, plan.Steps[0].On.Name, found("the publications and subscriptions of the home tables do not match the current rules and tables").
			Then("bucketshift init, which runs or prints:\n%s", home.Script(plan.Steps)))
		return
	}
	for _, s := range c.cluster.Homes(ctx).Subscriptions {
		if s.Problem == "" {
			continue
		}
		level := Warning
		// A move repairs a stale copy on its target by itself, and does not cut over before that.
		blocks := s.Condition == home.Missing || s.Condition == home.Disabled || s.Condition == home.HandingOver || s.Condition == home.Stale && !forMove
		if blocks && slices.Contains(shards, s.Shard) {
			level = Error
		}
		if s.Condition == home.Missing && c.cluster.Space.WholeTables() { // init passes over a shard that has only tenants' tables, or none
			s.Remedy = "run: bucketshift init --copy-schema"
		}
		c.add(level, s.Shard, found("%s", s.Problem).Then("%s", s.Remedy))
	}
}
