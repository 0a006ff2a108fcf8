package goals

import (
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Answered reports whether the cutover was refused, and the move is held again. A command that asked for the cutover stops waiting then.
func Answered(m catalog.Move) bool { return m.Failure != nil && m.Goal == catalog.Hold }

// QueueOutcome says why a move was not recorded, or returns nil if it was or need not be.
func QueueOutcome(m catalog.Move) error {
	if m.ID == 0 && m.Failure != nil {
		return m.Failure
	}
	return nil
}

// CutoverOutcome says why an attended move is not cut over and finished, or returns nil if it is.
func CutoverOutcome(m catalog.Move) error {
	switch {
	case m.CutOver() && !m.Live:
		return nil
	case m.Failure != nil:
		return m.Failure
	}
	return refusal.New(refusal.Refused, "the move of bucket %s was cancelled; %s still owns it", refusal.Arg(m.Bucket), m.Source)
}

// CancelOutcome says why an attended move is not cancelled, or returns nil if it is.
func CancelOutcome(m catalog.Move) error {
	switch {
	case m.CutOver():
		return refusal.New(refusal.Refused, "PAST_CUTOVER: bucket %s has moved to %s", refusal.Arg(m.Bucket), m.Target).
			Then("to go back, run: bucketshift rollback %s", refusal.Arg(m.Bucket))
	case m.Stopped && m.Failure != nil:
		return m.Failure
	}
	return nil
}
