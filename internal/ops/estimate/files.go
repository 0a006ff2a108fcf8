package estimate

import (
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// files is what a server's catalog and counters say of a table with all its partitions. Asking for that reads no row.
type files struct {
	Place      int // of the table in the list that was asked for
	Bytes      float64
	Rows       float64 // by the statistics; 0 if it has none
	Current    bool    // every partition with pages has been analyzed, and the counters have run since
	Stale      float64 // rows that have changed since then
	Written    float64 // rows that have ever changed
	FillFactor float64
	Indexes    []indexFiles
}

// indexFiles is the same for an index.
type indexFiles struct {
	Definition string // equal for the same index of another partition or server
	BTree      bool
	Primary    bool
	Columns    []string  // "" for an expression
	InOrder    []float64 // each column's correlation with the rows' places; 0 if unknown
	Bytes      float64   // without the metapages
	Covers     float64
}

// The size functions hold their lock only while they look at the file.
const filesSQL = `
	WITH leaf AS MATERIALIZED (
	  SELECT place, c.oid, nspname, relname, reltuples, relpages, reloptions, pg_relation_size(c.oid) AS bytes
	    FROM unnest($1::int[], $2::text[], $3::text[]) asked(place, schema, object)
	    JOIN pg_namespace n ON nspname = schema::name JOIN pg_class c ON relnamespace = n.oid AND relname = object::name),
	leaf_index AS (
	  SELECT place, amname, indisprimary OR indisreplident AS is_primary, columns, in_order, pg_relation_size(indexrelid) AS bytes,
	         concat_ws(' ', amname, columns, indisunique, indpred IS NULL) AS definition,
	         CASE WHEN indpred IS NOT NULL AND leaf.reltuples > 0 AND ic.reltuples >= 0 THEN least(ic.reltuples / leaf.reltuples, 1) ELSE 1 END AS covers,
	         row_number() OVER (PARTITION BY leaf.oid, amname, columns, indisunique, indpred IS NULL ORDER BY ic.relname) AS nth
	    FROM leaf JOIN pg_index ON indrelid = leaf.oid JOIN pg_class ic ON ic.oid = indexrelid JOIN pg_am am ON am.oid = ic.relam,
	         LATERAL (SELECT array_agg(coalesce(a.attname::text, '') ORDER BY k.n) AS columns,
	                         array_agg(coalesce((SELECT abs(correlation) FROM pg_stats s WHERE schemaname = nspname AND tablename = leaf.relname
	                                                AND s.attname = a.attname AND NOT inherited), 0) ORDER BY k.n) AS in_order
	                    FROM unnest(indkey::int2[]) WITH ORDINALITY k(attnum, n)
	                    LEFT JOIN pg_attribute a ON attrelid = leaf.oid AND a.attnum = k.attnum) keys),
	indexes AS (
	  SELECT place, json_agg(x) AS list FROM (
	    SELECT place, definition || ' ' || nth AS definition, bool_and(amname = 'btree') AS btree, bool_or(is_primary) AS primary, min(columns) AS columns,
	           max(in_order) AS inorder, sum(greatest(bytes - current_setting('block_size')::int, 0)) AS bytes, avg(covers) AS covers
	      FROM leaf_index GROUP BY place, definition, nth) x GROUP BY place)
	SELECT tables.*, coalesce(list, '[]') FROM (
	  SELECT place, coalesce(sum(bytes), 0)::float8,
	         coalesce(sum(reltuples::float8 / relpages * bytes / current_setting('block_size')::int) FILTER (WHERE reltuples > 0 AND relpages > 0), 0)::float8,
	         coalesce(bool_and(bytes = 0 OR coalesce(pg_stat_get_last_analyze_time(oid), pg_stat_get_last_autoanalyze_time(oid)) IS NOT NULL), false),
	         sum(pg_stat_get_mod_since_analyze(oid))::float8,
	         sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid))::float8,
	         avg(coalesce((SELECT option_value::float8 / 100 FROM pg_options_to_table(reloptions) WHERE option_name = 'fillfactor'), 1))
	    FROM leaf GROUP BY place) tables LEFT JOIN indexes USING (place)`

// readFiles finds the tables by name, and so serves both shards. One that the shard lacks comes back nil.
func readFiles(ctx context.Context, q pg.Querier, tables []*schema.Table) ([]*files, error) {
	var places []int32
	var schemas, names []string
	for i, t := range tables {
		for _, leaf := range t.Leaves() {
			places, schemas, names = append(places, int32(i)), append(schemas, leaf.Name.Schema), append(names, leaf.Name.Object)
		}
	}
	found, err := pg.Rows[files](ctx, q, filesSQL, places, schemas, names)
	all := make([]*files, len(tables))
	for i := range found {
		all[found[i].Place] = &found[i]
	}
	return all, err
}

func (f *files) indexBytes(definition string) float64 {
	if i := slices.IndexFunc(f.Indexes, func(x indexFiles) bool { return x.Definition == definition }); i >= 0 {
		return f.Indexes[i].Bytes
	}
	return 0
}
