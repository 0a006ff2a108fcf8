package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Recorded is what the catalog had at one time, before the guards were read.
type Recorded struct {
	Routes []Route
	Copies []Listed
	At     time.Time
}

// Listed is where the catalog has a copy.
type Listed struct {
	Key
	Shard string
}

// Recorded reads one bucket, or with nil all, in one round trip.
func (c *Catalog) Recorded(ctx context.Context, bucket *string) (r Recorded, err error) {
	var batch pgx.Batch
	batch.Queue(`SELECT now()`).QueryRow(func(row pgx.Row) error { return row.Scan(&r.At) })
	queueRows(&batch, &r.Routes, c.selectRoutes(), bucket)
	queueRows(&batch, &r.Copies, `SELECT group_id, bucket, shard FROM bucketshift.copy WHERE $1::text IS NULL OR bucket = $1`, bucket)
	err = c.DB.SendBatch(ctx, &batch).Close()
	return r, err
}

// Difference is what the shards show, and the catalog lacked at some time.
type Difference struct {
	At     time.Time
	Routes []Correction
	Moves  []Move           // all that the guards know, whether the catalog has them or not
	Found  []Copy           // that were not listed
	Cut    map[string][]Key // by shard, the listed copies of intervals that have since been cut into others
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
	for shard, keys := range d.Cut {
		queueGone(&batch, keys, shard, "its copy has been cut into other intervals, which cleanup takes by their own names")
	}
	// The moves come first, so that their copies find them.
	if err := c.Restore(ctx, d.Moves); err != nil {
		return err
	}
	if len(d.Found) > 0 {
		queueFound(&batch, d.Found, d.At)
	}
	if batch.Len() == 0 {
		return nil
	}
	return c.DB.SendBatch(ctx, &batch).Close()
}

// raiseIDs makes new ids lie above $1, which a shard has seen.
const raiseIDs = `SELECT setval('bucketshift.move_id_seq', $1) FROM bucketshift.move_id_seq WHERE last_value <= $1`

// queueFound lists copies. It leaves out those of moves that had not ended at the time given: their drivers list what they leave.
// The pieces of a cut interval keep the time of their group's cutover. A copy on a move's source shows a cutover, which a restored catalog may have missed.
func queueFound(batch *pgx.Batch, found []Copy, at time.Time) {
	groups, buckets := columns(Keys(found))
	batch.Queue(raiseIDs, slices.Max(groups))
	batch.Queue(`
		WITH c AS (
		  INSERT INTO bucketshift.copy (group_id, bucket, shard, peer, rows, cutover_at)
		  SELECT c.group_id, c.bucket, shard, peer, coalesce((m.progress ->> 'rows_total')::bigint, rows),
		         CASE WHEN m.id IS NOT NULL AND shard = `+leftOn+` THEN m.cutover_at
		              ELSE coalesce((SELECT max(cutover_at) FROM bucketshift.move WHERE group_id = c.group_id), now()) END
		    FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::bigint[]) c(group_id, bucket, shard, peer, rows)
		    LEFT JOIN bucketshift.move m ON `+sameKey+`
		   WHERE m.id IS NULL OR NOT m.live AND (m.heartbeat >= $6) IS NOT TRUE AND shard IN (m.source, `+leftOn+`)
		   ORDER BY c.bucket COLLATE "C", c.group_id ON CONFLICT DO NOTHING RETURNING group_id, bucket, shard, cutover_at),
		back AS (UPDATE bucketshift.move m SET phase = CASE shard WHEN source THEN 'moved' ELSE phase END, cutover_at = c.cutover_at
		           FROM c WHERE `+sameKey+` RETURNING id, shard)
		INSERT INTO bucketshift.event (move_id, text) SELECT id, 'recovered: ' || shard || ' has its copy, which waits for cleanup' FROM back`,
		groups, buckets, seq.Map(found, func(c Copy) string { return c.Shard }), seq.Map(found, func(c Copy) string { return c.Peer }),
		seq.Map(found, func(c Copy) int64 { return c.Rows }), at)
	batch.Queue(`SELECT bucketshift.tally(group_id) FROM bucketshift.move WHERE group_id = ANY ($1) AND cutover_at = now() GROUP BY group_id`, groups)
}

