package setup

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// OldCopy is rows that a move has left behind.
type OldCopy struct {
	Bucket string `json:"bucket"`
	Shard  string `json:"shard"`
}

// Uninstall removes every trace from every database, and returns the old copies that it has left in place.
// It asks each database for itself, so that it can resume without a catalog.
func Uninstall(ctx context.Context, cfg *config.Config) ([]OldCopy, error) {
	servers := slices.Clone(cfg.Shards)
	if cfg.Catalog != nil {
		servers = append(servers, *cfg.Catalog)
	}
	left := []OldCopy{}
	var pools []*pgxpool.Pool
	var members []*home.Member // those that an earlier run has not got to
	var clusterID string
	defer func() { pg.ClosePools(pools...) }()
	for i, server := range servers {
		db, err := pg.Pool(server, pg.Use{}, 1)
		if err != nil {
			return nil, err
		}
		pools = append(pools, db)
		id, err := cluster.ReadIdentity(ctx, db, server.Name)
		if err != nil {
			return nil, err
		}
		if id == nil {
			continue
		}
		kept, err := checkRemovable(ctx, db, server.Name)
		if err != nil {
			return nil, err
		}
		if i == len(cfg.Shards) { // the catalog
			break
		}
		for _, bucket := range kept {
			left = append(left, OldCopy{bucket, server.Name})
		}
		state, err := home.ReadObjects(ctx, db, id.Cluster)
		if err != nil {
			return nil, err
		}
		clusterID, members = id.Cluster, append(members, &home.Member{Server: server, DB: db, State: state})
	}
	for _, shard := range cfg.Shards {
		silent, err := failover.DropDemotedSlots(ctx, shard, nil)
		if err != nil {
			return nil, err
		}
		for _, host := range silent {
			zerolog.Ctx(ctx).Warn().Msgf("%s of %s does not answer; if it was the primary during a move and comes back as a standby, "+
				"it keeps that move's slot until you run again: bucketshift uninstall", host, shard.Name)
		}
	}
	if err := home.Removal(clusterID, members).Apply(ctx); err != nil {
		return nil, err
	}
	for i, db := range pools {
		if err := remove(ctx, db, servers[i].Name); err != nil {
			return nil, err
		}
	}
	return left, nil
}

func checkRemovable(ctx context.Context, db *pgxpool.Pool, name string) (kept []string, err error) {
	var live, dependent *string
	err = db.QueryRow(ctx, `
		SELECT (SELECT bucket FROM bucketshift.move WHERE live UNION SELECT bucket FROM bucketshift.guard WHERE state IN ('MIGRATING', 'IMPORTING') LIMIT 1),
		       ARRAY(SELECT bucket FROM bucketshift.old_copy ORDER BY 1),
		       (SELECT pg_describe_object(d.classid, d.objid, d.objsubid) FROM pg_depend d
		         WHERE d.deptype = 'n'
		           AND (d.refclassid, d.refobjid) IN (SELECT tableoid, oid FROM pg_proc WHERE pronamespace = 'bucketshift'::regnamespace AND NOT starts_with(proname, 'enforce_')
		                                    UNION ALL SELECT tableoid, oid FROM pg_class WHERE relnamespace = 'bucketshift'::regnamespace)
		           AND (d.classid, d.objid) NOT IN (SELECT tableoid, oid FROM pg_trigger WHERE starts_with(tgname, 'zz_bucketshift_'))
		           AND (pg_identify_object(d.classid, d.objid, d.objsubid)).identity !~ '(^| on |\mfor )bucketshift\.' LIMIT 1)`).
		Scan(&live, &kept, &dependent)
	switch {
	case err != nil:
		return nil, err
	case live != nil:
		return nil, refusal.New(refusal.Refused, "the move of bucket %s is in progress", refusal.Arg(*live)).
			Then("let it finish, or run: bucketshift cancel %s", refusal.Arg(*live))
	case dependent != nil:
		return nil, refusal.New(refusal.Refused, "%s on %s uses the bucketshift schema, and would be dropped with it", *dependent, name).Then("change or drop it first")
	}
	return kept, nil
}

func remove(ctx context.Context, db *pgxpool.Pool, name string) error {
	id, err := cluster.ReadIdentity(ctx, db, name) // again, since the catalog may be a shard that was just done
	if err != nil || id == nil {
		return err
	}
	slots, err := cluster.SlotsOn(ctx, db, id.Cluster)
	if err != nil {
		return err
	}
	for _, slot := range append(slots, decoder.LookSlot(id.Cluster)) { // a plan that was killed leaves that one
		if err := slot.Drop(ctx, db); err != nil {
			return err
		}
	}
	if err := pg.SweepOrigins(ctx, db); err != nil {
		return err
	}
	if err := enforce.Uninstall(ctx, db); err != nil {
		return err
	}
	if err := warnOfSubscribers(ctx, db, name); err != nil {
		return err
	}
	return pg.ExecWithShortLock(ctx, db, pg.OwnSchema, `DROP SCHEMA bucketshift CASCADE`)
}

// warnOfSubscribers says what uninstall cannot reach.
func warnOfSubscribers(ctx context.Context, q pg.Querier, server string) error {
	publications, err := subscribers.Publications(ctx, q)
	for _, p := range publications {
		zerolog.Ctx(ctx).Warn().Msgf("%s: subscribers of publication %s need bucketshift's tables until they have caught up; then drop the schema there. "+
			"One that has halted stays so until it gets those tables, from any database after init: %s", server, refusal.Printable(p.Name), subscribers.CopyTables)
	}
	return err
}
