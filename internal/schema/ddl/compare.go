package ddl

import (
	"regexp"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// Difference is an object of one database that another lacks, or defines differently. Whereas Diff makes an exact copy,
// Compare is for two databases that are both in use. So it goes by what an object does: the name of a constraint
// does not count, nor does a sequence's step.
type Difference struct {
	*Object
	// Root is the table, view, function or other object that it hangs on in the end, or itself.
	Root *Object
	// Otherwise says that the other database has an object of this ID, and RootMissing that it lacks even the root.
	Otherwise, RootMissing bool
	// Statements give it to the other database. There are none for a table or type that would have to be dropped.
	Statements []string
	// Undo takes it from its own database.
	Undo []string
	// Roles are those that the statements name, quoted.
	Roles []string
	// Impossible says why the other database cannot be given it, or is "".
	Impossible string
	// Demands says that it decides which rows may be stored or seen, unlike a plain index or a table's options.
	Demands bool
}

const qualifiedName = identifier + `(?:\.` + identifier + `)?`

var (
	addsConstraint = regexp.MustCompile(`^ALTER TABLE (?:ONLY )?` + qualifiedName + ` (?:ADD CONSTRAINT ` + identifier + ` )?`)
	addsKey        = regexp.MustCompile(`^(?:UNIQUE|PRIMARY KEY) `)
	createsIndex   = regexp.MustCompile(`^CREATE (UNIQUE )?INDEX ` + identifier + ` ON (?:ONLY )?` + qualifiedName + ` USING `)
	immaterial     = regexp.MustCompile(` NOT VALID$| WITH \([a-z_]+=[^)]*\)| \(SEQUENCE NAME .*`)
	onlyParent     = regexp.MustCompile(`^(ALTER TABLE|CREATE (?:UNIQUE )?INDEX ` + identifier + ` ON) ONLY `)
)

// effect is what an object does to its table, without the name of either. It is "" for the kinds whose names count.
func effect(o *Object) string {
	switch {
	case o.Kind == NotNull:
		return addsConstraint.ReplaceAllString(o.def.Portable.String(), "")
	case o.Kind == Index:
		return immaterial.ReplaceAllString(createsIndex.ReplaceAllString(o.Create, "$1"), "")
	case o.Kind.in(Check, Constraint, ForeignKey, Identity, Default):
		return immaterial.ReplaceAllString(addsKey.ReplaceAllString(addsConstraint.ReplaceAllString(o.Create, ""), "UNIQUE btree "), "")
	}
	return ""
}

// comparison holds two databases' objects by ID.
type comparison struct {
	version        int
	acrossVersions bool
	ours, theirs   map[string]*Object
	// These are by the ID of a root.
	ourParts, theirParts map[string][]*Object
}

func (d *Definitions) byRoot() map[string][]*Object {
	parts := map[string][]*Object{}
	for _, o := range d.Objects {
		parts[o.root().ID] = append(parts[o.root().ID], o)
	}
	return parts
}

// Compare lists what d has and other lacks or has otherwise, in an order in which it can be created.
func (d *Definitions) Compare(other *Definitions) (differences []Difference) {
	version := min(d.version, other.version)
	c := comparison{version, d.version != other.version, d.byID(version), other.byID(version), d.byRoot(), other.byRoot()}
	standsIn := map[*Object]bool{} // the other database has the like under another name, or will get it from a parent
	for _, o := range d.Objects {
		have, root := c.theirs[o.ID], o.root()
		if c.ours[o.ID] != o || o.def.Invalid || have != nil && c.same(o, have) {
			continue
		}
		rootMissing := c.theirs[root.ID] == nil
		if standsIn[o.parent] || standsIn[o.with] || o.parent != nil && o.parent.def.Invalid || c.hasLike(o) || !rootMissing && c.inherited(o) {
			standsIn[o] = true
			continue
		}
		difference := Difference{
			Object: o, Root: root, Otherwise: have != nil, RootMissing: rootMissing, Statements: c.statements(o, have),
			Undo: o.def.Drop, Roles: o.def.Roles, Impossible: o.def.Unsupported, Demands: demands(o),
		}
		if o.def.Requires > other.version {
			difference.Impossible = "of a kind that needs a later version of PostgreSQL"
		}
		differences = append(differences, difference)
	}
	return differences
}

func (c comparison) same(o, have *Object) bool {
	ours, theirs := o.spelling(c.version).String(), have.spelling(c.version).String()
	switch {
	case have.def.Invalid:
		return false
	case ours == theirs, o.Kind.in(Sequence, NotNull):
		return true
	case o.Kind == Function && strings.Contains(ours, "\nAS "): // the body is stored as it was written
		return false
	case effect(o) != "":
		return alike(effect(o), effect(have), c.acrossVersions)
	}
	return printsExpressions(o) && alike(ours, theirs, c.acrossVersions)
}

// hasEffect reports whether one of some objects does what o does.
func (c comparison) hasEffect(objects []*Object, o *Object) bool {
	wanted := effect(o)
	return wanted != "" && slices.ContainsFunc(objects, func(other *Object) bool {
		return !other.def.Invalid && alike(wanted, effect(other), c.acrossVersions)
	})
}

// hasLike reports whether the other database has the object under another name, as after a table was renamed.
func (c comparison) hasLike(o *Object) bool {
	if o.Kind != Sequence {
		return c.hasEffect(c.theirParts[o.root().ID], o)
	}
	owned := c.ours[string(OwnedBy)+" "+o.def.Name]
	if owned == nil {
		return false
	}
	column := strings.TrimPrefix(owned.Create, "ALTER SEQUENCE "+o.def.Name+" OWNED BY ")
	return c.theirs[string(Default)+" "+column] != nil
}

// inherited reports whether o is a partition's copy of something that its parent hands down.
func (c comparison) inherited(o *Object) bool {
	attached := c.theirs[string(Partition)+" "+o.root().def.Name]
	if attached == nil {
		return false
	}
	return o.Kind == IndexPartition || slices.ContainsFunc(attached.needs, func(parent *Object) bool {
		return parent.Kind == Table && parent != attached.parent && c.hasEffect(c.ourParts[parent.ID], o)
	})
}

func (c comparison) statements(o, have *Object) []string {
	all := slices.Clone(o.spelling(c.version))
	if root := c.theirs[o.root().ID]; root != nil && root.def.Partitioned && effect(o) != "" {
		all[0] = onlyParent.ReplaceAllString(all[0], "$1 ") // its partitions there may be others
	}
	switch {
	case have == nil, o.Kind == Default:
		return all
	case !o.Kind.in(Check, ForeignKey) && alteration(o, have, c.version) != nil:
		return alteration(o, have, c.version)
	case o.Kind.in(Table, Type, Collation, Partition, Extension):
		return nil
	}
	return slices.Concat(have.def.Drop, all)
}

func demands(o *Object) bool {
	switch o.Kind {
	case Index:
		return !o.def.Late
	case Setting:
		return strings.HasSuffix(o.Create, " ROW LEVEL SECURITY")
	case Check, ForeignKey:
		return !strings.HasSuffix(strings.TrimSuffix(o.Create, " NOT VALID"), " NOT ENFORCED")
	}
	return o.Kind.in(NotNull, Constraint, Policy, DomainProperty, DomainConstraint)
}

// Roles lists the roles that the objects name, quoted.
func (d *Definitions) Roles() (roles []string) {
	for _, o := range d.Objects {
		roles = append(roles, o.def.Roles...)
	}
	return seq.Distinct(roles)
}

// functionBody finds the body in what pg_get_functiondef prints. Its tag occurs nowhere in it.
var functionBody = regexp.MustCompile(`(?s)\nAS (\$(?:function|procedure)x*\$)(.*)\$(?:function|procedure)x*\$\n?$`)

var escapeBody = strings.NewReplacer(`\`, `\\`, "'", "''", "\n", `\n`, "\t", `\t`, "\r", `\r`)

// Pasteable returns the statements for a person to run. An index of a table in use is built concurrently. A function's
// body is on one line, so that it arrives the same however the statement is indented.
func (d Difference) Pasteable() []string {
	all := slices.Clone(d.Statements)
	for i, statement := range all {
		if at := functionBody.FindStringSubmatchIndex(statement); at != nil && d.Kind == Function {
			all[i] = statement[:at[2]] + "E'" + escapeBody.Replace(statement[at[4]:at[5]]) + "'"
		}
	}
	if last := len(all) - 1; d.Kind == Index && !d.RootMissing && !d.def.Partitioned {
		all[last] = strings.Replace(all[last], " INDEX ", " INDEX CONCURRENTLY ", 1)
	}
	return all
}

// ReadsRows reports whether the statements would keep a table locked while they read its rows, if it has any.
func (d Difference) ReadsRows() bool {
	return !d.RootMissing && d.Kind.scansTable()
}
