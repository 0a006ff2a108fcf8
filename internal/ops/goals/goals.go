// Package goals checks and records moves, and sets what they are to do next. Package scheduler gives them drivers.
package goals

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/driver"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// DefaultTimeout is how long a ready move tries to cut over before it is held again.
const DefaultTimeout = driver.DefaultPatience

// Service acts on the moves of one cluster. It is safe for concurrent use. Buckets must be in their canonical spelling.
type Service struct {
	Cluster   *cluster.Cluster
	Catalog   *catalog.Catalog
	Recovery  *recovery.Service
	Scheduler *scheduler.Scheduler

	expected *expectation
}

// History is a bucket's moves, oldest first, as far as catalog.Past has them.
type History []catalog.Move

// Histories reads the history of each bucket, after correcting the catalog.
func (s *Service) Histories(ctx context.Context, buckets []string) (map[string]History, error) {
	moves, err := s.Catalog.Past(ctx, buckets)
	if err != nil {
		return nil, err
	}
	// If the catalog has lost a move, that must be restored before another is recorded. A live move's driver does this itself.
	if len(catalog.Pick(moves, isLive)) < len(buckets) {
		if err := s.Recovery.Correct(ctx, buckets); err != nil {
			return nil, err
		}
		moves, err = s.Catalog.Past(ctx, buckets)
	}
	past := map[string]History{}
	for _, m := range moves {
		past[m.Bucket] = append(past[m.Bucket], m)
	}
	return past, cmp.Or(err, s.expected.check(buckets, past))
}

func (s *Service) history(ctx context.Context, bucket string) (History, error) {
	past, err := s.Histories(ctx, []string{bucket})
	return past[bucket], err
}

// Last returns the latest move that wanted accepts, or nil.
func (h History) Last(wanted func(catalog.Move) bool) *catalog.Move {
	for i := range slices.Backward(h) {
		if wanted(h[i]) {
			return &h[i]
		}
	}
	return nil
}

func isLive(m catalog.Move) bool { return m.Live }

// Live returns the move that has work left, or nil.
func (h History) Live() *catalog.Move { return h.Last(isLive) }

// Finish drives moves that are cut over or being cancelled, until they have ended.
func (s *Service) Finish(ctx context.Context, moves []catalog.Move) error {
	asked, err := renewGoals(ctx, s.Catalog, moves, catalog.Options{})
	if err != nil {
		return err
	}
	ended, err := s.Scheduler.Attend(ctx, asked, nil)
	if i := slices.IndexFunc(ended, func(m catalog.Move) bool { return m.Stopped }); err == nil && i >= 0 {
		return ended[i].Failure
	}
	return err
}

// NoMove refuses a command that needs a move. An unknown bucket is the likelier cause, and is named as such.
func (s *Service) NoMove(ctx context.Context, bucket, lacking string) error {
	if _, err := s.Cluster.Owner(ctx, bucket); err != nil {
		return err
	}
	return HasNo(bucket, lacking)
}

// HasNo refuses a command for what its bucket lacks.
func HasNo(bucket, lacking string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "bucket %s has no %s", refusal.Arg(bucket), lacking).
		Then("bucketshift status %[1]s shows its moves; to start one, run: bucketshift move %[1]s --to SHARD", refusal.Arg(bucket))
}

func refusePaused(move catalog.Move) error {
	return refusal.New(refusal.Refused, "the move of bucket %s is paused", refusal.Arg(move.Bucket)).Then("run: bucketshift resume %s", refusal.Arg(move.Bucket))
}

// AskCutover sets the goal of a bucket's move to the cutover, and that of every other in its group. The bucket's own comes first;
// if it is cut over already, it is returned unchanged. Here the timeout counts from now, whatever the phase.
func (s *Service) AskCutover(ctx context.Context, bucket string, options catalog.Options) ([]catalog.Move, error) {
	past, err := s.history(ctx, bucket)
	if err != nil {
		return nil, err
	}
	// Run again after a reversible move, a cutover must not take the way back.
	last := past.Last(func(m catalog.Move) bool { return !m.WayBack() })
	if last == nil || last.Phase == catalog.Cancelled {
		return nil, s.NoMove(ctx, bucket, "move to cut over")
	}
	others, err := s.Catalog.Members(ctx, last.Group)
	if err != nil {
		return nil, err
	}
	moves := append([]catalog.Move{*last}, catalog.Pick(others, func(m catalog.Move) bool { return m.ID != last.ID && m.Goal != catalog.Cancel && !m.WayBack() })...)
	if i := slices.IndexFunc(moves, func(m catalog.Move) bool { return m.Paused && m.Live && !m.CutOver() }); i >= 0 {
		return nil, refusePaused(moves[i])
	}
	if options.PatienceMS > 0 {
		options.Deadline = new(last.Now.Add(time.Duration(options.PatienceMS) * time.Millisecond))
	}
	return s.Catalog.SetGoal(ctx, moves, catalog.Cutover, options, true)
}

// AskCancel sets the goal of a bucket's move to cancel. The rest of its group goes on. CancelOutcome tells whether it came in time.
func (s *Service) AskCancel(ctx context.Context, bucket string) (catalog.Move, error) {
	moves, err := s.history(ctx, bucket)
	if err != nil {
		return catalog.Move{}, err
	}
	if len(moves) == 0 {
		return catalog.Move{}, s.NoMove(ctx, bucket, "move to cancel")
	}
	last := moves[len(moves)-1]
	if last.CutOver() {
		return last, CancelOutcome(last)
	}
	return catalog.First(s.Catalog.SetGoal(ctx, []catalog.Move{last}, catalog.Cancel, catalog.Options{}, true))
}

func (s *Service) liveMove(ctx context.Context, bucket string) ([]catalog.Move, error) {
	moves, err := s.history(ctx, bucket)
	if err != nil {
		return nil, err
	}
	if live := moves.Live(); live != nil {
		return []catalog.Move{*live}, nil
	}
	return nil, s.NoMove(ctx, bucket, "move in progress")
}

// SetPaused stops or restarts the copy, verify and cutover of a bucket's group. The stream goes on.
func (s *Service) SetPaused(ctx context.Context, bucket string, paused bool) (catalog.Move, error) {
	move, err := s.liveMove(ctx, bucket)
	if err != nil {
		return catalog.Move{}, err
	}
	return catalog.First(s.Catalog.SetPaused(ctx, move, paused))
}

// Tune changes the options that are set, of a bucket's live move and its group.
func (s *Service) Tune(ctx context.Context, bucket string, options catalog.Options) (catalog.Move, error) {
	move, err := s.liveMove(ctx, bucket)
	if err != nil {
		return catalog.Move{}, err
	}
	return catalog.First(s.Catalog.Tune(ctx, move, options))
}
