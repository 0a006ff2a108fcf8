package attempt

import (
	"context"
	"fmt"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/failover"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	// ProbeInterval is how often each server is looked at.
	ProbeInterval = 250 * time.Millisecond
	// AskTimeout bounds a small question, so that a server which hangs counts as lost.
	AskTimeout = 5 * time.Second
)

var errRestarted = pg.TransientError("it has restarted")

// probe looks at the server for as long as the attempt lasts. So it notices a restart or a dead link, which a pool would paper over.
func (s *Shard) probe(ctx context.Context) error {
	gate, kind := s.env.Gate, monitor.OnSource
	if s.isTarget {
		kind = monitor.OnTarget
	}
	defer gate.Forget(s.Name)
	strain, since := pace.Probe{Server: s.Name, Gate: gate}, ""
	for {
		seen, err := s.look(ctx)
		if err == nil && since != "" && seen.started != since {
			err = errRestarted
		}
		if err != nil {
			return pg.Unreachable(s.Name, fmt.Errorf("probing %s: %w", s.Name, err))
		}
		since = seen.started
		s.roomy.Store(seen.connections.Roomy())
		spare := seen.connections.Spare()
		if s.Downstream.UsesOrigin() {
			spare = min(spare, seen.origins.Spare())
		}
		// Half, since other moves see the same room.
		gate.Room(s.Name, int(s.Bulk.Stat().TotalConns())+(spare-1)/2)
		s.env.Meter.Wait(kind, seen.blocker, seen.remedy)
		// The first sample comes before the copy, so that later ones have the latency of a server at rest to go by.
		if err := strain.Sample(ctx, s.Light); err != nil {
			return err
		}
		if retry.Sleep(ctx, ProbeInterval) != nil {
			return nil
		}
	}
}

// observation is what one look has shown.
type observation struct {
	started     string
	connections pg.Connections
	origins     pg.Origins
	blocker     string // what has held one of the attempt's own statements up for more than a moment
	remedy      monitor.Remedy
}

func (s *Shard) look(ctx context.Context) (seen observation, err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	var p pipeline.Pipeline
	s.noting.Lock()
	defer s.noting.Unlock()
	if !s.doneNoting {
		failover.AskNoteStandbys(&p, s.env.Claim.Move)
	}
	pg.AskConnections(&p, &seen.connections)
	if s.Downstream.UsesOrigin() {
		pg.AskOrigins(&p, &seen.origins)
	}
	p.Add(`
		SELECT pg_postmaster_start_time(), min(CASE wait_event WHEN 'SyncRep' THEN 'a synchronous standby' ELSE 'a transaction: ' ||
		         (SELECT string_agg(CASE p WHEN 0 THEN 'a prepared one' ELSE 'pid ' || p END, ', ') FROM unnest(pg_blocking_pids(pid)) p) END),
		       bool_or(wait_event = 'SyncRep')
		  FROM pg_stat_activity
		 WHERE application_name = $1 AND (wait_event_type = 'Lock' OR wait_event = 'SyncRep') AND query_start < clock_timestamp() - interval '200 ms'`,
		pipeline.Text(s.env.Claim.Name())).Each(func(row pipeline.Row) {
		seen.started, seen.remedy = string(row[0]), monitor.EndTransaction
		if row[1] != nil {
			seen.blocker = string(row[1]) + " on " + s.Name
		}
		if row.Bool(2) {
			seen.remedy = monitor.BringStandbyBack
		}
	})
	err = p.To(ctx, s.Light)
	return seen, err
}

// Standbys is those that the shard has had since a move began.
func (s *Shard) Standbys(since int64) failover.Standbys {
	return failover.Standbys{Shard: s.Name, DB: s.Bulk, Since: since, Hosts: pg.Hosts(s.Server)}
}

// StopNotingStandbys keeps the probe from recording any more, once the move has no use for that.
func (s *Shard) StopNotingStandbys() {
	s.noting.Lock()
	defer s.noting.Unlock()
	s.doneNoting = true
}
