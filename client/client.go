// Package client runs an application's transactions on the shard that owns their bucket,
// and follows the bucket when bucketshift moves it.
//
// Where buckets are ranges or hashes, give the key wherever a bucket is asked for. One cached route then serves its whole interval.
//
// Routes are only hints. Every transaction begins by passing the guard on the shard, and a
// shard that refuses says where to go. So a stale cache costs a round trip and never a write,
// and nothing here needs the catalog or a bucketshift process to be up.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg/conninfo"
	"github.com/bucketshift/bucketshift/internal/route"
)

const (
	defaultMaxRoutes = 100_000
	defaultRetryFor  = 30 * time.Second
	catalogConns     = 2
)

// Config configures a Client. Only Shards is required.
type Config struct {
	// Shards maps the names in bucketshift.toml to the application's own connection strings.
	Shards map[string]string

	// Catalog is the connection string of the database that holds the routes.
	// Without it, or while it is down, the client asks every shard for a bucket that it has not met.
	Catalog string

	// DisableListen stops the client from listening to the catalog for changed routes.
	// Set it if Catalog goes through a pooler in transaction mode.
	DisableListen bool

	// RetryFor limits how long one call goes on retrying. The default is 30 s.
	RetryFor time.Duration

	// MaxRoutes limits the route cache. The default is 100,000.
	MaxRoutes int

	// ConfigurePool may change a shard's pool before it is made.
	ConfigurePool func(shard string, config *pgxpool.Config)

	// OnRetry is told of each redirect and retry, on the caller's goroutine and with the caller's context.
	OnRetry func(ctx context.Context, retry Retry)
}

// Client routes transactions to shards. It is safe for concurrent use.
type Client struct {
	shards   map[string]*pgxpool.Pool
	catalog  *pgxpool.Pool // may be nil
	routes   *route.Cache
	retryFor time.Duration
	onRetry  func(context.Context, Retry)

	// Look-ups and the listener outlive the call that began them, and end with the client.
	life       context.Context
	end        context.CancelFunc
	starting   sync.RWMutex
	background sync.WaitGroup
}

// New checks the configuration. It waits for no server, so an application can start while one is down.
func New(config Config) (*Client, error) {
	if len(config.Shards) == 0 {
		return nil, errors.New("bucketshift: Config.Shards is empty")
	}
	if config.RetryFor < 0 || config.MaxRoutes < 0 {
		return nil, errors.New("bucketshift: Config.RetryFor and Config.MaxRoutes must not be negative")
	}
	c := &Client{
		shards:   make(map[string]*pgxpool.Pool, len(config.Shards)),
		routes:   route.NewCache(cmp.Or(config.MaxRoutes, defaultMaxRoutes)),
		retryFor: cmp.Or(config.RetryFor, defaultRetryFor),
		onRetry:  config.OnRetry,
	}
	c.life, c.end = context.WithCancel(context.Background())
	if err := c.open(config); err != nil {
		c.Close()
		return nil, err
	}
	if c.catalog != nil && !config.DisableListen {
		c.background.Go(c.listen)
	}
	return c, nil
}

func (c *Client) open(config Config) (err error) {
	for name, url := range config.Shards {
		if name == "" {
			return errors.New("bucketshift: a shard in Config.Shards has no name")
		}
		pool, err := c.newPool(url, func(pool *pgxpool.Config) {
			if config.ConfigurePool != nil {
				config.ConfigurePool(name, pool)
			}
		})
		if err != nil {
			return fmt.Errorf("bucketshift: shard %q: %w", name, err)
		}
		c.shards[name] = pool
	}
	if config.Catalog != "" {
		c.catalog, err = c.newPool(config.Catalog, func(pool *pgxpool.Config) {
			pool.MaxConns, pool.MinConns, pool.MinIdleConns = catalogConns, 0, 0
		})
		if err != nil {
			return fmt.Errorf("bucketshift: catalog: %w", err)
		}
	}
	return nil
}

func (c *Client) newPool(url string, configure func(*pgxpool.Config)) (*pgxpool.Pool, error) {
	// pgx would take an empty string, usually an unset variable, for the local server.
	if url == "" {
		return nil, errors.New("the connection string is empty")
	}
	config, err := pgxpool.ParseConfig(conninfo.WithHost(url))
	if err != nil {
		// pgx quotes the string, and cannot always find the password in a malformed one.
		return nil, errors.New("the connection string is not valid; check its parameters, and percent-encode the password in a URL")
	}
	if err := conninfo.Apply(&config.ConnConfig.Config, net.KeepAliveConfig{}); err != nil {
		return nil, err
	}
	config.ConnConfig.ConnectTimeout = conninfo.Timeout(&config.ConnConfig.Config)
	configure(config)
	return pgxpool.NewWithConfig(c.life, config)
}

// Pool returns a shard's pool, or nil, for work that spans buckets. It passes no guard,
// so such work filters by bucketshift.owns.
func (c *Client) Pool(shard string) *pgxpool.Pool { return c.shards[shard] }

// Close waits for running transactions and closes every connection.
func (c *Client) Close() {
	c.starting.Lock()
	c.end()
	c.starting.Unlock()
	c.background.Wait()
	for _, pool := range c.shards {
		pool.Close()
	}
	if c.catalog != nil {
		c.catalog.Close()
	}
}
