package goals

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/scheduler"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// Request asks for moves. Queue and AskRollback only set goals; the scheduler does the work.
type Request struct {
	Buckets []string // each once; any interval stands for the buckets in it
	Target  string
	Hold    bool // stop at ready, and do not cut over
	Options catalog.Options
	// Detach leaves the moves to wait until they are admitted under max_moves_per_shard.
	Detach bool
	// Warn, if given, receives the findings of the check that are not errors.
	Warn func(preflight.Finding)

	rollback bool
}

// planned reports whether a rebalance has made the buckets and their group, so that none is split, nor joined with other moves.
func (r Request) planned() bool { return r.Options.Run != 0 }

func (r Request) goal() catalog.Goal {
	if r.Hold {
		return catalog.Hold
	}
	return catalog.Cutover
}

// results has a move for each bucket that a request has dealt with so far.
type results map[string]catalog.Move

func (a results) add(moves ...catalog.Move) {
	for _, m := range moves {
		a[m.Bucket] = m
	}
}

// Refused stands for a move that was never recorded.
func Refused(bucket, source, target string, cause error) catalog.Move {
	r := refusal.From(cause)
	return catalog.Move{Bucket: bucket, Source: source, Target: target, Phase: catalog.Cancelled, Goal: catalog.Cancel, Failure: r, Error: new(r.Error())}
}

// refuseUnsettled reports whether an error is about some buckets only, and has then refused those.
func (a results) refuseUnsettled(err error, target string) bool {
	causes, is := errors.AsType[refusal.ByBucket](err)
	for bucket, cause := range causes {
		a.add(Refused(bucket, "", target, cause))
	}
	return is
}

func (a results) lacking(buckets []string) []string {
	return seq.Filter(buckets, func(bucket string) bool { return a[bucket].Phase == "" })
}

// inOrder lists the results in the order of the request. If that has only one bucket, a refusal is returned as the error.
func (a results) inOrder(buckets []string) ([]catalog.Move, error) {
	moves := seq.Map(buckets, func(bucket string) catalog.Move { return a[bucket] })
	if len(moves) == 1 && QueueOutcome(moves[0]) != nil {
		return nil, moves[0].Failure
	}
	return moves, nil
}

// Queue checks and records moves, or gives the new goal to those that are under way. Buckets with the same source become groups. It returns a move
// for each bucket. If the bucket is on the target already, the move is not live. If it is refused, the move has a failure and no id.
func (s *Service) Queue(ctx context.Context, r Request) (_ []catalog.Move, err error) {
	if _, err := s.Cluster.Config.Shard(r.Target); err != nil {
		return nil, err
	}
	if s.Cluster.Space.Intervals() && !r.planned() && !r.rollback {
		if r.Buckets, err = s.splitAtEnds(ctx, r.Buckets, r.Target); err != nil {
			return nil, err
		}
	}
	done := results{}
	for left := r.Buckets; len(left) > 0; left = done.lacking(left) {
		past, err := s.Histories(ctx, left)
		if done.refuseUnsettled(err, r.Target) {
			continue
		}
		if err != nil {
			return nil, err
		}
		var fresh []string
		var ending, going []catalog.Move
		for _, bucket := range left {
			switch live := past[bucket].Live(); {
			case live == nil || live.WayBack() && live.Source == r.Target:
				fresh = append(fresh, bucket)
			case live.Goal == catalog.Cancel || live.CutOver() && live.Target != r.Target:
				ending = append(ending, *live)
			case live.Target == r.Target:
				going = append(going, *live)
			default:
				done.add(Refused(bucket, live.Source, r.Target, refusal.New(refusal.Refused, "bucket %s is already moving to %s", refusal.Arg(bucket), live.Target).
					Then("let that finish, or run: bucketshift cancel %s", refusal.Arg(bucket))))
			}
		}
		if ending != nil {
			err = s.Finish(ctx, ending)
		} else if err = s.create(ctx, r, fresh, past, done); err == nil {
			err = s.updateGoals(ctx, r, going, done)
		}
		if err != nil && !errors.Is(err, catalog.ErrLive) {
			return nil, err
		}
	}
	return done.inOrder(r.Buckets)
}

// updateGoals gives the request's goal to moves that are under way. Of several groups that have yet to begin, Attend lets one go at a time.
func (s *Service) updateGoals(ctx context.Context, r Request, moves []catalog.Move, done results) (err error) {
	if moves != nil {
		moves, err = s.Catalog.SetGoal(ctx, moves, r.goal(), r.Options, !r.Detach && (r.Hold || len(catalog.GroupIDs(moves)) == 1))
		done.add(moves...)
	}
	return err
}

