package sql

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// canon turns a stored value into its bucket's name.
var canon = map[keyspace.Kind]string{
	keyspace.Integer:  "%s::text",
	keyspace.Numeric:  "trim_scale(%s)::text",
	keyspace.UUID:     "%s::text",
	keyspace.Char:     "rtrim(%s, ' ')",
	keyspace.Caseless: `lower(%s COLLATE "default")`, // as citext does it
}

// keyFunctions is all the functions that depend on the bucket column's type.
func keyFunctions(space keyspace.Space, fit keyspace.Fit) string {
	stored, volatility := space.Stored("b", fit), "IMMUTABLE"
	if space.Timed() {
		volatility = "STABLE"
	}
	// A cast to character would cut the key to one letter, and citext may not be on the path. An interval is not a key.
	if space.Kind == keyspace.Char || space.Kind == keyspace.Caseless || space.Intervals() && canon[space.Kind] == "" {
		stored = "b"
	}
	own := "values.sql"
	if space.Intervals() {
		own = "intervals.sql"
	}
	return strings.NewReplacer(
		"{{volatility}}", volatility,
		"{{canon}}", fmt.Sprintf(cmp.Or(canon[space.Kind], "%s"), stored),
		"{{space}}", pg.Literal(space.String()),
		"{{fit}}", pg.Literal(fit.String()),
		"{{point type}}", space.PointType()+space.Collation(),
		"{{least}}", pg.Literal(space.Least()),
		"{{point of key}}", space.PointOf(space.Stored("key", fit)),
		"{{lo}}", space.Spelled("lo"),
		"{{hi}}", space.Spelled("hi"),
	).Replace(read("keys.sql", own))
}
