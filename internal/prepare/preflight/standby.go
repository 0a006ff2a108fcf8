package preflight

import (
	"context"

	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/platform"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// standby tries to read from the shard's entry under [standbys]. A move also runs without it.
func (c *checker) standby(ctx context.Context, s *side) error {
	if s.Standby == nil {
		return nil
	}
	var theirs pg.Origins
	trouble, err := standby.Estimate(ctx, s.Server, s.DB, func(ctx context.Context, from standby.Source) (err error) {
		theirs, err = pg.ReadOrigins(ctx, from.DB)
		return err
	})
	if err != nil {
		return err
	}
	if trouble != "" {
		c.add(Warning, s.Name, found("%s", trouble).Then("let it catch up, or correct its URL under [standbys] in %s", c.cluster.Config.Path))
		return nil
	}
	c.add(Info, s.Name, found("its standby is current, so the copy, the full comparison and size estimates will read from it"))
	if s.downstream.Slots(config.Application, config.Marked) == nil { // no origin is taken
		return nil
	}
	ours, err := pg.ReadOrigins(ctx, s.DB)
	if err == nil && theirs.Limit < ours.Limit {
		level := Warning
		if theirs.Limit < ours.Used+max(ours.Spare(), subscribers.LeastOrigins) { // which one move may take
			level = Error
		}
		c.add(level, s.Name, found("its standby has room for %d replication origins and the primary for %d; a standby that runs out of them shuts down", theirs.Limit, ours.Limit).
			Then("%s", platform.Remedy(ctx, s.DB, ours.Setting, ours.Limit)))
	}
	return err
}

// standbys finds the standbys whose progress a move cannot see, and the idle slots that it will wait for.
func (c *checker) standbys(s *side) {
	pg.Each(s.batch.Queue(`SELECT DISTINCT name FROM bucketshift.streaming_standbys() WHERE flushed IS NULL`), func(hidden struct{ Name string }) {
		c.add(Warning, s.Name, found("the role cannot see the position of standby %s, so a cutover or a cleanup will wait for it", refusal.Arg(hidden.Name)).
			Then("GRANT pg_read_all_stats TO %s;", s.Role))
	})
	pg.Each(s.batch.Queue(`SELECT name FROM bucketshift.idle_slots() WHERE NOT waived`), func(slot struct{ Name string }) {
		c.add(Warning, s.Name, found("nothing streams from the physical slot %s, so a cutover or a cleanup will wait for its standby", slot.Name).
			Then("bring that standby back; if the slot is a backup's, or its standby will not be promoted as it is, run: bucketshift waive %s %s", s.Name, slot.Name))
	})
}
