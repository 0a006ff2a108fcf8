package ddl

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
)

type action int

const (
	drop action = iota
	create
	alter
)

// step is one thing to do to an object, which is the target's for a drop and otherwise the source's.
type step struct {
	*Object
	action action
	sql    statements // none for what goes with another drop
	isNew  bool       // its table is created by the same plan, and so has no rows
	along  int        // how many objects go with a drop
	absent bool       // the target has no object of this ID
}

// Plan is what makes a target's objects those of a source.
type Plan struct {
	steps   []step
	surplus []Object
	memory  *Memory
}

// Diff compares two databases' definitions.
func Diff(source, target *Definitions, memory *Memory) Plan { return diff(source, target, memory, nil) }

// diff also drops the unwanted objects of the target.
func diff(source, target *Definitions, memory *Memory, unwanted []*Object) Plan {
	memory = cmp.Or(memory, &Memory{})
	version := min(cmp.Or(source.version, target.version), cmp.Or(target.version, source.version))
	wanted, present := source.byID(version), target.byID(version)
	plan, altered, dropped := Plan{memory: memory}, map[string]statements{}, map[*Object]bool{}
	for _, o := range target.Objects {
		want := wanted[o.ID]
		switch {
		case present[o.ID] != o || o.shared() || want != nil && want.shared():
			continue
		case want == nil || want.def.Invalid || o.def.Invalid:
			dropped[o] = o.Kind != Owner
		case memory.same(want, o, version):
			continue
		default:
			altered[o.ID] = alteration(want, o, version)
			dropped[o] = altered[o.ID] == nil
		}
		if !o.Kind.in(Owner, Privileges, DefaultPrivileges, Comment, Refresh) && (want == nil || o.Kind.in(Table, Function)) {
			plan.surplus = append(plan.surplus, *o)
		}
	}
	for _, o := range unwanted {
		dropped[o] = true
	}
	plan.steps = drops(target, present, dropped)
	created := map[*Object]bool{}
	for _, o := range source.Objects {
		have := present[o.ID]
		switch {
		case wanted[o.ID] != o || o.root().def.Invalid || o.def.Invalid || o.parent != nil && o.parent.def.Invalid:
		case o.shared() && o.def.Parent != "" && !created[o.parent]:
		case have == nil || dropped[have]:
			created[o] = true
			plan.steps = append(plan.steps, step{
				Object: o, action: create, sql: o.spelling(version), isNew: created[o.root()], absent: have == nil,
			})
		case altered[o.ID] != nil:
			plan.steps = append(plan.steps, step{Object: o, action: alter, sql: altered[o.ID]})
		}
	}
	return plan
}

// byID has the objects that exist when the older of the two servers has this version.
func (d *Definitions) byID(version int) map[string]*Object {
	objects := make(map[string]*Object, len(d.Objects))
	for _, o := range d.Objects {
		if len(o.spelling(version)) > 0 {
			objects[o.ID] = o
		}
	}
	return objects
}

// alteration returns the statements that turn have into want in place, if there are any.
func alteration(want, have *Object, version int) statements {
	switch {
	case want.def.Key != have.def.Key:
		return nil
	case want.Kind.in(Privileges, DefaultPrivileges, Refresh):
		return want.spelling(version)
	case want.Kind == NotNull:
		return statements{fmt.Sprintf("ALTER TABLE %s RENAME CONSTRAINT %s TO %s",
			want.Table, pg.Ident(have.def.Constraint), pg.Ident(want.def.Constraint))}
	case want.def.Labels != nil && have.def.Labels != nil:
		return addLabels(want.def.Name, want.def.Labels, have.def.Labels)
	}
	return want.def.Alter
}

// addLabels returns nothing unless an enum has only gained labels.
func addLabels(enum string, want, have []string) (sql statements) {
	for _, label := range want {
		switch {
		case len(have) == 0:
			sql = append(sql, fmt.Sprintf("ALTER TYPE %s ADD VALUE %s", enum, label))
		case have[0] == label:
			have = have[1:]
		default:
			sql = append(sql, fmt.Sprintf("ALTER TYPE %s ADD VALUE %s BEFORE %s", enum, label, have[0]))
		}
	}
	if len(have) > 0 {
		return nil
	}
	return sql
}

// drops adds to dropped all that cannot stay without it, and returns the steps, dependents first.
func drops(target *Definitions, present map[string]*Object, dropped map[*Object]bool) (steps []step) {
	implied := map[*Object]bool{} // indexes that go with the partitioned index that they are attached to
	spread := func() {
		for _, o := range target.Objects {
			if !o.def.Shared && slices.ContainsFunc(o.needs, func(other *Object) bool { return dropped[other] }) {
				dropped[o] = true
			}
		}
	}
	// Tables come first, since an index of a partition that is dropped anyway leaves the partitioned index alone.
	for _, kind := range []Kind{Partition, IndexPartition} {
		for more := true; more; {
			spread()
			more = false
			for _, o := range target.Objects {
				if o.Kind == kind && dropped[o] && o.with != nil && !dropped[o.root()] && !implied[o.parent] {
					dropped[o.with], dropped[o.parent], implied[o.parent], more = true, true, kind == IndexPartition, true
				}
			}
		}
	}
	position, hanging := map[*Object]int{}, map[*Object]int{}
	for _, o := range target.Objects {
		position[o] = len(position)
		hanging[o.parent]++
	}
	for _, o := range slices.Backward(target.Objects) {
		if !dropped[o] || present[o.ID] != o {
			continue
		}
		// What hangs on a dropped object goes with it, unless it is in the way of an earlier drop. A foreign key
		// never does, since dropping it locks a table that others use, which should be brief.
		goesAlong := dropped[o.parent] && o.Kind != ForeignKey && !slices.ContainsFunc(o.needs, func(other *Object) bool {
			return dropped[other] && position[other] > position[o.parent]
		})
		if !goesAlong && !implied[o] {
			steps = append(steps, step{Object: o, action: drop, sql: o.def.Drop, along: hanging[o]})
		}
	}
	return steps
}

// Empty reports whether there is nothing to do.
func (p Plan) Empty() bool { return len(p.steps) == 0 }

// Early is the plan without what is best done once the rows are there: indexes that are not unique, checks that are
// NOT VALID, and the refreshing of materialized views.
func (p Plan) Early() Plan {
	p.steps = slices.DeleteFunc(slices.Clone(p.steps), func(s step) bool { return s.action != drop && s.late() })
	return p
}

// Indexes are the indexes that Early leaves out and that can be built now, several at once. Attaching them to
// partitioned indexes is left to Apply.
func (p Plan) Indexes() (indexes []Object) {
	for _, s := range p.steps {
		if s.action == create && s.Kind == Index && s.def.Late && !s.def.Partitioned {
			indexes = append(indexes, *s.Object)
			if s.absent {
				p.memory.offered.Store(s.Create, true)
			}
		}
	}
	return indexes
}

// droppedTables are the tables that the steps drop, or drop and create again. Their rows are lost.
func droppedTables(steps []step) (tables []string) {
	for _, s := range steps {
		if s.action == drop && s.Kind == Table {
			tables = append(tables, s.Table)
		}
	}
	return tables
}

// Surplus is what only the target has, apart from owners, privileges and comments, and its tables and functions
// that differ.
func (p Plan) Surplus() []Object { return p.surplus }

// First is the ID of the first thing to do, or "".
func (p Plan) First() string {
	if p.Empty() {
		return ""
	}
	return p.steps[0].ID
}
