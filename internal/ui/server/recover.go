package server

import (
	"context"

	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

type recoverRequest struct {
	Bucket *string `json:"bucket,omitempty"`
	Owner  string  `json:"owner,omitempty"`
}

type recoverResult struct {
	recovery.Result
	// Obstacle is why the first of the unsettled buckets still is.
	Obstacle *refusal.Refusal `json:"obstacle,omitempty"`
}

// recover makes one pass. What that leaves is in its answer, and the service goes on with it.
func (s *server) recover(ctx context.Context, r recoverRequest) (recoverResult, error) {
	bucket, err := s.optionalBucket(ctx, r.Bucket)
	if err != nil {
		return recoverResult{}, err
	}
	done, err := s.control.Recovery.Recover(ctx, recovery.Request{Bucket: bucket, Owner: r.Owner, Detach: true})
	if len(done.Unsettled) > 0 && err != nil {
		return recoverResult{done, refusal.From(err)}, nil
	}
	return recoverResult{Result: done}, err
}

func (s *server) waive(ctx context.Context, r recovery.Waiver) (recovery.Waiver, error) {
	return s.control.Recovery.Waive(ctx, r.Shard, r.Standby)
}
