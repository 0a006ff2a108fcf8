package rebalance

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// A check reads every table that does not move, on this shard and on the others.
const removalTimeout = time.Hour

// Removal says whether a shard can be taken away.
type Removal struct {
	Shard     string   `json:"shard"`
	Safe      bool     `json:"safe_to_remove"`
	Obstacles []string `json:"obstacles"` // each with its remedy
	// Advice has each obstacle in parts.
	Advice []refusal.Advice `json:"advice,omitempty"`

	onlySubscribed bool // the one obstacle is its subscriptions to home tables
}

func (r *Removal) add(format string, args ...any) {
	obstacle := new(refusal.Refusal).Then(format, args...)
	r.Obstacles, r.Advice = append(r.Obstacles, obstacle.Remedy), append(r.Advice, obstacle.Advised())
}

// CheckRemoval asks the shard itself, and not the run, since buckets may have arrived meanwhile. It changes nothing.
func CheckRemoval(ctx context.Context, c *cluster.Cluster, name string) (Removal, error) {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	r := Removal{Shard: name, Obstacles: []string{}}
	shard, err := c.Shard(ctx, name)
	if err != nil {
		return r, err
	}
	if err := r.checkBuckets(ctx, c, shard); err != nil {
		return r, err
	}
	if len(r.Obstacles) == 0 {
		if err := r.checkRows(ctx, c, shard); err != nil {
			return r, err
		}
	}
	if c.CatalogShard == name {
		r.add("it holds the catalog; set catalog to another database in %s, run bucketshift init, and point the clients there", c.Config.Path)
	}
	if err := r.checkHomes(ctx, c, shard); err != nil {
		return r, err
	}
	r.Safe = len(r.Obstacles) == 0
	return r, nil
}

func (r *Removal) checkBuckets(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard) error {
	var owned, kept, moving int64
	err := shard.DB.QueryRow(ctx, `
		SELECT (SELECT count(*) FROM bucketshift.guard WHERE state IN ('ACTIVE', 'MIGRATING')), count(*) FROM bucketshift.old_copy`).
		Scan(&owned, &kept)
	if err != nil {
		return pg.Unreachable(shard.Name, err)
	}
	if err := c.Catalog.DB.QueryRow(ctx, `SELECT count(*) FROM bucketshift.move WHERE live AND $1 IN (source, target)`, shard.Name).Scan(&moving); err != nil {
		return pg.Unreachable(c.Catalog.Server.Name, err)
	}
	if owned > 0 {
		r.add("it owns buckets (%d); run: bucketshift drain %s", owned, shard.Name)
	}
	if moving > 0 {
		r.add("it takes part in unfinished moves (%d); bucketshift status shows them", moving)
	}
	if kept > 0 {
		r.add("it keeps old copies (%d); after keep_source serve deletes them, or %s", kept, refusal.Run(refusal.Cleanup, "cleanup --all"))
	}
	return nil
}

func (r *Removal) checkHomes(ctx context.Context, c *cluster.Cluster, shard *cluster.Shard) error {
	state, err := home.Read(ctx, shard.DB, c.ID)
	if err != nil {
		return pg.Unreachable(shard.Name, err)
	}
	var replaced int64
	if err := shard.DB.QueryRow(ctx, `SELECT count(*) FROM bucketshift.home_replaced`).Scan(&replaced); err != nil {
		return pg.Unreachable(shard.Name, err)
	}
	switch homes := home.Shards(c.Config.Tables); {
	case slices.Contains(homes, shard.Name):
		r.add("it is the home of tables; in %s set their home to another shard, and run: bucketshift init", c.Config.Path)
	case state.Publishes():
		r.add("it is still the home of tables, though the rules no longer say so; run: bucketshift init")
	case len(r.Obstacles) == 0 && replaced == 0 && len(homes) > 0:
		plan, err := retirement(ctx, c, shard.Name)
		if err != nil {
			return err
		}
		if r.onlySubscribed = len(plan.Steps) > 0; r.onlySubscribed {
			r.add("it subscribes to home tables, and their home would retain WAL for it; to end that, run: bucketshift drain %s", shard.Name)
		}
	}
	if replaced > 0 {
		r.add("it keeps rows of home tables that a repair has replaced (%d); save those that you need, then on %s: DELETE FROM bucketshift.home_replaced;",
			replaced, shard.Name)
	}
	return nil
}

func retirement(ctx context.Context, c *cluster.Cluster, name string) (*home.Plan, error) {
	members, err := c.HomeMembers(ctx, append(home.Shards(c.Config.Tables), name))
	if err != nil {
		return nil, err
	}
	return home.Retirement(c.ID, members[slices.IndexFunc(members, func(m *home.Member) bool { return m.Name == name })], members), nil
}

// Retire is CheckRemoval, after it has ended the shard's subscriptions to home tables if they alone stand in the way.
func Retire(ctx context.Context, c *cluster.Cluster, name string) (Removal, error) {
	r, err := CheckRemoval(ctx, c, name)
	if err != nil || !r.onlySubscribed {
		return r, err
	}
	// The comparison finds rows that were written on this shard, and keeps them where the next check sees them.
	for _, s := range c.Homes(ctx).Subscriptions {
		if s.Shard != name || s.Condition == home.Missing {
			continue
		}
		if _, err := c.RepairHome(ctx, s.Home, name, home.Repair{Always: true}); err != nil {
			return r, err
		}
	}
	if err := endSubscriptions(ctx, c, name); err != nil {
		return r, err
	}
	return CheckRemoval(ctx, c, name)
}

func endSubscriptions(ctx context.Context, c *cluster.Cluster, name string) error {
	shard, err := c.Shard(ctx, name)
	if err != nil {
		return err
	}
	unlock, err := home.Lock(ctx, shard.Server)
	if err != nil {
		return err
	}
	defer unlock()
	// A bucket that has begun to arrive meanwhile needs the subscriptions.
	var again Removal
	if err := again.checkBuckets(ctx, c, shard); err != nil || len(again.Obstacles) > 0 {
		return err
	}
	plan, err := retirement(ctx, c, name)
	if err == nil {
		err = plan.Apply(ctx)
	}
	if err == nil {
		zerolog.Ctx(ctx).Info().Msgf("%s no longer subscribes to the home tables; a move to it subscribes it again", name)
	}
	return err
}
