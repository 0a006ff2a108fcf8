// Package cluster is the shards and their catalog as a whole: finding a bucket's owner,
// and keeping the catalog true to the guards.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

const (
	poolSize = 3
	// askTimeout bounds a small query, so that a server which hangs counts as unreachable.
	askTimeout     = 10 * time.Second
	maxBucketBytes = 1000
)

// Cluster is an initialised set of shards. It is safe for concurrent use.
type Cluster struct {
	Config  *config.Config
	Catalog *catalog.Catalog
	ID      string
	Space   keyspace.Space
	// CatalogShard is the shard that holds the catalog, or "".
	CatalogShard string
	Spares       pg.Spares

	mu    sync.Mutex
	pools map[string]*pgxpool.Pool
	ids   map[string]*Identity // of the pools that have been found usable

	definitions sync.Map // of *ddl.Cache, by shard
	warming     sync.Map // by shard: a channel that is closed when Warm has ended
}

// Shard is a shard that has been found to be what the configuration calls it.
type Shard struct {
	config.Server
	DB *pgxpool.Pool
}

// Open finds the catalog. Shards are connected to when they are first needed.
func Open(ctx context.Context, cfg *config.Config) (*Cluster, error) {
	c := &Cluster{Config: cfg, pools: map[string]*pgxpool.Pool{}, ids: map[string]*Identity{}}
	if err := c.findCatalog(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) findCatalog(ctx context.Context) error {
	if c.Config.Catalog != nil {
		return c.useCatalog(ctx, *c.Config.Catalog, "")
	}
	var first error
	for _, server := range c.Config.Shards {
		_, id, err := c.identify(ctx, server, server.Name)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		holder, err := c.Config.Shard(id.Catalog)
		if err != nil {
			return refusal.New(refusal.Usage, "the catalog is on %s, which %s does not list", cmp.Or(id.Catalog, "a server of its own"), c.Config.Path).
				Then(`add that shard, or set catalog = "postgres://..."`)
		}
		return c.useCatalog(ctx, holder, holder.Name)
	}
	return first
}

func (c *Cluster) useCatalog(ctx context.Context, server config.Server, poolName string) error {
	db, id, err := c.identify(ctx, server, poolName)
	if err != nil {
		return err
	}
	if id.Name != "" && id.Name != id.Catalog {
		return refusal.New(refusal.Usage, "the URL of %s leads to shard %s, which does not hold the catalog", server.Name, id.Name).Then("correct it in %s", c.Config.Path)
	}
	if err := id.Divided(c.Config); err != nil {
		return err
	}
	c.Catalog, c.ID, c.Space, c.CatalogShard = &catalog.Catalog{Server: server, DB: db, Space: id.Space}, id.Cluster, id.Space, id.Name
	return nil
}

// identify returns a server's pool and identity. It refuses a bucketshift schema of another version.
func (c *Cluster) identify(ctx context.Context, server config.Server, poolName string) (db *pgxpool.Pool, id *Identity, err error) {
	c.mu.Lock()
	if db = c.pools[poolName]; db == nil {
		if db, err = pg.Pool(server, pg.Use{}, poolSize); err == nil {
			c.pools[poolName] = db
		}
	}
	id = c.ids[poolName]
	c.mu.Unlock()
	if err != nil || id != nil {
		return db, id, err
	}
	id, err = ReadIdentity(ctx, db, server.Name)
	// A database with the wrong name is not cached, since its URL may lead elsewhere later.
	if err = cmp.Or(err, id.usable(server.Name)); err == nil && id.Named(server.Name, cmp.Or(c.ID, id.Cluster)) == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.ids[poolName] = id
	}
	return db, id, err
}

// Close closes every connection.
func (c *Cluster) Close() {
	c.Spares.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	pg.ClosePools(slices.Collect(maps.Values(c.pools))...)
}

