package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Sizes are cached, so that open pages cost the shards next to nothing. So is a failure to measure them.
const sizesTTL, sizesFailureTTL = 10 * time.Minute, 30 * time.Second

// Sizes are measured again on request, but not before they are this old.
const sizesMinAge = 10 * time.Second

// sampler lets one request at a time sample the shards.
type sampler struct {
	lock  *semaphore.Weighted
	sizes sizeList
	err   error
	until time.Time
}

func sampling[T any](ctx context.Context, s *sampler, work func() (T, error)) (none T, _ error) {
	if err := s.lock.Acquire(ctx, 1); err != nil {
		return none, err
	}
	defer s.lock.Release(1)
	return work()
}

type sizeList struct {
	MeasuredAt time.Time        `json:"measured_at"`
	Buckets    []rebalance.Size `json:"buckets"`
}

func (s *server) sizes(r *http.Request) (sizeList, error) {
	kept := &s.sampler
	return sampling(r.Context(), kept, func() (sizeList, error) {
		again := r.URL.Query().Has("fresh") && (kept.err != nil || time.Since(kept.sizes.MeasuredAt) > sizesMinAge)
		if time.Now().Before(kept.until) && !again && !s.splitOrMergedSince(r.Context(), kept.sizes) {
			return kept.sizes, kept.err
		}
		sizes, err := rebalance.Sizes(r.Context(), s.control.Cluster)
		switch {
		case err == nil:
			kept.sizes, kept.err, kept.until = sizeList{time.Now(), sizes}, nil, time.Now().Add(sizesTTL)
		case !errors.Is(r.Context().Err(), context.Canceled): // a client that has left is no failure
			kept.err, kept.until = err, time.Now().Add(sizesFailureTTL)
		}
		return kept.sizes, err
	})
}

// splitOrMergedSince reports whether some bucket has another name than when it was measured.
// Other processes may split all the time, so recent sizes always count as current.
func (s *server) splitOrMergedSince(ctx context.Context, sizes sizeList) bool {
	if !s.control.Config.Tables.By.Intervals() || sizes.Buckets == nil || time.Since(sizes.MeasuredAt) < sizesFailureTTL {
		return false
	}
	routes, _ := s.control.Catalog.Routes(ctx, nil) // without them, the old sizes are the best there are
	return slices.ContainsFunc(routes, func(r catalog.Route) bool {
		_, measured := slices.BinarySearchFunc(sizes.Buckets, r.Bucket, func(s rebalance.Size, bucket string) int { return strings.Compare(s.Bucket, bucket) })
		return !measured
	})
}

func (s *server) plan(r *http.Request) (namedPlan, error) {
	query := r.URL.Query()
	request := rebalance.Request{By: planner.Measure(query.Get("by")), Threshold: rebalance.DefaultThreshold, Drain: query.Get("drain")}
	if request.By == planner.ByLoad {
		return namedPlan{}, refusal.New(refusal.Usage, "a plan by load makes a slot on each shard, which a GET must not do").Then("run: bucketshift plan --by load")
	}
	if query.Has("threshold") {
		var err error
		if request.Threshold, err = strconv.ParseFloat(query.Get("threshold"), 64); err != nil {
			return namedPlan{}, refusal.New(refusal.Usage, "the threshold is not a number").Then("give a fraction, such as 0.1")
		}
	}
	plan, err := s.planning(r.Context(), func() (*rebalance.Plan, error) { return rebalance.Make(r.Context(), s.control.Cluster, request) })
	if err != nil {
		return namedPlan{}, err
	}
	return s.plans.keep(plan), nil
}

const briefSteps = 100

type latestRun struct {
	Run *rebalance.Run `json:"run"`
}

func (s *server) rebalance(r *http.Request) (latestRun, error) {
	if r.URL.Query().Has("brief") {
		run, err := rebalance.Brief(r.Context(), s.control.Cluster, briefSteps)
		return latestRun{run}, err
	}
	run, err := rebalance.Read(r.Context(), s.control.Cluster, rebalance.Latest)
	return latestRun{run}, err
}

// rebalanceRequest names a plan that was shown, or carries the moves themselves, so that what runs is what somebody has read.
type rebalanceRequest struct {
	Plan  string           `json:"plan,omitempty"`
	Moves []rebalance.Move `json:"moves,omitempty"`
}

func (s *server) startRebalance(ctx context.Context, r rebalanceRequest) (*rebalance.Run, error) {
	return s.start(ctx, r, func(moves []rebalance.Move) (*rebalance.Plan, error) {
		return rebalance.Listed(moves).Plan(ctx, s.control.Cluster)
	})
}

// planning refuses while the configuration is outdated, since the plan would leave a new shard out.
func (s *server) planning(ctx context.Context, plan func() (*rebalance.Plan, error)) (*rebalance.Plan, error) {
	if err := s.service.Outdated(); err != nil {
		return nil, err
	}
	return sampling(ctx, &s.sampler, plan)
}

func (s *server) start(ctx context.Context, r rebalanceRequest, planned func([]rebalance.Move) (*rebalance.Plan, error)) (*rebalance.Run, error) {
	moves, err := s.plans.movesOf(r)
	if err != nil {
		return nil, err
	}
	plan, err := s.planning(ctx, func() (*rebalance.Plan, error) { return planned(moves) })
	// The file may have changed while the shards were measured.
	if err = cmp.Or(err, s.service.Outdated()); err != nil {
		return nil, err
	}
	if len(plan.Moves) == 0 {
		return nil, refusal.New(refusal.Refused, "the plan has no move left to make").Then("plan again")
	}
	run, err := rebalance.Start(ctx, s.control.Cluster, plan, rebalance.Options{})
	if run != nil && r.Plan != "" {
		run.Steps = run.Steps[:min(len(run.Steps), briefSteps)]
	}
	return run, err
}

type drainRequest struct {
	Shard string `json:"shard"`
	rebalanceRequest
}

func (s *server) drain(ctx context.Context, r drainRequest) (*rebalance.Run, error) {
	if _, err := s.control.Config.Shard(r.Shard); err != nil {
		return nil, err
	}
	return s.start(ctx, r.rebalanceRequest, func(moves []rebalance.Move) (*rebalance.Plan, error) {
		if moves == nil {
			return rebalance.Make(ctx, s.control.Cluster, rebalance.Request{Threshold: rebalance.DefaultThreshold, Drain: r.Shard})
		}
		return rebalance.Listed(moves).Drain(ctx, s.control.Cluster, r.Shard)
	})
}

func (s *server) removal(r *http.Request) (rebalance.Removal, error) {
	return rebalance.CheckRemoval(r.Context(), s.control.Cluster, r.URL.Query().Get("shard"))
}

type runRequest struct {
	Expect rebalance.Expected `json:"expect"`
}

func (s *server) pauseRebalance(ctx context.Context, r runRequest) (*rebalance.Run, error) {
	return rebalance.Pause(ctx, s.control.Cluster, r.Expect)
}

func (s *server) resumeRebalance(ctx context.Context, r runRequest) (*rebalance.Run, error) {
	return rebalance.Resume(ctx, s.control.Cluster, r.Expect, catalog.Options{})
}

func (s *server) cancelRebalance(ctx context.Context, r runRequest) (*rebalance.Run, error) {
	return rebalance.Cancel(ctx, s.control.Cluster, r.Expect)
}
