// Package setup puts bucketshift into databases and takes it out again: init, enforce and uninstall.
package setup

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/platform"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/sql"
)

// InitOptions are the extra steps of init.
type InitOptions struct {
	CopySchema     bool
	AllowPublished bool // go on although a publication will include the schema
	// Deal has the shard of each bucket to begin with, for intervals of a database without rows.
	Deal       []string
	Interleave int // the number of shards to leave room for; 0 leaves sequences alone
}

// member is a database during init.
type member struct {
	config.Server
	conn      *pgx.Conn
	id        *cluster.Identity // nil before its first init
	layout    *schema.Layout
	present   []string // the buckets that are whole tables, of which it has any
	guards    map[string]fence.Guard
	mayCreate bool // a schema
}

// Init installs or upgrades the schema everywhere, and registers the buckets that it finds.
// Whatever it can refuse, it refuses before it changes anything.
func Init(ctx context.Context, cfg *config.Config, options InitOptions) (*cluster.Cluster, error) {
	var shards []*member
	defer func() {
		for _, m := range shards {
			pg.Close(m.conn)
		}
	}()
	for _, server := range cfg.Shards {
		m, err := connect(ctx, server)
		if err != nil {
			return nil, err
		}
		shards = append(shards, m)
	}
	if err := readTables(ctx, cfg, shards); err != nil {
		return nil, err
	}
	if err := checkDistinct(ctx, shards); err != nil {
		return nil, err
	}
	catalog, err := chooseCatalog(ctx, cfg, shards)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(shards, catalog) {
		defer pg.Close(catalog.conn)
	}
	id, err := commonIdentity(cfg, shards, catalog)
	if err != nil {
		return nil, err
	}
	// The catalog first, since it names the cluster for a run that resumes.
	members := slices.Concat([]*member{catalog}, slices.DeleteFunc(slices.Clone(shards), func(m *member) bool { return m == catalog }))
	var owners map[string]string
	writeGuards := register
	if id.Space.Exhaustive() {
		writeGuards = coverKeys
		owners, err = firstIntervals(ctx, shards, id.Space, options.Deal)
	} else {
		owners, err = findOwners(ctx, shards, id.Space)
	}
	if pg.Code(err) == pg.InsufficientPrivilege || slices.ContainsFunc(members, func(m *member) bool { return !m.mayCreate }) {
		return nil, refuseGrants(ctx, members, err)
	}
	if err != nil {
		return nil, err
	}
	if options.Interleave > 0 && options.Interleave < len(shards) {
		return nil, refusal.New(refusal.Usage, "--interleave-sequences %d leaves no room for %d shards", options.Interleave, len(shards)).
			Then("give the largest number of shards that you will ever have, such as 16")
	}
	var model *member
	if options.CopySchema {
		if model, err = chooseModel(shards, owners); err != nil {
			return nil, err
		}
	}
	for _, m := range members {
		if err := m.checkPublications(ctx, options.AllowPublished); err != nil {
			return nil, err
		}
	}
	for _, m := range members {
		id.Name = ""
		if slices.Contains(shards, m) {
			id.Name = m.Name
		}
		if err := install(ctx, m, id); err != nil {
			return nil, err
		}
	}
	c, err := cluster.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	err = c.Catalog.Exclusive(ctx, func() error { return writeGuards(ctx, c, shards, owners) })
	if err == nil && model != nil {
		err = copySchema(ctx, c, shards, model)
	}
	if err == nil {
		err = warnOfGrants(ctx, shards)
	}
	if err == nil && options.Interleave > 0 {
		err = interleave(ctx, c, options.Interleave)
	}
	if err == nil {
		err = keepHomes(ctx, c)
	}
	if err == nil {
		err = c.KeepTriggers(ctx)
	}
	if err == nil {
		err = c.All(ctx, func(ctx context.Context, shard *cluster.Shard) error { return followRules(ctx, c, shard) })
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func connect(ctx context.Context, server config.Server) (*member, error) {
	conn, err := pg.Connect(ctx, server, pg.Use{})
	if err != nil {
		return nil, err
	}
	m := &member{Server: server, conn: conn, guards: map[string]fence.Guard{}}
	if err := m.read(ctx); err != nil {
		pg.Close(conn)
		return nil, err
	}
	return m, nil
}

func (m *member) read(ctx context.Context) (err error) {
	var version int
	var standby bool
	err = m.conn.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), has_database_privilege(current_database(), 'CREATE')`).
		Scan(&version, &standby, &m.mayCreate)
	switch {
	case err != nil:
		return err
	case standby:
		return refusal.New(refusal.Refused, "%s is a standby", m.Name).Then("give the URL of its primary")
	}
	if err := platform.Supported(m.Name, version); err != nil {
		return err
	}
	if m.id, err = cluster.ReadIdentity(ctx, m.conn, m.Name); err != nil || m.id == nil {
		return err
	}
	guards, err := fence.ReadAll(ctx, m.conn)
	for _, g := range guards {
		m.guards[g.Bucket] = g
	}
	return err
}

// sameDatabase reports whether two connections lead to one database. Clones share every identifier, but not their locks.
func sameDatabase(ctx context.Context, a, b *pgx.Conn) (bool, error) {
	var free bool
	err := pgx.BeginFunc(ctx, a, func(tx pgx.Tx) error {
		key := rand.Text()
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, key); err != nil {
			return err
		}
		return b.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))`, key).Scan(&free)
	})
	return !free && err == nil, err
}

