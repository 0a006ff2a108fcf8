package oldcopies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/poll"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Service acts on the old copies of one cluster, for commands and requests.
type Service struct {
	Cluster  *cluster.Cluster
	Catalog  *catalog.Catalog
	Goals    *goals.Service
	Recovery *recovery.Service
	Log      zerolog.Logger
	// Timeout is how long to wait for a server, or for another process that deletes the same copies.
	Timeout time.Duration
}

// Cleaned is the moves whose copies a cleanup has deleted, and those whose copies it has refused to.
type Cleaned struct {
	Deleted []catalog.Move
	Refused []catalog.Failure
}

// CleanupAll is Cleanup for every old copy that is due, or with Now for every one, and for every copy that a cancel has kept.
func (s *Service) CleanupAll(ctx context.Context, options CleanupOptions) (Cleaned, error) {
	age := s.Cluster.Config.KeepSource
	if options.Now {
		age = 0
	}
	if _, err := s.Recovery.Pass(ctx, failover.Request{Cautious: true}, nil); err != nil {
		return Cleaned{}, err
	}
	buckets, err := s.Catalog.Keeping(ctx, age)
	if err != nil || len(buckets) == 0 {
		return Cleaned{}, err
	}
	return s.cleanup(ctx, buckets, options, func(m catalog.Move) bool { return !m.CutOver() || m.Now.Sub(*m.CutoverAt) >= age })
}

// Cleanup deletes every old copy of buckets.
func (s *Service) Cleanup(ctx context.Context, buckets []string, options CleanupOptions) (_ Cleaned, err error) {
	if s.Cluster.Space.Intervals() {
		if buckets, err = s.copiesWithin(ctx, buckets); err != nil || buckets == nil {
			return Cleaned{}, err
		}
	}
	return s.cleanup(ctx, buckets, options, func(catalog.Move) bool { return true })
}

// Leftovers lists the moves that have left the old copies meant, for CleanupOf. count, if given, is how many were shown.
// It refuses a copy that a way back keeps in sync, since a cleanup would close that unasked.
func (s *Service) Leftovers(ctx context.Context, which catalog.Which, count *int) ([]catalog.Move, error) {
	moves, err := s.Catalog.Copies(ctx, which)
	switch {
	case err != nil:
		return nil, err
	case count != nil && *count != len(moves):
		return nil, goals.Changed("the list of old copies", fmt.Sprintf("it has %d now", len(moves)))
	case len(moves) == 0:
		return nil, refusal.New(refusal.Refused, "there is no such old copy").Then("it may have been deleted already; bucketshift status counts those that are left")
	}
	back, err := s.Goals.WaysBack(ctx, catalog.Buckets(moves))
	if len(back) > 0 {
		return nil, refusal.New(refusal.Refused, "bucket %s was moved with --reversible, and its old copy on %s is still kept in sync", refusal.Arg(back[0].Bucket), back[0].Target).
			Then("end that sync first: bucketshift cancel %s", refusal.Arg(back[0].Bucket))
	}
	return moves, err
}

// CleanupOf deletes the old copies of these moves, and of no others.
func (s *Service) CleanupOf(ctx context.Context, moves []catalog.Move, options CleanupOptions) (Cleaned, error) {
	ids := seq.Set(catalog.IDs(moves))
	return s.cleanup(ctx, seq.Distinct(catalog.Buckets(moves)), options, func(m catalog.Move) bool { return ids[m.ID] })
}

func (s *Service) cleanup(ctx context.Context, buckets []string, options CleanupOptions, wanted func(catalog.Move) bool) (result Cleaned, err error) {
	past, err := s.finishBlockingMoves(ctx, buckets, options)
	if unsettled, is := errors.AsType[refusal.ByBucket](err); is {
		err = nil
		if rest := seq.Filter(buckets, func(bucket string) bool { return unsettled[bucket] == nil }); len(rest) > 0 {
			result, err = s.cleanup(ctx, rest, options, wanted)
		}
		for _, bucket := range slices.Sorted(maps.Keys(unsettled)) {
			result.Refused = append(result.Refused, catalog.Failure{Move: goals.Refused(bucket, "", "", unsettled[bucket]), Cause: unsettled[bucket]})
		}
		return result, err
	}
	if err != nil {
		return result, err
	}
	var moves []catalog.Move
	for _, bucket := range buckets {
		if past[bucket].Last(func(m catalog.Move) bool { return m.CutOver() || m.CopyKept }) == nil {
			const lacking = "old copy, since it has never been cut over"
			if len(buckets) == 1 {
				return result, s.Goals.NoMove(ctx, bucket, lacking)
			}
			result.Refused = append(result.Refused, catalog.Failure{Move: catalog.Move{Bucket: bucket, Phase: catalog.Cancelled, Goal: catalog.Cancel}, Cause: goals.HasNo(bucket, lacking)})
		}
		moves = append(moves, catalog.Pick(past[bucket], func(m catalog.Move) bool { return m.HasLeftover() && wanted(m) })...)
	}
	for _, batch := range batchesOf(s.Cluster.Space.By, moves) {
		refused, err := s.cleanWhenFree(ctx, batch, options)
		if err == nil {
			err = poll.Retry(ctx, s.Log, s.Catalog, s.Timeout, pg.Transient, func() error {
				now, err := s.Catalog.ByID(ctx, catalog.IDs(batch))
				if copy(batch, now) < len(batch) {
					return cmp.Or(err, catalog.ErrNoSuchMove)
				}
				return err
			})
		}
		if err != nil {
			return result, err
		}
		result.Refused = append(result.Refused, refused...)
		for _, m := range catalog.Pick(batch, func(m catalog.Move) bool { return !m.HasLeftover() }) {
			m.Driver = nil
			result.Deleted = append(result.Deleted, m)
		}
	}
	return result, nil
}

