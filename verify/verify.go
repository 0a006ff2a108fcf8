// Package verify shows that source and target hold the same rows. It only reads. It is a part of the program, not an API.
//
// The full comparison runs outside the pause, against a moving source. So it only finds suspects. From its start every
// key of the scope that either shard's stream shows is dirty; suspects join them, and all are compared again by key
// until they match. Inside the pause only the few that remain are compared.
package verify

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/plan"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// Verifier writes the questions about one scope.
type Verifier struct {
	Scope  tenancy.Set
	Layout *schema.Layout
	plans  func(*schema.Table) *tablePlan
}

// Planned returns a verifier that keeps each table's plan, for a caller that asks by key again and again.
func Planned(scope tenancy.Set, layout *schema.Layout) Verifier {
	v := Verifier{Scope: scope, Layout: layout}
	v.plans = plan.Cached(v.newPlan)
	return v
}

// Sides are the two copies.
type Sides struct{ Source, Target *pgxpool.Pool }

// Pipelines is a pipeline to each of them.
type Pipelines struct{ Source, Target pipeline.Pipeline }

// To sends both at once, so the readers of the two answers must share nothing without a lock.
func (f *Pipelines) To(ctx context.Context, sides Sides) error {
	return pipeline.Both(func() error { return f.Source.To(ctx, sides.Source) }, func() error { return f.Target.To(ctx, sides.Target) })
}

// The two sides, as indexes.
const source, target = 0, 1

func (f *Pipelines) side(side int) *pipeline.Pipeline {
	if side == source {
		return &f.Source
	}
	return &f.Target
}
