package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/oldcopies"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func cleanupCommand(app *app) *cobra.Command {
	var options oldcopies.CleanupOptions
	cmd := app.bucketsCommand(cobra.Command{
		Use:   "cleanup BUCKET...",
		Short: "Delete the old copy that a move left on its source",
		Long: `It deletes in small batches, and only if the new owner answers, the old copy is unchanged since the cutover,
and no other row refers to it.`,
		Example: "  bucketshift cleanup 42 --now\n  bucketshift cleanup --all",
	}, func(ctx context.Context, c *control.Control, buckets []string) (err error) {
		name := "old copies"
		if !app.several {
			name = "bucket " + buckets[0]
		}
		options.Progress = func(done, total int64) {
			app.progress.Show(display.Step{Name: name + ": deleting", Done: done, Total: total, Unit: "rows"})
		}
		var cleaned oldcopies.Cleaned
		if buckets == nil {
			cleaned, err = c.OldCopies.CleanupAll(ctx, options)
		} else {
			cleaned, err = c.OldCopies.Cleanup(ctx, buckets, options)
		}
		if err != nil {
			return err
		}
		moves := append([]catalog.Move{}, cleaned.Deleted...)
		var causes []*refusal.Refusal
		for _, f := range cleaned.Refused {
			f.Error = new(f.Cause.Error())
			moves, causes = append(moves, f.Move), append(causes, f.Cause)
		}
		if causes != nil && !app.several {
			return causes[0]
		}
		err = app.write(moveList(moves), func() {
			display.Cleaned(os.Stdout, cleaned.Deleted, cleaned.Refused)
			switch {
			case len(moves) > 0:
			case !app.several:
				fmt.Printf("bucket %s has no old copy left\n", refusal.Arg(buckets[0]))
			case buckets == nil && !options.Now:
				fmt.Println("no old copy is due: none is older than keep_source; to delete newer ones, add --now")
			default:
				fmt.Println("no old copy is left")
			}
		})
		return cmp.Or(err, worstOf(causes, len(moves), "old copies were not deleted"))
	})
	cmd.Flags().Bool("all", false, "delete every old copy whose keep_source has passed")
	cmd.Flags().BoolVar(&options.Now, "now", false, "do not wait for keep_source")
	cmd.Flags().BoolVar(&options.Send, "send", false, "first copy to the owner any rows that a later rule has added to the bucket")
	cmd.Flags().BoolVar(&options.Force, "force", false, "delete the old copy even if it may hold a write that the owner lacks")
	return cmd
}
