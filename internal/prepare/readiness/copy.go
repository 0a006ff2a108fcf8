package readiness

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Copied is the outcome of Copy.
type Copied struct {
	Brought   []Difference
	Obstacles []Obstacle
	// Left is what only a person can decide or do.
	Left []Difference
}

// Copy gives a shard what it lacks of a model. It drops and replaces nothing that was there, and takes no lock for
// longer than a moment. It may be stopped anywhere and run again. bare says that the shard has no tables yet, so that
// even the owners and privileges of what it has are the model's to decide.
func Copy(ctx context.Context, model *State, target Shard, bare bool) (Copied, error) {
	c := &copier{model: model, bare: bare, done: map[string]bool{}, refused: map[string]*pgconn.PgError{}}
	if err := c.read(ctx, target); err != nil {
		return Copied{}, err
	}
	obstacles, err := c.findObstacles(ctx)
	if err != nil || obstacles != nil {
		return Copied{Obstacles: obstacles}, err
	}
	// The objects of facts.sql and those of package ddl may need each other, so what fails is tried again while anything succeeds.
	for _, stages := range [][]stage{{schemas, extensions}, {definitions, objects, settings}, {last}} {
		for progress := true; progress; {
			before := len(c.done)
			if err := c.round(ctx, stages); err != nil {
				return Copied{}, err
			}
			if progress = len(c.done) > before; progress {
				if err := c.read(ctx, target); err != nil {
					return Copied{}, err
				}
			}
		}
		if stages[0] == schemas && c.refusals() != nil {
			break // most of the rest would fail for want of these
		}
	}
	obstacles = c.refusals()
	// Asked only now, since the copy may have brought the privilege. The refusals would name each table, and not the cause.
	if obstacles != nil {
		closed, err := c.closedSchemas(ctx)
		if err != nil {
			return Copied{}, err
		}
		if closed != nil {
			obstacles = closed
		}
	}
	left := seq.Filter(c.differences, func(d Difference) bool { return d.Weight == Blocking && !d.Implied })
	return Copied{Brought: c.brought, Obstacles: append(obstacles, c.impossible()...), Left: left}, nil
}

type copier struct {
	model, target *State
	bare          bool
	differences   []Difference
	done          map[string]bool // by ID. Nothing is done twice, so the rounds end
	refused       map[string]*pgconn.PgError
	brought       []Difference
}

func (c *copier) read(ctx context.Context, target Shard) (err error) {
	if target.Layout, err = schema.Discover(ctx, target.DB, c.model.rules, c.model.Layout.Buckets()...); err != nil {
		return err
	}
	if c.target, err = Read(ctx, target, c.model.rules); err == nil {
		c.differences = c.model.Compare(c.target, nil)
	}
	return err
}

// isNew reports whether nobody can have chosen an object's owner and privileges on the target.
func (c *copier) isNew(o *ddl.Difference) bool { return c.bare || c.done[o.Root.ID] }

// due reports whether a difference is to be removed now.
func (c *copier) due(d Difference, now stage, inUse map[string]bool) bool {
	o := d.object
	if o != nil && o.Otherwise && (o.Kind == ddl.Owner || o.Kind == ddl.Privileges) && c.isNew(o) {
		d.stage = objects
	}
	switch {
	case d.stage != now, c.done[d.ID], d.needsTable, slices.ContainsFunc(d.roles, func(role string) bool { return !c.target.hasRole(role, c.model) }):
		return false
	case d.migrations: // they would say that the shard has what it lacks
		return !slices.ContainsFunc(c.differences, func(other Difference) bool {
			return other.object != nil && (other.Weight == Blocking || other.object.Kind == ddl.Table && other.Weight == Harmless && other.object.Otherwise)
		})
	case o == nil:
		return true
	case o.RootMissing:
		return !c.done[o.Root.ID] && !slices.ContainsFunc(c.differences, func(root Difference) bool {
			return root.stage == byHand && root.object != nil && root.object.Object == o.Root
		})
	}
	if t := c.model.Layout.Table(o.Table); t != nil && t.WholeIn != "" && !c.isNew(o) {
		return false // it is a bucket's, and only its move may change it
	}
	return !o.ReadsRows() || !inUse[o.Table]
}

