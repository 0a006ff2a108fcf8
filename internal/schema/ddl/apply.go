package ddl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Options say how Apply works.
type Options struct {
	// Opening begins each transaction.
	Opening pipeline.Opening
	// Late also does what Plan.Early leaves out. Without it, such indexes and checks are dropped from tables that have
	// no pages, so that those are loaded without them.
	Late bool
	// BeforeDrop is called in the transaction that drops these tables, before the DROP. An error stops Apply. It is
	// called again if the transaction is, and may be nil.
	BeforeDrop func(tx *pipeline.Tx, tables []string) error
}

// A second round corrects what the server has added by itself, such as default privileges. One more finds nothing to do.
const maxRounds = 6

// applySettings keeps a wait for a lock short, since a foreign key locks a table that other buckets use.
const applySettings = `
	SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true), pg_catalog.set_config('jit', 'off', true),
	       pg_catalog.set_config('lock_timeout', '100ms', true), pg_catalog.set_config('check_function_bodies', 'off', true),
	       pg_catalog.set_config('default_tablespace', '', true), pg_catalog.set_config('default_table_access_method', 'heap', true)`

// applicationPath is for a statement that runs a function whose body leaves out schemas.
const applicationPath = `
	SELECT set_config('search_path', concat_ws(', ', 'pg_catalog', string_agg(quote_ident(name), ', '), 'public', 'pg_temp'), true)
	  FROM unnest($1::text[]) name`

// Apply makes the target's objects those of the source. It returns what the target's rows do not allow yet, to be
// tried again later. Any other failure of a statement is a refusal that names the object. A lock that others hold is
// tried for 10 seconds, and the error is then transient. Apply may be stopped anywhere and run again.
func Apply(ctx context.Context, target *pgxpool.Pool, scope Scope, source *Definitions, memory *Memory, o Options) (postponed []Object, err error) {
	a := &applier{db: target, scope: scope, options: o, memory: cmp.Or(memory, &Memory{}), waiting: map[string]bool{}, onPath: map[string]bool{}}
	// A sequence that was created just before a crash is not yet owned by its table.
	scope.Tables = slices.Clone(scope.Tables)
	for _, o := range source.Objects {
		if o.Kind == Sequence && len(a.scope.Tables) > 0 {
			scope.Tables = append(scope.Tables, o.def.Name)
		}
	}
	for round := 0; ; round++ {
		current, err := Read(ctx, target, scope)
		if err != nil {
			return nil, err
		}
		a.learn(current)
		var unwanted []*Object
		if round == 0 && !o.Late {
			if unwanted, err = lateOnEmptyTables(ctx, target, current); err != nil {
				return nil, err
			}
		}
		plan := diff(source, current, a.memory, unwanted)
		if !o.Late {
			plan = plan.Early()
		}
		steps := slices.DeleteFunc(plan.steps, a.mustWait)
		switch {
		case len(steps) == 0:
			return a.postponed, nil
		case round == maxRounds:
			return nil, refusal.New(refusal.Refused, "%s still differs on the target after it was made there", refusal.Printable(steps[0].ID)).
				Then("compare pg_dump --schema-only of both shards, and look for an event trigger on the target that changes it")
		}
		if err := cmp.Or(checkSteps(steps), ctx.Err()); err != nil {
			return nil, err
		}
		for _, batch := range batches(steps) {
			if err := a.run(ctx, batch); err != nil {
				return nil, err
			}
		}
	}
}

type applier struct {
	db      *pgxpool.Pool
	scope   Scope
	options Options
	memory  *Memory

	made      []*Object // since the target was last read
	postponed []Object
	waiting   map[string]bool // the IDs of the postponed objects, and of those that need them
	onPath    map[string]bool // the IDs of objects that need applicationPath
}

func (a *applier) learn(current *Definitions) {
	present := current.byID(current.version)
	for _, o := range a.made {
		if made := present[o.ID]; made != nil {
			a.memory.learn(o, made)
		}
	}
	a.made = nil
}

// mustWait reports whether a step needs a postponed object. Steps are passed in their order, so indirect needs are found too.
func (a *applier) mustWait(s step) bool {
	if s.action == drop {
		return false
	}
	if slices.ContainsFunc(s.needs, func(other *Object) bool { return a.waiting[other.ID] }) ||
		s.Kind.in(IndexPartition, State) && s.parent != nil && a.waiting[string(Partition)+" "+s.root().def.Name] {
		a.waiting[s.ID] = true
	}
	return a.waiting[s.ID]
}

// checkSteps refuses a plan that cannot work, or would harm what is outside the scope, before any of it runs.
func checkSteps(steps []step) error {
	for _, s := range steps {
		switch {
		case s.action == drop && s.def.OutsideChild != "":
			return refusal.New(refusal.Refused, "%s must be dropped on the target, but %s belongs to it there and is not in the bucket",
				refusal.Printable(s.ID), refusal.Printable(s.def.OutsideChild)).Then("detach or drop it on the target")
		case s.action != drop && s.def.Unsupported != "":
			return cannotCreate(s.ID, s.def.Unsupported)
		}
	}
	return nil
}

func cannotCreate(name, what string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "%s is %s, which bucketshift cannot create", refusal.Printable(name), what).
		Then("drop it, or put it in an extension or in a schema outside every bucket, and create it on each shard")
}

