package keyspace

import (
	"slices"
	"sort"
)

// Entry is an interval with a value.
type Entry[V any] struct {
	Interval
	Value V
}

// Map has values for intervals that do not overlap, in their order. The zero Map is empty.
type Map[V any] []Entry[V]

// span returns the places of the entries that overlap an interval.
func (m Map[V]) span(i Interval) (from, to int) {
	from = sort.Search(len(m), func(n int) bool { return i.Lo.Before(m[n].Hi) })
	return from, from + sort.Search(len(m)-from, func(n int) bool { return !m[from+n].Lo.Before(i.Hi) })
}

// At returns the entry that holds a point.
func (m Map[V]) At(p Point) (_ Entry[V], found bool) {
	if n, _ := m.span(Interval{p, p}); n < len(m) && m[n].Holds(p) {
		return m[n], true
	}
	return Entry[V]{}, false
}

// Over returns the entries that overlap an interval, whole. They change with the map.
func (m Map[V]) Over(i Interval) Map[V] {
	from, to := m.span(i)
	return m[from:to:to]
}

// Put gives an interval a value. Those that it overlaps keep what lies outside it.
func (m *Map[V]) Put(i Interval, value V) {
	from, to := m.span(i)
	entries := []Entry[V]{{i, value}}
	if from < to {
		first, last := (*m)[from], (*m)[to-1]
		first.Hi, last.Lo = i.Lo, i.Hi
		entries = slices.DeleteFunc([]Entry[V]{first, entries[0], last}, Entry[V].Empty)
	}
	*m = slices.Replace(*m, from, to, entries...)
}

// Gaps lists the parts of an interval that have no value.
func (m Map[V]) Gaps(i Interval) (gaps []Interval) {
	for _, entry := range m.Over(i) {
		gaps, i.Lo = append(gaps, Interval{i.Lo, entry.Lo}), entry.Hi
	}
	return slices.DeleteFunc(append(gaps, i), Interval.Empty)
}

// Values lists the entries' values.
func (m Map[V]) Values() []V {
	values := make([]V, len(m))
	for n, entry := range m {
		values[n] = entry.Value
	}
	return values
}

// MapOf makes a map of items that name their intervals. Where two overlap, the later one counts.
// It is nil where buckets are not intervals.
func MapOf[V any](s Space, items []V, bucket func(V) string) (m Map[V]) {
	if !s.Intervals() {
		return nil
	}
	for _, item := range items {
		if i := s.Interval(bucket(item)); !i.Empty() {
			m.Put(i, item)
		}
	}
	return m
}

// MapOf makes a map of bucket names.
func (s Space) MapOf(buckets []string) Map[string] {
	return MapOf(s, buckets, func(bucket string) string { return bucket })
}

// Overlapping lists those of the buckets that share a key with any of the intervals.
func (s Space) Overlapping(buckets, intervals []string) []string {
	wanted := s.MapOf(intervals)
	return slices.DeleteFunc(slices.Clone(buckets), func(bucket string) bool { return len(wanted.Over(s.Interval(bucket))) == 0 })
}

// Meant lists the buckets that a user's names stand for. An interval stands for each of the known buckets that
// shares a key with it. Any other name stands for itself, whether or not it is known.
func (s Space) Meant(names, known []string) []string {
	if !s.Intervals() {
		return names
	}
	return s.Overlapping(known, names)
}
