package ddl

// batchSize bounds the locks of a transaction. A step takes up to a dozen, and a drop more for what goes with it.
const batchSize = 40

// batches divides steps into transactions.
func batches(steps []step) (all [][]step) {
	steps = validateApart(steps)
	size := 0
	for i, s := range steps {
		// Nobody may see a function or view while it still belongs to the role that creates it.
		follows := i > 0 && s.action == create && s.Kind.in(Owner, Privileges) && steps[i-1].root() == s.root()
		if i == 0 || !follows && (size >= batchSize || apart(steps[i-1], s)) {
			all, size = append(all, nil), 0
		}
		if all[len(all)-1] = append(all[len(all)-1], s); !follows {
			size += 1 + s.along/4
		}
	}
	return all
}

// apart reports whether two neighbouring steps need different transactions.
func apart(a, b step) bool {
	newLabel := a.Kind == Type && a.action == alter // cannot be used until it is committed
	return newLabel || readsRows(a) || readsRows(b) || locksReferenced(a) != locksReferenced(b)
}

// readsRows reports whether a step may take long, or fail because of the rows.
func readsRows(s step) bool {
	return s.action != drop && (s.Kind == Refresh || !s.isNew && s.Kind.scansTable())
}

func (k Kind) scansTable() bool {
	return k.in(NotNull, Check, Constraint, Index, ForeignKey, Partition)
}

// locksReferenced reports whether a step keeps writers out of the table that a foreign key refers to.
func locksReferenced(s step) bool { return s.Kind == ForeignKey && s.action != alter }

// validateApart adds a foreign key of a table with rows as NOT VALID, and validates it in a later transaction, which
// lets others write to the table that it refers to. Before 18 a partitioned table cannot have such a key.
func validateApart(steps []step) (all []step) {
	for _, s := range steps {
		if s.Kind == ForeignKey && s.action == create && !s.isNew && s.def.Alter != nil && !s.parent.def.Partitioned {
			s.sql = statements{s.Create + " NOT VALID"}
			all = append(all, s)
			s.action, s.sql = alter, s.def.Alter
		}
		all = append(all, s)
	}
	return all
}
