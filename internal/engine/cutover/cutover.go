// Package cutover is the pause, and nothing else: from the fence to the new owner.
package cutover

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// Guards is the buckets' guards on both shards.
type Guards interface {
	// Stop takes the fence, and sets the source's guards MOVED without committing.
	Stop(ctx context.Context, try fence.Try) (Pause, error)
	// Offer queues what lets the try's token take a wave over.
	Offer(tx *pipeline.Tx, try fence.Try, wave fence.Wave)
	TakeOver(ctx context.Context, try fence.Try, wave fence.Wave) error
}

// Pause is the fence's open transaction. The server ends it by itself when the limit is over.
type Pause interface {
	Wave() fence.Wave
	Commit() error
	Rollback()
}

// Copy is the target's copy, for one round. Nothing else may write to it until the outcome is known.
type Copy interface {
	// Watermark commits a watermark on the source, and reads both shards' definitions and sequences.
	Watermark(ctx context.Context) (redefined bool, err error)
	// Drain reads the source's stream up to the watermark.
	Drain(ctx context.Context) error
	// Prove hashes the dirty keys on the source. One transaction on the target then applies
	// what is left of the stream, hashes the same keys, and commits with last and a watermark. The proof is that of these buckets.
	Prove(ctx context.Context, buckets []string, last func(*pipeline.Tx)) (Proof, error)
	// CopyMissing copies the rows that the stream could not bring.
	CopyMissing(ctx context.Context) error
	// Confirm reads the target's stream up to its watermark, and reports whether no one else has touched the copy.
	Confirm(ctx context.Context) (untouched bool, err error)
}

// Proof is what Prove has found.
type Proof int

// The proofs.
const (
	Equal      Proof = iota
	Unfinished       // CopyMissing and another Prove may make it so
	Unequal
)

// Kind is how a try has ended.
type Kind int

// The kinds. After all but the first two the source is still the owner, and its writers have felt only a wait.
const (
	Moved     Kind = iota
	Unknown        // the COMMIT got no answer; only a new claim can tell what became of it
	Busy           // a transaction stayed in each bucket
	TooSlow        // the limit was over
	Redefined      // a table has changed
	Unproven       // the copies were not shown to be equal
	Withdrawn      // the cutover is no longer wanted
	Failed
)

// Outcome is how a try has ended.
type Outcome struct {
	Kind  Kind
	Wave  []string      // the buckets that have moved
	Cause error         // for Unknown and Failed; for Moved, why the target has yet to take over
	Pause time.Duration // until the target owned the bucket; 0 if that is still to do
}

// Each level of follows, and each shared row that refers to another, may need one.
const maxCopies = 3

// Writers wait for take_over, so neither Ctrl-C nor a lost lease may stop it, but only this.
const takeOverTimeout = 5 * time.Second

// Cutover is one wave's way to its new owner.
type Cutover struct {
	Guards Guards
	Copy   Copy
	Limit  time.Duration // max_pause
	// Wanted is asked last of all. Once it has said yes, nobody may be told that the cutover was given up.
	Wanted func(buckets []string) bool
}

// Try is the pause. Each call on Guards, Copy or Pause is one round trip, except Prove, which is two.
func (c Cutover) Try(ctx context.Context, try fence.Try) Outcome {
	began := time.Now()
	pause, err := c.Guards.Stop(ctx, try)
	if pg.Code(err) == pg.LockNotAvailable {
		return Outcome{Kind: Busy}
	}
	if err != nil {
		return failed(err)
	}
	defer pause.Rollback() // until Commit, every way out lets the writers go on
	wave := pause.Wave()
	if len(wave.Buckets) == 0 {
		return Outcome{Kind: Busy}
	}
	hook.At(hook.Fenced)

	redefined, err := c.Copy.Watermark(ctx)
	if err != nil {
		return failed(err)
	}
	if redefined {
		return Outcome{Kind: Redefined}
	}
	hook.At(hook.Watermarked)
	if err := c.Copy.Drain(ctx); err != nil {
		return failed(err)
	}
	hook.At(hook.Drained)

	offer := func(tx *pipeline.Tx) { c.Guards.Offer(tx, try, wave) }
	proof, err := c.Copy.Prove(ctx, wave.Buckets, offer)
	for copies := 0; err == nil && proof == Unfinished && copies < maxCopies && time.Since(began) < c.Limit; copies++ {
		if err = c.Copy.CopyMissing(ctx); err == nil {
			proof, err = c.Copy.Prove(ctx, wave.Buckets, offer)
		}
	}
	if err != nil {
		return failed(err)
	}
	untouched, err := c.Copy.Confirm(ctx)
	if err != nil {
		return failed(err)
	}
	if proof == Equal && untouched {
		hook.At(hook.Proven)
	}

	switch {
	case ctx.Err() != nil:
		return failed(context.Cause(ctx))
	case time.Since(began) >= c.Limit:
		return Outcome{Kind: TooSlow}
	case proof != Equal || !untouched:
		return Outcome{Kind: Unproven}
	case !c.Wanted(wave.Buckets):
		return Outcome{Kind: Withdrawn}
	}
	if err := pause.Commit(); err != nil { // the only commit point
		return Outcome{Kind: Unknown, Cause: err}
	}
	hook.At(hook.Committed)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), takeOverTimeout)
	defer cancel()
	if err := c.Guards.TakeOver(ctx, try, wave); err != nil {
		// Any client can finish it, and so will whoever rolls the move forward.
		return Outcome{Kind: Moved, Wave: wave.Buckets, Cause: err}
	}
	return Outcome{Kind: Moved, Wave: wave.Buckets, Pause: time.Since(began)}
}

func failed(err error) Outcome { return Outcome{Kind: Failed, Cause: err} }
