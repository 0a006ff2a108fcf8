package home

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Member is a shard, as it stands.
type Member struct {
	config.Server
	DB     *pgxpool.Pool
	Layout *schema.Layout
	State  *State
}

// Step is a statement that has yet to be run on a shard.
type Step struct {
	On    *Member
	Shown string // without a password

	secret string    // a CREATE SUBSCRIPTION, with its password
	locked pg.Locked // what it may queue for, unless it cannot be in a transaction
	undo   *Step     // for when the next step fails
}

// Plan is what stands between the shards and the rules. No step may be taken while there is an obstacle.
type Plan struct {
	Steps     []Step
	Obstacles []ShardProblem

	cluster string
	members []*Member
	// staying has, by table, a shard that is still its home, whatever the rules say.
	staying map[schema.Name]string
}

// NewPlan changes nothing. members must include the homes. A member without any table is skipped.
func NewPlan(ctx context.Context, cluster string, cfg *config.Config, members []*Member) (*Plan, error) {
	p := &Plan{cluster: cluster}
	return p, p.build(ctx, cfg, members)
}

func (p *Plan) homeOf(t *schema.Table) string { return cmp.Or(p.staying[t.Name], t.Home) }

func (p *Plan) build(ctx context.Context, cfg *config.Config, members []*Member) error {
	p.members = members
	p.checkReferences(members)
	homes, wanted := slices.AppendSeq(Shards(cfg.Tables), maps.Values(p.staying)), map[string]bool{}
	for _, home := range homes {
		for _, shard := range cfg.ShardNames() {
			wanted[subscriptionName(p.cluster, home, shard)] = shard != home
		}
	}
	// A table joins its new home's publication before it leaves the old one's, by which status sees a handover that has not finished.
	var gaining, others []*Member
	for _, m := range members {
		switch {
		case !slices.Contains(homes, m.Name):
		case slices.ContainsFunc(m.Layout.Homed, func(t *schema.Table) bool { return p.homeOf(t) == m.Name && !m.includes(m.State.published, t.Name) }):
			gaining = append(gaining, m)
		default:
			others = append(others, m)
		}
	}
	for _, home := range append(gaining, others...) {
		leaves := p.publish(home)
		for _, m := range members {
			if m == home || m.Layout.Empty() {
				continue
			}
			if err := cmp.Or(p.checkFunctions(ctx, m, leaves), p.subscribe(ctx, home, m, leaves)); err != nil {
				return err
			}
		}
	}
	// What is no longer wanted goes last, so that a run which is interrupted leaves no table without a publication.
	for _, m := range members {
		p.unsubscribe(m, func(name string) bool { return !wanted[name] })
		for _, home := range slices.Sorted(maps.Keys(m.State.copies)) {
			if !wanted[subscriptionName(p.cluster, home, m.Name)] {
				p.add(m, pg.Locked{}, "DELETE FROM bucketshift.home_copy WHERE home = %s;", pg.Literal(home))
			}
		}
		p.dropStaleTriggers(m, func(table schema.Name) bool {
			disabled := !m.State.blocked[table]
			return disabled || m.Layout == nil || !slices.ContainsFunc(m.Layout.Homed, func(t *schema.Table) bool { return t.Name == table })
		})
	}
	for _, m := range members {
		p.release(m, func(name string) bool { return !wanted[name] }, !slices.Contains(homes, m.Name))
	}
	return nil
}

// Removal takes all that is ours away, and leaves the tables as they are. It needs no layouts.
func Removal(cluster string, members []*Member) *Plan {
	p := &Plan{cluster: cluster}
	all := func(string) bool { return true }
	for _, m := range members {
		p.unsubscribe(m, all)
		p.dropStaleTriggers(m, func(schema.Name) bool { return true })
	}
	for _, m := range members {
		p.release(m, all, true)
	}
	return p
}

func (p *Plan) add(on *Member, locked pg.Locked, format string, args ...any) {
	p.Steps = append(p.Steps, Step{On: on, Shown: fmt.Sprintf(format, args...), locked: locked})
}

func (p *Plan) refuse(on *Member, r *refusal.Refusal) {
	p.Obstacles = append(p.Obstacles, ShardProblem{Refusal: r, Shard: on.Name})
}

func (p *Plan) dropStaleTriggers(m *Member, stale func(table schema.Name) bool) {
	for _, table := range m.State.withTriggers {
		if stale(table) {
			p.add(m, pg.Locked(table), "%s", dropTriggers(table))
		}
	}
}

func (p *Plan) unsubscribe(m *Member, stale func(name string) bool) {
	for _, name := range slices.Sorted(maps.Keys(m.State.subscriptions)) {
		if stale(name) {
			p.add(m, pg.Locked{}, "%s", detach(pg.Ident(name)))
		}
	}
}

func (p *Plan) release(m *Member, stale func(name string) bool, unpublish bool) {
	for _, name := range slices.Sorted(maps.Keys(m.State.slots)) {
		if stale(name) {
			p.add(m, pg.Locked{}, "%s", dropSlot(name))
		}
	}
	if unpublish && m.State.publishes {
		p.add(m, pg.OwnSchema, "DROP PUBLICATION %s;", publication(p.cluster))
	}
}

