package copies

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// On is the rows of an attempt's buckets on one of its shards.
func On(p attempt.Pair, s *attempt.Shard, layout *schema.Layout) Copy {
	return Copy{DB: s.Bulk, Scope: p.Scope, Layout: layout, Gate: p.Gate}
}

// Import is the rows that a move has written on its target, once it has stopped writing.
type Import struct {
	attempt.Pair
	Rules  survey.Rules
	Forced []string // the buckets that were allowed to overwrite whatever the target had
	Differ bool     // the last comparison has found differences
}

// Seal records what each bucket's rows are, and whether anyone else has written to them. It returns all the buckets' records.
func (i Import) Seal(ctx context.Context) (Records, *schema.Layout, error) {
	layout, err := schema.Discover(ctx, i.Target.Bulk, i.Rules.Tables, i.Scope.Buckets()...)
	if err != nil {
		return nil, nil, err
	}
	all, err := Read(ctx, i.Target.Bulk, i.Scope.Buckets())
	open := slices.DeleteFunc(slices.Clone(i.Scope.Buckets()), func(bucket string) bool { return all[bucket].Sealed() })
	if err != nil || len(open) == 0 {
		return all, layout, err
	}
	i.Pair = i.Only(open)
	triggers, err := On(i.Pair, i.Target, layout).triggers(ctx)
	if err != nil {
		return nil, nil, err
	}
	reading, err := On(i.Pair, i.Target, layout).Read(ctx)
	if err != nil {
		return nil, nil, err
	}
	// After the digest, so that no write falls between the two.
	a := &audit{Import: i, layout: layout, strays: map[string]string{}}
	if err := a.run(ctx, all); err != nil {
		return nil, nil, err
	}
	records := Records{}
	for _, bucket := range open {
		r := &Record{Move: i.Claim.Move, Digests: reading.Digests[bucket], Stray: a.strays[bucket], Triggers: triggers[bucket]}
		if old := all[bucket]; old != nil {
			r.Move = old.Move
		}
		records[bucket], all[bucket] = r, r
	}
	return all, layout, pipeline.Transact(ctx, i.Target.Bulk, i.Claim.Holding(), func(tx *pipeline.Tx) error { return Write(ctx, tx, records) })
}

// audit looks for rows of an import that are not the move's own work.
type audit struct {
	Import
	layout *schema.Layout
	strays map[string]string // the first such row of each bucket
}

func (a *audit) note(bucket, why string) { a.strays[bucket] = cmp.Or(a.strays[bucket], why) }

func (a *audit) noteKey(bucket string, t *schema.Table, key change.Key) {
	a.note(bucket, fmt.Sprintf("key %s of %s was changed there by a write that skipped the guard", refusal.Printable(key.Show(t)), t))
}

func (a *audit) run(ctx context.Context, records Records) error {
	unaccounted, err := a.byState(ctx, records)
	if err != nil && (ctx.Err() != nil || pg.Transient(err)) {
		return err
	}
	if err != nil {
		a.Log.Warn().Err(err).Msgf("the changes to the copy on %s could not be read", a.Target.Name)
		unaccounted = slices.Clone(a.Scope.Buckets())
	}
	gained, err := Gained(ctx, a.Pair, a.Target, a.layout)
	if err != nil {
		return err
	}
	maps.Copy(a.strays, gained)
	unaccounted = slices.DeleteFunc(unaccounted, func(bucket string) bool { return a.strays[bucket] != "" })
	lacking, err := On(a.Only(unaccounted), a.Target, a.layout).Lacking(ctx, a.Source.Bulk, AllRows(a.layout.Moving))
	for bucket, lack := range lacking {
		a.note(bucket, fmt.Sprintf("%s differ from those on %s, and without a slot on %s a write that skipped the guard cannot be ruled out",
			lack, a.Source.Name, a.Target.Name))
	}
	return err
}

