package verify

import (
	"cmp"
	"slices"

	"github.com/bucketshift/bucketshift/internal/schema"
)

func (v *Verifier) confirmed(strikes int) []Difference {
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	differences := []Difference{}
	for _, keys := range v.dirty.keys {
		for _, e := range keys {
			if e.found != nil && e.strikes >= strikes {
				differences = append(differences, *e.found)
			}
		}
	}
	return differences
}

// Report lists the keys that are known to differ, and shared rows that have drifted.
func (v *Verifier) Report() Report { return v.report(strikesToConfirm) }

// FinalReport is for inside the pause, where nothing can be late: it lists every key that did not match.
func (v *Verifier) FinalReport() Report { return v.report(0) }

func (v *Verifier) report(strikes int) Report {
	differences := v.confirmed(strikes)
	v.mu.Lock()
	defer v.mu.Unlock()
	for fk, values := range v.drift {
		for value := range values {
			differences = append(differences, Difference{Table: fk.Parent.String(), Key: value.ShowAs(fk.ParentColumns), Problem: Drifted})
		}
	}
	// Drift comes last, because it may be allowed and must not push other keys off the list.
	isDrift := func(d Difference) int { return map[Problem]int{Drifted: 1}[d.Problem] }
	slices.SortFunc(differences, func(a, b Difference) int {
		return cmp.Or(isDrift(a)-isDrift(b), cmp.Compare(a.Table, b.Table), len(a.Key)-len(b.Key), cmp.Compare(a.Key, b.Key))
	})
	differences = slices.Compact(differences)
	return Report{Rows: v.rows, Differences: differences[:min(len(differences), MaxListed)], Truncated: v.truncated || len(differences) > MaxListed}
}

// Dirty counts the keys that have yet to be shown equal.
func (v *Verifier) Dirty() int {
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	return v.dirty.count
}

// Suspects counts the dirty keys that the full comparison found.
func (v *Verifier) Suspects() int {
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	return v.dirty.suspects
}

// Rows counts the rows that the full comparison has covered.
func (v *Verifier) Rows() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.rows
}

// Covers reports whether every row outside the dirty set has been shown equal.
func (v *Verifier) Covers() bool {
	v.mu.Lock()
	complete := v.complete
	v.mu.Unlock()
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	return complete && v.dirty.tracking
}

// Untouched returns the source's digest of each table that nothing has changed since it was compared.
func (v *Verifier) Untouched() map[*schema.Table]Digest {
	untouched := map[*schema.Table]Digest{}
	if !v.Covers() {
		return untouched
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	for t, digest := range v.digests {
		changed := v.dirty.touched[t]
		for up := t; up.Follows != nil; up = up.Follows.Parent {
			changed = changed || v.dirty.touched[up.Follows.Parent]
		}
		if !changed {
			untouched[t] = digest
		}
	}
	return untouched
}
