// Package retry is the one policy for trying again: pauses that double from 10 ms, with jitter, and an end.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Outage is how long a command rides out a server that does not answer.
const Outage = 5 * time.Minute

// ErrGaveUp means that the limit has passed.
var ErrGaveUp = errors.New("gave up waiting")

// Backoff spaces out the tries at one thing.
type Backoff struct {
	limit  time.Duration
	began  time.Time
	pauses backoff.ExponentialBackOff
}

// For starts a back-off that ends after limit. Its longest pause is a hundredth of that, and at least a second.
func For(limit time.Duration) *Backoff {
	b := &Backoff{limit: limit, pauses: backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: max(time.Second, limit/100),
	}}
	b.Reset()
	return b
}

// Reset starts again, after progress.
func (b *Backoff) Reset() {
	b.began = time.Now()
	b.pauses.Reset()
}

// Next is the next pause, for a caller that does its own waiting.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Wait pauses before another try. It returns ErrGaveUp once the limit has passed.
func (b *Backoff) Wait(ctx context.Context) error {
	left := b.limit - time.Since(b.began)
	if left <= 0 {
		return ErrGaveUp
	}
	return Sleep(ctx, min(b.Next(), left))
}

// While repeats work for as long as it fails in a way that again accepts. At the limit it returns the last failure.
func While(ctx context.Context, limit time.Duration, again func(error) bool, work func() error) error {
	for pauses := For(limit); ; {
		err := work()
		if err == nil || !again(err) {
			return err
		}
		switch waited := pauses.Wait(ctx); {
		case errors.Is(waited, ErrGaveUp):
			return err
		case waited != nil:
			return waited
		}
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Poll asks until the answer is yes, or fails. Its pauses double from first to longest.
// It asks for the last time at the deadline, and then returns false. A zero deadline is none.
func Poll(ctx context.Context, deadline time.Time, first, longest time.Duration, ask func() (bool, error)) (bool, error) {
	for pause := first; ; pause = min(2*pause, longest) {
		yes, err := ask()
		if !deadline.IsZero() {
			pause = min(pause, time.Until(deadline))
		}
		if yes || err != nil || pause <= 0 {
			return yes && err == nil, err
		}
		if err := Sleep(ctx, pause); err != nil {
			return false, err
		}
	}
}
