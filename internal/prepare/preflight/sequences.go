package preflight

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// sequences refuses a move between shards that could issue the same key, or after which the bucket's own numbers could repeat.
func (c *checker) sequences(ctx context.Context, source, target *side) error {
	var f verify.Pipelines
	states := source.layout.AskSequences(&f.Source, &f.Target)
	err := f.To(ctx, verify.Sides{Source: source.DB, Target: target.DB})
	target.interleavedFor = schema.InterleavedFor(states)
	if err == nil {
		c.sequenceFaults(states, source.Name, target.Name)
		err = c.reissued(ctx, source, target, states)
	}
	if pg.Code(err) == pg.InsufficientPrivilege {
		return nil // a finding of its own
	}
	return err
}

func (c *checker) sequenceFaults(states []schema.SequenceState, source, target string) {
	var overlapping []string
	unowned, shards := false, schema.InterleavedFor(states)
	for _, s := range states {
		if s.Fault() == schema.Overlapping {
			overlapping, unowned = append(overlapping, s.Target.String()), unowned || s.Table == ""
		} else {
			c.add(Error, target, s.Problem(source, target, shards))
		}
	}
	if len(overlapping) > 0 {
		c.add(Error, target, schema.SequencesOverlap(few(overlapping), unowned, target, shards))
	}
}

// heldSQL samples a column's values at both ends of a range, through its index, for one that a sequence's steps would hit.
const heldSQL = `
	SELECT value FROM (
	  (SELECT %[2]s AS value FROM %[1]s WHERE %[2]s BETWEEN $1::bigint AND $2::bigint ORDER BY 1 LIMIT 100)
	  UNION ALL
	  (SELECT %[2]s FROM %[1]s WHERE %[2]s BETWEEN $1::bigint AND $2::bigint ORDER BY 1 DESC LIMIT 100)) ends
	 WHERE (value::numeric - $3::bigint) %% $4::bigint = 0 LIMIT 1`

// reissued finds sequences that are apart by their definitions, though the source has a key that the target has yet to issue.
// That happens after a restore of the target, if they were interleaved by hand from below, or if ids are taken in blocks.
func (c *checker) reissued(ctx context.Context, source, target *side, states []schema.SequenceState) error {
	held := map[int]int64{}
	var f schema.Reads
	for i, s := range states {
		t := source.layout.Table(s.Table)
		if !s.Keyed || s.Fault() != schema.NoFault || t == nil || !t.Column(s.Column).Integer() ||
			!slices.ContainsFunc(t.Orders, func(columns []string) bool { return columns[0] == s.Column }) {
			continue
		}
		low, high := s.Theirs.Remaining()
		if s.Theirs.Step > 0 {
			high = min(high, s.Ours.Last)
		} else {
			low = max(low, s.Ours.Last)
		}
		if low > high || s.Theirs.Cycles {
			continue
		}
		f.Of(t, fmt.Sprintf(heldSQL, t.From(), pg.Ident(s.Column)), pipeline.Int(low), pipeline.Int(high), pipeline.Int(s.Theirs.Last), pipeline.Int(s.Theirs.Step)).
			Each(func(row pipeline.Row) { held[i] = row.Int(0) })
	}
	if err := f.To(ctx, source.DB); err != nil {
		return err
	}
	for i, s := range states {
		value, ok := held[i]
		if !ok {
			continue
		}
		// A move the other way may have brought a value that the target issued since it was read.
		now, err := schema.ReadSequences(ctx, target.DB, []schema.Name{s.Target})
		if err != nil {
			return err
		}
		if low, high := now[0].Remaining(); low <= value && value <= high {
			s.Theirs = now[0]
			c.add(Error, target.Name, found("sequence %s would issue %d, which %s has already in %s", s.Target, value, source.Name, source.layout.Table(s.Table)).
				Then("%s", reissueRemedy(s, target.Name, target.interleavedFor)))
		}
	}
	return nil
}

func reissueRemedy(s schema.SequenceState, target string, shards int64) string {
	interleave := fmt.Sprintf("bucketshift init --interleave-sequences %d", shards)
	skip, last := s.Theirs.Past(s.Ours)
	switch {
	case skip == 0:
		return fmt.Sprintf("on %s, give sequence %s a MINVALUE and a MAXVALUE between which no shard has a key", target, s.Target)
	case s.Theirs.Unused() && s.Theirs.Start == s.Ours.Start:
		return interleave
	case s.Theirs.Shards == 0:
		return fmt.Sprintf("on %s: SELECT setval(%s, %d); -- but if the application takes a block of ids for each nextval, "+
			"give each shard's sequence a MINVALUE and a MAXVALUE of its own", target, pg.Literal(s.Target.SQL()), last)
	}
	return fmt.Sprintf("on %s: SELECT setval(%s, %d);", target, pg.Literal(s.Target.SQL()), last)
}