// create checks every group before it records any.
func (s *Service) create(ctx context.Context, r Request, buckets []string, past map[string]History, done results) error {
	owners, failed := s.Cluster.Owners(ctx, buckets)
	var leaving []string
	for _, bucket := range buckets {
		owner, last := owners[bucket].Owner, past[bucket].Last(catalog.Move.CutOver)
		switch err := failed[bucket]; {
		case err != nil && refusal.From(err).Status != refusal.Refused:
			return err
		case err != nil:
			done.add(Refused(bucket, owner, r.Target, err))
		case owner != r.Target:
			leaving = append(leaving, bucket)
		case last != nil && last.Target == r.Target:
			done.add(*last)
		default:
			done.add(catalog.Move{Bucket: bucket, Source: r.Target, Target: r.Target, Phase: catalog.Done, Goal: catalog.Cutover})
		}
	}
	var groups [][]string
	refused, warned := results{}, preflight.Report{}
	slices.SortStableFunc(leaving, func(a, b string) int { return cmp.Compare(owners[a].Owner, owners[b].Owner) })
	for _, group := range scheduler.Form(s.Cluster.Space.By, leaving, func(bucket string) (string, string, int64) { return owners[bucket].Owner, r.Target, 0 }) {
		source := owners[group[0]].Owner
		report, err := s.check(ctx, r, source, group, past)
		if err != nil {
			return err
		}
		for _, finding := range report.Findings {
			if r.Warn != nil && warned.Add(finding) {
				r.Warn(finding)
			}
		}
		for bucket, cause := range report.Refused {
			refused.add(Refused(bucket, source, r.Target, cause))
		}
		if group = refused.lacking(group); len(group) > 0 {
			groups = append(groups, group)
		}
	}
	maps.Copy(done, refused)
	for i, group := range groups {
		if err := s.record(ctx, r, owners.Of(group), !r.Detach && (i == 0 || r.Hold), done); err != nil {
			return err
		}
	}
	return nil
}

// Check returns what Queue would find against a bucket's move, and records nothing.
func (s *Service) Check(ctx context.Context, bucket, target string) (preflight.Report, error) {
	if _, err := s.Cluster.Config.Shard(target); err != nil {
		return preflight.Report{}, err
	}
	owner, err := s.Cluster.Sender(ctx, bucket, target)
	if err != nil {
		return preflight.Report{}, err
	}
	if owner.Owner == target {
		return preflight.Report{}, refusal.New(refusal.Refused, "%s already owns bucket %s", target, refusal.Arg(bucket)).Then("name another shard")
	}
	return s.checkMove(ctx, preflight.Request{Buckets: []string{bucket}, Source: owner.Owner, Target: target, Queued: true})
}

func (s *Service) checkMove(ctx context.Context, request preflight.Request) (report preflight.Report, err error) {
	err = pg.RetryAfterGivingWay(ctx, func() (err error) {
		report, err = preflight.Move(ctx, s.Cluster, request)
		return err
	})
	return report, err
}

func (s *Service) check(ctx context.Context, r Request, source string, buckets []string, past map[string]History) (preflight.Report, error) {
	request := preflight.Request{Buckets: buckets, Source: source, Target: r.Target, Queued: r.Detach}
	if r.Options.Force {
		request.Forced = buckets
	}
	report, err := s.checkMove(ctx, request)
	if err == nil {
		err = report.Err()
	}
	if err == nil && len(report.Refused) == 0 {
		return report, nil
	}
	// Another process may have begun these very moves meanwhile, and its work is what was found.
	now, _ := s.Catalog.Past(ctx, buckets)
	if slices.ContainsFunc(now, func(m catalog.Move) bool {
		before := past[m.Bucket]
		return len(before) == 0 || m.Group > before[len(before)-1].Group
	}) {
		return report, catalog.ErrLive
	}
	return report, err
}

func (s *Service) record(ctx context.Context, r Request, owners []fence.Guard, admitted bool, done results) error {
	moves := make([]catalog.Move, len(owners))
	var above int64
	for i, g := range owners {
		moves[i] = catalog.Move{Bucket: g.Bucket, Source: g.Owner, Target: r.Target, Goal: r.goal(), Options: r.Options, Rollback: r.rollback, Admitted: admitted}
		above = max(above, g.Move)
	}
	last, err := s.Cluster.LastMove(ctx, moves[0].Source, r.Target)
	if err == nil {
		moves, err = s.Catalog.Create(ctx, moves, max(above, last), r.Detach && !r.planned())
	}
	if err != nil {
		return err
	}
	s.Scheduler.Drivers.Checked(moves[0].Group)
	done.add(moves...)
	hook.At(hook.Recorded)
	return nil
}
