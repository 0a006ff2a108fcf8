package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/copier"
	"github.com/bucketshift/bucketshift/internal/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

const (
	copyPipe     contender = "COPY | COPY"
	nativeDigest contender = "subscription, then one digest"

	copyRate   = "copy"
	verifyRate = "verify"
	idleMove   = "whole move of an idle bucket"
)

// measureCopy takes turns at copying one bucket to an empty target.
func measureCopy(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("An idle bucket of %s rows. bucketshift's copy includes finding the chunks and ANALYZE; its whole move is the binary, from start to exit.",
		humanize.Comma(l.Rows))
	return l.withSite(ctx, l.Rows, func(ctx context.Context, s *site) error {
		for round := range l.Rounds {
			for _, turn := range rotated([]func(context.Context, *section) error{s.timePipe, s.timeCopier, s.timeFirstSync, s.timeMove}, round) {
				if err := inOrder(ctx, s.settle, func(ctx context.Context) error { return turn(ctx, out) }, s.emptyTarget); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *site) rate(took time.Duration) float64 { return float64(s.rows) / took.Seconds() }

func (s *site) timePipe(ctx context.Context, out *section) error {
	took, err := timed(ctx, s.pipe)
	if err != nil {
		return err
	}
	compared, err := timed(ctx, (&triggered{site: s}).compare)
	if err = errors.Join(err, s.checkTarget(ctx)); err == nil {
		out.add(copyRate, "rows/s", copyPipe, s.rate(took))
		out.add(verifyRate, "rows/s", "triggers (keys and versions)", s.rate(compared))
	}
	return err
}

func (s *site) timeCopier(ctx context.Context, out *section) error {
	gate := pace.New(pace.Limits{Workers: s.config.CopyWorkers})
	var ranges []schema.Range
	c := &copier.Copier{
		Move: s.newMove(), Source: s.source().bulk, Target: s.target().bulk, Begin: pgx.TxOptions{}, Scope: scope, Layout: s.layout, Gate: gate,
		Mend:   func(context.Context, schema.Range) (int64, error) { return 0, errors.New("the target was not empty") },
		Copied: func(copier.Chunk) {},
	}
	took, err := timed(ctx, func(ctx context.Context) error {
		chunks, err := c.Plan(ctx, copier.Size{Rows: s.config.ChunkRows, Bytes: 32 << 20})
		if err != nil {
			return err
		}
		for _, k := range chunks {
			ranges = append(ranges, k.Range)
		}
		return c.Copy(ctx, chunks)
	})
	if err != nil {
		return err
	}
	sides := verify.Sides{Source: s.source().bulk, Target: s.target().bulk}
	v := verify.New(verify.Config{Bulk: sides, ByKey: sides, Scope: scope, Layout: s.layout})
	v.Begin()
	compared, err := timed(ctx, func(ctx context.Context) error { return v.Compare(ctx, gate, ranges) })
	if err = errors.Join(err, s.checkTarget(ctx)); err == nil {
		out.add(copyRate, "rows/s", ours, s.rate(took))
		out.add(verifyRate, "rows/s", "bucketshift (whole rows)", s.rate(compared))
	}
	return err
}

func (s *site) timeFirstSync(ctx context.Context, out *section) error {
	return s.withSlot(ctx, func(slot decoder.Slot, _ pg.LSN) error {
		return s.withSubscription(ctx, slot, true, func(ctx context.Context) error {
			synced, err := timed(ctx, s.awaitFirstSync)
			if err != nil {
				return err
			}
			compared, err := timed(ctx, s.digestBoth)
			if err = errors.Join(err, s.checkTarget(ctx)); err == nil {
				out.add(copyRate, "rows/s", native, s.rate(synced))
				out.add(idleMove, "s", nativeDigest, (synced + compared).Seconds())
			}
			return err
		})
	})
}

// digestBoth takes bucketshift's own digest of both copies at once, in one statement each.
func (s *site) digestBoth(ctx context.Context) error {
	var digests [2]verify.Digest
	t := s.layout.Moving[0]
	err := bothSides(func(i int) (err error) {
		digests[i], err = verify.DigestOf(ctx, s.sides[i].bulk, scope, schema.Range{Table: t}, t.Columns)
		return err
	})
	if err == nil && digests[0] != digests[1] {
		return errors.New("the subscription's copies differ")
	}
	return err
}

func (s *site) timeMove(ctx context.Context, out *section) error {
	took, err := timed(ctx, (&shipped{site: s}).move)
	if err != nil {
		return err
	}
	if err = inOrder(ctx, s.checkOwner, s.emptyTarget, s.command("cleanup", scope.Bucket, "--now", "--force")); err == nil {
		out.add(idleMove, "s", ours, took.Seconds())
	}
	return err
}
