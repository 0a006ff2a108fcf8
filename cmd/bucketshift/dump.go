package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/dump"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func dumpCommand(app *app) *cobra.Command {
	var rate config.Bytes
	var cmd *cobra.Command
	cmd = app.bucketCommand(cobra.Command{
		Use:   "dump BUCKET",
		Short: "Write a bucket's rows as SQL for psql",
		Long: `The rows go to stdout, as of one snapshot, with the shared and home rows that they refer to and the
sequences' values. The dump makes no slot, stops no writer, and gives way to a migration.

psql loads it into any database that has the tables, as their owner, in one transaction. Your triggers do not fire, foreign
keys are checked, and shared rows that the database already has are kept. A dump that fails or is cut short loads nothing.`,
		Example: "  bucketshift dump 42 | psql staging\n  bucketshift dump 42 --max-copy-rate 20MB | gzip > 42.sql.gz",
		PreRunE: func(*cobra.Command, []string) error {
			switch {
			case app.json:
				return refusal.New(refusal.Usage, "dump writes SQL, and has no JSON form").Then("leave out --json")
			case display.IsTerminal(os.Stdout):
				return refusal.New(refusal.Usage, "dump does not write rows to a terminal").Then("send them to psql, to a pager or to a file")
			}
			return nil
		},
	}, func(ctx context.Context, c *control.Control, bucket string) error {
		app.printed = true // a second try would follow the first in one script
		if !cmd.Flags().Changed("max-copy-rate") {
			rate = config.Bytes(c.Config.MaxCopyRate)
		}
		done, err := dump.Write(ctx, c.Cluster, dump.Request{Bucket: bucket, Rate: int64(rate), Observe: func(p dump.Progress) {
			note := amountDumped(p)
			if p.WaitingFor != "" {
				note += ", waiting for " + p.WaitingFor
			}
			app.progress.Show(display.Step{Name: "bucket " + bucket + ": dumping", Note: note})
		}}, os.Stdout)
		if err == nil {
			app.log().Info().Msgf("dumped bucket %s from %s: %s", refusal.Arg(bucket), done.Shard, amountDumped(done))
		}
		return err
	})
	addRateFlag(cmd, &rate)
	return cmd
}

func amountDumped(p dump.Progress) string {
	return fmt.Sprintf("%s, %s", display.Plural(p.Rows, "row"), config.Bytes(p.Bytes))
}
