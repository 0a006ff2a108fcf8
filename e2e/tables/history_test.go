package tables

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const (
	historyTables = `
		CREATE TABLE projects (id int PRIMARY KEY, tenant_id int NOT NULL);
		CREATE TABLE invoices (id int PRIMARY KEY, tenant_id int NOT NULL);
		CREATE TABLE versions (id int PRIMARY KEY, item_type text NOT NULL, item_id int NOT NULL);`
	followProjects = `tables.versions.follows = [{ table = "projects", on = { item_id = "id" }, when = { item_type = "Project" } }, `
)

func TestEnforceLetsAnAuditTrailRecordADelete(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "tenant_id", Config: followProjects + "]"})
	c.ExecAll(historyTables)
	s0 := c.DB("s0")
	s0.Exec(`INSERT INTO projects SELECT g, 1 FROM generate_series(1, 4) g`)
	c.Must("init")
	c.Must("enforce", "on")
	if err := s0.Try(`INSERT INTO versions VALUES (9, 'Project', 9)`); pg.Code(err) != "23503" {
		t.Errorf("a row of no bucket, outside any guard: %v", err)
	}
	s0.Exec(`INSERT INTO versions VALUES (1, 'Project', 1); DELETE FROM projects WHERE id = 1`)
	s0.Exec(`DELETE FROM projects WHERE id = 2; INSERT INTO versions VALUES (2, 'Project', 2)`)
	// A job writes the history later.
	s0.Exec(`DELETE FROM projects WHERE id = 3`)
	s0.Exec(`BEGIN; SELECT bucketshift.enter('1'); INSERT INTO versions VALUES (3, 'Project', 3), (4, 'Project', 4); COMMIT`)
	c.Run("check").Expect(refusal.Done, "3 rows of public.versions follow a row that is gone")

	c.Move("1", "s1")
	c.DB("s1").Exec(`INSERT INTO versions VALUES (5, 'Project', 4); DELETE FROM projects WHERE id = 4`)
	c.DB("s1").Want(`SELECT string_agg(id::text, ' ' ORDER BY id) FROM versions`, "4 5")
}

func TestRowsThatHadStayedAreSentAfterTheirTenant(t *testing.T) {
	t.Parallel()
	const (
		before = followProjects + `{ ignore = true, when = { item_type = "Invoice" } }]
			tables.labels.ignore = true
			tables.files.ignore = true
			tables.uploads.ignore = true`
		after = followProjects + `{ table = "invoices", on = { item_id = "id" }, when = { item_type = "Invoice" } }]
			tables.files.owned_by = "uploads"
			tables.uploads.follows = "projects"`
		contents = `
			SELECT (SELECT string_agg(id::text, ' ' ORDER BY id) FROM versions), (SELECT string_agg(name, ' ' ORDER BY name) FROM labels),
			       (SELECT string_agg(id::text, ' ' ORDER BY id) FROM uploads), (SELECT string_agg(id::text, ' ' ORDER BY id) FROM files)`
	)
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketColumn: "tenant_id", Config: before})
	c.ExecAll(historyTables + `
		CREATE TABLE labels (tenant_id int, name text); ALTER TABLE labels REPLICA IDENTITY FULL;
		CREATE TABLE files (id int PRIMARY KEY);
		CREATE TABLE uploads (id int PRIMARY KEY, project_id int NOT NULL REFERENCES projects, file_id int REFERENCES files)`)
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`
		INSERT INTO projects VALUES (1, 1), (2, 2), (3, 3), (4, 1); INSERT INTO invoices TABLE projects;
		INSERT INTO versions VALUES (1, 'Project', 1), (2, 'Invoice', 1), (3, 'Invoice', 2), (4, 'Invoice', 3);
		INSERT INTO labels VALUES (1, 'a'), (1, 'a'), (1, 'a'), (3, 'c');
		INSERT INTO files VALUES (1), (3); INSERT INTO uploads VALUES (1, 1, 1), (3, 3, 3), (4, 4, NULL)`)
	c.Must("init")
	c.Must("move", "1", "2", "--to", "s1")
	s1.Exec(`INSERT INTO labels VALUES (1, 'a'); INSERT INTO versions VALUES (2, 'Project', 2); DELETE FROM projects WHERE id = 4`)
	s0.Exec(`UPDATE invoices SET id = 20 WHERE id = 2; UPDATE versions SET item_id = 20 WHERE id = 3`)
	c.Configure(after)

	const remedy = "bucketshift cleanup 1 --now --send"
	c.Run("cleanup", "1", "--now").Expect(refusal.Refused, "had stayed behind", remedy)
	c.Run("cleanup", "2", "--now", "--send").Expect(refusal.Refused, "a write skipped the guard")
	c.Run("cleanup", "1", "--now", "--send").Expect(refusal.Refused, "versions_pkey")
	s0.Exec(`UPDATE versions SET id = 12 WHERE id = 2`)
	c.Run("cleanup", "1", "--now", "--send").Expect(refusal.Refused, "(id)=(4) of public.projects")
	s1.Want(contents, "1 2|a||")
	s0.Exec(`DELETE FROM uploads WHERE id = 4`)
	c.Run("rollback", "1").Expect(refusal.Refused, remedy)
	c.Must("cleanup", "1", "--now", "--send")
	s1.Want(contents, "1 2 12|a a a|1|1")
	s0.Want(contents, "3 4|c|3|3")
	wantWholeReferences(s1)
}
