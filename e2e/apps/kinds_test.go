package apps

import (
	"testing"
)

func TestCheckPrintsAnIndexThatServesAConversion(t *testing.T) {
	t.Parallel()
	c := shop(t)
	s0 := c.DB("s0")
	c.ExecAll(`CREATE TABLE files (id uuid PRIMARY KEY, bucket int NOT NULL); CREATE TABLE notes (id int PRIMARY KEY, kind text, about varchar)`)
	c.Configure(patientPause + shopRules + `[tables.notes]
		follows = [{ table = "orders", on = { about = "id" }, when = { kind = "Order" } }, { table = "files", on = { about = "id" }, when = { kind = "File" } }]`)
	s0.Exec(`INSERT INTO files VALUES (md5('1')::uuid, 42);
		INSERT INTO notes SELECT n, 'Order', n::text FROM generate_series(1, 20000) n UNION ALL SELECT -n, 'File', md5(n::text) FROM generate_series(1, 20000) n`)
	findings{check(c, toS1...).one(t, "warning", "s0", "conversion of public.notes.about")}.paste(c)
	for _, f := range check(c, toS1...).about("conversion") {
		if f.Shard == "s0" {
			t.Errorf("the remedy has not helped: %s", f.Remedy)
		}
	}
	s0.Exec(`ANALYZE`)
	c.Move("42", "s1")
	c.DB("s1").Want(`SELECT count(*) FROM notes`, "21")
	s0.Await("both indexes to have been used", `SELECT count(*) = 2 FROM pg_stat_user_indexes WHERE relname = 'notes' AND indexrelname <> 'notes_pkey' AND idx_scan > 0`)
}
