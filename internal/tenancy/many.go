package tenancy

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Buckets lists the set. The caller must not change the list.
func (s Set) Buckets() []string { return s.buckets }

// Only is another set of the same kind.
func (s Set) Only(buckets ...string) Set { return Of(s.space, buckets...) }

// Find returns the set's bucket for a bucket column's value, as the server prints it.
func (s Set) Find(value string) (bucket string, found bool) {
	if s.space.Intervals() {
		point, known := s.space.Place(value)
		entry, found := s.byKey.At(point)
		return entry.Value, known && found
	}
	if i, found := slices.BinarySearch(s.buckets, Canon(s.space.Kind, value)); found {
		return s.buckets[i], true
	}
	return "", false
}

// Holds reports whether a bucket column's value belongs to one of the set's buckets.
func (s Set) Holds(value string) bool {
	_, found := s.Find(value)
	return found
}

// Has reports whether a bucket, by its name, is in the set.
func (s Set) Has(bucket string) bool {
	_, found := slices.BinarySearch(s.buckets, bucket)
	return found
}

// Space is the key space that the buckets belong to.
func (s Set) Space() keyspace.Space { return s.space }

// Filterable reports whether a publication should filter by Column. It would keep a long list for each leaf, and takes no cast to text.
func (s Set) Filterable() bool {
	return !s.Many() && (s.space.By != keyspace.ByHash || s.space.Kind == keyspace.Integer)
}

// Guarded is for the buckets of a group. Its Filter asks each row's guard whether the move still has it. So a statement
// stays short and prepared however many buckets there are, and cannot touch one that has been cut over.
func (s Set) Guarded(move int64) Set {
	s.move = move
	return s
}

// Shrinks reports whether the set is Guarded, so that a row may be outside Filter although its bucket is in the set.
func (s Set) Shrinks() bool { return s.move != 0 }

// Many reports whether rows may be of different buckets.
func (s Set) Many() bool { return len(s.buckets) > 1 || s.Shrinks() }

// Ever is like Filter, but also accepts the rows of buckets that have been cut over, unless their new owner has written them since.
func (s Set) Ever(t *schema.Table, alias string) string {
	if s.move == 0 {
		return s.Filter(t, alias)
	}
	return "CASE WHEN " + s.guardSays(t, alias, fmt.Sprintf("(g.state <> 'ACTIVE' OR age(%s.xmin) > age(g.xmin))", alias)) + " THEN true ELSE false END"
}

func (s Set) guardSays(t *schema.Table, alias, condition string) string {
	which := `g.bucket = bucketshift.canon(` + BucketOf(t, alias) + `) COLLATE "C"`
	if s.space.Intervals() {
		which = "g.lo <= " + s.point(t, alias) + " ORDER BY g.lo DESC LIMIT 1"
	}
	return fmt.Sprintf("(SELECT g.move_id = %d AND %s FROM bucketshift.guard g WHERE %s)", s.move, condition, which)
}

// Named returns the bucket that Name has given for a row.
func (s Set) Named(name []byte) (bucket string, found bool) {
	if !s.space.Intervals() {
		bucket, found = s.Find(string(name))
		return bucket, found && name != nil
	}
	if n, _ := strconv.Atoi(string(name)); n%2 == 1 {
		return s.byKey[n/2].Value, true
	}
	return "", false
}

// Name is SQL that identifies the bucket of a row under alias, which must be in the set. Named decodes its result.
func (s Set) Name(t *schema.Table, alias string) string {
	switch {
	case t.Role == schema.Shared:
		return "NULL::text"
	case s.space.Intervals() && s.Many():
		return s.rank(s.point(t, alias), s.intervals()) + "::text"
	case s.space.Intervals():
		return "'1'::text"
	case s.Many() && s.space.Kind == keyspace.Caseless:
		return "bucketshift.canon(" + BucketOf(t, alias) + ")"
	case s.Many():
		return BucketOf(t, alias)
	}
	return pg.Literal(s.buckets[0]) + "::text"
}

// Label is Name for any row that has a bucket, also one that the set lacks. A set of intervals must cover every key.
// Unless asText is set, a value keeps its column's type, which is quicker to group by.
func (s Set) Label(t *schema.Table, alias string, asText bool) string {
	switch {
	case s.space.Intervals():
		return s.Name(t, alias)
	case t.Bucket.Base == "citext":
		return "lower(" + BucketOf(t, alias) + ` COLLATE "default")`
	case asText:
		return BucketOf(t, alias)
	}
	return alias + "." + pg.Ident(t.Bucket.Name)
}

// Labelled returns the bucket that Label has given for a row.
func (s Set) Labelled(label []byte) string {
	if !s.space.Intervals() {
		return Canon(s.space.Kind, string(label))
	}
	bucket, _ := s.Named(label)
	return bucket
}

var bitsOf = map[string]int{"smallint": 16, "integer": 32}

// among compares the column with one array constant of its own type, which the server parses quickly and searches by hash.
func (s Set) among(t *schema.Table, alias string) string {
	values := s.buckets
	if bits := bitsOf[t.Bucket.Base]; bits > 0 {
		values = slices.DeleteFunc(slices.Clone(values), func(bucket string) bool {
			_, err := strconv.ParseInt(bucket, 10, bits)
			return err != nil // a bucket too large for the column has no rows there
		})
	}
	return fmt.Sprintf("%s = ANY (%s)", schema.Select(alias, []*schema.Column{t.Bucket}), array(values))
}

func array(values []string) string { return pg.Literal(pg.TextArray(values)) }
