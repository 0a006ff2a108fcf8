package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
)

func rollbackCommand(app *app) *cobra.Command {
	var flags moveFlags
	cmd := app.bucketsCommand(cobra.Command{
		Use:   "rollback BUCKET...",
		Short: "Move buckets back, with the writes made since the cutover",
		Long: `While the old copy exists, only the rows that differ are copied.
Running it again resumes it, and never undoes it.`,
		Example: "  bucketshift rollback 42",
	}, func(ctx context.Context, c *control.Control, buckets []string) error {
		moves, err := app.queue(ctx, c.Goals.AskRollback, goals.Request{Buckets: buckets, Options: flags.options})
		if err != nil {
			return err
		}
		return app.attend(ctx, c, moves, goals.Answered, goals.CutoverOutcome)
	})
	cmd.Flags().BoolVar(&flags.choices.Force, "force", false, "overwrite the old copy even if it may hold a write that the owner lacks")
	flags.addCutover(cmd, timeoutHelp)
	flags.addPace(cmd)
	return cmd
}
