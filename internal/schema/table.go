// Package schema discovers which tables hold a bucket's rows, and writes the SQL that names those rows.
package schema

import (
	"regexp"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Name is the name of a table or sequence.
type Name struct {
	Schema string `json:"schema"`
	Object string `json:"object"`
}

// SQL quotes the name.
func (n Name) SQL() string { return pg.Ident(n.Schema) + "." + pg.Ident(n.Object) }

// String is for people: it has quotes only where they are needed.
func (n Name) String() string { return Shown(n.Schema) + "." + ShownAfterDot(n.Object) }

// Subject implements refusal.Subject.
func (n Name) Subject() string { return n.String() }

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// reserved has the key words that can be a name only in quotes, or after a dot: categories R and T of pg_get_keywords().
var reserved = seq.Set(strings.Fields(`
	all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate collation column concurrently
	constraint create cross current_catalog current_date current_role current_schema current_time current_timestamp current_user default
	deferrable desc distinct do else end except false fetch for foreign freeze from full grant group having ilike in initially inner
	intersect into is isnull join lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or
	order outer overlaps placing primary references returning right select session_user similar some symmetric system_user table
	tablesample then to trailing true union unique user using variadic verbose when where window with`))

// Shown writes one name for a message, or for SQL that a person is to paste.
func Shown(name string) string {
	if reserved[name] {
		return pg.Ident(name)
	}
	return ShownAfterDot(name)
}

// ShownAfterDot is Shown for a later part of a qualified name.
func ShownAfterDot(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return refusal.Printable(pg.Ident(name))
}

// Role is what a move does with a table.
type Role int

// The roles.
const (
	Unrelated Role = iota
	Moving         // its rows of the bucket move
	Shared         // its rows are in no bucket, and are copied all the same; see shared.go
	Ignored
	Home // it is written on one shard, and subscriptions keep it current on the others
)

// Column is a column of a table.
type Column struct {
	Name          string `json:"name"`
	Number        int    `json:"number"`
	Type          string `json:"type"`           // as a cast spells it
	Base          string `json:"base"`           // under any domain; "enum" for an enum
	Modifier      int    `json:"modifier"`       // its own or its domain's, or -1
	Shape         string `json:"shape"`          // the labels and fields inside a user's type
	Collation     string `json:"collation"`      // equal on two servers only if they sort alike
	CollationName string `json:"collation_name"` // as COLLATE takes it
	Loose         bool   `json:"loose"`          // the collation lets different texts be equal
	BuiltIn       bool   `json:"built_in"`
	NotNull       bool   `json:"not_null"`    // of every row, and not only of new ones
	NotValid      string `json:"not_valid"`   // the name of a NOT NULL constraint that old rows may break
	HoldsOIDs     bool   `json:"holds_oids"`  // at any depth of its type; that is how rows name large objects
	HoldsNames    bool   `json:"holds_names"` // regclass and its kin, which print as names and sort as OIDs
	Generated     string `json:"generated"`   // "s" stored, "v" virtual
	Expression    string `json:"expression"`  // that generates it
	Always        bool   `json:"always"`      // GENERATED ALWAYS AS IDENTITY
	Sequences     []Name `json:"sequences"`
	// Misreported is set where the stream shows NULL in old rows for the default that it was added with, as before 15.6 and 16.2.
	Misreported bool `json:"misreported"`
	// Local is set by Pair on a tsvector that both shards generate alike. Their versions may stem words
	// differently, and each is right for its own queries.
	Local bool `json:"-"`
	// Digested is set on the last column of a keyless table's key. That is not stored, but computed from these.
	Digested []*Column `json:"-"`
}

// Index is a unique index on plain columns of all rows.
type Index struct {
	Name      string   `json:"name"`
	Columns   []string `json:"columns"`
	Primary   bool     `json:"primary"`
	Identity  bool     `json:"identity"`
	Immediate bool     `json:"immediate"`
}

// Deferrable is a unique or exclusion constraint that a trigger enforces, which the replica role skips.
type Deferrable struct {
	Name       string   `json:"name"`
	Columns    []string `json:"columns"` // "" for an expression
	Operators  []string `json:"operators"`
	NullsEqual bool     `json:"nulls_equal"`
	Partial    bool     `json:"partial"`
}

// ForeignKey leads from rows of Child to a row of Parent. A key that a table follows is called a link, and needs no constraint.
type ForeignKey struct {
	Name          string   `json:"name"`
	Columns       []string `json:"columns"`
	ParentOID     uint32   `json:"parent"`
	ParentColumns []string `json:"parent_columns"`
	Valid         bool     `json:"valid"`
	Period        bool     `json:"period"` // the last column is a range, which parents cover instead of equal
	TargetOnly    bool     `json:"-"`      // the source does not enforce it
	Child, Parent *Table   `json:"-"`
	// Shared is the rows of a shared parent, with ParentColumns for their key. Pair sets it.
	Shared *Table `json:"-"`

	// Only a link has these.
	When      []Condition   `json:"-"`
	Yields    []*ForeignKey `json:"-"` // earlier links, which decide the rows that they apply to
	Unchecked bool          `json:"-"` // rows may be without their parent
	// Where its rows may be shared, Pair gives a link the views of its parent and of its child, both by ParentColumns.
	ParentRows, ChildRows *Table `json:"-"`

	conversions []string // for each column
}

// NeverNull reports whether every row of the child has a parent by this key.
func (fk *ForeignKey) NeverNull() bool { return fk.Child.neverNull(fk.Columns) }

// InForeignKey reports whether one of the table's foreign keys has the column.
func (t *Table) InForeignKey(column string) bool {
	return slices.ContainsFunc(t.References, func(fk *ForeignKey) bool { return slices.Contains(fk.Columns, column) })
}

func (t *Table) neverNull(columns []string) bool {
	return !slices.ContainsFunc(t.Named(columns), func(c *Column) bool { return !c.NotNull })
}

// Table is a table, or a partitioned table with all its partitions. It does not change once its layout is paired.
type Table struct {
	OID         uint32        `json:"oid"`
	Name        Name          `json:"name"`
	Kind        string        `json:"kind"` // pg_class.relkind
	File        uint32        `json:"file"` // another after a TRUNCATE or a rewrite
	Unlogged    bool          `json:"unlogged"`
	Identity    string        `json:"identity"` // pg_class.relreplident
	IsPartition bool          `json:"is_partition"`
	InExtension bool          `json:"in_extension"`
	Inherits    []uint32      `json:"inherits"`
	Columns     []*Column     `json:"columns"` // by name, so that two servers agree
	Indexes     []Index       `json:"indexes"`
	UniqueKeys  []UniqueKey   `json:"unique_keys"`
	Orders      [][]string    `json:"orders"` // the columns of every index; "" where a search cannot use one
	Deferrables []Deferrable  `json:"deferrables"`
	References  []*ForeignKey `json:"references"`

	Role         Role          `json:"-"`
	Partitions   []*Table      `json:"-"` // at every depth
	Stored       []*Column     `json:"-"` // the columns that can be written; a row's values come in this order
	Key          []*Column     `json:"-"`
	Bucket       *Column       `json:"-"` // nil in a table that follows, and in one that a bucket has whole
	WholeIn      string        `json:"-"` // that bucket
	By           keyspace.By   `json:"-"` // with intervals, one bucket has many values of Bucket
	SharesNulls  bool          `json:"-"` // it moves, and its rows without a bucket are shared
	Home         string        `json:"-"` // the shard, for that role
	Version      *Column       `json:"-"`
	Follows      []*ForeignKey `json:"-"` // its links, of which one at most decides a row
	IgnoredTypes []*ForeignKey `json:"-"` // the entries of follows whose rows are in no bucket: they follow a shared table, or have only a When
	Followers    []*ForeignKey `json:"-"`
	ReferencedBy []*ForeignKey `json:"-"`
	Depth        int           `json:"-"` // how many tables lie between it and a bucket column, the longest way
	Unordered    bool          `json:"-"` // the two servers may sort its keys differently
	OnTarget     *Table        `json:"-"` // the same table on the target, after Pair
	// LacksIdentity says that Identity is what a move will set, and not yet what the table has.
	LacksIdentity bool `json:"-"`
	// Family is the table itself, unless it is a partition of one that is too wide to move as a whole.
	Family *Table `json:"-"`

	Sharing `json:"-"`

	id    string
	up    *Table // that it is a partition of, or nil
	apart bool   // it is partitioned, and takes too many locks to move as a whole
}

// ID names the table in stored data, on every shard and for every driver.
func (t *Table) ID() string { return t.id }

func (t *Table) String() string { return t.Name.String() }

// Subject implements refusal.Subject.
func (t *Table) Subject() string { return t.String() }

// Partitioned reports whether the rows are in partitions.
func (t *Table) Partitioned() bool { return t.Kind == "p" }

// From names the table's own rows, without those of tables that inherit from it.
func (t *Table) From() string {
	if t.Partitioned() {
		return t.Name.SQL()
	}
	return "ONLY " + t.Name.SQL()
}

// Leaves lists the tables that store the rows.
func (t *Table) Leaves() []*Table {
	return slices.DeleteFunc(WithPartitions(t), (*Table).Partitioned)
}

// LeafOIDs lists the OIDs of the tables' leaves.
func LeafOIDs(tables ...*Table) []uint32 {
	return OIDs(slices.DeleteFunc(WithPartitions(tables...), (*Table).Partitioned))
}

// Column finds a column, or returns nil.
func (t *Table) Column(name string) *Column {
	return seq.Find(t.Columns, func(c *Column) bool { return c.Name == name })
}

// Compared lists the columns that must be equal on both shards.
func (t *Table) Compared() []*Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool { return c.Local })
}

// Named finds columns that are known to exist.
func (t *Table) Named(names []string) []*Column {
	return seq.Map(names, t.Column)
}

// Names lists the names of columns.
func Names(columns []*Column) []string {
	return seq.Map(columns, func(c *Column) string { return c.Name })
}

// NormalName spells tenant_id, tenantId and "Tenant ID" alike.
func NormalName(name string) string {
	return strings.ToLower(strings.NewReplacer("_", "", " ", "", "-", "").Replace(name))
}

// OIDs lists the OIDs of some tables, without those of their partitions.
func OIDs(tables []*Table) []uint32 {
	return seq.Map(tables, func(t *Table) uint32 { return t.OID })
}

// WithPartitions lists some tables and all their partitions.
func WithPartitions(tables ...*Table) (all []*Table) {
	for _, t := range tables {
		all = append(append(all, t), t.Partitions...)
	}
	return all
}
