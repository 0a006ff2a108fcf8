package cluster

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/sql"
)

// Identity is sql.Identity as a database has it now.
type Identity struct {
	sql.Identity
	version int
}

// ReadIdentity returns nil if init has not run there.
func ReadIdentity(ctx context.Context, q pg.Querier, server string) (*Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var id Identity
	var space string
	err := q.QueryRow(ctx, `SELECT name, cluster, catalog, bucket_kind, (SELECT max(version) FROM bucketshift.migration) FROM bucketshift.shard`).
		Scan(&id.Name, &id.Cluster, &id.Catalog, &space, &id.version)
	id.Space = keyspace.Named(space)
	switch {
	case pg.Code(err) == pg.UndefinedTable || errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case pg.Code(err) == pg.InsufficientPrivilege:
		return nil, refusal.New(refusal.Refused, "the role may not read the bucketshift schema on %s", server).
			Then("connect as the role that ran init, or as a member of it")
	}
	return &id, pg.Unreachable(server, err)
}

func (id *Identity) usable(server string) error {
	switch {
	case id == nil:
		return refusal.New(refusal.Refused, "%s has no bucketshift schema", server).Then("run: bucketshift init")
	case id.version < sql.Version():
		return refusal.New(refusal.Refused, "the bucketshift schema on %s is older than this program", server).Then("run: bucketshift init")
	case id.version > sql.Version():
		return refusal.New(refusal.Refused, "the bucketshift schema on %s is newer than this program", server).Then("use a newer bucketshift")
	}
	return nil
}

// Named refuses a database that was set up under another name, or in another cluster.
func (id *Identity) Named(server, cluster string) error {
	switch {
	case id.Name != server:
		return refusal.New(refusal.Usage, "the URL of %s leads to the database that was set up as %s", server, cmp.Or(id.Name, "the catalog")).
			Then("give each shard the URL of its own database")
	case id.Cluster != cluster:
		return refusal.New(refusal.Usage, "%s was set up with another catalog", server).
			Then("correct its URL, or run bucketshift uninstall with that catalog's configuration first")
	}
	return nil
}

// Divided refuses a configuration that makes buckets in another way than the first init did.
func (id *Identity) Divided(cfg *config.Config) error {
	if id.Space.By == cfg.Tables.By {
		return nil
	}
	return refusal.New(refusal.Usage, "bucket_by is %q in %s, and was %q at the first init", cfg.Tables.By, cfg.Path, id.Space.By).
		Then("set bucket_by = %q; to change it, bring all rows to one shard and run bucketshift uninstall first", id.Space.By)
}
