package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Difference is what the shards show, and the catalog may lack.
type Difference struct {
	Routes []Correction
	Moves  []Move // all that the guards know
	// Cut is the moves whose copies a move back has cut into other intervals. Whole is those that a later cut has joined again.
	Cut, Whole []int64
}

// Correction replaces a route that the guards contradict. Seen is nil if there was none.
type Correction struct {
	Seen  *Route
	Stale []Route // of other intervals, which overlap it
	Right Route
}

// Repair applies a difference. It changes only the routes that are still as they were seen, before the guards were read.
func (c *Catalog) Repair(ctx context.Context, d Difference) error {
	slices.SortFunc(d.Routes, func(a, b Correction) int { return strings.Compare(a.Right.Bucket, b.Right.Bucket) })
	var batch pgx.Batch
	for _, fix := range d.Routes {
		r := fix.Right
		for _, stale := range fix.Stale {
			batch.Queue(`DELETE FROM bucketshift.route WHERE bucket = $1 AND epoch = $2`, stale.Bucket, stale.Epoch)
		}
		if fix.Seen == nil {
			batch.Queue(`INSERT INTO bucketshift.route VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`, r.Bucket, r.Shard, r.Epoch, r.State, r.Target)
			continue
		}
		batch.Queue(`
			UPDATE bucketshift.route SET shard = $2, epoch = $3, state = $4, target = $5 WHERE bucket = $1 AND shard = $6 AND epoch = $7 AND state = $8`,
			r.Bucket, r.Shard, r.Epoch, r.State, r.Target, fix.Seen.Shard, fix.Seen.Epoch, fix.Seen.State)
	}
	if len(d.Cut)+len(d.Whole) > 0 {
		batch.Queue(`
			WITH changed AS (
			  UPDATE bucketshift.move SET phase = CASE phase WHEN 'moved' THEN 'done' ELSE phase END, failure = NULL, progress = progress - 'copy_kept' || '{"cut": true}'
			   WHERE id = ANY ($1) AND NOT progress ? 'cut' RETURNING id)
			INSERT INTO bucketshift.event (move_id, text) SELECT id, 'done: a move back has cut its copy into other intervals, which are listed by themselves' FROM changed`, d.Cut)
		batch.Queue(`
			UPDATE bucketshift.move SET phase = CASE phase WHEN 'done' THEN 'moved' ELSE phase END,
			       progress = progress - 'cut' || CASE phase WHEN 'done' THEN '{}'::jsonb ELSE '{"copy_kept": true}' END
			 WHERE id = ANY ($1) AND progress ? 'cut'`, d.Whole)
	}
	if batch.Len() > 0 {
		if err := c.DB.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
	}
	return c.Restore(ctx, d.Moves)
}

// Restore takes moves that the guards know, and records any that the catalog has lost. Guards know a move by its group and its bucket.
func (c *Catalog) Restore(ctx context.Context, moves []Move) error {
	if len(moves) == 0 {
		return nil
	}
	places, err := pg.Column[int](ctx, c.DB, `
		SELECT n - 1 FROM unnest($1::bigint[], $2::text[]) WITH ORDINALITY k(group_id, bucket, n)
		 WHERE NOT EXISTS (SELECT FROM bucketshift.move m WHERE m.bucket = k.bucket AND m.group_id = k.group_id) ORDER BY n`,
		pgx.QueryExecModeExec, groupsOf(moves), Buckets(moves))
	lost := map[int64][]Move{}
	for _, i := range places {
		lost[moves[i].Group] = append(lost[moves[i].Group], moves[i])
	}
	for _, group := range slices.Sorted(maps.Keys(lost)) {
		if err == nil {
			err = pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error { return restore(ctx, tx, lost[group], slices.Max(groupsOf(moves))) })
		}
	}
	return err
}

