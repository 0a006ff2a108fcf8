package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func assignCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "assign BUCKET SHARD",
		Short:   "Register a new, empty bucket on a shard",
		Example: "  bucketshift assign 43 s1",
		Args:    arguments("BUCKET", "SHARD"),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) != 1 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return app.completeShard(cmd, args, typed)
		},
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			bucket, err := c.Cluster.Canon(ctx, args[0])
			if err != nil {
				return err
			}
			route, err := c.Buckets.Assign(ctx, bucket, args[1])
			if err != nil {
				return err
			}
			return app.print(route, func() { fmt.Printf("bucket %s is on %s\n", refusal.Arg(bucket), route.Shard) })
		}),
	}
}
