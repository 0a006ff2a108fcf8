package catalog

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/verify"
)

// Catalog is the database that holds routes and moves.
type Catalog struct {
	Server config.Server
	DB     *pgxpool.Pool
	Space  keyspace.Space

	tx pgx.Tx // in which goals are set, under WithGroup
}

// QueryTimeout bounds a small query, such as those that a loop repeats.
const QueryTimeout = 5 * time.Second

// ErrNoSuchMove means that no move has the id.
var ErrNoSuchMove = errors.New("there is no such move")

// Explain adds the catalog's name to a failure to connect.
func (c *Catalog) Explain(err error) error { return pg.Unreachable(c.Server.Name, err) }

// Ping asks the catalog for a sign of life.
func (c *Catalog) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return c.Explain(c.DB.Ping(ctx))
}

// A driver counts only while the backend that holds its lease lives. Listing the backends takes a millisecond for each
// thousand, and a driver reads its own group ten times a second, so that is tested first.
const (
	withHolders = `WITH holder AS (SELECT pid, application_name FROM pg_stat_get_activity(NULL) WHERE application_name LIKE 'bucketshift %')`
	groupHolder = `(g.driver_pid, '` + leaseName + `' || g.id)`
	groupDriver = `CASE WHEN ` + groupHolder + ` = (pg_backend_pid(), current_setting('application_name')) OR ` + groupHolder + ` IN (TABLE holder)
		THEN json_build_object('process', g.driver, 'heartbeat', g.heartbeat) END`
	cleaner = `CASE WHEN (c.driver_pid, '` + cleaningName + `') IN (TABLE holder) THEN json_build_object('process', c.driver, 'heartbeat', c.heartbeat) END`
	several = `(g.tally -> 'buckets' <> '1')`
)

// A move that has ended shows the state of the copy that it has left.
const keptByCancel = `(m.phase = 'cancelled' AND c.bucket IS NOT NULL)`

const selectMoves = withHolders + `
	SELECT m.id, m.group_id, coalesce((g.tally ->> 'buckets')::int, 1), m.bucket, m.source, m.target, m.phase, m.goal, m.live, m.paused, m.is_rollback, m.pause_ms,
	       CASE WHEN m.live THEN g.progress ELSE m.progress || jsonb_build_object('waiting_for', c.waiting_for, 'copy_kept', ` + keptByCancel + `) END,
	       CASE WHEN m.live THEN ` + groupDriver + ` ELSE ` + cleaner + ` END,
	       m.created_at, m.cutover_at, m.options, m.request, coalesce(c.failure, m.failure), m.stopped, m.admitted, m.expires_at, clock_timestamp(),
	       m.verify_asked, m.repair_asked, m.verify_answered, g.ended_at
	  FROM bucketshift.move m LEFT JOIN bucketshift.move_group g ON g.id = m.group_id LEFT JOIN bucketshift.copy c ON ` + sameKey + ` `

func scanMove(row pgx.CollectableRow) (m Move, err error) {
	err = row.Scan(&m.ID, &m.Group, &m.GroupSize, &m.Bucket, &m.Source, &m.Target, &m.Phase, &m.Goal, &m.Live, &m.Paused, &m.Rollback, &m.PauseMS, &m.Progress,
		&m.Driver, &m.CreatedAt, &m.CutoverAt, &m.Options, &m.Request, &m.Failure, &m.Stopped, &m.Admitted, &m.ExpiresAt, &m.Now,
		&m.VerifyAsked, &m.RepairAsked, &m.VerifyAnswered, &m.EndedAt)
	m.Comparing = m.Live && !m.CutOver() && m.VerifyAsked > m.VerifyAnswered
	if m.Failure != nil {
		m.Error, m.ErrorOption = new(m.Failure.Error()), m.Failure.Option
	}
	m.dropStale(m.Live, m.Driver)
	return m, err
}

// dropStale clears the figures that no driver updates any more.
func (p *Progress) dropStale(live bool, driver *Driver) {
	if driver == nil {
		p.WaitingFor = nil
	}
	if p.WaitingFor == nil {
		p.Remedy, p.Advice, p.Option, p.Obstacle = "", nil, "", ""
	}
	if !live {
		p.LagBytes, p.LagSeconds, p.RetainedWALBytes, p.DirtyKeys = 0, 0, 0, 0
	}
}

