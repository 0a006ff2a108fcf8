package driver

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/verify"
)

const freeDisk = "free or add disk space on the server whose log shows that error"

// stop records an error that needs a person.
func (r *run) stop(ctx context.Context, cause error) ending {
	lease, all := r.goals.lease, r.goals.members()
	r.Target.ReleaseDisk()
	if pg.Code(cause) == pg.DiskFull && r.goals.commitPoint() == ahead && !r.moves.any(cancelled) { // stopped, they would leave the disk full
		r.diskFull = true
		return endAfter(restart, lease.GiveUp(all.where(staying).failures(func(m catalog.Move) *refusal.Refusal {
			return refusal.New(refusal.Refused, "the move of bucket %s to %s was cancelled, since a disk is full: %v", refusal.Arg(m.Bucket), m.Target, cause).
				Then("%s\n  then %s", freeDisk, runMove(refusal.MoveAgain, m))
		})))
	}
	if len(r.moves) > 1 {
		if end, done := r.goOnWithout(ctx, cause); done {
			return end
		}
	}
	// Each step has a time limit of its own, so that one which overruns it leaves time for the next.
	bounded := func(step func(context.Context) error) {
		ctx, cancel := context.WithTimeout(ctx, retry.Outage)
		defer cancel()
		if err := step(ctx); err != nil {
			r.log.Warn().Err(err).Msg("a slot may stay")
		}
	}
	reason := *explain(cause)
	word := func(catalog.Move) *refusal.Refusal { return &reason }
	switch nextAtStop(r.goals.commitPoint(), r.Claim.Move, r.guards, r.moves) {
	case cancelMoves:
		return endAfter(restart, lease.GiveUp(all.failures(word)))
	case dropSlots:
		word = func(m catalog.Move) *refusal.Refusal { return r.pastCommit(reason, m, len(all) > 1) }
		bounded(r.Source.DropSlot)
		bounded(r.Target.DropSlot)
	case sealAndDrop:
		word = func(m catalog.Move) *refusal.Refusal { return resumable(reason, m) }
		bounded(r.Source.DropSlot)
		if r.Target.Started != "" {
			r.goals.ignorePause()
			bounded(r.sealWatched)
			bounded(r.Target.DropSlot)
		}
	}
	progress := r.goals.progress()
	progress.LagBytes, progress.LagSeconds = 0, 0
	return ending{leave, errors.Join(lease.Beat(progress), lease.Stop(all.failures(word)))}
}

// sealWatched takes digests of the copy, if the target's slot has accounted for it so far.
func (r *run) sealWatched(ctx context.Context) error {
	checkpoint, err := applier.ReadCheckpoint(ctx, r.Target.Bulk, r.Claim.Move)
	if err == nil && checkpoint != nil && checkpoint.Watch.At != 0 {
		_, _, err = r.imported().Seal(ctx)
	}
	return err
}

// pastCommit words a failure for one move of a group in which a COMMIT has been sent.
func (r *run) pastCommit(reason refusal.Refusal, m catalog.Move, several bool) *refusal.Refusal {
	bucket := refusal.Arg(m.Bucket)
	switch {
	case slices.Contains(r.unanswered, m.Bucket): // only the source's guard can tell what became of it
		return refusal.New(refusal.Failed, "it is not known whether bucket %s was cut over, since %s did not confirm the COMMIT: %s", bucket, m.Source, reason.Problem).
			Then("%s\n  then %s, which finds that out and continues", cmp.Or(reason.Remedy, "correct that error"), runMove(refusal.Retry, m))
	case several && !m.CutOver() && !r.guards[m.Bucket].Is(fence.Moved, r.Claim.Move):
		return resumable(reason, m)
	}
	return refusal.New(refusal.Unfinished, "bucket %s is cut over, and the move is not finished: %s", bucket, reason.Problem).Then("%s", reason.Remedy)
}

func resumable(r refusal.Refusal, m catalog.Move) *refusal.Refusal {
	if r.Status == refusal.Failed {
		r.Status = refusal.Refused // the owner is unchanged
	}
	r.Remedy = cmp.Or(r.Remedy, "the error comes from PostgreSQL, whose log may say more; correct it")
	return r.Then("%s\n  then %s, or: %s", r.Advised(), runMove(refusal.Retry, m), refusal.Command(refusal.Cancel, "cancel %s", refusal.Arg(m.Bucket)))
}

func runMove(action refusal.Action, m catalog.Move) refusal.Part {
	return refusal.Run(action, "move %s --to %s", refusal.Arg(m.Bucket), m.Target)
}

func explain(err error) *refusal.Refusal {
	switch {
	case pg.TooLarge(err):
		return refusal.New(refusal.Refused, "%v: a row is over 1 GB as text, which is as much as PostgreSQL can hold in one piece", err).
			Then("split its largest value; a bytea prints as twice its size")
	case pg.Code(err) == pg.DiskFull:
		return refusal.New(refusal.Refused, "a disk is full: %v", err).Then(freeDisk)
	}
	return refusal.From(err)
}

// goOnWithout cancels the buckets that an error is about, and keeps the error as their failure. It reports whether the others can then go on.
func (r *run) goOnWithout(ctx context.Context, cause error) (ending, bool) {
	causes, _ := errors.AsType[refusal.ByBucket](cause)
	if clash, ok := errors.AsType[applier.ClashError](cause); ok {
		var err error
		if causes, err = whoseKeys(ctx, r.Pair, clash); err != nil || len(causes) == 0 { // the rows may have gone since
			return ending{tryLater, errors.Join(err, cause)}, true
		}
	}
	failures := r.goals.members().where(staying).failures(func(m catalog.Move) *refusal.Refusal {
		own, bucket := causes[m.Bucket], refusal.Arg(m.Bucket)
		if own == nil {
			return nil
		}
		return refusal.New(own.Status, "bucket %s is postponed: %s", bucket, own.Problem).
			Then("%s\n  then %s", own.Advised(), runMove(refusal.MoveAgain, m)).Offering(own.Option)
	})
	// Buckets that have been cut over are finished first. If the error then comes again, it stops the rest.
	if failures == nil && len(r.departed) == 0 {
		return ending{}, false
	}
	r.failures = 0
	return endAfter(restart, r.goals.lease.GiveUp(failures)), true
}

func whoseKeys(ctx context.Context, p attempt.Pair, clash applier.ClashError) (refusal.ByBucket, error) {
	ctx, cancel := context.WithTimeout(ctx, retry.Outage)
	defer cancel()
	causes := refusal.ByBucket{}
	for keys := range slices.Chunk(clash.Keys, change.KeysPerPage) {
		var reads pipeline.Pipeline
		verify.Verifier{Scope: p.Scope}.AskPresent(&reads, clash.Table, keys, func(i int, bucket string) {
			if causes[bucket] == nil {
				causes[bucket] = clash.About(keys[i])
			}
		})
		if err := reads.To(ctx, p.Source.Bulk); err != nil {
			return nil, err
		}
	}
	return causes, nil
}
