package tenancy

import (
	"fmt"
	"strconv"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Up to this many ranges get an index condition each. More share one for their whole span, and a filter then checks each row.
const maxIndexedRuns = 100

// point is where the row under alias lies. It is NULL if the row has no bucket.
func (s Set) point(t *schema.Table, alias string) string {
	if t.Follows != nil {
		return ofParent(t, alias, s.point)
	}
	return s.space.PointOf(schema.Select(alias, []*schema.Column{t.Bucket}))
}

func (s Set) intervals() []keyspace.Interval {
	return seq.Map(s.byKey, func(entry keyspace.Entry[string]) keyspace.Interval { return entry.Interval })
}

// runs is intervals with the neighbours joined.
func (s Set) runs() (runs []keyspace.Interval) {
	for _, i := range s.intervals() {
		if last := len(runs) - 1; last >= 0 && runs[last].Hi == i.Lo {
			runs[last].Hi = i.Hi
		} else {
			runs = append(runs, i)
		}
	}
	return runs
}

// rank is SQL that counts the intervals' bounds at or below a point. The count is odd if an interval holds the point.
func (s Set) rank(point string, intervals []keyspace.Interval) string {
	var ends []string
	for _, i := range intervals {
		ends = append(ends, s.space.Text(i.Lo))
		if i.Hi != keyspace.End {
			ends = append(ends, s.space.Text(i.Hi))
		}
	}
	return fmt.Sprintf("width_bucket(%s, %s::%s[])", point, array(ends), s.space.PointType())
}

// between is Column for intervals.
func (s Set) between(t *schema.Table, alias string) string {
	point, runs := s.point(t, alias), s.runs()
	within := func(_ int, i keyspace.Interval) string {
		condition := fmt.Sprintf("%s >= %s::%s", point, pg.Literal(s.space.Text(i.Lo)), s.space.PointType())
		if i.Hi != keyspace.End {
			condition += fmt.Sprintf(" AND %s < %s::%s", point, pg.Literal(s.space.Text(i.Hi)), s.space.PointType())
		}
		return condition
	}
	switch ranked := s.rank(point, runs) + " % 2 = 1"; {
	case len(runs) == 0:
		return "false"
	case s.space.By == keyspace.ByHash:
		// The planner takes a CASE to be true of half the rows, and so walks the key's index. Expecting few, it would scan and sort for each range.
		return "CASE WHEN " + ranked + " THEN true ELSE false END"
	case len(runs) > maxIndexedRuns:
		return "(" + within(0, keyspace.Interval{Lo: runs[0].Lo, Hi: runs[len(runs)-1].Hi}) + " AND " + ranked + ")"
	}
	return "(" + pg.List(runs, " OR ", within) + ")"
}

// Misjudged is the factor by which to correct the planner's count of the set's rows.
func (s Set) Misjudged() float64 {
	if s.space.By != keyspace.ByHash {
		return 1
	}
	var slots float64
	for _, i := range s.runs() {
		lo, _ := strconv.ParseFloat(s.space.Text(i.Lo), 64) // a slot
		hi, err := strconv.ParseFloat(i.Hi.String(), 64)
		if err != nil {
			hi = keyspace.Slots
		}
		slots += hi - lo
	}
	return 2 * slots / keyspace.Slots
}
