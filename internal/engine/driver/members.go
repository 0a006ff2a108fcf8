package driver

import (
	"cmp"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// members is a group's live moves. A list is never changed once it is shared.
type members []catalog.Move

// staying reports whether a move still has its cutover before it.
func staying(m catalog.Move) bool { return !m.CutOver() && m.Goal != catalog.Cancel }

func cancelled(m catalog.Move) bool { return m.Goal == catalog.Cancel }

func forced(m catalog.Move) bool { return m.Options.Force }

func wantsCutover(m catalog.Move) bool {
	return m.Goal == catalog.Cutover && !m.Paused && !m.Stopped && !m.CutOver()
}

func (all members) where(wanted func(catalog.Move) bool) members { return catalog.Pick(all, wanted) }

func (all members) any(wanted func(catalog.Move) bool) bool { return slices.ContainsFunc(all, wanted) }

func (all members) buckets() []string { return catalog.Buckets(all) }

// head is a move that stands for all in what is asked of whole groups: their pace, a pause, a verify.
func (all members) head() catalog.Move {
	if len(all) == 0 {
		return catalog.Move{}
	}
	return all[max(0, slices.IndexFunc(all, staying))]
}

func (all members) among(buckets []string) members {
	wanted := seq.Set(buckets)
	return all.where(func(m catalog.Move) bool { return wanted[m.Bucket] })
}

// maxPause is how long the writers of the moves may be stopped together: the shortest that any of them allows.
func (all members) maxPause(configured time.Duration) time.Duration {
	var shortest time.Duration
	for _, m := range all {
		own := m.Options.MaxPause(configured)
		shortest = min(cmp.Or(shortest, own), own)
	}
	return cmp.Or(shortest, configured)
}

// allowDrift reports whether shared rows that differ may be forgotten. Every move that is still to be cut over must allow that.
func (all members) allowDrift() bool {
	return !all.any(func(m catalog.Move) bool { return staying(m) && !m.Options.AllowSharedDrift })
}

// failures gives each move the cause that why returns for it, and leaves out those that get nil.
func (all members) failures(why func(catalog.Move) *refusal.Refusal) (list []catalog.Failure) {
	for _, m := range all {
		if cause := why(m); cause != nil {
			list = append(list, catalog.Failure{Move: m, Cause: cause})
		}
	}
	return list
}
