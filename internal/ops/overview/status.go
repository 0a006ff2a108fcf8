// Package overview says how a cluster stands, where that takes more than a query of the catalog.
package overview

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/verify"
)

const (
	// Finding the tables that stay behind reads every shard's catalog, so it is done at most this often.
	stayingTTL = 30 * time.Second
	// A watch asks the shards this often.
	shardsInterval = 5 * time.Second
)

// Service reads one cluster.
type Service struct {
	Cluster *cluster.Cluster
	Goals   *goals.Service

	shards atomic.Pointer[shardsSeen] // at the last look

	mu        sync.Mutex
	staying   string // the last answer of StayingBehind
	stayingAt time.Time
}

// shardsSeen is what a status learns from the shards alone.
type shardsSeen struct {
	silent map[string]error
	homes  home.Report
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
	s.addWarnings(ctx, &status, s.look(ctx, silent))
	return status, err
}

func (s *Service) look(ctx context.Context, silent map[string]error) *shardsSeen {
	seen := &shardsSeen{silent, s.Cluster.Homes(ctx)}
	s.shards.Store(seen)
	return seen
}

// WatchShards looks at the shards for Again until ctx ends. It runs apart, so that a shard which hangs holds no redraw up.
func (s *Service) WatchShards(ctx context.Context) {
	for retry.Sleep(ctx, shardsInterval) == nil {
		asking, cancel := context.WithTimeout(ctx, catalog.QueryTimeout)
		silent := s.Cluster.Each(asking, func(ctx context.Context, shard *cluster.Shard) error { return shard.DB.Ping(ctx) })
		cancel()
		s.look(ctx, silent)
	}
}

// Again follows Status in a watch. Of the guards it reads only those of the buckets that were unsettled before.
func (s *Service) Again(ctx context.Context, bucket *string, before cluster.Status) (cluster.Status, error) {
	status, err := s.Cluster.Status(ctx, bucket)
	seen := s.shards.Load()
	if len(before.Unsettled) > 0 {
		status.Unsettled = failover.Survey(ctx, s.Cluster, failover.Request{Buckets: recovery.Buckets(before.Unsettled), Silent: seen.silent}).Unsettled
	}
	s.addWarnings(ctx, &status, seen)
	return status, err
}

func (s *Service) addWarnings(ctx context.Context, status *cluster.Status, seen *shardsSeen) {
	for _, u := range status.Unsettled {
		status.Warnings = append(status.Warnings, u.Problem)
	}
	status.Unconfirmed = slices.Sorted(maps.Keys(seen.silent))
	for _, shard := range status.Unconfirmed {
		status.Warnings = append(status.Warnings, silenceOf(shard, seen.silent[shard]).Problem)
	}
	if auto, _ := rebalance.ReadAuto(ctx, s.Cluster, 1); auto.On && auto.Stopped != nil { // the catalog has just answered
		status.Warnings = append(status.Warnings, "[auto] has stopped: "+*auto.Stopped+"; correct that, then run: bucketshift auto --resume")
	}
	status.Homes, status.Warnings = seen.homes.Subscriptions, append(status.Warnings, seen.homes.Warnings()...)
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
