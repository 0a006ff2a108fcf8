package estimate

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	// The quickest of so many tries counts, since anything else that runs can only slow one down.
	tries = 5
	// timeLimit bounds each measurement.
	timeLimit = time.Minute
)

// probeSQL is a few milliseconds of work that reads nothing. The server times it, in seconds.
const probeSQL = `
	SELECT extract(epoch FROM clock_timestamp() - statement_timestamp())::float8
	  FROM generate_series(1, 20000) n HAVING sum(hashtextextended(n::text, 0)) IS NOT NULL`

const settingsSQL = `
	SELECT current_setting('full_page_writes')::boolean, current_setting('wal_compression') <> 'off',
	       current_setting('wal_log_hints')::boolean OR current_setting('data_checksums') <> 'off',
	       pg_size_bytes(current_setting('max_wal_size'))::float8, extract(epoch FROM current_setting('checkpoint_timeout')::interval)::float8`

// MeasureServers times and asks some shards, all at once.
func MeasureServers(ctx context.Context, c *cluster.Cluster, names []string) (map[string]Server, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	names = seq.Distinct(names)
	measured := make([]Server, len(names))
	var group errgroup.Group
	for i, name := range names {
		group.Go(func() error {
			shard, err := c.Shard(ctx, name)
			if err == nil {
				err = shard.DB.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return measured[i].measure(ctx, conn) })
			}
			return pg.Unreachable(name, err)
		})
	}
	err := group.Wait()
	servers := map[string]Server{}
	for i, name := range names {
		servers[name] = measured[i]
	}
	return servers, err
}

func (s *Server) measure(ctx context.Context, conn *pgxpool.Conn) error {
	var trips, probes [tries]time.Duration
	for i := range tries {
		var seconds float64
		began := time.Now()
		if err := conn.Ping(ctx); err != nil {
			return err
		}
		trips[i] = time.Since(began)
		if err := conn.QueryRow(ctx, probeSQL).Scan(&seconds); err != nil {
			return err
		}
		probes[i] = time.Duration(seconds * float64(time.Second))
	}
	s.RoundTrip, s.Probe = slices.Min(trips[:]), slices.Min(probes[:])
	return conn.QueryRow(ctx, settingsSQL).Scan(&s.FullPageWrites, &s.CompressesWAL, &s.LogsHints, &s.MaxWALBytes, &s.CheckpointSeconds)
}
