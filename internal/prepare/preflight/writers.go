package preflight

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	// The transactions that are inside a bucket are watched until they end, or for this long.
	writersPatience = 3 * time.Second
	writersInterval = 25 * time.Millisecond
)

// longWriters warns if the transactions that are now inside a bucket last longer than the fence waits.
func (c *checker) longWriters(ctx context.Context, s *side, r Request) error {
	bucket := r.Buckets[0]
	inside, err := fence.Writers(ctx, s.DB, []string{bucket})
	var longest time.Duration
	for began := time.Now(); err == nil && len(inside) > 0 && time.Since(began) < writersPatience; {
		var age time.Duration
		if age, err = fence.Age(ctx, s.DB, inside[bucket]); err != nil {
			return err
		}
		longest = max(longest, age)
		if err = retry.Sleep(ctx, writersInterval); err == nil {
			inside, err = fence.Remaining(ctx, s.DB, inside)
		}
	}
	wait := config.FenceWait(c.cluster.Config.MaxPause)
	if err != nil || longest <= wait {
		return err
	}
	problem := found("a transaction in bucket %s has been open for %s, and a cutover waits only %s, half of max_pause; no cutover can succeed while such transactions keep overlapping",
		refusal.Arg(bucket), longest.Round(10*time.Millisecond), wait)
	if pause := config.PauseFor(longest); len(inside) == 0 && pause > 0 {
		problem = problem.Then("%s", refusal.Command(refusal.MoveAgain, "move %s --to %s", refusal.Arg(bucket), r.Target).With(refusal.MaxPause, pause.String()))
	} else {
		problem = problem.Then("let it end, or give the move a %s of three times what the bucket's transactions take", refusal.Flag(refusal.MaxPause))
	}
	c.add(Warning, s.Name, problem)
	return nil
}
