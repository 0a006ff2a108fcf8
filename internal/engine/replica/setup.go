package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// Setup does what is still undone before a replica can run. Its steps are ReadPast, TakeSurvey, Publish, MakeSlot and Start, in that order.
type Setup struct {
	// Begun says that an earlier attempt has stored a checkpoint.
	Begun bool
	// Afresh says why the source's stream cannot go on from that, or is nil.
	Afresh error

	cfg          Config
	stored       *applier.Checkpoint
	checkpoint   applier.Checkpoint
	ours, theirs decoder.Publication
	survey       *survey.Survey
	watchable    bool // the target's changes are published, or can be
}

// NeedsSlot reports whether the source's slot is still to be made.
func (s *Setup) NeedsSlot() bool { return !s.Begun || s.Afresh != nil }

func (s *Setup) lineage() string {
	return strings.Join([]string{s.cfg.Source.Started, s.cfg.Target.Started, s.ours.Identity}, "|")
}

// ReadPast finds out what the shards have kept of earlier attempts, and drops what cannot be trusted.
func ReadPast(ctx context.Context, cfg Config) (*Setup, error) {
	s, source, target := &Setup{cfg: cfg}, cfg.Source, cfg.Target
	var slot decoder.SlotState
	err := attempt.Together(ctx,
		func(ctx context.Context) (err error) { slot, err = source.Slot.State(ctx, source.Light); return err },
		func(ctx context.Context) (err error) {
			s.ours, err = source.Slot.Publication(ctx, source.Bulk)
			return err
		},
		func(ctx context.Context) (err error) {
			s.theirs, err = target.Slot.Publication(ctx, target.Bulk)
			return err
		},
		func(ctx context.Context) (err error) {
			s.stored, err = applier.ReadCheckpoint(ctx, target.Serial, cfg.Claim.Move)
			return err
		})
	if err != nil {
		return nil, err
	}
	if s.stored != nil {
		s.checkpoint, s.Begun = *s.stored, true
	}
	switch {
	case !s.Begun:
	case cfg.Memory.Distrust != nil:
		s.Afresh = cfg.Memory.Distrust
	case !slot.Reaches(s.checkpoint.Position.LSN):
		s.Afresh = decoder.ErrGap
	case s.checkpoint.Lineage != s.lineage():
		// A restored disk keeps its slot, its identifier and its timeline, and uses the same positions again.
		s.Afresh = errors.New("a shard has restarted and may have been restored, or the publication or bucketshift has changed")
	}
	if s.theirs.Identity != "" && (cfg.Memory.Distrust != nil || s.theirs.Identity != s.checkpoint.Watch.Publication) {
		s.theirs = decoder.Publication{}
		if err := target.DropSlot(ctx); err != nil {
			return nil, err
		}
	}
	if s.NeedsSlot() && (slot.Exists || s.ours.Identity != "") {
		return s, source.DropSlot(ctx)
	}
	return s, nil
}

// TakeSurvey reads the tables.
func (s *Setup) TakeSurvey(ctx context.Context) (_ *survey.Survey, err error) {
	s.watchable = s.theirs.Identity != ""
	if s.survey, err = survey.Take(ctx, s.cfg.Pair, s.cfg.Memory.Rules, s.watchable); err != nil || s.watchable {
		return s.survey, err
	}
	why, err := preflight.Unwatchable(ctx, s.cfg.Target.Bulk, s.cfg.Target.Name, s.survey.Layout, s.survey.Theirs)
	s.watchable = why == nil
	return s.survey, err
}

// Publish publishes the tables on both shards. If that has changed a publication under a slot that was to go on, the setup must be done over.
func (s *Setup) Publish(ctx context.Context) (outdated bool, err error) {
	both, ctx := errgroup.WithContext(ctx)
	on := func(shard *attempt.Shard, side decoder.Side, tables []*schema.Table, into *decoder.Publication) (err error) {
		rows := &s.cfg.Scope
		if !rows.Filterable() {
			rows = nil
		}
		*into, err = shard.Slot.Publish(ctx, shard.Bulk, *into, s.cfg.Claim.Standing(), side.Leaves(tables, rows), func(reason string) {
			if reason != "" {
				reason += " on " + shard.Name
			}
			s.cfg.Meter.Wait(monitor.ForStep, reason, monitor.EndTransaction)
		})
		if err != nil {
			return fmt.Errorf("publishing the tables on %s: %w", shard.Name, err)
		}
		return nil
	}
	ours, theirs := s.ours.Identity, s.theirs.Identity
	both.Go(func() error { return on(s.cfg.Source, decoder.Source, s.survey.Layout.Streamed(), &s.ours) })
	if s.watchable {
		both.Go(func() error { return on(s.cfg.Target, decoder.Target, s.survey.Watched, &s.theirs) })
	}
	if err := both.Wait(); err != nil {
		return false, err
	}
	s.survey.Published = [2]string{s.ours.Fingerprint(), s.theirs.Fingerprint()}
	return !s.NeedsSlot() && s.ours.Identity != ours || theirs != "" && s.theirs.Identity != theirs, nil
}

// MakeSlot makes the source's.
func (s *Setup) MakeSlot(ctx context.Context) error {
	start, err := s.cfg.Source.MakeSlot(ctx)
	// An unguarded write stays on record: the application that made it has not changed.
	s.checkpoint.Position, s.checkpoint.Ahead, s.checkpoint.Lineage = change.Position{LSN: start}, start, s.lineage()
	return err
}

