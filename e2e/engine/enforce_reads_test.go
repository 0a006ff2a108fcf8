package engine

import (
	"fmt"
	"testing"
)

// Each follower has a trigger function of its own.
func TestEnforceDoesNotReadEveryFunctionForEachTable(t *testing.T) {
	t.Parallel()
	const tables, tuples = 40, `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_sys_tables WHERE relname = 'pg_proc'`
	d := database{both: "CREATE TABLE docs (id int PRIMARY KEY, bucket int NOT NULL);", source: "INSERT INTO docs VALUES (1, 42)"}
	for i := range tables {
		d.both += fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, doc%[1]d int NOT NULL REFERENCES docs);", i)
		d.config += fmt.Sprintf("[tables.t%d]\nfollows = \"docs\"\n", i)
	}
	c := d.start(t)
	read := counted(c, tuples, func() { c.Must("enforce", "on") })
	if read == 0 || read > 2*tables*tables {
		t.Errorf("for %d tables on each of two shards, enforce read %d rows of pg_proc", tables, read)
	}
	wantRows(t, c.DB("s0").Query(`SELECT DISTINCT has_function_privilege('public', oid, 'EXECUTE')::text FROM pg_proc
		WHERE starts_with(proname, 'enforce_') AND prosecdef`), []string{"false"})
}
