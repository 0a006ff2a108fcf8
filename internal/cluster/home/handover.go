package home

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// With writers stopped, the subscriptions have this long to deliver the old home's last commit. Otherwise it takes writes again.
const drainTimeout = 10 * time.Second

// Handover gives tables to the homes that the rules now name. It stores nothing: publications and triggers show how far it has got,
// so a run that was killed is finished by the next. The caller holds the Lock of every shard.
//
//  1. The new home gets its slots and subscribers. Every shard but the old home refuses writes, and has a copy that is compared.
//  2. The old home refuses writes too, and every subscription delivers its last commit. Up to here a failure lets it take writes again.
//  3. The tables pass from its publication to the new home's, with their sequences.
//  4. The new home takes writes.
type Handover struct {
	Cluster string
	Config  *config.Config
	// Read reads every shard.
	Read func(ctx context.Context) ([]*Member, error)
	// Admit may refuse a handover that has not stopped any writer yet.
	Admit func(ctx context.Context) error
	// Durable waits until a shard's standbys have all that it has committed.
	Durable func(ctx context.Context, m *Member) error
	// Enforce makes a shard's triggers of enforce, if that is on, fit the rules.
	Enforce func(ctx context.Context, m *Member) error
}

// Run does nothing if every table is at its home. A Plan afterwards drops the new home's triggers, which are disabled.
func (h Handover) Run(ctx context.Context) error {
	members, err := h.Read(ctx)
	if err != nil {
		return err
	}
	all, err := findTransfers(h.Cluster, members)
	if err != nil || len(all) == 0 {
		return err
	}
	if len(all.sources()) > 0 && !slices.ContainsFunc(members, func(m *Member) bool { return m.State.refusesOwnTables() }) {
		if err := h.Admit(ctx); err != nil {
			return err
		}
	}
	if members, err = h.prepare(ctx, members, all); err != nil {
		return err
	}
	began := time.Now()
	if err := h.stopWriters(ctx, members, all); err != nil {
		return h.giveBack(ctx, members, all, err)
	}
	if err := h.apply(ctx, nil); err != nil {
		return unfinished(err)
	}
	for _, m := range all.oldHomes(members) {
		if err := h.Enforce(ctx, m); err != nil {
			return unfinished(err)
		}
	}
	for _, m := range members {
		if err := alter(ctx, m, all.to(m.Name), func(t *schema.Table) string { return allowWrites(t.Name) }); err != nil {
			return unfinished(err)
		}
	}
	hook.At(hook.HomeOpened)
	for _, t := range all {
		zerolog.Ctx(ctx).Info().Msgf("%s has its home on %s now; no shard took its writes for %s", t.table, t.to, time.Since(began).Round(time.Millisecond))
	}
	return nil
}

func unfinished(cause error) error {
	r := refusal.From(cause)
	if r.Status == refusal.Interrupted {
		return cause
	}
	return refusal.New(refusal.Unfinished, "no shard takes writes to the tables that are being handed over: %s", r.Problem).
		Then("run bucketshift init again, which finishes the handover\n%s", r.Remedy)
}

// prepare does all that takes long while the old homes still take writes.
func (h Handover) prepare(ctx context.Context, members []*Member, all transfers) ([]*Member, error) {
	// Tables that are past the point of no return need their triggers for the plan. The others get theirs once it has worked.
	if err := blockCopies(ctx, members, all.from("")); err != nil {
		return nil, err
	}
	staying := map[schema.Name]string{}
	for _, t := range all.sources() {
		staying[t.table] = t.from
	}
	if err := h.apply(ctx, staying); err != nil {
		return nil, err
	}
	members, err := h.Read(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		for name, sub := range m.State.subscriptions {
			if !sub.owned {
				return nil, refusal.New(refusal.Refused, "a handover must alter subscription %s on %s, which the role does not own", name, m.Name).
					Then("run bucketshift init once with a superuser in the URL of %s", m.Name)
			}
		}
	}
	if err := blockCopies(ctx, members, all); err != nil {
		return nil, err
	}
	for _, home := range all.homes(members) {
		for _, m := range members {
			// A shard that drain has retired stays so, unless it is to be a home.
			if m == home || m.Layout.Empty() || m.State.retired && len(all.to(m.Name)) == 0 {
				continue
			}
			repair := Repair{Cluster: h.Cluster, Rules: h.Config.Tables, Home: home.Server, Shard: m.Server, Always: true, Revive: true, Locked: true}
			if _, err := repair.Run(ctx); err != nil {
				return nil, err
			}
		}
	}
	for _, m := range members {
		if len(all.from(m.Name)) == 0 { // an old home takes writes for now
			if err := h.Enforce(ctx, m); err != nil {
				return nil, err
			}
		}
	}
	err = eachCopy(members, all, func(home, other *Member, _, theirs *schema.Table) error {
		return passValues(ctx, home.DB, other.DB, theirs)
	})
	if err == nil {
		err = h.awaitStandbys(ctx, members, all)
	}
	if err != nil {
		return nil, err
	}
	return h.Read(ctx)
}