// Warm begins to connect to a shard that will soon be needed. A failure is left for that use to report.
func (c *Cluster) Warm(ctx context.Context, name string) {
	done := make(chan struct{})
	if _, begun := c.warming.LoadOrStore(name, done); begun {
		return
	}
	go func() {
		defer close(done)
		defer c.warming.Delete(name)
		if shard, err := c.connect(ctx, name); err == nil && shard.DB.Stat().TotalConns() == 0 {
			_ = shard.DB.AcquireFunc(ctx, func(*pgxpool.Conn) error { return nil })
		}
	}()
}

// Shard connects to a shard.
func (c *Cluster) Shard(ctx context.Context, name string) (*Shard, error) {
	if done, warming := c.warming.Load(name); warming { // or the pool would open a second connection
		select {
		case <-done.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return c.connect(ctx, name)
}

func (c *Cluster) connect(ctx context.Context, name string) (*Shard, error) {
	server, err := c.Config.Shard(name)
	if err != nil {
		return nil, err
	}
	db, id, err := c.identify(ctx, server, name)
	if err != nil {
		return nil, err
	}
	if err := id.Named(name, c.ID); err != nil {
		return nil, err
	}
	return &Shard{Server: server, DB: db}, nil
}

// Gather runs work on every shard at once. It returns the answers of those where that succeeds, and the errors of the others.
func Gather[T any](ctx context.Context, c *Cluster, work func(context.Context, *Shard) (T, error)) (map[string]T, map[string]error) {
	return GatherFrom(ctx, c, c.Config.ShardNames(), work)
}

// GatherFrom is Gather for the named shards.
func GatherFrom[T any](ctx context.Context, c *Cluster, names []string, work func(context.Context, *Shard) (T, error)) (map[string]T, map[string]error) {
	var mu sync.Mutex
	var group sync.WaitGroup
	answers, failed := map[string]T{}, map[string]error{}
	for _, name := range names {
		group.Go(func() {
			var answer T
			shard, err := c.Shard(ctx, name)
			if err == nil {
				answer, err = work(ctx, shard)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failed[name] = pg.Unreachable(name, err)
			} else {
				answers[name] = answer
			}
		})
	}
	group.Wait()
	return answers, failed
}

// Each is Gather for work without an answer.
func (c *Cluster) Each(ctx context.Context, work func(ctx context.Context, shard *Shard) error) map[string]error {
	_, failed := Gather(ctx, c, func(ctx context.Context, shard *Shard) (any, error) { return nil, work(ctx, shard) })
	return failed
}

// All is Each for work that must succeed everywhere.
func (c *Cluster) All(ctx context.Context, work func(ctx context.Context, shard *Shard) error) error {
	return c.First(c.Each(ctx, work))
}

// First returns the error of the first shard that has one, in the order of the configuration.
func (c *Cluster) First(failed map[string]error) error {
	for _, name := range c.Config.ShardNames() {
		if err := failed[name]; err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// Scope is the rows of buckets, which must be in their canonical spelling.
func (c *Cluster) Scope(buckets ...string) tenancy.Set { return tenancy.Of(c.Space, buckets...) }

// Slot names a move's slot.
func (c *Cluster) Slot(move int64) decoder.Slot { return decoder.SlotOf(c.ID, move) }

// Layout discovers a shard's tables. Where buckets are whole tables, only those of the given ones move in it.
func (c *Cluster) Layout(ctx context.Context, shard *Shard, buckets ...string) (*schema.Layout, error) {
	layout, err := schema.Discover(ctx, shard.DB, c.Config.Tables, buckets...)
	return layout, pg.Unreachable(shard.Name, err)
}

// Definitions caches the DDL that was last read on a shard, so that many moves and their cutovers read it once.
func (c *Cluster) Definitions(shard string) *ddl.Cache {
	cache, _ := c.definitions.LoadOrStore(shard, new(ddl.Cache))
	return cache.(*ddl.Cache)
}
