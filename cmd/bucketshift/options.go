package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// moveFlags are the flags that become a move's options.
type moveFlags struct {
	options catalog.Options // once the command runs
	choices goals.Choices

	timeout  time.Duration
	maxPause time.Duration
	workers  int
	rate     config.Bytes
	throttle bool
}

const timeoutHelp = "hold a move that has not cut over this long after it was ready; if given, also one that stalls this long"

func (f *moveFlags) addCutover(cmd *cobra.Command, help string) {
	cmd.PreRunE = f.check
	cmd.Flags().DurationVar(&f.timeout, "timeout", goals.DefaultTimeout, help)
	cmd.Flags().BoolVar(&f.choices.AllowUnguarded, "allow-unguarded", false, "cut over even if a write has skipped the guard")
	cmd.Flags().BoolVar(&f.choices.AllowSharedDrift, "allow-shared-drift", false, "cut over even if shared rows differ on the target")
	f.addMaxPause(cmd)
}

func (f *moveFlags) addMaxPause(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.maxPause, "max-pause", 0, "make writers wait at most this long at the cutover (default max_pause)")
}

func (f *moveFlags) addPace(cmd *cobra.Command) {
	cmd.PreRunE = f.check
	cmd.Flags().IntVar(&f.workers, "copy-workers", 0, "copy with `N` workers (default copy_workers)")
	addRateFlag(cmd, &f.rate)
	cmd.Flags().BoolVar(&f.throttle, "throttle-writers", false, "slow the bucket's writers down if the move cannot catch up")
}

func addRateFlag(cmd *cobra.Command, rate *config.Bytes) {
	cmd.Flags().Var(rate, "max-copy-rate", "copy at most this much per second, such as 20MB; 0 is no limit (default max_copy_rate)")
	cmd.Flags().Lookup("max-copy-rate").DefValue = "0" // which help leaves out
}

// check makes the options, before any server is asked.
func (f *moveFlags) check(cmd *cobra.Command, _ []string) (err error) {
	choices := f.choices
	choices.Timeout, choices.CopyWorkers = given(cmd, "timeout", config.Duration(f.timeout)), given(cmd, "copy-workers", f.workers)
	choices.MaxCopyRate, choices.ThrottleWriters = given(cmd, "max-copy-rate", f.rate), given(cmd, "throttle-writers", f.throttle)
	choices.MaxPause = given(cmd, "max-pause", config.Duration(f.maxPause))
	f.options, err = choices.Options(func(field string) string { return "--" + strings.ReplaceAll(field, "_", "-") })
	return err
}

// given returns a flag's value, or nil if the user left the flag out.
func given[T any](cmd *cobra.Command, flag string, value T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}

// queue asks for moves, and then logs what check has found beside errors. That a move could not be rolled back is
// said in full. The other warnings are the same for every move, so they are only counted.
func (a *app) queue(ctx context.Context, ask func(context.Context, goals.Request) ([]catalog.Move, error), r goals.Request) ([]catalog.Move, error) {
	var report preflight.Report
	r.Warn = func(f preflight.Finding) { report.Findings = append(report.Findings, f) }
	moves, err := ask(ctx, r)
	a.several = a.several || len(moves) > 1 // one interval can stand for several buckets
	others := 0
	for _, f := range report.AcrossShards() {
		if f.Level == preflight.Warning && f.OfWayBack() {
			a.log().Warn().Msgf("%s: %s (bucketshift check has the remedy)", f.Shard, f.Problem)
		} else if f.Level == preflight.Warning {
			others++
		}
	}
	if others > 0 { // with a bucket, check would say nothing once that has moved
		a.log().Warn().Msgf("warnings: %d; to read them, run: bucketshift check", others)
	}
	return moves, err
}

// keepWaysBack keeps the ways back of reversible moves in sync until keep_source is over, unless a serve does.
func (a *app) keepWaysBack(ctx context.Context, c *control.Control, buckets []string) error {
	back, err := c.Goals.WaysBack(ctx, buckets)
	if err != nil || back == nil {
		return err
	}
	if served, err := c.Catalog.Served(ctx); err != nil || served {
		return err
	}
	first := back[0]
	a.log().Info().Msgf("keeping %s in sync until %s, so that a rollback needs no copy", first.Target, first.ExpiresAt.Local().Format(time.DateTime))
	back, err = c.Scheduler.Attend(ctx, back, nil)
	failed := slices.IndexFunc(back, func(m catalog.Move) bool { return m.Failure != nil })
	switch {
	case ctx.Err() != nil && len(back) > 1:
		return refusal.New(refusal.Interrupted, "interrupted; the buckets have moved, and the slot that keeps their old copies in sync retains WAL on %s", first.Source).
			Then("to resume, run the same command again\n  to end the sync and delete the old copies, run cleanup for the same buckets with --now")
	case ctx.Err() != nil:
		return refusal.New(refusal.Interrupted, "interrupted; the bucket has moved, and the slot that keeps its old copy in sync retains WAL on %s", first.Source).
			Then("to resume, run: bucketshift move %[1]s --to %[2]s --reversible\n  to end the sync, run: bucketshift cancel %[1]s", refusal.Arg(first.Bucket), first.Source)
	case err == nil && len(back) == 1 && back[0].CutOver():
		a.log().Info().Msgf("the bucket was rolled back to %s", first.Target)
	case err == nil && failed >= 0:
		a.log().Warn().Msg("the old copy is no longer kept in sync: " + back[failed].Failure.Error())
	}
	return err
}
