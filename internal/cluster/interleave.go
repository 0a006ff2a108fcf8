package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A shard that has yet to be altered goes on issuing numbers. The others start this far ahead of it.
const interleaveHeadroom = 1000

type placedSequence struct {
	shard *Shard
	schema.Sequence
}

// interleave gives every sequence of a moving or shared table the step n, and on each shard another remainder.
// A shard whose sequence has that step and a remainder of its own keeps it, so a new shard can join later.
func (c *Cluster) interleave(ctx context.Context, n int) error {
	var names []schema.Name
	copies := map[schema.Name][]placedSequence{}
	for _, name := range c.Config.ShardNames() {
		shard, err := c.Shard(ctx, name)
		if err != nil {
			return err
		}
		layout, err := c.Layout(ctx, shard)
		if err != nil {
			return err
		}
		sequences, err := schema.ReadSequences(ctx, shard.DB, layout.SequenceNames())
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, s := range sequences {
			if copies[s.Name] == nil {
				names = append(names, s.Name)
			}
			copies[s.Name] = append(copies[s.Name], placedSequence{shard, s})
		}
	}
	for _, name := range names {
		if err := interleaveOne(ctx, copies[name], int64(n)); err != nil {
			return err
		}
	}
	return nil
}

func interleaveOne(ctx context.Context, copies []placedSequence, n int64) error {
	sign := int64(1)
	if copies[0].Step < 0 {
		sign = -1
	}
	remainder := func(v int64) int64 { return (v%n + n) % n }
	var taken []int64
	var pending []placedSequence
	for _, s := range copies {
		if s.Step == sign*n && !slices.Contains(taken, remainder(sign*s.Last)) {
			taken = append(taken, remainder(sign*s.Last))
		} else if !s.Cycles {
			pending = append(pending, s)
		}
	}
	for _, s := range pending {
		free := int64(0)
		for slices.Contains(taken, free) {
			free++
		}
		taken = append(taken, free)
		// Read again for each shard, so that the headroom has to last only for a moment.
		var top int64
		for _, other := range copies {
			now, err := schema.ReadSequences(ctx, other.shard.DB, []schema.Name{s.Name})
			if err != nil {
				return err
			}
			if now[0].Min <= s.Max && s.Min <= now[0].Max {
				top = max(top, sign*now[0].Last)
			}
		}
		err := pg.WithShortLock(ctx, s.shard.DB, func(tx pgx.Tx) error {
			// The first ALTER stops nextval until the commit, so the value that is read next is final.
			if _, err := tx.Exec(ctx, fmt.Sprintf("ALTER SEQUENCE %s INCREMENT BY %d", s.Name.SQL(), sign*n)); err != nil {
				return err
			}
			own, err := schema.ReadSequences(ctx, tx, []schema.Name{s.Name})
			if err != nil {
				return err
			}
			start := max(top+interleaveHeadroom, sign*own[0].Last+1)
			_, err = tx.Exec(ctx, fmt.Sprintf("ALTER SEQUENCE %s RESTART WITH %d", s.Name.SQL(), sign*(start+remainder(free-start))))
			return err
		})
		if err != nil {
			return refusal.New(refusal.Failed, "cannot interleave sequence %s on %s: %v", s.Name, s.shard.Name, err).
				Then("the role must own it, and its range must have room; then run init --interleave-sequences again")
		}
	}
	return nil
}
