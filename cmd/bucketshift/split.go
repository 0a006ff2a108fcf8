package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/buckets"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

const transactionTimeoutHelp = "give up after waiting this long for open transactions"

func splitCommand(app *app) *cobra.Command {
	var request buckets.SplitRequest
	var at, by string
	var cmd *cobra.Command
	cmd = app.bucketCommand(cobra.Command{
		Use:   "split BUCKET",
		Short: "Split a range or hash bucket in two",
		Long: `Both halves stay on the same shard, no row is touched, and writers wait for about one commit.
A key that has most of the size or load gets a bucket of its own.`,
		Example: "  bucketshift split .. --at 1000\n  bucketshift split 1000.. --by load",
	}, func(ctx context.Context, c *control.Control, bucket string) error {
		request.Bucket, request.By = bucket, planner.Measure(strings.ToLower(by))
		if cmd.Flags().Changed("at") {
			request.At = &at
		}
		return app.printResized(c.Buckets.Split(ctx, request))
	})
	cmd.Flags().StringVar(&at, "at", "", "the `POINT` where the upper bucket begins: a key of a range, or a slot of a hash")
	cmd.Flags().StringVar(&by, "by", string(planner.BySize), "the `MEASURE` to halve: size or load")
	cmd.Flags().DurationVar(&request.Look, "look", rebalance.DefaultLook, "with --by load, measure writes for this long")
	cmd.Flags().DurationVar(&request.Timeout, "timeout", goals.DefaultTimeout, transactionTimeoutHelp)
	cmd.MarkFlagsMutuallyExclusive("at", "by")
	return cmd
}

func mergeCommand(app *app) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "merge BUCKET NEIGHBOUR",
		Short:   "Join two adjacent buckets that are on the same shard",
		Example: "  bucketshift merge ..1000 1000..2000",
		Args:    arguments("BUCKET", "NEIGHBOUR"),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			pair, _, err := c.Cluster.CanonAll(ctx, args)
			if err != nil {
				return err
			}
			return app.printResized(c.Buckets.Merge(ctx, pair[0], pair[1], timeout))
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", goals.DefaultTimeout, transactionTimeoutHelp)
	return cmd
}

func (a *app) printResized(result buckets.Resized, err error) error {
	if err != nil {
		return err
	}
	return a.print(result, func() {
		if result.Note != "" {
			fmt.Println(refusal.Printable(result.Note))
		}
		display.Routes(os.Stdout, nil, result.Routes)
	})
}
