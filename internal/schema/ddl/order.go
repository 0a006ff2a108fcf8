package ddl

import (
	"cmp"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// link makes objects of rows, and has each point to those that it needs.
func link(rows []definition, dependencies []dependency) *Definitions {
	d := &Definitions{Objects: make([]*Object, len(rows)), byAddress: map[string]*Object{}}
	for i, row := range rows {
		d.Objects[i] = &Object{ID: string(row.Kind) + " " + row.Name, Kind: row.Kind, Create: row.Create.String(), def: row}
		if row.Address != "" {
			d.byAddress[row.Address] = d.Objects[i]
		}
	}
	for _, dep := range dependencies {
		if dep.isPart {
			d.byAddress[dep.other] = d.byAddress[dep.address]
		}
	}
	need := func(o *Object, address string) {
		if other := d.byAddress[address]; other == nil {
			o.outside = append(o.outside, address)
		} else if other != o {
			o.needs = append(o.needs, other)
		}
	}
	for _, dep := range dependencies {
		if !dep.isPart {
			need(d.byAddress[dep.address], dep.other)
		}
	}
	for _, o := range d.Objects {
		if o.parent, o.with = d.byAddress[o.def.Parent], d.byAddress[o.def.DroppedWith]; o.parent != nil {
			o.needs = append(o.needs, o.parent)
		} else if o.def.Parent != "" {
			o.def.Shared = true // it hangs on a schema of an extension
		}
		for _, address := range o.def.Needs {
			if other := d.byAddress[address]; other != nil {
				o.needs = append(o.needs, other)
			}
		}
	}
	owners := map[*Object]*Object{} // of sequences
	for _, o := range d.Objects {
		if o.Kind == OwnedBy {
			owners[o.parent] = d.byAddress[o.def.Needs[0]]
		}
	}
	for _, o := range d.Objects {
		if table := cmp.Or(owners[o.root()], o.root()); table.Kind == Table {
			o.Table = pg.Ident(table.def.Relation[0]) + "." + pg.Ident(table.def.Relation[1])
		}
	}
	return d
}

// depth is the length of the longest chain of tables or views that an object needs.
func depth(o *Object, known map[*Object]int) int {
	if n, ok := known[o]; ok {
		return n
	}
	known[o] = 0 // ends a cycle
	for _, other := range o.needs {
		if other.Kind.in(Table, View, MaterializedView, Function) {
			known[o] = max(known[o], 1+depth(other, known))
		}
	}
	return known[o]
}

// preferred orders the objects by kind. Within a kind, what hangs on a partition comes before what hangs on its
// parent, which then adopts it, and a materialized view is refreshed after those that it reads.
func preferred(d *Definitions) []*Object {
	objects := slices.Clone(d.Objects)
	position, depths, keys := map[*Object]int{}, map[*Object]int{}, map[*Object][]int{}
	for i, o := range objects {
		position[o] = i
	}
	for _, o := range objects {
		leader := o
		if o.Kind.in(Owner, Privileges) && o.parent != nil {
			leader = o.parent
		}
		level := -depth(leader.root(), depths)
		if leader.Kind.in(Refresh, Table) {
			level = -level
		}
		keys[o] = []int{slices.Index(creationOrder, leader.Kind), level, position[leader], position[o]}
	}
	slices.SortFunc(objects, func(a, b *Object) int { return slices.Compare(keys[a], keys[b]) })
	return objects
}

// sorted returns the rows in the preferred order, except that each waits for what it needs.
func sorted(d *Definitions) []definition {
	objects := preferred(d)
	missing, waiting := make([]int, len(objects)), map[*Object][]int{}
	var ready []int // descending, so that the next is at the end
	for i, o := range slices.Backward(objects) {
		for _, other := range o.needs {
			waiting[other] = append(waiting[other], i)
		}
		if missing[i] = len(o.needs); missing[i] == 0 {
			ready = append(ready, i)
		}
	}
	rows := make([]definition, 0, len(objects))
	for len(ready) > 0 {
		o := objects[ready[len(ready)-1]]
		ready, rows = ready[:len(ready)-1], append(rows, o.def)
		for _, i := range waiting[o] {
			if missing[i]--; missing[i] == 0 {
				at, _ := slices.BinarySearchFunc(ready, i, func(a, b int) int { return b - a })
				ready = slices.Insert(ready, at, i)
			}
		}
	}
	for i, o := range objects {
		if missing[i] > 0 {
			if o.parent == nil {
				o.def.Unsupported = "part of a cycle of definitions, or built on one"
			}
			rows = append(rows, o.def)
		}
	}
	return rows
}
