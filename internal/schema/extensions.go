package schema

import (
	"context"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// extensions is what a layout knows of the two extensions that keep tables with the application's columns.
type extensions struct {
	partman     string // its schema, or ""
	hypertables map[Name]bool
}

func (e *extensions) ask(f *pipeline.Pipeline) {
	f.Add(`SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'pg_partman'`).
		Each(func(row pipeline.Row) { e.partman = string(row[0]) })
}

// findHypertables takes a round trip only where TimescaleDB is installed.
func (e *extensions) findHypertables(ctx context.Context, tx *pipeline.Tx, all []*Table) error {
	catalog := Name{Schema: "_timescaledb_catalog", Object: "hypertable"}
	if !slices.ContainsFunc(all, func(t *Table) bool { return t.Name == catalog }) {
		return nil
	}
	e.hypertables = map[Name]bool{}
	tx.Once("SELECT schema_name, table_name FROM " + catalog.SQL()).
		Each(func(row pipeline.Row) { e.hypertables[Name{Schema: string(row[0]), Object: string(row[1])}] = true })
	return tx.Flush(ctx)
}

// ofTimescale is true of TimescaleDB's catalog, and of the chunks in which it keeps the rows of hypertables.
func (t *Table) ofTimescale() bool { return strings.HasPrefix(t.Name.Schema, "_timescaledb_") }

// IsHypertable reports whether TimescaleDB keeps the rows of one of the application's tables.
func (l *Layout) IsHypertable(t *Table) bool {
	return l.extensions.hypertables[t.Name] && !t.ofTimescale()
}

// takeInternal takes out of the layout the tables that an extension keeps for itself, and ignores them: a column named
// like the bucket column means nothing there. Other extensions' tables may hold tenants' rows, and get rules like any table.
func (l *Layout) takeInternal() (internal []*Table) {
	templates := map[Name]bool{}
	for _, t := range l.tables {
		if name := "template_" + t.Name.Schema + "_" + t.Name.Object; t.Partitioned() && l.extensions.partman != "" {
			templates[Name{Schema: l.extensions.partman, Object: name[:min(len(name), maxNameBytes)]}] = true
		}
	}
	l.tables = slices.DeleteFunc(l.tables, func(t *Table) bool {
		if !t.ofTimescale() && !templates[t.Name] {
			return false
		}
		t.Role, t.InExtension, internal = Ignored, t.ofTimescale(), append(internal, t)
		return true
	})
	return internal
}

// The server cuts a longer name short.
const maxNameBytes = 63

// refuseHypertables refuses tables whose rows are elsewhere, and once compressed are in no form that a move can read or
// follow. Their other problems then do not matter, and are dropped.
func (l *Layout) refuseHypertables() {
	for _, t := range l.tables {
		if !l.IsHypertable(t) || t.Role == Ignored || t.Role == Unrelated {
			continue
		}
		for i := len(l.Problems) - 1; i >= 0; i-- {
			if l.problemTables[i] == t {
				l.Problems, l.problemTables = slices.Delete(l.Problems, i, i+1), slices.Delete(l.problemTables, i, i+1)
			}
		}
		l.Blame(t, refusal.New(refusal.Refused, "%s is a TimescaleDB hypertable, whose rows bucketshift cannot move", t).
			Then("# make it a partitioned table; or leave its rows behind:\n%s\nignore = true", t.Section()))
	}
}
