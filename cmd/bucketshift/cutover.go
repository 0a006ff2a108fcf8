package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
)

func cutoverCommand(app *app) *cobra.Command {
	var flags moveFlags
	cmd := app.bucketCommand(cobra.Command{
		Use:   "cutover BUCKET",
		Short: "Make the target of a held move the owner",
		Long: `It acts on the bucket's whole group. Differing rows or an unguarded write refuse it at once. Behind a long
transaction it retries until --timeout, and the move is then held again.`,
		Example: "  bucketshift cutover 42 --timeout 30s",
	}, func(ctx context.Context, c *control.Control, bucket string) error {
		moves, err := c.Goals.AskCutover(ctx, bucket, flags.options)
		if err != nil {
			return err
		}
		app.sayGroup(moves[0], "cutover")
		err = app.attend(ctx, c, moves, goals.Answered, goals.CutoverOutcome)
		if !app.printed || !slices.ContainsFunc(moves, func(m catalog.Move) bool { return m.Live && m.Driver == nil }) {
			return err
		}
		return cmp.Or(app.keepWaysBack(ctx, c, catalog.Buckets(moves)), err) // nobody else was driving, so nobody else would
	})
	flags.addCutover(cmd, "give up this long from now; the default counts from when the move is ready")
	return cmd
}
