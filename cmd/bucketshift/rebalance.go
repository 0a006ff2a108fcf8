package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func rebalanceCommand(app *app) *cobra.Command {
	flags := runFlags{app: app}
	var status, pause, resume, cancel bool
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Move buckets until the shards are even",
		Long: `It shows a plan and asks first. The smallest bucket moves first and alone, as a canary. If that exceeds
a limit, or any move fails, no more moves start until --resume. Run it again to continue.`,
		Example: "  bucketshift rebalance\n  bucketshift rebalance --plan grow.plan --yes --detach\n  bucketshift rebalance --pause",
		Args:    arguments(),
		RunE: app.withControl(func(ctx context.Context, c *control.Control, _ []string) (err error) {
			var run *rebalance.Run
			switch {
			case status:
				run, err = rebalance.Read(ctx, c.Cluster, rebalance.Latest)
			case pause:
				run, err = rebalance.Pause(ctx, c.Cluster, rebalance.Expected{})
			case resume:
				run, err = rebalance.Resume(ctx, c.Cluster, rebalance.Expected{}, flags.move.options)
			case cancel:
				run, err = rebalance.Cancel(ctx, c.Cluster, rebalance.Expected{})
			default:
				run, err = flags.begin(ctx, c)
			}
			if err == nil && !status && !pause {
				run, err = flags.attend(ctx, c, run)
			}
			if err != nil {
				return err
			}
			if err := app.print(runResult{Plan: flags.made, Run: run}, func() { flags.show(run, status) }); err != nil || status || pause || cancel {
				return err
			}
			return flags.outcome(run)
		}),
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&flags.file, "plan", "", "run the plan in this `FILE`, from plan --out")
	cmd.Flags().BoolVar(&status, "status", false, "only show the latest rebalance")
	cmd.Flags().BoolVar(&pause, "pause", false, "pause the running moves, and start no more")
	cmd.Flags().BoolVar(&resume, "resume", false, "continue a paused or stopped rebalance")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "abandon every move that is not cut over")
	for _, shaping := range []string{"by", "threshold", "look"} {
		cmd.MarkFlagsMutuallyExclusive("plan", "status", "pause", "resume", "cancel", shaping)
	}
	return cmd
}

// runResult is what rebalance and drain print under --json.
type runResult struct {
	Plan *rebalance.Plan `json:"plan"` // nil unless this command made it
	Run  *rebalance.Run  `json:"run"`  // nil if there was nothing to move
	*rebalance.Removal
}

// runFlags are what rebalance and drain share.
type runFlags struct {
	planFlags
	app                  *app
	move                 moveFlags
	file                 string
	yes, detach          bool
	maxPause, maxLatency time.Duration

	made *rebalance.Plan
}

func (f *runFlags) add(cmd *cobra.Command) {
	f.planFlags.add(cmd)
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "leave the work to serve")
	cmd.Flags().DurationVar(&f.maxPause, "canary-pause", 0, "stop if the canary's writers wait longer than this (default max_pause)")
	cmd.Flags().DurationVar(&f.maxLatency, "canary-latency", rebalance.DefaultMaxLatency, "stop if the median commit on the canary's shards takes longer than this")
	f.move.addCutover(cmd, timeoutHelp)
	f.move.addPace(cmd)
	cmd.PreRunE = f.check
}

func (f *runFlags) check(cmd *cobra.Command, args []string) error {
	if f.maxLatency <= 0 || f.maxPause <= 0 && cmd.Flags().Changed("canary-pause") {
		return refusal.New(refusal.Usage, "--canary-pause and --canary-latency must be above 0").Then("give a time such as 100ms")
	}
	return f.move.check(cmd, args)
}

