package keyspace

import (
	"errors"
	"math"
	"slices"
	"strings"
)

// By is the configuration's bucket_by. Other packages do not compare it; they ask what follows from it.
type By string

// The ways to make buckets.
const (
	ByValue By = ""
	ByRange By = "range"
	ByHash  By = "hash"
	// With these two, a bucket is whole tables.
	BySchema By = "schema"
	ByTables By = "tables"
)

func (b By) String() string {
	if b == ByValue {
		return "value"
	}
	return string(b)
}

// Set reads bucket_by, as a key or a flag has it.
func (b *By) Set(text string) error {
	for _, by := range []By{ByValue, ByRange, ByHash, BySchema, ByTables} {
		if strings.EqualFold(by.String(), strings.TrimSpace(text)) {
			*b = by
			return nil
		}
	}
	return errors.New(`give "value", "range", "hash", "schema" or "tables"`)
}

// Type names the flag's value in help texts.
func (*By) Type() string { return "way" }

// Intervals reports whether a bucket is an interval of points. Such buckets are split and merged, so two names may
// share a key, and a key is not its bucket's name.
func (b By) Intervals() bool { return b == ByRange || b == ByHash }

// WholeTables reports whether a bucket owns its tables. They have no bucket column then, and hold no other bucket's rows.
func (b By) WholeTables() bool { return b == BySchema || b == ByTables }

// MaxTogether is the most buckets that one group should have. Each schema adds all its tables to the group's.
func (b By) MaxTogether() int {
	if b == BySchema {
		return 10
	}
	return math.MaxInt
}

// Exhaustive reports whether every key has a bucket from the first init on, so that none is assigned or adopted.
func (b By) Exhaustive() bool { return b.Intervals() }

// KeyIsName reports whether the key that an application gives is its bucket's name, so that no server has to say which that is.
func (b By) KeyIsName() bool { return !b.Intervals() }

// SingleValue reports whether all rows of a bucket have one value in the bucket column.
func (b By) SingleValue() bool { return b == ByValue }

// Index says whether an index that begins with the bucket column finds a bucket's rows, and under which collation it must be.
func (s Space) Index() (collation string, helps bool) {
	if s.By == ByRange {
		return s.Collation(), true
	}
	return "", s.By == ByValue
}

// WalksKey reports whether a table's key is the best index for the rows of many buckets. No index knows a hash.
func (b By) WalksKey(beginsWithBucket bool) bool {
	return b == ByHash || b.WholeTables() || b == ByRange && beginsWithBucket
}

var kinds = map[string]Kind{
	"smallint": Integer, "integer": Integer, "bigint": Integer, "numeric": Numeric, "uuid": UUID,
	"text": Text, "character varying": Text, "name": Text, "enum": Text, "character": Char, "citext": Caseless,
	"date": Date, "timestamp without time zone": Timestamp, "timestamp with time zone": TimestampTZ,
}

// KindOf returns the kind of a bucket column's base type, or "" if this way cannot use the type.
// Intervals need an order, or a hash, on which Go and every server agree.
func (b By) KindOf(base string) Kind {
	kind := kinds[base]
	usable := kind == Integer || kind == UUID || base == "text" || base == "character varying"
	switch {
	case Values(kind).Timed():
		usable = b == ByRange
	case b == ByValue:
		usable = true
	}
	if !usable {
		return ""
	}
	return kind
}

// Unusable says what is wrong with a bucket column, and what to use instead. kind is what KindOf says of its type.
func (b By) Unusable(kind Kind) (problem, remedy string) {
	switch {
	case kind == "" && b == ByRange:
		return "has no order that ranges can use", "use a column of an integer, uuid, date, timestamp or text type, or another bucket_by"
	case kind == "" && b == ByHash:
		return "has no hash that is the same on every server", "use a column of an integer, uuid or text type, or another bucket_by"
	}
	return "cannot be a bucket column",
		"use a column that is not generated, of an integer, numeric, uuid, enum, citext or text type with a deterministic collation"
}

// Overlap reports whether two buckets share a key.
func (s Space) Overlap(a, b string) bool {
	return a == b || s.Intervals() && s.Interval(a).Overlaps(s.Interval(b))
}

// Covers reports whether some buckets together have all the keys of another.
func (s Space) Covers(parts []string, whole string) bool {
	return slices.Contains(parts, whole) || s.Intervals() && len(s.MapOf(parts).Gaps(s.Interval(whole))) == 0
}

// Related lists the names under which a shard may have keys of the buckets. nil stands for all names.
func (s Space) Related(buckets []string) []string {
	if s.Intervals() {
		return nil
	}
	return buckets
}

// Disjoint returns a function that accepts a bucket unless it shares a key with one that it has accepted before.
func (s Space) Disjoint() func(bucket string) bool {
	names := map[string]bool{}
	var byKey Map[bool]
	return func(bucket string) bool {
		if names[bucket] || s.Intervals() && len(byKey.Over(s.Interval(bucket))) > 0 {
			return false
		}
		if names[bucket] = true; s.Intervals() {
			byKey.Put(s.Interval(bucket), true)
		}
		return true
	}
}
