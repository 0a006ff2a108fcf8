package schema

import (
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// nameIndex holds tables under each way to write their names, with the case folded.
type nameIndex map[string][]*Table

func indexNames(tables []*Table) nameIndex {
	index := nameIndex{}
	for _, t := range tables {
		for _, spelling := range t.spellings() {
			key := foldCase(spelling)
			index[key] = seq.AppendNew(index[key], t)
		}
	}
	return index
}

// foldCase goes through the upper case, since some letters have two lower ones, as Σ has σ and ς.
func foldCase(name string) string { return strings.ToLower(strings.ToUpper(name)) }

func (index nameIndex) inAnyCase(written string) []*Table { return index[foldCase(written)] }

func (t *Table) spellings() []string {
	spellings := []string{t.Name.Schema + "." + t.Name.Object, t.Name.String(), t.Name.SQL()}
	if t.Name.Schema == "public" {
		spellings = append(spellings, t.Name.Object, Shown(t.Name.Object))
	}
	return spellings
}

// find takes a name as people write it: with or without its schema and quotes, and in another case if that is clear.
func (l *Layout) find(written string) *Table {
	found := l.names.inAnyCase(written)
	if len(found) > 1 {
		found = slices.DeleteFunc(slices.Clone(found), func(t *Table) bool { return !slices.Contains(t.spellings(), written) })
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}
