//go:build pooler

package client_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/localpg"
	"github.com/bucketshift/bucketshift/internal/pgtest"
)

// startPgBouncer returns the URL of each database through one pooler that supports no prepared statements.
func startPgBouncer(t *testing.T, w *world) map[string]string {
	t.Helper()
	probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	addr := probe.Addr().String()
	_, port, err := net.SplitHostPort(addr)
	must(t, err)
	must(t, probe.Close())

	ini, urls := "[databases]\n", map[string]string{}
	for _, name := range []string{"s0", "s1", "catalog"} {
		ini += fmt.Sprintf("%s = host=127.0.0.1 port=%d dbname=app user=postgres\n", name, w.DB(name).Server.Port)
		urls[name] = fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", addr, name)
	}
	ini += "[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n" +
		"server_reset_query_always = 1\nlisten_port = " + port + "\n" // so any state left in a session is gone at once
	if os.Geteuid() == 0 {
		ini += "user = nobody\n"
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	must(t, os.WriteFile(path, []byte(ini), 0o600))
	pooler := exec.CommandContext(t.Context(), "pgbouncer", path)
	pooler.Stderr, pooler.SysProcAttr = t.Output(), localpg.ChildAttributes()
	must(t, pooler.Start())
	t.Cleanup(func() { _ = pooler.Wait() })
	pgtest.Eventually(t, "pgbouncer to listen", func() bool {
		conn, err := pgx.Connect(t.Context(), urls["s0"])
		return err == nil && conn.Close(t.Context()) == nil
	})
	return urls
}

func TestCutoverBehindPgBouncer(t *testing.T) {
	w := newWorld(t)
	urls := startPgBouncer(t, w)
	c := w.warmClient(func(config *client.Config) {
		config.Shards, config.Catalog = map[string]string{"s0": urls["s0"], "s1": urls["s1"]}, urls["catalog"]
	})
	writeMany := func() {
		var group errgroup.Group
		for range 40 {
			group.Go(func() error {
				if err := c.Write(context.Background(), "42", note); err != nil {
					return err
				}
				return c.Read(context.Background(), "42", nothing)
			})
		}
		must(t, group.Wait())
	}
	writeMany()
	w.passCommitPoint()
	writeMany()
	w.wantNotes("40", "40")
}
