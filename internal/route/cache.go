package route

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Longer buckets work and are not cached, so that the cache is bounded in bytes too.
const maxCachedBucket = 1024

// Cache has a route for each interval, or for each key where there are none. A key in a spelling that only a server can place has its own too.
type Cache struct {
	limit int
	known atomic.Pointer[keyspace.Space] // nil until a server has said

	mu     sync.RWMutex
	routes map[string]Hint
	byKey  keyspace.Map[Hint]
}

// NewCache returns a cache of at most this many routes.
func NewCache(limit int) *Cache { return &Cache{limit: limit, routes: map[string]Hint{}} }

// SetSpace records how keys fall into buckets.
func (c *Cache) SetSpace(space keyspace.Space) { c.known.Store(&space) }

// HasSpace reports whether SetSpace has been called.
func (c *Cache) HasSpace() bool { return c.known.Load() != nil }

// Space is that of plain values until SetSpace is called.
func (c *Cache) Space() keyspace.Space {
	if space := c.known.Load(); space != nil {
		return *space
	}
	return keyspace.Space{}
}

// Get returns the zero Hint for a key without a route.
func (c *Cache) Get(key string) Hint {
	low, high, placed := c.Space().Reach(key)
	c.mu.RLock()
	defer c.mu.RUnlock()
	if entry, found := c.byKey.At(low); placed && found && entry.Holds(high) {
		return entry.Value
	}
	return c.routes[key]
}

// Put stores a route for the key's whole interval, if the hint names that.
func (c *Cache) Put(key string, e Hint) {
	if len(key) > maxCachedBucket {
		return
	}
	var interval keyspace.Interval
	low, high, placed := c.Space().Reach(key)
	if placed {
		interval = c.Space().Interval(e.Bucket)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if placed && interval.Holds(low) && interval.Holds(high) {
		c.putInterval(interval, e)
		return
	}
	if _, known := c.routes[key]; !known && len(c.routes) >= c.limit {
		// An arbitrary victim, so that a hit needs no bookkeeping and no exclusive lock.
		for victim := range c.routes {
			delete(c.routes, victim)
			break
		}
	}
	c.routes[strings.Clone(key)] = e
}

func (c *Cache) putInterval(interval keyspace.Interval, e Hint) {
	c.byKey.Put(interval, e)
	for len(c.byKey) > c.limit {
		victim := rand.IntN(len(c.byKey))
		c.byKey = slices.Delete(c.byKey, victim, victim+1)
	}
}

// Has reports whether any cached route is for a bucket's keys.
func (c *Cache) Has(bucket string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	_, known := c.routes[bucket]
	return known || len(c.byKey) > 0 && len(c.byKey.Over(c.Space().Interval(bucket))) > 0
}

// Advance takes the catalog's word for a cached bucket, unless a guard has already told us more.
func (c *Cache) Advance(bucket string, e Hint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.Space().MapOf([]string{bucket}) {
		if !slices.ContainsFunc(c.byKey.Over(entry.Interval), func(t keyspace.Entry[Hint]) bool { return t.Value.Epoch > e.Epoch }) {
			c.putInterval(entry.Interval, Hint{Shard: e.Shard, Epoch: e.Epoch, Bucket: bucket})
		}
	}
	if old, known := c.routes[bucket]; known && e.Epoch > old.Epoch {
		c.routes[bucket] = e
	}
}
