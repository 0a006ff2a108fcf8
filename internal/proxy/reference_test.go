package proxy

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bucketshift/bucketshift/internal/testkit/refdoc"
)

func TestReference(t *testing.T) {
	described := make(chan *prometheus.Desc)
	go func() {
		defer close(described)
		newMetrics().registry.Describe(described)
	}()
	var all []*prometheus.Desc
	for desc := range described {
		all = append(all, desc)
	}
	refdoc.Check(t, "metrics.md", "metrics of the proxy", refdoc.Metrics(t, "bucketshift_proxy_", all))
}
