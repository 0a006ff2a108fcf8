package proxy

import (
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
)

// names is what the proxy knows of the application's tables and functions. It does not change.
type names struct {
	*sqltext.Names
	settings    []string // the custom ones that functions change
	wholeTables bool     // a shard may lack the tables of a bucket that it does not own
	onlyBucket  string
	schemas     map[string]bool // where buckets are schemas, those that exist, and whether each holds an extension
	patterns    bool            // the configuration says which schemas are buckets
}

// isUsersBucket reports whether "$user" in a search_path is a bucket. Most users have no schema of their name.
func (n *names) isUsersBucket(user string) bool {
	_, exists := n.schemas[user]
	return n.IsBucket(user) && (n.patterns || exists)
}

// nameCache is shared by all sessions. Whichever finds it too old reads a shard's catalog, as its own user.
type nameCache struct {
	current atomic.Pointer[names]
	expires atomic.Int64 // in Unix nanoseconds
	missing sync.Map     // tables that the last readings have not found, such as the names in WITH

	loading sync.Mutex
	misses  int
	budget  loadBudget
}

func (c *nameCache) expire() { c.expires.Store(0) }

// refreshNames reads the catalog if the names are old, or if a statement has named a table that they lack.
func (s *session) refreshNames(unknown string) (err error) {
	c := &s.proxy.names
	seen := c.current.Load()
	if unknown != "" {
		if _, missing := c.missing.Load(unknown); missing {
			unknown = ""
		}
	}
	switch {
	case seen == nil || unknown != "":
		c.loading.Lock()
		err = s.loadNames(seen, unknown)
	case time.Now().UnixNano() > c.expires.Load() && c.loading.TryLock():
		// No statement waits for this. It has connections of its own, and logs its failure.
		background := &session{proxy: s.proxy, life: s.life, login: s.login}
		go func() { _ = background.loadNames(seen, "") }()
	}
	if now := c.current.Load(); now != nil {
		s.parser.Names, err = now.Names, nil
	}
	return err
}

// loadNames releases the lock that its caller has taken.
func (s *session) loadNames(seen *names, unknown string) error {
	c := &s.proxy.names
	defer c.loading.Unlock()
	last := c.current.Load()
	if _, missing := c.missing.Load(unknown); last != nil && (seen == nil || missing || c.budget.exhausted()) {
		return nil
	}
	start := time.Now()
	defer c.budget.spend(start)
	c.expires.Store(start.Add(namesLifetime).UnixNano())
	l := s.proxy.layout.Load()
	if last != nil {
		l = s.proxy.reload()
	}
	fresh, err := s.readNames(l)
	if err != nil {
		s.proxy.log.Warn().Err(err).Msg("cannot read the tables' names")
		return err
	}
	if slow := 100 * time.Since(start); slow > namesLifetime { // a large catalog is read less often
		c.expires.Store(start.Add(slow).UnixNano())
	}
	if last != nil && reflect.DeepEqual([]any{fresh.Relations, fresh.Functions, fresh.schemas}, []any{last.Relations, last.Functions, last.schemas}) {
		fresh.Names = last.Names // so that prepared statements need not be read again
	}
	c.current.Store(fresh)
	if c.misses++; c.misses > maxRememberedName {
		c.missing.Clear()
		c.misses = 0
	}
	if unknown != "" {
		c.missing.Store(strings.Clone(unknown), true)
	}
	return nil
}