// restore also ends any older move of the buckets, which the catalog must have missed the end of. New ids lie above the highest.
func restore(ctx context.Context, tx pgx.Tx, moves []Move, highest int64) error {
	first := moves[0]
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, 0)`, lockAdmission); err != nil {
		return err
	}
	var older []int64
	err := tx.QueryRow(ctx, `SELECT ARRAY(SELECT id FROM bucketshift.move WHERE bucket = ANY ($1) AND live AND group_id < $2)`, Buckets(moves), first.Group).Scan(&older)
	if err != nil {
		return err
	}
	live, rows := make([]bool, len(moves)), make([]int64, len(moves))
	for i, m := range moves {
		live[i], rows[i] = m.Live, m.RowsTotal
	}
	var batch pgx.Batch
	edit{of: ofMoves, ids: older, set: "live = false, phase = CASE WHEN cutover_at IS NULL THEN 'cancelled' ELSE 'moved' END"}.queue(&batch)
	batch.Queue(`SELECT setval('bucketshift.move_id_seq', $1) FROM bucketshift.move_id_seq WHERE last_value <= $1`, highest)
	batch.Queue(`
		WITH lost AS (
		  SELECT bucket, bool_or(live) AS live, max(rows) AS rows, row_number() OVER () AS n FROM unnest($2::text[], $3::boolean[], $6::bigint[]) k(bucket, live, rows)
		   WHERE NOT EXISTS (SELECT FROM bucketshift.move m WHERE m.bucket = k.bucket AND (m.group_id = $1 OR m.live AND k.live)) GROUP BY bucket),
		known AS (SELECT coalesce(max(cutover_at), now()) AS cutover_at, coalesce(bool_or(is_rollback), $7) AS is_rollback FROM bucketshift.move WHERE group_id = $1),
		moves AS (
		  INSERT INTO bucketshift.move (id, group_id, bucket, source, target, goal, admitted, phase, live, cutover_at, is_rollback, progress)
		  SELECT CASE WHEN n = 1 AND NOT EXISTS (SELECT FROM bucketshift.move WHERE id = $1) THEN $1 ELSE nextval('bucketshift.move_id_seq') END,
		         $1, bucket, $4, $5, 'hold', true, CASE WHEN live THEN 'queued' ELSE 'moved' END, live, CASE WHEN NOT live THEN cutover_at END,
		         is_rollback, jsonb_build_object('rows_total', rows) FROM lost, known
		  ON CONFLICT DO NOTHING RETURNING id)
		INSERT INTO bucketshift.event (move_id, text) SELECT id, 'restored from the guards' FROM moves`, first.Group, Buckets(moves), live, first.Source, first.Target, rows, first.Rollback)
	batch.Queue(`
		INSERT INTO bucketshift.move_group AS g (id, source, target) SELECT id, $2, $3 FROM bucketshift.move WHERE id = $1
		ON CONFLICT (id) DO UPDATE SET version = g.version + 1, gathers = false`, first.Group, first.Source, first.Target)
	// An ended group keeps its tally, since the pieces of an old copy were never its members.
	batch.Queue(`SELECT bucketshift.tally(id) FROM bucketshift.move_group WHERE id = $1 AND (live OR $2)`, first.Group, slices.Contains(live, true))
	return tx.SendBatch(ctx, &batch).Close()
}

// MovedBuckets lists every name that a move has had.
func (c *Catalog) MovedBuckets(ctx context.Context) ([]string, error) {
	return pg.Column[string](ctx, c.DB, `SELECT DISTINCT bucket FROM bucketshift.move`)
}

// Leftover is the copy that a move has left on a shard.
type Leftover struct {
	Move, Group   int64
	Bucket, Shard string
	Cut           bool // into other intervals, which have moves of their own
}

// Leftovers lists the copies that wait for cleanup, or have been cut.
func (c *Catalog) Leftovers(ctx context.Context) ([]Leftover, error) {
	return pg.Rows[Leftover](ctx, c.DB, `
		SELECT id, group_id, bucket, CASE WHEN cutover_at IS NULL THEN target ELSE source END, progress ? 'cut' FROM bucketshift.move
		 WHERE NOT live AND (phase = 'moved' OR progress ?| '{copy_kept,cut}')`)
}

// Beyond finds moves, by group and bucket, that the catalog takes to be further than a shard shows: those
// of busy that are cut over or have ended, and those of keeping that have ended and left no copy.
func (c *Catalog) Beyond(ctx context.Context, busy, keeping []Move) ([]Move, error) {
	if len(busy)+len(keeping) == 0 {
		return nil, nil
	}
	return c.moves(ctx, `
		WHERE (m.group_id, m.bucket) IN (SELECT * FROM unnest($1::bigint[], $2::text[])) AND (NOT m.live OR m.cutover_at IS NOT NULL)
		   OR (m.group_id, m.bucket) IN (SELECT * FROM unnest($3::bigint[], $4::text[])) AND NOT m.live AND m.phase <> 'moved' AND NOT m.progress ? 'copy_kept'
		ORDER BY m.id`, groupsOf(busy), Buckets(busy), groupsOf(keeping), Buckets(keeping))
}

// Arrivals lists the moves to some shards that are cut over, or may be. Each has only its group, bucket and target.
func (c *Catalog) Arrivals(ctx context.Context, shards []string) ([]Move, error) {
	rows, _ := c.DB.Query(ctx, `SELECT group_id, bucket, target FROM bucketshift.move WHERE target = ANY ($1) AND phase NOT IN ('queued', 'cancelled')`, shards)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m Move, err error) {
		err = row.Scan(&m.Group, &m.Bucket, &m.Target)
		return m, err
	})
}

// Revive takes a move back to before its cutover and its end. It does nothing if the move has changed, or its bucket has another live one.
// hooked says that there is an after_cutover, which must learn that a cutover is undone.
func (c *Catalog) Revive(ctx context.Context, m Move, goal Goal, hooked bool, why string) (done bool, err error) {
	var batch pgx.Batch
	batch.Queue(`UPDATE bucketshift.move_group SET version = version + 1, gathers = false WHERE id = $1`, m.Group)
	batch.Queue(`
		WITH changed AS (
		  UPDATE bucketshift.move m SET live = true, phase = 'copying', cutover_at = NULL, pause_ms = NULL, goal = $5,
		         request = request + 1, failure = NULL, stopped = false, admitted = true, driver_pid = NULL,
		         after_due = after_due OR $7 AND cutover_at IS NOT NULL
		   WHERE id = $1 AND (live, phase, request) = ($2, $3, $4)
		     AND NOT EXISTS (SELECT FROM bucketshift.move other WHERE other.bucket = m.bucket AND other.live AND other.id <> m.id) RETURNING id),
		noted AS (INSERT INTO bucketshift.event (move_id, text) SELECT id, 'recovered: ' || $6 FROM changed)
		SELECT count(*) > 0 FROM changed`, m.ID, m.Live, m.Phase, m.Request, goal, why, hooked).QueryRow(func(row pgx.Row) error { return row.Scan(&done) })
	batch.Queue(`SELECT bucketshift.tally($1)`, m.Group)
	err = c.DB.SendBatch(ctx, &batch).Close()
	return done && err == nil, err
}

// Unclean records that a move's old copy is there again.
func (c *Catalog) Unclean(ctx context.Context, m Move, why string) (bool, error) {
	tag, err := c.DB.Exec(ctx, `
		WITH changed AS (UPDATE bucketshift.move SET phase = 'moved' WHERE id = $1 AND phase = 'done' RETURNING id)
		INSERT INTO bucketshift.event (move_id, text) SELECT id, 'recovered: ' || $2 FROM changed`, m.ID, why)
	return tag.RowsAffected() > 0, err
}

// NewID returns an id that is higher than above, and that no move has or will get.
func (c *Catalog) NewID(ctx context.Context, above int64) (id int64, err error) {
	err = c.DB.QueryRow(ctx, `SELECT CASE WHEN n > $1 THEN n ELSE setval('bucketshift.move_id_seq', $1 + 1) END FROM nextval('bucketshift.move_id_seq') n`, above).Scan(&id)
	return id, err
}
