package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/prepare/discover"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func discoverCommand(app *app) *cobra.Command {
	var options discover.Options
	cmd := &cobra.Command{
		Use:   "discover URL [URL...]",
		Short: "Propose a configuration for a database",
		Long: `It samples the first database, changes nothing, and prints a commented bucketshift.toml
with its guesses marked and the next commands to run. Further URLs are the other shards.`,
		Example: `  bucketshift discover postgres://dba@db0/app postgres://dba@db1/app > bucketshift.toml
  bucketshift discover --by tables postgres://dba@old/app postgres://dba@new/app > bucketshift.toml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("discover needs the URL of a database")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, urls []string) error {
			options.ByGiven = cmd.Flags().Changed("by")
			switch by := options.By; {
			case by.Intervals():
				return refusal.New(refusal.Usage, "discover cannot propose buckets by %s", by).Then("leave --by out, and add bucket_by = %q to what it prints", by)
			case by.WholeTables() && options.Column != "":
				return refusal.New(refusal.Usage, "with --by %s a bucket is whole tables, so there is no bucket column", by).Then("leave --bucket-column out")
			}
			p, err := discover.Run(cmd.Context(), urls, options)
			if err != nil {
				return err
			}
			return app.print(p, func() {
				fmt.Print(p.Config)
				// The file has all this too, but is likely not on the screen.
				app.log().Info().Msgf("guesses: %d, tables not placed: %d, decisions: %d, other obstacles: %d",
					len(p.Guesses), len(p.Unplaced), len(p.Decisions), len(p.Obstacles))
				for _, item := range slices.Concat(p.Decisions, p.Obstacles) {
					app.log().Warn().Msg(item)
				}
				app.log().Info().Msgf("%s\n%s", discover.NextHeading, p.Next)
			})
		},
	}
	cmd.Flags().StringVar(&options.Column, "bucket-column", "", "the `NAME` of the column that identifies a tenant (default: a guess)")
	cmd.Flags().Var(&options.By, "by", "the `KIND` of bucket: value, schema or tables (default: a guess)")
	cmd.Flags().Lookup("by").DefValue = ""
	return cmd
}
