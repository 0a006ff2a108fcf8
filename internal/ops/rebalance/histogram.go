package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// weight is what one key has of an interval's bytes or writes.
type weight struct {
	key    string
	point  keyspace.Point
	amount float64
	last   int // see decoder.Rate
}

// histogram is the weights of keys, in the order of their points.
type histogram []weight

func (s histogram) sort() {
	slices.SortFunc(s, func(a, b weight) int { return a.point.Compare(b.point) })
}

func (s histogram) within(i keyspace.Interval) histogram {
	from := func(p keyspace.Point) int {
		return sort.Search(len(s), func(n int) bool { return !s[n].point.Before(p) })
	}
	return s[from(i.Lo):from(i.Hi)]
}

func (s histogram) total() (sum float64) {
	for _, w := range s {
		sum += w.amount
	}
	return sum
}

func (s histogram) latest() (last int) {
	for _, w := range s {
		last = max(last, w.last)
	}
	return last
}

// byPoint adds up the weights of each point, and keeps the key of the heaviest.
func (s histogram) byPoint() (points histogram) {
	var heaviest float64
	for _, w := range s {
		if len(points) == 0 || points[len(points)-1].point != w.point {
			points, heaviest = append(points, weight{point: w.point}), -1
		}
		sum := &points[len(points)-1]
		sum.amount += w.amount
		if w.amount > heaviest {
			sum.key, heaviest = w.key, w.amount
		}
	}
	return points
}

// quantiles returns the points below which those fractions of the total lie, as nearly as there are any. The fractions rise.
func (s histogram) quantiles(fractions ...float64) (points []keyspace.Point) {
	s = s.byPoint()
	total, below := s.total(), 0.0
	for n, w := range s {
		if n > 0 && len(fractions) > 0 && (below+w.amount/2 >= fractions[0]*total || n == len(s)-1) {
			points, fractions = append(points, w.point), fractions[1:]
		}
		below += w.amount
	}
	return points
}

// evenly is the fractions that make n equal parts.
func evenly(n int) (fractions []float64) {
	for i := 1; i < n; i++ {
		fractions = append(fractions, float64(i)/float64(n))
	}
	return fractions
}

// Cut is where to split a bucket. If there is no such place, the note says why.
type Cut struct {
	Points []keyspace.Point
	Note   string
}

// cut chooses points in an interval, for which s has the bytes or the writes.
func (s histogram) cut(space keyspace.Space, i keyspace.Interval, by planner.Measure, fractions ...float64) Cut {
	name := refusal.Arg(i.String())
	if len(s) == 0 {
		return Cut{Note: fmt.Sprintf("bucket %s shows no %s", name, map[planner.Measure]string{planner.BySize: "rows", planner.ByLoad: "writes"}[by])}
	}
	heaviest := slices.MaxFunc(s.byPoint(), func(a, b weight) int { return cmp.Compare(a.amount, b.amount) })
	if share := heaviest.amount / s.total(); share > 0.5 {
		note := "key " + refusal.Arg(heaviest.key)
		if space.By == keyspace.ByHash {
			note = "the slot of " + note
		}
		note += fmt.Sprintf(" has %.0f%% of the %s of bucket %s", 100*share, by, name)
		if points := []keyspace.Point{heaviest.point, space.Next(heaviest.point)}; len(i.Cut(points...)) > 1 {
			return Cut{points, note + ", so it gets a bucket of its own"}
		}
		return Cut{Note: note + ", and cannot be divided"}
	}
	points := s.quantiles(fractions...)
	if below := s.within(keyspace.Interval{Lo: i.Lo, Hi: points[0]}); by == planner.ByLoad && followsRisingKeys(below, s, fractions[0]) {
		return Cut{Note: fmt.Sprintf("the writes of bucket %s always go to the highest keys, so no split would spread them", name)}
	}
	return Cut{Points: points}
}

// Fewer keys than this say nothing of a trend.
const minTrend = 20

// followsRisingKeys reports whether the keys below a point were written only early in the measurement, as with a serial key.
func followsRisingKeys(below, all histogram, fraction float64) bool {
	return len(below) >= minTrend && float64(below.latest()) < (1+fraction)/2*float64(all.latest())
}

// A range of up to this many rows in all is read whole where an index finds it, since a sample of a large table would miss it.
const maxExactRows = 100_000

// keySizes returns the bytes of each key of an interval, from a sample of about sampleBytes of all tables together.
func keySizes(ctx context.Context, c *cluster.Cluster, owner, bucket string) (histogram, error) {
	shard, err := c.Shard(ctx, owner)
	if err != nil {
		return nil, err
	}
	return sample(ctx, c, shard, func(ctx context.Context, db pg.Querier, layout *schema.Layout) (histogram, error) {
		return measureKeys(ctx, c, db, layout, bucket)
	})
}

func measureKeys(ctx context.Context, c *cluster.Cluster, db pg.Querier, layout *schema.Layout, bucket string) (sizes histogram, err error) {
	rows, tables := c.Scope(bucket), max(1, len(layout.Moving))
	byKey := func(t *schema.Table, alias string) (where, by string) {
		return rows.Column(t, alias), tenancy.BucketOf(t, alias)
	}
	for _, t := range layout.Moving {
		budget, few := float64(sampleBytes)/2/float64(tables), false
		if collation, helps := c.Space.Index(); helps && collation == "" && t.Indexed() {
			err = db.QueryRow(ctx, fmt.Sprintf("WITH r AS MATERIALIZED (SELECT FROM %s t WHERE %s) SELECT count(*) < $1 FROM (TABLE r LIMIT $1) some_rows",
				t.From(), rows.Column(t, "t")), maxExactRows/tables).Scan(&few)
		}
		if few {
			budget = math.Inf(1)
		}
		if err == nil {
			_, err = measureTable(ctx, db, t, budget, byKey, func(key []byte, _, bytes int64) {
				point, _ := c.Space.Place(string(key)) // as the server has printed it
				sizes = append(sizes, weight{key: string(key), point: point, amount: float64(bytes)})
			})
		}
		if err != nil {
			return nil, fmt.Errorf("measuring %s: %w", t, err)
		}
	}
	sizes.sort()
	return sizes, nil
}

// Halve finds where to split a bucket by size, or by the writes that the stream shows during look.
func Halve(ctx context.Context, c *cluster.Cluster, bucket string, by planner.Measure, look time.Duration) (Cut, error) {
	if err := checkLook(look); err != nil {
		return Cut{}, err
	}
	owner, err := c.Owner(ctx, bucket)
	if err != nil {
		return Cut{}, err
	}
	shard, err := c.Shard(ctx, owner.Owner)
	if err != nil {
		return Cut{}, err
	}
	var s histogram
	switch by {
	case planner.BySize:
		s, err = keySizes(ctx, c, owner.Owner, bucket)
	case planner.ByLoad:
		s, err = writeRates(ctx, c, shard, cmp.Or(look, DefaultLook))
	default:
		return Cut{}, refusal.New(refusal.Usage, "cannot split by %s", refusal.Arg(string(by))).Then("give size or load")
	}
	interval := c.Space.Interval(bucket)
	return s.within(interval).cut(c.Space, interval, by, 0.5), err
}