// Restore takes moves that the guards know, and records any that the catalog has lost. Guards know a move by its key.
// An interval that an ended group lacks is a piece of one that it has moved, and no move.
func (c *Catalog) Restore(ctx context.Context, moves []Move) error {
	if len(moves) == 0 {
		return nil
	}
	// The ended groups are listed once. A NOT EXISTS would read a group for each of its buckets, in a catalog that has yet to be analyzed.
	places, err := pg.Column[int](ctx, c.DB, `
		SELECT n - 1 FROM unnest($1::bigint[], $2::text[], $3::boolean[]) WITH ORDINALITY k(group_id, bucket, may_be_piece, n)
		 WHERE NOT EXISTS (SELECT FROM bucketshift.move m WHERE m.bucket = k.bucket AND m.group_id = k.group_id)
		   AND NOT (may_be_piece AND k.group_id IN (SELECT DISTINCT group_id FROM bucketshift.move WHERE NOT live)) ORDER BY n`,
		pgx.QueryExecModeExec, groupsOf(moves), Buckets(moves), seq.Map(moves, func(m Move) bool { return c.Space.Intervals() && !m.Live }))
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
	queueLeft(&batch, older, false)
	batch.Queue(raiseIDs, highest)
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
	batch.Queue(`SELECT bucketshift.tally($1)`, first.Group)
	return tx.SendBatch(ctx, &batch).Close()
}

// MovedBuckets lists every name that a move has had.
func (c *Catalog) MovedBuckets(ctx context.Context) ([]string, error) {
	return pg.Column[string](ctx, c.DB, `SELECT DISTINCT bucket FROM bucketshift.move`)
}

// Beyond finds those of the moves that the catalog takes to be cut over, or to have ended.
func (c *Catalog) Beyond(ctx context.Context, keys []Key) ([]Move, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	groups, buckets := columns(keys)
	return c.moves(ctx, `
		WHERE (m.group_id, m.bucket) IN (SELECT * FROM unnest($1::bigint[], $2::text[])) AND (NOT m.live OR m.cutover_at IS NOT NULL) ORDER BY m.id`, groups, buckets)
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
		         request = request + 1, failure = NULL, stopped = false, admitted = true,
		         after_due = after_due OR $7 AND cutover_at IS NOT NULL
		   WHERE id = $1 AND (live, phase, request) = ($2, $3, $4)
		     AND NOT EXISTS (SELECT FROM bucketshift.move other WHERE other.bucket = m.bucket AND other.live AND other.id <> m.id) RETURNING id, group_id, bucket),
		unlisted AS (DELETE FROM bucketshift.copy c USING changed m WHERE `+sameKey+`),
		noted AS (INSERT INTO bucketshift.event (move_id, text) SELECT id, 'recovered: ' || $6 FROM changed)
		SELECT count(*) > 0 FROM changed`, m.ID, m.Live, m.Phase, m.Request, goal, why, hooked).QueryRow(func(row pgx.Row) error { return row.Scan(&done) })
	batch.Queue(`SELECT bucketshift.tally($1)`, m.Group)
	err = c.DB.SendBatch(ctx, &batch).Close()
	return done && err == nil, err
}

// NewID returns an id that is higher than above, and that no move has or will get.
func (c *Catalog) NewID(ctx context.Context, above int64) (id int64, err error) {
	err = c.DB.QueryRow(ctx, `SELECT CASE WHEN n > $1 THEN n ELSE setval('bucketshift.move_id_seq', $1 + 1) END FROM nextval('bucketshift.move_id_seq') n`, above).Scan(&id)
	return id, err
}
