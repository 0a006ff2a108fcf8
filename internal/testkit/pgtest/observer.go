package pgtest

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Observer looks for two shards that accept writes for a key at one instant. It trusts neither routes nor epochs:
// it enters the guard on every shard, stays inside, and counts the transactions that are then still open.
type Observer struct {
	Owned, OwnedTwice atomic.Int64 // the looks that found at least one owner, and at least two
	Stop              func()

	urls  []string
	conns []*pgx.Conn
}

// StartObserver looks at the keys in turn, with this pause between looks, until Stop or the end of the test.
func (c *Cluster) StartObserver(pause time.Duration, keys ...string) *Observer {
	o := &Observer{conns: make([]*pgx.Conn, len(c.options.Shards))}
	for _, name := range c.options.Shards {
		o.urls = append(o.urls, c.URL(name)+"&lock_timeout=20")
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			o.look(keys[n%len(keys)])
			time.Sleep(pause)
		}
		for _, conn := range o.conns {
			if conn != nil {
				conn.Close(context.Background())
			}
		}
	})
	o.Stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(o.Stop)
	return o
}

func (o *Observer) look(key string) {
	ctx, cancel := patient()
	defer cancel()
	for i, conn := range o.conns {
		if conn == nil || conn.IsClosed() {
			o.conns[i], _ = pgx.Connect(ctx, o.urls[i]) // a server that is down accepts nothing
		}
	}
	var asked []*pgx.Conn
	for _, conn := range o.conns {
		if conn != nil {
			_, _ = conn.Exec(ctx, "BEGIN; SELECT bucketshift.enter("+pg.Literal(key)+")") // the answer is read below
			asked = append(asked, conn)
		}
	}
	owners := 0
	for _, conn := range asked {
		entered := conn.PgConn().TxStatus() == 'T'
		if _, err := conn.Exec(ctx, "ROLLBACK"); err == nil && entered {
			owners++
		}
	}
	if owners > 0 {
		o.Owned.Add(1)
	}
	if owners > 1 {
		o.OwnedTwice.Add(1)
	}
}
