package schema

import (
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Blame adds a problem, which is about t unless that is nil.
func (l *Layout) Blame(t *Table, r *refusal.Refusal) {
	l.Problems, l.problemTables = append(l.Problems, r), append(l.problemTables, t)
}

// RowProblems lists the problems that also stand in the way of reading a bucket's rows once, without following their changes.
func (l *Layout) RowProblems() []*refusal.Refusal {
	return slices.DeleteFunc(slices.Clone(l.Problems), func(r *refusal.Refusal) bool { return slices.Contains(l.streamProblems, r) })
}

// HasProblem reports whether a problem is about t.
func (l *Layout) HasProblem(t *Table) bool { return slices.Contains(l.problemTables, t) }

// Suspend takes the tables that have a problem out of Moving, so that a move under way can go on with the others. Tables that
// follow each other, or are meant to, go together: a parent deleted alone would leave rows that are in no bucket.
// It reports whether what is left can be proven, which it cannot if it refers to any of them.
func (l *Layout) Suspend() (provable bool) {
	suspended := map[*Table]bool{}
	var spread func(t *Table)
	spread = func(t *Table) {
		if t == nil || suspended[t] {
			return
		}
		suspended[t] = true
		for _, other := range l.tables {
			if slices.Contains(t.Parents(), other) || slices.Contains(other.Parents(), t) {
				spread(other)
			}
		}
	}
	for _, t := range slices.Concat(l.problemTables, l.lostFollower) {
		spread(t)
	}
	l.Moving = slices.DeleteFunc(l.Moving, func(t *Table) bool { return suspended[t] })
	return !slices.ContainsFunc(slices.Concat(l.Moving, l.Shared), func(t *Table) bool {
		return slices.ContainsFunc(t.References, func(fk *ForeignKey) bool { return suspended[fk.Parent] })
	})
}

// IsSuspended reports whether the table with this ID is meant to move, and for now does not.
func (l *Layout) IsSuspended(id string) bool {
	t := l.Table(id)
	return t != nil && t.Role == Moving && !slices.Contains(l.Moving, t)
}

// Watched lists the tables whose changes on the target are read: those that move, and the target's own for those that are suspended.
func (l *Layout) Watched(target *Layout) []*Table {
	watched := slices.Clone(l.Moving)
	for _, t := range target.Moving {
		if l.IsSuspended(t.ID()) && !target.HasProblem(t) {
			view := *t
			view.OnTarget = t
			watched = append(watched, &view)
		}
	}
	return watched
}
