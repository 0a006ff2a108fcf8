package proxy

import (
	"bytes"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// metrics name no key, user or statement, since anyone who can reach the proxy can read them.
type metrics struct {
	registry                 *prometheus.Registry
	sessions                 prometheus.Gauge
	connections              *prometheus.GaugeVec
	writes, reads, requests  prometheus.Counter
	retries, errors, endings *prometheus.CounterVec
	waits                    prometheus.Histogram
}

func newMetrics() *metrics {
	const prefix = "bucketshift_proxy_"
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(m.registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	m.sessions = with.NewGauge(prometheus.GaugeOpts{Name: prefix + "sessions", Help: "Clients that are logged in."})
	m.connections = with.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "server_connections", Help: "Open connections to each shard."}, []string{"shard"})
	guards := counters("guards_total", "Calls of the guard that succeeded, for a read or a write.", "mode")
	m.writes, m.reads = guards.WithLabelValues("write"), guards.WithLabelValues("read")
	m.requests = counters("round_trips_total", "Requests to shards, the proxy's own included.").WithLabelValues()
	m.retries = counters("retries_total", "Statements sent again after the guard's refusal, CONFLICT or UNREACHABLE.", "reason")
	m.errors = counters("refusals_total", "Statements that the proxy has refused.", "sqlstate")
	m.endings = counters("disconnects_total", "Logins and sessions that ended with an error.", "sqlstate")
	m.waits = with.NewHistogram(prometheus.HistogramOpts{
		Name: prefix + "wait_seconds", Help: "A histogram of the time from a statement's first refusal until a shard accepted it.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	})
	return m
}

// web serves HTTP on the proxy's own port. No startup message can begin as a GET or a HEAD does.
type web struct {
	*http.Server
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
}

func isHTTP(start []byte) bool { return string(start) == "GET " || string(start) == "HEAD" }

func (p *Proxy) startWeb() *web {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	w := &web{address: p.listener.Addr(), conns: make(chan net.Conn), closed: make(chan struct{}), Server: &http.Server{
		Handler: mux, ErrorLog: log.New(io.Discard, "", 0), ReadTimeout: 5 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10,
	}}
	w.SetKeepAlivesEnabled(false)
	go func() { _ = w.Serve(webListener{w}) }() // it returns only once it is closed
	return w
}

// handOver serves a connection whose first bytes have been read, and returns when that is done.
func (w *web) handOver(conn net.Conn, read []byte) {
	c := &webConn{Conn: conn, from: io.MultiReader(bytes.NewReader(read), conn), done: make(chan struct{}, 1)}
	select {
	case w.conns <- c:
		<-c.done
	case <-w.closed:
	}
}

type webListener struct{ *web }

func (l webListener) Addr() net.Addr { return l.address }

func (l webListener) Close() error {
	close(l.closed)
	return nil
}

func (l webListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

type webConn struct {
	net.Conn
	from io.Reader
	done chan struct{}
}

func (c *webConn) Read(to []byte) (int, error) { return c.from.Read(to) }

func (c *webConn) Close() error {
	select {
	case c.done <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}
