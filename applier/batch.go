package applier

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// batchRun is one try at one batch.
type batchRun struct {
	writer
	batch     *change.Batch
	table     *schema.Table // the one being written
	unguarded *change.Unguarded
	parking   bool
	// blind is set while the target may hold rows that were not the bucket's at this point of the stream.
	blind, blindFollowers bool
}

func (r *batchRun) apply(ctx context.Context, byTable map[*schema.Table][]*change.Change, clashing map[*schema.Table]bool) error {
	from, to := r.batch.From, r.batch.To
	var ahead pg.LSN
	err := r.tx.QueryRow(ctx, `
		UPDATE bucketshift.checkpoint SET lsn = $4, ordinal = $5 WHERE move_id = $1 AND lsn = $2 AND ordinal = $3
		RETURNING parking, ahead`, r.Move, from.LSN, from.Ordinal, to.LSN, to.Ordinal).Scan(&r.parking, &ahead)
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrReplay
	}
	if err != nil || hook.Broken(hook.NoCatchUp) {
		return err
	}
	r.blind = from.LSN < ahead
	for _, t := range r.Layout.Moving { // parents first, since they decide which followers are in the bucket
		changes := byTable[t]
		if len(changes) == 0 {
			continue
		}
		if r.table = t; r.parking || clashing[t] {
			err = r.oweChanges(ctx, t, changes)
		} else {
			err = r.applyTable(ctx, t, changes)
		}
		if err != nil {
			return err
		}
	}
	r.table = nil
	return r.record(ctx, r.unguarded)
}

func (r *batchRun) applyTable(ctx context.Context, t *schema.Table, changes []*change.Change) error {
	var tombstones, inserts, updates, owed []*change.Change
	for _, c := range changes {
		switch {
		case hook.Broken(hook.SkipUpdate) && c.Op == change.Update && slices.Contains(c.Row, change.Value{Kind: change.Text, Text: hook.SkippedValue}):
		case c.Op == change.Delete:
			tombstones = append(tombstones, c)
		case !r.writable(c):
			owed = append(owed, c)
		case c.Op == change.Insert:
			inserts = append(inserts, c)
		default:
			updates = append(updates, c)
		}
	}
	if t.Follows != nil {
		// The stream cannot tell a follower's bucket. The target can: it has the parent, or it has not.
		for _, list := range []*[]*change.Change{&inserts, &updates} {
			ours, others, err := r.byParent(ctx, t, *list)
			if err != nil {
				return err
			}
			for _, c := range ours {
				r.accuse(c)
			}
			*list, tombstones = ours, append(tombstones, others...)
		}
	}
	for _, c := range inserts {
		if c.Replaces {
			tombstones = append(tombstones, c)
		}
	}
	removed, err := r.remove(ctx, t, keysOf(tombstones))
	if err != nil {
		return err
	}
	for _, row := range removed {
		if c := r.batch.Find(t, row.key); c != nil {
			r.accuse(c)
		}
	}
	missed, err := r.update(ctx, t, updates)
	if err != nil {
		return err
	}
	if all, err := r.insertNew(ctx, t, inserts); err != nil {
		return err
	} else if !all {
		missed = append(missed, inserts...)
	}
	if err := r.sweep(ctx, t, removed); err != nil {
		return err
	}
	return r.oweChanges(ctx, t, append(owed, missed...))
}

// writable reports whether a row can be written from its image alone.
func (r *batchRun) writable(c *change.Change) bool {
	t := c.Table
	switch {
	case c.Op == change.Reread:
		return false
	case c.Op == change.Insert:
		// Its followers may be older than it: it came from elsewhere, or they came in the last batch, under a deferred key.
		return c.Whole() && (len(t.Followers) == 0 || !c.Replaces && r.batch.From.Ordinal == 0)
	case t.Follows != nil && !c.Whole():
		return !slices.ContainsFunc(places(t, t.Named(t.Follows.Columns)), func(i int) bool { return c.Row[i].Kind == change.Unchanged })
	}
	return true
}

// accuse is called for a change that has proved to touch the bucket.
func (r *batchRun) accuse(c *change.Change) {
	if c.Suspect && !r.blind && (c.Table.Follows == nil || !r.blindFollowers) {
		r.unguarded = &change.Unguarded{Table: c.Table.String(), At: r.batch.Committed}
	}
}

func (r *batchRun) oweChanges(ctx context.Context, t *schema.Table, changes []*change.Change) error {
	debts := map[debt][]change.Key{}
	for _, c := range changes {
		// Only a plain update of a row that shows its bucket is known not to have left and come back.
		d := debt{deep: len(t.Followers) > 0 && (t.Follows != nil || c.Op != change.Update)}
		if r.parking && c.Suspect && c.Op == change.Delete && t.Follows == nil {
			d.suspect = &r.batch.Committed
		}
		debts[d], r.blindFollowers = append(debts[d], c.Key), r.blindFollowers || d.deep
	}
	for d, keys := range debts {
		if err := r.owe(ctx, t, keys, d); err != nil {
			return err
		}
	}
	return nil
}

func keysOf(changes []*change.Change) []change.Key {
	keys := make([]change.Key, len(changes))
	for i, c := range changes {
		keys[i] = c.Key
	}
	return keys
}
