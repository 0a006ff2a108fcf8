package setup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// findOwners returns the shard of each bucket that has rows and no guard.
func findOwners(ctx context.Context, shards []*member, space keyspace.Space) (map[string]string, error) {
	owners, registered := map[string]string{}, map[string]string{}
	for _, m := range shards {
		for bucket, g := range m.guards {
			if g.Owns() || registered[bucket] == "" {
				registered[bucket] = g.Owner
			}
		}
	}
	var twice []string
	for _, m := range shards {
		found, err := cluster.BucketsIn(ctx, m.conn, m.layout, space.Kind, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		}
		for _, bucket := range slices.Sorted(maps.Keys(found)) {
			switch other := cmp.Or(registered[bucket], owners[bucket]); {
			case m.guards[bucket].State != fence.Absent:
			case other != "" && other != m.Name:
				twice = append(twice, fmt.Sprintf("bucket %s is on two shards: on %s, and in %s on %s", refusal.Arg(bucket), other, found[bucket], m.Name))
			default:
				owners[bucket] = m.Name
			}
		}
	}
	if len(twice) > 0 {
		if more := len(twice) - 10; more > 0 {
			twice = append(twice[:10], fmt.Sprintf("and %d more", more))
		}
		return nil, refusal.New(refusal.Refused, "%s", strings.Join(twice, "\n")).
			Then("first find out whose rows those are. If they are two customers', delete nothing: give one of them another id, or its schema another name.\n" +
				"If every shard holds that table in full, give it ignore = true. Only if one shard has a leftover copy of the same tenant, delete that")
	}
	addPresent(owners, shards)
	return owners, nil
}

// register writes the new guards, and hands the role of default shard on. The old default stops adopting before
// the new one learns of every bucket, and that before it begins to adopt. So no bucket is ever adopted twice.
func register(ctx context.Context, c *cluster.Cluster, shards []*member, owners map[string]string) error {
	adopter := seq.Find(shards, func(m *member) bool { return m.Name == c.Config.DefaultShard })
	for _, m := range shards {
		adopts, err := cluster.IsDefault(ctx, m.conn)
		if err == nil && (adopts || m == adopter) {
			err = m.reserve(ctx, owners)
		}
		if err != nil {
			return err
		}
	}
	for _, m := range shards {
		if m == adopter {
			continue
		}
		if err := pg.ExecWithShortLock(ctx, m.conn, pg.OwnSchema, `UPDATE bucketshift.shard SET is_default = false WHERE is_default`); err != nil {
			return err
		}
		if err := m.add(ctx, cluster.NewGuards(m.Name, false, owners)); err != nil {
			return err
		}
		if err := m.announceTo(ctx, adopter); err != nil {
			return err
		}
	}
	if adopter != nil {
		if err := pg.ExecWithShortLock(ctx, adopter.conn, pg.OwnSchema, `UPDATE bucketshift.shard SET is_default = true WHERE NOT is_default`); err != nil {
			return err
		}
	}
	_, err := c.Reconcile(ctx, nil)
	return err
}

// reserve keeps a default shard from adopting the buckets that were found. It may have adopted one since the search.
func (m *member) reserve(ctx context.Context, owners map[string]string) error {
	if err := m.add(ctx, cluster.NewGuards(m.Name, true, owners)); err != nil {
		return err
	}
	guards, err := fence.ReadAll(ctx, m.conn)
	for _, g := range guards {
		if other, found := owners[g.Bucket]; found && other != m.Name && g.Owns() {
			return refusal.New(refusal.Refused, "bucket %s is on two shards: %s has just adopted it, and it has rows on %s", refusal.Arg(g.Bucket), m.Name, other).
				Then("save what you need of its rows on %s, delete them, and run init again", other)
		}
	}
	return err
}

// announceTo gives the default shard a MOVED guard for each bucket that m knows. Any of them leads to the owner.
func (m *member) announceTo(ctx context.Context, adopter *member) error {
	if adopter == nil {
		return nil
	}
	guards, err := fence.ReadAll(ctx, m.conn)
	if err != nil {
		return err
	}
	guards = slices.DeleteFunc(guards, func(g fence.Guard) bool { return g.Owner == adopter.Name })
	for i := range guards {
		guards[i].State = fence.Moved
	}
	return adopter.add(ctx, guards)
}

// add inserts guards with a short lock timeout. While it waited for a writer that is adopting one of the buckets,
// the writers of the others would queue behind it.
func (m *member) add(ctx context.Context, guards []fence.Guard) error {
	return pg.WithShortLock(ctx, m.conn, pg.OwnSchema, func(tx pgx.Tx) error { return fence.Add(ctx, tx, guards) })
}
