package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func checkCommand(app *app) *cobra.Command {
	var target string
	var allowDrift bool
	cmd := &cobra.Command{
		Use:   "check [BUCKET --to SHARD]",
		Short: "List every reason why a move would fail or do harm",
		Long: `Each finding has a remedy. With a bucket, it checks that move and its rollback; without one, every shard
as a source and as a target. It changes nothing, and exits 3 if it finds an error.`,
		Example:           "  bucketshift check 42 --to s1",
		ValidArgsFunction: app.completeBucket,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 1) != (target != "") {
				return errors.New("check takes one BUCKET together with --to, or neither")
			}
			return nil
		},
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) (err error) {
			var report preflight.Report
			if len(args) == 0 {
				report, err = preflight.Cluster(ctx, c.Cluster)
			} else {
				report, err = preflight.Bucket(ctx, c.Cluster, args[0], target, allowDrift)
			}
			if err != nil {
				return err
			}
			return app.printFindings(report, report, func() {})
		}),
	}
	cmd.Flags().StringVar(&target, "to", "", "the `SHARD` that the bucket would move to")
	cmd.Flags().BoolVar(&allowDrift, "allow-shared-drift", false, "only warn if shared rows differ on the target")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("to", app.completeShard))
	return cmd
}

// printFindings prints value under --json, and otherwise the findings and then more. It refuses if any finding is an error.
func (a *app) printFindings(report preflight.Report, value any, more func()) error {
	counts, findings := map[preflight.Level]int{}, report.AcrossShards()
	for _, f := range findings {
		counts[f.Level]++
	}
	summary := fmt.Sprintf("errors: %d, warnings: %d", counts[preflight.Error], counts[preflight.Warning])
	err := a.print(value, func() {
		for _, f := range findings {
			fmt.Println(refusal.PrintableLines(fmt.Sprintf("%s: %s: %s", f.Level, f.Shard, f.Problem)))
			if f.Remedy != "" {
				fmt.Println("    " + strings.ReplaceAll(refusal.PrintableLines(f.Remedy), "\n", "\n    "))
			}
		}
		fmt.Println(summary)
		more()
	})
	if counts[preflight.Error] > 0 {
		return refusal.New(refusal.Refused, "a move or its rollback would be refused").Then("apply the remedy of each error, then run check again")
	}
	return err
}
