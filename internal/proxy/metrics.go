package proxy

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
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
