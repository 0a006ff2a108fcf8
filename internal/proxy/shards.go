package proxy

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/proxy/oids"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// layout is one reading of the configuration file. It does not change.
type layout struct {
	config *config.Config
	shards []*shard
}

// shard is what all sessions know of one. It outlives a layout.
type shard struct {
	name     string
	failedAt atomic.Int64 // of the last connection that could not be made, in Unix nanoseconds

	types     atomic.Pointer[oids.Map]
	typesLock sync.Mutex
	typesLoad loadBudget
}

func (s *shard) seemsDown() bool { return time.Since(time.Unix(0, s.failedAt.Load())) < avoidDownShard }

func newLayout(cfg *config.Config, last *layout) *layout {
	l := &layout{config: cfg}
	for _, name := range cfg.ShardNames() {
		l.shards = append(l.shards, cmp.Or(last.shard(name), &shard{name: name}))
	}
	return l
}

// shard returns nil for a name that the file lacks.
func (l *layout) shard(name string) *shard {
	return seq.Find(l.shards, func(s *shard) bool { return s.name == name })
}

// likelyUpFirst lists the shards, beginning with this one if it is not nil, and ending with those that seem down.
func (l *layout) likelyUpFirst(first *shard) []*shard {
	rank := func(s *shard) int {
		switch {
		case s.seemsDown():
			return 2
		case s == first:
			return 0
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(l.shards), func(a, b *shard) int { return rank(a) - rank(b) })
}

// reload reads the file again, so that a new shard, rule or home needs no restart. It keeps the last layout if it cannot.
func (p *Proxy) reload() *layout {
	last := p.layout.Load()
	cfg, err := config.Load(last.config.Path)
	if err != nil {
		p.log.Warn().Err(err).Msg("cannot read the configuration again")
		return last
	}
	p.layout.CompareAndSwap(last, newLayout(cfg, last))
	return p.layout.Load()
}

// loadBudget keeps the readings of a shard's catalog, which clients' statements can cause, to a tenth of the time.
type loadBudget struct{ paidUntil time.Time }

const loadBurst = 20 * time.Second

func (b *loadBudget) exhausted() bool { return time.Until(b.paidUntil) > loadBurst }

func (b *loadBudget) spend(since time.Time) {
	if b.paidUntil.Before(since) {
		b.paidUntil = since
	}
	b.paidUntil = b.paidUntil.Add(10 * time.Since(since))
}
