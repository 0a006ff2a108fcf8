package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// AllTables is the only bucket of bucket_by = "tables" without [buckets].
const AllTables = "all"

// Pattern matches names. Outside double quotes, * stands for any text.
type Pattern struct {
	Written       string
	Schema, Table *regexp.Regexp // Table is nil in a pattern for schemas
}

// Matches reports whether the pattern names a table.
func (p Pattern) Matches(schema, table string) bool {
	return p.Schema.MatchString(schema) && p.Table.MatchString(table)
}

// NeverTenants matches the schemas that no pattern can make a bucket. PostgreSQL reads it as Go does.
var NeverTenants = regexp.MustCompile(`^(public|bucketshift|information_schema|pg_.*)$`)

// MayBeTenant reports whether a schema's name lets it be a bucket. Without patterns, it must not hold an extension either.
func (t Tables) MayBeTenant(schema string) bool {
	return t.By == keyspace.BySchema && !NeverTenants.MatchString(schema) &&
		(t.Schemas == nil || slices.ContainsFunc(t.Schemas, func(p Pattern) bool { return p.Schema.MatchString(schema) }))
}

// BucketsOf lists the buckets that claim a table by its name, where buckets are whole tables. A partition goes by the name of its root.
func (t Tables) BucketsOf(schema, table string) (buckets []string) {
	switch {
	case t.MayBeTenant(schema):
		return []string{schema}
	case t.OneBucket():
		return []string{AllTables}
	}
	for _, bucket := range t.Listed() {
		if slices.ContainsFunc(t.Buckets[bucket], func(p Pattern) bool { return p.Matches(schema, table) }) {
			buckets = append(buckets, bucket)
		}
	}
	return buckets
}

// CheckBucket refuses a name that no table could ever belong to.
func (t Tables) CheckBucket(name string) error {
	const maxSchemaBytes = 63
	unknown := refusal.New(refusal.Usage, "with bucket_by = %q this file has no bucket %s", t.By, refusal.Arg(name))
	switch {
	case t.By == keyspace.ByTables && !slices.Contains(t.Listed(), name):
		return unknown.Then("list its tables under [buckets] first")
	case t.By == keyspace.BySchema && (!t.MayBeTenant(name) || name == "" || len(name) > maxSchemaBytes):
		return unknown.Then("name a tenant's schema; if schemas is set, one of its patterns must match")
	}
	return nil
}

// OneBucket reports whether the only bucket is AllTables.
func (t Tables) OneBucket() bool { return t.By == keyspace.ByTables && t.Buckets == nil }

// Listed names the buckets of bucket_by = "tables", and is nil for any other.
func (t Tables) Listed() []string {
	if t.OneBucket() {
		return []string{AllTables}
	}
	return slices.Sorted(maps.Keys(t.Buckets))
}

const namePart = `("(?:[^"]|"")+"|[^".\x00]+)`

var (
	schemaPattern = regexp.MustCompile(`^("(?:[^"]|"")+"|[^"\x00]+)$`)
	tablePattern  = regexp.MustCompile(`^(?:` + namePart + `\.)?` + namePart + `$`)
)

func matcher(part string) *regexp.Regexp {
	if quoted, is := strings.CutPrefix(part, `"`); is {
		return regexp.MustCompile("^" + regexp.QuoteMeta(strings.ReplaceAll(quoted[:len(quoted)-1], `""`, `"`)) + "$")
	}
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(part), `\*`, ".*") + "$")
}

// addWhole reads the keys of buckets that are whole tables, and refuses those that belong to another bucket_by.
func (c *Config) addWhole(doc *document, f file) error {
	by := c.Tables.By
	switch {
	case f.Schemas != nil && by != keyspace.BySchema:
		return doc.refuse("schemas").because("schemas has no meaning with bucket_by = %q", by).Then(`delete it, or set bucket_by = "schema"`)
	case f.Buckets != nil && by != keyspace.ByTables:
		return doc.refuse("buckets").because("[buckets] has no meaning with bucket_by = %q", by).Then(`delete it, or set bucket_by = "tables"`)
	case !by.WholeTables():
		return nil
	case f.BucketColumn != nil:
		return doc.refuse("bucket_column").because("with bucket_by = %q a bucket is whole tables, so there is no bucket column", by).Then("delete bucket_column")
	case by == keyspace.ByTables && c.DefaultShard != "":
		return doc.refuse("default_shard").because(`with bucket_by = "tables" this file names every bucket, so default_shard has no use`).Then("delete default_shard")
	}
	for _, table := range slices.Sorted(maps.Keys(c.Tables.Rules)) {
		if rule := c.Tables.Rules[table]; rule.BucketColumn != "" || rule.Follows != nil || rule.OwnedBy != nil || rule.SharesNulls {
			return doc.refuse("tables", table).because("with bucket_by = %q a bucket is whole tables, so table %s cannot move in part", by, table).
				Then("give it one of home, shared = true and ignore, or delete its rule")
		}
	}
	if f.Schemas != nil {
		if err := c.addSchemas(doc.refuse("schemas"), names(f.Schemas)); err != nil {
			return err
		}
	}
	for _, bucket := range slices.Sorted(maps.Keys(f.Buckets)) {
		if err := c.addBucket(doc.refuse("buckets", bucket), bucket, names(f.Buckets[bucket])); err != nil {
			return err
		}
	}
	if f.Buckets != nil && c.Tables.Buckets == nil {
		return doc.refuse("buckets").because("[buckets] is empty").Then(`add a line such as billing = ["invoices", "billing.*"], or delete it to move every table`)
	}
	return nil
}

func (c *Config) addSchemas(at place, written []string) error {
	if written == nil || slices.ContainsFunc(written, func(pattern string) bool { return !schemaPattern.MatchString(pattern) }) {
		return at.because("schemas takes names or patterns").Then(`write schemas = ["tenant_*"]; in double quotes, * stands for itself`)
	}
	for _, pattern := range written {
		c.Tables.Schemas = append(c.Tables.Schemas, Pattern{Written: pattern, Schema: matcher(pattern)})
	}
	return nil
}

func (c *Config) addBucket(at place, bucket string, written []string) error {
	if !validName(bucket) {
		return at.because("%q is not a valid name for a bucket", bucket).Then("use up to 63 letters, digits, dots, dashes and underscores")
	}
	if written == nil {
		return at.because("bucket %s takes a list of tables", bucket).Then(`write %s = ["invoices", "billing.*"]`, Quote(bucket))
	}
	if c.Tables.Buckets == nil {
		c.Tables.Buckets = map[string][]Pattern{}
	}
	for _, pattern := range written {
		parts := tablePattern.FindStringSubmatch(pattern)
		if parts == nil {
			return at.because("%q is not the name of a table", pattern).Then(`write "table", "schema.table" or "schema.*"; a name with a dot needs quotes: '"my.table"'`)
		}
		c.Tables.Buckets[bucket] = append(c.Tables.Buckets[bucket], Pattern{pattern, matcher(cmp.Or(parts[1], "public")), matcher(parts[2])})
	}
	return nil
}
