package keyspace

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Interval is the points from Lo up to, and without, Hi.
type Interval struct{ Lo, Hi Point }

// All is the whole of a space.
var All = Interval{Hi: End}

var (
	// Only text can need quotes. sql/intervals.sql reads names too.
	needsQuotes = regexp.MustCompile(`^[".\s]|[.\s]$|\.\.`)
	name        = regexp.MustCompile(`(?s)^("(?:[^"]|"")*"|(?:[^"].*?)??)\.\.("(?:[^"]|"")*"|[^"].*|)$`)
)

// String is the point as a bucket's name has it.
func (p Point) String() string {
	if needsQuotes.MatchString(p.text) {
		return `"` + strings.ReplaceAll(p.text, `"`, `""`) + `"`
	}
	return p.text
}

// String is the name of the bucket.
func (i Interval) String() string { return i.Lo.String() + ".." + i.Hi.String() }

// Ends splits a bucket's name into its two bounds. An open bound is "".
func Ends(bucket string) (ends [2]string, err error) {
	parts := name.FindStringSubmatch(bucket)
	if parts == nil {
		return ends, errors.New("it is not an interval such as ..1000, 1000.. or 1000..2000")
	}
	for i, end := range parts[1:] {
		ends[i] = end
		if strings.HasPrefix(end, `"`) {
			ends[i] = strings.ReplaceAll(end[1:len(end)-1], `""`, `"`)
		}
	}
	return ends, nil
}

// Between is the interval with these ends.
func (s Space) Between(ends [2]string) (i Interval, err error) {
	i = All
	if ends[0] != "" {
		i.Lo, err = s.Bound(ends[0])
	}
	if ends[1] != "" && err == nil {
		i.Hi, err = s.Bound(ends[1])
	}
	if err == nil && i.Empty() {
		err = errors.New("its lower end is not below its upper end")
	}
	return i, err
}

// Interval reads a name that String has written. Any other may come back empty.
func (s Space) Interval(bucket string) Interval {
	ends, err := Ends(bucket)
	if i, also := s.Between(ends); err == nil && also == nil {
		return i
	}
	return Interval{}
}

// Empty reports whether the interval holds no point.
func (i Interval) Empty() bool { return !i.Lo.Before(i.Hi) }

// Holds reports whether a point lies in it.
func (i Interval) Holds(p Point) bool { return !p.Before(i.Lo) && p.Before(i.Hi) }

// Contains reports whether all of another lies in it.
func (i Interval) Contains(other Interval) bool {
	return !other.Lo.Before(i.Lo) && !i.Hi.Before(other.Hi)
}

// Overlaps reports whether the two share a point.
func (i Interval) Overlaps(other Interval) bool { return !i.Within(other).Empty() }

// Within is the part of it that lies in another.
func (i Interval) Within(other Interval) Interval {
	if i.Lo.Before(other.Lo) {
		i.Lo = other.Lo
	}
	if other.Hi.Before(i.Hi) {
		i.Hi = other.Hi
	}
	return i
}

// Cut divides it at those of the points that lie between its ends.
func (i Interval) Cut(points ...Point) (pieces []Interval) {
	for _, p := range slices.SortedFunc(slices.Values(points), Point.Compare) {
		if i.Lo.Before(p) && p.Before(i.Hi) {
			pieces, i.Lo = append(pieces, Interval{i.Lo, p}), p
		}
	}
	return append(pieces, i)
}

// Names lists the intervals' bucket names.
func Names(intervals []Interval) []string {
	names := make([]string, len(intervals))
	for n, i := range intervals {
		names[n] = i.String()
	}
	return names
}
