package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func waiveCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "waive SHARD STANDBY",
		Short: "Stop waiting for a standby that will not be promoted",
		Long: `It applies to the moves started so far and their cleanups. STANDBY is an application_name, a HOST:PORT from
the shard's URL, or an idle physical slot. A slot stays waived for later moves too, until it is used again.
If the standby is promoted before it catches up, a bucket may have two owners until recover runs.`,
		Example:           "  bucketshift waive s0 replica2",
		Args:              arguments("SHARD", "STANDBY"),
		ValidArgsFunction: app.completeShard,
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			waiver, err := c.Recovery.Waive(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return app.print(waiver, func() {
				fmt.Printf("the moves started so far no longer wait for standby %s of %s\n", refusal.Arg(waiver.Standby), waiver.Shard)
			})
		}),
	}
}
