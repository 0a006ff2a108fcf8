// Package sql holds the bucketshift schema and installs it.
// It is a part of the program, not an API.
package sql

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Migrations change tables and are never edited once released. Functions hold no data, so they are replaced.
//
//go:embed *.sql migrations/*.sql
var files embed.FS

var migrations, _ = fs.Glob(files, "migrations/*.sql") // the pattern is valid

// read joins the text of some files.
func read(names ...string) (all string) {
	for _, name := range names {
		text, err := files.ReadFile(name)
		if err != nil {
			panic(err) // the files are compiled in
		}
		all += string(text)
	}
	return all
}

// functions is all that depends on the bucket column, and then all that does not.
func functions(id Identity) string {
	all := keyFunctions(id.Space, id.Fit) + read("failover.sql", "guard.sql", "vacated.sql", "unpublish.sql", "driver.sql")
	if id.Space.KeyIsName() {
		all += read("shortcuts.sql")
	}
	return all + "SELECT bucketshift.review_hindrances();"
}

// Identity is what a database records about itself.
type Identity struct {
	Name    string // empty on a catalog that is no shard
	Cluster string
	Catalog string // the shard that holds the catalog, unless the configuration names it
	Space   keyspace.Space
	Fit     keyspace.Fit // it is written into the functions, and not read back
}

// Version is the schema version that this program reads and writes.
func Version() int { return len(migrations) }

// Install creates or upgrades the schema in one transaction, and then drops what is no longer read. It is safe to run again.
func Install(ctx context.Context, conn *pgx.Conn, id Identity) error {
	err := pg.WithShortLock(ctx, conn, pg.OwnSchema, func(tx pgx.Tx) error {
		if err := migrate(ctx, tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, functions(id)+privileges+backups)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `
			INSERT INTO bucketshift.shard (name, cluster, catalog, bucket_kind, enforced) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			id.Name, id.Cluster, id.Catalog, id.Space.String(), id.Space.WholeTables())
		return err
	})
	if err != nil {
		return err
	}
	return pg.ExecWithShortLock(ctx, conn, pg.OwnSchema, read("retired.sql"))
}

// Default privileges may have opened the schema, its tables or bucketshift's own functions to the application, or closed the guard to it.
// SELECT stays with whoever has it: backups need it, and it gives no hold on a bucket.
const privileges = `
	DO $$
	DECLARE r record;
	BEGIN
	  FOR r IN SELECT DISTINCT o.name, a.grantee, a.privilege_type FROM (
	             SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class WHERE relnamespace = 'bucketshift'::regnamespace
	             UNION ALL SELECT 'FUNCTION ' || oid::regprocedure, proowner, proacl FROM pg_proc
	                        WHERE pronamespace = 'bucketshift'::regnamespace AND NOT starts_with(proname, 'enforce_')
	             UNION ALL SELECT 'SCHEMA bucketshift', nspowner, nspacl FROM pg_namespace WHERE nspname = 'bucketshift'
	           ) o(name, owner, acl), aclexplode(o.acl) a WHERE a.grantee <> o.owner AND a.privilege_type <> 'SELECT' LOOP
	    EXECUTE format('REVOKE %s ON %s FROM %s', r.privilege_type, r.name, CASE r.grantee WHEN 0 THEN 'PUBLIC' ELSE r.grantee::regrole::text END);
	  END LOOP;
	END $$;
	GRANT USAGE ON SCHEMA bucketshift TO PUBLIC;
	GRANT SELECT ON bucketshift.route TO PUBLIC;
	GRANT EXECUTE ON FUNCTION bucketshift.canon, bucketshift.refuse_key, bucketshift.lock_key, bucketshift.admit, bucketshift.enter, bucketshift.enter_read,
	  bucketshift.owns, bucketshift.take_over, bucketshift.key_space, bucketshift.bucket_of, bucketshift.locate,
	  bucketshift.has_left TO PUBLIC;
	DO $$ BEGIN
	  IF to_regproc('bucketshift.point_of') IS NOT NULL THEN
	    GRANT EXECUTE ON FUNCTION bucketshift.point_of, bucketshift.span_of TO PUBLIC;
	  ELSE
	    GRANT SELECT ON bucketshift.guard_at_rest, bucketshift.guard_moving TO PUBLIC;
	    GRANT EXECUTE ON FUNCTION bucketshift.note_entered, bucketshift.signed_with TO PUBLIC;
	  END IF;
	END $$;`

// pg_dump fails on a single table or sequence that it may not read. So ours are open to the database's owner, and to each role
// that owns or was granted all the others. They are not open to everyone, since they hold keys of the application's rows.
const backups = `
	DO $$
	DECLARE reader text;
	BEGIN
	  FOR reader IN WITH theirs AS (
	                  SELECT c.oid, coalesce(relacl, acldefault('r', relowner)) AS acl FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	                   WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'bucketshift')
	                     AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'))
	                SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM theirs, aclexplode(acl)
	                 WHERE privilege_type = 'SELECT' GROUP BY grantee HAVING count(DISTINCT oid) = (SELECT count(*) FROM theirs)
	                UNION SELECT 'pg_database_owner' LOOP
	    EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA bucketshift TO %1$s; GRANT SELECT ON ALL SEQUENCES IN SCHEMA bucketshift TO %1$s', reader);
	  END LOOP;
	END $$;`

func migrate(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `
		SELECT pg_advisory_xact_lock(hashtextextended('bucketshift install', 0));
		SET LOCAL client_min_messages = warning;
		CREATE SCHEMA IF NOT EXISTS bucketshift;
		CREATE TABLE IF NOT EXISTS bucketshift.migration (version integer PRIMARY KEY)`)
	if err != nil {
		return err
	}
	var have int
	if err := tx.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM bucketshift.migration`).Scan(&have); err != nil {
		return err
	}
	if have > Version() {
		return refusal.New(refusal.Refused, "the bucketshift schema has version %d, and this program knows %d", have, Version()).
			Then("use a newer bucketshift")
	}
	for i := have; i < Version(); i++ {
		if _, err := tx.Exec(ctx, fmt.Sprintf("%s;\nINSERT INTO bucketshift.migration VALUES (%d)", read(migrations[i]), i+1)); err != nil {
			return fmt.Errorf("%s: %w", migrations[i], err)
		}
	}
	return nil
}
