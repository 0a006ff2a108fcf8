package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/buckets"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	// A split or a merge is made within its request, and waits this long for a long transaction.
	splitTimeout    = 20 * time.Second
	listedDecisions = 20
)

func (s *server) locate(r *http.Request) (catalog.Route, error) {
	if !r.URL.Query().Has("key") {
		return catalog.Route{}, refusal.New(refusal.Usage, "the query names no key").Then("add one, as in ?key=42")
	}
	return s.control.Buckets.Locate(r.Context(), r.URL.Query().Get("key"))
}

type splitRequest struct {
	bucketRequest
	At *string         `json:"at,omitempty"`
	By planner.Measure `json:"by,omitempty"`
}

func (s *server) split(ctx context.Context, r splitRequest) (buckets.Resized, error) {
	bucket, err := s.bucket(ctx, r.bucketRequest)
	if err != nil {
		return buckets.Resized{}, err
	}
	if r.At != nil && r.By != "" {
		return buckets.Resized{}, refusal.New(refusal.Usage, "the body has both at and by").Then("keep one of the two")
	}
	return s.splitOrMerge(ctx, func() (buckets.Resized, error) {
		return s.control.Buckets.Split(ctx, buckets.SplitRequest{Bucket: bucket, At: r.At, By: cmp.Or(r.By, planner.BySize), Timeout: splitTimeout})
	})
}

type mergeRequest struct {
	bucketRequest
	With *string `json:"with"`
}

func (s *server) merge(ctx context.Context, r mergeRequest) (buckets.Resized, error) {
	bucket, err := s.bucket(ctx, r.bucketRequest)
	if err != nil {
		return buckets.Resized{}, err
	}
	if r.With == nil {
		return buckets.Resized{}, refusal.New(refusal.Usage, "the body names no neighbour").Then(`add one, as in {"with": "1000..2000"}`)
	}
	neighbour, err := s.control.Cluster.Canon(ctx, *r.With)
	if err != nil {
		return buckets.Resized{}, err
	}
	return s.splitOrMerge(ctx, func() (buckets.Resized, error) { return s.control.Buckets.Merge(ctx, bucket, neighbour, splitTimeout) })
}

// splitOrMerge takes the sampler's lock, since it may sample, and invalidates the cached sizes.
func (s *server) splitOrMerge(ctx context.Context, work func() (buckets.Resized, error)) (buckets.Resized, error) {
	return sampling(ctx, &s.sampler, func() (buckets.Resized, error) {
		s.sampler.until = time.Time{}
		return work()
	})
}

func (s *server) auto(r *http.Request) (rebalance.AutoStatus, error) {
	return rebalance.ReadAuto(r.Context(), s.control.Cluster, listedDecisions)
}

func (s *server) resumeAuto(ctx context.Context, _ struct{}) (rebalance.AutoStatus, error) {
	if err := rebalance.ResumeAuto(ctx, s.control.Cluster); err != nil {
		return rebalance.AutoStatus{}, err
	}
	return rebalance.ReadAuto(ctx, s.control.Cluster, listedDecisions)
}
