package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// This file checks a bucket's owner before another copy of its rows is deleted or overwritten.

// ownerTimeout is how long a deletion waits for the owner to answer, and for its standbys.
const ownerTimeout = 5 * time.Second

// LostCutover is the refusal for a shard whose guards lack a commit point that has passed, or may have.
func LostCutover(shard string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "%s may have lost a cutover, as after a failover or a restore", shard).Then("run: bucketshift recover")
}

// GuardsOver has, for each bucket, a shard's guards that share a key with it.
func GuardsOver(ctx context.Context, q pg.Querier, space keyspace.Space, buckets []string) (map[string][]fence.Guard, error) {
	over := map[string][]fence.Guard{}
	if !space.Intervals() {
		guards, err := fence.ReadMany(ctx, q, buckets)
		for bucket, g := range guards {
			over[bucket] = []fence.Guard{g}
		}
		return over, err
	}
	all, err := fence.ReadAll(ctx, q)
	intervals := cluster.GuardMap(space, all)
	for _, bucket := range buckets {
		over[bucket] = intervals.Over(space.Interval(bucket)).Values()
	}
	return over, err
}

// EarliestLetGo finds the first move whose cutover has left a whole copy.
func EarliestLetGo(guards []fence.Guard) (move int64, found bool) {
	for _, g := range guards {
		if g.State == fence.Moved && g.Token != "" && (!found || g.Move < move) {
			move, found = g.Move, true
		}
	}
	return move, found
}

// MovingBack is the refusal for an old copy that a move has taken into use.
func MovingBack(bucket, shard string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "bucket %s is moving back to %s, onto its old copy", refusal.Arg(bucket), shard).
		Then("let that finish, or run: bucketshift cancel %s", refusal.Arg(bucket))
}

// ConfirmOwners returns the check that copies are not the last ones. Only an owner that answers proves that,
// and only at an epoch no older than the copy's guard: one that was restored may own the bucket as it once was.
func ConfirmOwners(c *cluster.Cluster, shard string, guards fence.Guards) func(context.Context, []string) error {
	return func(ctx context.Context, buckets []string) error {
		var owners fence.Guards
		var failed map[string]error
		err := retry.While(ctx, ownerTimeout, pg.Transient, func() error {
			owners, failed = c.Keepers(ctx, buckets, shard)
			return errors.Join(slices.Collect(maps.Values(failed))...)
		})
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		causes := refusal.ByBucket{}
		for _, bucket := range buckets {
			switch name, owner := refusal.Arg(bucket), owners[bucket]; {
			case failed[bucket] != nil:
				causes[bucket] = refusal.New(refusal.Refused, "the owner of bucket %s cannot be confirmed: %s", name, refusal.From(failed[bucket]).Problem).
					Then("run the command again when it answers")
			case owner.Owner == shard:
				causes[bucket] = MovingBack(bucket, shard)
			case owner.Epoch < guards[bucket].Epoch:
				causes[bucket] = refusal.New(refusal.Refused, "%s owns bucket %s at epoch %d, and the copy on %s is of epoch %d, so %[1]s has lost writes",
					owner.Owner, name, owner.Epoch, shard, guards[bucket].Epoch).Then("run: bucketshift recover %s", name)
			}
		}
		return causes.OrNil()
	}
}

// ConfirmStandbys fails for the buckets whose old copies must stay, since a standby of their owner lacks the take_over.
func ConfirmStandbys(ctx context.Context, c *cluster.Cluster, shard string, guards fence.Guards, buckets []string) error {
	buckets = slices.DeleteFunc(slices.Clone(buckets), func(bucket string) bool { return guards[bucket].Token == "" })
	// If an interval has been split since, this finds the piece with the lowest epoch. A piece that has moved again has left its own old copy.
	byOwner, err := c.ByKeeper(ctx, buckets, shard)
	if err != nil {
		return err
	}
	causes := refusal.ByBucket{}
	for name, some := range byOwner {
		awaited, err := ownersStandbys(ctx, c, name, guards, some)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			awaited = Lagging("its owner: " + refusal.From(err).Problem)
		}
		for _, bucket := range some {
			if awaited != "" {
				causes[bucket] = refusal.New(refusal.Refused, "a failover could still need the old copy of bucket %s, so it is waiting for %s", refusal.Arg(bucket), awaited).
					Then("run the command again when that is over")
			}
		}
	}
	return causes.OrNil()
}

// ownersStandbys asks on one connection, so the guards and the standbys are those of one history.
func ownersStandbys(ctx context.Context, c *cluster.Cluster, name string, old fence.Guards, buckets []string) (lagging Lagging, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*ownerTimeout)
	defer cancel()
	owner, err := c.Shard(ctx, name)
	if err != nil {
		return "", err
	}
	err = owner.DB.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		now, err := GuardsOver(ctx, conn, c.Space, buckets)
		if err != nil {
			return err
		}
		for bucket, over := range now {
			if !slices.ContainsFunc(over, func(g fence.Guard) bool { return g.Owns() && g.Epoch >= old[bucket].Epoch }) {
				return refusal.New(refusal.Refused, "its owner is no longer %s", name)
			}
		}
		since, _ := EarliestLetGo(old.Of(buckets))
		lagging, err = Standbys{Shard: name, DB: conn, Since: since, Hosts: pg.Hosts(owner.Server), Past: true}.Await(ctx, ownerTimeout)
		return err
	})
	return lagging, pg.Unreachable(name, err)
}
