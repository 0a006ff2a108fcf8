package server

import (
	"context"
	"errors"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

const (
	// A cleanup that takes longer goes on after its request is answered.
	cleanupWait = 10 * time.Second
	// An old copy is compared within the request.
	compareTimeout = requestTimeout - 10*time.Second
)

type verifyRequest struct {
	goalRequest
	Repair bool `json:"repair,omitempty"`
}

func (s *server) verify(ctx context.Context, r verifyRequest) (detail moveDetail, err error) {
	c, bucket, _, err := s.resolve(ctx, r.goalRequest, goals.Choices{})
	if err != nil {
		return detail, err
	}
	detail.Move, err = c.AskVerify(ctx, bucket, r.Repair)
	if err != nil || !detail.Move.AtRest() {
		return detail, err
	}
	detail.Report, err = s.compareCopies(ctx, []catalog.Move{detail.Move}, r.Repair)
	return detail, err
}

// compareCopies compares the copies that moves have left with their owners, one after another.
func (s *server) compareCopies(ctx context.Context, moves []catalog.Move, repair bool) (*verify.Report, error) {
	comparing, cancel := context.WithTimeout(ctx, compareTimeout)
	defer cancel()
	all := &verify.Report{}
	for i, move := range moves {
		report, err := s.control.OldCopies.Compare(comparing, move, repair)
		if err != nil && errors.Is(comparing.Err(), context.DeadlineExceeded) {
			return nil, refusal.New(refusal.Refused, "only %d of the %d old copies could be compared in %s", i, len(moves), compareTimeout).
				Then("compare one at a time; for a large one, run: bucketshift verify %s", refusal.Arg(move.Bucket))
		} else if err != nil {
			return nil, err
		}
		all.Rows, all.Differences, all.Truncated = all.Rows+report.Rows, append(all.Differences, report.Differences...), all.Truncated || report.Truncated
		if len(all.Differences) >= verify.MaxListed && i+1 < len(moves) {
			all.Truncated = true
			break
		}
	}
	return all, nil
}

type cleanupRequest struct {
	bucketRequest
	ID     int64  `json:"id,omitempty"`
	Group  int64  `json:"group,omitempty"`
	Shard  string `json:"shard,omitempty"`
	Copies *int   `json:"copies,omitempty"`
	Now    bool   `json:"now,omitempty"`
	Force  bool   `json:"force,omitempty"`
}

type cleanupResult struct {
	Done    bool            `json:"done"`
	Deleted int             `json:"deleted"`
	Refused []refusedBucket `json:"refused"`
}

type refusedBucket struct {
	Bucket  string         `json:"bucket"`
	Problem string         `json:"problem"`
	Remedy  string         `json:"remedy"`
	Option  refusal.Option `json:"option,omitempty"`
	Advice  refusal.Advice `json:"advice,omitempty"`
}

func refusedFor(bucket string, cause *refusal.Refusal) refusedBucket {
	return refusedBucket{bucket, cause.Problem, cause.Remedy, cause.Option, cause.Advice}
}

func (s *server) cleanup(ctx context.Context, r cleanupRequest) (cleanupResult, error) {
	bucket, err := s.optionalBucket(ctx, r.Bucket)
	if err != nil {
		return cleanupResult{}, err
	}
	which := catalog.Which{Move: r.ID, Group: r.Group, Shard: r.Shard}
	if bucket != nil {
		which.Buckets = []string{*bucket}
	} else if r.ID == 0 && r.Group == 0 && r.Shard == "" {
		return cleanupResult{}, refusal.New(refusal.Usage, "the body names no old copy").Then(`add a bucket, id, group or shard, as in {"bucket": "42"}`)
	}
	copies, err := s.control.OldCopies.Leftovers(ctx, which, r.Copies)
	if err != nil {
		return cleanupResult{}, err
	}
	return s.deleteCopies(ctx, copies, oldcopies.CleanupOptions{Now: r.Now, Force: r.Force})
}

func (s *server) deleteCopies(ctx context.Context, copies []catalog.Key, options oldcopies.CleanupOptions) (_ cleanupResult, err error) {
	result := cleanupResult{Refused: []refusedBucket{}}
	if s.cleaning.Swap(true) {
		return result, refusal.New(refusal.Refused, "this serve is still deleting the old copies of an earlier request").Then("try again when those are gone")
	}
	var cleaned oldcopies.Cleaned
	ended := make(chan error, 1)
	s.service.Go(func(ctx context.Context) {
		var err error
		cleaned, err = s.control.OldCopies.CleanupOf(ctx, copies, options)
		s.log.Err(err).Msgf("a cleanup has deleted %d of %d old copies", len(cleaned.Deleted), len(copies))
		s.cleaning.Store(false)
		ended <- err
	})
	select {
	case err = <-ended:
	case <-time.After(cleanupWait):
		return result, nil
	case <-ctx.Done():
		return result, ctx.Err()
	}
	if err == nil && len(copies) == 1 && len(cleaned.Refused) == 1 {
		err = cleaned.Refused[0].Cause
	}
	result.Done, result.Deleted = true, len(cleaned.Deleted)
	for _, f := range cleaned.Refused {
		result.Refused = append(result.Refused, refusedFor(f.Bucket, f.Cause))
	}
	return result, err
}
