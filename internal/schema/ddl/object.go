// Package ddl reads the definitions of a bucket's objects from pg_catalog, and makes another database's equal to them.
//
// pg_dump would not do: it reads all of pg_catalog, cannot follow a migration object by object, and must match the
// server's version. Here every object is a statement that creates it and one that drops it. Small things, such as a
// default or a comment, are objects of their own, so that a change to them never drops a table. Nothing is dropped
// with CASCADE: a plan names all that must go, which it finds in pg_depend.
package ddl

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Scope says which objects of a database are meant.
type Scope struct {
	// Schemas are in the scope with all that is in them.
	Schemas []string
	// All is every schema but pg_*, information_schema and bucketshift, without extensions' own objects.
	All bool
	// Tables are more tables, as quoted qualified names, with their partitions and what hangs on them. They need not
	// exist. Their schemas are created if missing, and never altered or dropped.
	Tables []string
	// Except are tables that are not in the scope, with their partitions and what hangs on them.
	Except []string
}

func (s Scope) args() []pipeline.Arg {
	return []pipeline.Arg{pipeline.Texts(s.Schemas), pipeline.Bool(s.All), pipeline.Texts(s.Tables), pipeline.Texts(s.Except)}
}

// Kind is what an object is. Its ID begins with it.
type Kind string

// The kinds of object.
const (
	Schema            Kind = "schema"
	Extension         Kind = "extension"
	Collation         Kind = "collation"
	Type              Kind = "type"
	Function          Kind = "function" // also a procedure or an aggregate
	DomainProperty    Kind = "domain property"
	DomainConstraint  Kind = "domain constraint"
	Table             Kind = "table"
	Sequence          Kind = "sequence"
	OwnedBy           Kind = "owning column of"
	NotNull           Kind = "not null"
	Identity          Kind = "identity"
	Default           Kind = "default"
	Setting           Kind = "setting"
	Check             Kind = "check"
	Constraint        Kind = "constraint" // one that has an index
	Index             Kind = "index"
	Partition         Kind = "partition" // that a table is attached, and its bound
	IndexPartition    Kind = "index partition"
	IndexSetting      Kind = "index setting"
	ForeignKey        Kind = "foreign key"
	View              Kind = "view"
	MaterializedView  Kind = "materialized view"
	Statistics        Kind = "statistics"
	Trigger           Kind = "trigger"
	Rule              Kind = "rule"
	State             Kind = "state of" // a trigger or rule that is not simply enabled
	Policy            Kind = "policy"
	Comment           Kind = "comment on"
	DefaultPrivileges Kind = "default privileges"
	Refresh           Kind = "rows of" // that a materialized view is populated
	Owner             Kind = "owner of"
	Privileges        Kind = "privileges"
)

// creationOrder holds wherever dependencies allow. An owner and privileges directly follow their object.
var creationOrder = []Kind{
	Schema, Extension, Collation, Type, Function, DomainProperty, DomainConstraint, Table, Sequence, OwnedBy, NotNull,
	Identity, Default, Setting, Check, Constraint, Index, Partition, IndexPartition, IndexSetting, ForeignKey, View,
	MaterializedView, Statistics, Trigger, Rule, State, Policy, Comment, DefaultPrivileges, Refresh,
}

func (k Kind) in(kinds ...Kind) bool { return slices.Contains(kinds, k) }

// Object is one thing that a statement creates.
type Object struct {
	ID     string // the same in every database, and for people too: "index t1.a_idx"
	Kind   Kind
	Table  string // the table that it is or hangs on, as "schema"."name" with both parts always quoted, or ""
	Create string

	def     definition
	parent  *Object   // what it hangs on, and is dropped with
	needs   []*Object // what must exist first, the parent included
	with    *Object   // definition.DroppedWith
	outside []string  // the addresses of what it needs outside the scope
}

func (o Object) String() string { return o.ID }

// Definitions are the objects of a scope in one database.
type Definitions struct {
	Objects []*Object // in an order in which they can be created

	version     int                // the server's major version
	byAddress   map[string]*Object // internal parts included
	unsupported []string           // the addresses of what is in the schemas and cannot be read
}

// definition is a row of the statements in sql/. An address is a catalog and an OID: "pg_class/16384".
type definition struct {
	Kind    Kind
	Name    string
	Address string
	Parent  string
	Needs   []string // addresses, beyond those in pg_depend

	Create, Drop statements
	// Alter turns another definition of the object into this one, if both have the same Key.
	Alter statements
	Key   string
	// Portable stands for Create if either server is older than Since. Without statements there is no object.
	Portable statements
	Since    int
	// DroppedWith is the address of what must be dropped to be rid of an object that has no Drop.
	DroppedWith string `json:"dropped_with"`

	Late        bool // best created once the rows are there
	Shared      bool // created if missing, and otherwise left alone
	Invalid     bool // an index whose build has failed or is under way
	Partitioned bool
	Fires       bool // a state in which a trigger or a rule fires under the replica role

	Relation      []string // a table's schema and name
	OutsideChild  string   `json:"outside_child"` // a partition or child of a table that is not in the scope
	OutsideParent string   `json:"outside_parent"`
	Labels        []string // an enum's, quoted
	Constraint    string   // the name of a NOT NULL constraint
	Filenode      string   // a materialized view's
	Roles         []string // those that it names, quoted
	Schema        string   // where an owner needs CREATE, quoted

	Requires    int    // the oldest major version that can have it
	Unsupported string // what it is, if it cannot be created
}

// statements are read from a JSON string or array.
type statements []string

func (s *statements) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(s))
	}
	*s = statements{""}
	return json.Unmarshal(data, &(*s)[0])
}

func (s statements) String() string { return strings.Join(s, "; ") }

// spelling is how the object is created when the older of the two servers has this version.
func (o *Object) spelling(version int) statements {
	if version < o.def.Since {
		return o.def.Portable
	}
	return o.def.Create
}

// root is the table, view, type or other top-level object that o belongs to, or o itself.
func (o *Object) root() *Object {
	for o.parent != nil {
		o = o.parent
	}
	return o
}

// late reports whether the object, or what it hangs on, is best created once the rows are there.
func (o *Object) late() bool { return o.def.Late || o.parent != nil && o.parent.late() }

// shared reports whether the object, or what it hangs on, is left alone once it exists.
func (o *Object) shared() bool { return o.root().def.Shared }
