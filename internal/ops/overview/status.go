// Package overview says how a cluster stands, where that takes more than a query of the catalog.
package overview

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/verify"
)

// Finding the tables that stay behind reads every shard's catalog, so it is done at most this often.
const stayingTTL = 30 * time.Second

// Service reads one cluster.
type Service struct {
	Cluster *cluster.Cluster
	Goals   *goals.Service

	mu        sync.Mutex
	staying   string // the last answer of StayingBehind
	stayingAt time.Time
}

// Status corrects the catalog from the guards, and reads it. bucket may be nil.
func (s *Service) Status(ctx context.Context, bucket *string) (cluster.Status, error) {
	silent, err := s.Cluster.Reconcile(ctx, bucket)
	if err != nil {
		return cluster.Status{}, err
	}
	return s.status(ctx, bucket, silent)
}

// Uncorrected is Status without a write to the catalog.
func (s *Service) Uncorrected(ctx context.Context, bucket *string) (cluster.Status, error) {
	return s.status(ctx, bucket, nil)
}

func (s *Service) status(ctx context.Context, bucket *string, silent map[string]error) (cluster.Status, error) {
	status, err := s.Cluster.Status(ctx, bucket)
	request := failover.Request{Silent: silent}
	if bucket != nil {
		request.Buckets = []string{*bucket}
	}
	status.Unsettled = failover.Survey(ctx, s.Cluster, request).Unsettled
	if err == nil && bucket != nil && len(status.Routes)+len(status.Unsettled) == 0 {
		_, err = s.Cluster.Owner(ctx, *bucket)
	}
	s.addWarnings(ctx, &status, silent)
	return status, err
}

// Again is Uncorrected for a watch. Of the guards it reads only those of the buckets that were unsettled before.
func (s *Service) Again(ctx context.Context, bucket *string, before cluster.Status) (cluster.Status, error) {
	status, err := s.Cluster.Status(ctx, bucket)
	var silent map[string]error
	if len(before.Unconfirmed) > 0 {
		silent = s.Cluster.Each(ctx, func(ctx context.Context, shard *cluster.Shard) error { return shard.DB.Ping(ctx) })
	}
	if len(before.Unsettled) > 0 {
		status.Unsettled = failover.Survey(ctx, s.Cluster, failover.Request{Buckets: recovery.Buckets(before.Unsettled), Silent: silent}).Unsettled
	}
	s.addWarnings(ctx, &status, silent)
	return status, err
}

func (s *Service) addWarnings(ctx context.Context, status *cluster.Status, silent map[string]error) {
	for _, u := range status.Unsettled {
		status.Warnings = append(status.Warnings, u.Problem)
	}
	status.Unconfirmed = slices.Sorted(maps.Keys(silent))
	for _, shard := range status.Unconfirmed {
		status.Warnings = append(status.Warnings, silenceOf(shard, silent[shard]).Problem)
	}
	if auto, _ := rebalance.ReadAuto(ctx, s.Cluster, 1); auto.On && auto.Stopped != nil { // the catalog has just answered
		status.Warnings = append(status.Warnings, "[auto] has stopped: "+*auto.Stopped+"; correct that, then run: bucketshift auto --resume")
	}
	homes := s.Cluster.Homes(ctx)
	status.Homes, status.Warnings = homes.Subscriptions, append(status.Warnings, homes.Warnings()...)
}

// Detail returns a move with its history, and its latest full comparison or nil.
func (s *Service) Detail(ctx context.Context, id int64) (catalog.Move, *verify.Report, error) {
	move, err := s.Cluster.Catalog.Move(ctx, id)
	if err == nil {
		move.History, err = s.Cluster.Catalog.History(ctx, id)
	}
	if err != nil {
		return move, nil, err
	}
	report, err := s.Cluster.Catalog.Report(ctx, move.Group)
	return move, report, err
}

// StayingBehind warns of the tables that have rows and no rule, or returns "".
func (s *Service) StayingBehind(ctx context.Context) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.stayingAt) > stayingTTL {
		// The answer is kept, so a caller that leaves must not cut it short.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), catalog.QueryTimeout)
		defer cancel()
		s.staying, s.stayingAt = preflight.StayingBehind(ctx, s.Cluster), time.Now()
	}
	return s.staying
}
