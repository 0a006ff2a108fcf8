// Package network puts a link that can be slowed or broken between bucketshift and a server. The tests' writers do not use it.
package network

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Link is the network between bucketshift and one server.
type Link struct {
	t     testing.TB
	proxy *toxiproxy.Proxy
}

// Direction is one of the two ways along a link.
type Direction string

// The directions.
const (
	Requests Direction = "upstream"
	Replies  Direction = "downstream"
)

// To makes later commands reach a shard, or "catalog", through a link.
func To(t testing.TB, c *pgtest.Cluster, name string) *Link {
	t.Helper()
	db := c.DB(name)
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l := &Link{t: t, proxy: toxiproxy.NewProxy(server, name, "127.0.0.1:0", db.Server.Addr())}
	pgtest.NoError(t, l.proxy.Start())
	t.Cleanup(l.proxy.Stop)
	c.SetURL(name, strings.Replace(db.URL, db.Server.Addr(), l.proxy.Listen, 1))
	return l
}

func (l *Link) add(kind string, way Direction, attributes string) {
	l.t.Helper()
	_, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": {%s}}`, kind, way, attributes)))
	pgtest.NoError(l.t, err)
}

// Swallow drops what is sent one way, and leaves the connections open.
func (l *Link) Swallow(way Direction) { l.add("timeout", way, `"timeout": 0`) }

// Delay holds back what is sent one way.
func (l *Link) Delay(way Direction, by time.Duration) {
	l.add("latency", way, fmt.Sprintf(`"latency": %d`, by.Milliseconds()))
}

// Repair removes every fault. Connections that have lost data are closed.
func (l *Link) Repair() { l.proxy.Toxics.ResetToxics(context.Background()) }

// Cut closes every connection, and lets new ones through.
func (l *Link) Cut() {
	l.Swallow(Replies)
	l.Repair()
}
