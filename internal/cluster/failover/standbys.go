package failover

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Standbys are a shard's standbys: those that stream now, those that have streamed since a move began, and those that only an idle
// physical slot or a host of the shard's URL shows. Their positions are valid only within one server's history, so give one
// connection, or check a claim afterwards.
type Standbys struct {
	Shard string
	DB    pg.Querier
	Since int64 // the move
	// Hosts are those of the shard's URL. Each look connects to them all, if there are several.
	Hosts []config.Server
	// Past says that what they must have was committed by moves that may have ended. If those saw
	// every standby have it, then one that has gone since holds nothing back.
	Past bool
}

// Lagging names the standbys that something waits for, and why. It is empty if there is none.
type Lagging string

// Position is a WAL position past every durable commit so far.
func (s Standbys) Position(ctx context.Context) (at pg.LSN, err error) {
	err = s.DB.QueryRow(ctx, `SELECT pg_current_wal_flush_lsn()`, pgx.QueryExecModeExec).Scan(&at)
	return at, err
}

// Await waits until they have all that is durable now, or until the timeout.
func (s Standbys) Await(ctx context.Context, timeout time.Duration) (Lagging, error) {
	at, err := s.Position(ctx)
	if err != nil {
		return "", err
	}
	return s.Reach(ctx, at, timeout)
}

// AwaitShard waits, outside any move, until a shard's standbys have all that is durable now.
func AwaitShard(ctx context.Context, name string, server config.Server, db pg.Querier) (Lagging, error) {
	const timeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, 3*timeout)
	defer cancel()
	// Waivers are recorded under the shard's latest move.
	s := Standbys{Shard: name, DB: db, Hosts: pg.Hosts(server)}
	if err := db.QueryRow(ctx, `SELECT coalesce(max(move_id), 0) FROM bucketshift.claim`).Scan(&s.Since); err != nil {
		return "", pg.Unreachable(name, err)
	}
	lagging, err := s.Await(ctx, timeout)
	return lagging, pg.Unreachable(name, err)
}

// Reach is Await for an earlier position.
func (s Standbys) Reach(ctx context.Context, at pg.LSN, timeout time.Duration) (Lagging, error) {
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, maxPollPause) {
		lagging, connected, err := s.behind(ctx, at)
		if err != nil || lagging == "" || time.Now().After(deadline) {
			return lagging, err
		}
		if connected {
			pause = maxPollPause
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return lagging, err
		}
	}
}

const maxPollPause = 100 * time.Millisecond

// laggingStandby is a standby that is not known to have a position, or has been waived.
type laggingStandby struct {
	Name   string
	Why    string
	Copies int // how many that have streamed under this application_name are not known to have it
	Waived bool
}

// behind names the standbys that lack a position. It also reports whether it has had to connect to the hosts.
func (s Standbys) behind(ctx context.Context, at pg.LSN) (_ Lagging, connected bool, err error) {
	withAbsent := !s.Past
	if s.Past {
		err = s.DB.QueryRow(ctx, `SELECT EXISTS (SELECT FROM bucketshift.standby_seen WHERE move_id >= $1 AND name = '')`, pgx.QueryExecModeExec, s.Since).Scan(&withAbsent)
		if err != nil {
			return "", false, err
		}
	}
	known, err := s.knownToPrimary(ctx, at, withAbsent)
	// A standby that the primary knows by name is most likely one of the hosts, and is not to be listed twice.
	named := slices.ContainsFunc(known, func(one laggingStandby) bool { return one.Copies > 0 && !one.Waived })
	if err != nil || named || !withAbsent || len(s.Hosts) < 2 {
		return s.describe(known), false, err
	}
	hosts, err := standbysAmong(ctx, s.DB, visit(ctx, s.Hosts, nil))
	return s.describe(append(known, unexplained(hosts, at, known)...)), true, err
}

