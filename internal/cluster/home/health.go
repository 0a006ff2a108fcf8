package home

import (
	"fmt"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A subscription that leaves more WAL than this unconfirmed is behind.
const maxLag = 64 << 20

// Condition is how a subscription stands.
type Condition string

// The conditions.
const (
	Current     Condition = "current"
	Copying     Condition = "copying"
	Behind      Condition = "behind"
	NotRunning  Condition = "not_running"
	Disabled    Condition = "disabled"
	Stale       Condition = "stale" // it has lost its slot, or has not been compared since either server's history changed
	Missing     Condition = "missing"
	HandingOver Condition = "handing_over"
	Retired     Condition = "retired" // drain has ended it
	Unknown     Condition = "unknown" // one of the two shards does not answer
)

var conditions = []Condition{Current, Copying, Behind, NotRunning, Disabled, Stale, Missing, HandingOver, Retired, Unknown}

// Subscription is one shard's copy of one home's tables.
type Subscription struct {
	Home      string    `json:"home"`
	Shard     string    `json:"shard"`
	Condition Condition `json:"state"`
	LagBytes  int64     `json:"lag_bytes"`
	Problem   string    `json:"problem,omitempty"`
	Remedy    string    `json:"remedy,omitempty"`
	// Synchronous says that the home takes the subscription for a synchronous standby.
	Synchronous bool `json:"synchronous_standby"`
}

// Report is how all copies of home tables stand.
type Report struct {
	Subscriptions []Subscription
	// Faults are those of the shards themselves.
	Faults []ShardProblem
	// Retained is the WAL that the slots keep, by shard.
	Retained map[string]int64
	// Orphans are the idle slots of subscriptions that the configuration does not ask for, by shard.
	Orphans map[string][]string
}

// ShardProblem is something wrong on one shard.
type ShardProblem struct {
	*refusal.Refusal
	Shard string
}

// Counts has the number of subscriptions in each condition, also where that is 0.
func (r Report) Counts() map[Condition]int {
	counts := map[Condition]int{}
	for _, condition := range conditions {
		counts[condition] = 0
	}
	for _, s := range r.Subscriptions {
		counts[s.Condition]++
	}
	return counts
}

// Warnings has a line for each thing that is wrong.
func (r Report) Warnings() (lines []string) {
	for _, fault := range r.Faults {
		lines = append(lines, fault.Problem+"; "+fault.Remedy)
	}
	for _, s := range r.Subscriptions {
		if s.Problem != "" {
			lines = append(lines, s.Problem+"; "+s.Remedy)
		}
	}
	return lines
}

// Health looks at the subscription of every shard to every home. states lacks the shards that do not answer.
func Health(cfg *config.Config, cluster string, states map[string]*State) Report {
	r := Report{Subscriptions: []Subscription{}, Retained: map[string]int64{}, Orphans: map[string][]string{}}
	for _, home := range Shards(cfg.Tables) {
		if states[home] != nil && states[home].anyStandby {
			r.Faults = append(r.Faults, ShardProblem{countsAsStandby(home), home})
		}
		for _, shard := range cfg.ShardNames() {
			if shard != home {
				r.Subscriptions = append(r.Subscriptions, judge(cluster, home, shard, states[home], states[shard]))
			}
		}
	}
	for _, home := range slices.Sorted(maps.Keys(states)) {
		if table, found := publishedTwice(home, states); found {
			r.Faults = append(r.Faults, ShardProblem{refusal.New(refusal.Refused, "%s takes writes to %s as its home, and another shard publishes that table too",
				home, table).Then("run: bucketshift init"), home})
		}
		for _, name := range slices.Sorted(maps.Keys(states[home].slots)) {
			slot := states[home].slots[name]
			r.Retained[home] = max(r.Retained[home], slot.retained)
			if slot.active || slices.ContainsFunc(cfg.ShardNames(), func(shard string) bool { return subscriptionName(cluster, home, shard) == name }) {
				continue
			}
			r.Orphans[home] = append(r.Orphans[home], name)
			r.Faults = append(r.Faults, ShardProblem{refusal.New(refusal.Refused, "slot %s on %s serves no shard of the configuration, and retains %s of WAL",
				name, home, config.Bytes(slot.retained)).Then("run: bucketshift recover"), home})
		}
	}
	return r
}

// publishedTwice finds what a restore of a former home, to before its handover, leaves.
func publishedTwice(home string, states map[string]*State) (schema.Name, bool) {
	for _, table := range states[home].published {
		for name, other := range states {
			if name != home && table != watermarks && !states[home].blocked[table] && slices.Contains(other.published, table) {
				return table, true
			}
		}
	}
	return schema.Name{}, false
}

func countsAsStandby(home string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "synchronous_standby_names on %s lets a subscription to its home tables count as a synchronous standby, "+
		"so a commit there can be acknowledged before any standby has it", home).Then("list only the standbys there, by name and without a *")
}

func judge(cluster, home, shard string, theirs, ours *State) Subscription {
	s := Subscription{Home: home, Shard: shard, Condition: Unknown, Synchronous: theirs != nil && theirs.anyStandby}
	if theirs == nil || ours == nil {
		return s
	}
	name := subscriptionName(cluster, home, shard)
	sub := ours.subscriptions[name]
	slot, hasSlot := theirs.slots[name]
	is := func(condition Condition, problem, remedy string) Subscription {
		s.Condition, s.LagBytes, s.Remedy = condition, slot.lag, remedy
		if problem != "" {
			s.Problem = fmt.Sprintf("the subscription of %s to the home tables of %s %s", shard, home, problem)
		}
		return s
	}
	const runInit, runRecover = "run: bucketshift init", "run: bucketshift recover"
	switch {
	case theirs.refusesOwnTables() || ours.refusesOwnTables():
		return is(HandingOver, "waits for a handover that has not finished, and no shard takes writes to those tables", runInit)
	case ours.retired && sub == nil && !hasSlot:
		return is(Retired, "", "")
	case !theirs.publishes || sub == nil && !ours.hasCopied(home):
		return is(Missing, "is missing", runInit)
	case sub == nil:
		return is(Stale, "is missing", runRecover)
	case !hasSlot || slot.lost:
		return is(Stale, "has lost its slot", runRecover)
	case !sub.covers(theirs.published):
		return is(Stale, "lacks a table that is published", runRecover)
	case !ours.proven(home, theirs):
		return is(Stale, "may have missed changes: the tables have not been compared since a restart, a failover or a restore", runRecover)
	case !sub.enabled:
		return is(Disabled, fmt.Sprintf("is disabled, and retains %s of WAL there", config.Bytes(slot.retained)),
			fmt.Sprintf("on %s: ALTER SUBSCRIPTION %s ENABLE;", shard, name))
	case len(sub.copying) > 0:
		return is(Copying, "is still copying "+sub.copying[0].String(), "wait; if it stays so, the server's log on "+shard+" says why")
	case !slot.active:
		return is(NotRunning, fmt.Sprintf("is not running, and retains %s of WAL there", config.Bytes(slot.retained)),
			"the server's log on "+shard+" says why; if a row was written there, or the home's URL has changed, "+runRecover)
	case slot.lag > maxLag:
		return is(Behind, fmt.Sprintf("is %s behind", config.Bytes(slot.lag)), "wait; a long transaction on "+shard+" can hold it up")
	}
	return is(Current, "", "")
}

// refusesOwnTables reports whether a table that the shard publishes has its writes blocked there.
func (s *State) refusesOwnTables() bool {
	return slices.ContainsFunc(s.published, func(leaf schema.Name) bool { return s.blocked[leaf] })
}
