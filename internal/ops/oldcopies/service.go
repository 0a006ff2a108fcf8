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

	"github.com/bucketshift/bucketshift/fence"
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
	if _, err := s.Recovery.Pass(ctx, failover.Request{Cautious: true}, nil); err != nil {
		return Cleaned{}, err
	}
	// A move that is cut over has its copy listed only when it ends, which may be at any moment. So the moves are read first.
	live, err := s.Catalog.Live(ctx)
	if err != nil {
		return Cleaned{}, err
	}
	copies, err := s.Catalog.Copies(ctx, catalog.Which{})
	if err != nil {
		return Cleaned{}, err
	}
	for _, m := range catalog.Pick(live, catalog.Move.CutOver) {
		copies = append(copies, catalog.Copy{Key: catalog.Key{Group: m.Group, Bucket: m.Bucket}, CutoverAt: m.CutoverAt, Now: m.Now})
	}
	return s.CleanupOf(ctx, catalog.Keys(seq.Filter(copies, func(c catalog.Copy) bool { return options.wait(s.Cluster, c) <= 0 })), options)
}

// Cleanup deletes every old copy of buckets.
func (s *Service) Cleanup(ctx context.Context, buckets []string, options CleanupOptions) (_ Cleaned, err error) {
	if s.Cluster.Space.Intervals() {
		if buckets, err = s.copiesWithin(ctx, buckets); err != nil || buckets == nil {
			return Cleaned{}, err
		}
	}
	return s.cleanup(ctx, buckets, options, func(catalog.Copy) bool { return true })
}

// Leftovers lists the old copies meant, for CleanupOf. count, if given, is how many were shown.
// It refuses a copy that a way back keeps in sync, since a cleanup would close that unasked.
func (s *Service) Leftovers(ctx context.Context, which catalog.Which, count *int) ([]catalog.Key, error) {
	copies, err := s.Catalog.Copies(ctx, which)
	switch {
	case err != nil:
		return nil, err
	case count != nil && *count != len(copies):
		return nil, goals.Changed("the list of old copies", fmt.Sprintf("it has %d now", len(copies)))
	case len(copies) == 0:
		return nil, refusal.New(refusal.Refused, "there is no such old copy").Then("it may have been deleted already; bucketshift status counts those that are left")
	}
	back, err := s.Goals.WaysBack(ctx, catalog.CopiedBuckets(copies))
	if len(back) > 0 {
		return nil, refusal.New(refusal.Refused, "bucket %s was moved with --reversible, and its old copy on %s is still kept in sync", refusal.Arg(back[0].Bucket), back[0].Target).
			Then("end that sync first: bucketshift cancel %s", refusal.Arg(back[0].Bucket))
	}
	return catalog.Keys(copies), err
}

// CleanupOf deletes these old copies, and no others.
func (s *Service) CleanupOf(ctx context.Context, keys []catalog.Key, options CleanupOptions) (Cleaned, error) {
	if len(keys) == 0 {
		return Cleaned{}, nil
	}
	buckets, wanted := seq.Distinct(seq.Map(keys, func(k catalog.Key) string { return k.Bucket })), seq.Set(keys)
	return s.cleanup(ctx, buckets, options, func(c catalog.Copy) bool { return wanted[c.Key] })
}

