package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func tuneCommand(app *app) *cobra.Command {
	var flags moveFlags
	cmd := app.bucketCommand(cobra.Command{
		Use:     "tune BUCKET",
		Short:   "Change a running move's speed or pause limit",
		Long:    "The change takes effect within a second, and lasts until the move ends. --throttle-writers=false ends throttling.",
		Example: "  bucketshift tune 42 --max-copy-rate 5MB --copy-workers 1",
	}, func(ctx context.Context, c *control.Control, bucket string) error {
		move, err := c.Goals.Tune(ctx, bucket, flags.options)
		if err != nil {
			return err
		}
		app.sayGroup(move, "tune")
		return app.print(move, func() { fmt.Println(display.Pace(move, c.Config)) })
	})
	flags.addPace(cmd)
	flags.addMaxPause(cmd)
	cmd.MarkFlagsOneRequired("copy-workers", "max-copy-rate", "max-pause", "throttle-writers")
	return cmd
}
