package pgtest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/localpg"
)

// PgBouncer starts a pooler in transaction mode, and returns each database's URL through it for a role.
func (c *Cluster) PgBouncer(role string, poolSize int, names ...string) map[string]string {
	t := c.t
	t.Helper()
	probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	addr := probe.Addr().String()
	_, port, err := net.SplitHostPort(addr)
	must(t, err)
	must(t, probe.Close())

	ini, urls := "[databases]\n", map[string]string{}
	for _, name := range names {
		ini += fmt.Sprintf("%s = host=127.0.0.1 port=%d dbname=app user=%s\n", name, c.DB(name).Server.Port, role)
		urls[name] = fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", role, addr, name)
	}
	// The reset after every transaction shows that nothing relies on a session.
	ini += "[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n" +
		fmt.Sprintf("log_connections = 0\nlog_disconnections = 0\nlisten_port = %s\ndefault_pool_size = %d\n", port, poolSize)
	if os.Geteuid() == 0 {
		ini += "user = nobody\n"
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	must(t, os.WriteFile(path, []byte(ini), 0o600))
	pooler := exec.CommandContext(t.Context(), "pgbouncer", path)
	pooler.Stderr, pooler.SysProcAttr = t.Output(), localpg.ChildAttributes()
	must(t, pooler.Start())
	t.Cleanup(func() { _ = pooler.Wait() }) // the end of the test's context kills it
	Eventually(t, "pgbouncer to listen", func() bool {
		conn, err := pgx.Connect(t.Context(), urls[names[0]])
		return err == nil && conn.Close(t.Context()) == nil
	})
	return urls
}
