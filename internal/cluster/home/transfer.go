package home

import (
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// transfer is a table whose rule names another home than its publications, subscriptions or triggers do.
type transfer struct {
	table schema.Name
	// from is the home whose last writes the others may yet lack. It is empty once a handover is past the point of no return.
	from string
	to   string
	open bool // to publishes the table and takes its writes already, so only the other shards are out of line
}

type transfers []transfer

func (all transfers) from(shard string) transfers {
	return seq.Filter(all, func(t transfer) bool { return t.from == shard })
}

func (all transfers) to(shard string) transfers {
	return seq.Filter(all, func(t transfer) bool { return t.to == shard && !t.open })
}

func (all transfers) sources() transfers {
	return seq.Filter(all, func(t transfer) bool { return t.from != "" })
}

// oldHomes are the members that give a table up.
func (all transfers) oldHomes(members []*Member) []*Member {
	return seq.Filter(members, func(m *Member) bool { return all.from(m.Name) != nil })
}

// homes are the members that give a table up, or get one.
func (all transfers) homes(members []*Member) []*Member {
	return seq.Filter(members, func(m *Member) bool { return all.from(m.Name) != nil || all.to(m.Name) != nil })
}

func findTransfers(cluster string, members []*Member) (all transfers, err error) {
	seen := map[schema.Name]bool{}
	for _, m := range members {
		if m.Layout == nil { // there is no rule with a home
			break
		}
		for _, t := range m.Layout.Homed {
			if seen[t.Name] {
				continue
			}
			seen[t.Name] = true
			found, err := findTransfer(cluster, members, t)
			if err != nil {
				return nil, err
			}
			if found != nil {
				all = append(all, *found)
			}
		}
	}
	return all, nil
}

func findTransfer(cluster string, members []*Member, t *schema.Table) (*transfer, error) {
	to := members[slices.IndexFunc(members, func(m *Member) bool { return m.Name == t.Home })]
	published := to.includes(to.State.published, t.Name)
	found := &transfer{table: t.Name, to: to.Name, open: published && !to.State.blocked[t.Name]}
	changing := to.State.blocked[t.Name]
	for home := range to.State.copies { // an old home that is gone for good
		changing = changing || !published && !slices.ContainsFunc(members, func(m *Member) bool { return m.Name == home })
	}
	for _, m := range members {
		if m != to && m.includes(m.State.published, t.Name) {
			changing = true
			// The old home's writes are blocked before the new home publishes. If they are not blocked now, it may have taken some since.
			if takesWrites := !m.State.blocked[t.Name]; !found.open && (takesWrites || !published && found.from == "") {
				found.from = m.Name
			}
		}
		for name, sub := range m.State.subscriptions {
			changing = changing || name != subscriptionName(cluster, to.Name, m.Name) && m.includes(sub.tables, t.Name)
		}
	}
	if !changing {
		return nil, nil
	}
	if r := checkTransfer(cluster, members, to, t); r != nil {
		return nil, r
	}
	return found, nil
}

// checkTransfer refuses what would otherwise be found only with the writers stopped.
func checkTransfer(cluster string, members []*Member, to *Member, t *schema.Table) *refusal.Refusal {
	ours := to.Layout.Table(t.Name.SQL())
	if ours == nil {
		return refusal.New(refusal.Refused, "%s is to be the home of %s, and has no such table", to.Name, t).
			Then("set home back under %s, create the table on %s and run bucketshift init; then change home", t.Section(), to.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(to.State.subscriptions)) {
		listed := slices.ContainsFunc(members, func(m *Member) bool { return subscriptionName(cluster, m.Name, to.Name) == name })
		if !listed && to.includes(to.State.subscriptions[name].tables, t.Name) {
			return refusal.New(refusal.Refused, "the old home of %s is not in the configuration, so its last writes cannot be fetched, and it cannot be closed", t).
				Then("list it again until init has run; or, if it is gone for good, on %s: %s", to.Name, detach(name))
		}
	}
	for _, m := range members {
		for _, leaf := range ours.Leaves() {
			if r := m.Layout.Lacks(leaf, to.Name, m.Name); r != nil && !m.Layout.Empty() {
				return r
			}
		}
	}
	return ours.Unpublishable()
}

// includes reports whether a list of leaves has one of a table's.
func (m *Member) includes(leaves []schema.Name, table schema.Name) bool {
	t := m.Layout.Table(table.SQL())
	return t != nil && slices.ContainsFunc(t.Leaves(), func(leaf *schema.Table) bool { return slices.Contains(leaves, leaf.Name) })
}
