// Package tables tests that every kind of table is moved exactly, or refused with the cause.
package tables

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// contents is a database's rows as text, each behind its table's name, sorted.
type contents struct{ bucket, others []string }

// oracle reads a database without any of bucketshift's own SQL.
type oracle struct {
	bucket string
	where  map[string]string // by table, where tenant_id does not tell
	shared []string
}

func (o oracle) read(db *pgtest.DB) (c contents) {
	var selects []string
	for _, line := range db.Query(`
		SELECT format('%I.%I', nspname, relname), bool_or(attname = 'tenant_id'), string_agg(quote_ident(attname), ', ' ORDER BY attname)
		  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		 WHERE relkind = 'r' AND nspname NOT IN ('pg_catalog', 'information_schema', 'bucketshift') GROUP BY 1`) {
		parts := strings.SplitN(line, "|", 3)
		where := o.where[parts[0]]
		if where == "" {
			where = map[string]string{"t": "tenant_id::text = " + pg.Literal(o.bucket), "f": "false"}[parts[1]]
		}
		if !slices.Contains(o.shared, parts[0]) {
			selects = append(selects, fmt.Sprintf("SELECT (%s) IS TRUE, %s, ROW(%s)::text FROM ONLY %s", where, pg.Literal(parts[0]), parts[2], parts[0]))
		}
	}
	for _, line := range db.Query(`SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; SET extra_float_digits = 3; SET bytea_output = hex;` +
		strings.Join(selects, " UNION ALL ")) {
		if row, ours := strings.CutPrefix(line, "t|"); ours {
			c.bucket = append(c.bucket, row)
		} else {
			c.others = append(c.others, line[2:])
		}
	}
	slices.Sort(c.bucket)
	slices.Sort(c.others)
	return c
}

func wantRows(t *testing.T, what string, got, want []string) {
	t.Helper()
	if diff := pgtest.DiffRows(got, want); diff != "" {
		t.Errorf("%s: %s", what, diff)
	}
}

// wantWholeReferences has the server check every foreign key again, as a restore would.
func wantWholeReferences(db *pgtest.DB) {
	db.Exec(`BEGIN; DO $$ DECLARE k record; BEGIN
		  FOR k IN SELECT conrelid::regclass AS t, pg_get_constraintdef(oid) AS definition FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 LOOP
		    EXECUTE format('ALTER TABLE %s ADD %s', k.t, k.definition);
		  END LOOP;
		END $$; ROLLBACK`)
}