// begin returns the run to attend: the live one if that is what is asked for, else a new one, or nil if there is nothing to move.
func (f *runFlags) begin(ctx context.Context, c *control.Control) (*rebalance.Run, error) {
	var file *rebalance.File
	run, err := rebalance.Read(ctx, c.Cluster, rebalance.Latest)
	if err == nil && f.file != "" {
		file, err = rebalance.ReadFile(f.file)
	}
	if err != nil {
		return nil, err
	}
	if run != nil && run.Live {
		same := f.Drain == "" || run.Drain != nil && *run.Drain == f.Drain
		if file != nil {
			if same, err = file.Covers(ctx, c.Cluster, run); err != nil {
				return nil, err
			}
		}
		if !same {
			return nil, rebalance.ErrLive
		}
		f.app.log().Info().Msgf("rebalance %d is %s already; it keeps its plan and options", run.ID, run.State)
		return run, nil
	}
	if file != nil {
		f.made, err = file.Plan(ctx, c.Cluster)
	} else {
		f.made, err = f.plan(ctx, f.app, c)
	}
	if err != nil {
		return nil, err
	}
	ask := !f.yes && len(f.made.Moves) > 0
	if !f.app.json {
		display.Plan(os.Stdout, f.made)
	} else if ask {
		display.Plan(os.Stderr, f.made)
	}
	if ask {
		err = confirm(ctx)
	}
	if err != nil || len(f.made.Moves) == 0 {
		return nil, err
	}
	limits := rebalance.Limits{MaxPauseMS: rebalance.Milliseconds(f.maxPause), MaxLatencyMS: rebalance.Milliseconds(f.maxLatency)}
	return rebalance.Start(ctx, c.Cluster, f.made, rebalance.Options{Move: f.move.options, Limits: limits})
}

func confirm(ctx context.Context) error {
	fmt.Fprint(os.Stderr, "Make these moves? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(io.LimitReader(os.Stdin, 1024)).ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
		return ctx.Err()
	case answer := <-answers:
		if !display.IsTerminal(os.Stdin) {
			fmt.Fprintln(os.Stderr)
		}
		if answer == "y" || answer == "yes" {
			return nil
		}
		return refusal.New(refusal.Refused, "nothing was moved").Then("answer y, or add --yes")
	}
}

func (f *runFlags) attend(ctx context.Context, c *control.Control, run *rebalance.Run) (*rebalance.Run, error) {
	if run == nil || !run.Live {
		return run, nil
	}
	if f.detach {
		if served, _ := c.Catalog.Served(ctx); !served {
			f.app.log().Warn().Msg("no serve is running, so the rebalance waits; run: bucketshift serve, or: bucketshift rebalance")
		}
		return run, nil
	}
	if run.State == rebalance.Paused {
		f.app.log().Info().Msg("to continue it, run: bucketshift rebalance --resume")
	}
	run, err := c.Rebalances.Attend(ctx, run.ID, f.app.progress.Run)
	if ctx.Err() != nil {
		return nil, refusal.New(refusal.Interrupted, "interrupted; the slots of the unfinished moves retain WAL until a process runs them again").
			Then("to continue, run: bucketshift rebalance\n  to abandon the rest, run: bucketshift rebalance --cancel")
	}
	if err == nil && run.State == rebalance.Stopped && slices.ContainsFunc(run.Steps, func(s rebalance.Step) bool { return s.Held }) {
		f.app.log().Warn().Msg("a move is held; unless serve is running, its slot retains WAL until you resume or cancel the rebalance")
	}
	return run, err
}

func (f *runFlags) show(run *rebalance.Run, withError bool) {
	if run == nil {
		if f.made == nil {
			fmt.Println("there has been no rebalance")
		}
		return
	}
	display.Run(os.Stdout, run)
	if withError && run.Error != nil {
		fmt.Println(refusal.PrintableLines(*run.Error))
	}
	if run.State == rebalance.Done && run.MovesDone > 0 && f.Drain == "" && !withError {
		fmt.Println("the old copies stay until keep_source has passed; then serve deletes them, or run: bucketshift cleanup --all")
	}
}

func (f *runFlags) outcome(run *rebalance.Run) error {
	if run == nil || f.detach && run.State != rebalance.Stopped {
		return nil
	}
	return run.Outcome()
}