// run commits the steps, without those that the target's rows do not allow.
func (a *applier) run(ctx context.Context, steps []step) error {
	for {
		if steps = slices.DeleteFunc(steps, a.mustWait); len(steps) == 0 {
			return nil
		}
		switch failed, reason, err := a.try(ctx, steps); {
		case err == nil:
			a.remember(steps)
			return nil
		case reason == nil, pg.Transient(err), reason.Code == pg.DiskFull:
			return err
		case failed.action != drop && (strings.HasPrefix(reason.Code, "23") || a.lacksPostponed(failed, reason.Code)):
			a.postponed, a.waiting[failed.ID] = append(a.postponed, *failed.Object), true
		default:
			verb := [...]string{drop: "drop", create: "create", alter: "alter"}[failed.action]
			return refusal.New(refusal.Refused, "cannot %s %s on the target: %s", verb, refusal.Printable(failed.ID),
				refusal.Printable(strings.TrimSuffix(reason.Message+": "+reason.Detail, ": "))).
				Then("remove that cause on the target, or change the object on the source, and run the command again")
		}
	}
}

// try commits the steps. If the server refuses one of them, it returns that with the reason, which is otherwise nil.
// A step that calls a function which cannot find a name is first given applicationPath.
func (a *applier) try(ctx context.Context, steps []step) (failed step, reason *pgconn.PgError, err error) {
	err = retry.While(ctx, lockPatience, lockTimeout, func() error { return a.transact(ctx, steps) })
	if failure, ours := errors.AsType[*pipeline.Failure](err); ours {
		if failed, ours = failure.Subject.(step); ours {
			reason, _ = errors.AsType[*pgconn.PgError](err)
		}
	}
	if reason != nil && (pg.Undefined(err) || reason.Code == pg.UndefinedObject) && reason.Where != "" && !a.onPath[failed.ID] {
		a.onPath[failed.ID] = true
		return a.try(ctx, steps)
	}
	return failed, reason, err
}

// lacksPostponed reports whether a step has failed for want of a postponed object that pg_depend does not tie it to:
// a partition's key, a NOT NULL, or the rows of another materialized view.
func (a *applier) lacksPostponed(s step, code string) bool {
	return len(a.postponed) > 0 && s.Kind.in(ForeignKey, Identity, IndexSetting, Refresh, Partition, Constraint) &&
		slices.Contains([]string{"42830", "55000", "42809", "42804", "42P16"}, code)
}

func (a *applier) transact(ctx context.Context, steps []step) error {
	opening := a.options.Opening
	opening.SQL = cmp.Or(opening.SQL, "SELECT")
	return pipeline.Transact(ctx, a.db, opening, func(tx *pipeline.Tx) error {
		if tables := droppedTables(steps); len(tables) > 0 && a.options.BeforeDrop != nil {
			if err := a.options.BeforeDrop(tx, tables); err != nil {
				return err
			}
		}
		tx.Add(applySettings)
		pg.Unpin(&tx.Pipeline) // rows are checked, and views refreshed, as the application would have it
		for _, s := range steps {
			if s.Kind == Refresh {
				tx.Add("SET LOCAL row_security = on") // its query runs as its owner, and policies may apply to that role
			}
			onPath := a.onPath[s.ID] || s.Kind == Refresh
			if onPath {
				tx.Add(applicationPath, pipeline.Texts(a.scope.Schemas))
			}
			for _, sql := range s.sql {
				tx.Once(sql).About(s)
			}
			if onPath {
				tx.Add(applySettings)
			}
		}
		return nil
	})
}

func (a *applier) remember(steps []step) {
	for _, s := range steps {
		switch {
		case s.action == drop:
		case s.Kind == Refresh:
			a.memory.refreshed.Store(s.ID, s.def.Filenode)
		default:
			a.made = append(a.made, s.Object)
		}
	}
}

// lateOnEmptyTables returns the indexes and checks that would slow or stop the loading of a table. A partitioned
// index can only go as a whole, so it stays if any of its partitions has pages.
func lateOnEmptyTables(ctx context.Context, db *pgxpool.Pool, target *Definitions) ([]*Object, error) {
	var late []*Object
	var tables []string
	attachedTo := map[*Object]*Object{}
	for _, o := range target.Objects {
		if o.def.Late && o.Table != "" {
			late, tables = append(late, o), append(tables, o.Table)
		} else if o.Kind == IndexPartition {
			attachedTo[o.parent] = o.with
		}
	}
	if len(late) == 0 {
		return nil, nil
	}
	top := func(o *Object) *Object {
		for attachedTo[o] != nil {
			o = attachedTo[o]
		}
		return o
	}
	inUse := map[*Object]bool{}
	var p pipeline.Pipeline
	p.Add("SELECT n FROM unnest($1::text[]) WITH ORDINALITY t(name, n) WHERE pg_relation_size(to_regclass(name)) > 0", pipeline.Texts(tables)).
		Each(func(row pipeline.Row) { inUse[top(late[row.Int(0)-1])] = true })
	if err := p.To(ctx, db); err != nil {
		return nil, fmt.Errorf("reading the sizes of tables: %w", err)
	}
	return slices.DeleteFunc(late, func(o *Object) bool { return inUse[top(o)] }), nil
}
