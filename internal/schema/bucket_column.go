package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
)

// Doubt says why a column that has the bucket column's name may hold something other than the tenant. Key or Type is set.
type Doubt struct {
	Column *Column
	Key    *ForeignKey // it refers to a table that is not the tenants'
	Type   *Column     // it is the id of a polymorphic pair, as account_id is beside account_type
}

func (d Doubt) String() string {
	if d.Type != nil {
		return fmt.Sprintf("%s stands beside it, as in a polymorphic pair", Shown(d.Type.Name))
	}
	return fmt.Sprintf("it refers to %s by %s", d.Key.Parent, Shown(d.Key.Name))
}

// origin is the column at which a chain of foreign keys ends.
type origin struct {
	table  *Table
	column string
}

// origins follows a column's foreign keys and links, up to a bucket column or to a column that has none.
func origins(fk *ForeignKey, column string, columns map[*Table]*Column, seen map[origin]bool) (found []origin) {
	i := slices.Index(fk.Columns, column)
	if i < 0 {
		return nil
	}
	at := origin{fk.Parent, fk.ParentColumns[i]}
	if seen[at] {
		return nil
	}
	seen[at] = true
	if c := columns[at.table]; c == nil || c.Name != at.column {
		for _, next := range slices.Concat(at.table.References, at.table.Follows) {
			found = append(found, origins(next, at.column, columns, seen)...)
		}
	}
	if found == nil {
		return []origin{at}
	}
	return found
}

// Doubts takes each table's bucket column, and returns the tables in which the definitions say that it may be something else.
func Doubts(columns map[*Table]*Column) map[*Table]Doubt {
	ends, keys := map[*Table][]origin{}, map[*Table]*ForeignKey{}
	for t, c := range columns {
		for _, fk := range t.References {
			if found := origins(fk, c.Name, columns, map[origin]bool{}); found != nil && !t.IsPartition {
				ends[t], keys[t] = append(ends[t], found...), fk
			}
		}
	}
	isBucket := func(o origin) bool { return columns[o.table] != nil && columns[o.table].Name == o.column }
	// A table that belongs to a tenant by some other column is not the tenants' own, unless that column only leads back to it.
	isOwned := func(o origin) bool {
		return !isBucket(o) && (o.table.Follows != nil || columns[o.table] != nil && !slices.Contains(ends[o.table], o))
	}
	// Of the tables that columns of one name refer to, the tenants' own is the one that moves by that key, or else that most refer to.
	votes := map[string]map[origin]int{}
	for t, found := range ends {
		name := NormalName(columns[t].Name)
		if votes[name] == nil {
			votes[name] = map[origin]int{}
		}
		for _, o := range found {
			switch {
			case isOwned(o), NormalName(o.column) == name:
			case isBucket(o):
				votes[name][o] += len(columns)
			default:
				votes[name][o]++
			}
		}
	}
	doubts := map[*Table]Doubt{}
	for t, c := range columns {
		name := NormalName(c.Name)
		isTenant := func(o origin) bool {
			return isBucket(o) || !isOwned(o) && (NormalName(o.column) == name || wins(o, votes[name]))
		}
		if ends[t] != nil && !slices.ContainsFunc(ends[t], isTenant) {
			doubts[t] = Doubt{Column: c, Key: keys[t]}
		} else if kind := t.typeBeside(c); kind != nil && ends[t] == nil && !t.IsPartition {
			doubts[t] = Doubt{Column: c, Type: kind}
		}
	}
	return doubts
}

// wins reports whether o has more votes than any other.
func wins(o origin, votes map[origin]int) bool {
	for other, n := range votes {
		if other != o && n >= votes[o] {
			return false
		}
	}
	return true
}

// typeBeside finds account_type for account_id. Where the id is a key by itself, the type is only an attribute.
func (t *Table) typeBeside(id *Column) *Column {
	stem, isID := strings.CutSuffix(NormalName(id.Name), "id")
	i := slices.IndexFunc(t.Columns, func(c *Column) bool { return NormalName(c.Name) == stem+"type" })
	if !isID || stem == "" || i < 0 || slices.ContainsFunc(t.Indexes, func(x Index) bool { return slices.Equal(x.Columns, []string{id.Name}) }) {
		return nil
	}
	return t.Columns[i]
}

// checkDoubts refuses a table that moves only by a column's name, where that column may not be the tenant.
// Its rows would stay behind, or go with another tenant. A rule of its own that names the column says that it is.
func (l *Layout) checkDoubts(rules map[*Table]config.Rule) {
	columns := map[*Table]*Column{}
	for _, t := range l.tables {
		if t.Bucket != nil {
			columns[t] = t.Bucket
		}
	}
	doubts := Doubts(columns)
	for _, t := range l.tables {
		doubt, has := doubts[t]
		if !has || rules[t].BucketColumn != "" {
			continue
		}
		l.current = t
		confirm := "bucket_column = " + config.Quote(t.Bucket.Name)
		problem := l.refuse("%s has a column %s, which may not be the tenant: %s", t, Shown(t.Bucket.Name), doubt)
		if doubt.Key != nil && doubt.Key.Parent.Role == Moving && doubt.Key.Parent != t {
			problem.Then("classify it in the configuration:\n%s\nfollows = %s   # or, if the column does hold the tenant: %s",
				t.Section(), config.Quote(doubt.Key.Parent.ConfigName()), confirm)
		} else {
			problem.Then("give it the rule that bucketshift discover proposes; or, if the column does hold the tenant in every row:\n%s\n%s", t.Section(), confirm)
		}
	}
}
