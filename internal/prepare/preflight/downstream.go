package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// readDownstream sends the batch, and finds the consumers of a shard's changes. holding says that the move has taken its origins already.
func (c *checker) readDownstream(ctx context.Context, s *side, holding bool) (err error) {
	consumed := false
	pg.Each(s.batch.Queue(subscribers.ConsumersSQL), func(subscribers.Consumer) { consumed = true })
	if err := s.send(ctx); err != nil || !consumed {
		return err
	}
	if s.downstream, err = subscribers.AwaitDownstream(ctx, s.DB, c.cluster.Config); err != nil || holding {
		return err
	}
	return s.downstream.CheckRoom(ctx, s.DB)
}

// downstreamOfMove refuses a move whose copy a consumer would see wrongly. The source's consumers matter to cleanup and rollback.
func (c *checker) downstreamOfMove(ctx context.Context, source, target *side) {
	c.downstream(ctx, target, source)
	if len(source.downstream.Consumers) > 0 {
		c.run(target.Name, c.unpublished(ctx, source, target))
		return
	}
	for _, slot := range target.downstream.Slots(config.Application) {
		c.add(Error, target.Name, found("the reader of slot %s must see only the application's writes, and has no slot on %s, so it would never get the bucket's rows", slot, source.Name).
			Then("# in place of its section; or subscribe it to %s too\n[slots.%s]\nsees = %q", source.Name, slot, config.Everything))
	}
}

// downstream says what each consumer of a shard will see, and refuses those that would not see what the configuration says.
func (c *checker) downstream(ctx context.Context, s *side, others ...*side) {
	d := s.downstream
	// Where no other shard has a slot, nobody here can be following them all.
	proposed := config.Everything
	if slices.ContainsFunc(others, func(other *side) bool { return other != s && len(other.downstream.Consumers) > 0 }) {
		proposed = config.Application
	}
	obstacles := d.Obstacles(proposed)
	c.add(Error, s.Name, obstacles...)
	for _, consumer := range d.Consumers {
		if consumer.Plugin == "pgoutput" {
			c.add(Info, s.Name, found("a reader that asks for logical messages, as Debezium does, gets one for each transaction of a moving bucket").
				Then(`give Debezium message.prefix.exclude.list=bucketshift[.].*`))
		}
		if obstacles == nil {
			c.add(Info, s.Name, found("the reader of slot %s (%s) will see %s", consumer.Slot, consumer.Plugin, willSee[consumer.Sees]))
		}
	}
	if d.UsesOrigin() {
		room, err := pg.ReadOrigins(ctx, s.DB)
		c.run(s.Name, err)
		c.add(Info, s.Name, found("copies and deletes here carry a replication origin: %d are free, and a move or a cleanup needs %d", room.Free(), subscribers.LeastOrigins).
			Then("keep %s at %d or more on each standby, which shuts down if it runs out of them", room.Setting, room.Limit))
	}
}

var willSee = map[config.Sees]string{
	config.Application: "neither the copy of a bucket nor its cleanup",
	config.Everything:  "a bucket that arrives as INSERTs, and its cleanup as DELETEs",
	config.Marked:      "the copy of a bucket and its cleanup, unless it drops the transactions whose origin begins with bucketshift_",
}

// backupsAndPublications warns of replication and backups that know nothing of bucketshift.
func (c *checker) backupsAndPublications(s *side) {
	if s.triggers.On {
		c.add(Info, s.Name, found("the guard triggers call functions in the bucketshift schema, so they do not restore from a dump without it (pg_dump -N, -n or -t)").
			Then("dump the bucketshift schema too; or restore without stopping at errors, since only those triggers fail, and run: bucketshift init && bucketshift enforce on"))
	}
	pg.Each(s.batch.Queue(subscribers.PublicationsSQL), func(p subscribers.Publication) { c.add(Warning, s.Name, p.Warning()) })
}

// subscriptions refuses the subscriptions that write into a moving table. They pass no guard, and do not follow a bucket.
func (c *checker) subscriptions(s *side) {
	s.withState.Add(`
		SELECT quote_ident(subname), string_agg(srrelid::regclass::text, E'\n' ORDER BY srrelid::regclass::text)
		  FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid WHERE srrelid = ANY ($1::oid[]) GROUP BY subname ORDER BY subname`,
		pipeline.Text(pg.OIDArray(schema.OIDs(schema.WithPartitions(s.layout.Moving...))))).Each(func(row pipeline.Row) {
		name, tables := string(row[0]), strings.Split(string(row[1]), "\n")
		c.add(Error, s.Name, found("subscription %s writes into %s, and would not follow a bucket that moves: "+
			"its next row of that bucket would land in the old copy, or halt the subscription", name, few(tables)).
			Then("-- once those rows come by guarded writes; or, if they are to stay, give these tables ignore = true\nDROP SUBSCRIPTION %s;", name))
	})
}
