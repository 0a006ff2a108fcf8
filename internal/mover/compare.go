package mover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/copier"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

// Verify compares both copies of a bucket's move in full. Before the cutover the driver does it, since
// only the stream tells a late key from a wrong one. After it, the old copy is compared with the owner as it stands.
func (m *Mover) Verify(ctx context.Context, bucket string, repair bool, observe func(catalog.Move)) (catalog.Move, *verify.Report, error) {
	moves, err := m.history(ctx, bucket)
	if err != nil {
		return catalog.Move{}, nil, err
	}
	last := moves.last(func(m catalog.Move) bool { return m.Live || m.CutOver() })
	if last == nil {
		return catalog.Move{}, nil, m.noMove(ctx, bucket, "move, and so no second copy to compare")
	}
	move := *last
	if !move.CutOver() {
		if move.Paused {
			return move, nil, refusePaused(move)
		}
		if move, err = m.Catalog.AskVerify(ctx, move.ID, repair); err != nil {
			return move, nil, err
		}
		asked := move.VerifyAsked
		answered := func(m catalog.Move) bool { return m.VerifyAnswered >= asked && m.Goal != catalog.Cancel }
		if move, err = m.Attend(ctx, move, Attendance{Until: answered, Observe: observe}); err != nil {
			return move, nil, err
		}
		if answered(move) {
			report, err := m.Catalog.Report(ctx, move.ID)
			return move, report, err
		}
		if !move.CutOver() {
			return move, nil, CutoverOutcome(move)
		}
	}
	if repair {
		return move, nil, refusal.New(refusal.Refused, "PAST_CUTOVER: %s owns bucket %s now, and its rows are not to be overwritten", move.Target, refusal.Arg(bucket)).
			Then("run verify without --repair to see how the old copy differs")
	}
	if move.Phase == catalog.Done {
		return move, nil, m.noMove(ctx, bucket, "old copy left to compare")
	}
	report, err := m.compareAtRest(ctx, move)
	return move, report, err
}

var errListFull = errors.New("the report is full")

func (m *Mover) compareAtRest(ctx context.Context, move catalog.Move) (*verify.Report, error) {
	source, err := m.Shard(ctx, move.Source)
	if err != nil {
		return nil, err
	}
	target, err := m.Shard(ctx, move.Target)
	if err != nil {
		return nil, err
	}
	layout, _, err := m.pairedLayouts(ctx, source.DB, target.DB, move)
	if err != nil {
		return nil, err
	}
	sides, scope := verify.Sides{Source: source.DB, Target: target.DB}, m.Scope(move.Bucket)
	report := &verify.Report{Differences: []verify.Difference{}}
	for _, t := range layout.Moving {
		chunks, err := copier.Split(ctx, source.DB, scope, t, copier.Size{Rows: m.Config.ChunkRows, Bytes: maxChunkBytes})
		if err != nil {
			return nil, err
		}
		found := map[change.Key]*verify.Difference{}
		for _, k := range chunks {
			var digest verify.Digest
			digest, err = sides.Diff(ctx, scope, k.Range, func(keys []change.Key) error {
				more, err := sides.CompareKeys(ctx, scope, t, keys)
				if maps.Copy(found, more); err == nil && len(report.Differences)+len(found) > verify.MaxListed {
					return errListFull
				}
				return err
			})
			if report.Rows += digest.Rows; err != nil {
				break
			}
		}
		for _, key := range slices.Sorted(maps.Keys(found)) {
			report.Differences = append(report.Differences, *found[key])
		}
		if errors.Is(err, errListFull) {
			report.Differences, report.Truncated = report.Differences[:verify.MaxListed], true
			return report, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return report, nil
}

// Verdict refuses the cutover for what a report lists, or returns nil.
func Verdict(move catalog.Move, report verify.Report) *refusal.Refusal {
	bucket := refusal.Arg(move.Bucket)
	list := func(wanted func(verify.Difference) bool) string {
		var lines []string
		for _, d := range report.Differences {
			if wanted(d) && len(lines) < 5 {
				lines = append(lines, refusal.Printable(d.String()))
			}
		}
		return strings.Join(lines, "\n  ")
	}
	if keys := list(verify.Difference.Repairable); keys != "" {
		r := refusal.New(refusal.Differ, "the copies of bucket %s differ:\n  %s", bucket, keys)
		if move.CutOver() {
			return r.Then("none is needed for writes that %s has taken since the cutover; cleanup checks for any that the old copy has", move.Target)
		}
		return r.Then("bucketshift verify %[1]s lists the keys; bucketshift verify %[1]s --repair copies them again", bucket)
	}
	if keys := list(func(d verify.Difference) bool { return d.Problem != verify.Drifted }); keys != "" {
		return refusal.New(refusal.Refused, "bucket %s would break constraints on %s:\n  %s", bucket, move.Target, keys).
			Then("mend those rows, or add the ones they refer to on %s; a table that all buckets refer to can be set shared = true", move.Target)
	}
	if keys := list(func(verify.Difference) bool { return !move.Options.AllowSharedDrift }); keys != "" {
		return refusal.New(refusal.Refused, "bucket %s refers to shared rows that may be something else on %s:\n  %s", bucket, move.Target, keys).
			Then("make them equal; or, if they stand for the same things, add --allow-shared-drift")
	}
	return nil
}