func readMoves(ctx context.Context, q pg.Querier, where string, args ...any) ([]Move, error) {
	rows, _ := q.Query(ctx, selectMoves+where, args...)
	return pgx.CollectRows(rows, scanMove)
}

// queueMoves is readMoves for a batch.
func queueMoves(batch *pgx.Batch, moves *[]Move, where string, args ...any) {
	batch.Queue(selectMoves+where, args...).Query(func(rows pgx.Rows) (err error) {
		*moves, err = pgx.CollectRows(rows, scanMove)
		return err
	})
}

// queueRows is pg.Rows for a batch. It replaces what an earlier try has read, so the batch may be sent again.
func queueRows[T any](batch *pgx.Batch, into *[]T, sql string, args ...any) {
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		*into, err = pgx.CollectRows(rows, pgx.RowToStructByPos[T])
		return err
	})
}

const byID = "JOIN unnest($1::bigint[]) WITH ORDINALITY wanted(id, n) ON wanted.id = m.id ORDER BY wanted.n"

func (c *Catalog) moves(ctx context.Context, where string, args ...any) ([]Move, error) {
	return readMoves(ctx, c.DB, where, args...)
}

// First returns the first of some moves, for a caller that has asked about one.
func First(moves []Move, err error) (Move, error) {
	if err != nil || len(moves) == 0 {
		return Move{}, cmp.Or(err, ErrNoSuchMove)
	}
	return moves[0], nil
}

// Move reads one move.
func (c *Catalog) Move(ctx context.Context, id int64) (Move, error) {
	return First(c.ByID(ctx, []int64{id}))
}

// ByID reads moves, in the order given.
func (c *Catalog) ByID(ctx context.Context, ids []int64) ([]Move, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	moves, err := c.moves(ctx, byID, ids)
	return moves, c.Explain(err)
}

// MaxListedMoves bounds the moves that have ended in a listing.
const MaxListedMoves = 1000

// Moves lists every live move and the latest of the others, oldest first. bucket may be nil.
func (c *Catalog) Moves(ctx context.Context, bucket *string) ([]Move, error) {
	if bucket != nil {
		return c.moves(ctx, `WHERE m.id IN (SELECT id FROM bucketshift.move WHERE bucket = $1 ORDER BY group_id DESC LIMIT $2) ORDER BY m.group_id`, bucket, MaxListedMoves)
	}
	return c.moves(ctx, `WHERE m.live OR m.id IN (SELECT id FROM bucketshift.move ORDER BY id DESC LIMIT $1) ORDER BY m.id`, MaxListedMoves)
}

// Past lists, oldest first, the moves of buckets that a command may have to know of: those that
// are live or have left an old copy, and the latest one, with and without the ways back and the cancelled ones.
func (c *Catalog) Past(ctx context.Context, buckets []string) ([]Move, error) {
	return c.moves(ctx, `
		WHERE m.id IN (
		  SELECT id FROM (SELECT *, row_number() OVER (PARTITION BY bucket, cutover_at IS NULL, expires_at IS NULL ORDER BY group_id DESC) AS age
		                    FROM bucketshift.move WHERE bucket = ANY ($1)) past
		   WHERE age = 1 OR live OR phase = 'moved')
		ORDER BY m.group_id, m.id`, buckets)
}

// Live lists the moves that have work left, oldest first.
func (c *Catalog) Live(ctx context.Context) ([]Move, error) {
	return c.moves(ctx, "WHERE m.live ORDER BY m.id")
}

// History lists a move's steps, with those of its group until it ended.
func (c *Catalog) History(ctx context.Context, move int64) ([]Event, error) {
	return pg.Rows[Event](ctx, c.DB, `
		SELECT e.at, e.text FROM bucketshift.move m JOIN bucketshift.event e ON e.move_id IN (m.id, m.group_id)
		 WHERE m.id = $1 AND CASE WHEN e.shared THEN m.live OR (e.at > m.heartbeat) IS NOT TRUE ELSE e.move_id = m.id END ORDER BY e.id`, move)
}

// Report returns the outcome of a group's latest full comparison, or nil.
func (c *Catalog) Report(ctx context.Context, group int64) (report *verify.Report, err error) {
	err = c.DB.QueryRow(ctx, `SELECT (SELECT report FROM bucketshift.move_group WHERE id = $1)`, group).Scan(&report)
	return report, err
}
