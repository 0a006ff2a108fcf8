package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
)

func pauseCommand(app *app) *cobra.Command {
	return app.bucketCommand(cobra.Command{
		Use:     "pause BUCKET",
		Short:   "Suspend a move's copy, comparison and cutover",
		Long:    "The application keeps writing. Its changes are still read, so WAL does not pile up.",
		Example: "  bucketshift pause 42",
	}, app.setPaused(true))
}

func resumeCommand(app *app) *cobra.Command {
	return app.bucketCommand(cobra.Command{Use: "resume BUCKET", Short: "Continue a paused move", Example: "  bucketshift resume 42"}, app.setPaused(false))
}

func (a *app) setPaused(paused bool) func(context.Context, *control.Control, string) error {
	return func(ctx context.Context, c *control.Control, bucket string) error {
		move, err := c.Goals.SetPaused(ctx, bucket, paused)
		if err != nil {
			return err
		}
		a.sayGroup(move, map[bool]string{true: "pause", false: "resume"}[paused])
		if move.Driver == nil && move.Admitted {
			a.log().Warn().Msg("no process is running this move; run its move command again, or: bucketshift serve")
		}
		return a.printMove(move)
	}
}
