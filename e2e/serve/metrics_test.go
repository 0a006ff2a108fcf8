package serve

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

type scrape struct {
	t        *testing.T
	text     string
	families map[string]*dto.MetricFamily
}

func (s *service) scrape() scrape {
	s.t.Helper()
	text := s.get("/metrics").expect(http.StatusOK).body
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	must(s.t, err)
	return scrape{s.t, text, families}
}

// value is that of the first series whose labels have all these values, or -1.
func (s scrape) value(name string, labels ...string) float64 {
	for _, m := range s.families["bucketshift_"+name].GetMetric() {
		lacks := func(value string) bool {
			return !slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetValue() == value })
		}
		if !slices.ContainsFunc(labels, lacks) {
			return m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return -1
}

func (s scrape) want(name string, want float64, labels ...string) {
	s.t.Helper()
	if got := s.value(name, labels...); got != want {
		s.t.Errorf("%s%q is %v, want %v", name, labels, got, want)
	}
}

func (s *service) awaitMetric(name string, condition func(float64) bool, labels ...string) (last scrape) {
	s.t.Helper()
	pgtest.Eventually(s.t, fmt.Sprint(name, labels), func() bool {
		last = s.scrape()
		return condition(last.value(name, labels...))
	})
	return last
}

func positive(value float64) bool { return value > 0 }
func zero(value float64) bool     { return value == 0 }

func TestMetricsFollowAMoveThatAnotherProcessDrives(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	c.StartMove("42", "s1", pgtest.Flags("--hold"))
	c.AwaitPhase("42", "ready")
	s := serve(t, c)
	ready := s.awaitMetric("shard_retained_wal_bytes", positive, "s0")
	ready.want("move_phase", 1, "42", "s0", "s1", "ready")
	ready.want("move_copied_rows_total", pgtest.SeedRows, "42")
	ready.want("move_driven", 1, "42")
	ready.want("moves", 1, "ready")
	ready.want("shard_buckets", 2, "s0")
	ready.want("pause_seconds", 0)
	checkNames(t, ready)

	// The server is busy with another bucket for some seconds of the driver's reports.
	others := c.StartWriters("7")
	beats := map[pgtest.Text]bool{}
	pgtest.Eventually(t, "eight reports in a row without lag", func() bool {
		others.AwaitCommit()
		if now := s.scrape(); now.value("move_lag_bytes", "42") == 0 && now.value("move_lag_seconds", "42") == 0 {
			beats[s.moves()[0].Driver] = true
		} else {
			clear(beats) // a starved machine does lag
		}
		return len(beats) >= 8
	})
	others.Stop()
	applied := s.scrape().value("move_changes_applied_total", "42")

	// A lock on the target makes real lag.
	blocker := c.DB("s1").Session(`BEGIN; LOCK items IN SHARE MODE`)
	c.DB("s0").Exec(`BEGIN; SELECT bucketshift.enter('42'); INSERT INTO items VALUES (1, 42, 0, 1); COMMIT`)
	if lagging := s.awaitMetric("move_lag_seconds", positive, "42"); lagging.value("move_lag_bytes", "42") <= 0 {
		t.Error("there is lag in seconds and none in bytes")
	}
	blocker.Close()
	s.awaitMetric("move_changes_applied_total", func(n float64) bool { return n > applied }, "42")
	s.awaitMetric("move_lag_bytes", zero, "42")

	c.DB("s0").Exec(`INSERT INTO items VALUES (2, 42, 0, 1)`)
	s.awaitMetric("move_unguarded_writes_total", positive, "42")
	s.ask("cutover", `{"bucket": "42"}`)
	s.awaitMetric("move_failed", positive, "42")
	s.ask("cutover", `{"bucket": "42", "allow_unguarded": true}`)
	pause := s.awaitPhase("42", "moved").PauseMS / 1000
	moved := s.scrape()
	moved.want("move_live", 0, "42")
	moved.want("pause_seconds", 1)
	histogram := moved.families["bucketshift_pause_seconds"].GetMetric()[0].GetHistogram()
	for _, bucket := range histogram.GetBucket() {
		if counted := bucket.GetCumulativeCount() == 1; counted != (pause <= bucket.GetUpperBound()) || histogram.GetSampleSum() != pause {
			t.Fatalf("a pause of %v s gives %v", pause, histogram)
		}
	}
}

// checkNames holds the alert rules and the manual against a scrape that has every metric.
func checkNames(t *testing.T, all scrape) {
	t.Helper()
	rules, err := os.ReadFile("../../packaging/alerts.yml")
	must(t, err)
	named := regexp.MustCompile(`bucketshift_\w+(\{le="[^"]*"\})?`).FindAllString(string(rules), -1)
	if len(named) == 0 {
		t.Error("alerts.yml names no metric")
	}
	for _, name := range named {
		name = strings.Replace(name, "_group_", "_move_", 1) // a group has the series of a move
		if !strings.Contains(all.text, "\n"+name+" ") && !strings.Contains(all.text, "\n"+name+"{") {
			t.Errorf("alerts.yml names %s, which does not exist", name)
		}
	}
	manual, err := os.ReadFile("../../docs/reference/metrics.md")
	must(t, err)
	for name := range all.families {
		short, ours := strings.CutPrefix(name, "bucketshift_")
		if !ours || !regexp.MustCompile("`"+strings.TrimPrefix(short, "move_")+"[`{]").Match(manual) {
			t.Errorf("docs/reference/metrics.md lacks %s", name)
		}
	}
}

func TestHostileNamesAmongTenThousandBuckets(t *testing.T) {
	t.Parallel()
	c := manyBuckets(t)
	s := serve(t, c)
	for _, bucket := range hostile {
		s.ask("move", `{"to": "s1", "bucket": `+quote(bucket)+`}`)
	}
	for _, bucket := range hostile {
		s.awaitPhase(bucket, "moved")
		s.scrape().want("move_copied_rows_total", 1, bucket)
		if got := decode[pgtest.Status](s.get("/api/status?bucket=" + url.QueryEscape(bucket))).Route(bucket); got.Shard != "s1" {
			t.Errorf("the route of %q is %+v", bucket, got)
		}
	}
	if s.scrape().families["bucketshift_fake"] != nil || strings.ContainsAny(s.Stderr(), "\u202e") || strings.Contains(s.Stderr(), "\nbucketshift_fake") {
		t.Errorf("a name has escaped into the metrics or the log:\n%s", s.Stderr())
	}
	if routes := decode[pgtest.Status](s.get("/api/status")).Routes; len(routes) != 10_000 {
		t.Errorf("there are %d routes", len(routes))
	}

	// Each of them has just moved, as after a large rebalance.
	c.DB("catalog").Exec(`
		INSERT INTO bucketshift.move (id, group_id, bucket, source, target, goal, phase, live, cutover_at, pause_ms)
		SELECT n, n, bucket, 's1', 's0', 'cutover', 'done', false, now(), 5 FROM (SELECT bucket, 100 + row_number() OVER () AS n FROM bucketshift.route) r;
		INSERT INTO bucketshift.move_group (id, source, target, live, tally) SELECT id, source, target, false, '{"buckets": 1}' FROM bucketshift.move WHERE id > 100`)
	after := s.scrape()
	after.want("pause_seconds", float64(10_000+len(hostile)))
	if series, moves := len(after.families["bucketshift_move_phase"].GetMetric()), len(s.moves()); series != 100 || moves != 20 {
		t.Errorf("%d moves have series, and %d are listed", series, moves)
	}
}
