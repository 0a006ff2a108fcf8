package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/maintenance"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// startReplica does what is still undone of the moves' set-up.
func (r *run) startReplica(ctx context.Context) (*replica.Replica, error) {
	setup, tables, err := r.publish(ctx)
	if err != nil {
		return nil, err
	}
	if setup.NeedsSlot() {
		hook.At(hook.Published)
		if err := r.awaitEarlierWriters(ctx, tables.Layout.Moving); err != nil {
			return nil, err
		}
		if err := setup.MakeSlot(ctx); err != nil {
			return nil, err
		}
		hook.At(hook.SlotCreated)
	}
	started, redefined, err := setup.Start(ctx)
	if redefined {
		r.failures = 0
	}
	return started, err
}

func (r *run) replicaConfig() replica.Config {
	return replica.Config{
		Pair: r.Pair, Memory: &r.replica, Forced: r.moves.where(forced).buckets(), Cluster: r.cluster.ID,
		Terms: func() replica.Terms {
			all := r.goals.members()
			return replica.Terms{AllowDrift: all.allowDrift(), MaxPause: r.goals.maxPause(all)}
		},
		Home: func(ctx context.Context, name string) (*pgxpool.Pool, error) {
			shard, err := r.cluster.Shard(ctx, name)
			if err != nil {
				return nil, err
			}
			return shard.DB, nil
		},
	}
}

// publish goes as far as the publications. If those outdate a slot, it starts over; the second time there is none left to outdate.
func (r *run) publish(ctx context.Context) (*replica.Setup, *survey.Survey, error) {
	var setup *replica.Setup
	var maintained string
	err := attempt.Together(ctx, r.checkDownstream, func(ctx context.Context) (err error) {
		setup, err = replica.ReadPast(ctx, r.replicaConfig())
		return err
	}, func(ctx context.Context) (err error) {
		maintained, err = maintenance.Running(ctx, r.Source.Serial)
		return err
	})
	switch {
	case err != nil:
	case !setup.Begun && (maintained != "" || !r.checked):
		err = r.check(ctx)
	case setup.Afresh != nil:
		err = errors.Join(r.Note("starting afresh: "+setup.Afresh.Error()), r.goals.setPhase(catalog.Queued))
	}
	if err != nil {
		return nil, nil, err
	}
	r.checked = false
	tables, err := r.takeSurvey(ctx, setup)
	if err != nil {
		return nil, nil, err
	}
	if err := r.setGuards(ctx, tables.Theirs); err != nil {
		return nil, nil, err
	}
	if tables, err = r.followDefinitions(ctx, setup, tables); err != nil {
		return nil, nil, err
	}
	var outdated bool
	err = pipeline.Both(
		func() error { return r.goals.lease.SetRoutes(routesOf(r.guards)) },
		func() (err error) { outdated, err = setup.Publish(ctx); return err })
	if err == nil && outdated {
		return r.publish(ctx)
	}
	return setup, tables, err
}

// check is what comes before a move's first write.
func (r *run) check(ctx context.Context) error {
	err := maintenance.Await(ctx, r.Source.Bulk, func(reason string) { r.Meter.Wait(monitor.ForStep, reason, monitor.LetMigrationEnd) })
	if err != nil || r.checked {
		return err
	}
	report, err := preflight.Move(ctx, r.cluster, preflight.Request{
		Buckets: r.Scope.Buckets(), Source: r.Source.Name, Target: r.Target.Name, Forced: r.moves.where(forced).buckets(), Connected: true,
		Started: r.moves.any(func(m catalog.Move) bool { return r.guards[m.Bucket].Is(fence.Migrating, r.Claim.Move) }),
	})
	if err != nil {
		return err
	}
	return cmp.Or(report.Err(), refusal.ByBucket(report.Refused).OrNil())
}

func (r *run) checkDownstream(ctx context.Context) error {
	cause, err := r.Target.DownstreamObstacle(ctx)
	if cause != nil {
		return cause
	}
	return err
}

// takeSurvey also keeps the promise of enforce on: the bucket must not arrive on a shard or in a table without it.
func (r *run) takeSurvey(ctx context.Context, setup *replica.Setup) (tables *survey.Survey, err error) {
	var triggers enforce.Installed
	err = pipeline.Both(
		func() (err error) { triggers, err = enforce.Read(ctx, r.Source.Light, new(schema.Layout)); return err },
		func() (err error) { tables, err = setup.TakeSurvey(ctx); return err })
	if r.enforced = triggers.On; err != nil || !r.enforced {
		return tables, err
	}
	if err := enforce.On(ctx, r.Source.Bulk, tables.Layout); err != nil {
		return nil, err
	}
	return tables, enforce.On(ctx, r.Target.Bulk, tables.Theirs)
}
