package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func drainCommand(app *app) *cobra.Command {
	flags := runFlags{app: app}
	cmd := &cobra.Command{
		Use:   "drain SHARD",
		Short: "Empty a shard, and say whether it is safe to remove",
		Long: `It runs as a rebalance, so rebalance --pause, --resume and --cancel act on it. Run it again to continue.
Its last step drops the shard's subscriptions to home tables.`,
		Example:           "  bucketshift drain s1",
		Args:              arguments("SHARD"),
		ValidArgsFunction: app.completeShard,
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			if _, err := c.Config.Shard(args[0]); err != nil {
				return err
			}
			flags.Drain = args[0]
			run, err := flags.begin(ctx, c)
			if err == nil {
				run, err = flags.attend(ctx, c, run)
			}
			if err != nil {
				return err
			}
			removal, err := rebalance.Retire(ctx, c.Cluster, flags.Drain)
			if err != nil {
				return err
			}
			err = app.print(runResult{flags.made, run, &removal}, func() {
				flags.show(run, false)
				if removal.Safe {
					fmt.Printf("%s is safe to remove: take it out of %s and of the clients\n", removal.Shard, refusal.Printable(c.Config.Path))
					return
				}
				fmt.Printf("%s is not safe to remove yet:\n", removal.Shard)
				for _, obstacle := range removal.Obstacles {
					fmt.Println("  " + refusal.Printable(obstacle))
				}
				if !c.Config.Placement[removal.Shard].Closed {
					fmt.Printf("to keep a rebalance from filling it again, set closed = true under [placement.%q]\n", removal.Shard)
				}
			})
			if err != nil {
				return err
			}
			return flags.outcome(run)
		}),
	}
	flags.add(cmd)
	return cmd
}
