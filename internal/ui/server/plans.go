package server

import (
	"crypto/rand"
	"slices"
	"sync"

	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const keptPlans = 8

// namedPlan can be run by its id, so that the request is as small for any plan.
type namedPlan struct {
	ID string `json:"id"`
	*rebalance.Plan
}

// plans keeps the latest that this process has shown.
type plans struct {
	mu     sync.Mutex
	latest []namedPlan
}

func (p *plans) keep(plan *rebalance.Plan) namedPlan {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.latest) == keptPlans {
		p.latest = slices.Delete(p.latest, 0, 1)
	}
	named := namedPlan{rand.Text(), plan}
	p.latest = append(p.latest, named)
	return named
}

// movesOf returns those that a request lists, or those of the plan that it names.
func (p *plans) movesOf(r rebalanceRequest) ([]rebalance.Move, error) {
	if r.Plan == "" {
		return r.Moves, nil
	}
	if r.Moves != nil {
		return nil, refusal.New(refusal.Usage, "the body has both a plan and moves").Then("keep one of the two")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.latest, func(plan namedPlan) bool { return plan.ID == r.Plan }); i >= 0 {
		return append([]rebalance.Move{}, p.latest[i].Moves...), nil
	}
	return nil, refusal.New(refusal.Refused, "this serve does not have that plan; it keeps the latest %d that it has made since it started", keptPlans).Then("plan again")
}