func (c *copier) round(ctx context.Context, stages []stage) error {
	inUse, err := c.tablesInUse(ctx)
	if err != nil {
		return err
	}
	for _, now := range stages {
		due := seq.Filter(c.differences, func(d Difference) bool { return c.due(d, now, inUse) })
		if now == schemas || now == objects {
			err = c.addObjects(ctx, due, now == objects)
		} else {
			err = c.addOthers(ctx, due)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tablesInUse finds the target's tables that have pages, of those that a difference would have to read.
func (c *copier) tablesInUse(ctx context.Context) (map[string]bool, error) {
	var tables []string
	for _, d := range c.differences {
		if d.object != nil && d.object.ReadsRows() && d.object.Table != "" {
			tables = append(tables, d.object.Table)
		}
	}
	inUse := map[string]bool{}
	var p pipeline.Pipeline
	p.Once(`
		SELECT name FROM unnest($1::text[]) name, to_regclass(name) relation
		 WHERE pg_relation_size(relation) > 0 OR EXISTS (SELECT FROM pg_partition_tree(relation) WHERE pg_relation_size(relid) > 0)`,
		pipeline.Texts(tables)).Each(func(row pipeline.Row) { inUse[string(row[0])] = true })
	return inUse, p.To(ctx, c.target.DB)
}

func (c *copier) note(d Difference, answer *pgconn.PgError, refused bool) {
	if refused {
		c.refused[d.ID] = answer
		return
	}
	delete(c.refused, d.ID)
	c.done[d.ID], c.brought = true, append(c.brought, d)
}

// addObjects also takes back, if asked, the privileges that the target's defaults have given to what is new.
func (c *copier) addObjects(ctx context.Context, due []Difference, revoke bool) error {
	all := seq.Map(due, func(d Difference) ddl.Difference { return *d.object })
	for _, d := range c.target.Compare(c.model, nil) {
		if o := d.object; revoke && o != nil && o.Kind == ddl.Privileges && d.Weight == Blocking && !o.Otherwise && !o.RootMissing && c.isNew(o) && !c.done[d.ID] {
			o.Statements, d.Implied = o.Undo, true
			all, due = append(all, *o), append(due, d)
		}
	}
	refused, err := ddl.Add(ctx, c.target.DB, c.model.Layout.Schemas(), all)
	if err != nil {
		return err
	}
	var unattached []Difference
	for _, d := range due {
		answer, failed := refused[d.ID]
		c.note(d, answer, failed)
		if _, rootFailed := refused[d.object.Root.ID]; failed && !rootFailed && d.object.Kind == ddl.Partition && d.object.RootMissing {
			unattached = append(unattached, d)
		}
	}
	// The target's own partitions have other bounds. Each of these tables was created a moment ago.
	for _, d := range unattached {
		if _, err := c.target.DB.Exec(ctx, "DROP TABLE IF EXISTS "+d.object.Table); err != nil {
			return err
		}
		c.brought = slices.DeleteFunc(c.brought, func(b Difference) bool { return b.object != nil && b.object.Root == d.object.Root })
	}
	return nil
}

func (c *copier) addOthers(ctx context.Context, due []Difference) error {
	for _, d := range due {
		opening := pipeline.Opening{SQL: "SET LOCAL search_path = pg_catalog, public, pg_temp"}
		err := pipeline.Transact(ctx, c.target.DB, opening, func(tx *pipeline.Tx) error {
			for _, statement := range d.statements {
				tx.Once(statement)
			}
			return nil
		})
		answer, answered := errors.AsType[*pgconn.PgError](err)
		if err != nil && (!answered || pg.Transient(err)) {
			return err
		}
		c.note(d, answer, err != nil)
	}
	return nil
}
