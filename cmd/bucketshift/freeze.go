package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func freezeCommand(app *app) *cobra.Command {
	return app.frozenCommand(true, cobra.Command{
		Use:     "freeze BUCKET",
		Short:   "Refuse a bucket's writes until unfreeze",
		Long:    "Open transactions finish, later writes fail with FROZEN, and reads continue. A frozen bucket can move, and stays frozen.",
		Example: "  bucketshift freeze 42",
	})
}

func unfreezeCommand(app *app) *cobra.Command {
	return app.frozenCommand(false, cobra.Command{Use: "unfreeze BUCKET", Short: "Accept a frozen bucket's writes again", Example: "  bucketshift unfreeze 42"})
}

func (a *app) frozenCommand(frozen bool, base cobra.Command) *cobra.Command {
	var timeout time.Duration
	cmd := a.bucketCommand(base, func(ctx context.Context, c *control.Control, bucket string) error {
		route, err := c.Buckets.SetFrozen(ctx, bucket, frozen, timeout)
		if err != nil {
			return err
		}
		return a.print(route, func() { fmt.Printf("bucket %s is %s on %s\n", refusal.Arg(bucket), route.State, route.Shard) })
	})
	cmd.Flags().DurationVar(&timeout, "timeout", goals.DefaultTimeout, transactionTimeoutHelp)
	return cmd
}
