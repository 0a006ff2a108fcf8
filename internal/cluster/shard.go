package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// BucketsIn finds the buckets that have rows, each with a table that shows it. among narrows the search, unless it is nil.
func BucketsIn(ctx context.Context, q pg.Querier, layout *schema.Layout, kind keyspace.Kind, among []string) (map[string]*schema.Table, error) {
	found := map[string]*schema.Table{}
	for _, t := range layout.Moving {
		if t.Follows != nil || among != nil && len(among) == 0 || found[t.WholeIn] != nil && t.WholeIn != "" {
			continue
		}
		if t.WholeIn != "" { // the layout is of the buckets to look among
			err := pg.Scan(ctx, q, "SELECT FROM "+t.From()+" LIMIT 1", nil, func([][]byte) error { found[t.WholeIn] = t; return nil })
			if err != nil {
				return nil, fmt.Errorf("looking for rows in %s: %w", t, err)
			}
			continue
		}
		column := "t." + pg.Ident(t.Bucket.Name)
		query, args := fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %[1]s", column, t.From()), []any(nil)
		if among != nil {
			cast := map[keyspace.Kind]string{keyspace.Integer: "bigint", keyspace.Numeric: "numeric", keyspace.UUID: "uuid", keyspace.Char: "bpchar", keyspace.Text: "text", keyspace.Caseless: "citext"}[kind]
			query, args = query+fmt.Sprintf("::%s = ANY ($1::text[]::%[1]s[])", cast), []any{among}
		} else if skips, err := canSkip(ctx, q, t); err != nil {
			return nil, err
		} else if !skips {
			query += " IS NOT NULL"
		} else {
			query = fmt.Sprintf(`
				WITH RECURSIVE b(v) AS ((SELECT %[1]s FROM %[2]s t WHERE %[1]s IS NOT NULL ORDER BY 1 LIMIT 1)
				  UNION ALL SELECT (SELECT %[1]s FROM %[2]s t WHERE %[1]s > b.v ORDER BY 1 LIMIT 1) FROM b WHERE v IS NOT NULL)
				SELECT v FROM b WHERE v IS NOT NULL`, column, t.From())
		}
		if kind == keyspace.Caseless { // only the server knows its lower case
			query = `SELECT lower(v::text COLLATE "default") FROM (` + query + ") spelled(v)"
		}
		err := pg.Scan(ctx, q, query, args, func(values [][]byte) error {
			found[tenancy.Canon(kind, string(values[0]))] = t
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("looking for buckets in %s: %w", t, err)
		}
	}
	return found, nil
}

// canSkip reports whether an index leads from each bucket to the next, so that finding them all reads a row apiece and not the table.
func canSkip(ctx context.Context, q pg.Querier, t *schema.Table) (can bool, err error) {
	err = q.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
		                 JOIN pg_opclass o ON o.oid = i.indclass[0] JOIN pg_am m ON m.oid = o.opcmethod
		                WHERE i.indrelid = $1 AND a.attname = $2 AND i.indisvalid AND i.indpred IS NULL
		                  AND m.amname = 'btree' AND o.opcdefault AND i.indcollation[0] = a.attcollation AND i.indoption[0] = 0)`, t.OID, t.Bucket.Name).Scan(&can)
	return can, err
}

// IsDefault reports whether a shard adopts the buckets that it has not seen.
func IsDefault(ctx context.Context, q pg.Querier) (is bool, err error) {
	err = q.QueryRow(ctx, `SELECT is_default FROM bucketshift.shard`).Scan(&is)
	return is, err
}

// NewGuards are what a shard must record of new buckets: its own, and on the default shard also those of others.
func NewGuards(shard string, isDefault bool, shardOf map[string]string) (guards []fence.Guard) {
	for bucket, owner := range shardOf {
		if owner == shard {
			guards = append(guards, fence.Guard{Bucket: bucket, State: fence.Active, Owner: owner, Epoch: 1})
		} else if isDefault {
			guards = append(guards, fence.Guard{Bucket: bucket, State: fence.Moved, Owner: owner, Epoch: 1})
		}
	}
	return guards
}

// SlotsOn lists the slots and publications of a cluster's moves in a database.
func SlotsOn(ctx context.Context, q pg.Querier, cluster string) ([]decoder.Slot, error) {
	slots, err := pg.Column[decoder.Slot](ctx, q, `
		SELECT name FROM (SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database()
		                  UNION SELECT pubname::text FROM pg_publication) s(name) WHERE starts_with(name, $1)`, decoder.SlotPrefix(cluster))
	return slices.DeleteFunc(slots, func(s decoder.Slot) bool { return s.Move(cluster) == 0 }), err
}