// finishBlockingMoves finishes moves that are cut over or being cancelled, and closes the ways back that are over.
func (s *Service) finishBlockingMoves(ctx context.Context, buckets []string, options CleanupOptions) (map[string]goals.History, error) {
	for {
		past, err := s.Goals.Histories(ctx, buckets)
		if err != nil {
			return nil, err
		}
		var ending []catalog.Move
		for _, moves := range past {
			switch live := moves.Live(); {
			case live == nil:
			case live.CutOver():
				ending = append(ending, *live)
			case live.Goal == catalog.Cancel, live.WayBack() && (options.Now || !live.Now.Before(*live.ExpiresAt)):
				live.Goal = catalog.Cancel
				ending = append(ending, *live)
			}
		}
		if ending == nil {
			return past, nil
		}
		if err := s.Goals.Finish(ctx, ending); err != nil {
			return nil, err
		}
	}
}

// cleanWhenFree waits for any other process that is deleting the same copies, and takes over if that leaves some.
func (s *Service) cleanWhenFree(ctx context.Context, moves []catalog.Move, options CleanupOptions) (refused []catalog.Failure, err error) {
	holder, waits := "another process", poll.Warnings{Log: s.Log, Doing: "waiting"}
	err = retry.While(ctx, s.Timeout, func(err error) bool { return errors.Is(err, catalog.ErrLeased) }, func() error {
		var result notDeleted
		err := poll.Retry(ctx, s.Log, s.Catalog, s.Timeout, pg.Transient, func() (err error) {
			result, err = clean(ctx, s.Cluster, moves, options)
			return err
		})
		refused, moves = append(refused, result.Refused...), result.Busy
		if err != nil || moves == nil {
			return err
		}
		if moves[0].Driver != nil {
			holder = "process " + moves[0].Driver.Process
		}
		waits.Report(fmt.Errorf("%s is deleting the old copy on %s", holder, moves[0].Left()))
		return catalog.ErrLeased
	})
	if !errors.Is(err, catalog.ErrLeased) {
		return refused, err
	}
	for _, m := range moves {
		bucket := refusal.Arg(m.Bucket)
		refused = append(refused, catalog.Failure{Move: m, Cause: refusal.New(refusal.Refused,
			"gave up after %s of waiting for %s, which is deleting the old copy of bucket %s on %s", s.Timeout, holder, bucket, m.Left()).
			Then("bucketshift status %s shows the move as done when it has finished", bucket)})
	}
	return refused, nil
}

// batchesOf divides moves into those whose copies can be deleted together, shard after shard.
func batchesOf(by keyspace.By, moves []catalog.Move) [][]catalog.Move {
	slices.SortStableFunc(moves, func(a, b catalog.Move) int { return cmp.Compare(a.Left(), b.Left()) })
	return scheduler.Form(by, moves, func(m catalog.Move) (string, string, int64) { return m.Left(), "", 0 })
}

// copiesWithin lists the names under which intervals have left copies. It refuses to take part of one for the whole.
func (s *Service) copiesWithin(ctx context.Context, intervals []string) (names []string, err error) {
	if err := s.Recovery.Correct(ctx, intervals); err != nil {
		return nil, err
	}
	moves, err := s.Goals.MovesOver(ctx, intervals)
	if err != nil {
		return nil, err
	}
	space := s.Cluster.Space
	asked := space.MapOf(intervals)
	moves = catalog.Pick(moves, func(m catalog.Move) bool { return m.CutOver() || m.CopyKept || m.Live && m.Goal == catalog.Cancel })
	if moves == nil {
		return nil, goals.HasNo(intervals[0], "old copy, since it has never been cut over")
	}
	for _, m := range moves {
		name := refusal.Arg(m.Bucket)
		switch {
		case len(asked.Gaps(space.Interval(m.Bucket))) == 0:
			names = append(names, m.Bucket)
		case m.HasLeftover():
			return nil, refusal.New(refusal.Refused, "the old copy on %s belongs to bucket %s, which covers other keys too", m.Left(), name).Then("run: bucketshift cleanup %s", name)
		}
	}
	return seq.Distinct(names), nil
}
