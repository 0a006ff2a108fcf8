package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/proxy"
)

func proxyCommand(app *app) *cobra.Command {
	var options proxy.Options
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Route an unchanged application to the right shard",
		Long: `It speaks PostgreSQL's protocol, calls the guard for each transaction, and follows moves. Clients log in as
themselves. Beyond loopback it needs TLS. On SIGTERM it lets open transactions finish.`,
		Example: "  bucketshift proxy\n  bucketshift proxy --listen :6433 --tls-cert cert.pem --tls-key key.pem",
		Args:    arguments(),
		RunE: app.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
			options.Log = *app.log()
			p, err := proxy.Listen(ctx, cfg, options)
			if err != nil {
				return err
			}
			// A service goes on without its stdout.
			_ = app.print(struct {
				Address string `json:"address"`
			}{p.Address()}, func() { fmt.Println("listening on", p.Address()) })
			p.Serve(ctx)
			return nil
		}),
	}
	cmd.Flags().StringVar(&options.Address, "listen", "", "the `HOST:PORT` to listen on (default listen under [proxy], else "+config.DefaultProxyAddress+")")
	cmd.Flags().StringVar(&options.CertFile, "tls-cert", "", "offer TLS with the certificate in this PEM `FILE`")
	cmd.Flags().StringVar(&options.KeyFile, "tls-key", "", "the certificate's key, in a PEM `FILE`")
	return cmd
}
