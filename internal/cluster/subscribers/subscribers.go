// Package subscribers finds the logical replication of others that bucketshift could halt.
package subscribers

import (
	"context"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// CopyTables is how a subscriber gets the tables that it lacks. It then goes on by itself.
const CopyTables = "pg_dump --schema-only --schema=bucketshift --no-owner --no-acl SHARD | psql SUBSCRIBER"

// Publishes is true if the row p of pg_publication is not bucketshift's, and takes in the row c of pg_class or the root of that.
const Publishes = `pubname !~ '^bucketshift_' AND (puballtables
	OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (c.oid, pg_partition_root(c.oid)))
	OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = c.relnamespace))`

// Publication takes in every table of the bucketshift schema, present or future.
// Its subscribers halt at the first change to a table or column that they lack.
type Publication struct {
	Name   string // quoted where SQL needs it
	Narrow string // statements that take the schema out of it
}

// PublicationsSQL lists a database's publications that include the bucketshift schema.
// Narrow is one transaction, or a subscriber would meet changes from a time without its publication.
const PublicationsSQL = `
	SELECT quote_ident(pubname), CASE WHEN NOT puballtables THEN format('ALTER PUBLICATION %I DROP TABLES IN SCHEMA bucketshift;', pubname)
	  ELSE format('BEGIN; DROP PUBLICATION %1$I; CREATE PUBLICATION %1$I%s WITH (publish = %L, publish_via_partition_root = %s%s); COMMIT;', pubname,
	    (SELECT ' FOR TABLES IN SCHEMA ' || string_agg(quote_ident(nspname), ', ' ORDER BY nspname) FROM pg_namespace
	      WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'bucketshift')),
	    concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
	                    CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END),
	    pubviaroot::text, CASE to_jsonb(p) ->> 'pubgencols' WHEN 's' THEN ', publish_generated_columns = stored' END) END
	  FROM pg_publication p
	 WHERE puballtables OR oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = to_regnamespace('bucketshift'))
	 ORDER BY pubname`

// Publications runs PublicationsSQL.
func Publications(ctx context.Context, q pg.Querier) ([]Publication, error) {
	return pg.Rows[Publication](ctx, q, PublicationsSQL)
}

// Warning is what to say of a database that has the schema already.
func (p Publication) Warning() *refusal.Refusal {
	return refusal.New(refusal.Refused, "publication %s includes the bucketshift schema: a subscriber halts if it lacks one of those tables or columns, and an upgrade adds some", p.Name).
		Then("%s\n-- or give each subscriber the tables, and after an upgrade also add the new columns: %s", p.Narrow, CopyTables)
}
