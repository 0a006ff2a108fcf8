// Package oldcopy looks after the rows that a move leaves on its source: it records what they
// were, finds out whether a write has skipped the guard since, and deletes them.
package oldcopy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/copier"
	"github.com/bucketshift/bucketshift/internal/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// TableDigest is one table of an old copy. It names its columns, so that adding another is no change.
type TableDigest struct {
	verify.Digest
	Columns []string `json:"columns"`
}

// Digests are by quoted table name.
type Digests map[string]TableDigest

// Record is what a shard knows of its old copy of a bucket.
type Record struct {
	Move    int64
	Digests Digests // nil once a move back has written to the rows
	Stray   string  // why the copy may hold a write that the new owner lacks
}

// Copy is a bucket's rows on a shard that does not own them.
type Copy struct {
	DB     *pgxpool.Pool
	Scope  schema.Scope
	Layout *schema.Layout
	Gate   *pace.Gate
}

var digestSize = copier.Size{Rows: 200_000, Bytes: 64 << 20}

// Read returns nil if the shard keeps no old copy of the bucket.
func Read(ctx context.Context, q pg.Querier, bucket string) (*Record, error) {
	var r Record
	err := q.QueryRow(ctx, `SELECT move_id, digests, coalesce(stray, '') FROM bucketshift.old_copy WHERE bucket = $1`, bucket).
		Scan(&r.Move, &r.Digests, &r.Stray)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return &r, err
}

// Write stores a record.
func Write(ctx context.Context, q pg.Querier, bucket string, r Record) error {
	_, err := q.Exec(ctx, `
		INSERT INTO bucketshift.old_copy VALUES ($1, $2, $3, nullif($4, ''))
		ON CONFLICT (bucket) DO UPDATE SET move_id = $2, digests = $3, stray = excluded.stray`, bucket, r.Move, r.Digests, r.Stray)
	return err
}

// Forget deletes the record, if it is older than the move before.
func Forget(ctx context.Context, q pg.Querier, bucket string, before int64) error {
	_, err := q.Exec(ctx, `DELETE FROM bucketshift.old_copy WHERE bucket = $1 AND move_id < $2`, bucket, before)
	return err
}

// Digest reads the copy, except for the tables that are known. ranges may give a table's ranges, which saves finding them.
func (c Copy) Digest(ctx context.Context, known map[*schema.Table]verify.Digest, ranges []schema.Range) (Digests, error) {
	digests := Digests{}
	for _, t := range c.Layout.Moving {
		digests[t.Name.SQL()] = TableDigest{Digest: known[t], Columns: schema.Names(t.Columns)}
	}
	return digests, c.add(ctx, digests, slices.DeleteFunc(slices.Clone(c.Layout.Moving), func(t *schema.Table) bool {
		_, ok := known[t]
		return ok
	}), ranges)
}

func (c Copy) add(ctx context.Context, digests Digests, tables []*schema.Table, known []schema.Range) error {
	var ranges []schema.Range
	for _, t := range tables {
		own := slices.DeleteFunc(slices.Clone(known), func(r schema.Range) bool { return r.Table != t })
		if ranges = append(ranges, own...); len(own) > 0 {
			continue
		}
		chunks, err := copier.Split(ctx, c.DB, c.Scope, t, digestSize)
		if err != nil {
			return err
		}
		for _, k := range chunks {
			ranges = append(ranges, k.Range)
		}
	}
	var mu sync.Mutex
	return pace.Each(ctx, c.Gate, ranges, func(ctx context.Context, r schema.Range) (int64, error) {
		name := r.Table.Name.SQL()
		mu.Lock()
		columns := r.Table.Named(digests[name].Columns)
		mu.Unlock()
		digest, err := verify.DigestOf(ctx, c.DB, c.Scope, r, columns)
		mu.Lock()
		defer mu.Unlock()
		digests[name] = TableDigest{Digest: digests[name].Plus(1, digest), Columns: digests[name].Columns}
		return 0, err
	})
}

// Changed says why the copy is not what the cutover left, or returns "".
func (c Copy) Changed(ctx context.Context, r *Record) (string, error) {
	if r.Stray != "" || r.Digests == nil {
		return r.Stray, nil
	}
	now := Digests{}
	for _, t := range c.Layout.Moving {
		columns := r.Digests[t.Name.SQL()].Columns
		if i := slices.IndexFunc(columns, func(name string) bool { return t.Column(name) == nil }); i >= 0 {
			return fmt.Sprintf("%s has lost its column %s, so its rows cannot be checked", t, schema.Shown(columns[i])), nil
		}
		now[t.Name.SQL()] = TableDigest{Columns: columns}
	}
	if err := c.add(ctx, now, c.Layout.Moving, nil); err != nil {
		return "", err
	}
	for _, t := range c.Layout.Moving {
		if name := t.Name.SQL(); now[name].Digest != r.Digests[name].Digest {
			return fmt.Sprintf("its rows in %s have changed since the cutover, so a write skipped the guard", t), nil
		}
	}
	return "", nil
}
