package readiness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// configTable is a table whose rows are configuration: an extension's, or a framework's table of migrations.
type configTable struct {
	Name, Bare, Extension string
	Condition             string // a WHERE clause that leaves out the rows which the extension comes with
	Grant                 string // what the role needs before it may read all rows, or ""
	Columns, Key, Serials []string

	migrations bool
	rows       map[string]row // by their keys, as people read them
}

type row map[string]json.RawMessage

// No more rows of one table are read.
const maxRows = 100_000

// tablesSQL lists the extensions' configuration tables, and the tables in $1. It leaves out those that a dump
// includes although they describe one server, such as TimescaleDB's list of chunks.
const tablesSQL = `
	SELECT json_build_object('name', c.oid::regclass::text, 'bare', relname, 'extension', extname, 'condition', condition,
	         'grant', CASE WHEN NOT has_schema_privilege(relnamespace, 'USAGE') OR NOT has_table_privilege(c.oid, 'SELECT')
	                       THEN format('GRANT USAGE ON SCHEMA %s TO %I; GRANT SELECT ON %s TO %2$I;', relnamespace::regnamespace, current_user, c.oid::regclass)
	                       WHEN row_security_active(c.oid) THEN format('ALTER ROLE %I BYPASSRLS;', current_user) END,
	         'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum),
	         'key', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
	                       WHERE indrelid = c.oid AND indisprimary ORDER BY attname),
	         'serials', ARRAY(SELECT attname FROM pg_depend JOIN pg_sequence ON seqrelid = objid JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
	                           WHERE classid = c.tableoid AND refclassid = c.tableoid AND refobjid = c.oid)), n
	  FROM (SELECT extname, relid, condition, NULL::bigint AS n, place FROM pg_extension, unnest(extconfig, extcondition) WITH ORDINALITY t(relid, condition, place)
	         WHERE extname NOT IN ('timescaledb', 'citus', 'pglogical')
	        UNION ALL SELECT NULL, relid, NULL, n, n FROM unnest($1::oid[]) WITH ORDINALITY t(relid, n)) listed,
	       LATERAL (SELECT tableoid, * FROM pg_class WHERE oid = relid AND relkind = 'r' OFFSET 0) c
	 WHERE (extname, relname) IS DISTINCT FROM ('pg_cron', 'job_run_details') ORDER BY extname, place`

// ownColumns lists, by extension, the columns in which each shard has values of its own.
var ownColumns = map[string][]string{
	"pg_cron":    {"jobid", "nodename", "nodeport", "database"},
	"pg_partman": {"maintenance_last_run", "undo_in_progress", "sub_partition_set_full", "async_partitioning_in_progress"},
}

func (s *State) askTables(p *pipeline.Pipeline) {
	logs := slices.DeleteFunc(s.Layout.Tables(), func(t *schema.Table) bool {
		return t.MigrationKey() == nil || t.WholeIn != "" || t.Role != schema.Ignored && t.Role != schema.Unrelated
	})
	p.Add(tablesSQL, pipeline.Text(pg.OIDArray(schema.OIDs(logs)))).Scan(func(r pipeline.Row) error {
		t := &configTable{rows: map[string]row{}, migrations: r[1] != nil}
		if err := json.Unmarshal(r[0], t); err != nil {
			return err
		}
		switch {
		case t.migrations:
			t.Key = logs[r.Int(1)-1].MigrationKey()
		case t.Extension == "pg_cron": // the others are jobs in other databases
			t.Key, t.Condition = []string{"jobname", "username"}, "WHERE database = current_database()"
		case len(t.Key) == 0:
			t.Key = t.Columns
		}
		t.Columns = slices.DeleteFunc(t.Columns, func(c string) bool { return slices.Contains(ownColumns[t.Extension], c) })
		if !s.rules.MayDiffer(t.id()) {
			s.tables = append(s.tables, t)
		}
		return nil
	})
}

func (t *configTable) id() string { return "rows of " + t.Name }

func (s *State) readRows(ctx context.Context) error {
	var p pipeline.Pipeline
	for _, t := range s.tables {
		if t.Grant != "" {
			continue
		}
		read := 0
		p.Once(fmt.Sprintf("SELECT to_json(listed.*) FROM (SELECT * FROM %s %s LIMIT %d) listed", t.Name, t.Condition, maxRows+1)).Scan(func(r pipeline.Row) error {
			if read++; read > maxRows {
				return refusal.New(refusal.Refused, "%s has more than %d rows, which is too many to compare", t.Name, maxRows).
					Then("keep it current on each shard yourself, and put this at the top of the configuration:\nmay_differ = [%q]", t.id())
			}
			var values row
			err := json.Unmarshal(r[0], &values)
			t.rows[t.keyOf(values)] = values
			return err
		})
	}
	return p.To(ctx, s.DB)
}

func (r row) text(column string) (text string) {
	if json.Unmarshal(r[column], &text) != nil {
		return string(r[column]) // it is no string
	}
	return text
}

func (t *configTable) keyOf(r row) string {
	key := pg.List(t.Key, ", ", func(_ int, column string) string { return r.text(column) })
	if t.Extension == "pg_cron" && r.text("jobname") == "" { // its command may hold a secret
		key = fmt.Sprintf("%s %.4x%s", r.text("schedule"), sha256.Sum256(r["command"]), key)
	}
	return key
}

