package oldcopy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/copier"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

const rowsPerDelete = 5000

// CheckUnreferenced refuses while a row outside the copy refers to one inside. The replica role would let it dangle.
func (c Copy) CheckUnreferenced(ctx context.Context) error {
	for _, t := range c.Layout.Moving {
		for _, fk := range t.ReferencedBy {
			outside := "true"
			if owner := c.movingTableOf(fk.Child); owner != nil {
				if fk == owner.Follows {
					continue
				}
				outside = "NOT " + c.Scope.Filter(owner, "c")
			}
			var found bool
			err := c.DB.QueryRow(ctx, fmt.Sprintf("WITH r AS MATERIALIZED (SELECT FROM %s c, %s t WHERE %s AND %s AND %s) SELECT EXISTS (TABLE r)",
				fk.Child.From(), t.From(), fk.On("c", "t"), c.Scope.Where(t, "t"), outside), pgx.QueryExecModeExec).Scan(&found)
			if err != nil {
				return err
			}
			if found {
				return refusal.New(refusal.Refused, "rows of %s that are not in the bucket refer to its old copy in %s, by %s", fk.Child, t, schema.Shown(fk.Name)).
					Then("delete those rows or clear their reference, and run cleanup again")
			}
		}
	}
	return nil
}

func (c Copy) movingTableOf(leaf *schema.Table) *schema.Table {
	for _, t := range c.Layout.Moving {
		if t == leaf || slices.Contains(t.Partitions, leaf) {
			return t
		}
	}
	return nil
}

// childrenFirst orders the tables for deleting. Followers must go first, or they would fall out of the
// bucket with their parent. For the others it only keeps references whole while the work is under way.
func (c Copy) childrenFirst() (order []*schema.Table) {
	seen := map[*schema.Table]bool{nil: true}
	var visit func(t *schema.Table)
	visit = func(t *schema.Table) {
		if !seen[t] {
			seen[t] = true
			for _, fk := range t.ReferencedBy {
				visit(c.movingTableOf(fk.Child))
			}
			order = append(order, t)
		}
	}
	for _, t := range c.Layout.Moving {
		visit(t)
	}
	slices.SortStableFunc(order, func(a, b *schema.Table) int { return cmp.Compare(b.Depth, a.Depth) })
	return order
}

// Delete removes the copy in small batches, each of which checks that guard still stands. A batch takes its rows
// out of the recorded digests as it commits, so a run that resumes can still tell whether the rest has changed.
func (c Copy) Delete(ctx context.Context, guard fence.Guard, digests Digests, maxRows int64, progress func(done, total int64)) error {
	var chunks []copier.Chunk
	var done, total int64
	for _, t := range c.childrenFirst() {
		own, err := copier.Split(ctx, c.DB, c.Scope, t, copier.Size{Rows: min(maxRows, rowsPerDelete), Bytes: 8 << 20})
		if err != nil {
			return err
		}
		for _, k := range own {
			if k.Rows > 0 {
				chunks, total = append(chunks, k), total+k.Rows
			}
		}
	}
	for _, k := range chunks {
		t, began := k.Table, time.Now()
		recorded, tracked := digests[t.Name.SQL()]
		err := pgx.BeginTxFunc(ctx, c.DB, fence.Deleting(guard), func(tx pgx.Tx) error {
			deleted, err := verify.Sum(ctx, tx, fmt.Sprintf("DELETE FROM %s t WHERE %s RETURNING %s AS h",
				t.From(), c.Scope.InRange(k.Range), schema.Hash(t.Named(recorded.Columns))))
			if done += deleted.Rows; err != nil || !tracked {
				return err
			}
			recorded.Digest = recorded.Plus(-1, deleted)
			digests[t.Name.SQL()] = recorded
			_, err = tx.Exec(ctx, `UPDATE bucketshift.old_copy SET digests = jsonb_set(digests, ARRAY[$2], $3) WHERE bucket = $1`,
				guard.Bucket, t.Name.SQL(), recorded)
			return err
		})
		if err != nil {
			return fmt.Errorf("deleting from %s: %w", t, err)
		}
		progress(done, total)
		hook.At(hook.BatchDeleted)
		if err := c.Gate.Pass(ctx, 0, time.Since(began)); err != nil {
			return err
		}
	}
	hook.At(hook.Emptied)
	return nil
}