// knownToPrimary finds the lagging standbys that stream, have streamed, or have a slot.
func (s Standbys) knownToPrimary(ctx context.Context, at pg.LSN, withSlots bool) ([]laggingStandby, error) {
	return pg.Rows[laggingStandby](ctx, s.DB, `
		WITH noted AS (SELECT * FROM bucketshift.standby_seen WHERE move_id >= $1 AND timeline = bucketshift.timeline()),
		     seen AS (SELECT name, coalesce(max(copies) FILTER (WHERE NOT waived), max(copies)) AS copies, bool_and(waived) AS waived FROM noted GROUP BY name),
		     here AS (SELECT name COLLATE "C", count(*) AS copies, count(*) FILTER (WHERE flushed IS NULL) AS hidden,
		                     count(*) FILTER (WHERE flushed < $2::text::pg_lsn) AS behind
		                FROM bucketshift.streaming_standbys() GROUP BY 1)
		SELECT name, CASE WHEN gone > 0 THEN 'has gone' WHEN hidden > 0 THEN 'this role cannot see without pg_read_all_stats' ELSE 'lags' END,
		       gone + coalesce(hidden + behind, 0), waived IS TRUE
		  FROM seen FULL JOIN here USING (name), greatest(seen.copies - coalesce(here.copies, 0), 0) gone
		 WHERE waived OR gone > 0 OR hidden + behind > 0
		UNION ALL
		SELECT name, 'has a physical slot of that name and does not stream from it', 0, waived FROM bucketshift.idle_slots()
		 WHERE $3 AND (flushed IS NULL OR flushed < $2::text::pg_lsn) AND name NOT IN (SELECT unnest(slots) FROM noted)
		ORDER BY 1`, pgx.QueryExecModeExec, s.Since, at.String(), withSlots)
}

// unexplained finds the hosts that are not known to have a position. A host does not say by which name its primary
// knows it, so if no more hosts are short than standbys were waived by name, they are taken to be the same.
func unexplained(hosts []host, at pg.LSN, known []laggingStandby) (short []laggingStandby) {
	for _, h := range hosts {
		waived := slices.ContainsFunc(known, func(k laggingStandby) bool { return k.Waived && k.Name == h.name })
		one := laggingStandby{Name: h.name, Why: "lags", Waived: waived}
		if h.silence != nil {
			one.Why = "is in its URL and does not answer"
		}
		if h.silence != nil || h.flushed < at {
			short = append(short, one)
		}
	}
	explained := 0
	for _, k := range known {
		explained += k.Copies
	}
	if len(short) <= explained {
		return nil
	}
	return short
}

func (s Standbys) describe(standbys []laggingStandby) Lagging {
	var each []string
	for _, one := range standbys {
		if !one.Waived {
			each = append(each, fmt.Sprintf("standby %s of %s, which %s (to stop waiting for it: bucketshift waive %[2]s %[1]s)", refusal.Arg(one.Name), s.Shard, one.Why))
		}
	}
	return Lagging(strings.Join(each, "; "))
}

// AskNoteStandbys records the standbys that stream now, so that the move goes on waiting for them if they disconnect.
// A row without a name stands for those that are down, until Forget.
func AskNoteStandbys(f *pipeline.Pipeline, move int64) {
	f.Add(`SELECT bucketshift.note_standbys($1)`, pipeline.Int(move))
	f.Add(`
		INSERT INTO bucketshift.standby_seen (move_id, timeline, name, copies) VALUES ($1, bucketshift.timeline(), '', 0)
		ON CONFLICT DO NOTHING`, pipeline.Int(move))
}

// Forget deletes that record once the move no longer depends on the standbys. A waiver stays, for the move's cleanup.
func (s Standbys) Forget(ctx context.Context) error {
	_, err := s.DB.Exec(ctx, `DELETE FROM bucketshift.standby_seen WHERE move_id = $1 AND NOT waived`, pgx.QueryExecModeExec, s.Since)
	return err
}
