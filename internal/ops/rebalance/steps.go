package rebalance

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// withSteps gives each step of run $1 the state of the move that bears the run's label. A move that was given up
// counts as moving until review has seen it.
const withSteps = `
	WITH step AS (
	  SELECT n, s.bucket, s.source, s.target, bytes, rows,
	         CASE WHEN s.state <> 'pending' OR m.id IS NULL THEN s.state
	              WHEN m.live OR m.cutover_at IS NULL AND m.failure IS NOT NULL THEN 'moving'
	              WHEN m.cutover_at IS NULL THEN 'skipped' ELSE 'done' END AS state,
	         m.id AS move_id, m.group_id, m.phase, m.pause_ms, (m.live AND m.goal = 'hold' AND NOT m.stopped) IS TRUE AS held,
	         coalesce(s.note, CASE WHEN m.phase = 'cancelled' THEN 'its move was cancelled' END) AS note
	    FROM bucketshift.step s LEFT JOIN LATERAL (
	           SELECT * FROM bucketshift.move WHERE (bucket, target) = (s.bucket, s.target) AND options -> 'run' = to_jsonb(s.run_id)
	            ORDER BY id DESC LIMIT 1) m ON true
	   WHERE s.run_id = $1)`

// sumUp keeps the sums of run $1, so that nobody has to read all its steps to show it.
const sumUp = withSteps + `
	UPDATE bucketshift.run SET seen = NULL,
	  sums = (SELECT jsonb_build_object('moves_total', count(*), 'moves_done', count(*) FILTER (WHERE state = 'done'),
	                   'moves_skipped', count(*) FILTER (WHERE state = 'skipped'), 'bytes_total', coalesce(sum(bytes), 0),
	                   'bytes_done', coalesce(sum(bytes) FILTER (WHERE state = 'done'), 0)) FROM step),
	  under_way = (SELECT coalesce(jsonb_object_agg(group_id, bytes), '{}')
	                 FROM (SELECT group_id, sum(bytes) AS bytes FROM step WHERE state = 'moving' GROUP BY 1) g)
	 WHERE id = $1 RETURNING sums, under_way`

// readSteps is planned anew each time, since a plan from when there were few moves would scan them for each step.
func readSteps(ctx context.Context, c *cluster.Cluster, run int64, rest string, args ...any) ([]Step, error) {
	return pg.Rows[Step](ctx, c.Catalog.DB, withSteps+`
		SELECT n, bucket, source, target, bytes, rows, state, move_id, phase, pause_ms, note, held FROM step `+rest, append([]any{pgx.QueryExecModeExec, run}, args...)...)
}

// review sums the run up, and stops it for a move that has failed or a canary that is over its limits. It returns the live moves.
func (r *lockedRun) review(ctx context.Context) ([]catalog.Move, error) {
	c, run := r.cluster, r.run
	// The groups first: a change that comes after their versions were read makes the next tick review again.
	live, err := c.Catalog.LiveGroups(ctx)
	if err == nil {
		run.underWay = nil
		err = c.Catalog.DB.QueryRow(ctx, sumUp, pgx.QueryExecModeExec, run.ID).Scan(&run.Progress, &run.underWay)
	}
	if err != nil {
		return nil, err
	}
	r.groups = run.GroupsAmong(live)
	steps, err := readSteps(ctx, c, run.ID, "WHERE state = 'moving' ORDER BY n")
	if err != nil {
		return nil, err
	}
	moves, err := c.Catalog.ByID(ctx, seq.Map(steps, func(s Step) int64 { return *s.MoveID }))
	if failed := catalog.Pick(moves, func(m catalog.Move) bool { return m.Failure != nil }); failed != nil {
		// The stop comes first, so that a kill cannot hide the failure. Without its label, a move that was given up leaves its step pending.
		if err = r.stop(ctx, failed[0].Bucket, failed[0].Failure); err == nil {
			_, err = c.Catalog.DB.Exec(ctx, `
				UPDATE bucketshift.move SET options = options - 'run' WHERE id = ANY ($1) AND NOT live AND cutover_at IS NULL`, catalog.IDs(failed))
		}
	}
	if err == nil {
		err = r.checkCanary(ctx)
	}
	return catalog.Pick(moves, func(m catalog.Move) bool { return m.Live }), err
}
