package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/route"
)

// Write runs fn in a transaction on the bucket's owner, and commits if fn returns nil.
//
// fn runs again after a serialization failure, a deadlock, or a connection lost before COMMIT,
// so it must have no effect outside the transaction. Any other error of fn is returned as it is.
// Unless the error is ErrCommitUnknown, a Write that fails has written nothing.
func (c *Client) Write(ctx context.Context, bucket string, fn func(pgx.Tx) error) error {
	return c.WriteTx(ctx, bucket, pgx.TxOptions{}, fn)
}

// WriteTx is Write with options, such as the isolation level.
func (c *Client) WriteTx(ctx context.Context, bucket string, options pgx.TxOptions, fn func(pgx.Tx) error) error {
	return (&call{client: c, bucket: bucket, options: options, writes: true, fn: fn}).run(ctx)
}

// Read runs fn in a read-only transaction on the bucket's owner. It waits for neither a cutover
// nor a freeze. It is REPEATABLE READ, so that every row comes from the snapshot in which the
// shard was the owner. fn may run more than once.
func (c *Client) Read(ctx context.Context, bucket string, fn func(pgx.Tx) error) error {
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return (&call{client: c, bucket: bucket, options: options, fn: fn}).run(ctx)
}

// call is one Write or Read, across its attempts.
type call struct {
	client  *Client
	bucket  string
	options pgx.TxOptions
	writes  bool
	fn      func(pgx.Tx) error

	search   route.Search
	cached   route.Hint // what the cache holds, as far as this call knows
	retrying bool       // an attempt has failed
}

func (c *call) run(ctx context.Context) error {
	deadline := time.Now().Add(c.client.retryFor)
	c.cached = c.client.routes.Get(c.bucket)
	c.search.Next = c.cached
	for {
		again, err := c.attempt(ctx)
		if again == nil {
			return err
		}
		c.retrying = true
		if err := c.awaitRetry(ctx, again.Answer, deadline); err != nil {
			return bucketError(c.bucket, fmt.Errorf("%w; last: %w", err, again.cause))
		}
	}
}

// awaitRetry decides where the next attempt goes and waits until it is due, or says why there will be none.
func (c *call) awaitRetry(ctx context.Context, answer route.Answer, deadline time.Time) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.client.life.Err() != nil:
		return errClosed
	case time.Now().After(deadline):
		return ErrGaveUp
	case c.client.onRetry != nil:
		c.client.onRetry(ctx, Retry{Bucket: c.bucket, Shard: c.search.Next.Shard, Reason: answer.Reason})
	}
	return sleep(ctx, c.search.Follow(answer))
}

// attempt returns a transient error if nothing was written and another attempt may succeed. Else the call is over.
func (c *call) attempt(ctx context.Context) (*transient, error) {
	if err := c.findRoute(ctx); err != nil {
		if again, ok := errors.AsType[*transient](err); ok {
			return again, nil
		}
		return nil, bucketError(c.bucket, err)
	}
	conn, err := c.client.shards[c.search.Next.Shard].Acquire(ctx)
	if err != nil {
		return c.refused(err)
	}
	defer conn.Release()
	if c.search.TakeOver {
		if err := c.takeOver(ctx, conn.Conn()); err != nil {
			return c.refused(err)
		}
	}
	tx, err := c.begin(ctx, conn.Conn())
	if err != nil {
		return c.refused(err)
	}
	defer func() { _ = tx.Rollback(ctx) }() // if that fails, pgx closes the connection
	// A refusal from here on is not followed: it comes from a trigger, and is about some other bucket.
	err = c.fn(borrowed{tx})
	switch {
	case err == nil:
		return c.commit(ctx, tx)
	case isConflict(err):
		return retryable(err, route.Conflict), nil
	case conn.Conn().IsClosed() && !isContextError(err):
		return retryable(err, route.Unreachable), nil
	default:
		return nil, err
	}
}

func (c *call) findRoute(ctx context.Context) (err error) {
	if c.search.Next.Shard == "" && !c.search.AskShards {
		if c.search.Next, err = c.client.locate(ctx, c.bucket); err != nil {
			return err
		}
	}
	// An old hint may name a shard that has been retired since.
	if c.client.shards[c.search.Next.Shard] == nil {
		if c.search.Next, err = c.client.askShards(ctx, c.bucket); err != nil {
			return err
		}
	}
	if c.client.shards[c.search.Next.Shard] == nil {
		return shardError(c.search.Next.Shard, errOtherShard)
	}
	return nil
}

func (c *call) refused(err error) (*transient, error) {
	err = shardError(c.search.Next.Shard, err)
	if again := classify(err); again != nil {
		return again, nil
	}
	return nil, bucketError(c.bucket, err)
}

func (c *call) commit(ctx context.Context, tx pgx.Tx) (*transient, error) {
	// Asked here because afterwards pgx cannot always tell whether COMMIT went out.
	if err := ctx.Err(); err != nil {
		return nil, bucketError(c.bucket, err)
	}
	err := tx.Commit(ctx)
	switch {
	case err == nil:
		return nil, nil
	case isConflict(err):
		return retryable(err, route.Conflict), nil
	case rolledBack(err):
		return nil, bucketError(c.bucket, err)
	case c.writes:
		return nil, bucketError(c.bucket, fmt.Errorf("%w: %w", ErrCommitUnknown, shardError(c.search.Next.Shard, err)))
	default:
		return retryable(err, route.Unreachable), nil
	}
}

// borrowed keeps fn from committing, after which a retry would write twice.
type borrowed struct{ pgx.Tx }

func (borrowed) Commit(context.Context) error   { return errOwnEnding }
func (borrowed) Rollback(context.Context) error { return errOwnEnding }

// sleep waits for at least half of a pause, at random, so that refused writers do not return together.
func sleep(ctx context.Context, pause time.Duration) error {
	if pause == 0 {
		return nil
	}
	select {
	case <-time.After(pause/2 + rand.N(pause/2)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
