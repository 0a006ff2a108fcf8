package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/serve"
	"github.com/bucketshift/bucketshift/internal/ui/server"
)

func serveCommand(app *app) *cobra.Command {
	var options server.Options
	var tokenFile string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run queued moves, with a web page, an API and metrics",
		Long: `It also takes over interrupted moves, deletes old copies after keep_source, and drops orphaned slots.
Several processes may share a catalog. Changes need the token, and so does every request beyond loopback.`,
		Example: "  bucketshift serve\n  bucketshift serve --listen :8432 --token-file token --tls-cert cert.pem --tls-key key.pem",
		Args:    arguments(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Token, err = server.ReadToken(tokenFile); err != nil {
				return err
			}
			listener, err := server.Listen(cmd.Context(), options)
			if err != nil {
				return err
			}
			defer listener.Close()
			supervisor, err := serve.Supervise(cmd.Context(), app.configPath, control.Options{Log: *app.log(), Observe: app.progress.Groups})
			if err != nil {
				return err
			}
			defer supervisor.Close()
			return listener.Serve(cmd.Context(), supervisor, *app.log(), func() {
				// A service goes on without its stdout.
				_ = app.print(struct {
					URL string `json:"url"`
				}{listener.URL()}, func() { fmt.Println("serving on", listener.URL()) })
			})
		},
	}
	cmd.Flags().StringVar(&options.Address, "listen", server.DefaultAddress, "the `HOST:PORT` to listen on")
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "read the bearer token from `FILE` (default $"+server.TokenVariable+")")
	cmd.Flags().StringArrayVar(&options.Hosts, "host", nil, "also answer to this `NAME` in the Host header; may be repeated")
	cmd.Flags().StringVar(&options.CertFile, "tls-cert", "", "serve HTTPS with the certificate in this PEM `FILE`")
	cmd.Flags().StringVar(&options.KeyFile, "tls-key", "", "the certificate's key, in a PEM `FILE`")
	return cmd
}
