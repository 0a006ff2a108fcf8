package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/mover"
)

func tuneCommand(app *app) *cobra.Command {
	var flags moveFlags
	cmd := app.bucketCommand(cobra.Command{
		Use:     "tune BUCKET",
		Short:   "Change a running move's copy rate or workers",
		Example: "  bucketshift tune 42 --max-copy-rate 5MB --copy-workers 1",
	}, func(ctx context.Context, m *mover.Mover, bucket string) error {
		options, err := flags.options()
		if err != nil {
			return err
		}
		move, err := m.Tune(ctx, bucket, options)
		if err != nil {
			return err
		}
		return app.printMove(move)
	})
	flags.addPace(cmd)
	cmd.MarkFlagsOneRequired("copy-workers", "max-copy-rate", "throttle-writers")
	return cmd
}
