package setup

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// firstIntervals returns the shard of each interval that a cluster begins with, or nil if it has begun.
func firstIntervals(ctx context.Context, shards []*member, space keyspace.Space, deal []string) (map[string]string, error) {
	holder := seq.Find(shards, func(m *member) bool { return len(m.guards) > 0 })
	begun := holder != nil
	for _, m := range shards {
		if len(m.guards) > 0 {
			continue
		}
		table, err := m.occupied(ctx, space)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		case table == nil:
		case holder != nil:
			return nil, refusal.New(refusal.Refused, "the keys of one interval are on two shards: on %s, and in %s on %s", holder.Name, table, m.Name).
				Then("begin with all rows on one shard, and let bucketshift move them; set ignore = true for a table that every shard holds in full")
		default:
			holder = m
		}
	}
	switch {
	case begun:
		return nil, nil
	case holder != nil:
		return map[string]string{keyspace.All.String(): holder.Name}, nil
	case len(deal) == 0:
		return map[string]string{keyspace.All.String(): shards[0].Name}, nil
	}
	pieces := keyspace.All.Cut(space.Even(len(deal), highestKey(shards))...)
	if len(pieces) != len(deal) {
		return nil, refusal.New(refusal.Usage, "there are no rows to show where %d ranges of %s keys should end", len(deal), space.Kind).
			Then("run init without --buckets, and then: bucketshift move LO..HI --to SHARD")
	}
	owners := map[string]string{}
	for i, piece := range pieces {
		owners[piece.String()] = deal[i]
	}
	return owners, nil
}

// occupied returns a table with a row that has a key, or nil.
func (m *member) occupied(ctx context.Context, space keyspace.Space) (*schema.Table, error) {
	var encoding string
	if err := m.conn.QueryRow(ctx, `SHOW server_encoding`).Scan(&encoding); err != nil {
		return nil, err
	}
	if space.Collation() != "" && encoding != "UTF8" {
		return nil, refusal.New(refusal.Refused, "ranges of text are in the byte order of UTF8, and this database is in %s", encoding).Then(`set bucket_by = "hash"`)
	}
	for _, t := range m.layout.Moving {
		if t.Follows != nil {
			continue
		}
		var found bool
		err := m.conn.QueryRow(ctx, fmt.Sprintf("SELECT EXISTS (SELECT FROM %s WHERE %s IS NOT NULL)", t.From(), pg.Ident(t.Bucket.Name))).Scan(&found)
		if err != nil || found {
			return t, err
		}
	}
	return nil, nil
}

// highestKey is the largest that every integer bucket column can hold.
func highestKey(shards []*member) int64 {
	highest := int64(math.MaxInt64)
	for _, m := range shards {
		for _, t := range m.layout.Moving {
			if t.Bucket != nil {
				highest = min(highest, t.Bucket.Limit())
			}
		}
	}
	return highest
}

// coverKeys gives each shard that has no guards one for every bucket. The holder of the rows goes first, so that a second init finds no rows without guards.
func coverKeys(ctx context.Context, c *cluster.Cluster, shards []*member, first map[string]string) error {
	var known []fence.Guard
	var joining []*member
	for _, m := range shards {
		guards, err := fence.ReadAll(ctx, m.conn)
		if err != nil {
			return err
		}
		known = append(known, guards...)
		if len(guards) > 0 {
			continue
		}
		joining = append(joining, m)
		if m.Name == first[keyspace.All.String()] {
			slices.Reverse(joining) // which puts it first
		}
	}
	if known == nil {
		for bucket, owner := range first {
			known = append(known, fence.Guard{Bucket: bucket, Owner: owner, Epoch: 1})
		}
	}
	// Read one shard after another, the guards may be of different moments. Laid over each other by epoch, they still cover every key.
	slices.SortStableFunc(known, func(a, b fence.Guard) int { return cmp.Compare(a.Epoch, b.Epoch) })
	byKey := cluster.GuardMap(c.Space, known)
	routes, err := c.Catalog.Routes(ctx, nil)
	if err != nil {
		return err
	}
	for _, m := range joining {
		guards := make([]fence.Guard, len(byKey))
		for i, t := range byKey {
			guards[i] = fence.Guard{Bucket: t.String(), State: fence.Moved, Owner: t.Value.Owner, Epoch: t.Value.Epoch}
			if t.Value.Owner != m.Name {
				continue
			}
			guards[i].State = fence.Active
			if t.Value.Epoch > 1 || slices.ContainsFunc(routes, func(r catalog.Route) bool { return r.Shard == m.Name }) {
				return refusal.New(refusal.Refused, "%s owns bucket %s, and has lost its guards", m.Name, refusal.Arg(t.String())).Then("correct its URL, or restore it from a backup")
			}
		}
		if err := m.add(ctx, guards); err != nil {
			return err
		}
	}
	_, err = c.Reconcile(ctx, nil)
	return err
}
