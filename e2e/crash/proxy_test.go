package crash

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// link is the network between bucketshift and one server. Writers do not use it.
type link struct {
	t     testing.TB
	proxy *toxiproxy.Proxy
}

type direction string

const (
	requests direction = "upstream"
	replies  direction = "downstream"
)

// link makes later commands reach a server through a proxy.
func (r *rig) link(name string) *link {
	r.t.Helper()
	db := r.DB(name)
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l := &link{t: r.t, proxy: toxiproxy.NewProxy(server, name, "127.0.0.1:0", db.Server.Addr())}
	must(r.t, l.proxy.Start())
	r.t.Cleanup(l.proxy.Stop)
	r.SetURL(name, strings.Replace(db.URL, db.Server.Addr(), l.proxy.Listen, 1))
	return l
}

func (l *link) add(kind string, way direction, attributes string) {
	l.t.Helper()
	_, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": {%s}}`, kind, way, attributes)))
	must(l.t, err)
}

// swallow drops what is sent one way, and leaves the connections open.
func (l *link) swallow(way direction) { l.add("timeout", way, `"timeout": 0`) }

func (l *link) delay(way direction, by time.Duration) {
	l.add("latency", way, fmt.Sprintf(`"latency": %d`, by.Milliseconds()))
}

// mend removes every fault. Connections that have lost data are closed.
func (l *link) mend() { l.proxy.Toxics.ResetToxics(context.Background()) }

// cut closes every connection, and lets new ones through.
func (l *link) cut() {
	l.swallow(replies)
	l.mend()
}
