package preflight

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

//go:embed constraints.sql
var constraintsQuery string

type constraintKind string

const (
	uniqueIndex constraintKind = "unique index"
	exclusion   constraintKind = "exclusion constraint"
	rowCheck    constraintKind = "check"
	notNull     constraintKind = "NOT NULL"
	domainCheck constraintKind = "domain check"
	partitions  constraintKind = "partitions" // a row must fit one of them
	generated   constraintKind = "expression" // a row must have the value that the target generates
)

// constraint is something that a shard demands of a table's rows. Its expressions name columns without an alias.
type constraint struct {
	Kind        constraintKind `json:"kind"`
	Name        string         `json:"name"`
	On          schema.Name    `json:"on"`     // the table, or one of its partitions
	Within      string         `json:"within"` // true of the rows of that partition
	Valid       bool           `json:"valid"`  // the rows that are there meet it
	Calls       bool           `json:"calls"`  // a function of the application, which may be another on each shard
	Expressions []string       `json:"expressions"`
	Collations  []string       `json:"collations"`
	Operators   []string       `json:"operators"`
	Predicate   string         `json:"predicate"`
	NullsEqual  bool           `json:"nulls_equal"`
	Column      string         `json:"column"` // of a domain
	Base        string         `json:"base"`   // the type under that domain
	Bounds      string         `json:"bounds"` // of the partitions
}

// meaning is equal on two shards if the constraints are, whatever their names.
func (k constraint) meaning() string {
	if k.Kind == partitions {
		return k.Bounds
	}
	return fmt.Sprint(k.Kind, k.On, k.Column, k.Expressions, k.Operators, k.Predicate, k.NullsEqual)
}

func (k constraint) String() string {
	if k.Kind == notNull || k.Kind == generated {
		return fmt.Sprintf("the %s of column %s", k.Kind, schema.Shown(k.Name))
	}
	return fmt.Sprintf("%s %s", k.Kind, schema.Shown(k.Name))
}

// constraints is a shard's, by the ID of their table.
type constraints map[string][]constraint

// like finds the constraint of a table that means the same as k.
func (all constraints) like(id string, k constraint) (constraint, bool) {
	meaning := k.meaning()
	for _, other := range all[id] {
		if other.Kind == k.Kind && other.meaning() == meaning {
			return other, true
		}
	}
	return constraint{}, false
}

// askConstraints queues the query for the constraints of the moving and shared tables.
// It comes last in a batch, since it commits to free its locks.
func (s *side) askConstraints() {
	s.constraints = constraints{}
	for _, tables := range copier.BundleTables(slices.Concat(s.layout.Moving, s.layout.SourceOnly, s.layout.Shared)) {
		owners, parts := map[schema.Name]string{}, []uint32{}
		for _, t := range tables {
			for _, part := range schema.WithPartitions(t) {
				owners[part.Name] = t.ID()
			}
			parts = append(parts, schema.OIDs(t.Partitions)...)
		}
		s.batch.Queue("BEGIN")
		pg.Each(s.batch.Queue(constraintsQuery, schema.OIDs(tables), parts), func(row struct{ Found constraint }) {
			id := owners[row.Found.On]
			s.constraints[id] = append(s.constraints[id], row.Found)
		})
		s.batch.Queue("COMMIT")
	}
}

// columnsOf lists the columns that the constraint may use: those whose names occur in it.
func (k constraint) columnsOf(t *schema.Table) []*schema.Column {
	if k.Column != "" {
		return slices.DeleteFunc([]*schema.Column{t.Column(k.Column)}, func(c *schema.Column) bool { return c == nil })
	}
	text := strings.ReplaceAll(strings.Join(append([]string{k.Predicate, k.Within}, k.Expressions...), " "), `""`, `"`)
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c *schema.Column) bool { return !strings.Contains(text, c.Name) })
}
