package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/grants"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/sql"
)

// bucketsIn finds the buckets that have rows, each with a table that shows it. among narrows the search, unless it is nil.
func bucketsIn(ctx context.Context, q pg.Querier, layout *schema.Layout, kind sql.BucketKind, among []string) (map[string]*schema.Table, error) {
	found := map[string]*schema.Table{}
	for _, t := range layout.Moving {
		if t.Follows != nil || among != nil && len(among) == 0 {
			continue
		}
		column := "t." + pg.Ident(t.Bucket.Name)
		where, args := column+" IS NOT NULL", []any(nil)
		if among != nil {
			cast := map[sql.BucketKind]string{sql.Integer: "bigint", sql.Numeric: "numeric", sql.UUID: "uuid", sql.Char: "bpchar", sql.Text: "text"}[kind]
			where, args = fmt.Sprintf("%s::%s = ANY ($1::text[]::%[2]s[])", column, cast), []any{among}
		}
		query := fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s", column, t.From(), where)
		if skips, err := canSkip(ctx, q, t); err != nil {
			return nil, err
		} else if skips && among == nil {
			query = fmt.Sprintf(`
				WITH RECURSIVE b(v) AS ((SELECT %[1]s FROM %[2]s t WHERE %[1]s IS NOT NULL ORDER BY 1 LIMIT 1)
				  UNION ALL SELECT (SELECT %[1]s FROM %[2]s t WHERE %[1]s > b.v ORDER BY 1 LIMIT 1) FROM b WHERE v IS NOT NULL)
				SELECT v FROM b WHERE v IS NOT NULL`, column, t.From())
		}
		err := change.Scan(ctx, q, query, args, func(values [][]byte) error {
			found[schema.Canon(kind, string(values[0]))] = t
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

// findOwners returns the shard of each bucket that has rows and no guard.
func findOwners(ctx context.Context, shards []*member, kind sql.BucketKind) (map[string]string, error) {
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
		found, err := bucketsIn(ctx, m.conn, m.layout, kind, nil)
		if pg.Code(err) == pg.InsufficientPrivilege {
			return nil, lacksPrivileges(ctx, m, err)
		}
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
			Then("delete the rows on the shard that should not have them, or set ignore = true for a table that every shard holds in full")
	}
	return owners, nil
}

// lacksPrivileges prints what check would, which cannot run before init.
func lacksPrivileges(ctx context.Context, m *member, cause error) error {
	lacks, err := grants.Missing(ctx, m.conn, m.layout, grants.Use{Source: true, Target: true})
	if err != nil || len(lacks) == 0 {
		return fmt.Errorf("%s: %w", m.Name, cause)
	}
	return refusal.New(refusal.Refused, "the role may not read the application's tables on %s", m.Name).
		Then("on %s, for this and for later moves:\n%s", m.Name, grants.Script(lacks...))
}

func isDefault(ctx context.Context, q pg.Querier) (is bool, err error) {
	err = q.QueryRow(ctx, `SELECT is_default FROM bucketshift.shard`).Scan(&is)
	return is, err
}

// register writes the new guards, and hands the role of default shard on. The old default stops adopting before
// the new one learns of every bucket, and that before it begins to adopt. So no bucket is ever adopted twice.
func (c *Cluster) register(ctx context.Context, shards []*member, owners map[string]string) error {
	var adopter *member
	for _, m := range shards {
		if m.Name == c.Config.DefaultShard {
			adopter = m
		}
		adopts, err := isDefault(ctx, m.conn)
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
		if _, err := m.conn.Exec(ctx, `UPDATE bucketshift.shard SET is_default = false WHERE is_default`); err != nil {
			return err
		}
		if err := fence.Add(ctx, m.conn, newGuards(m.Name, false, owners)); err != nil {
			return err
		}
		if err := m.tell(ctx, adopter); err != nil {
			return err
		}
	}
	if adopter != nil {
		if _, err := adopter.conn.Exec(ctx, `UPDATE bucketshift.shard SET is_default = true WHERE NOT is_default`); err != nil {
			return err
		}
	}
	_, err := c.Reconcile(ctx, nil)
	return err
}

// reserve keeps a default shard from adopting the buckets that were found. It may have adopted one since the search.
func (m *member) reserve(ctx context.Context, owners map[string]string) error {
	if err := fence.Add(ctx, m.conn, newGuards(m.Name, true, owners)); err != nil {
		return err
	}
	guards, err := fence.ReadAll(ctx, m.conn)
	for _, g := range guards {
		if other, found := owners[g.Bucket]; found && other != m.Name && g.Owns() {
			return refusal.New(refusal.Refused, "bucket %s is on two shards: %s has just adopted it, and it has rows on %s", refusal.Arg(g.Bucket), m.Name, other).
				Then("rescue and delete its rows on %s, and run init again", other)
		}
	}
	return err
}

// tell gives the default shard a MOVED guard for each bucket that m knows. Any of them leads to the owner.
func (m *member) tell(ctx context.Context, adopter *member) error {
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
	return fence.Add(ctx, adopter.conn, guards)
}

// Assign registers new, empty buckets, given as bucket to shard in their canonical spelling. It is safe to run again.
func (c *Cluster) Assign(ctx context.Context, shardOf map[string]string) error {
	for _, name := range shardOf {
		if _, err := c.Config.Shard(name); err != nil {
			return err
		}
	}
	return c.Catalog.Exclusive(ctx, func() error {
		if err := c.All(ctx, func(ctx context.Context, shard *Shard) error { return c.checkUnclaimed(ctx, shard, shardOf) }); err != nil {
			return err
		}
		// The default shard must stop adopting them before any other shard begins to own them.
		for _, defaultPass := range []bool{true, false} {
			err := c.All(ctx, func(ctx context.Context, shard *Shard) error {
				if isDefault, err := isDefault(ctx, shard.DB); err != nil || isDefault != defaultPass {
					return err
				}
				if err := fence.Add(ctx, shard.DB, newGuards(shard.Name, defaultPass, shardOf)); err != nil || !defaultPass {
					return err
				}
				return c.checkUnclaimed(ctx, shard, shardOf)
			})
			if err != nil {
				return err
			}
		}
		_, err := c.Reconcile(ctx, nil)
		return err
	})
}

func newGuards(shard string, isDefault bool, shardOf map[string]string) (guards []fence.Guard) {
	for bucket, owner := range shardOf {
		if owner == shard {
			guards = append(guards, fence.Guard{Bucket: bucket, State: fence.Active, Owner: owner, Epoch: 1})
		} else if isDefault {
			guards = append(guards, fence.Guard{Bucket: bucket, State: fence.Moved, Owner: owner, Epoch: 1})
		}
	}
	return guards
}

func (c *Cluster) checkUnclaimed(ctx context.Context, shard *Shard, shardOf map[string]string) error {
	guards, err := fence.ReadAll(ctx, shard.DB)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, g := range guards {
		if wanted, ok := shardOf[g.Bucket]; ok && wanted != g.Owner && (g.Owns() || g.Move == 0 && g.Epoch == 1) {
			return refusal.New(refusal.Refused, "bucket %s belongs to %s already", refusal.Arg(g.Bucket), g.Owner).
				Then("run: bucketshift move %s --to %s", refusal.Arg(g.Bucket), wanted)
		}
		known[g.Bucket] = true
	}
	layout, err := c.Layout(ctx, shard)
	if err != nil {
		return err
	}
	elsewhere := []string{}
	for bucket, wanted := range shardOf {
		if wanted != shard.Name && !known[bucket] {
			elsewhere = append(elsewhere, bucket)
		}
	}
	found, err := bucketsIn(ctx, shard.DB, layout, c.Kind, elsewhere)
	for bucket, table := range found {
		return refusal.New(refusal.Refused, "bucket %s is not empty: it has rows in %s on %s", refusal.Arg(bucket), table, shard.Name).
			Then("run bucketshift init to register it there, and then move it")
	}
	return err
}
