package setup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// A shard whose sequence has yet to be altered goes on issuing values. The altered ones restart this many steps ahead of it.
const interleaveHeadroom = 1000

// placedSequence is one shard's copy of a sequence.
type placedSequence struct {
	shard  *cluster.Shard
	use    schema.SequenceUse
	column string // see filledBy
	schema.Sequence
}

// interleave keeps up to n shards from issuing the same value, wherever that would matter. Other sequences stay as they are.
func interleave(ctx context.Context, c *cluster.Cluster, n int) error {
	groups, err := findCopies(ctx, c)
	if err != nil {
		return err
	}
	for _, copies := range groups {
		switch {
		case !slices.ContainsFunc(copies, mustBeApart):
		case stepIsOurs(copies, int64(n)) && !boundedByHand(copies):
			err = interleaveOne(ctx, copies, int64(n))
		case apartByHand(copies):
			zerolog.Ctx(ctx).Info().Msgf("sequence %s stays as it is: the shards have different values already", copies[0].Name)
		default:
			err = boundApart(ctx, copies, int64(n))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findCopies returns, for each sequence, its copies on all shards.
func findCopies(ctx context.Context, c *cluster.Cluster) ([][]placedSequence, error) {
	var all []placedSequence
	for _, name := range c.Config.ShardNames() {
		shard, err := c.Shard(ctx, name)
		if err != nil {
			return nil, err
		}
		layout, err := c.Layout(ctx, shard)
		if err != nil {
			return nil, err
		}
		sequences, err := schema.ReadSequences(ctx, shard.DB, layout.SequenceNames())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for i, use := range layout.SequenceUses() {
			all = append(all, placedSequence{shard, use, filledBy(layout, use.Name), sequences[i]})
		}
	}
	return seq.Group(all, func(s placedSequence) string { return s.column }), nil
}

// filledBy names a sequence by a column that it fills. After a table was renamed, its own name can differ between shards.
func filledBy(layout *schema.Layout, sequence schema.Name) string {
	var columns []string
	for _, t := range slices.Concat(layout.Moving, layout.Shared) {
		for _, c := range t.Columns {
			if len(c.Sequences) == 1 && c.Sequences[0] == sequence {
				columns = append(columns, t.ID()+"."+pg.Ident(c.Name))
			}
		}
	}
	if columns == nil {
		return sequence.SQL()
	}
	return slices.Min(columns)
}

// mustBeApart is also true of a sequence that names new buckets, and of one whose cached values a cutover cannot take back.
func mustBeApart(s placedSequence) bool { return s.use.Keyed || s.use.Buckets || s.Cache > 1 }

// stepIsOurs reports whether the step may be replaced, since it is 1 or comes from an earlier interleaving.
// Any other step may be the size of the block of ids that the application takes for each nextval.
func stepIsOurs(copies []placedSequence, n int64) bool {
	for i, a := range copies {
		if a.Shards != 0 {
			return a.Bound == 0
		}
		// An interleaving that is not on record, as after the sequence was renamed, shows in its remainders.
		for _, b := range copies[:i] {
			if a.Stride() == n && b.Stride() == n && !a.Unused() && !b.Unused() && a.Last%n != b.Last%n {
				return true
			}
		}
	}
	return !slices.ContainsFunc(copies, func(s placedSequence) bool { return s.Stride() > 1 })
}

// apartByHand reports whether someone else has seen to it that no two copies issue the same value.
func apartByHand(copies []placedSequence) bool {
	for i, a := range copies {
		for _, b := range copies[:i] {
			// The remainder of a copy that pg_dump made differs only by chance.
			dumped := a.Start == b.Start && (a.Unused() || b.Unused())
			if a.Overlaps(b.Sequence) || a.Meets(b.Sequence) && (dumped || a.use.TakesBlocks(a.Sequence) || b.use.TakesBlocks(b.Sequence)) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(copies, func(s placedSequence) bool { return s.Shards != 0 })
}

// boundedByHand is apartByHand by ranges alone.
func boundedByHand(copies []placedSequence) bool {
	for i, a := range copies {
		if slices.ContainsFunc(copies[:i], func(b placedSequence) bool { return a.Meets(b.Sequence) }) {
			return false
		}
	}
	return len(copies) > 1 && apartByHand(copies)
}

// direction is 1 or -1. Values that are multiplied by it ascend.
type direction int64

func (s placedSequence) direction() direction {
	if s.Step < 0 {
		return -1
	}
	return 1
}

func (d direction) of(value int64) int64 { return int64(d) * max(value, -math.MaxInt64) }

// ends returns the first and the last value of the range, as if it ascended.
func (d direction) ends(s schema.Sequence) (first, last int64) {
	return min(d.of(s.Min), d.of(s.Max)), max(d.of(s.Min), d.of(s.Max))
}

// furthest returns the last value of the copy that has advanced most, among those whose range overlaps that of s.
// It reads them again, so that the headroom has to last only for a moment.
func furthest(ctx context.Context, s placedSequence, copies []placedSequence) (int64, error) {
	d := s.direction()
	top := d.of(s.Last)
	for _, other := range copies {
		now, err := schema.ReadSequences(ctx, other.shard.DB, []schema.Name{other.Name})
		if err != nil {
			return 0, fmt.Errorf("%s: %w", other.shard.Name, err)
		}
		last := d.of(now[0].Last)
		if now[0].Shards != 0 && !now[0].Called {
			last -= interleaveHeadroom // it was just restarted that far ahead
		}
		if now[0].Min <= s.Max && s.Min <= now[0].Max {
			top = max(top, last)
		}
	}
	return top, nil
}

// interleaveOne gives a sequence the step n, and on each shard another remainder.
// A shard whose copy has that step and a remainder of its own keeps it, so a new shard can join later.
func interleaveOne(ctx context.Context, copies []placedSequence, n int64) error {
	remainder := func(v int64) int64 { return (v%n + n) % n }
	var taken []int64
	var pending []placedSequence
	for _, s := range copies {
		first, _ := s.direction().ends(s.Sequence)
		own := remainder(s.Last)
		if s.Stride() != n || s.Unused() || slices.Contains(taken, own) || s.Cycles && remainder(s.direction().of(first)) != own {
			pending = append(pending, s)
			continue
		}
		taken = append(taken, own)
		if err := s.record(ctx, s.shard.DB, n, s.Step, 0); err != nil {
			return err
		}
	}
	for _, s := range pending {
		d := s.direction()
		// The start's remainder goes first, so that an unused copy on a later shard overlaps, and check says so.
		free := remainder(s.Start)
		for slices.Contains(taken, free) {
			free = remainder(free + int64(d))
		}
		taken = append(taken, free)
		from := func(value int64) int64 { return value + remainder(d.of(free)-remainder(value)) }
		top, err := furthest(ctx, s, copies)
		if err != nil {
			return err
		}
		first, last := d.ends(s.Sequence)
		err = s.alter(ctx, n, d.of(n), 0, func(own int64) (string, error) {
			next := from(max(top+interleaveHeadroom, own+1))
			full := next > min(last, s.use.Limit) || next < top // the latter after an overflow
			if !s.Cycles && full {
				return "", errNoRoom
			}
			if !s.Cycles {
				return fmt.Sprintf("RESTART WITH %d", d.of(next)), nil
			}
			// It begins again at the end of its range, so that end gets the remainder too.
			if full {
				next = from(first)
			}
			return fmt.Sprintf("%s %d START WITH %[2]d RESTART WITH %d", d.firstEnd(), d.of(from(first)), d.of(next)), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (d direction) firstEnd() string { return map[direction]string{1: "MINVALUE", -1: "MAXVALUE"}[d] }

// alter sets the step and then the options that more returns for the sequence's final last value. It records and logs the change.
func (s placedSequence) alter(ctx context.Context, n, step, bound int64, more func(last int64) (string, error)) error {
	var options string
	err := pg.WithShortLock(ctx, s.shard.DB, pg.Locked(s.Name), func(tx pgx.Tx) error {
		// The first ALTER stops nextval until the commit, so the value that is read next is final.
		if _, err := tx.Exec(ctx, fmt.Sprintf("ALTER SEQUENCE %s INCREMENT BY %d", s.Name.SQL(), step)); err != nil {
			return err
		}
		own, err := schema.ReadSequences(ctx, tx, []schema.Name{s.Name})
		if err != nil {
			return err
		}
		if options, err = more(s.direction().of(own[0].Last)); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, fmt.Sprintf("ALTER SEQUENCE %s %s", s.Name.SQL(), options)); err != nil {
			return err
		}
		return s.record(ctx, tx, n, step, bound)
	})
	if err != nil {
		return s.cannotAlter(err)
	}
	zerolog.Ctx(ctx).Info().Msgf("%s: ALTER SEQUENCE %s INCREMENT BY %d %s; its step was %d, its last value %d", s.shard.Name, s.Name, step, options, s.Step, s.Last)
	return nil
}

func (s placedSequence) record(ctx context.Context, q pg.Querier, n, step, bound int64) error {
	_, err := q.Exec(ctx, `
		INSERT INTO bucketshift.interleaved (sequence, shards, step, bound) VALUES ($1, $2, $3, nullif($4::bigint, 0))
		ON CONFLICT (sequence) DO UPDATE SET shards = excluded.shards, step = excluded.step, bound = excluded.bound`, s.Name.SQL(), n, step, bound)
	return err
}

var errNoRoom = errors.New("its range has too little room")

func (s placedSequence) cannotAlter(err error) error {
	problem := refusal.New(refusal.Failed, "cannot interleave sequence %s on %s: %v", s.Name, s.shard.Name, err)
	switch {
	case errors.Is(err, errNoRoom):
		return problem.Then("give it and its column a wider type or range on every shard; then run init --interleave-sequences again")
	case pg.Code(err) == pg.InsufficientPrivilege:
		return problem.Then("the role must own it, or be a member of its owner; then run init --interleave-sequences again")
	case refusal.Is(err):
		return err
	}
	return problem.Then("run init --interleave-sequences again; it continues where it stopped")
}
