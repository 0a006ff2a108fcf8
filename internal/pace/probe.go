package pace

import (
	"context"
	"fmt"
	"time"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
)

const (
	maxStandbyBytes = 32 << 20
	maxStandbyDelay = 5 * time.Second
	// A server is slow when the probe's smoothed latency is this far above the best that it has shown.
	maxExtraLatency = 50 * time.Millisecond
	probeTimeout    = 5 * time.Second
)

// Probe watches one server for strain.
type Probe struct {
	Server         string
	Gate           *Gate
	best, smoothed time.Duration
}

// Sample asks the server once, and tells the gate. An error means that the connection is lost or hangs.
func (p *Probe) Sample(ctx context.Context, q pg.Querier) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var behind int64
	var delay time.Duration
	began := time.Now()
	// Without pg_read_all_stats these columns are NULL, and only the latency counts.
	err := q.QueryRow(ctx, `
		SELECT coalesce(max(pg_current_wal_lsn() - replay_lsn), 0)::bigint,
		       coalesce(max(replay_lag) FILTER (WHERE replay_lsn < pg_current_wal_lsn()), '0')
		  FROM pg_stat_replication r
		 WHERE NOT EXISTS (SELECT FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical')`).Scan(&behind, &delay)
	if err != nil {
		return fmt.Errorf("probing %s: %w", p.Server, err)
	}
	latency := time.Since(began)
	if p.best == 0 || latency < p.best {
		p.best = latency
	}
	// One stall counts for little: it may have been this process that stood still.
	p.smoothed += (min(latency, p.best+3*maxExtraLatency) - p.smoothed) / 4
	reason := ""
	switch {
	case behind > maxStandbyBytes || delay > maxStandbyDelay:
		reason = fmt.Sprintf("a standby of %s lags by %s", p.Server, config.Bytes(behind))
	case p.smoothed > p.best+maxExtraLatency:
		reason = fmt.Sprintf("the latency of %s has risen from %s to %s", p.Server, p.best.Round(100*time.Microsecond), latency.Round(time.Millisecond))
	}
	p.Gate.Strain(p.Server, reason)
	return nil
}
