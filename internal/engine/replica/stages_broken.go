//go:build testhooks

package replica

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/verify"
)

// swapped puts in the broken stages that a negative control has asked for.
func swapped(s stages) stages {
	if hook.Broken(hook.NoCatchUp) {
		s.apply = dropping(s.apply, func(*change.Change) bool { return true })
	}
	if hook.Broken(hook.SkipUpdate) {
		s.apply = dropping(s.apply, hasSkippedValue)
	}
	if hook.Broken(hook.DropWhileCopying) {
		s.receive = func(batch *change.Batch, copying func(*schema.Table) bool) {
			batch.Changes = slices.DeleteFunc(batch.Changes, func(c change.Change) bool { return copying(c.Table) && hasSkippedValue(&c) })
		}
	}
	if hook.Broken(hook.GarbleCopy) {
		s.load = garbling
	}
	if hook.Broken(hook.NoProof) {
		s.compare = func(_ context.Context, _ verify.Sides, ranges []verify.Expected, _ verify.Found) ([]verify.Compared, error) {
			return make([]verify.Compared, len(ranges)), nil
		}
		s.findings = func(c *verify.Check, obstacles map[*schema.Table]string) verify.Findings {
			answers := c.Findings(obstacles).Answers
			for i := range answers {
				answers[i].Difference = nil
			}
			return verify.Findings{Answers: answers}
		}
	}
	return s
}

func hasSkippedValue(c *change.Change) bool {
	return c.Op == change.Update && slices.Contains(c.Row, change.Value{Kind: change.Text, Text: hook.SkippedValue})
}

func dropping(apply func(*pipeline.Tx, applier.Work), drop func(*change.Change) bool) func(*pipeline.Tx, applier.Work) {
	return func(tx *pipeline.Tx, work applier.Work) {
		for t, changes := range work.Changes {
			work.Changes[t] = slices.DeleteFunc(changes, drop)
		}
		apply(tx, work)
	}
}

// garbling changes the column val in the chunk's own transaction, so that its receipt still accounts for the row.
func garbling(ctx context.Context, source *pgxpool.Pool, tx *pipeline.Tx, bundle ...copier.Rows) ([]copier.Loaded, error) {
	loaded, err := copier.Load(ctx, source, tx, bundle...)
	for _, rows := range bundle {
		if rows.Table.Column("val") != nil {
			tx.Once("UPDATE " + rows.Table.From() + " t SET val = val + 1 WHERE val = " + hook.SkippedValue + " AND " + rows.Where)
		}
	}
	return loaded, err
}
