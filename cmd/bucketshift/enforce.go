package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/prepare/setup"
)

func enforceCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "enforce on|off",
		Short: "Make every write pass the guard, by triggers",
		Long: `"on" adds a trigger to each moving table on each shard, even during a move; "off" drops them.
It waits for each table's lock 100 ms at a time.`,
		Example:   "  bucketshift enforce on",
		ValidArgs: []cobra.Completion{"on", "off"},
		Args:      cobra.MatchAll(arguments("on or off"), cobra.OnlyValidArgs),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			on := args[0] == "on"
			if err := setup.SetEnforced(ctx, c.Cluster, on); err != nil {
				return err
			}
			return app.print(struct {
				Enforced bool `json:"enforced"`
			}{on}, func() { fmt.Println("enforce is", args[0]) })
		}),
	}
}
