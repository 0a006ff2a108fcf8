package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

const leaseName = "bucketshift lease "

// Lease is the right to drive one group.
type Lease struct {
	session
	group int64
	reads int
}

// The statements of Read are prepared once they have come this often.
const prepareAfter = 10

// Lease takes a group's lease, or returns ErrLeased.
func (c *Catalog) Lease(ctx context.Context, group int64) (*Lease, error) {
	l := &Lease{group: group}
	return l, l.open(ctx, c, fmt.Sprint(leaseName, group), func(batch *pgx.Batch, process string) {
		batch.Queue(`
			UPDATE bucketshift.move_group SET driver = $2, driver_pid = pg_backend_pid(), heartbeat = now(), progress = progress - 'waiting_for', gathers = false,
			       started_at = CASE WHEN generation = 0 THEN now() END
			 WHERE id = $1 AND (SELECT pg_try_advisory_lock($3, ($1::bigint % 2147483647)::int))`, group, process, lockLease).Exec(leasedIfNone)
	})
}

// leasedIfNone is for a statement that has a row only if it has taken a lock.
func leasedIfNone(tag pgconn.CommandTag) error {
	if tag.RowsAffected() == 0 {
		return ErrLeased
	}
	return nil
}

// Read reads the group. It reads the live moves too, unless the group is still at this version.
func (l *Lease) Read(version int64) (g Group, members []Move, err error) {
	err = l.use(func(ctx context.Context) error {
		const ofGroup, ofMembers = selectGroups + "WHERE id = $1", "WHERE m.group_id = $1 AND m.live AND g.version <> $2 ORDER BY m.id"
		// Preparing takes round trips, so it is left to a lease that lasts.
		if l.reads++; l.reads == prepareAfter {
			for _, statement := range []string{ofGroup, selectMoves + ofMembers} {
				if _, err := l.conn.Prepare(ctx, statement, statement); err != nil {
					return err
				}
			}
		}
		var batch pgx.Batch
		batch.Queue(ofGroup, l.group).Query(func(rows pgx.Rows) (err error) {
			if g, err = pgx.CollectOneRow(rows, scanGroup); errors.Is(err, pgx.ErrNoRows) {
				return errNoGroup
			}
			return err
		})
		queueMoves(&batch, &members, ofMembers, l.group, version)
		return l.conn.SendBatch(ctx, &batch).Close()
	})
	return g, members, err
}

func (l *Lease) queueBeat(batch *pgx.Batch, p Progress) {
	batch.Queue(`UPDATE bucketshift.move_group SET progress = $2, heartbeat = now() WHERE id = $1`, l.group, p)
}

// Beat records progress. It waits for no disk and no standby.
func (l *Lease) Beat(p Progress) error {
	return l.send(func(batch *pgx.Batch) {
		batch.Queue(asyncCommit)
		l.queueBeat(batch, p)
	})
}

// NextGeneration returns a number that is higher than above, and than any that a driver of the group has had.
func (l *Lease) NextGeneration(above int64) (generation int64, err error) {
	err = l.use(func(ctx context.Context) error {
		return l.conn.QueryRow(ctx, `UPDATE bucketshift.move_group SET generation = greatest(generation, $2) + 1 WHERE id = $1 RETURNING generation`,
			l.group, above).Scan(&generation)
	})
	return generation, err
}

// Note adds a step to the group's history, unless it repeats the last.
func (l *Lease) Note(text string) error {
	return l.send(func(batch *pgx.Batch) {
		batch.Queue(`
			INSERT INTO bucketshift.event (move_id, text, shared) SELECT $1, $2, true
			 WHERE $2 IS DISTINCT FROM (SELECT text FROM bucketshift.event WHERE move_id = $1 ORDER BY id DESC LIMIT 1)`, l.group, text)
	})
}

func (l *Lease) all(e edit) edit {
	e.of, e.ids, e.whole = ofGroups, []int64{l.group}, true
	return e
}

func each(moves []Move, e edit) edit {
	e.of, e.ids = ofMoves, IDs(moves)
	return e
}

// SetPhase records the phase of the moves that are not cut over. Nothing is lost if a crash undoes it.
func (l *Lease) SetPhase(phase Phase, p Progress) error {
	return l.send(func(batch *pgx.Batch) {
		batch.Queue(asyncCommit)
		l.queuePhase(batch, phase, p)
	})
}

func (l *Lease) queuePhase(batch *pgx.Batch, phase Phase, p Progress) {
	l.queueBeat(batch, p)
	l.all(edit{quiet: true, event: string(phase), set: "phase = $2", where: "phase <> $2 AND cutover_at IS NULL", args: []any{phase}}).queue(batch)
}

// SetRoutes is Catalog.SetRoutes for a driver.
func (l *Lease) SetRoutes(routes []Route) error {
	return l.send(func(batch *pgx.Batch) { queueRoutes(batch, routes) })
}

// Answer records a comparison's report, as the answer to every verify up to the one named. The moves are then ready.
func (l *Lease) Answer(asked int64, report verify.Report, p Progress) error {
	return l.send(func(batch *pgx.Batch) {
		l.queuePhase(batch, Ready, p)
		batch.Queue(`UPDATE bucketshift.move_group SET report = $2 WHERE id = $1`, l.group, report)
		if asked > 0 {
			l.all(edit{set: "verify_answered = $2", where: "verify_answered < $2", args: []any{asked}}).queue(batch)
		}
	})
}

// Failure is a move, with why it does not go on.
type Failure struct {
	Move
	Cause *refusal.Refusal
}

