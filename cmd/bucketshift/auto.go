package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func autoCommand(app *app) *cobra.Command {
	var resume bool
	var last uint16
	cmd := &cobra.Command{
		Use:     "auto",
		Short:   "Show what serve has decided under [auto], and why",
		Long:    "After a failure, serve stops splitting, merging and rebalancing until --resume.",
		Example: "  bucketshift auto\n  bucketshift auto --resume",
		Args:    arguments(),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, _ []string) error {
			if resume {
				if err := rebalance.ResumeAuto(ctx, c.Cluster); err != nil {
					return err
				}
			}
			status, err := rebalance.ReadAuto(ctx, c.Cluster, max(1, int(last)))
			if err != nil {
				return err
			}
			return app.print(status, func() {
				rows := [][]string{{"WHEN", "ACTION", "WHAT", "WHY"}}
				for _, d := range status.Decisions {
					rows = append(rows, []string{d.At.Local().Format(time.DateTime), string(d.Action), d.What, d.Reason})
				}
				if len(rows) > 1 {
					display.Table(os.Stdout, rows)
				}
				switch {
				case !status.On:
					fmt.Println("[auto] is off; set split_above or rebalance under it in", refusal.Printable(c.Config.Path))
				case status.Stopped != nil:
					fmt.Println("[auto] has stopped; correct the cause, then run: bucketshift auto --resume")
				default:
					fmt.Println("[auto] is on; it acts while bucketshift serve is running")
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&resume, "resume", false, "continue after a failure")
	cmd.Flags().Uint16Var(&last, "last", 20, "list the latest `N` decisions")
	return cmd
}
