package pgtest

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// Proxy is a running "bucketshift proxy". [proxy] goes in the cluster's Options.Config.
type Proxy struct {
	*Process
	Addr string // 127.0.0.1:PORT
	Port int
	URL  string // to the database app as the superuser; more parameters may be appended with "&"
}

// StartProxy returns once the proxy listens, on a free port.
func (c *Cluster) StartProxy(options ...Option) *Proxy {
	c.t.Helper()
	return StartProxy(c.t, []string{"proxy"}, append([]Option{Env("BUCKETSHIFT_CONFIG=" + c.ConfigPath)}, options...)...)
}

// StartProxy is the same for a whole command line, without a cluster.
func StartProxy(t testing.TB, args []string, options ...Option) *Proxy {
	t.Helper()
	p := &Proxy{Process: Start(t, args, append([]Option{Flags("--listen", "127.0.0.1:0")}, options...)...)}
	Eventually(t, "the proxy to listen", func() bool { return strings.HasSuffix(p.Stdout(), "\n") || p.Exited() })
	_, port, err := net.SplitHostPort(strings.TrimSpace(strings.TrimPrefix(p.Stdout(), "listening on ")))
	must(t, err)
	p.Port, err = strconv.Atoi(port)
	must(t, err)
	p.Addr = "127.0.0.1:" + port
	p.URL = p.URLFor(localpg.Superuser, database)
	return p
}

// URLFor is URL for another user, which may be "name:password", and another database's name.
func (p *Proxy) URLFor(user, database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", user, p.Addr, database)
}

// Get returns the body of a page, such as /metrics.
func (p *Proxy) Get(path string) string {
	p.t.Helper()
	// A gzip writer takes about a megabyte whenever its pool has none, which would count as the proxy's own allocations.
	return fetch(p.t, http.MethodGet, "http://"+p.Addr+path, "", http.Header{"Accept-Encoding": {"identity"}})
}

// Metric returns the value of one series, as /metrics spells it. One that is missing is 0.
func (p *Proxy) Metric(series string) float64 {
	p.t.Helper()
	for line := range strings.Lines(p.Get("/metrics")) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(p.t, err)
			return value
		}
	}
	return 0
}
