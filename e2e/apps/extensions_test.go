//go:build apps

package apps

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestPartmanGoesOnMakingPartitionsOnTheNewShard(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	kind := "'native'"
	if s0.Value(`SELECT default_version >= '5' FROM pg_available_extensions WHERE name = 'pg_partman'`) == "t" {
		kind = "'range'"
	}
	s0.Exec(`
		CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
		CREATE TABLE hits (bucket int NOT NULL, id bigint NOT NULL) PARTITION BY RANGE (id);
		SELECT partman.create_parent(p_parent_table := 'public.hits', p_control := 'id', p_type := ` + kind + `, p_interval := '100', p_premake := 2);
		INSERT INTO hits SELECT 42, generate_series(1, 50)`)
	c.Discover("--bucket-column", "bucket")
	c.Init("--copy-schema").Expect(refusal.Done, "row (public.hits) of partman.part_config")

	// Maintenance makes partitions on the source alone, since only it has rows.
	s0.Exec(`INSERT INTO hits VALUES (42, 250); SELECT partman.run_maintenance(); INSERT INTO hits VALUES (42, 350)`)
	c.Run("move", "42", "--to", "s1").Expect(refusal.Refused, "hits_p300", "init --copy-schema")
	c.Must("init", "--copy-schema")
	s1.Exec(`UPDATE partman.part_config SET premake = 9`)
	s1.Exec(check(c, toS1...).one(t, "error", "s1", "row (public.hits) of partman.part_config").Remedy)
	c.Move("42", "s1")

	const night = `SELECT partman.run_maintenance(); SELECT count(*), (SELECT count(*) FROM hits) FROM pg_inherits WHERE inhparent = 'hits'::regclass`
	s1.Want(night, "\n7|52")
	s0.Want(night, "\n7|52")
	s1.Exec(`SELECT bucketshift.enter('42'); INSERT INTO hits VALUES (42, 550)`)
	c.Must("rollback", "42")
	s0.Want(`SELECT id FROM hits_p500`, "550")
}

func TestRulesThatCheckProposesFitWholeTablesBesidePartman(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: "tables", Config: "[buckets]\nbilling = ['billing.*']\n"})
	// The template is as create_parent makes it, whose arguments differ between versions.
	c.DB("s0").Exec(`
		CREATE SCHEMA billing; CREATE TABLE billing.invoices (id int PRIMARY KEY);
		CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1);
		CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
		CREATE TABLE hits (id bigint) PARTITION BY RANGE (id);
		CREATE TABLE partman.template_public_hits (LIKE hits)`)
	c.Must("init", "--copy-schema")
	c.Run("check", "billing", "--to", "s1").Expect(refusal.Refused, "list it under [buckets]")
}

func TestCronJobsAndPostGISSystemsReachTheNewShard(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{
		Shards: []string{"s0", "s1"}, Config: patientPause + shopRules,
		Settings: localpg.Settings{"shared_preload_libraries": "pg_cron", "cron.database_name": "app"},
	})
	s0, s1 := c.DB("s0"), c.DB("s1")
	// The jobs are for the 30th of February.
	s0.Exec(shopTables + shopRows + `
		CREATE EXTENSION pg_cron; SELECT cron.schedule('nightly', '0 3 30 2 *', 'SELECT ''hunter2'''), cron.schedule('0 4 30 2 *', 'VACUUM');
		CREATE EXTENSION postgis; ALTER TABLE orders ADD place geometry(Point, 900001) DEFAULT 'SRID=900001;POINT(1 2)';
		INSERT INTO spatial_ref_sys SELECT 900001, 'own', 1, srtext, proj4text FROM spatial_ref_sys WHERE srid = 3857`)
	c.Init("--copy-schema")
	s0.Exec(`SELECT cron.schedule('nightly', '0 5 30 2 *', 'SELECT ''hunter2''')`)
	changed := check(c, toS1...).one(t, "error", "s1", "row (nightly, postgres) of cron.job")
	if strings.Contains(changed.Remedy, "hunter2") {
		t.Errorf("the remedy shows a job's command: %s", changed.Remedy)
	}
	s1.Exec(changed.Remedy)
	c.Must("init", "--copy-schema")
	c.Move("42", "s1")
	const facts = `
		SELECT jobname, schedule, command, nodeport = current_setting('port')::int FROM cron.job ORDER BY 2;
		SELECT ST_AsText(ST_Transform(place, 4326)) FROM orders WHERE id = 4201`
	s1.Want(facts, s0.Value(facts))
}
