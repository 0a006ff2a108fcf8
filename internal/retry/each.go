package retry

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Each has a back-off for each of many keys, for a loop that handles them all and must not sleep for one.
// It is not safe for concurrent use.
type Each[K comparable] struct {
	first, longest time.Duration
	failed         map[K]*failure
}

type failure struct {
	err    error
	until  time.Time
	pauses backoff.ExponentialBackOff
}

// ForEach returns back-offs whose pauses double from first to longest.
func ForEach[K comparable](first, longest time.Duration) *Each[K] {
	return &Each[K]{first, longest, map[K]*failure{}}
}

// Resting returns a thing's last failure until another try is due, and otherwise nil.
func (e *Each[K]) Resting(key K) error {
	if f := e.failed[key]; f != nil && time.Now().Before(f.until) {
		return f.err
	}
	return nil
}

// Record takes the result of a try.
func (e *Each[K]) Record(key K, err error) {
	for key, f := range e.failed {
		if time.Since(f.until) > 2*e.longest { // nobody tries this key any more
			delete(e.failed, key)
		}
	}
	if err == nil {
		delete(e.failed, key)
		return
	}
	f := e.failed[key]
	if f == nil {
		f = &failure{pauses: For(0).pauses}
		f.pauses.InitialInterval, f.pauses.MaxInterval = e.first, e.longest
		f.pauses.Reset()
		e.failed[key] = f
	}
	f.err, f.until = err, time.Now().Add(f.pauses.NextBackOff())
}
