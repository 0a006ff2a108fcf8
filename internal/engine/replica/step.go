package replica

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/verify"
)

// step is two round trips, whatever it holds: one that asks both shards, and one transaction on the target.
type step struct {
	batch *change.Batch // may be nil
	// compare has dirty keys compared once the batch is applied: those of page, or with nil all.
	compare bool
	page    change.Keys
	drained bool               // see verify.Terms
	last    func(*pipeline.Tx) // queues more for the same transaction; may be nil
}

func (r *Replica) step(ctx context.Context, s step) error {
	batch := s.batch
	if batch == nil {
		batch = &change.Batch{From: r.checkpoint.Position, To: r.checkpoint.Position}
	}
	defer r.rest(batch, time.Now())
	r.stages.receive(batch, r.tables.IsCopying)
	r.cfg.Meter.Update(func(p *monitor.Progress) { p.ChangesProduced += batch.Seen })
	for i := range batch.Changes {
		switch c := &batch.Changes[i]; {
		case !r.tracks(c.Table):
		case !c.Uncertain:
			r.dirty.Mark(c)
		case s.compare:
			r.dirty.Presume(c)
		}
	}
	var questions []verify.Question
	if s.compare {
		questions = r.dirty.Ask(s.page)
	}
	check := r.verifier.Check(questions)

	var probes *verify.Probes
	err := r.askVisible(ctx, r.cfg.Source, batch.XIDs, func(reads *verify.Pipelines) {
		probes = r.verifier.Probe(reads, batch, false, r.tables.IsCopying)
		check.AskSource(&reads.Source)
		if r.shared.following {
			r.shared.copier.AskChanged(&reads.Source, &reads.Target, batch, r.shared.changed)
		}
	})
	if err != nil {
		return err
	}
	r.unclassified.note(batch)
	work := r.dropNeighbours(batch, probes)
	r.departures.OnSource(batch, probes)
	if err := r.findUnguarded(ctx, batch, work, probes); err != nil {
		return err
	}

	r.checkpoint.Position = batch.To
	for {
		err = r.write(ctx, func(tx *pipeline.Tx) error {
			r.stages.apply(tx, work)
			check.AskTarget(&tx.Pipeline)
			if s.last != nil {
				s.last(tx)
			}
			return nil
		})
		// After a clash on a unique index, the table's keys are read again instead of written.
		t := applier.Clashed(err)
		if t == nil || work.Deferred[t] {
			break
		}
		work.Deferred[t] = true
	}
	if err != nil {
		return err
	}
	r.deferred.stored(r.lists.Last(), false)
	r.nonce = cmp.Or(batch.Watermark, r.nonce)
	r.cfg.Meter.Update(func(p *monitor.Progress) { p.ChangesApplied += batch.Seen })
	found := r.stages.findings(check, r.shared.obstacles)
	r.dirty.Judge(found, verify.Terms{Drained: s.drained && !r.clashing, AllowDrift: s.compare && r.cfg.Terms().AllowDrift})
	r.invalidateTables(found.Overrun...)
	r.show()
	if !batch.Empty() {
		hook.At(hook.Applied)
	}
	return r.noteShared(ctx, found)
}

// tracks reports whether a table's changes make keys dirty. Those of one that is being copied do when they are read again.
func (r *Replica) tracks(t *schema.Table) bool { return r.tracking && !r.tables.IsCopying(t) }

// askVisible sends questions to both shards, again and again until one's snapshots see the transactions that its
// stream has shown. Everything after this may read that shard, and trust it to be no older than its stream.
func (r *Replica) askVisible(ctx context.Context, s *attempt.Shard, xids []uint32, ask func(*verify.Pipelines)) error {
	defer r.cfg.Meter.EndWait(monitor.ForVisibility)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		var reads verify.Pipelines
		var visible bool
		if s == r.cfg.Source {
			pg.AskVisible(&reads.Source, xids, &visible)
		} else {
			pg.AskVisible(&reads.Target, xids, &visible)
		}
		ask(&reads)
		if err := reads.To(ctx, r.cfg.Serial()); err != nil || visible {
			return err
		}
		if pause > 50*time.Millisecond {
			r.cfg.Meter.Wait(monitor.ForVisibility, "commits to become visible on "+s.Name+"; a synchronous standby may have stalled", monitor.BringStandbyBack)
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// dropNeighbours keeps the changes that concern the buckets. While a table is copied that cannot be told yet, so the others' keys are kept for later.
func (r *Replica) dropNeighbours(batch *change.Batch, probes *verify.Probes) applier.Work {
	work := applier.Work{From: batch.From, To: batch.To, Changes: batch.ByTable(probes.Concerns), Deferred: map[*schema.Table]bool{}}
	if len(batch.XIDs) > 0 {
		r.digests.lastXID = batch.XIDs[0]
	}
	kept := 0
	for t, changes := range work.Changes {
		work.Deferred[t], kept = r.tables.IsCopying(t), kept+len(changes)
		r.digests.note(t, changes)
		for _, c := range changes {
			if c.Uncertain && r.tracks(t) {
				r.dirty.Mark(c)
			}
		}
	}
	r.dirty.Dismiss()
	switch all := len(batch.Changes); {
	case all < change.KeysPerPage:
	case kept > all/10:
		r.neighbours.Store(nil)
	default:
		r.neighbours.Store(batch.Changes[all/2].Table)
	}
	r.deferKeys(batch.ByTable(func(c *change.Change) bool { return !probes.Concerns(c) && r.tables.IsCopying(c.Table) }), batch.Committed)
	return work
}

// findUnguarded looks for a change that skipped the guard, and whose row was the bucket's. The target shows
// that only while it stands where the batch begins: not with rows that were read ahead, nor with keys pending.
func (r *Replica) findUnguarded(ctx context.Context, batch *change.Batch, work applier.Work, probes *verify.Probes) error {
	found := change.Skips{}
	maps.Copy(found, batch.Unguarded)
	var target pipeline.Pipeline
	for t, changes := range work.Changes {
		if batch.From.LSN < r.checkpoint.Ahead || r.tables.IsCopying(t) || !r.keepsItsRows(t, work) {
			continue
		}
		hit := func(bucket string) { found[bucket] = change.Unguarded{Table: t.String(), At: batch.Committed} }
		var entering []*change.Change
		for _, c := range changes {
			switch bucket, had := probes.OnTarget(c); {
			case had && (c.Skipped || c.By.Lacks(bucket)):
				hit(bucket)
			case c.Skipped && t.Follows != nil && c.Row != nil:
				entering = append(entering, c)
			}
		}
		if len(entering) > 0 {
			r.verifier.AskParented(&target, t, entering, hit)
		}
	}
	err := target.To(ctx, r.cfg.Target.Serial)
	r.noteUnguarded(found)
	return err
}

func (r *Replica) noteUnguarded(writes change.Skips) {
	for bucket, write := range writes {
		r.suspicions.NoteUnguarded(bucket, write)
	}
	if len(writes) > 0 {
		r.checkpoint.Skips++
	}
}

// keepsItsRows reports whether the target knows which of a table's rows were in the bucket all through a batch.
func (r *Replica) keepsItsRows(t *schema.Table, work applier.Work) bool {
	return !r.applier.HasPendingIn(t) && !slices.ContainsFunc(t.Parents(), func(parent *schema.Table) bool {
		return !r.keepsItsRows(parent, work) ||
			slices.ContainsFunc(work.Changes[parent], func(c *change.Change) bool { return c.Op != change.Update || parent.Follows != nil })
	})
}
