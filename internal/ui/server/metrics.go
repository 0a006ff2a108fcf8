package server

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
)

const (
	// At most this many moves have series of their own, however many buckets there are.
	maxMoveSeries = 100
	// A move keeps its series this long after it ends, so that a scrape sees even a short one.
	seriesLinger  = 10 * time.Minute
	scrapeTimeout = 5 * time.Second
)

var (
	phases = []catalog.Phase{
		catalog.Queued, catalog.Copying, catalog.CatchingUp, catalog.Verifying, catalog.Ready, catalog.Moved, catalog.Done, catalog.Cancelled,
	}
	pauseBounds = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10}
)

// scrape is one reading. It comes from the catalog, so every process shows every move.
type scrape []prometheus.Metric

func (scrape) Describe(chan<- *prometheus.Desc) {}

func (s scrape) Collect(out chan<- prometheus.Metric) {
	for _, metric := range s {
		out <- metric
	}
}

func (s *scrape) add(m metric, value float64, labels ...string) {
	sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(m.desc, err)
	}
	*s = append(*s, sample)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s *server) metrics(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	var out scrape
	err := s.readCatalog(ctx, &out)
	out.add(catalogUpMetric, oneIf(err == nil))
	out.add(configCurrentMetric, oneIf(s.service.Outdated() == nil))
	out.add(maxRetainedWALBytesMetric, float64(s.control.Config.MaxRetainedWAL))
	homes := s.service.Homes.Report()
	out.homes(s.control.Config.ShardNames(), homes)
	if retained := s.control.Recovery.RetainedWAL(); retained != nil {
		for _, name := range s.control.Config.ShardNames() {
			bytes, up := retained[name]
			out.add(shardUpMetric, oneIf(up), name)
			if up {
				out.add(shardRetainedWALBytesMetric, float64(max(bytes, homes.Retained[name])), name)
			}
		}
	}
	unsettled, steps := s.service.Recovery.Totals()
	counts := map[cluster.OwnerFault]float64{}
	for _, u := range unsettled {
		counts[u.Kind]++
	}
	for _, kind := range cluster.OwnerFaults {
		out.add(unsettledBucketsMetric, counts[kind], string(kind))
	}
	out.add(recoveriesMetric, float64(steps))
	registry := prometheus.NewRegistry()
	registry.MustRegister(out)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

func (s *server) readCatalog(ctx context.Context, out *scrape) error {
	totals, err := s.control.Catalog.Totals(ctx, pauseBounds)
	if err != nil {
		return err
	}
	for _, phase := range phases {
		out.add(movesMetric, float64(totals.Moves[phase]), string(phase))
	}
	for _, name := range s.control.Config.ShardNames() {
		out.add(shardBucketsMetric, float64(totals.Buckets[name]), name)
	}
	out.add(refusedCleanupsMetric, float64(totals.RefusedCleanups))
	*out = append(*out, prometheus.MustNewConstHistogram(pauseMetric.desc, totals.Pauses, totals.PauseSeconds, totals.PausesUpTo))

	run, err := rebalance.Brief(ctx, s.control.Cluster, 0)
	if err != nil {
		return err
	}
	if run == nil || !run.Live {
		run = &rebalance.Run{}
	}
	out.add(rebalanceMovesLeftMetric, float64(run.MovesTotal-run.MovesDone-run.MovesSkipped))
	out.add(rebalanceStoppedMetric, oneIf(run.State == rebalance.Stopped))

	auto, err := rebalance.ReadAuto(ctx, s.control.Cluster, 1)
	if err != nil {
		return err
	}
	out.add(autoStoppedMetric, oneIf(auto.On && auto.Stopped != nil))

	old, err := s.control.Catalog.OldCopies(ctx, s.control.Config.KeepSource)
	if err != nil {
		return err
	}
	for _, copies := range old {
		out.add(shardOldCopiesMetric, float64(copies.Buckets), copies.Shard)
	}
	groups, err := s.control.Catalog.RecentGroups(ctx, 1)
	if err != nil {
		return err
	}
	for _, g := range groups[:min(len(groups), maxMoveSeries)] {
		if g.Admitted {
			out.group(g)
		}
	}

	moves, err := s.control.Catalog.Active(ctx, seriesLinger, maxMoveSeries)
	seen := map[[3]string]bool{}
	for _, m := range moves {
		if labels := [3]string{m.Bucket, m.Source, m.Target}; !seen[labels] {
			seen[labels] = true
			out.series("move_", "bucket", m.Bucket, progress{m.AsGroup(), m.Failure != nil})
		}
	}
	return err
}

func (s *scrape) homes(shards []string, report home.Report) {
	lags, synchronous := map[string]int64{}, map[string]bool{}
	for _, sub := range report.Subscriptions {
		lags[sub.Shard] = max(lags[sub.Shard], sub.LagBytes)
		synchronous[sub.Home] = sub.Synchronous
	}
	for condition, n := range report.Counts() {
		s.add(homeSubscriptionsMetric, float64(n), string(condition))
	}
	for _, name := range shards {
		s.add(homeLagBytesMetric, float64(lags[name]), name)
		s.add(homeSynchronousStandbyMetric, oneIf(synchronous[name]), name)
	}
}

// group has a move's series under its own prefix, and counts its buckets.
func (s *scrape) group(g catalog.Group) {
	id := strconv.FormatInt(g.ID, 10)
	s.series("group_", "group", id, progress{g, g.Live && g.Refused+g.Stopped > 0})
	for state, n := range map[string]int{"all": g.Buckets, "live": g.LiveBuckets, "moved": g.Moved, "held": g.Held, "cancelled": g.Cancelled, "refused": g.Refused} {
		s.add(groupBucketsMetric, float64(n), id, g.Source, g.Target, state)
	}
}

// series adds the figures of a move or a group, which the label names.
func (s *scrape) series(prefix, label, name string, p progress) {
	for _, f := range figures {
		labels, values := []string{label, "source", "target"}, []string{name, p.Source, p.Target}
		if f.name == "phase" {
			labels, values = append(labels, "phase"), append(values, string(p.Phase))
		}
		s.add(newMetric(prefix+f.name, f.help, labels...), f.value(p), values...)
	}
}
