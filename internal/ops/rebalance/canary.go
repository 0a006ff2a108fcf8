package rebalance

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	// DefaultMaxLatency is the canary's limit on the time of a commit.
	DefaultMaxLatency = 250 * time.Millisecond
	probeTimeout      = 5 * time.Second
	maxSamples        = 200
)

// Limits are what the canary must stay within. They are stored, so their JSON is a format.
type Limits struct {
	MaxPauseMS   float64 `json:"max_pause_ms"`
	MaxLatencyMS float64 `json:"max_latency_ms"`
}

// Canary is a run's first move, which goes alone. Its figures are nil until it has ended.
type Canary struct {
	Limits
	Bucket  *string  `json:"bucket"`
	PauseMS *float64 `json:"pause_ms"` // also nil if its driver died in the cutover
	// LatencyMS is the median time of a tiny commit while it moved, on the slower of its two shards.
	LatencyMS *float64 `json:"latency_ms"`
}

// Milliseconds is the unit of Limits.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// probeCanary takes one sample. It comes before review, so that the quickest canary has one.
func (r *lockedRun) probeCanary(ctx context.Context) error {
	if r.run.Canary.Bucket != nil || r.run.State != Running || len(r.groups) == 0 {
		return nil
	}
	slower := max(r.commitTime(ctx, r.groups[0].Source), r.commitTime(ctx, r.groups[0].Target))
	_, err := r.cluster.Catalog.DB.Exec(ctx, `UPDATE bucketshift.run SET latencies = ($2::float8 || latencies)[:$3] WHERE id = $1`, r.run.ID, Milliseconds(slower), maxSamples)
	return err
}

// commitTime waits for the disk and for any synchronous standby, as a writer does. A failure is stored as probeTimeout.
func (r *lockedRun) commitTime(ctx context.Context, name string) (took time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	shard, err := r.cluster.Shard(ctx, name)
	if err == nil {
		err = shard.DB.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			began := time.Now()
			_, err := conn.Exec(ctx, `SELECT pg_logical_emit_message(true, 'bucketshift.probe', '')`)
			took = time.Since(began)
			return err
		})
	}
	if err != nil {
		return probeTimeout
	}
	return took
}

// checkCanary stops the run before it records the canary, so that a kill in between cannot let it pass.
func (r *lockedRun) checkCanary(ctx context.Context) error {
	c := r.run.Canary
	if c.Bucket != nil {
		return nil
	}
	done, err := readSteps(ctx, r.cluster, r.run.ID, "WHERE state = 'done' AND move_id IS NOT NULL ORDER BY n LIMIT 1")
	if err != nil || len(done) == 0 {
		return err
	}
	step := done[0]
	c.Bucket, c.PauseMS = &step.Bucket, step.PauseMS
	var failed, tried int
	err = r.cluster.Catalog.DB.QueryRow(ctx, `
		SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY ms) FILTER (WHERE ms < $2), count(*) FILTER (WHERE ms >= $2), count(*)
		  FROM bucketshift.run, unnest(latencies) ms WHERE id = $1`, r.run.ID, Milliseconds(probeTimeout)).Scan(&c.LatencyMS, &failed, &tried)
	const moved = "that bucket has moved, and no other has"
	switch {
	case err != nil:
	case c.PauseMS != nil && *c.PauseMS > c.MaxPauseMS:
		err = r.stop(ctx, step.Bucket, refusal.New(refusal.Refused, "its writers paused for %.1f ms, and --canary-pause is %g ms; "+moved, *c.PauseMS, c.MaxPauseMS))
	case failed > 0 && 2*failed >= tried && c.MaxLatencyMS < Milliseconds(probeTimeout):
		err = r.stop(ctx, step.Bucket, refusal.New(refusal.Refused, "%d of %d test commits on %s and %s failed or had no answer in %s; "+moved, failed, tried, step.Source, step.Target, probeTimeout))
	case c.LatencyMS != nil && *c.LatencyMS > c.MaxLatencyMS:
		err = r.stop(ctx, step.Bucket, refusal.New(refusal.Refused, "a commit took %.1f ms, and --canary-latency is %g ms; "+moved, *c.LatencyMS, c.MaxLatencyMS))
	}
	if err != nil {
		return err
	}
	r.run.Canary = c
	_, err = r.cluster.Catalog.DB.Exec(ctx, `UPDATE bucketshift.run SET canary = $2, latencies = '{}' WHERE id = $1`, r.run.ID, c)
	return err
}
