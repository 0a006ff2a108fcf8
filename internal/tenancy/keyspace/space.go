// Package keyspace says how keys fall into buckets: by value, or by the interval that holds a key or its hash.
// It is pure, and the SQL that it writes agrees with its Go.
package keyspace

import "strings"

// Kind is the family of the bucket column's type. It decides which spellings are one key.
type Kind string

// The kinds.
const (
	Integer     Kind = "integer"
	Numeric     Kind = "numeric"
	UUID        Kind = "uuid"
	Text        Kind = "text"
	Char        Kind = "character"
	Caseless    Kind = "citext"
	Date        Kind = "date"
	Timestamp   Kind = "timestamp"
	TimestampTZ Kind = "timestamptz"
)

// Space is all the keys of a cluster.
type Space struct {
	By
	Kind Kind
}

// Values is the space in which each value of a kind is a bucket.
func Values(kind Kind) Space { return Space{Kind: kind} }

// String is how a shard stores it.
func (s Space) String() string { return strings.TrimSpace(string(s.By) + " " + string(s.Kind)) }

// Named parses what String has written.
func Named(stored string) Space {
	if by, kind, found := strings.Cut(stored, " "); found {
		return Space{By(by), Kind(kind)}
	}
	return Values(Kind(stored))
}

// Timed reports whether the keys are dates or times, which only a server can spell.
func (s Space) Timed() bool { return s.Kind == Date || s.Kind == Timestamp || s.Kind == TimestampTZ }

// KeyType is the SQL type that every key converts to.
func (s Space) KeyType() string {
	if s.Kind == Integer {
		return "bigint"
	}
	return string(s.Kind)
}

// PointType is the SQL type of a point. Text is compared under Collation.
func (s Space) PointType() string {
	if s.By == ByHash {
		return "bigint"
	}
	return s.KeyType()
}

// Collation is what follows a point in SQL to give it its order.
func (s Space) Collation() string {
	if s.PointType() == "text" {
		return ` COLLATE "C"`
	}
	return ""
}

// PointOf is Place in SQL, for an expression of the bucket column's type or of KeyType.
func (s Space) PointOf(key string) string {
	switch {
	case s.By == ByHash && s.Kind == Integer:
		return "(hashint8extended(" + key + "::bigint, 0) & 65535)"
	case s.By == ByHash:
		return "('x' || encode(substr(sha256(convert_to(" + key + "::text, 'UTF8')), 3, 2), 'hex'))::bit(16)::bigint"
	case s.Kind == Text:
		return "(" + key + "::text" + s.Collation() + ")"
	}
	return key
}

// Least is the lowest point, as SQL reads it.
func (s Space) Least() string {
	switch {
	case s.By == ByHash:
		return "0"
	case s.Kind == Integer:
		return "-9223372036854775808"
	case s.Kind == UUID:
		return "00000000-0000-0000-0000-000000000000"
	case s.Timed():
		return "-infinity"
	}
	return ""
}
