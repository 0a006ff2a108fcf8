package schema

import (
	"context"
	"fmt"
	"math/big"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Sequence is the state of a sequence.
type Sequence struct {
	Name           Name
	Last           int64
	Called         bool // Last has been issued
	Step, Min, Max int64
	Cycles         bool
}

// ReadSequences reads sequences in one round trip.
func ReadSequences(ctx context.Context, q pg.Querier, names []Name) ([]Sequence, error) {
	if len(names) == 0 {
		return nil, nil
	}
	rows, _ := q.Query(ctx, `
		SELECT v.n, v.last_value, v.is_called, s.seqincrement, s.seqmin, s.seqmax, s.seqcycle FROM (`+
		pg.List(names, " UNION ALL ", func(i int, name Name) string {
			return fmt.Sprintf("SELECT %d AS n, tableoid AS oid, last_value, is_called FROM %s", i, name.SQL())
		})+`) v JOIN pg_sequence s ON s.seqrelid = v.oid ORDER BY v.n`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (s Sequence, err error) {
		var n int
		err = row.Scan(&n, &s.Last, &s.Called, &s.Step, &s.Min, &s.Max, &s.Cycles)
		s.Name = names[n]
		return s, err
	})
}

// ReadPairs reads both sides of the layout's sequences.
func (l *Layout) ReadPairs(ctx context.Context, source, target pg.Querier) (ours, theirs []Sequence, err error) {
	var sourceNames, targetNames []Name
	for _, pair := range l.Sequences {
		sourceNames, targetNames = append(sourceNames, pair.Source), append(targetNames, pair.Target)
	}
	if ours, err = ReadSequences(ctx, source, sourceNames); err == nil {
		theirs, err = ReadSequences(ctx, target, targetNames)
	}
	return ours, theirs, err
}

// Overlaps reports whether two sequences can issue the same number.
func (s Sequence) Overlaps(other Sequence) bool {
	gcd := new(big.Int).GCD(nil, nil, big.NewInt(s.Step), big.NewInt(other.Step))
	apart := new(big.Int).Sub(big.NewInt(s.Last), big.NewInt(other.Last))
	return s.Min <= other.Max && other.Min <= s.Max && apart.Mod(apart, gcd).Sign() == 0
}

// Past returns how many numbers s must skip so that it never issues one that other has issued,
// and the last of them. It keeps its own step and offset, and skips nothing if it would leave its range.
func (s Sequence) Past(other Sequence) (skip, last int64) {
	if !s.Overlaps(other) || s.Cycles || (s.Step > 0) != (other.Step > 0) {
		return 0, 0
	}
	issued := func(q Sequence) *big.Int {
		if q.Called {
			return big.NewInt(q.Last)
		}
		return new(big.Int).Sub(big.NewInt(q.Last), big.NewInt(q.Step))
	}
	step := big.NewInt(s.Step)
	n := new(big.Int).Sub(issued(other), issued(s))
	n.Quo(n, step)
	end := new(big.Int).Add(issued(s), new(big.Int).Mul(n, step))
	if n.Sign() <= 0 || !n.IsInt64() || !end.IsInt64() || end.Int64() < s.Min || end.Int64() > s.Max {
		return 0, 0
	}
	return n.Int64(), end.Int64()
}

// SequenceNames lists the sequences that fill columns of moving and shared tables.
func (l *Layout) SequenceNames() (names []Name) {
	for _, t := range slices.Concat(l.Moving, l.Shared) {
		for _, c := range t.Columns {
			for _, name := range c.Sequences {
				if !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
	}
	return names
}
