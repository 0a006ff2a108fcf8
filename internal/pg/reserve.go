package pg

import (
	"fmt"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Connections is a server's limit on connections, and how many are free.
type Connections struct {
	Limit int // max_connections
	Free  int // for a role without special rights
}

// Reserve is how many of the free ones a move leaves to the application.
func (c Connections) Reserve() int { return max(3, c.Limit/20) }

// Spare is how many more a move may open.
func (c Connections) Spare() int { return c.Free - c.Reserve() }

// ConnectionsSQL reads a Connections. Without pg_read_all_stats, the workers of other roles count as clients.
const ConnectionsSQL = `
	SELECT current_setting('max_connections')::int, least(
	         current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
	           - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*),
	         (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
	           - count(*) FILTER (WHERE datname = current_database()))
	  FROM pg_stat_activity WHERE datid IS NOT NULL AND coalesce(backend_type, 'client backend') = 'client backend'`

func scanConnections(row pipeline.Row) Connections {
	return Connections{int(row.Int(0)), int(row.Int(1))}
}

// AskConnections queues the count.
func AskConnections(f *pipeline.Pipeline, c *Connections) {
	f.Add(ConnectionsSQL).Each(func(row pipeline.Row) { *c = scanConnections(row) })
}

// checkReserve refuses a new connection that has cut into the reserve. Each connection checks for itself, so the reserve holds across processes.
func (c Connections) checkReserve() error {
	if c.Spare() >= 0 {
		return nil
	}
	return fmt.Errorf("its last %d connections under max_connections are left to the application", c.Reserve())
}