// byState asks whatever accounts for each bucket's rows, and returns the buckets for which nothing does.
func (a *audit) byState(ctx context.Context, records Records) (unaccounted []string, err error) {
	checkpoint, err := applier.ReadCheckpoint(ctx, a.Target.Bulk, a.Claim.Move)
	if err != nil {
		return nil, err
	}
	err = a.readLists(ctx, a.layout, change.Foreign, func(list change.List) { a.noteKey(list.Bucket, list.Table, list.Keys[0]) })
	if err != nil {
		return nil, err
	}
	states := StatesOf(a.Scope.Buckets(), records, checkpoint)
	if states.In(Watched) != nil { // the slot serves all the buckets
		return nil, a.readWatch(ctx, checkpoint.Watch.At)
	}
	tables := slices.DeleteFunc(slices.Clone(a.layout.Moving), a.layout.HasProblem)
	if loading := states.In(Loading); loading != nil {
		rows, err := Unreceipted(ctx, a.Only(loading), tables, nil, false)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			a.noteKey(row.Bucket, row.Table, row.Key)
		}
	}
	empty := slices.DeleteFunc(states.In(Empty), func(bucket string) bool { return slices.Contains(a.Forced, bucket) })
	occupants, err := copier.Occupants(ctx, a.Target.Bulk, a.Scope.Only(empty...), tables)
	if err != nil {
		return nil, err
	}
	for bucket, t := range occupants {
		a.note(bucket, fmt.Sprintf("%s has rows that the move did not write", t))
	}
	if enforced, err := enforce.Covers(ctx, a.Target.Bulk, a.layout); err != nil || enforced && !a.Differ {
		return nil, err
	}
	return states.In(Unwatched), nil
}

// readLists goes through the stored lists of one kind, of tables that the layout has.
func (a *audit) readLists(ctx context.Context, layout *schema.Layout, kind change.Reason, each func(change.List)) error {
	var p pipeline.Pipeline
	lists := tablesync.Lists{Move: a.Claim.Move, Layout: layout}
	lists.ReadAll(&p, []change.Reason{kind}, func(list tablesync.Stored) {
		if list.Table != nil {
			each(list.List)
		}
	})
	return p.To(ctx, a.Target.Serial)
}

// readWatch goes through the doubts that were stored from the target's stream, and then through the rest of that stream.
func (a *audit) readWatch(ctx context.Context, from pg.LSN) error {
	now, err := survey.Take(ctx, a.Pair, a.Rules, true)
	if err != nil {
		return err
	}
	var removed change.Batch
	err = a.readLists(ctx, now.Layout, change.MaybeForeign, func(list change.List) {
		for _, key := range list.Keys {
			if !now.Layout.IsSuspended(list.Table.ID()) {
				removed.Add(change.Change{Table: list.Table, Key: key, Op: change.Reread, Uncertain: true})
			}
		}
	})
	if err != nil {
		return err
	}
	// Another writer has removed these keys. One was the bucket's if the move has not brought it back.
	var p verify.Pipelines
	v := verify.Verifier{Scope: a.Scope, Layout: now.Layout}
	probes := v.Probe(&p, &removed, true, nil)
	if err := p.To(ctx, a.Serial()); err != nil {
		return err
	}
	for i := range removed.Changes {
		c := &removed.Changes[i]
		bucket, wanted := probes.OnSource(c)
		if _, there := probes.OnTarget(c); wanted && !there {
			a.noteKey(bucket, c.Table, c.Key)
		}
	}
	if err := a.ReadTarget(ctx, now.Watched, from); err != nil {
		return err
	}
	return drain(ctx, a.Pair, a.Target, v, func(batch *change.Batch, probes *verify.Probes) {
		for i := range batch.Changes {
			c := &batch.Changes[i]
			for _, bucket := range probes.Buckets(c) {
				a.noteKey(bucket, c.Table, c.Key)
			}
		}
	})
}

// drain reads a shard's stream up to now, and closes it. Each batch comes with the buckets of its keys.
func drain(ctx context.Context, pair attempt.Pair, s *attempt.Shard, v verify.Verifier, take func(*change.Batch, *verify.Probes)) error {
	defer s.CloseStream()
	var p verify.Pipelines
	watermark := s.Slot.Watermark(&p.Source)
	if err := p.Source.To(ctx, s.Serial); err != nil {
		return err
	}
	probe := func(batch *change.Batch) error {
		probes := v.Probe(&p, batch, s == pair.Target, func(t *schema.Table) bool { return v.Layout.IsSuspended(t.ID()) })
		if err := p.To(ctx, pair.Serial()); err != nil {
			return err
		}
		take(batch, probes)
		return nil
	}
	last, err := s.ReadTo(ctx, watermark, 0, probe)
	if err != nil {
		return err
	}
	return probe(last)
}
