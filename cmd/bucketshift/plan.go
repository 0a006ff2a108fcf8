package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func planCommand(app *app) *cobra.Command {
	var flags planFlags
	var out string
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show which buckets a rebalance would move",
		Long: `It measures the buckets, sampling large tables, and shows the cheapest moves that bring every shard within
the threshold of its share. It moves nothing.`,
		Example: "  bucketshift plan\n  bucketshift plan --by load --threshold 5% --out grow.plan",
		Args:    arguments(),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, _ []string) error {
			plan, err := flags.plan(ctx, app, c)
			if err == nil && out != "" {
				err = plan.Save(out)
			}
			if err != nil {
				return err
			}
			return app.print(plan, func() {
				display.Plan(os.Stdout, plan)
				if out != "" {
					fmt.Println("saved; edit it if you like, then run: bucketshift rebalance --plan", refusal.Arg(out))
				}
			})
		}),
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&flags.Drain, "drain", "", "plan to empty this `SHARD`, as drain does")
	cmd.Flags().StringVar(&out, "out", "", "also save the plan to a `FILE` that can be edited")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("drain", app.completeShard))
	return cmd
}

// planFlags are the flags that shape a fresh plan.
type planFlags struct{ rebalance.Request }

func (f *planFlags) add(cmd *cobra.Command) {
	f.Threshold = rebalance.DefaultThreshold
	cmd.Flags().StringVar((*string)(&f.By), "by", string(planner.BySize), "the `MEASURE` to even out: size, load or count")
	cmd.Flags().Var((*percent)(&f.Threshold), "threshold", "how far a shard may end from its share")
	cmd.Flags().DurationVar(&f.Look, "look", 0, fmt.Sprintf("measure write rates for this long (default %s with --by load)", rebalance.DefaultLook))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"size", "load", "count"}, cobra.ShellCompDirectiveNoFileComp)))
}

func (f *planFlags) plan(ctx context.Context, app *app, c *control.Control) (*rebalance.Plan, error) {
	f.By = planner.Measure(strings.ToLower(string(f.By)))
	app.showMeasuring(f.By, f.Look)
	defer app.progress.Close()
	return rebalance.Make(ctx, c.Cluster, f.Request)
}

func (a *app) showMeasuring(by planner.Measure, look time.Duration) {
	if by == planner.ByLoad || look > 0 {
		a.progress.Show(display.Step{Name: "measuring", Note: "sizes, then write rates"})
	} else if display.IsTerminal(os.Stderr) {
		a.progress.Show(display.Step{Name: "measuring"})
	}
}

// percent is a fraction. 10%, 10 and 0.1 all spell a tenth.
type percent float64

func (p *percent) Set(text string) error {
	number, signed := strings.CutSuffix(text, "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return errors.New("give a percentage, such as 5%")
	}
	if signed || n >= 1 {
		n /= 100
	}
	*p = percent(n)
	return nil
}

func (p *percent) String() string { return fmt.Sprintf("%.4g%%", 100*float64(*p)) }

func (*percent) Type() string { return "percent" }