func (s *Service) cleanup(ctx context.Context, buckets []string, options CleanupOptions, wanted func(catalog.Copy) bool) (result Cleaned, err error) {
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
	copies, err := s.Catalog.Copies(ctx, catalog.Which{Buckets: buckets})
	if err != nil {
		return result, err
	}
	copied := seq.Set(catalog.CopiedBuckets(copies))
	unknown := seq.Filter(buckets, func(bucket string) bool { return !copied[bucket] && past[bucket].Last(catalog.Move.CutOver) == nil })
	for _, bucket := range s.neverLeft(ctx, unknown) {
		const lacking = "old copy, since it has never been cut over"
		if len(buckets) == 1 {
			return result, s.Goals.NoMove(ctx, bucket, lacking)
		}
		result.Refused = append(result.Refused, catalog.Failure{Move: catalog.Move{Bucket: bucket, Phase: catalog.Cancelled, Goal: catalog.Cancel}, Cause: goals.HasNo(bucket, lacking)})
	}
	for _, batch := range batchesOf(s.Cluster.Space.By, seq.Filter(copies, wanted)) {
		var moves []catalog.Move
		refused, err := s.cleanWhenFree(ctx, batch, options)
		if err == nil {
			err = poll.Retry(ctx, s.Log, s.Catalog, s.Timeout, pg.Transient, func() (err error) {
				moves, err = s.Catalog.MovesOf(ctx, batch)
				return err
			})
		}
		if err != nil {
			return result, err
		}
		for i, m := range moves {
			if cause := refused[batch[i].Key]; cause != nil {
				result.Refused = append(result.Refused, catalog.Failure{Move: m, Cause: cause})
				continue
			}
			if m.CutOver() {
				m.Phase, m.Failure = catalog.Done, nil
			}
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

// neverLeft returns those of the buckets that no shard which answers has given up for good. The catalog has no trace of a copy that
// recover has closed, once that is deleted, and its cleanup may be run again like any other.
func (s *Service) neverLeft(ctx context.Context, buckets []string) []string {
	if len(buckets) == 0 {
		return nil
	}
	shards, _ := cluster.Gather(ctx, s.Cluster, func(ctx context.Context, shard *cluster.Shard) (fence.Guards, error) {
		return fence.ReadMany(ctx, shard.DB, buckets)
	})
	for _, guards := range shards {
		buckets = seq.Filter(buckets, func(bucket string) bool {
			g := guards[bucket] // a cancel leaves the epoch as it was, and a token shows a copy that is still whole
			return g.State != fence.Moved || g.Epoch == 1 || g.Token != ""
		})
	}
	return buckets
}

// cleanWhenFree waits for any other process that is deleting the same copies, and takes over if that leaves some.
func (s *Service) cleanWhenFree(ctx context.Context, copies []catalog.Copy, options CleanupOptions) (causes, error) {
	refused, holder, waits := causes{}, "another process", poll.Warnings{Log: s.Log, Doing: "waiting"}
	err := retry.While(ctx, s.Timeout, func(err error) bool { return errors.Is(err, catalog.ErrLeased) }, func() error {
		var result notDeleted
		err := poll.Retry(ctx, s.Log, s.Catalog, s.Timeout, pg.Transient, func() (err error) {
			result, err = clean(ctx, s.Cluster, copies, options)
			return err
		})
		maps.Copy(refused, result.Refused)
		if copies = result.Busy; err != nil || copies == nil {
			return err
		}
		if copies[0].Driver != nil {
			holder = "process " + copies[0].Driver.Process
		}
		waits.Report(fmt.Errorf("%s is deleting the old copy on %s", holder, copies[0].Shard))
		return catalog.ErrLeased
	})
	if !errors.Is(err, catalog.ErrLeased) {
		return refused, err
	}
	for _, c := range copies {
		bucket := refusal.Arg(c.Bucket)
		refused[c.Key] = refusal.New(refusal.Refused, "gave up after %s of waiting for %s, which is deleting the old copy of bucket %s on %s", s.Timeout, holder, bucket, c.Shard).
			Then("bucketshift status %s shows the move as done when it has finished", bucket)
	}
	return refused, nil
}

// batchesOf divides copies into those that can be deleted together, shard after shard.
func batchesOf(by keyspace.By, copies []catalog.Copy) [][]catalog.Copy {
	slices.SortStableFunc(copies, func(a, b catalog.Copy) int { return cmp.Compare(a.Shard, b.Shard) })
	return scheduler.Form(by, copies, func(c catalog.Copy) (string, string, int64) { return c.Shard, "", 0 })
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
	copies, err := s.Catalog.Copies(ctx, catalog.Which{})
	if err != nil {
		return nil, err
	}
	space := s.Cluster.Space
	asked := space.MapOf(intervals)
	copies = seq.Filter(copies, func(c catalog.Copy) bool { return len(asked.Over(space.Interval(c.Bucket))) > 0 })
	moves = catalog.Pick(moves, func(m catalog.Move) bool { return m.CutOver() || m.Live && m.Goal == catalog.Cancel })
	if moves == nil && copies == nil {
		return nil, goals.HasNo(intervals[0], "old copy, since it has never been cut over")
	}
	// A move that is cut over has its copy listed only when it ends.
	for _, m := range slices.Concat(moves, seq.Map(copies, catalog.Copy.AsMove)) {
		switch name := refusal.Arg(m.Bucket); {
		case len(asked.Gaps(space.Interval(m.Bucket))) == 0:
			names = append(names, m.Bucket)
		case m.HasLeftover():
			return nil, refusal.New(refusal.Refused, "the old copy on %s belongs to bucket %s, which covers other keys too", m.Left(), name).Then("run: bucketshift cleanup %s", name)
		}
	}
	return seq.Distinct(names), nil
}
