// Package recovery repairs the catalog from the guards, and removes what failovers, restores and dead drivers have left.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/ops/poll"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// The log names at most this many buckets of a pass.
const maxLogged = 10

// Service recovers one cluster.
type Service struct {
	Cluster *cluster.Cluster
	Log     zerolog.Logger
	// Finish drives moves that can only end.
	Finish func(context.Context, []catalog.Move) error

	retained atomic.Pointer[map[string]int64]
}

// Result is what Recover has done, and what is left.
type Result struct {
	Steps     []failover.Step     `json:"settled"`
	Unsettled []cluster.Unsettled `json:"unsettled"`
	Homes     []home.Repaired     `json:"homes"`
}

// Request asks for one bucket, or with nil for all.
type Request struct {
	Bucket *string
	// Owner decides for a bucket for which the guards do not show one.
	Owner string
	// Timeout is how long to wait for a shard or a standby.
	Timeout time.Duration
	// Detach leaves the cancels that follow to serve.
	Detach bool
}

// Recover repairs whatever failovers and restores have left. It fails if it cannot be sure that nothing is left.
func (s *Service) Recover(ctx context.Context, r Request) (Result, error) {
	done := Result{Steps: []failover.Step{}, Unsettled: []cluster.Unsettled{}, Homes: []home.Repaired{}}
	request := failover.Request{Owner: r.Owner}
	if r.Bucket != nil {
		request.Buckets = []string{*r.Bucket}
	}
	if r.Owner != "" {
		if r.Bucket == nil {
			return done, refusal.New(refusal.Usage, "an owner is given without a bucket").Then("name the bucket that %s must own", r.Owner)
		}
		if _, err := s.Cluster.Config.Shard(r.Owner); err != nil {
			return done, err
		}
	}
	err := poll.Retry(ctx, s.Log, s.Cluster.Catalog, r.Timeout, transient, func() error {
		result, err := s.Pass(ctx, request, r.Bucket)
		done.Steps, done.Unsettled = append(done.Steps, result.Steps...), result.Unsettled
		if err == nil && !r.Detach {
			err = s.finishRevived(ctx, result.Revived)
		}
		switch {
		case err != nil:
			return err
		case result.Obstacle() != nil:
			return result.Obstacle()
		case len(result.Silent) > 0:
			name := slices.Min(slices.Collect(maps.Keys(result.Silent)))
			return pg.Unreachable(name, result.Silent[name])
		}
		return nil
	})
	if err == nil && r.Bucket != nil {
		err = s.checkOwner(ctx, *r.Bucket, r.Owner)
	}
	if err == nil && !r.Detach { // a promoted standby has the publications of moves that have ended since
		err = errors.Join(s.Sweep(ctx), s.ClearLeftovers(ctx, true))
	}
	if r.Bucket == nil && !r.Detach {
		err = cmp.Or(err, s.recoverHomes(ctx, r, &done, err == nil))
	}
	return done, s.Cluster.Catalog.Explain(err)
}

// transient reports whether a failure can go away by itself.
func transient(err error) bool {
	return pg.Transient(err) || refusal.Is(err) && refusal.From(err).Status == refusal.Failed
}

func (s *Service) checkOwner(ctx context.Context, bucket, wanted string) error {
	if wanted == "" && s.Cluster.Space.Exhaustive() { // no name can be unknown
		return nil
	}
	g, err := s.Cluster.Sender(ctx, bucket, wanted)
	if err != nil || wanted == "" || g.Owner == wanted {
		return err
	}
	return refusal.New(refusal.Refused, "bucket %s has nothing to recover, and %s owns it", refusal.Arg(bucket), g.Owner).
		Then("to give it to %s, with the rows that it has now, run: bucketshift move %s --to %[1]s", wanted, refusal.Arg(bucket))
}

// Pass runs recovery once. It corrects the catalog first, because that may have lost moves which the guards show,
// and again afterwards, to record the new owners.
func (s *Service) Pass(ctx context.Context, request failover.Request, only *string) (result failover.Result, err error) {
	result.Unsettled = []cluster.Unsettled{}
	if request.Silent, err = s.Cluster.Reconcile(ctx, only); err != nil {
		return result, err
	}
	result, err = failover.Recover(ctx, s.Cluster, request)
	if len(result.Steps) > 0 {
		_, failure := s.Cluster.Reconcile(ctx, only)
		err = errors.Join(err, failure)
	}
	return result, err
}

func (s *Service) finishRevived(ctx context.Context, groups []int64) error {
	for _, group := range groups {
		moves, err := s.Cluster.Catalog.Members(ctx, group)
		if err == nil {
			err = s.Finish(ctx, catalog.Pick(moves, func(m catalog.Move) bool { return m.Goal == catalog.Cancel }))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Correct corrects the catalog before a command acts on buckets, and repairs what has cost no acknowledged write.
// Where a shard may have accepted writes that it should not have, the command is refused, since its user has yet to learn of that.
func (s *Service) Correct(ctx context.Context, buckets []string) error {
	var only *string
	if len(buckets) == 1 {
		only = &buckets[0]
	}
	result, err := s.Pass(ctx, failover.Request{Buckets: buckets, Cautious: true}, only)
	s.logRecovered(result.Steps)
	if err != nil || result.Obstacle() == nil {
		return err
	}
	// An interval's obstacle may be listed under the name of another interval, and then refuses the whole command.
	if len(buckets) > 1 && slices.ContainsFunc(buckets, func(bucket string) bool { return result.Obstacles[bucket] != nil }) {
		return refusal.ByBucket(result.Obstacles) // the other buckets can go on
	}
	return result.Obstacle()
}

func (s *Service) logRecovered(all []failover.Step) {
	for _, step := range all[:min(len(all), maxLogged)] {
		s.Log.Warn().Msgf("recovered bucket %s: %s", refusal.Arg(step.Bucket), step.Outcome)
	}
	if len(all) > maxLogged {
		s.Log.Warn().Msgf("recovered %d more", len(all)-maxLogged)
	}
}

// Waiver names a standby of a shard: by its application_name, its slot, or its HOST:PORT in the shard's URL.
type Waiver struct {
	Shard   string `json:"shard"`
	Standby string `json:"standby"`
}

// Waive lets the moves that a shard has seen so far, and their cleanups, go on without one of its standbys.
func (s *Service) Waive(ctx context.Context, shard, standby string) (Waiver, error) {
	return Waiver{shard, standby}, failover.Waive(ctx, s.Cluster, shard, standby)
}

// recoverHomes compares every copy, whatever the servers' histories say: a person may know of a restore that they do not show.
func (s *Service) recoverHomes(ctx context.Context, r Request, done *Result, patient bool) error {
	if !patient { // the buckets have used the time up, and a shard may be silent; the others still get their repair
		r.Timeout = 0
	}
	return retry.While(ctx, r.Timeout, transient, func() error {
		repaired, err := s.Cluster.RepairHomes(ctx, true)
		done.Homes = append(done.Homes, repaired...)
		return err
	})
}
