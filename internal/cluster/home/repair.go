package home

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	repairTimeout = time.Hour
	// A server starts a subscription's worker again after wal_retrieve_retry_interval, which is 5 s unless it is set.
	watermarkTimeout = 8 * time.Second
	// A new subscription has this long to catch up with what was written during its repair.
	catchUpTimeout = time.Minute
	// Bins that are being written can differ by chance. They count as wrong after this many comparisons in a row that clear no bin.
	fruitlessRounds = 4
)

// Repair asks for one shard's copy of one home's tables to be made right.
type Repair struct {
	Cluster     string
	Rules       config.Tables
	Home, Shard config.Server
	// Always compares the tables, though no server has restarted.
	Always bool
	// Revive subscribes a shard that drain has retired.
	Revive bool
	// Locked says that the caller holds the shard's Lock.
	Locked bool
}

// Repaired is what a repair has done.
type Repaired struct {
	Home         string `json:"home"`
	Shard        string `json:"shard"`
	Resubscribed bool   `json:"resubscribed"`
	Written
}

func (r Repaired) String() string {
	text := fmt.Sprintf("home tables of %s on %s: ", r.Home, r.Shard)
	if !r.Resubscribed {
		return text + "compared, and equal"
	}
	text += fmt.Sprintf("subscribed again; rows inserted %d, updated %d, deleted %d", r.Inserted, r.Updated, r.Deleted)
	if r.Updated+r.Deleted > 0 {
		text += fmt.Sprintf("; bucketshift.home_replaced on %s keeps the old ones", r.Shard)
	}
	return text
}

// repairer has one session on each server. A session ends with its server, so all that it reads is of one history.
type repairer struct {
	Repair
	name         string // of the subscription and its slot
	home, shard  *pgx.Conn
	theirs, ours *State
	leaves       []leaf
}

// Run compares the tables while the subscription runs. Only if that has stopped, or they differ, does it subscribe again and write.
// It returns nil if nothing needed doing. It is safe to repeat, and to kill.
func (request Repair) Run(ctx context.Context) (*Repaired, error) {
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	r := &repairer{Repair: request, name: subscriptionName(request.Cluster, request.Home.Name, request.Shard.Name)}
	shard, leaveShard, err := connect(ctx, r.Shard, !r.Locked)
	if err != nil {
		return nil, err
	}
	defer leaveShard()
	home, leaveHome, err := connect(ctx, r.Home, false)
	if err != nil {
		return nil, err
	}
	defer leaveHome()
	r.home, r.shard = home, shard
	done, err := r.run(ctx)
	if err != nil && !refusal.Is(err) {
		err = fmt.Errorf("repairing the home tables of %s on %s: %w", r.Home.Name, r.Shard.Name, err)
	}
	return done, err
}

func (r *repairer) run(ctx context.Context) (*Repaired, error) {
	if err := r.readStates(ctx); err != nil {
		return nil, err
	}
	found := judge(r.Cluster, r.Home.Name, r.Shard.Name, r.theirs, r.ours)
	switch found.Condition {
	case Missing:
		if layout, err := schema.Discover(ctx, r.shard, r.Rules); err != nil || layout.Empty() { // a new shard, which init passes over too
			return nil, err
		}
		return nil, refusal.New(refusal.Refused, "%s", found.Problem).Then("%s", found.Remedy)
	case Retired:
		if !r.Revive {
			return nil, nil
		}
	case Stale:
	case HandingOver:
		if !r.Locked {
			return nil, refusal.New(refusal.Refused, "%s", found.Problem).Then("%s", found.Remedy)
		}
	case Copying:
		if !r.Locked {
			return nil, nil
		}
	default:
		if !r.Always {
			return nil, nil
		}
	}
	if err := r.readLeaves(ctx); err != nil {
		return nil, err
	}
	done := &Repaired{Home: r.Home.Name, Shard: r.Shard.Name}
	equal, err := r.equalWhileRunning(ctx)
	switch {
	case err != nil:
		return nil, err
	case equal && r.ours.proven(r.Home.Name, r.theirs):
		return nil, nil
	case equal:
		_, err := r.shard.Exec(ctx, recordCopy(r.Home.Name, r.theirs.history, r.ours.history))
		return done, err
	}
	done.Resubscribed = true
	if err := r.resubscribe(ctx, &done.Written); err != nil {
		return nil, err
	}
	if passed, err := r.passWatermark(ctx, catchUpTimeout); err != nil || passed {
		return done, err
	}
	return done, refusal.New(refusal.Failed, "the new subscription of %s to the home tables of %s has not caught up in %s", r.Shard.Name, r.Home.Name, catchUpTimeout).
		Then("the server's log on %s says why; then run: bucketshift recover", r.Shard.Name)
}