func checkDistinct(ctx context.Context, shards []*member) error {
	for i, a := range shards {
		for _, b := range shards[:i] {
			if a.id != nil && b.id != nil && a.id.Name != b.id.Name {
				continue
			}
			if one, err := sameDatabase(ctx, a.conn, b.conn); err != nil {
				return err
			} else if one {
				return refusal.New(refusal.Usage, "%s and %s are the same database", b.Name, a.Name).Then("give each shard a database of its own")
			}
		}
	}
	return nil
}

func chooseCatalog(ctx context.Context, cfg *config.Config, shards []*member) (*member, error) {
	if cfg.Catalog != nil {
		catalog, err := connect(ctx, *cfg.Catalog)
		if err != nil {
			return nil, err
		}
		for _, m := range shards {
			if one, err := sameDatabase(ctx, catalog.conn, m.conn); err != nil || one {
				pg.Close(catalog.conn)
				return m, err
			}
		}
		return catalog, nil
	}
	for _, m := range shards {
		if m.id == nil {
			continue
		}
		if i := slices.IndexFunc(shards, func(other *member) bool { return other.Name == m.id.Catalog }); i >= 0 {
			return shards[i], nil
		}
		return nil, refusal.New(refusal.Usage, "the catalog is on %s, which %s does not list", cmp.Or(m.id.Catalog, "a server of its own"), cfg.Path).
			Then(`add that shard, or set catalog = "postgres://..."`)
	}
	return shards[0], nil
}

// commonIdentity returns the identity that all members must share.
func commonIdentity(cfg *config.Config, shards []*member, catalog *member) (id sql.Identity, err error) {
	id.Space.By = cfg.Tables.By
	if slices.Contains(shards, catalog) {
		id.Catalog = catalog.Name
	}
	for _, m := range append([]*member{catalog}, shards...) {
		if m.id != nil {
			if err := m.id.Divided(cfg); err != nil {
				return id, err
			}
			id.Cluster, id.Space.Kind = cmp.Or(id.Cluster, m.id.Cluster), cmp.Or(id.Space.Kind, m.id.Space.Kind)
		}
	}
	for _, m := range shards {
		if m.id != nil {
			if err := m.id.Named(m.Name, id.Cluster); err != nil {
				return id, err
			}
		}
		id.Space.Kind = cmp.Or(id.Space.Kind, m.layout.Kind)
		if m.layout.Kind != "" && m.layout.Kind != id.Space.Kind {
			return id, refusal.New(refusal.Refused, "the bucket column is of a %s type on %s, and the buckets are %s", m.layout.Kind, m.Name, id.Space.Kind).
				Then("give it one type everywhere; to change that type, run bucketshift uninstall first")
		}
	}
	if id.Space.Kind == "" {
		for _, m := range shards {
			if len(m.layout.Problems) > 0 {
				return id, m.layout.Problems[0]
			}
		}
		return id, refusal.New(refusal.Usage, "no table on any shard has a column named %s", strings.Join(cfg.Tables.BucketColumns, " or ")).
			Then("create the application's tables first, or correct bucket_column in %s", cfg.Path)
	}
	// The type modifiers come from the shards that have a bucket column.
	for i, m := range seq.Filter(shards, func(m *member) bool { return m.layout.Kind != "" }) {
		if i == 0 {
			id.Fit = m.layout.Fit
		}
		id.Fit = id.Fit.And(m.layout.Fit, id.Space.Kind)
	}
	if id.Cluster == "" {
		random := make([]byte, 6)
		_, _ = rand.Read(random) // documented never to fail
		id.Cluster = hex.EncodeToString(random)
	}
	return id, nil
}

func install(ctx context.Context, m *member, id sql.Identity) error {
	if err := sql.Install(ctx, m.conn, id); err != nil {
		return fmt.Errorf("installing the schema on %s: %w", m.Name, err)
	}
	// The configuration may name a new catalog, in place of one that was lost.
	return pg.ExecWithShortLock(ctx, m.conn, pg.OwnSchema, `UPDATE bucketshift.shard SET catalog = $1 WHERE catalog <> $1`, id.Catalog)
}
