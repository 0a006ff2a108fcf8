package subscribers

import (
	"fmt"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Obstacles says why bucketshift may not copy or delete rows in the database: some consumer would see what it should not.
// proposed is what the remedy gives a slot that the configuration does not list.
func (d Downstream) Obstacles(proposed config.Sees) (obstacles []*refusal.Refusal) {
	for _, c := range d.Consumers {
		if r := d.obstacle(c, proposed); r != nil {
			obstacles = append(obstacles, r)
		}
	}
	if r := d.originRefusal; r != nil {
		obstacles = append(obstacles, refusal.New(refusal.Refused, "bucketshift cannot give its writes a replication origin for the readers of %s: %s",
			strings.Join(d.Slots(config.Application, config.Marked), ", "), r.Problem).Then("%s", r.Remedy))
	}
	return obstacles
}

// Obstacle is the first of them on a shard, or nil. Its remedy for a slot that is not listed is the one under which no reader loses rows.
func (d Downstream) Obstacle(shard string) *refusal.Refusal {
	obstacles := d.Obstacles(config.Application)
	if obstacles == nil {
		return nil
	}
	return refusal.New(refusal.Refused, "%s: %s", shard, obstacles[0].Problem).Then("%s", obstacles[0].Remedy)
}

// mustBeSeen reports whether what a consumer gets depends on an option that it connects with.
func (d Downstream) mustBeSeen(c Consumer) bool {
	return c.Option != "" && (c.Sees == config.Application || c.Sees == config.Everything && d.needsOrigin())
}

func (d Downstream) obstacle(c Consumer, proposed config.Sees) *refusal.Refusal {
	problem := func(what string) *refusal.Refusal {
		return refusal.New(refusal.Refused, "the reader of slot %s (%s) %s", c.Slot, c.Plugin, what)
	}
	const unchecked = `If it reads by SQL, or filters by origin itself, write sees = "marked" under [slots.%s]`
	switch {
	case c.Sees == "":
		return problem("gets this database's changes, and the configuration does not say whether it should see a move's own writes").
			Then(`# add to the configuration: "application" if it follows all shards, "everything" if it mirrors this one alone`+"\n[slots.%s]\nsees = %q", c.Slot, proposed)
	case c.Sees == config.Application && c.Plugin == onStandby:
		return problem("cannot be checked from the primary").
			Then(`see that each reader there skips bucketshift's writes, as with origin = none, and then write sees = "marked" under [slots.%s]`, c.Slot)
	case c.Sees == config.Application && c.Option == "":
		return problem("has no option here that skips bucketshift's writes, so it would get each row twice, and then the cleanup's DELETEs").
			Then(`a subscription gets origin = none with PostgreSQL 16 on both ends; until then give each shard a database of its own `+
				`on the subscriber, and write sees = "everything". `+unchecked, c.Slot)
	case !d.mustBeSeen(c):
		return nil
	case c.OriginHandling == Absent:
		return problem("is not connected, so nothing shows whether it skips bucketshift's writes").Then("start it. "+unchecked, c.Slot)
	case c.OriginHandling == Hidden:
		return problem("is connected, and the role cannot see whether it skips bucketshift's writes").
			Then("GRANT pg_read_all_stats TO %s; -- or raise track_activity_query_size. "+unchecked, d.role, c.Slot)
	case c.Sees == config.Application && c.OriginHandling == Takes:
		return problem("receives bucketshift's writes, so it would get each row twice, and then the cleanup's DELETEs").Then("%s", c.setOrigin("none", "give it"))
	case c.Sees == config.Everything && c.OriginHandling == Skips:
		return problem("skips the writes that bucketshift marks for other readers, so it would not get a bucket that arrives").Then("%s", c.setOrigin("any", "take away"))
	}
	return nil
}

// setOrigin assumes that a subscription's slot has its name, as it does by default.
func (c Consumer) setOrigin(origin, verb string) string {
	if c.Plugin != "pgoutput" {
		return fmt.Sprintf("%s the option %s", verb, c.Option)
	}
	return fmt.Sprintf(`ALTER SUBSCRIPTION "%s" SET (origin = %s); -- on the subscriber`, c.Slot, origin)
}
