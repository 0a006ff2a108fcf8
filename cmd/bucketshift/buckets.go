package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/buckets"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const bucketsFrom = "buckets-from"

// bucketsCommand is a verb that takes one bucket or more, as arguments or from a file. If it has the flag --all and that is set, it gets none.
func (a *app) bucketsCommand(cmd cobra.Command, work func(ctx context.Context, c *control.Control, buckets []string) error) *cobra.Command {
	file := cmd.Flags().String(bucketsFrom, "", "read the buckets from `FILE`, one per line; - is stdin")
	cmd.ValidArgsFunction = func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return a.completeBucket(cmd, nil, typed)
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		all, _ := cmd.Flags().GetBool("all") // false where there is no such flag
		switch named := len(args) > 0 || cmd.Flags().Changed(bucketsFrom); {
		case all && named:
			return errors.New("--all takes no buckets")
		case !all && !named:
			return fmt.Errorf("%s needs BUCKET", cmd.Name())
		}
		a.several = len(args) != 1 || cmd.Flags().Changed(bucketsFrom)
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var list []buckets.Listed
		if cmd.Flags().Changed(bucketsFrom) {
			var err error
			if list, err = readList(*file); err != nil {
				return err
			}
		}
		for _, arg := range args {
			list = append(list, buckets.Listed{Text: arg})
		}
		return a.withControl(func(ctx context.Context, c *control.Control, _ []string) (err error) {
			var buckets []string
			if list != nil {
				if buckets, err = c.Buckets.Resolve(ctx, list); err != nil {
					return err
				}
			}
			return work(ctx, c, buckets)
		})(cmd, args)
	}
	return &cmd
}

func readList(path string) ([]buckets.Listed, error) {
	var text []byte
	var err error
	if path == "-" {
		path = "stdin"
		text, err = config.DecodeText(os.Stdin, path, buckets.MaxListBytes)
	} else {
		text, err = config.ReadText(path, buckets.MaxListBytes)
	}
	if err != nil {
		return nil, refusal.New(refusal.Usage, "cannot read the buckets: %v", err).Then("name a file of up to %s with one bucket on each line", config.Bytes(buckets.MaxListBytes))
	}
	return buckets.ParseList(path, text)
}
