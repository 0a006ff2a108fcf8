package proxy

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// slowStartup returns late from its first write, as a goroutine does that has lost its processor.
type slowStartup struct {
	net.Conn
	written bool
}

func (c *slowStartup) Write(message []byte) (int, error) {
	n, err := c.Conn.Write(message)
	if !c.written {
		c.written = true
		time.Sleep(500 * time.Millisecond)
	}
	return n, err
}

func TestASlowLoginToAShardLosesNoAnswer(t *testing.T) {
	cfg, err := config.Parse("bucketshift.toml", fmt.Appendf(nil, "bucket_column = 'a'\nshards.s0 = %q", pgtest.NewDB(t).URL))
	if err != nil {
		t.Fatal(err)
	}
	server := cfg.Shards[0].Conn
	dial := server.DialFunc
	server.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return &slowStartup{Conn: conn}, err
	}
	p := &Proxy{loopback: true, metrics: newMetrics()}
	p.layout.Store(newLayout(cfg, &layout{}))
	s := newSession(t.Context(), p, nil)
	s.login = credentials{user: server.User, password: config.Secret(server.Password)}
	b, err := s.open(p.layout.Load().shards[0])
	if err != nil {
		t.Fatal(err)
	}
	defer b.close()
	if rows, err := b.query(sql("SELECT 7")); err != nil || len(rows) != 1 || text(rows[0][0]) != "7" {
		t.Errorf("the first query has returned %d rows, and: %v", len(rows), err)
	}
}