// apply brings the publications and subscriptions into line.
func (h Handover) apply(ctx context.Context, staying map[schema.Name]string) error {
	members, err := h.Read(ctx)
	if err != nil {
		return err
	}
	p := &Plan{cluster: h.Cluster, staying: staying}
	if err := p.build(ctx, h.Config, members); err != nil {
		return err
	}
	return p.Apply(ctx)
}

// blockCopies stops writes on every shard but the one that takes them now.
func blockCopies(ctx context.Context, members []*Member, all transfers) error {
	for _, m := range members {
		copies := seq.Filter(all, func(t transfer) bool { return t.from != m.Name && (t.to != m.Name || !t.open) })
		if err := alter(ctx, m, copies, blockWrites); err != nil {
			return err
		}
	}
	return nil
}

// stopWriters leaves every copy equal to the old home's, and the new home's on its standbys too.
func (h Handover) stopWriters(ctx context.Context, members []*Member, all transfers) error {
	for _, home := range all.oldHomes(members) {
		if err := alter(ctx, home, all.from(home.Name), blockWrites); err != nil {
			return err
		}
		hook.At(hook.HomeFenced)
		if err := h.drain(ctx, home, members); err != nil {
			return err
		}
	}
	err := eachCopy(members, all, func(home, other *Member, ours, theirs *schema.Table) error {
		return passSequences(ctx, home.DB, other.DB, ours, theirs)
	})
	if err != nil {
		return err
	}
	// A standby of the old home without the triggers would be a second writer, and one of the new home without the rows would lose them.
	return h.awaitStandbys(ctx, members, all)
}

func (h Handover) drain(ctx context.Context, home *Member, members []*Member) error {
	deadline := time.Now().Add(drainTimeout)
	ctx, cancel := context.WithTimeout(ctx, 2*drainTimeout)
	defer cancel()
	watermark, err := NewWatermark(ctx, home.DB, home.Name)
	if err != nil {
		return pg.Unreachable(home.Name, err)
	}
	for _, m := range members {
		if m == home || m.Layout.Empty() || m.State.retired {
			continue
		}
		passed, err := watermark.Await(ctx, m.DB, h.Cluster, m.Name, deadline)
		if err != nil {
			return pg.Unreachable(m.Name, err)
		}
		if !passed {
			return refusal.New(refusal.Refused, "the subscription of %s has not delivered the last commit of %s within %s", m.Name, home.Name, drainTimeout).
				Then("bucketshift status shows its state; then run: bucketshift init")
		}
	}
	return nil
}

func (h Handover) awaitStandbys(ctx context.Context, members []*Member, all transfers) error {
	for _, m := range all.homes(members) {
		if err := h.Durable(ctx, m); err != nil {
			return err
		}
		// The pool finds a promoted standby by itself, and that may lack what was committed before.
		var history *string
		if err := m.DB.QueryRow(ctx, "SELECT "+HistorySQL).Scan(&history); err != nil {
			return pg.Unreachable(m.Name, err)
		}
		if history == nil || *history != m.State.history {
			return refusal.New(refusal.Refused, "%s has restarted or failed over during the handover", m.Name).Then("run: bucketshift init")
		}
	}
	return nil
}

// giveBack lets the old homes take writes again. No other shard publishes their tables yet.
func (h Handover) giveBack(ctx context.Context, members []*Member, all transfers, cause error) error {
	ctx = context.WithoutCancel(ctx) // every statement has its own limit
	for _, m := range members {
		// A trigger that was never created cannot be disabled, so it is created in the same transaction.
		if err := alter(ctx, m, all.from(m.Name), func(t *schema.Table) string { return blockWrites(t) + allowWrites(t.Name) }); err != nil {
			return unfinished(cause)
		}
	}
	return cause
}

// alter changes the triggers of some tables in one transaction, so that no writer finds half of them open.
func alter(ctx context.Context, m *Member, some transfers, statements func(*schema.Table) string) error {
	script := ""
	for _, transfer := range some {
		if t := m.Layout.Table(transfer.table.SQL()); t != nil {
			script += statements(t)
		}
	}
	if script == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := pg.ExecWithShortLock(ctx, m.DB, pg.Locked(some[0].table), triggerFunction+script); err != nil {
		return fmt.Errorf("changing the triggers of %s on %s: %w", some[0].table, m.Name, pg.Unreachable(m.Name, err))
	}
	return nil
}

// eachCopy pairs each table on its new home with the same table on every shard. That includes the home, whose rows came without their sequence.
func eachCopy(members []*Member, all transfers, work func(home, other *Member, ours, theirs *schema.Table) error) error {
	for _, home := range members {
		for _, t := range all.to(home.Name) {
			for _, other := range members {
				if theirs := other.Layout.Table(t.table.SQL()); theirs != nil {
					if err := work(home, other, home.Layout.Table(t.table.SQL()), theirs); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}
