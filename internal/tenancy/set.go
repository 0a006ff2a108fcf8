// Package tenancy says what a bucket is: which bucket a row is in, and "in these buckets", once for SQL and once for Go.
package tenancy

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Set is one bucket or more.
type Set struct {
	space   keyspace.Space
	buckets []string             // sorted
	byKey   keyspace.Map[string] // the same, where they are intervals
	move    int64                // see Guarded
}

// Of makes a set of buckets, which must be in their canonical spelling. Intervals must not overlap.
func Of(space keyspace.Space, buckets ...string) Set {
	s := Set{space: space, buckets: seq.Distinct(buckets)}
	s.byKey = space.MapOf(s.buckets)
	return s
}

// Canon is bucketshift.canon() for a value as the server prints it. One that only the server can lower stays as it is.
func Canon(kind keyspace.Kind, value string) string {
	switch {
	case kind == keyspace.Char:
		return strings.TrimRight(value, " ")
	case kind == keyspace.Caseless && !unsure(kind, value):
		return strings.ToLower(value)
	case kind == keyspace.Numeric && strings.Contains(value, "."):
		return strings.TrimSuffix(strings.TrimRight(value, "0"), ".")
	}
	return value
}

// unsure reports whether only the server can lower a value. Beyond ASCII, and for the letter I in Turkish, lower case depends on the locale.
func unsure(kind keyspace.Kind, value string) bool {
	return kind == keyspace.Caseless && strings.ContainsFunc(value, func(r rune) bool { return r == 'I' || r > unicode.MaxASCII })
}

// Decides reports whether Holds can be trusted with a value.
func (s Set) Decides(value string) bool {
	return !unsure(s.space.Kind, value) || s.Holds(value)
}

// Column is the condition on a table's own bucket column, under alias unless that is empty.
func (s Set) Column(t *schema.Table, alias string) string {
	if t.WholeIn != "" {
		return strconv.FormatBool(s.Has(t.WholeIn))
	}
	if s.space.Intervals() {
		return s.between(t, alias)
	}
	if len(s.buckets) != 1 {
		return s.among(t, alias)
	}
	value := pg.Literal(s.buckets[0])
	if s.space.Kind == keyspace.Integer {
		value += "::bigint" // a bucket too large for a smallint column has no rows there, which is no error
	}
	return fmt.Sprintf("%s IN (%s)", schema.Select(alias, []*schema.Column{t.Bucket}), value)
}

// Where is true of the rows of t, under alias, that are in the set.
func (s Set) Where(t *schema.Table, alias string) string {
	if t.Follows == nil {
		return s.Column(t, alias)
	}
	if len(t.Follows) == 1 {
		return s.parented(t.Follows[0], alias)
	}
	// An OR would read the whole table. This way each link can use its index.
	row := alias + "r"
	return fmt.Sprintf("(%s) IN (%s)", t.RowID(alias), pg.List(t.Follows, " UNION ALL ", func(_ int, link *schema.ForeignKey) string {
		return fmt.Sprintf("SELECT %s FROM %s %s WHERE %s", t.RowID(row), t.From(), row, s.parented(link, row))
	}))
}

func (s Set) parented(link *schema.ForeignKey, alias string) string {
	parent := alias + "p"
	return fmt.Sprintf("EXISTS (SELECT FROM %s %s WHERE %s AND %s)", link.Parent.From(), parent, link.On(alias, parent), s.Where(link.Parent, parent))
}

// Filter is Where for rows that were found by key. The planner cannot look inside it, and so cannot choose
// to scan the whole bucket instead. It is never NULL. Every bucket has a part in the rows of a shared table.
func (s Set) Filter(t *schema.Table, alias string) string {
	if t.Role == schema.Shared {
		return "true"
	}
	var condition string
	switch {
	case s.move != 0:
		condition = s.guardSays(t, alias, "g.state IN ('MIGRATING', 'IMPORTING')")
	case t.Follows == nil:
		condition = s.Column(t, alias)
	default:
		condition = ofParent(t, alias, s.Filter)
	}
	return "CASE WHEN " + condition + " THEN true ELSE false END"
}

// InRange is true of the set's rows in r, under alias.
func (s Set) InRange(r schema.Range, alias string) string {
	return s.Where(r.Table, alias) + r.Bounds(alias)
}

// BucketOf is the value that decides the bucket of the row under alias, as text. It is NULL for a follower that has no parent.
func BucketOf(t *schema.Table, alias string) string {
	if t.WholeIn != "" {
		return pg.Literal(t.WholeIn) + "::text"
	}
	if t.Follows == nil {
		return alias + "." + pg.Ident(t.Bucket.Name) + "::text"
	}
	return ofParent(t, alias, BucketOf)
}

// KeyOf is BucketOf for a session of the application's, whose settings must not change what the text means.
func KeyOf(t *schema.Table, alias string) string {
	if t.Follows != nil {
		return ofParent(t, alias, KeyOf)
	}
	return t.Bucket.Spelled(alias + "." + pg.Ident(t.Bucket.Name))
}

func ofParent(t *schema.Table, alias string, expression func(*schema.Table, string) string) string {
	parent := alias + "_parent" // enforce names its functions by a hash of this text
	read := func(link *schema.ForeignKey) string {
		return fmt.Sprintf("(SELECT %s FROM %s %s WHERE %s LIMIT 1)", expression(link.Parent, parent), link.Parent.From(), parent, link.On(alias, parent))
	}
	if len(t.Follows) == 1 {
		return read(t.Follows[0])
	}
	return "(CASE " + pg.List(t.Follows, " ", func(_ int, link *schema.ForeignKey) string {
		return "WHEN " + link.Refers(alias) + " THEN " + read(link)
	}) + " END)"
}

// Any is a query that says whether a table holds a row of the set.
func (s Set) Any(r schema.Range) string {
	// Not a plain EXISTS, which would hope for an early hit in a scan of the whole table instead of using an index.
	return fmt.Sprintf("WITH r AS MATERIALIZED (SELECT FROM %s t WHERE %s) SELECT EXISTS (TABLE r)", r.Table.From(), s.InRange(r, "t"))
}
