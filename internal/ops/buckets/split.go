package buckets

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// SplitRequest asks for a split at a point, or else at the one that halves a measure.
type SplitRequest struct {
	Bucket  string
	At      *string
	By      planner.Measure
	Look    time.Duration // how long to measure writes, for a split by load
	Timeout time.Duration // how long to wait for a long transaction
}

// Resized is the buckets that a split or a merge has made.
type Resized struct {
	Routes []catalog.Route `json:"routes"`
	Note   string          `json:"note,omitempty"` // why a split is not at the median
}

// Split cuts a bucket on its owner. It touches no row.
func (s *Service) Split(ctx context.Context, r SplitRequest) (result Resized, err error) {
	if err := s.prepare(ctx, r.Bucket); err != nil {
		return result, err
	}
	cut, err := s.findCut(ctx, r)
	if err != nil {
		return result, err
	}
	if cut.Points == nil {
		return result, refusal.New(refusal.Refused, "%s", cut.Note).Then("leave the bucket whole, or name a point with --at")
	}
	result.Note = cut.Note
	result.Routes, err = s.Cluster.Split(ctx, r.Bucket, cut.Points, r.Timeout)
	return result, err
}

func (s *Service) findCut(ctx context.Context, r SplitRequest) (rebalance.Cut, error) {
	if r.At == nil {
		return rebalance.Halve(ctx, s.Cluster, r.Bucket, r.By, r.Look)
	}
	point, err := s.Cluster.Point(ctx, *r.At)
	if interval := s.Cluster.Space.Interval(r.Bucket); err == nil && len(interval.Cut(point)) == 1 {
		where := "outside"
		if point == interval.Lo || point == interval.Hi {
			where = "at an end of"
		}
		err = refusal.New(refusal.Usage, "%s is %s bucket %s", refusal.Arg(*r.At), where, refusal.Arg(r.Bucket)).Then("give a point between its ends; the upper bucket begins there")
	}
	return rebalance.Cut{Points: []keyspace.Point{point}}, err
}

// Merge joins two neighbours. It waits for a long transaction until the timeout.
func (s *Service) Merge(ctx context.Context, a, b string, timeout time.Duration) (result Resized, err error) {
	if err = s.prepare(ctx, a, b); err == nil {
		result.Routes, err = s.Cluster.Merge(ctx, a, b, timeout)
	}
	return result, err
}

// prepare restores any move that the catalog has lost, since a bucket must keep its name until its move has ended.
func (s *Service) prepare(ctx context.Context, intervals ...string) error {
	if err := s.Cluster.NeedIntervals(); err != nil {
		return err
	}
	return s.Recovery.Correct(ctx, intervals)
}
