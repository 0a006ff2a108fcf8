package goals

import (
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/poll"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// AskRollback asks for the way back from each bucket's last cutover, and returns what Queue does. Asked again, it does not go forward.
func (s *Service) AskRollback(ctx context.Context, r Request) (_ []catalog.Move, err error) {
	if s.Cluster.Space.Intervals() {
		if r.Buckets, err = s.splitForRollback(ctx, r.Buckets); err != nil {
			return nil, err
		}
	}
	done := results{}
	r.Hold, r.rollback = false, true
	for left := r.Buckets; len(left) > 0; left = done.lacking(left) {
		back, ending, err := s.waysBack(ctx, left, done)
		if done.refuseUnsettled(err, "") {
			continue
		}
		if err == nil && ending != nil {
			back, err = nil, s.Finish(ctx, ending)
		}
		if err != nil {
			return nil, err
		}
		for _, target := range slices.Sorted(maps.Keys(back)) {
			part := r
			part.Buckets, part.Target = back[target], target
			moves, err := s.Queue(ctx, part)
			if err != nil && (len(part.Buckets) > 1 || len(r.Buckets) == 1 || refusal.From(err).Status != refusal.Refused) {
				return nil, err
			}
			done.add(moves...)
			if err != nil {
				done.add(Refused(part.Buckets[0], "", target, err))
			}
		}
	}
	return done.inOrder(r.Buckets)
}

// waysBack sorts buckets by the shard that they go back to, and lists the moves that must end first.
func (s *Service) waysBack(ctx context.Context, buckets []string, done results) (back map[string][]string, ending []catalog.Move, err error) {
	past, err := s.Histories(ctx, buckets)
	if err != nil {
		return nil, nil, err
	}
	lastCutover, err := s.lastCutovers(ctx, buckets, past)
	if err != nil {
		return nil, nil, err
	}
	back = map[string][]string{}
	owners, failed := s.Cluster.Owners(ctx, buckets)
	for _, bucket := range buckets {
		live, last := past[bucket].Live(), lastCutover(bucket)
		if last != nil && failed[bucket] == nil && owners[bucket].Owner != last.Target {
			last = nil // a restore has taken a later cutover out of the catalog
		}
		switch {
		case live != nil && (live.Goal == catalog.Cancel || live.CutOver() && !live.Rollback):
			ending = append(ending, *live)
		case live != nil && live.Rollback:
			back[live.Target] = append(back[live.Target], bucket)
		case live == nil && last != nil && last.Rollback:
			done.add(*last)
		case live == nil && last != nil:
			back[last.Source] = append(back[last.Source], bucket)
		case failed[bucket] != nil:
			return nil, nil, failed[bucket]
		case live == nil:
			done.add(Refused(bucket, owners[bucket].Owner, "", HasNo(bucket, "cutover to roll back")))
		case owners[bucket].Owner == live.Target: // its driver has died between the commit point and the record of it
			ending = append(ending, *live)
		default:
			done.add(Refused(bucket, live.Source, "", refusal.New(refusal.Refused, "bucket %s is moving to %s and has not been cut over", refusal.Arg(bucket), live.Target).
				Then("run: bucketshift cancel %s", refusal.Arg(bucket))))
		}
	}
	return back, ending, nil
}

// WaysBack returns the held moves back of buckets.
func (s *Service) WaysBack(ctx context.Context, buckets []string) (moves []catalog.Move, err error) {
	err = poll.Retry(ctx, s.Scheduler.Log, s.Catalog, s.Scheduler.Timeout, pg.Transient, func() (err error) {
		moves, err = s.Catalog.Past(ctx, buckets)
		return err
	})
	return catalog.Pick(moves, func(m catalog.Move) bool { return m.Live && m.WayBack() }), err
}
