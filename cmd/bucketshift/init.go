package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/prepare/setup"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

func initCommand(app *app) *cobra.Command {
	var options setup.InitOptions
	var buckets int
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Install or upgrade the bucketshift schema, and register buckets",
		Long: `Each bucket is registered on the shard that has its rows. Run it again after you add a shard,
change default_shard, add a serial key, or change the bucket column's length or precision.`,
		Example: "  bucketshift init\n  bucketshift init --copy-schema --interleave-sequences 16\n  bucketshift init --buckets 256",
		Args:    arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if n := options.Interleave; cmd.Flags().Changed("interleave-sequences") && (n < 1 || n > 65536) {
				return refusal.New(refusal.Usage, "--interleave-sequences is %d, which is out of range", n).Then("give the largest number of shards that you will ever have, from 1 to 65536")
			}
			cfg, err := config.Load(app.configPath)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("buckets") {
				if options.Deal, err = rebalance.Deal(cfg, buckets); err != nil {
					return err
				}
			}
			c, err := setup.Init(cmd.Context(), cfg, options)
			if err != nil {
				return err
			}
			defer c.Close()
			if options.Deal != nil {
				if err := rebalance.Register(cmd.Context(), c, options.Deal); err != nil {
					return err
				}
			}
			status, err := c.Status(cmd.Context(), nil)
			if err != nil {
				return err
			}
			return app.print(status, func() {
				fmt.Println(display.Plural(len(status.Routes), "bucket"), "on", display.Plural(len(status.Shards), "shard"))
				display.Routes(os.Stdout, status.Shards, status.Routes)
			})
		},
	}
	cmd.Flags().BoolVar(&options.CopySchema, "copy-schema", false, "copy missing definitions, settings and grants from the first shard with buckets to the others")
	cmd.Flags().BoolVar(&options.AllowPublished, "allow-published", false, "go on even if a publication will include bucketshift's tables; its subscribers then need them too")
	cmd.Flags().IntVar(&options.Interleave, "interleave-sequences", 0, "alter the keys' sequences so that up to `N` shards never issue the same id")
	cmd.Flags().IntVar(&buckets, "buckets", 0, "make `N` range or hash buckets, or register the values 0 to N-1 for a new application")
	return cmd
}
