package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
)

func cancelCommand(app *app) *cobra.Command {
	return app.bucketCommand(cobra.Command{
		Use:   "cancel BUCKET",
		Short: "Abandon a move before its cutover",
		Long: `It drops the move's slots and deletes the copied rows; the source stays the owner. The rest of the bucket's group
continues. After the cutover it fails with PAST_CUTOVER: use rollback.`,
		Example: "  bucketshift cancel 42",
	}, func(ctx context.Context, c *control.Control, bucket string) error {
		move, err := c.Goals.AskCancel(ctx, bucket)
		if err != nil {
			return err
		}
		return app.attend(ctx, c, []catalog.Move{move}, nil, goals.CancelOutcome)
	})
}
