package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/estimate"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func moveCommand(app *app) *cobra.Command {
	var flags moveFlags
	var target string
	var hold, detach, dryRun bool
	cmd := app.bucketsCommand(cobra.Command{
		Use:   "move BUCKET --to SHARD [BUCKET...]",
		Short: "Move buckets to another shard while the application writes",
		Long: `It checks, copies, catches up, compares and cuts over. Writers wait only at the cutover, for max_pause at most.
Run it again to resume; if the bucket is there already, it exits 0.

Buckets with the same source move as a group; if one is refused, the rest continue.
With ranges or hashes, any interval LO..HI can move.`,
		Example: "  bucketshift move 42 --to s1 --dry-run\n  bucketshift move 42 --to s1\n  bucketshift move 42 --to s1 --hold --max-copy-rate 20MB\n  bucketshift move --buckets-from tenants.txt --to s1",
	}, func(ctx context.Context, c *control.Control, buckets []string) error {
		c.Cluster.Warm(ctx, target)
		if dryRun {
			return app.dryRun(ctx, c, estimate.Request{Buckets: buckets, Target: target, Options: flags.options, Detach: detach})
		}
		until := goals.Answered
		if hold {
			until = nil
		}
		moves, err := app.queue(ctx, c.Goals.Queue, goals.Request{Buckets: buckets, Target: target, Hold: hold, Options: flags.options, Detach: detach})
		if err != nil {
			return err
		}
		live := catalog.Pick(moves, func(m catalog.Move) bool { return m.Live })
		if detach {
			if served, _ := c.Catalog.Served(ctx); !served && live != nil {
				app.log().Warn().Msgf("no serve is running, so bucket %s waits; run: bucketshift serve", refusal.Arg(live[0].Bucket))
			}
			return cmp.Or(app.printMoves(moves, goals.QueueOutcome), verdict(moves, goals.QueueOutcome))
		}
		err = app.attend(ctx, c, moves, until, goals.CutoverOutcome)
		if !app.printed || !flags.options.Reversible && live == nil {
			return err
		}
		return cmp.Or(app.keepWaysBack(ctx, c, catalog.Buckets(moves)), err)
	})
	cmd.Flags().StringVar(&target, "to", "", "the `SHARD` to move to")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "change nothing: check the move, and estimate its rows, disk, WAL, time and pause")
	cmd.Flags().BoolVar(&hold, "hold", false, "do all but the cutover, and keep the copy in sync until cutover (exit 0) or cancel (exit 3)")
	cmd.Flags().BoolVar(&detach, "detach", false, "only queue the move, and leave it to serve")
	cmd.Flags().BoolVar(&flags.choices.Reversible, "reversible", false, "keep the old copy in sync for keep_source, so that a rollback needs no copy")
	cmd.Flags().BoolVar(&flags.choices.Force, "force", false, "overwrite the bucket's rows on the target even if they may hold a write that the owner lacks")
	flags.addCutover(cmd, timeoutHelp)
	flags.addPace(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("to", app.completeShard))
	return cmd
}

func (a *app) dryRun(ctx context.Context, c *control.Control, r estimate.Request) error {
	if display.IsTerminal(os.Stderr) {
		a.progress.Show(display.Step{Name: "checking and measuring"})
	}
	defer a.progress.Close()
	preview, err := estimate.DryRun(ctx, c.Cluster, r)
	if err != nil {
		return err
	}
	return a.printFindings(preview.Report, preview, func() {
		if preview.Estimate != nil {
			fmt.Println()
			display.Estimate(os.Stdout, preview.Estimate, r.Target)
		}
		fmt.Println("\nthis was a dry run; nothing has changed")
	})
}
