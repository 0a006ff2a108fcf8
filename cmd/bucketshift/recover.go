package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/ops/recovery"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

func recoverCommand(app *app) *cobra.Command {
	var request recovery.Request
	cmd := &cobra.Command{
		Use:   "recover [BUCKET]",
		Short: "Repair ownership after a failover or a restore",
		Long: `A bucket that is in doubt, or has two owners or none, goes to the shard with the latest epoch. The other shard
keeps its rows as an old copy. Without a bucket, it also repairs the copies of home tables.

serve and running moves do this automatically. After a restore from backup, run it before you let writers in.`,
		Example:           "  bucketshift recover\n  bucketshift recover 42 --owner s1",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: app.completeBucket,
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) (err error) {
			if request.Bucket, err = optionalBucket(ctx, c, args); err != nil {
				return err
			}
			done, err := c.Recovery.Recover(ctx, request)
			if err != nil && len(done.Steps)+len(done.Unsettled)+len(done.Homes) == 0 {
				return err
			}
			return cmp.Or(app.print(done, func() {
				for _, step := range done.Steps {
					fmt.Println(refusal.Printable(fmt.Sprintf("bucket %s: %s", refusal.Arg(step.Bucket), step.Outcome)))
				}
				for _, left := range done.Unsettled {
					fmt.Println(refusal.Printable("not recovered: " + left.Problem))
				}
				for _, repaired := range done.Homes {
					fmt.Println(refusal.Printable(repaired.String()))
				}
				if err == nil && len(done.Steps)+len(done.Homes) == 0 {
					fmt.Println("nothing to recover")
				}
			}), err)
		}),
	}
	cmd.Flags().StringVar(&request.Owner, "owner", "", "make this `SHARD` the owner, with the rows that it has, whatever the epochs say")
	cmd.Flags().DurationVar(&request.Timeout, "timeout", goals.DefaultTimeout, "give up after waiting this long for a shard or a standby")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("owner", app.completeShard))
	return cmd
}
