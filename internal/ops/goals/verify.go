package goals

import (
	"cmp"
	"context"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/driver"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/verify"
)

// AskVerify asks the driver of a bucket's group to compare both copies in full, since only the stream
// tells a late key from a wrong one. A move that no longer streams is returned unchanged, for package oldcopies to compare.
func (s *Service) AskVerify(ctx context.Context, bucket string, repair bool) (catalog.Move, error) {
	moves, err := s.history(ctx, bucket)
	if err != nil {
		return catalog.Move{}, err
	}
	if moves.Live() == nil {
		copies, err := s.Catalog.Copies(ctx, catalog.Which{Buckets: []string{bucket}})
		if err != nil {
			return catalog.Move{}, err
		}
		// Of several copies, one that cleanup has refused is the one that a person has to look at.
		if refused := seq.Filter(copies, func(c catalog.Copy) bool { return !c.CutOver() || c.Failure != nil }); refused != nil {
			copies = refused
		}
		if len(copies) > 0 {
			return catalog.First(s.Catalog.MovesOf(ctx, copies[len(copies)-1:]))
		}
	}
	switch last := cmp.Or(moves.Live(), moves.Last(catalog.Move.CutOver)); {
	case last == nil:
		return catalog.Move{}, s.NoMove(ctx, bucket, "move, and so no second copy to compare")
	case last.AtRest():
		return *last, nil
	case last.Paused:
		return *last, refusePaused(*last)
	default:
		return catalog.First(s.Catalog.AskVerify(ctx, []catalog.Move{*last}, repair))
	}
}

// Verify is AskVerify, and waits for the report. A move that is at rest, or is cut over meanwhile, comes without one.
func (s *Service) Verify(ctx context.Context, bucket string, repair bool) (catalog.Move, *verify.Report, error) {
	move, err := s.AskVerify(ctx, bucket, repair)
	if err != nil {
		return move, nil, err
	}
	if !move.AtRest() {
		asked := move.VerifyAsked
		answered := func(m catalog.Move) bool { return m.VerifyAnswered >= asked && m.Goal != catalog.Cancel }
		attended, err := s.Scheduler.AttendWithin(ctx, []catalog.Move{move}, answered, true)
		move = attended[0]
		if err != nil {
			return move, nil, err
		}
		if answered(move) {
			report, err := s.Catalog.Report(ctx, move.Group)
			return move, report, err
		}
		if !move.CutOver() {
			return move, nil, CutoverOutcome(move)
		}
	}
	return move, nil, nil
}

// Verdict refuses the cutover for the differences in a report, or returns nil.
// If none of them is in the move's own bucket, it names the first bucket of the group that has one.
func Verdict(move catalog.Move, report verify.Report) (bucket string, _ *refusal.Refusal) {
	r := driver.Verdict(move, report)
	if r == nil && len(report.Differences) > 0 && report.Differences[0].Bucket != nil {
		move.Bucket = *report.Differences[0].Bucket
		r = driver.Verdict(move, report)
	}
	return move.Bucket, r
}
