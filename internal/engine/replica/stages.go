package replica

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// stages are the steps on which the promises rest. A test build can swap each for a broken one, to show that the tests notice.
type stages struct {
	load     func(context.Context, *pgxpool.Pool, *pipeline.Tx, ...copier.Rows) ([]copier.Loaded, error)
	receive  func(batch *change.Batch, copying func(*schema.Table) bool)
	apply    func(*pipeline.Tx, applier.Work)
	compare  func(context.Context, verify.Sides, []verify.Expected, verify.Found) ([]verify.Compared, error)
	findings func(*verify.Check, map[*schema.Table]string) verify.Findings
}

func newStages(a *applier.Applier, v verify.Verifier) stages {
	return swapped(stages{
		load: copier.Load, receive: func(*change.Batch, func(*schema.Table) bool) {},
		apply: a.Apply, compare: v.Compare, findings: (*verify.Check).Findings,
	})
}
