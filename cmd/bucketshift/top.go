package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func topCommand(app *app) *cobra.Command {
	var r rebalance.TopRequest
	cmd := &cobra.Command{
		Use:   "top",
		Short: "List the largest or the busiest buckets",
		Long: `They are measured as plan measures them: sizes from a sample of each large table, and load as the rows
written during --look.`,
		Example: "  bucketshift top\n  bucketshift top --by load --shard s0 --limit 5",
		Args:    arguments(),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, _ []string) error {
			r.By = planner.Measure(strings.ToLower(string(r.By)))
			app.showMeasuring(r.By, r.Look)
			ranking, err := rebalance.Top(ctx, c.Cluster, r)
			if err != nil {
				return err
			}
			return app.print(ranking, func() { display.Top(os.Stdout, ranking) })
		}),
	}
	cmd.Flags().StringVar((*string)(&r.By), "by", string(planner.BySize), "the `MEASURE` to sort by: size or load")
	cmd.Flags().DurationVar(&r.Look, "look", 0, fmt.Sprintf("measure write rates for this long (default %s with --by load)", rebalance.DefaultLook))
	cmd.Flags().IntVar(&r.Limit, "limit", 20, "list at most `N` buckets; 0 lists all")
	cmd.Flags().StringVar(&r.Shard, "shard", "", "measure only this `SHARD`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"size", "load"}, cobra.ShellCompDirectiveNoFileComp)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("shard", app.completeShard))
	return cmd
}
