package ddl

import "sync"

// Memory remembers two texts as one definition, once Apply has run the first and the target has printed it as the second.
// Two versions print a view differently, and even one version prints some expressions differently after it has
// parsed its own output. It also remembers which materialized views have been refreshed.
// The zero value works, and it is safe for concurrent use.
type Memory struct {
	pairs     sync.Map // of [2]string
	offered   sync.Map // the spellings of indexes that a caller is to build
	refreshed sync.Map // the source's relfilenode by ID
}

// printsExpressions reports whether the server prints the object from a parse tree.
func printsExpressions(o *Object) bool {
	return o.Kind.in(Function, DomainProperty, DomainConstraint, Table, Default, Check, Constraint, Index, Partition,
		View, MaterializedView, Statistics, Trigger, Rule, Policy)
}

// learn records that made is what came of creating source. It holds for the way back as well.
func (m *Memory) learn(source, made *Object) {
	if source.Create != made.Create && printsExpressions(source) {
		m.pairs.Store([2]string{source.Create, made.Create}, true)
		m.pairs.Store([2]string{made.Create, source.Create}, true)
	}
}

// same reports whether two objects of one ID have one definition.
func (m *Memory) same(source, target *Object, version int) bool {
	if source.Kind == Refresh {
		filenode, _ := m.refreshed.Load(source.ID)
		return filenode == source.def.Filenode
	}
	if source.Kind == Index {
		if _, built := m.offered.LoadAndDelete(source.Create); built {
			m.learn(source, target)
		}
	}
	if source.spelling(version).String() == target.spelling(version).String() {
		return true
	}
	_, known := m.pairs.Load([2]string{source.Create, target.Create})
	return known
}
