// Package verify shows that source and target hold the same rows. It is a part of the program, not an API.
//
// The full comparison runs outside the pause, against a moving source. So it only finds suspects. From its start
// every key that the stream shows is dirty; suspects join them, and all are compared again by key until they match.
// Inside the pause only the few that remain are compared.
package verify

import (
	"context"
	"fmt"
	"math/big"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Digest counts rows and sums their hashes. So it needs no order, and the digests of ranges add up.
type Digest struct {
	Rows int64  `json:"rows"`
	Sum  string `json:"sum"` // in decimal; empty is 0
}

// Plus adds the digest of other rows, or with sign -1 takes it away.
func (d Digest) Plus(sign int64, other Digest) Digest {
	var a, b big.Int
	a.SetString(d.Sum, 10)
	b.SetString(other.Sum, 10)
	if a.Add(&a, b.Mul(&b, big.NewInt(sign))); a.Sign() == 0 {
		return Digest{Rows: d.Rows + sign*other.Rows}
	}
	return Digest{Rows: d.Rows + sign*other.Rows, Sum: a.String()}
}

// Sum digests a set of rows that has their schema.Hash as its column h.
func Sum(ctx context.Context, q pg.Querier, with string) (d Digest, err error) {
	err = q.QueryRow(ctx, "WITH hashes AS ("+with+") SELECT count(*), coalesce(nullif(sum(h), 0)::text, '') FROM hashes", pgx.QueryExecModeExec).
		Scan(&d.Rows, &d.Sum)
	return d, err
}

// DigestOf digests columns of the bucket's rows in a range.
func DigestOf(ctx context.Context, q pg.Querier, scope schema.Scope, r schema.Range, columns []*schema.Column) (Digest, error) {
	return Sum(ctx, q, fmt.Sprintf("SELECT %s AS h FROM %s t WHERE %s", schema.Hash(columns), r.Table.From(), scope.InRange(r)))
}

// Sides are the two copies.
type Sides struct{ Source, Target *pgxpool.Pool }

// both runs work on the two sides at once. Side 0 is the source.
func (s Sides) both(ctx context.Context, work func(ctx context.Context, side int, db *pgxpool.Pool) error) error {
	var group errgroup.Group
	group.Go(func() error { return work(ctx, 0, s.Source) })
	group.Go(func() error { return work(ctx, 1, s.Target) })
	return group.Wait()
}

// Diff passes on the keys of a range whose rows are not the same on both sides, and returns the source's digest.
func (s Sides) Diff(ctx context.Context, scope schema.Scope, r schema.Range, each func([]change.Key) error) (Digest, error) {
	var digests [2]Digest
	err := s.both(ctx, func(ctx context.Context, side int, db *pgxpool.Pool) (err error) {
		digests[side], err = DigestOf(ctx, db, scope, r, r.Table.Columns)
		return err
	})
	if err == nil && digests[0] != digests[1] {
		err = s.narrow(ctx, scope, r, each)
	}
	if err != nil {
		return Digest{}, fmt.Errorf("comparing %s: %w", r.Table, err)
	}
	return digests[0], nil
}

// narrow merges both sides in the order of their rows' hashes, on which servers agree whatever their collations.
func (s Sides) narrow(ctx context.Context, scope schema.Scope, r schema.Range, each func([]change.Key) error) error {
	t := r.Table
	sql := fmt.Sprintf("SELECT %s, %s FROM %s t WHERE %s ORDER BY 1", schema.Hash(t.Columns), schema.Select("t", t.Key), t.From(), scope.InRange(r))
	var source, target cursor
	for c, db := range map[*cursor]*pgxpool.Pool{&source: s.Source, &target: s.Target} {
		var err error
		if c.rows, err = change.Query(ctx, db, sql, nil); err != nil {
			return err
		}
		defer c.rows.Close()
	}
	source.next()
	target.next()
	var page []change.Key
	for (source.more || target.more) && source.err == nil && target.err == nil {
		if source.more && target.more && source.hash == target.hash {
			source.next()
			target.next()
			continue
		}
		lower := &target
		if !target.more || source.more && source.hash < target.hash {
			lower = &source
		}
		page = append(page, change.RawKey(lower.rows.RawValues()[1:]))
		if lower.next(); len(page) == change.KeysPerPage {
			if err := each(page); err != nil {
				return err
			}
			page = nil
		}
	}
	if source.err != nil {
		return source.err
	}
	if target.err != nil || len(page) == 0 {
		return target.err
	}
	return each(page)
}

type cursor struct {
	rows pgx.Rows
	more bool
	hash int64
	err  error
}

func (c *cursor) next() {
	if c.more = c.rows.Next(); c.more {
		c.hash, c.err = strconv.ParseInt(string(c.rows.RawValues()[0]), 10, 64)
	} else {
		c.err = c.rows.Err()
	}
}
