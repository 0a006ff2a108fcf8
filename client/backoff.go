package client

import (
	"context"
	"math/rand/v2"
	"time"
)

// backoff doubles its pause up to a limit, with jitter so that refused writers do not return together.
type backoff struct{ next, limit time.Duration }

func (b *backoff) wait(ctx context.Context) error {
	pause := b.next/2 + rand.N(b.next/2)
	b.next = min(2*b.next, b.limit)
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