// fail records each move's own failure, with an event that begins with word.
// set and where may refer to f.request, which is the move's request as the driver last read it.
func (l *Lease) fail(failures []Failure, word, set, where string) error {
	if len(failures) == 0 {
		return nil
	}
	ids, requests, causes := make([]int64, len(failures)), make([]int64, len(failures)), make([]*refusal.Refusal, len(failures))
	for i, f := range failures {
		ids[i], requests[i], causes[i] = f.ID, f.Request, f.Cause
	}
	return l.send(func(batch *pgx.Batch) {
		batch.Queue(`UPDATE bucketshift.move_group SET version = version + 1 WHERE id = $1`, l.group)
		batch.Queue(`
			WITH changed AS (
			  UPDATE bucketshift.move m SET failure = f.cause, `+set+` FROM unnest($1::bigint[], $2::bigint[], ARRAY(SELECT jsonb_array_elements($3))) f(id, request, cause)
			   WHERE m.id = f.id AND m.live AND `+where+` RETURNING m.id, f.cause)
			INSERT INTO bucketshift.event (move_id, text) SELECT id, $4 || ': ' || (cause ->> 'problem') FROM changed`, ids, requests, causes, word)
		batch.Queue(`SELECT bucketshift.tally($1)`, l.group)
	})
}

// Refuse answers requests for the cutover, and holds their moves again.
func (l *Lease) Refuse(failures []Failure) error {
	return l.fail(failures, "cutover refused", "goal = 'hold'", "m.request = f.request AND goal = 'cutover'")
}

// Stop records why moves cannot go on.
func (l *Lease) Stop(failures []Failure) error {
	return l.fail(failures, "stopped", "stopped = true", "true")
}

// GiveUp sets the goal of moves to cancel.
func (l *Lease) GiveUp(failures []Failure) error {
	return l.fail(failures, "cancelling", "goal = 'cancel', request = m.request + 1, stopped = false", "goal <> 'cancel'")
}

// Expire cancels the moves back that nobody has asked for in time.
func (l *Lease) Expire() error {
	return l.send(l.all(edit{
		event: "cancelling: keep_source is over", set: "goal = 'cancel', request = request + 1", where: "goal = 'hold' AND expires_at <= now()",
	}).queue)
}

// CutOver records the new owner of a wave. pauseMS is nil if the driver that made the cutover did not live to tell.
func (l *Lease) CutOver(moves []Move, routes []Route, pauseMS *float64, p Progress) error {
	event := "moved"
	if pauseMS != nil {
		event = fmt.Sprintf("moved, with a pause of %.1f ms", *pauseMS)
	}
	return l.send(func(batch *pgx.Batch) {
		l.queueBeat(batch, p)
		queueRoutes(batch, routes)
		each(moves, edit{
			quiet: true, event: event, set: "phase = 'moved', cutover_at = now(), pause_ms = $2, failure = NULL", where: "cutover_at IS NULL", args: []any{pauseMS},
		}).queue(batch)
	})
}

// ownProgress sets the progress that a move keeps when it ends: its group's if it went alone, merged with its bucket's entry in $2.
const ownProgress = `progress = coalesce((SELECT g.progress FROM bucketshift.move_group g WHERE g.id = group_id AND NOT ` + several + `), '{}')
                                || coalesce($2::jsonb -> bucket, '{}'), heartbeat = now()`

// Finish ends moves that were cut over. rows has each bucket's row count.
// For the moves that are reversible, a group of moves back begins in the same transaction.
func (l *Lease) Finish(moves []Move, rows map[string]int64, keepSource time.Duration) error {
	type counts struct {
		Total   int64 `json:"rows_total"`
		Copied  int64 `json:"rows_copied"`
		Covered int64 `json:"rows_covered"`
	}
	own := map[string]counts{}
	for _, m := range moves {
		if !m.Alone() {
			n := rows[m.Bucket]
			own[m.Bucket] = counts{n, n, n}
		}
	}
	return l.use(func(ctx context.Context) error {
		var batch, next pgx.Batch
		var back []Move
		batch.BeginTx(pgx.TxOptions{})
		each(moves, edit{event: "finished; the old copy is kept", set: "live = false, failure = NULL, goal = 'cutover', " + ownProgress, args: []any{own}}).queue(&batch)
		queueLeft(&batch, IDs(moves), false)
		queueGone(&batch, Keys(moves), moves[0].Target, "the bucket has moved back onto the old copy")
		queueMoves(&batch, &back, `WHERE m.id = ANY ($1) AND m.options @> '{"reversible": true}' ORDER BY m.id`, IDs(moves))
		results := l.conn.SendBatch(ctx, &batch)
		tx := results.Tx()
		defer func() { _ = tx.Rollback(ctx) }() // if that fails, pgx closes the connection
		if err := results.Close(); err != nil {
			return err
		}
		if len(back) == 0 {
			return tx.Commit(ctx)
		}
		for i, m := range back {
			m.Options.Reversible, m.Options.Force, m.Options.Deadline = false, false, nil
			back[i] = Move{
				Bucket: m.Bucket, Source: m.Target, Target: m.Source, Rollback: true, Goal: Hold, Options: m.Options, Admitted: true,
				ExpiresAt: new(m.CutoverAt.Add(keepSource)),
			}
		}
		queueInsert(&next, back, l.group, false)
		if err := tx.SendBatch(ctx, &next).Close(); err != nil {
			return err
		}
		return tx.Commit(ctx)
	})
}

// End closes moves that will not be driven again: they are cancelled, unless they were cut over. kept says that rows stay on their target.
func (l *Lease) End(moves []Move, why string, kept bool) error {
	return l.send(func(batch *pgx.Batch) {
		each(moves, edit{
			event: why, set: "live = false, phase = CASE WHEN cutover_at IS NULL THEN 'cancelled' ELSE phase END, " + ownProgress, args: []any{"{}"},
		}).queue(batch)
		queueLeft(batch, IDs(moves), kept)
	})
}
