package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/demo"
	"github.com/bucketshift/bucketshift/internal/ui/server"
)

func demoCommand(app *app) *cobra.Command {
	options := demo.Options{Progress: os.Stderr}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch buckets move between throwaway servers under writes",
		Long: `It starts three servers and four writers, moves two of eight buckets, and checks that no write was lost.
With --by hash or range, one bucket grows instead, and serve splits it. No configuration is needed.`,
		Example: "  bucketshift demo\n  bucketshift demo --web\n  bucketshift demo --by hash\n  bucketshift demo --rows 200000 --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("listen") && !options.Web {
				return refusal.New(refusal.Usage, "--listen is the address of the web page").Then("add --web")
			}
			report, err := demo.Run(cmd.Context(), options)
			if err != nil {
				return err
			}
			if err := app.print(report, func() { report.Print(os.Stdout) }); err != nil {
				return err
			}
			return report.Err()
		},
	}
	cmd.Flags().IntVar(&options.Rows, "rows", demo.DefaultRows, "start each bucket with `N` items; with --by, grow to N rows")
	cmd.Flags().Var(&options.By, "by", "the `KIND` of bucket: value, range or hash")
	cmd.Flags().StringArrayVar(&options.Servers, "server", nil, "use the empty database at `URL` instead of a throwaway server; give it three times")
	cmd.Flags().BoolVar(&options.Web, "web", false, "keep running, with the web page, until Ctrl-C")
	cmd.Flags().StringVar(&options.Listen, "listen", server.DefaultAddress, "with --web, the `HOST:PORT` of the page")
	cmd.AddCommand(&cobra.Command{
		Use:    demo.WriterCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.Writer(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	return cmd
}
