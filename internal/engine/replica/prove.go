package replica

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/verify"
)

// The full comparison waits for the rounds while this many suspects are open.
const maxSuspects = 20_000

// Proof is how the proof stands at one moment.
type Proof struct {
	Keys     verify.Standing
	Report   verify.Report
	Complete bool // every range has been compared
	// Waiting says that keys clash, that a subscription or reader is behind, or that there may be rows which no rule covers.
	Waiting   bool
	Unguarded change.Skips // each bucket's latest write that skipped the guard
	Survey    *survey.Survey
}

func (r *Replica) proof() Proof {
	p := Proof{
		Keys: r.dirty.Standing(verify.Every), Complete: r.tables.Proven(), Waiting: r.clashing || r.behind || r.unclassified.suspected(),
		Unguarded: maps.Clone(r.suspicions.Unguarded), Survey: r.survey,
	}
	p.Report.Differences, p.Report.Truncated = r.dirty.Differences()
	p.Report.Rows, p.Report.Truncated = r.rowsCompared(), p.Report.Truncated || !p.Complete
	return p
}

// Proof asks no server, so it is as old as the last round.
func (r *Replica) Proof(ctx context.Context) (p Proof, err error) {
	err = r.look(ctx, func() { p = r.proof() })
	return p, err
}

// Round catches up and compares the dirty keys, if there are any or some are pending.
func (r *Replica) Round(ctx context.Context) (Proof, error) { return r.round(ctx, false) }

func (r *Replica) round(ctx context.Context, always bool) (p Proof, err error) {
	err = r.do(ctx, func() (err error) {
		if always || r.dirty.Count() > 0 || r.applier.HasPending() || r.shared.pending() > 0 {
			_, err = r.newRound(false).run(ctx, nil)
		}
		p = r.proof()
		return err
	})
	return p, err
}

// Repair copies the rows that differ again, whoever has made them differ, and returns how many there were.
func (r *Replica) Repair(ctx context.Context) (int64, error) {
	var chunks []*tablesync.Chunk
	err := r.do(ctx, func() error {
		if _, err := r.newRound(false).run(ctx, nil); err != nil { // so that the target's stream has shown all that is about to be undone
			return err
		}
		r.dirty.ForgetForeign()
		r.lists.Drop(&r.unsent, []change.Reason{change.Foreign}, 0, r.lists.Last())
		chunks = r.tables.Chunks(tablesync.All)
		return nil
	})
	if err != nil {
		return 0, err
	}
	var repaired atomic.Int64
	err = pace.EachRead(ctx, r.cfg.Gate, chunks, (*tablesync.Chunk).Volume, func(ctx context.Context, k *tablesync.Chunk) (int64, error) {
		queued, err := r.queueDifferences(ctx, k)
		repaired.Add(queued)
		return 0, err
	})
	if err != nil {
		return 0, err
	}
	return repaired.Load(), r.CatchUp(ctx)
}

// Compare compares the ranges that are not proven, or all of them. Rounds beside it work off the keys that it suspects.
func (r *Replica) Compare(ctx context.Context, all bool) (p Proof, err error) {
	var chunks []*tablesync.Chunk
	err = r.look(ctx, func() {
		if all {
			r.tables.InvalidateAll()
		}
		r.tracking, chunks = true, r.tables.Chunks(tablesync.Unproven)
		r.digests.begin(!r.cfg.Scope.Many())
	})
	if err != nil {
		return p, err
	}
	compared, pressing := make(chan error, 1), make(chan struct{}, 1)
	r.cfg.Tasks.Go(ctx, func(ctx context.Context) error {
		if err := r.goOverShared(ctx, pressing); err != nil {
			compared <- err
			return nil
		}
		// With the attempt's own context: one range that has filled the report must not cut another's write short.
		compared <- pace.EachRead(ctx, r.cfg.Gate, r.bundles(chunks, tablesync.All), bundle.volume, func(_ context.Context, some bundle) (int64, error) {
			return 0, r.compareBundle(ctx, some, pressing)
		})
		return nil
	})
	for comparing := true; comparing && err == nil; {
		select {
		case err = <-compared:
			comparing = false
		case <-pressing:
			_, err = r.Round(ctx)
		case <-time.After(RoundInterval):
			_, err = r.Round(ctx)
		}
	}
	if err != nil && !errors.Is(err, verify.ErrReportFull) {
		return p, err
	}
	// The first also stores the proof. Under load some key is always late, so this ends when no suspect is left, and not when no key is dirty.
	for n := 1; n <= maxRounds; n++ {
		if p, err = r.round(ctx, n == 1); err != nil || p.Keys.Open == 0 || n >= 3 && p.Keys.Suspects+p.Keys.Repeated == 0 {
			break
		}
	}
	if err == nil && p.Complete && p.Keys.Suspects+p.Keys.Differing == 0 {
		err = r.do(ctx, func() error { return r.closeGap(ctx) })
	}
	return p, err
}

// closeGap is for when every row has been found on the source, so that it no longer matters what the target's stream has missed.
func (r *Replica) closeGap(ctx context.Context) error {
	if watch := &r.checkpoint.Watch; watch.At != 0 && watch.Gap {
		watch.Gap = false
		return r.store(ctx)
	}
	return nil
}

func (r *Replica) compareBundle(ctx context.Context, chunks bundle, pressing chan<- struct{}) error {
	cfg := r.cfg
	ranges := seq.Map(chunks, func(k *tablesync.Chunk) schema.Range { return k.Range })
	err := r.verifier.Lacking(ctx, cfg.Target.Bulk, ranges, func(view *schema.Table, keys []change.Key) error {
		return r.copyReferred(ctx, change.Keys{view: keys}, pressing)
	})
	if err != nil {
		return err
	}
	invalidations, expected := make([]int64, len(chunks)), make([]verify.Expected, len(chunks))
	err = r.look(ctx, func() {
		for i, k := range chunks {
			invalidations[i], expected[i] = k.Invalidations, r.digests.expect(k)
		}
	})
	if err != nil {
		return err
	}
	var results []verify.Compared
	err = cfg.Source.Reads.Read(ctx, func(reading context.Context, from standby.Source) (err error) {
		results, err = r.stages.compare(reading, cfg.BulkFrom(from), expected, func(t *schema.Table, keys []change.Key) error {
			if t.Role == schema.Shared {
				return r.copyReferred(ctx, change.Keys{t: keys}, pressing)
			}
			return r.suspect(ctx, t, keys, pressing)
		})
		return err
	})
	if err != nil {
		return err
	}
	err = r.look(ctx, func() {
		for i, k := range chunks {
			r.tables.Prove(k, invalidations[i], results[i].Source.Rows)
			r.digests.keep(k, results[i])
		}
		r.show()
	})
	for range chunks {
		hook.At(hook.Compared)
	}
	return err
}

// suspect adds keys to the dirty ones, once there is room.
func (r *Replica) suspect(ctx context.Context, t *schema.Table, keys []change.Key, pressing chan<- struct{}) error {
	for {
		var open int
		var known verify.Standing
		err := r.look(ctx, func() {
			if open = r.dirty.Suspects(); open < maxSuspects {
				r.dirty.Suspect(t, keys)
			} else {
				known = r.dirty.Standing(verify.Every)
			}
		})
		if open+len(keys) > change.KeysPerPage {
			select {
			case pressing <- struct{}{}:
			default:
			}
		}
		switch {
		case err != nil || open < maxSuspects:
			return err
		case known.Differing+known.Drifted >= verify.MaxListed:
			return verify.ErrReportFull
		}
		if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}
