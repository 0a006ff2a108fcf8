package home

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

const (
	// A new slot waits for the transactions that are open, and a subscription for its connection.
	stepTimeout = 2 * time.Minute
	// A slot stays in use for a moment after its subscription has gone.
	slotTimeout = 10 * time.Second
)

// Apply takes the steps. If a server refuses one, the refusal lists those that are left, for someone who may.
func (p *Plan) Apply(ctx context.Context) error {
	if len(p.Obstacles) > 0 {
		r := *p.Obstacles[0].Refusal
		for _, other := range p.Obstacles[1:] {
			r.Remedy += "\n" + other.Problem + "\n  remedy: " + other.Remedy
		}
		return &r
	}
	for i, step := range p.Steps {
		err := p.run(ctx, step)
		if err == nil {
			hook.At(hook.HomeStepped)
			continue
		}
		if i > 0 && p.Steps[i-1].undo != nil { // a slot that nobody reads would fill the disk
			i--
			if err := p.run(context.WithoutCancel(ctx), *p.Steps[i].undo); err != nil {
				return fmt.Errorf("a slot stays on %s: %w", p.Steps[i].On.Name, err)
			}
		}
		cause, refused := errors.AsType[*pgconn.PgError](err)
		if !refused {
			return pg.Unreachable(step.On.Name, err)
		}
		return refusal.New(refusal.Refused, "%s refused a statement for the home tables: %s", step.On.Name, strings.Join(strings.Fields(cause.Message), " ")).
			Then("run these one by one as a role that may, giving any CONNECTION as that server can reach it; then run the command again:\n%s", Script(p.Steps[i:]))
	}
	return nil
}

// Script shows steps, under the shard that each is for.
func Script(steps []Step) string {
	var lines []string
	for i, step := range steps {
		if i == 0 || step.On != steps[i-1].On {
			lines = append(lines, "-- on "+step.On.Name)
		}
		lines = append(lines, step.Shown)
	}
	return strings.Join(lines, "\n")
}

func inUse(err error) bool { return pg.Code(err) == pg.ObjectInUse }

func (p *Plan) run(ctx context.Context, s Step) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if s.secret != "" {
		return p.createWithOwnOID(ctx, s.On, s.secret)
	}
	if s.locked != (pg.Locked{}) {
		return pg.ExecWithShortLock(ctx, s.On.DB, s.locked, s.Shown)
	}
	return retry.While(ctx, slotTimeout, inUse, func() error {
		_, err := s.On.DB.Exec(ctx, s.Shown)
		return err
	})
}
