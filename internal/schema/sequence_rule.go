package schema

import (
	"cmp"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// SequenceFault is why a pair of sequences stands in the way of a move.
type SequenceFault int

// The faults.
const (
	NoFault SequenceFault = iota
	// Overlapping sequences could issue the same value into a unique key that lacks the bucket column.
	Overlapping
	// Cached values of the target's sessions would be issued after the cutover, however far the sequence is advanced.
	Cached
	// Unpassable is a target that cannot be advanced past the source: it ends too early, or counts the other way.
	Unpassable
)

// TakesBlocks reports whether the application must be assumed to use a whole step of ids for each nextval, as Hibernate does.
// It draws on a sequence that no column names, and the step is not one that init gave it.
func (u SequenceUse) TakesBlocks(s Sequence) bool {
	return u.Table == "" && s.Stride() > 1 && (s.Shards == 0 || s.Bound != 0)
}

// Fault applies the rule for sequences.
func (s SequenceState) Fault() SequenceFault {
	ours, theirs := s.Ours, s.Theirs
	overlap := ours.Overlaps(theirs) || (s.TakesBlocks(ours) || s.TakesBlocks(theirs)) && ours.Meets(theirs)
	// A shard that has joined since the interleaving has the values of the one that it was copied from, which may be a third.
	joined := ours.Shards != 0 && theirs.Shards == 0
	switch {
	case s.Own:
		return NoFault
	case s.Keyed && (overlap || joined):
		return Overlapping
	case s.Keyed, ours.Max < theirs.Min, theirs.Max < ours.Min:
		return NoFault
	case (ours.Step > 0) != (theirs.Step > 0), ours.Last > theirs.Max && ours.Step > 0, ours.Last < theirs.Min && ours.Step < 0:
		return Unpassable
	case theirs.Cache > 1 && overlap:
		return Cached
	}
	return NoFault
}

// Behind reports whether a cutover must change the target's sequence.
func (s SequenceState) Behind() bool {
	ours, theirs := s.Ours, s.Theirs
	if s.Own { // one whose bounds differ is about to be altered
		return (ours.Last != theirs.Last || ours.Called != theirs.Called) && theirs.Min <= ours.Last && ours.Last <= theirs.Max
	}
	skip, _ := theirs.Past(ours)
	return skip > 0
}

// SequenceFaults lists the fault of each pair.
func SequenceFaults(states []SequenceState) []SequenceFault {
	return seq.Map(states, SequenceState.Fault)
}

// UsualShards is the number of shards that remedies leave room for, where init has not been told one.
const UsualShards = 16

// InterleavedFor returns the N that a remedy gives to init --interleave-sequences: the largest on record, or UsualShards.
func InterleavedFor(states []SequenceState) int64 {
	var n int64
	for _, s := range states {
		n = max(n, s.Ours.Shards, s.Theirs.Shards)
	}
	return cmp.Or(n, UsualShards)
}

// Problem explains a fault, or returns nil if there is none. Its remedy leaves room for that many shards.
func (s SequenceState) Problem(source, target string, shards int64) *refusal.Refusal {
	switch name := s.Theirs.Name; s.Fault() {
	case NoFault:
	case Overlapping:
		return SequencesOverlap(name.String(), s.Table == "", target, shards)
	case Cached:
		return refusal.New(refusal.Refused, "sessions on %s cache values of sequence %s, so they could repeat the bucket's own numbers", target, name).
			Then("on %s: ALTER SEQUENCE %s CACHE 1;", target, name.SQL())
	case Unpassable:
		return refusal.New(refusal.Refused, "sequence %s on %s cannot be advanced past the one on %s, so the bucket's own numbers could repeat", name, target, source).
			Then("on %s: ALTER SEQUENCE %s INCREMENT BY %d MINVALUE %d MAXVALUE %d;",
				target, name.SQL(), s.Ours.Step, min(s.Ours.Min, s.Theirs.Min), max(s.Ours.Max, s.Theirs.Max))
	}
	return nil
}

// SequencesOverlap is the problem of one or more Overlapping sequences.
func SequencesOverlap(names string, unowned bool, target string, shards int64) *refusal.Refusal {
	hint := ""
	if unowned {
		hint = "\n# A sequence that no column owns or names may fill any key. To say what it fills instead: ALTER SEQUENCE ... OWNED BY"
	}
	return refusal.New(refusal.Refused, "sequences overlap (%s): %s could issue the same value as another shard, into a unique key that lacks the bucket column",
		names, target).Then("bucketshift init --interleave-sequences %d%s", shards, hint)
}