func (r *repairer) readStates(ctx context.Context) error {
	var toHome, toShard pipeline.Pipeline
	r.theirs, r.ours = askState(&toHome, r.Cluster), askState(&toShard, r.Cluster)
	err := pipeline.Both(func() error { return toHome.Send(ctx, r.home.PgConn()) }, func() error { return toShard.Send(ctx, r.shard.PgConn()) })
	if err == nil && (r.theirs.history == "" || r.ours.history == "") {
		return refusal.New(refusal.Failed, "%s or %s is a standby", r.Home.Name, r.Shard.Name).Then("list all its hosts in its URL, with target_session_attrs=read-write")
	}
	return err
}

// readLeaves goes by the publication, which is what a subscription gets, whatever the rules say now.
func (r *repairer) readLeaves(ctx context.Context) error {
	theirs, err := schema.Discover(ctx, r.home, r.Rules)
	if err != nil {
		return err
	}
	ours, err := schema.Discover(ctx, r.shard, r.Rules)
	if err != nil {
		return err
	}
	for _, name := range r.theirs.published {
		t := theirs.Table(name.SQL())
		if t == nil { // bucketshift.home_mark
			continue
		}
		// Its rows there may be newer than these.
		if now := t.Root().Home; now != "" && now != r.Home.Name && !r.Locked || slices.Contains(r.ours.published, name) && !r.ours.blocked[name] {
			return refusal.New(refusal.Refused, "%s still publishes %s, which has another home now", r.Home.Name, t).Then("run: bucketshift init")
		}
		if lack := ours.Lacks(t, r.Home.Name, r.Shard.Name); lack != nil {
			return lack
		}
		r.leaves = append(r.leaves, newLeaf(t))
	}
	return nil
}

// equalWhileRunning changes nothing but the watermark, and needs no right to the subscription.
// Once a watermark has arrived the subscription delivers every later change, so a bin that has been equal once stays so.
func (r *repairer) equalWhileRunning(ctx context.Context) (bool, error) {
	sub := r.ours.subscriptions[r.name]
	if slot, found := r.theirs.slots[r.name]; !found || slot.lost || sub == nil || !sub.enabled || !sub.covers(r.theirs.published) {
		return false, nil
	}
	for _, l := range r.leaves {
		var differ bins
		for fruitless := 0; differ == nil || len(differ) > 0; {
			if passed, err := r.passWatermark(ctx, watermarkTimeout); err != nil || !passed || fruitless == fruitlessRounds {
				return false, err
			}
			still, err := l.differing(ctx, r.home, r.shard, differ)
			if err != nil {
				return false, err
			}
			if fruitless++; len(still) < len(differ) {
				fruitless = 0
			}
			differ = still
		}
	}
	return r.passWatermark(ctx, watermarkTimeout) // the home may publish no table yet
}

func (r *repairer) passWatermark(ctx context.Context, timeout time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	watermark, err := NewWatermark(ctx, r.home, r.Home.Name)
	if err != nil {
		return false, err
	}
	return watermark.await(ctx, r.shard, r.name, time.Now().Add(timeout), false)
}

// recordCopy says under which histories a copy is right. With empty ones it has yet to be compared.
func recordCopy(home, homeHistory, ownHistory string) string {
	return fmt.Sprintf("INSERT INTO bucketshift.home_copy VALUES (%s, %s, %s) "+
		"ON CONFLICT (home) DO UPDATE SET home_history = excluded.home_history, own_history = excluded.own_history;",
		pg.Literal(home), pg.Literal(homeHistory), pg.Literal(ownHistory))
}

const revive = "UPDATE bucketshift.home_copy SET retired = false WHERE retired;"
