package server

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
)

const metricPrefix = "bucketshift_"

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// newMetric makes a counter if the name ends in _total, and otherwise a gauge.
func newMetric(name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc(metricPrefix+name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	return m
}

// make docs writes docs/reference/metrics.md from declared and figures.
var declared []*prometheus.Desc

func declare(name, help string, labels ...string) metric {
	m := newMetric(name, help, labels...)
	declared = append(declared, m.desc)
	return m
}

var (
	catalogUpMetric              = declare("catalog_up", "1 if the catalog answered this scrape.")
	configCurrentMetric          = declare("config_current", "0 while this process has not taken up its changed configuration file, and so takes no new work.")
	maxRetainedWALBytesMetric    = declare("max_retained_wal_bytes", "The setting max_retained_wal.")
	shardUpMetric                = declare("shard_up", "1 if the shard answered when it was last asked.", "shard")
	shardRetainedWALBytesMetric  = declare("shard_retained_wal_bytes", "WAL that the slots of moves and home tables retain on the shard.", "shard")
	unsettledBucketsMetric       = declare("unsettled_buckets", "Buckets that need recover after a failover or a restore.", "kind")
	movesMetric                  = declare("moves", "Moves in the catalog, by phase.", "phase")
	shardBucketsMetric           = declare("shard_buckets", "Buckets that the shard owns.", "shard")
	refusedCleanupsMetric        = declare("refused_cleanups", "Old copies that stay because their cleanup was refused.")
	rebalanceMovesLeftMetric     = declare("rebalance_moves_left", "Moves that the current rebalance has yet to finish.")
	rebalanceStoppedMetric       = declare("rebalance_stopped", "1 if a failure or the canary has stopped the current rebalance.")
	autoStoppedMetric            = declare("auto_stopped", "1 if a failure has stopped [auto].")
	shardOldCopiesMetric         = declare("shard_old_copies", "Buckets of which the shard keeps an old copy.", "shard")
	homeSubscriptionsMetric      = declare("home_subscriptions", "Subscriptions to home tables, by state.", "state")
	homeLagBytesMetric           = declare("home_lag_bytes", "WAL of a home shard that this shard's subscription has yet to confirm.", "shard")
	homeSynchronousStandbyMetric = declare("home_synchronous_standby", "1 if this home shard treats a subscription as a synchronous standby.", "shard")
	recoveriesMetric             = declare("recoveries_total", "Steps that this process has taken to recover buckets that it was not moving.")
	pauseMetric                  = declare("pause_seconds", "A histogram of how long each cutover made writers wait.")
	groupBucketsMetric           = declare("group_buckets", "The group's buckets, by state. A bucket can be in several.", "group", "source", "target", "state")
)

// progress is the progress of a move or of a group.
type progress struct {
	catalog.Group
	failed bool
}

// figures are the metrics of each move and each group.
var figures = []struct {
	name, help string
	value      func(progress) float64
}{
	{"phase", "1, with the label phase for the phase that the move is in.",
		func(progress) float64 { return 1 }},
	{"live", "1 while the move has work left.", func(p progress) float64 { return oneIf(p.Live) }},
	{"driven", "1 while a process is running the move.", func(p progress) float64 { return oneIf(p.Driver != nil) }},
	{"paused", "1 while the move is paused.", func(p progress) float64 { return oneIf(p.Live && p.Paused) }},
	{"failed", "1 if the move has stopped, or its last cutover or cancel was refused.",
		func(p progress) float64 { return oneIf(p.failed) }},
	{"rows", "Rows that the copy expects.", func(p progress) float64 { return float64(p.RowsTotal) }},
	{"copied_rows_total", "Rows copied.", func(p progress) float64 { return float64(p.RowsCopied) }},
	{"copied_bytes_total", "Bytes copied.", func(p progress) float64 { return float64(p.BytesCopied) }},
	{"lag_bytes", "WAL that the target is behind the source; 0 while that is under 0.7 s.",
		func(p progress) float64 { return float64(p.LagBytes) }},
	{"lag_seconds", "Seconds that the target is behind the source; 0 while under 0.7.",
		func(p progress) float64 { return p.LagSeconds }},
	{"changes_produced_total", "Changes read from the source. Where a table's key lacks the bucket column, other buckets' updates and deletes count too.",
		func(p progress) float64 { return float64(p.ChangesProduced) }},
	{"changes_applied_total", "Changes committed on the target.", func(p progress) float64 { return float64(p.ChangesApplied) }},
	{"retained_wal_bytes", "WAL that the move's slot retained on the source when a process last ran it.",
		func(p progress) float64 { return float64(p.RetainedWALBytes) }},
	{"dirty_keys", "Keys that have changed since they were compared.", func(p progress) float64 { return float64(p.DirtyKeys) }},
	{"mismatches", "Keys that differ between the copies.", func(p progress) float64 { return float64(p.Mismatches) }},
	{"unguarded_writes_total", "Batches with a write that skipped the guard.", func(p progress) float64 { return float64(p.UnguardedWrites) }},
}
