package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/route"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

const (
	lookupTimeout = 5 * time.Second
	// headStart is how long a better answer is awaited when another could be had: the catalog's
	// before the shards are asked, and the owner's once some other shard has given a hint.
	headStart = 50 * time.Millisecond
)

// The unnamed statement is one round trip, and works behind any pooler.
const unprepared = pgx.QueryExecModeExec

// Route says where a bucket was last known to be.
type Route struct {
	Shard string
	Epoch int64 // rises with each move, split and merge; 0 if it is not known yet
}

// Route returns the bucket's cached route, or else looks it up.
func (c *Client) Route(ctx context.Context, bucket string) (Route, error) {
	if cached := c.routes.Get(bucket); cached.Shard != "" {
		return Route{cached.Shard, cached.Epoch}, nil
	}
	return c.Refresh(ctx, bucket)
}

// Refresh looks the bucket's route up again, and caches it. Transactions never need this.
func (c *Client) Refresh(ctx context.Context, bucket string) (Route, error) {
	hint, err := c.locate(ctx, bucket)
	if err != nil {
		return Route{}, bucketError(bucket, err)
	}
	c.routes.Put(bucket, hint)
	return Route{hint.Shard, hint.Epoch}, nil
}

type answer struct {
	hint  route.Hint
	owner bool // the shard spoke for itself
	err   error
}

// locate asks the shards if the catalog is down or slow. It does so too if the catalog has no
// route: the bucket may be new, or spelled in a way that only the guard recognises.
func (c *Client) locate(ctx context.Context, bucket string) (route.Hint, error) {
	if c.catalog != nil {
		answers := make(chan answer, 1)
		c.ask(answers, func(ctx context.Context) answer {
			hint, err := c.askCatalog(ctx, bucket)
			return answer{hint: hint, err: err}
		})
		select {
		case a := <-answers:
			if a.err == nil {
				return a.hint, nil
			}
		case <-time.After(headStart):
		case <-ctx.Done():
			return route.Hint{}, ctx.Err()
		}
	}
	return c.askShards(ctx, bucket)
}

func (c *Client) askShards(ctx context.Context, bucket string) (route.Hint, error) {
	answers := make(chan answer, len(c.shards))
	for name := range c.shards {
		c.ask(answers, func(ctx context.Context) answer { return c.askShard(ctx, name, bucket) })
	}
	var (
		hint    route.Hint
		failure error
		enough  <-chan time.Time
	)
	for range c.shards {
		select {
		case a := <-answers:
			switch {
			case a.owner:
				return a.hint, nil
			case a.err != nil:
				// A shard that is down may be the owner, and that is worth waiting for.
				if _, down := errors.AsType[*transient](a.err); down || failure == nil {
					failure = a.err
				}
			case a.hint.Shard != "" && a.hint.Epoch >= hint.Epoch:
				hint, enough = a.hint, time.After(headStart)
			}
		case <-enough:
			return hint, nil
		case <-ctx.Done():
			return route.Hint{}, ctx.Err()
		}
	}
	if hint.Shard != "" {
		return hint, nil
	}
	return route.Hint{}, cmp.Or(failure, ErrUnknownBucket)
}

// askShard uses enter_read, which neither waits for a cutover nor adopts the bucket.
func (c *Client) askShard(ctx context.Context, shard, bucket string) answer {
	own := route.Hint{Shard: shard}
	space, err := c.space(ctx, c.shards[shard])
	if err == nil && !space.KeyIsName() {
		err = c.shards[shard].QueryRow(ctx, enterRead+andName, unprepared, bucket).Scan(nil, &own.Bucket)
	} else if err == nil {
		_, err = c.shards[shard].Exec(ctx, enterRead, unprepared, bucket)
	}
	if err == nil {
		return answer{hint: own, owner: true}
	}
	err = shardError(shard, err)
	switch s := classify(err); {
	case s == nil:
		return answer{err: err}
	case s.Reason == route.Unreachable || s.Reason == route.Conflict:
		return answer{err: s}
	default:
		return answer{hint: route.Hint{Shard: s.Shard, Epoch: s.Epoch}}
	}
}

// ask runs a question in the background. It does not use the caller's context, because pgx closes the connection
// of a cancelled query, and most look-ups are abandoned for a quicker answer.
func (c *Client) ask(answers chan<- answer, question func(context.Context) answer) {
	c.starting.RLock()
	defer c.starting.RUnlock()
	if c.life.Err() != nil {
		answers <- answer{err: errClosed}
		return
	}
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(c.life, lookupTimeout)
		defer cancel()
		answers <- question(ctx)
	})
}

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// space asks a server how keys fall into buckets, once.
func (c *Client) space(ctx context.Context, server querier) (keyspace.Space, error) {
	if !c.routes.HasSpace() {
		var stored string
		if err := server.QueryRow(ctx, "SELECT bucketshift.key_space()", unprepared).Scan(&stored); err != nil {
			return keyspace.Space{}, err
		}
		c.routes.SetSpace(keyspace.Named(stored))
	}
	return c.routes.Space(), nil
}

func (c *Client) askCatalog(ctx context.Context, key string) (found route.Hint, err error) {
	space, err := c.space(ctx, c.catalog)
	if err == nil && !space.KeyIsName() {
		err = c.catalog.QueryRow(ctx, "SELECT bucket, shard, epoch FROM bucketshift.locate($1)", unprepared, key).Scan(&found.Bucket, &found.Shard, &found.Epoch)
	} else if err == nil {
		found, err = readRoute(ctx, c.catalog, key)
	}
	return found, err
}

func readRoute(ctx context.Context, catalog querier, bucket string) (hint route.Hint, err error) {
	err = catalog.QueryRow(ctx, "SELECT shard, epoch FROM bucketshift.route WHERE bucket = $1", unprepared, bucket).
		Scan(&hint.Shard, &hint.Epoch)
	return hint, err
}

func bucketError(bucket string, err error) error {
	return fmt.Errorf("bucketshift: bucket %q: %w", bucket, err)
}

func shardError(shard string, err error) error { return fmt.Errorf("shard %q: %w", shard, err) }
