package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/demo"
)

func demoCommand(app *app) *cobra.Command {
	options := demo.Options{Progress: os.Stderr}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Move buckets between throwaway servers under live writes",
		Long: `Starts three throwaway servers and three writers, moves two of eight buckets,
and checks every key against what the writers were told. It reads no configuration.
PGBIN picks the directory of initdb and pg_ctl.`,
		Example: "  bucketshift demo\n  bucketshift demo --rows 200000 --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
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
	cmd.Flags().IntVar(&options.Rows, "rows", demo.DefaultRows, "items in each bucket at the start")
	cmd.Flags().StringArrayVar(&options.Servers, "server", nil, "`URL` of an empty database, given three times, in place of throwaway servers")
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
