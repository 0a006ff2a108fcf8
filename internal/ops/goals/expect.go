package goals

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Expected is how a bucket stood when somebody decided to act on it. Its figures are
// those of the bucket's latest move that has not been cancelled, and 0 if there is none. Nil expects nothing.
type Expected struct {
	ID        *int64  `json:"id,omitempty"`
	Group     *int64  `json:"group,omitempty"`
	GroupSize *int    `json:"group_size,omitempty"`
	Owner     *string `json:"owner,omitempty"`
}

type expectation struct {
	Expected
	bucket string
	// newest, if it is set, stands for the rest: no bucket may have a move in a later group, unless that was cancelled.
	newest int64
}

// Expecting returns a Service that refuses to act on a bucket which has changed. Each verb
// compares the expectation with the same moves that it then acts on, so no other move can slip in between.
func (s *Service) Expecting(ctx context.Context, bucket string, e Expected) (*Service, error) {
	checking := *s
	checking.expected = &expectation{Expected: e, bucket: bucket}
	if e.Owner != nil {
		owner, err := s.Cluster.Owner(ctx, bucket)
		if err != nil {
			return nil, err
		}
		if owner.Owner != *e.Owner {
			return nil, Changed("bucket "+refusal.Arg(bucket), owner.Owner+" owns it now")
		}
	}
	_, err := checking.history(ctx, bucket) // a verb may split intervals before it reads any move
	return &checking, err
}

// Changed refuses a request that was made on an outdated view.
func Changed(what, how string) error {
	return refusal.New(refusal.Refused, "CHANGED: %s has changed since it was shown: %s", what, how).Then("nothing was done; look at its current state, and try again")
}

func (e *expectation) check(buckets []string, past map[string]History) error {
	if e != nil && e.newest != 0 {
		for _, bucket := range buckets {
			if later := past[bucket].Last(func(m catalog.Move) bool { return m.Group > e.newest && m.Phase != catalog.Cancelled }); later != nil {
				return Changed("bucket "+refusal.Arg(bucket), describe(*later))
			}
		}
		return nil
	}
	if e == nil || !slices.Contains(buckets, e.bucket) {
		return nil
	}
	now, how := catalog.Move{}, "its move has been cancelled"
	if last := past[e.bucket].Last(func(m catalog.Move) bool { return m.Phase != catalog.Cancelled }); last != nil {
		now, how = *last, describe(*last)
	}
	if differs(e.ID, now.ID) || differs(e.Group, now.Group) || differs(e.GroupSize, now.GroupSize) {
		return Changed("bucket "+refusal.Arg(e.bucket), how)
	}
	return nil
}

func differs[T comparable](expected *T, found T) bool { return expected != nil && *expected != found }

func describe(m catalog.Move) string {
	switch {
	case m.CutOver():
		return fmt.Sprintf("%s owns it, since move %d", m.Target, m.ID)
	case m.WayBack():
		return fmt.Sprintf("it has moved to %s, and move %d keeps its old copy on %s in sync", m.Source, m.ID, m.Target)
	case !m.Alone():
		return fmt.Sprintf("it is moving from %s to %s in group %d, of %d buckets", m.Source, m.Target, m.Group, m.GroupSize)
	}
	return fmt.Sprintf("move %d is taking it from %s to %s", m.ID, m.Source, m.Target)
}
