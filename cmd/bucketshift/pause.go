package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func pauseCommand(app *app) *cobra.Command {
	return app.pausedCommand(true, cobra.Command{
		Use:     "pause BUCKET",
		Short:   "Suspend a move's copy, comparison and cutover",
		Long:    "The application keeps writing. Its changes are still read, so WAL does not pile up.",
		Example: "  bucketshift pause 42",
	})
}

func resumeCommand(app *app) *cobra.Command {
	return app.pausedCommand(false, cobra.Command{Use: "resume BUCKET", Short: "Continue a paused move", Example: "  bucketshift resume 42"})
}

func (a *app) pausedCommand(paused bool, base cobra.Command) *cobra.Command {
	return a.bucketCommand(base, func(ctx context.Context, c *control.Control, bucket string) error {
		move, err := c.Goals.SetPaused(ctx, bucket, paused)
		if err != nil {
			return err
		}
		a.sayGroup(move, base.Name())
		if move.Driver == nil && move.Admitted {
			a.log().Warn().Msg("no process is running this move; run its move command again, or: bucketshift serve")
		}
		return a.print(move, func() { fmt.Println(display.Outcome(move)) })
	})
}
