package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

// app is what all verbs share. Results go to stdout, logs and progress to stderr.
type app struct {
	configPath string
	json       bool
	jsonLogs   bool // for serve and proxy, whose logs are their output; elsewhere logs stand between lines of progress
	progress   *display.Progress

	started bool // the arguments were accepted
	several bool // they name more than one bucket, or a list of them
	printed bool // stdout has its one JSON value
}

func newApp() *app { return &app{progress: display.NewProgress(os.Stderr)} }

func (a *app) log() *zerolog.Logger {
	var out io.Writer = a.progress
	if !a.jsonLogs {
		out = zerolog.ConsoleWriter{
			Out: out, NoColor: !display.IsTerminal(os.Stderr) || os.Getenv("NO_COLOR") != "", TimeFormat: time.TimeOnly,
			FormatMessage: func(message any) string { return refusal.PrintableLines(fmt.Sprint(message)) },
		}
	}
	return new(zerolog.New(out).Level(zerolog.InfoLevel).With().Timestamp().Logger())
}

// print writes a result: value under --json, and otherwise whatever plain writes.
func (a *app) print(value any, plain func()) error {
	return a.write(func(w io.Writer) error {
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		return out.Encode(value)
	}, plain)
}

func (a *app) write(asJSON func(io.Writer) error, plain func()) error {
	a.progress.Close()
	a.printed = true
	if !a.json {
		plain()
		return nil
	}
	return asJSON(os.Stdout)
}

type runner = func(cmd *cobra.Command, args []string) error

// withConfig reads the configuration for a verb.
func (a *app) withConfig(work func(ctx context.Context, cfg *config.Config, args []string) error) runner {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := config.Load(a.configPath)
		if err != nil {
			return err
		}
		return work(cmd.Context(), cfg, args)
	}
}

// withControl opens the cluster for a verb.
func (a *app) withControl(work func(ctx context.Context, c *control.Control, args []string) error) runner {
	return a.withConfig(func(ctx context.Context, cfg *config.Config, args []string) error {
		c, err := cluster.Open(ctx, cfg)
		if err != nil {
			return err
		}
		defer c.Close()
		return work(ctx, control.New(c, control.Options{Log: *a.log(), Observe: a.progress.Groups}), args)
	})
}

// optionalBucket is the bucket of a verb that may be given one, or nil.
func optionalBucket(ctx context.Context, c *control.Control, args []string) (*string, error) {
	if len(args) == 0 {
		return nil, nil
	}
	bucket, err := c.Cluster.Canon(ctx, args[0])
	return &bucket, err
}

// arguments demands exactly these, by name.
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(names[len(args):], " and "))
		case len(args) > len(names):
			return fmt.Errorf("%s does not take the argument %q", cmd.Name(), args[len(names)])
		}
		return nil
	}
}

func (a *app) completeShard(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	cfg, err := config.Load(a.configPath)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return cfg.ShardNames(), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeBucket(cmd *cobra.Command, args []string, typed string) (buckets []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	cmd.SetContext(ctx)
	// A shell has no use for an error: it gets no suggestions.
	_ = a.withControl(func(ctx context.Context, c *control.Control, _ []string) error {
		routes, err := c.Catalog.Routes(ctx, nil)
		for _, r := range routes {
			if len(args) == 0 && strings.HasPrefix(r.Bucket, typed) && refusal.Printable(r.Bucket) == r.Bucket {
				buckets = append(buckets, cobra.CompletionWithDesc(r.Bucket, "on "+r.Shard))
			}
		}
		return err
	})(cmd, args)
	return buckets, cobra.ShellCompDirectiveNoFileComp
}

// bucketCommand is a verb that takes one bucket.
func (a *app) bucketCommand(cmd cobra.Command, work func(ctx context.Context, c *control.Control, bucket string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = arguments("BUCKET"), a.completeBucket
	cmd.RunE = a.withControl(func(ctx context.Context, c *control.Control, args []string) error {
		bucket, err := c.Cluster.Canon(ctx, args[0])
		if err != nil {
			return err
		}
		return work(ctx, c, bucket)
	})
	return &cmd
}