// insert is the statements that give rows to the other shard's table.
func (t *configTable) insert(theirs *configTable, rows ...row) []string {
	columns := seq.Filter(t.Columns, func(c string) bool { return slices.Contains(theirs.Columns, c) })
	names := pg.Idents(columns)
	values := names
	if t.Extension == "pg_cron" { // the default is NULL over a socket
		names, values = names+", nodeport", values+", current_setting('port')::int"
	}
	text, _ := json.Marshal(rows) // they came from JSON
	statements := []string{fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM json_populate_recordset(NULL::%[1]s, %[4]s)",
		t.Name, names, values, pg.Literal(string(text)))}
	for _, c := range t.Serials {
		if slices.Contains(columns, c) {
			statements = append(statements, fmt.Sprintf("SELECT setval(pg_get_serial_sequence(%s, %s), max(%s)) FROM %s",
				pg.Literal(t.Name), pg.Literal(c), pg.Ident(c), t.Name))
		}
	}
	return statements
}

func (s *State) compareRows(other *State) (differences []Difference) {
	for _, t := range s.tables {
		theirs := cmp.Or(seq.Find(other.tables, func(o *configTable) bool { return o.Name == t.Name }), &configTable{Columns: t.Columns})
		switch {
		case t.Grant != "" || theirs.Grant != "": // Unreadable names it
		case t.migrations:
			differences = append(differences, t.compareMigrations(theirs, other.Name)...)
		case !s.rules.MayDiffer("extension " + t.Extension):
			differences = append(differences, s.compareConfiguration(t, theirs, other)...)
		}
	}
	return differences
}

// Unreadable refuses each table whose rows cannot be compared.
func (s *State) Unreadable() (causes []*refusal.Refusal) {
	for _, t := range s.tables {
		if t.Grant != "" {
			causes = append(causes, refusal.New(refusal.Refused, "the role may not read all of %s, which must be alike on every shard", refusal.Printable(t.Name)).
				Then("%s -- or, in the configuration: may_differ = [%q]", t.Grant, t.id()))
		}
	}
	return causes
}

// compareMigrations offers to copy the rows only into an empty table. Otherwise a missing row is a migration that has yet to run.
func (t *configTable) compareMigrations(theirs *configTable, shard string) []Difference {
	keys := slices.Sorted(maps.Keys(t.rows))
	missing := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return theirs.rows[key] != nil })
	if len(missing) == 0 {
		return nil
	}
	d := Difference{ID: t.id(), Weight: Blocking, migrations: true, Remedy: "-- run your framework's migrations on " + shard}
	d.Detail = fmt.Sprintf(" (%d, up to %s)", len(missing), refusal.Printable(missing[len(missing)-1]))
	if len(theirs.rows) == 0 {
		rows := seq.Map(keys, func(key string) row { return t.rows[key] })
		d.stage, d.statements, d.Remedy = last, t.insert(theirs, rows...), "-- bucketshift init --copy-schema brings the "+t.id()
	}
	if t.Bare == "ar_internal_metadata" { // Rails writes it when it first needs it
		d.Weight, d.migrations = Harmless, false
	}
	return []Difference{d}
}

func (s *State) compareConfiguration(t, theirs *configTable, other *State) (differences []Difference) {
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		ours, their := t.rows[key], theirs.rows[key]
		differs := func(c string) bool { return slices.Contains(theirs.Columns, c) && string(ours[c]) != string(their[c]) }
		if their != nil && !slices.ContainsFunc(t.Columns, differs) {
			continue
		}
		d := Difference{ID: fmt.Sprintf("row (%s) of %s", key, t.Name), Weight: Blocking, Otherwise: their != nil, stage: last, statements: t.insert(theirs, ours)}
		if t.Extension == "pg_partman" && !s.fitPartitionSet(&d, ours.text("parent_table")+ours.text("sub_parent"), other) {
			continue
		}
		if t.Bare == "custom_time_partitions" { // it lists the partitions, which each shard makes at its own time
			d.Weight = Harmless
		}
		d.Remedy = "-- bucketshift init --copy-schema brings " + refusal.Printable(d.ID) + ", which may hold a secret"
		if t.Extension == "pg_partman" || strings.HasPrefix(t.Extension, "postgis") {
			d.Remedy = script(d.statements)
		}
		if their != nil {
			d.stage, d.Remedy = byHand, t.replace(ours, their, seq.Filter(t.Columns, differs), d.Remedy)
		}
		differences = append(differences, d)
	}
	return differences
}

// replace is the remedy for a row that differs in some columns. insert is the one for a row that is missing.
func (t *configTable) replace(ours, theirs row, columns []string, insert string) string {
	key := t.Key
	if t.Extension == "pg_cron" {
		key = []string{"jobid"}
	}
	where := pg.List(key, " AND ", func(_ int, c string) string { return pg.Ident(c) + " = " + pg.Literal(theirs.text(c)) })
	if t.Extension != "pg_partman" { // there, other rows would be deleted with it
		return fmt.Sprintf("DELETE FROM %s WHERE %s;\n%s", t.Name, where, insert)
	}
	names := pg.Idents(columns)
	text, _ := json.Marshal(ours) // it came from JSON
	return fmt.Sprintf("UPDATE %s SET (%s) = (SELECT %[2]s FROM json_populate_record(NULL::%[1]s, %[3]s)) WHERE %[4]s;", t.Name, names, pg.Literal(string(text)), where)
}

// fitPartitionSet reports whether pg_partman's row for a table counts. A row without its table fails all maintenance.
func (s *State) fitPartitionSet(d *Difference, parent string, other *State) bool {
	namespace, name, _ := strings.Cut(parent, ".")
	t := s.Layout.Table(schema.Name{Schema: namespace, Object: name}.SQL())
	if t == nil {
		return false // it is another tenant's
	}
	d.needsTable = other.Layout.Table(t.ID()) == nil
	if t.WholeIn != "" && t.Role == schema.Ignored {
		d.Weight = Harmless
	}
	return !d.needsTable || !t.IsPartition
}
