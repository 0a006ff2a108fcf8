package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func locateCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "locate KEY",
		Short:   "Show which bucket and shard hold a key",
		Example: "  bucketshift locate 1042",
		Args:    arguments("KEY"),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			route, err := c.Buckets.Locate(ctx, args[0])
			if err != nil {
				return err
			}
			return app.print(route, func() { display.Routes(os.Stdout, nil, []catalog.Route{route}) })
		}),
	}
}
