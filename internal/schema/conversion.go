package schema

import (
	"fmt"
	"strings"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Conversions of a column's text, written as $. What the type's input would reject becomes NULL.
const (
	toInteger = `CASE WHEN $ !~ '^[ \t\r\n]*[-+]?0*[0-9]{1,19}[ \t\r\n]*\Z' THEN NULL ` +
		`WHEN $::numeric BETWEEN -9223372036854775808 AND 9223372036854775807 THEN $::bigint END`
	toNumeric = `CASE WHEN $ ~ '^[ \t\r\n]*[-+]?[0-9]{1,200}(\.[0-9]{0,200})?[ \t\r\n]*\Z' THEN $::numeric END`
	toUUID    = `CASE WHEN $ ~* '^(([0-9a-f]{4}-?){7}[0-9a-f]{4}|\{([0-9a-f]{4}-?){7}[0-9a-f]{4}\})\Z' THEN $::uuid END`
)

// conversion returns what makes a value of the follower's column one that compares with the parent's, or "" if it does as it is.
func conversion(ours, theirs *Column) (convert string, ok bool) {
	from, to := ours.valueKind(), theirs.valueKind()
	number := func(kind keyspace.Kind) bool { return kind == keyspace.Integer || kind == keyspace.Numeric }
	switch {
	case from == "" || to == "":
		return "", ours.Base == theirs.Base
	case ours.Type == theirs.Type && ours.CollationName == theirs.CollationName, from == keyspace.Char && to == keyspace.Char,
		number(from) && number(to), from == keyspace.UUID && to == keyspace.UUID:
		return "", true
	case to == keyspace.Caseless:
		return "$::citext COLLATE " + theirs.CollationName, true
	case theirs.Base == "enum":
		return "", false
	case to == keyspace.Text || to == keyspace.Char:
		return "$ COLLATE " + theirs.CollationName, true
	case number(from) || from == keyspace.UUID:
		return "", false
	}
	return map[keyspace.Kind]string{keyspace.Integer: toInteger, keyspace.Numeric: toNumeric, keyspace.UUID: toUUID}[to], true
}

// value is one of the child's columns, under alias, as the parent's compares with it.
func (fk *ForeignKey) value(alias string, i int) string {
	column := (&Column{Name: fk.Columns[i]}).of(alias)
	if fk.conversions == nil || fk.conversions[i] == "" {
		return column
	}
	if convert, collation, found := strings.Cut(fk.conversions[i], " COLLATE "); found {
		return fmt.Sprintf("%s COLLATE %s", strings.ReplaceAll(convert, "$", column+"::text"), collation)
	}
	return strings.ReplaceAll(fk.conversions[i], "$", "("+column+`::text COLLATE "C")`)
}

// ConversionIndex is an index that would find a parent's followers through a conversion.
type ConversionIndex struct {
	Column, Type string // what it converts, and to what
	Definition   string // the list in CREATE INDEX
}

// ConversionIndex returns nil if a plain index will do.
func (fk *ForeignKey) ConversionIndex() *ConversionIndex {
	for i, convert := range fk.conversions {
		if to := map[string]string{toInteger: "bigint", toNumeric: "numeric", toUUID: "uuid"}[convert]; to != "" {
			return &ConversionIndex{fk.Columns[i], to, "(" + fk.value("", i) + ")"}
		}
	}
	return nil
}

// convert sets the link's conversions. It returns the first two columns that cannot be compared, or nil.
func (fk *ForeignKey) convert() (ours, theirs *Column) {
	for i, name := range fk.Columns {
		ours, theirs = fk.Child.Column(name), fk.Parent.Column(fk.ParentColumns[i])
		convert, ok := conversion(ours, theirs)
		if !ok {
			return ours, theirs
		}
		fk.conversions = append(fk.conversions, convert)
	}
	return nil, nil
}