// publish returns the leaves that are to be published. A partitioned table never is: a new partition without a replica identity would fail its writers.
func (p *Plan) publish(home *Member) (leaves []*schema.Table) {
	name := publication(p.cluster)
	if home.State.anyStandby {
		p.refuse(home, countsAsStandby(home.Name))
	}
	for _, t := range home.Layout.Homed {
		if p.homeOf(t) != home.Name {
			continue
		}
		if r := t.Unpublishable(); r != nil {
			p.refuse(home, r)
		}
		leaves = append(leaves, t.Leaves()...)
	}
	if !home.State.publishes {
		p.add(home, pg.OwnSchema, "CREATE PUBLICATION %s FOR TABLE %s WHERE (home = %s);", name, watermarks, pg.Literal(home.Name))
	}
	for _, table := range home.State.published {
		if table != watermarks && !slices.ContainsFunc(leaves, func(leaf *schema.Table) bool { return leaf.Name == table }) {
			p.add(home, pg.Locked(table), "ALTER PUBLICATION %s DROP TABLE ONLY %s;", name, table.SQL())
		}
	}
	for _, leaf := range leaves {
		if !slices.Contains(home.State.published, leaf.Name) {
			p.add(home, pg.Locked(leaf.Name), "ALTER PUBLICATION %s ADD TABLE ONLY %s;", name, leaf.Name.SQL())
		}
	}
	return leaves
}

func (p *Plan) subscribe(ctx context.Context, home, m *Member, leaves []*schema.Table) error {
	name := subscriptionName(p.cluster, home.Name, m.Name)
	var has []schema.Name
	sub := m.State.subscriptions[name]
	if sub != nil {
		has = sub.tables
	}
	if sub == nil && m.State.retired && !m.State.hasCopied(home.Name) {
		p.add(m, pg.Locked{}, "INSERT INTO bucketshift.home_copy VALUES (%s, '', '', true);", pg.Literal(home.Name))
	}
	// A subscription that was lost, or that drain has ended, is left to a Repair.
	repairable := sub == nil && (m.State.retired || m.State.hasCopied(home.Name))
	current, filled := len(has) == len(leaves)+1, false
	for _, leaf := range leaves {
		if r := m.Layout.Lacks(leaf, home.Name, m.Name); r != nil {
			p.refuse(m, r)
		} else if !repairable && !slices.Contains(has, leaf.Name) {
			hasRows, err := p.checkEmpty(ctx, home, m, leaf)
			if err != nil {
				return err
			}
			current, filled = false, filled || hasRows
		}
	}
	switch {
	case repairable:
	case sub == nil:
		p.create(home, m, name, filled)
	case current:
	case filled || !sub.enabled || p.sharesOID(sub):
		p.add(m, pg.Locked{}, "%s", recordCopy(home.Name, "", ""))
		if sub.enabled {
			p.add(m, pg.Locked{}, "ALTER SUBSCRIPTION %s REFRESH PUBLICATION WITH (copy_data = false);", name)
		}
	default:
		p.add(m, pg.Locked{}, "ALTER SUBSCRIPTION %s REFRESH PUBLICATION;", name)
	}
	return nil
}

// checkEmpty is for a table that a subscription is about to fill. Its rows would clash, or be there twice.
// Only a table that has changed its home may have rows: they are a copy, which is compared instead.
func (p *Plan) checkEmpty(ctx context.Context, home, m *Member, leaf *schema.Table) (hasRows bool, err error) {
	if err := m.DB.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+leaf.From()+")").Scan(&hasRows); err != nil || !hasRows || m.State.blocked[leaf.Name] {
		return hasRows, err
	}
	if m.State.replicates(leaf.Name) {
		p.refuse(m, refusal.New(refusal.Refused, "%s has not yet been handed over to its new home, %s", leaf, home.Name).Then("run: bucketshift init"))
		return true, nil
	}
	p.refuse(m, refusal.New(refusal.Refused, "%s has rows on %s, and must be empty there to be filled from its home, %s", leaf, m.Name, home.Name).
		Then("bring any row that %s lacks there first; then on %s: BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM %s; COMMIT;", home.Name, m.Name, leaf.From()))
	return true, nil
}

// create subscribes a shard. If its tables are filled already they are not copied, and the copy is recorded as yet to be compared.
func (p *Plan) create(home, m *Member, name string, filled bool) {
	drop := Step{On: home, Shown: dropSlot(name)}
	if _, left := home.State.slots[name]; left {
		p.Steps = append(p.Steps, drop)
	}
	options, record := failoverOption(home.State, m.State), recordCopy(home.Name, home.State.history, m.State.history)
	if filled {
		options, record = append(options, "copy_data = false"), recordCopy(home.Name, "", "")
	}
	p.add(m, pg.Locked{}, "DELETE FROM %s WHERE home = %s;", watermarks, pg.Literal(home.Name))
	slot := fmt.Sprintf("SELECT pg_create_logical_replication_slot(%s, 'pgoutput');", pg.Literal(name))
	if home.State.failoverSlots() {
		slot = fmt.Sprintf("SELECT pg_create_logical_replication_slot(%s, 'pgoutput', failover => true);", pg.Literal(name))
	}
	statement := func(password string) string {
		return createSubscription(p.cluster, name, connectionTo(home.Server, password), options...)
	}
	standIn := ""
	if home.Conn.Password != "" {
		standIn = "PASSWORD"
	}
	p.Steps = append(p.Steps, Step{On: home, Shown: slot, undo: &drop}, Step{On: m, Shown: statement(standIn), secret: statement(home.Conn.Password)})
	p.add(m, pg.Locked{}, "%s", record)
}
