package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

func maintainCommand(app *app) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "maintain -- COMMAND [ARGUMENT...]",
		Short: "Run a migration while no move starts or cuts over",
		Long: `It waits for any cutover to end, runs the command, and exits with its status. Moves wait until the command
ends or this process dies. The command's sessions may also write to old copies, through PGOPTIONS.`,
		Example: "  bucketshift maintain -- ./migrate-all-shards.sh",
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return errors.New("maintain needs a COMMAND")
			case timeout <= 0 || timeout > 24*time.Hour:
				return errors.New("--timeout must be above 0, and at most 24h")
			}
			_, err := exec.LookPath(args[0])
			return err
		},
		RunE: app.withControl(func(ctx context.Context, c *control.Control, args []string) error {
			stdout := os.Stdout
			if app.json {
				stdout = os.Stderr // which leaves stdout to one JSON value
			}
			if err := c.OldCopies.Maintain(ctx, timeout, func(env []string) error { return runChild(ctx, args, env, stdout) }); err != nil {
				return err
			}
			return app.print(map[string]refusal.Status{"exit_status": refusal.Done}, func() {})
		}),
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().DurationVar(&timeout, "timeout", retry.Outage, "give up after waiting this long for a cutover or another maintain")
	return cmd
}

// runChild passes an interruption on, and still waits: a migration may need time to stop.
func runChild(ctx context.Context, args, env []string, stdout *os.File) error {
	child := exec.CommandContext(ctx, args[0], args[1:]...)
	child.Stdin, child.Stdout, child.Stderr, child.Env = os.Stdin, stdout, os.Stderr, append(os.Environ(), env...)
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	err := child.Run()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	status := exit.ExitCode()
	if wait, ok := exit.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		status = 128 + int(wait.Signal()) // as a shell has it
	}
	return refusal.New(refusal.Status(status), "%s ended with %v", refusal.Arg(args[0]), exit)
}
