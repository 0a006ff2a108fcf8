package failover

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// hostTimeout bounds a visit to one host, which may accept a connection and then hang.
const hostTimeout = 4 * time.Second

// host is what one host of a URL says of itself.
type host struct {
	name    string
	silence error // why it has not answered
	primary bool
	flushed pg.LSN // how far a standby has WAL on disk
}

// visit asks all the hosts at once. onStandby, unless it is nil, gets the connection to each that is in recovery.
func visit(ctx context.Context, servers []config.Server, onStandby func(ctx context.Context, name string, conn *pgx.Conn)) []host {
	hosts := make([]host, len(servers))
	var group sync.WaitGroup
	for i, server := range servers {
		group.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, max(hostTimeout, server.Conn.ConnectTimeout))
			defer cancel()
			h := &hosts[i]
			h.name = server.Name
			conn, err := pg.Connect(ctx, server, pg.Use{})
			if err != nil {
				h.silence = err
				return
			}
			defer pg.Close(conn)
			h.silence = conn.QueryRow(ctx, `SELECT NOT pg_is_in_recovery(), greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn(), '0/0')`,
				pgx.QueryExecModeExec).Scan(&h.primary, &h.flushed)
			if h.silence == nil && !h.primary && onStandby != nil {
				onStandby(ctx, h.name, conn)
			}
		})
	}
	group.Wait()
	return hosts
}

// standbysAmong returns the hosts that could be promoted, and records on the shard which one is its primary.
// A primary that has failed, and has not answered since, is left out: it cannot be promoted before it has rejoined.
func standbysAmong(ctx context.Context, shard pg.Querier, hosts []host) ([]host, error) {
	primary, silent := "", []string{}
	for _, h := range hosts {
		if h.silence != nil {
			silent = append(silent, h.name)
		} else if h.primary && primary == "" {
			primary = h.name
		}
	}
	var failed []string
	var err error
	if primary != "" {
		err = shard.QueryRow(ctx, `SELECT bucketshift.note_primary($1, $2)`, pgx.QueryExecModeExec, primary, silent).Scan(&failed)
	}
	return seq.Filter(hosts, func(h host) bool { return !h.primary && !slices.Contains(failed, h.name) }), err
}
