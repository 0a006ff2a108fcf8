package ddl

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Add runs the statements of some differences. Unlike Apply it goes on past those that the server refuses, and returns
// its answers by their IDs. What needs a refused object is left out, with a nil answer. schemas is the search_path
// for a function whose body leaves out schemas.
func Add(ctx context.Context, db *pgxpool.Pool, schemas []string, differences []Difference) (map[string]*pgconn.PgError, error) {
	a := &applier{db: db, scope: Scope{Schemas: schemas}, waiting: map[string]bool{}, onPath: map[string]bool{}}
	var steps []step
	for _, d := range differences {
		steps = append(steps, step{Object: d.Object, action: create, sql: d.Statements, isNew: true})
	}
	refused := map[string]*pgconn.PgError{}
	for _, batch := range batches(steps) {
		if err := a.addBatch(ctx, batch, refused); err != nil {
			return nil, err
		}
	}
	for id := range a.waiting {
		if _, answered := refused[id]; !answered {
			refused[id] = nil
		}
	}
	return refused, nil
}

func (a *applier) addBatch(ctx context.Context, steps []step, refused map[string]*pgconn.PgError) error {
	for {
		if steps = slices.DeleteFunc(steps, a.mustWait); len(steps) == 0 {
			return nil
		}
		failed, reason, err := a.try(ctx, steps)
		if reason == nil || pg.Transient(err) && !lockTimeout(err) {
			return err
		}
		refused[failed.ID], a.waiting[failed.ID] = reason, true
		// A new function or view must not stay with the role that creates it, nor open to everybody.
		if failed.Kind.in(Owner, Privileges) && slices.ContainsFunc(steps, func(s step) bool { return s.Object == failed.parent }) {
			a.waiting[failed.parent.ID] = true
		}
	}
}
