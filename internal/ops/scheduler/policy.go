package scheduler

import (
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// A group takes in no further bucket once it has this many bytes, so that few small buckets wait for a large one.
const maxGroupBytes = 4 << 30

// Form divides items into groups that travel together: between the same two shards, in the order given, and within
// the limits on buckets and bytes. An item whose size is not known has 0 bytes.
func Form[T any](by keyspace.By, items []T, describe func(T) (source, target string, bytes int64)) (groups [][]T) {
	type openGroup struct {
		index int
		bytes int64
	}
	open := map[[2]string]openGroup{}
	for _, item := range items {
		source, target, bytes := describe(item)
		g, found := open[[2]string{source, target}]
		if !found || len(groups[g.index]) == min(catalog.MaxGroup, by.MaxTogether()) || g.bytes+bytes > maxGroupBytes {
			g, groups = openGroup{index: len(groups)}, append(groups, nil)
		}
		groups[g.index] = append(groups[g.index], item)
		open[[2]string{source, target}] = openGroup{g.index, g.bytes + bytes}
	}
	return groups
}

// companions picks the queued moves that join the group of a move that is being admitted: the oldest with the same shards and options.
func companions(by keyspace.By, id int64, queued []catalog.Lone) []int64 {
	i := slices.IndexFunc(queued, func(m catalog.Lone) bool { return m.ID == id })
	if i < 0 {
		return nil
	}
	others := seq.Filter(queued, func(m catalog.Lone) bool { return m.ID != id && m.Options == queued[i].Options })
	groups := Form(by, slices.Insert(others, 0, queued[i]), func(m catalog.Lone) (string, string, int64) { return m.Source, m.Target, 0 })
	return seq.Map(groups[0], func(m catalog.Lone) int64 { return m.ID })
}

func (s *Scheduler) companions(id int64, queued []catalog.Lone) []int64 {
	return companions(s.Catalog.Space.By, id, queued)
}

// Full lists the shards on which the groups leave no room for another.
func Full(groups []catalog.Group, perShard int) []string {
	count, full := map[string]int{}, []string{}
	for _, g := range groups {
		for _, shard := range []string{g.Source, g.Target} {
			if count[shard]++; count[shard] == perShard {
				full = append(full, shard)
			}
		}
	}
	return full
}

// fits reports whether a group may begin beside those that are under way. Both its shards must have room, and its source
// must have a slot left once the groups that have yet to make theirs have done so.
func fits(g catalog.Group, underWay []catalog.Group, perShard, freeSlots int) bool {
	for _, other := range underWay {
		if other.Source == g.Source && other.Phase == catalog.Queued {
			freeSlots--
		}
	}
	full := Full(underWay, perShard)
	return freeSlots > 0 && !slices.Contains(full, g.Source) && !slices.Contains(full, g.Target)
}

// nextOwn picks which of a command's own groups begins now. They do not wait for other commands' groups, and go one after another.
func nextOwn(groups []catalog.Group) (catalog.Group, bool) {
	next := slices.IndexFunc(groups, catalog.Group.Queued)
	if next < 0 || slices.ContainsFunc(groups, catalog.Group.UnderWay) || groups[next].Cancelling > 0 {
		return catalog.Group{}, false
	}
	return groups[next], true
}

// needsDriver reports whether a process should take a group's lease. A cancel does not wait to be admitted.
func needsDriver(g catalog.Group) bool {
	return (g.Admitted || g.Cancelling > 0) && !g.Halted() && g.Driver == nil
}

// Awaited says what a queued group waits for.
func Awaited(waiting catalog.Group, live []catalog.Group) string {
	shards, ahead := []string{waiting.Source, waiting.Target}, []string{}
	for _, g := range live {
		if g.UnderWay() && (slices.Contains(shards, g.Source) || slices.Contains(shards, g.Target)) && len(ahead) < 5 {
			ahead = append(ahead, g.Name())
		}
	}
	if len(ahead) == 0 {
		return "a replication slot and a WAL sender on " + waiting.Source
	}
	return "its turn in the queue, after " + strings.Join(ahead, ", ")
}
