package replica

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Beside its own streams, a cutover waits for two kinds of other readers: the target's subscriptions to home tables, and consumers of the source.

// A round waits this long for either, or for max_pause if that is less.
const othersPatience = time.Second

func (r *Replica) othersDeadline() time.Time {
	return time.Now().Add(min(othersPatience, r.cfg.Terms().MaxPause))
}

func (r *Replica) fallBehind(kind monitor.Kind, reason string, remedy monitor.Remedy) {
	r.behind = true
	r.cfg.Meter.Wait(kind, reason, remedy)
}

// awaitHomes waits until the target has all that the homes have committed so far, which is all that any row on the source can refer to.
// If it does not get there, the replica is behind: a row that dangles may be merely late, and there is no cutover.
func (r *Replica) awaitHomes(ctx context.Context) error {
	target := r.cfg.Target
	var deadline time.Time
	for _, name := range home.Shards(r.survey.Rules.Tables) {
		if name == target.Name {
			continue
		}
		if deadline.IsZero() {
			deadline = r.othersDeadline()
		}
		watermark, err := r.watermarkHome(ctx, name, deadline)
		if err != nil && ctx.Err() == nil { // a third shard's trouble only holds the cutover back
			r.fallBehind(monitor.ForHome, name+", a home shard, to answer: "+pg.Unreachable(name, err).Error(), monitor.BringServerBack)
			return nil
		}
		if passed, err := watermark.Await(ctx, target.Serial, r.cfg.Cluster, target.Name, deadline); err != nil || !passed {
			reason := "the subscription of " + target.Name + " to the home tables of " + name + "; bucketshift check shows its state"
			r.fallBehind(monitor.ForHome, reason, monitor.EnableSubscription)
			return err
		}
	}
	r.behind = false
	r.cfg.Meter.EndWait(monitor.ForHome)
	return nil
}

func (r *Replica) watermarkHome(ctx context.Context, name string, deadline time.Time) (home.Watermark, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	db, err := r.cfg.Home(ctx, name)
	if err != nil {
		return home.Watermark{}, err
	}
	return home.NewWatermark(ctx, db, name)
}

// CheckHomeParents finds rows whose parent has been deleted at home since they were proven. A subscription fires no cascade, so no stream shows them.
func (r *Replica) CheckHomeParents(ctx context.Context) error {
	if len(r.layout.Homed) == 0 {
		return nil
	}
	if err := r.do(ctx, func() error { return r.awaitHomes(ctx) }); err != nil {
		return err
	}
	return r.verifier.Homeless(ctx, r.cfg.Target.Bulk, func(t *schema.Table, keys []change.Key) error {
		return r.look(ctx, func() { r.dirty.Suspect(t, keys) })
	})
}

// FindReaders finds the source's slots whose readers a cutover waits for.
func (r *Replica) FindReaders(ctx context.Context) error {
	d, err := subscribers.ReadDownstream(ctx, r.cfg.Source.Bulk, r.cfg.Config)
	if err != nil {
		return err
	}
	return r.look(ctx, func() { r.readers = d.Slots(config.Application) })
}

// awaitReaders waits until those who follow both shards have all that the source wrote before a position. Nothing else orders their
// two streams, so they could otherwise get a row's first write on the target before its last on the source, and keep the older.
func (r *Replica) awaitReaders(ctx context.Context, position pg.LSN) error {
	if r.readers == nil {
		return nil
	}
	for deadline := r.othersDeadline(); ; {
		var p pipeline.Pipeline
		var lagging []string
		subscribers.AskLagging(&p, r.readers, position, func(slot string) { lagging = append(lagging, slot) })
		if err := p.To(ctx, r.cfg.Source.Serial); err != nil || lagging == nil {
			return err
		}
		if time.Now().After(deadline) {
			r.fallBehind(monitor.ForFence, "the reader of slot "+lagging[0]+" on "+r.cfg.Source.Name+" to catch up", monitor.StartReader)
			return nil
		}
		if err := retry.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
}
