package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

// A watch says that it is out of date after this long without an answer.
const watchTimeout = 10 * time.Second

func statusCommand(app *app) *cobra.Command {
	var idle, watch bool
	cmd := &cobra.Command{
		Use:               "status [BUCKET]",
		Short:             "Show each bucket's shard and the progress of moves",
		Long:              "With a bucket, it also shows the history of its moves. Buckets that need recover come first.",
		Example:           "  bucketshift status\n  bucketshift status --idle && ./deploy",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: app.completeBucket,
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			bucket, err := optionalBucket(ctx, c, args)
			if err != nil {
				return err
			}
			status, err := c.Overview.Status(ctx, bucket)
			if err != nil {
				return err
			}
			if err := addLiveRun(ctx, c, bucket, &status); err != nil {
				return err
			}
			if watch {
				return app.watchStatus(ctx, c, bucket, status, idle)
			}
			if err := app.print(status, func() { display.Status(os.Stdout, status) }); err != nil || !idle {
				return err
			}
			return status.Busy()
		}),
	}
	cmd.Flags().BoolVar(&idle, "idle", false, "exit 3 while a move or rebalance is in progress, or a bucket needs recover; with --watch, wait for that to end")
	cmd.Flags().BoolVar(&watch, "watch", false, "redraw every second, and ask the shards every 5 s; with --json, print one value each time")
	return cmd
}

// addLiveRun adds the rebalance that is live to a status of all buckets.
func addLiveRun(ctx context.Context, c *control.Control, bucket *string, status *cluster.Status) error {
	if bucket != nil {
		return nil
	}
	run, err := rebalance.Brief(ctx, c.Cluster, 0)
	if err == nil && run != nil && run.Live {
		status.Rebalance = display.RunLine(run) + "; for its moves: bucketshift rebalance --status"
		status.Rebalancing = run.State == rebalance.Running
	}
	return err
}

func (a *app) watchStatus(ctx context.Context, c *control.Control, bucket *string, status cluster.Status, untilIdle bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go c.Overview.WatchShards(ctx)
	screen := display.Screen{Out: os.Stdout}
	for {
		if err := a.print(status, func() { screen.Draw(status) }); err != nil || untilIdle && status.Busy() == nil {
			return err
		}
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return err
		}
		reading, cancel := context.WithTimeout(ctx, watchTimeout)
		latest, err := c.Overview.Again(reading, bucket, status)
		cancel()
		if err == nil { // a shard that hangs may have used up that time
			reading, cancel = context.WithTimeout(ctx, watchTimeout)
			err = addLiveRun(reading, c, bucket, &latest)
			cancel()
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			status.Warnings = []string{"this is out of date: " + refusal.From(err).Problem}
		default:
			status = latest
		}
	}
}
