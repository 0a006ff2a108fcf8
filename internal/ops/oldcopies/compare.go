package oldcopies

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// compare compares the copy that a move has left with the bucket's owner as it stands. The copy is the
// source after a cutover, and the target after a cancel. It rests between ranges while either server is strained.
func compare(ctx context.Context, c *cluster.Cluster, move catalog.Move) (*verify.Report, error) {
	owners, failed := c.Keepers(ctx, []string{move.Bucket}, move.Left())
	if err := failed[move.Bucket]; err != nil {
		return nil, err
	}
	names := []string{move.Left(), owners[move.Bucket].Owner}
	if !move.CutOver() {
		slices.Reverse(names)
	}
	gate := pace.New(pace.Limits{Workers: 1})
	var pools [2]*pgxpool.Pool
	var probes [2]pace.Probe
	for i, name := range names {
		shard, err := c.Shard(ctx, name)
		if err != nil {
			return nil, err
		}
		if pools[i], err = pg.Pool(shard.Server, pg.Use{KeepReserve: true}, 1); err != nil {
			return nil, err
		}
		defer pg.ClosePools(pools[i])
		probes[i] = pace.Probe{Server: name, Gate: gate}
	}
	sides := verify.Sides{Source: pools[0], Target: pools[1]}
	layout, _, err := survey.Discover(ctx, sides, c.Config.Tables, []string{move.Bucket}, names[0], names[1])
	if err != nil {
		return nil, err
	}
	if len(layout.Problems) > 0 {
		return nil, layout.Problems[0]
	}
	v := verify.Verifier{Scope: c.Scope(move.Bucket), Layout: layout}
	pieces, err := copier.Split(ctx, sides.Source, v.Scope, layout.Moving, copier.ChunkSizes(c.Config.ChunkRows, 0))
	if err != nil {
		return nil, err
	}
	report, dirty := &verify.Report{}, verify.NewDirty()
	for _, piece := range pieces {
		began := time.Now()
		rows, err := v.Diff(ctx, sides, piece.Range, piece.Rows, func(t *schema.Table, keys []change.Key) error {
			dirty.Suspect(t, keys)
			if dirty.Count() > verify.MaxListed {
				return verify.ErrReportFull
			}
			return nil
		})
		report.Rows += rows
		if errors.Is(err, verify.ErrReportFull) {
			report.Truncated = true
			break
		}
		took := time.Since(began)
		if err == nil {
			err = errors.Join(probes[0].Sample(ctx, pools[0]), probes[1].Sample(ctx, pools[1]), gate.Pass(ctx, 0, took))
		}
		if err != nil {
			return nil, err
		}
	}
	var f verify.Pipelines
	check := v.Check(dirty.Ask(nil))
	check.AskSource(&f.Source)
	check.AskTarget(&f.Target)
	if err := f.To(ctx, sides); err != nil {
		return nil, err
	}
	var differences []verify.Difference
	for _, answer := range check.Findings(nil).Answers {
		if d := answer.Difference; d != nil && (d.Repairable() || d.Problem == verify.Miscomputed) {
			differences = append(differences, *d)
		}
	}
	report.Differences, _ = verify.Listed(differences)
	return report, nil
}

// Compare compares the copy that a move has left with the owner as it stands. It refuses a repair.
func (s *Service) Compare(ctx context.Context, move catalog.Move, repair bool) (*verify.Report, error) {
	if repair && move.CopyKept {
		return nil, refusal.New(refusal.Refused, "the move of bucket %s was cancelled, so there is nothing to repair", refusal.Arg(move.Bucket)).
			Then("run verify without --repair to see how the copy on %s differs", move.Target)
	}
	if repair {
		return nil, refusal.New(refusal.Refused, "PAST_CUTOVER: %s owns bucket %s now, and --repair would overwrite its rows", move.Target, refusal.Arg(move.Bucket)).
			Then("run verify without --repair to see how the old copy differs")
	}
	if move.Phase == catalog.Done {
		return nil, s.Goals.NoMove(ctx, move.Bucket, "old copy left to compare")
	}
	var report *verify.Report
	err := pg.RetryAfterGivingWay(ctx, func() (err error) {
		report, err = compare(ctx, s.Cluster, move)
		return err
	})
	return report, err
}
