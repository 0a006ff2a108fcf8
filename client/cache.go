package client

import (
	"strings"
	"sync"
)

// Longer buckets work and are not cached, so that the cache is bounded in bytes too.
const maxCachedBucket = 1024

type cache struct {
	limit int

	mu     sync.RWMutex
	routes map[string]Route
}

func (c *cache) get(bucket string) Route {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.routes[bucket]
}

func (c *cache) put(bucket string, route Route) {
	if len(bucket) > maxCachedBucket {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.routes[bucket]; !known && len(c.routes) >= c.limit {
		// An arbitrary victim, so that a hit needs no bookkeeping and no exclusive lock.
		for victim := range c.routes {
			delete(c.routes, victim)
			break
		}
	}
	c.routes[strings.Clone(bucket)] = route
}

// advance takes the catalog's word for a cached bucket, unless a guard has already told us more.
func (c *cache) advance(bucket string, route Route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, known := c.routes[bucket]; known && route.Epoch > old.Epoch {
		c.routes[bucket] = route
	}
}
