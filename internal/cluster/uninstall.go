package cluster

import (
	"context"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/enforce"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// SlotsOn lists the moves of a cluster that have a slot or a publication in a database.
func SlotsOn(ctx context.Context, q pg.Querier, cluster string) (moves []int64, err error) {
	prefix := decoder.SlotPrefix(cluster)
	rows, _ := q.Query(ctx, `
		SELECT name FROM (SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database()
		                  UNION SELECT pubname::text FROM pg_publication) s(name) WHERE starts_with(name, $1)`, prefix)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, name := range names {
		if id, err := strconv.ParseInt(strings.TrimPrefix(name, prefix), 10, 64); err == nil && string(decoder.SlotOf(cluster, id)) == name {
			moves = append(moves, id)
		}
	}
	return moves, err
}

// Uninstall removes every trace from every database. It asks each for itself, so that it can resume without a catalog.
func Uninstall(ctx context.Context, cfg *config.Config, force bool) error {
	servers := cfg.Shards
	if cfg.Catalog != nil {
		servers = append(servers[:len(servers):len(servers)], *cfg.Catalog)
	}
	pools := make([]*pgxpool.Pool, len(servers))
	for i, server := range servers {
		db, err := pg.Pool(server, pg.Use{}, 1)
		if err != nil {
			return err
		}
		defer pg.ClosePools(db)
		if id, err := readIdentity(ctx, db, server.Name); err != nil {
			return err
		} else if id != nil {
			if err := checkRemovable(ctx, db, server.Name, force); err != nil {
				return err
			}
		}
		pools[i] = db
	}
	for i, db := range pools {
		if err := remove(ctx, db, servers[i].Name); err != nil {
			return err
		}
	}
	return nil
}

func checkRemovable(ctx context.Context, db *pgxpool.Pool, name string, force bool) error {
	var live, kept, dependent *string
	err := db.QueryRow(ctx, `
		SELECT (SELECT bucket FROM bucketshift.move WHERE live UNION SELECT bucket FROM bucketshift.guard WHERE state IN ('MIGRATING', 'IMPORTING') LIMIT 1),
		       (SELECT bucket FROM bucketshift.old_copy LIMIT 1),
		       (SELECT pg_describe_object(d.classid, d.objid, d.objsubid) FROM pg_depend d JOIN pg_proc p ON p.oid = d.refobjid
		         WHERE d.refclassid = 'pg_proc'::regclass AND p.pronamespace = 'bucketshift'::regnamespace AND d.classid <> 'pg_trigger'::regclass LIMIT 1)`).
		Scan(&live, &kept, &dependent)
	switch {
	case err != nil:
		return err
	case live != nil:
		return refusal.New(refusal.Refused, "the move of bucket %s is live", refusal.Arg(*live)).
			Then("let it finish, or run: bucketshift cancel %s", refusal.Arg(*live))
	case dependent != nil:
		return refusal.New(refusal.Refused, "%s on %s calls a bucketshift function, and would be dropped with it", *dependent, name).Then("change or drop it first")
	case kept != nil && !force:
		return refusal.New(refusal.Refused, "%s keeps an old copy of bucket %s, and nothing would tell it from the real one afterwards", name, refusal.Arg(*kept)).
			Then("run: bucketshift cleanup %s --now; or leave it there with: bucketshift uninstall --force", refusal.Arg(*kept))
	}
	return nil
}

func remove(ctx context.Context, db *pgxpool.Pool, name string) error {
	id, err := readIdentity(ctx, db, name) // again, since the catalog may be a shard that was just done
	if err != nil || id == nil {
		return err
	}
	moves, err := SlotsOn(ctx, db, id.Cluster)
	if err != nil {
		return err
	}
	for _, move := range moves {
		if err := decoder.SlotOf(id.Cluster, move).Drop(ctx, db); err != nil {
			return err
		}
	}
	if err := enforce.Off(ctx, db); err != nil {
		return err
	}
	return pg.WithShortLock(ctx, db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `DROP SCHEMA bucketshift CASCADE`)
		return err
	})
}
