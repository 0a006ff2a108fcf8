package schema

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/sql"
)

var (
	//go:embed tables.sql
	tablesQuery string
	//go:embed definitions.sql
	definitionsQuery string
)

// Layout is one database's tables, classified by the configuration.
type Layout struct {
	Moving   []*Table // a table comes before those that follow it
	Shared   []*Table
	Kind     sql.BucketKind
	Problems []*refusal.Refusal // each stands in the way of a move from here
	// Definitions is what Fingerprint returned at the moment of discovery.
	Definitions string
	// Sequences fill columns of moving and shared tables. Pair finds them.
	Sequences []SequencePair

	tables           []*Table // without partitions
	watched, ignored []uint32
	bucketColumns    []string
}

// Beginner is a connection or a pool.
type Beginner interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// Discover reads the tables of a database.
func Discover(ctx context.Context, db Beginner, rules config.Tables) (*Layout, error) {
	l := &Layout{watched: []uint32{}, ignored: []uint32{}}
	// One snapshot, or DDL between the two reads would be in the fingerprint and not in the layout.
	err := pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SET LOCAL search_path = pg_catalog`); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, tablesQuery)
		all, err := pgx.CollectRows(rows, pgx.RowTo[*Table])
		if err != nil {
			return err
		}
		l.link(all)
		l.classify(rules)
		l.watch(rules)
		l.Definitions, err = l.Fingerprint(ctx, tx)
		return err
	})
	return l, err
}

// link turns OIDs into pointers, and folds partitions into their root.
func (l *Layout) link(all []*Table) {
	byOID := map[uint32]*Table{}
	for _, t := range all {
		byOID[t.OID] = t
		t.Stored = slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool { return c.Generated != "" })
	}
	// A partitioned table without a key of its own cannot stand for its partitions, which may each have one.
	var root func(t *Table) *Table
	root = func(t *Table) *Table {
		if t.IsPartition && len(t.Inherits) > 0 && byOID[t.Inherits[0]] != nil {
			if top := root(byOID[t.Inherits[0]]); top.candidateKey() != nil {
				return top
			}
		}
		return t
	}
	for _, t := range all {
		if top := root(t); top != t {
			top.Partitions = append(top.Partitions, t)
		} else {
			l.tables = append(l.tables, t)
		}
		t.References = slices.DeleteFunc(t.References, func(fk *ForeignKey) bool { return byOID[fk.ParentOID] == nil })
		for _, fk := range t.References {
			fk.Child, fk.Parent = t, root(byOID[fk.ParentOID])
		}
	}
	// A partition's own foreign keys stay on it; those it inherits from a root that stands for no rows are copied down.
	for _, t := range l.tables {
		for up := t; up.IsPartition && len(up.Inherits) > 0 && byOID[up.Inherits[0]] != nil; {
			up = byOID[up.Inherits[0]]
			for _, fk := range up.References {
				if fk.Child == up && !t.Partitioned() {
					inherited := *fk
					inherited.Child = t
					t.References = append(t.References, &inherited)
				}
			}
		}
	}
	for _, t := range l.tables {
		if t.shell() {
			continue
		}
		for _, part := range t.Partitions {
			t.References = append(t.References, part.References...)
		}
		for _, fk := range t.References {
			fk.Parent.ReferencedBy = append(fk.Parent.ReferencedBy, fk)
		}
	}
}

// shell reports whether t is partitioned and its partitions move as tables of their own.
func (t *Table) shell() bool { return t.Partitioned() && t.candidateKey() == nil }

func (l *Layout) watch(rules config.Tables) {
	for _, name := range rules.BucketColumns {
		l.bucketColumns = append(l.bucketColumns, strings.ToLower(name))
	}
	for _, t := range l.tables {
		list := &l.watched
		if t.Role == Unrelated {
			continue
		} else if t.Role == Ignored {
			list = &l.ignored
		}
		*list = append(*list, t.OID)
		for _, part := range t.Partitions {
			*list = append(*list, part.OID)
		}
	}
}

// Fingerprint changes when a table that matters is created, dropped, altered, truncated or rewritten.
func (l *Layout) Fingerprint(ctx context.Context, q pg.Querier) (string, error) {
	var fingerprint string
	err := q.QueryRow(ctx, definitionsQuery, l.watched, l.ignored, l.bucketColumns).Scan(&fingerprint)
	return fingerprint, err
}

// Table finds a table by its quoted name, or returns nil.
func (l *Layout) Table(quoted string) *Table {
	if i := slices.IndexFunc(l.tables, func(t *Table) bool { return t.Name.SQL() == quoted }); i >= 0 {
		return l.tables[i]
	}
	return nil
}

// Empty reports whether the database has no table at all.
func (l *Layout) Empty() bool { return len(l.tables) == 0 }

// problem is one of a layout's problems, which waits for its remedy.
type problem struct{ noted *refusal.Refusal }

func (p problem) Then(format string, args ...any) { p.noted.Remedy = fmt.Sprintf(format, args...) }

func (l *Layout) refuse(format string, args ...any) problem {
	r := refusal.New(refusal.Refused, format, args...)
	l.Problems = append(l.Problems, r)
	return problem{r}
}
