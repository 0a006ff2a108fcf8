package driver

import (
	"errors"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Action is what an attempt does.
type Action int

// The actions.
const (
	Recover      Action = iota // the source may have lost a cutover
	EndOvertaken               // a later move has had the bucket, which only a restored catalog can have missed
	RollForward                // the commit point has passed, whatever the goal is now
	Cancel
	Leave // nobody needs this driver any more
	Replicate
)

// Facts is what an attempt has found on the source, once its claim is raised there.
type Facts struct {
	Group     int64
	Guards    fence.Guards
	InDoubt   bool // a bucket has the intent of another timeline
	Satisfied bool // every move has come as far as this driver was to take it
}

// Next says what an attempt does, and for which of the moves. The others wait for the next attempt.
func Next(f Facts, moves []catalog.Move) (Action, []catalog.Move) {
	all := members(moves)
	if f.InDoubt || all.any(func(m catalog.Move) bool { return m.CutOver() && f.Guards[m.Bucket].Owns() }) {
		return Recover, all
	}
	if some := all.where(func(m catalog.Move) bool { return f.Guards[m.Bucket].Move > f.Group }); some != nil {
		return EndOvertaken, some
	}
	if some := all.where(func(m catalog.Move) bool { return f.Guards[m.Bucket].Is(fence.Moved, f.Group) }); some != nil {
		return RollForward, some
	}
	if some := all.where(cancelled); some != nil {
		return Cancel, some
	}
	if f.Satisfied {
		return Leave, all
	}
	return Replicate, all
}

// readyAction is what a driver does next with a group that is in sync.
type readyAction int

const (
	stayInSync readyAction = iota
	compareRanges
	tryCutover
	sealDeparted // and leave the rest of the group to the next attempt
)

// readyFacts is how a group that is in sync stands.
type readyFacts struct {
	wanted      bool // some bucket's goal is the cutover
	departed    bool // this attempt has cut buckets over
	mustCompare bool
	obstructed  bool // by a change of the schema, or by maintain
}

// nextWhenReady has old copies sealed before anything that may take long, since the streams are not acknowledged past them meanwhile.
func nextWhenReady(f readyFacts) readyAction {
	switch {
	case f.departed && (f.mustCompare || f.obstructed):
		return sealDeparted
	case f.mustCompare:
		return compareRanges
	case f.wanted && !f.obstructed:
		return tryCutover
	}
	return stayInSync
}

// nextStep is what a driver does after an attempt.
type nextStep int

const (
	leave    nextStep = iota // the moves have ended, or this process has done what it was asked to
	restart                  // a new attempt, at once
	tryLater                 // a new attempt, after a pause
	stop                     // it needs a person
)

// An unexpected error may be the first sign of DDL or a lost slot, which the next attempt recognises.
const maxFailures = 3

// memory is what a driver has learnt from the errors that ended its attempts.
type memory struct {
	replica    replica.Memory
	generation int64 // one that a shard has seen
	failures   int   // unexpected errors since the move last advanced
}

// nextStepOf says what follows a failure, and remembers what the next attempt must know of it.
func (m *memory) nextStepOf(err error) nextStep {
	outranked, isOutranked := errors.AsType[fence.OutrankedError](err)
	switch {
	case errors.Is(err, catalog.ErrLeaseLost), errors.Is(err, catalog.ErrRejected): // a stop could not be recorded
		return leave
	case errors.Is(err, attempt.ErrRestart), m.replica.Learn(err):
		return restart
	case isOutranked:
		// If the lease is still ours, the catalog has lost count. If it is not, the next generation is refused.
		m.generation = outranked.Generation
		return tryLater
	case decoder.Broken(err), pg.Code(err) == pg.Replay, pg.Transient(err):
		return tryLater
	case refusal.Is(err), pg.TooLarge(err), pg.Code(err) == pg.DiskFull:
		return stop
	}
	if m.failures++; m.failures >= maxFailures {
		return stop
	}
	return tryLater
}

// commitPoint is what a driver knows of it.
type commitPoint int

const (
	unread   commitPoint = iota // the source's guards have yet to be read
	ahead                       // the source owns every bucket that the catalog does not show as cut over
	possible                    // a COMMIT has been sent, or old copies are being sealed
)

// stopAction is what becomes of a group's slots and copy when it needs a person.
type stopAction int

const (
	keepSlots   stopAction = iota // nothing is known of the source, or a cancel has dropped its slot by itself
	dropSlots                     // past the commit point, only the evidence for deleting the old copy is lost with them
	cancelMoves                   // they have changed nothing yet
	sealAndDrop                   // the copied rows stay under a digest, so running the move again copies only what differs
)

// nextAtStop takes nil for guards that have not been read. Since nobody may come for long, the slots go whenever they can.
func nextAtStop(commit commitPoint, group int64, guards fence.Guards, all members) stopAction {
	switch {
	case commit == possible:
		return dropSlots
	case guards == nil || !all.any(staying):
		return keepSlots
	case !all.any(func(m catalog.Move) bool { return guards[m.Bucket].Is(fence.Migrating, group) }):
		return cancelMoves
	}
	return sealAndDrop
}
