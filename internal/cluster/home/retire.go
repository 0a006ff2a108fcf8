package home

import (
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// Retirement ends a shard's subscriptions and drops their slots, so that removing the shard leaves nothing on the homes.
// The shard records that first, and then only a move to it subscribes it again. members must include the homes.
func Retirement(cluster string, m *Member, members []*Member) *Plan {
	p := &Plan{cluster: cluster}
	if len(m.State.subscriptions) > 0 || len(m.State.copies) > 0 && !m.State.retired {
		script := "UPDATE bucketshift.home_copy SET retired = true, home_history = '', own_history = '';"
		for _, name := range slices.Sorted(maps.Keys(m.State.subscriptions)) {
			script += " " + detach(pg.Ident(name))
		}
		p.add(m, pg.Locked{}, "%s", script)
	}
	for _, home := range members {
		p.release(home, func(name string) bool { return name == subscriptionName(cluster, home.Name, m.Name) }, false)
	}
	return p
}

// Publishes reports whether the shard is the home of any table, whatever the rules say.
func (s *State) Publishes() bool { return s.publishes }

// DropOrphans drops slots that a Report has found on a shard, unless they have come into use.
func DropOrphans(ctx context.Context, server config.Server, slots []string) error {
	conn, disconnect, err := connect(ctx, server, true)
	if err != nil {
		return err
	}
	defer disconnect()
	_, err = conn.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = ANY ($1) AND NOT active`, slots)
	return err
}
