package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func verifyCommand(app *app) *cobra.Command {
	var repair bool
	cmd := app.bucketCommand(cobra.Command{
		Use:   "verify BUCKET",
		Short: "Compare every row of a move's two copies",
		Long: `It lists the keys that differ, which block the cutover until you repair them. After a cutover, or a cancel that
kept the copy, it compares that copy with the owner, so newer writes show as differences.`,
		Example: "  bucketshift verify 42\n  bucketshift verify 42 --repair",
	}, func(ctx context.Context, c *control.Control, bucket string) error {
		move, report, err := c.Goals.Verify(ctx, bucket, repair)
		if err == nil && report == nil && move.AtRest() {
			report, err = c.OldCopies.Compare(ctx, move, repair)
		}
		if ctx.Err() != nil && move.Live {
			return interrupted(move)
		}
		if err != nil {
			return err
		}
		if !move.AtRest() {
			app.sayGroup(move, "verify")
		}
		err = app.print(report, func() {
			for _, d := range report.Differences {
				if !move.Alone() && d.Bucket != nil {
					fmt.Printf("bucket %s: ", refusal.Arg(*d.Bucket))
				}
				fmt.Println(refusal.Printable(d.String()))
			}
			if report.Truncated {
				fmt.Println("more keys may differ than are listed")
			}
			if repair {
				fmt.Printf("%s copied again; ", display.Plural(report.Repaired, "row"))
			}
			fmt.Printf("%s compared, %s\n", display.Plural(report.Rows, "row"), english.Plural(len(report.Differences), "key differs", "keys differ"))
		})
		if bucket, r := goals.Verdict(move, *report); r != nil {
			return refusal.New(refusal.Differ, "the copies of bucket %s differ", refusal.Arg(bucket)).Then("%s", r.Remedy)
		}
		return err
	})
	cmd.Flags().BoolVar(&repair, "repair", false, "first copy the differing rows again, and delete those that only the target has")
	return cmd
}
