package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/prepare/setup"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func uninstallCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "uninstall",
		Short: "Remove bucketshift from every database",
		Long: `It drops the slots, publications, triggers and the bucketshift schema. First finish or cancel all moves,
and stop the application from calling the guard.`,
		Example: "  bucketshift uninstall",
		Args:    arguments(),
		RunE: app.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
			left, err := setup.Uninstall(ctx, cfg)
			if err != nil {
				return err
			}
			return app.print(struct {
				OldCopies []setup.OldCopy `json:"old_copies"`
			}{left}, func() {
				for _, old := range left {
					fmt.Printf("warning: the old copy of bucket %s stays on %s, where nothing refuses writes to it any more; delete its rows\n", refusal.Arg(old.Bucket), old.Shard)
				}
				fmt.Println("uninstalled")
			})
		}),
	}
}
