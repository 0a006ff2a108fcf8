// Command bucketshift moves one bucket between PostgreSQL servers while the application keeps writing.
// Each verb has a file, which parses flags, makes one call and prints.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// version is set by the Makefile.
var version string

const serviceGroup = "Run a service"

func main() { os.Exit(int(run())) }

func run() refusal.Status {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once, which is safe

	app := newApp()
	cmd, err := rootCommand(app).ExecuteContextC(ctx)
	app.progress.Close()
	if err == nil {
		return refusal.Done
	}
	r := refusal.From(err)
	switch {
	case !app.started && !refusal.Is(err): // cobra has rejected the arguments
		app.json = app.json || slices.Contains(os.Args, "--json") // parsing may have stopped before it
		r = refusal.New(refusal.Usage, "%v", err).Then("see: %s --help", cmd.CommandPath())
	case ctx.Err() != nil && r.Status != refusal.Interrupted:
		r = refusal.From(context.Canceled)
	}
	if app.json && !app.printed {
		err = app.print(struct {
			Error  string         `json:"error"`
			Remedy string         `json:"remedy"`
			Status refusal.Status `json:"exit_status"`
		}{r.Problem, r.Remedy, r.Status}, nil)
		r.Problem = errors.Join(errors.New(r.Problem), err).Error()
	}
	fmt.Fprintln(os.Stderr, "bucketshift:", refusal.PrintableLines(r.Error()))
	return r.Status
}

func rootCommand(app *app) *cobra.Command {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	root := &cobra.Command{
		Use:   "bucketshift",
		Short: "Move a tenant between PostgreSQL servers while the application keeps writing",
		Long: `The unit that moves is a bucket: a tenant's rows, a range of keys, a schema or some tables.
Each database is a shard. You can kill any command and run it again.`,
		Example:       "  bucketshift demo\n  bucketshift init\n  bucketshift move 42 --to s1",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&app.configPath, "config", "", "the configuration `FILE` (default $BUCKETSHIFT_CONFIG, else ./bucketshift.toml)")
	root.PersistentFlags().BoolVar(&app.json, "json", false, "print the result as JSON")
	root.SetUsageTemplate(usageTemplate)
	cobra.AddTemplateFunc("versionText", func() string { return versionText(app) })
	root.SetVersionTemplate("{{versionText}}\n")
	addGroup(root, "Set up", demoCommand(app), discoverCommand(app), initCommand(app), assignCommand(app), enforceCommand(app), uninstallCommand(app))
	addGroup(root, "Inspect", statusCommand(app), locateCommand(app), topCommand(app), checkCommand(app), dumpCommand(app))
	addGroup(root, "Move buckets", moveCommand(app), cutoverCommand(app), verifyCommand(app), rollbackCommand(app), cleanupCommand(app))
	addGroup(root, "Steer a move", pauseCommand(app), resumeCommand(app), tuneCommand(app), cancelCommand(app))
	addGroup(root, "Balance the shards", planCommand(app), rebalanceCommand(app), drainCommand(app), splitCommand(app), mergeCommand(app), autoCommand(app))
	addGroup(root, "Maintain and repair", maintainCommand(app), freezeCommand(app), unfreezeCommand(app), recoverCommand(app), waiveCommand(app))
	addGroup(root, serviceGroup, serveCommand(app), proxyCommand(app))
	addGroup(root, "Other")
	root.SetHelpCommandGroupID("Other")
	root.SetCompletionCommandGroupID("Other")
	root.AddCommand(manCommand())
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	finishCommand(app, root)
	return root
}

// finishCommand completes the help of a command and of those below it, and marks where usage errors end.
func finishCommand(app *app, cmd *cobra.Command) {
	finishHelp(cmd)
	if work := cmd.RunE; work != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			app.started, app.jsonLogs = true, app.json && cmd.GroupID == serviceGroup
			cmd.SetContext(app.log().WithContext(cmd.Context()))
			return runGivingWay(app, cmd, func() error { return work(cmd, args) })
		}
	}
	for _, sub := range cmd.Commands() {
		finishCommand(app, sub)
	}
}

func versionText(app *app) string {
	if app.json {
		return fmt.Sprintf(`{"version": %q}`, version)
	}
	return "bucketshift " + version
}