// Start stores all that is new in one transaction, and starts the streams. It reports whether tables have changed, and are copied again.
func (s *Setup) Start(ctx context.Context) (r *Replica, redefined bool, err error) {
	cfg := s.cfg
	cfg.Source.Dial(ctx)
	var records copies.Records
	err = pipeline.Both(
		func() (err error) { r, err = load(ctx, cfg, s.survey, s.checkpoint); return err },
		func() (err error) { records, err = copies.Read(ctx, cfg.Target.Light, cfg.Scope.Buckets()); return err })
	if err != nil {
		return nil, false, err
	}
	news := tablesync.News{Source: s.ours.Entry, Target: s.theirs.Entry, NewSlot: s.NeedsSlot(), Shown: cfg.Memory.shown}
	if !news.NewSlot {
		var p pipeline.Pipeline
		pg.AskInserted(&p, &news.Now)
		if err := p.To(ctx, cfg.Source.Serial); err != nil {
			return nil, false, err
		}
	}
	found := r.tables.Reconcile(news)
	if redefined = len(found.Redefined) > 0; redefined {
		names := pg.List(found.Redefined[:min(len(found.Redefined), 8)], ", ", func(_ int, t *schema.Table) string { return t.String() })
		if err := cfg.Note("altered, truncated or rewritten, so copying what differs in " + names); err != nil {
			return nil, redefined, err
		}
	}
	if s.Begun {
		if err := r.loadDirtyKeys(ctx, found.Redefined); err != nil {
			return nil, redefined, err
		}
		if err := r.refuseGained(ctx); err != nil {
			return nil, redefined, err
		}
	}
	if err := r.queueNewPartitions(ctx, found.Added); err != nil {
		return nil, redefined, err
	}
	r.checkpoint.Watch.Publication = s.theirs.Identity
	if err := r.resumeWatch(ctx, found, s.stored, records); err != nil {
		return nil, redefined, err
	}
	cfg.Memory.Distrust, cfg.Memory.shown = nil, nil
	return r, redefined, r.start(ctx)
}

func load(ctx context.Context, cfg Config, s *survey.Survey, checkpoint applier.Checkpoint) (r *Replica, err error) {
	move := cfg.Claim.Move
	r = &Replica{
		cfg: cfg, layout: s.Layout, provable: s.Provable, verifier: verify.Planned(cfg.Scope, s.Layout), requests: make(chan request),
		survey: s, applier: applier.New(applier.Config{Move: move, Source: cfg.Source.Serial, Scope: cfg.Scope, Layout: s.Layout}),
		lists: tablesync.Lists{Move: move, Layout: s.Layout}, dirty: verify.NewDirty(), digests: newProofDigests(),
		shared: newSharedRows(cfg, s.Layout), checkpoint: checkpoint,
	}
	r.applier.ReadUntil(checkpoint.Ahead)
	r.stages = newStages(r.applier, r.verifier)
	var p pipeline.Pipeline
	r.applier.AskPending(&p)
	r.lists.AskLast(&p)
	r.suspicions = tablesync.AskSuspicions(&p, move)
	r.departures = copies.NewDepartures(cfg.Target.Name, r.suspicions)
	return r, pipeline.Both(func() error { return p.To(ctx, cfg.Target.Serial) }, func() (err error) {
		r.tables, err = tablesync.Load(ctx, cfg.Target.Bulk, move, s.Layout)
		return err
	})
}

// loadDirtyKeys reads those of an earlier driver. The keys of a table that is redefined may have another form now, and its copy covers them.
func (r *Replica) loadDirtyKeys(ctx context.Context, redefined []*schema.Table) error {
	var p pipeline.Pipeline
	r.lists.ReadAll(&p, append(slices.Clone(verify.DirtyReasons), change.Foreign), func(list tablesync.Stored) {
		switch t := list.Table; {
		case t == nil, list.Kind == change.Foreign && !r.cfg.Scope.Has(list.Bucket):
		case list.Kind == change.Foreign, t.Role == schema.Shared && r.provable, slices.Contains(r.layout.Moving, t) && !slices.Contains(redefined, t):
			r.dirty.Restore(list.List)
		}
	})
	r.deferred.stored(r.lists.Last(), len(r.tables.Copying()) > 0)
	r.tracking = len(r.tables.Chunks(func(k *tablesync.Chunk) bool { return k.Proven })) > 0
	return p.To(ctx, r.cfg.Target.Serial)
}

// start begins to read the source. The checkpoint must be stored by now.
func (r *Replica) start(ctx context.Context) error {
	cfg := r.cfg
	since := func(t *schema.Table) pg.LSN {
		if t.Role == schema.Shared {
			return 0
		}
		return r.tables.Since(t)
	}
	selection := decoder.Selection{Leaves: decoder.Source.Follow(r.layout.Streamed(), since), From: r.checkpoint.Position}
	if err := cfg.ReadSource(ctx, selection); err != nil {
		return err
	}
	cfg.Meter.EndWaits()
	r.showObstacle()
	cfg.Meter.Update(func(p *monitor.Progress) { p.ChangesProduced = p.ChangesApplied })
	r.showCopied()
	r.show()
	cfg.Tasks.Go(ctx, r.run)
	cfg.Tasks.Every(ctx, surveyInterval, r.checkSurvey)
	return nil
}
