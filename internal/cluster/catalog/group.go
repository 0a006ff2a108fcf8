package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// MaxGroup is the most buckets that travel together. A longer list becomes several groups.
const MaxGroup = 5000

// Tally sums up a group's moves. It is stored, so its JSON is a format.
type Tally struct {
	Buckets     int      `json:"buckets"`
	FirstBucket *string  `json:"first_bucket"` // of those that are live; a verb that acts on the group can name it
	LiveBuckets int      `json:"live_buckets"`
	Moved       int      `json:"moved"`
	Cancelled   int      `json:"cancelled"`
	Refused     int      `json:"refused"` // not cut over, and with an error
	Stopped     int      `json:"stopped"`
	Held        int      `json:"held"`
	Cancelling  int      `json:"cancelling"`
	Phase       Phase    `json:"phase"` // of those that are not cut over
	Paused      bool     `json:"paused"`
	Admitted    bool     `json:"admitted"`
	Rollback    bool     `json:"rollback"`
	MaxPauseMS  *float64 `json:"max_pause_ms"`
}

// Group is moves between the same two shards that share a driver, a slot, a pass over each table and a proof.
type Group struct {
	ID     int64  `json:"id"`
	Source string `json:"source"`
	Target string `json:"target"`
	Live   bool   `json:"live"`
	Tally
	Progress
	Driver    *Driver    `json:"driver"`
	CreatedAt time.Time  `json:"created_at"`
	EndedAt   *time.Time `json:"ended_at,omitempty"`

	Gathers bool      `json:"-"` // until it is admitted, it may be joined with others
	Version int64     `json:"-"` // rises with each change of its moves, but for their phases
	Now     time.Time `json:"-"`
}

// Alone reports whether it has never had more than one bucket.
func (g Group) Alone() bool { return g.Buckets <= 1 }

// Halted reports whether no driver takes it until a goal is set again.
func (g Group) Halted() bool { return g.Stopped == g.LiveBuckets }

// Queued reports whether it is waiting to be admitted.
func (g Group) Queued() bool { return !g.Admitted && !g.Halted() && !g.Paused }

// UnderWay reports whether it counts against max_moves_per_shard.
func (g Group) UnderWay() bool { return g.Admitted && !g.Halted() }

// Resting reports whether none of its moves is on the way to its end.
func (g Group) Resting() bool { return g.Stopped+g.Held == g.LiveBuckets }

// Name is for messages.
func (g Group) Name() string {
	if g.Alone() && g.FirstBucket != nil {
		return "bucket " + refusal.Arg(*g.FirstBucket)
	}
	return fmt.Sprintf("group %d", g.ID)
}

// AsGroup shows a move by itself, as a group of one.
func (m Move) AsGroup() Group {
	g := Group{ID: m.ID, Source: m.Source, Target: m.Target, Live: m.Live, Progress: m.Progress, Driver: m.Driver}
	g.Tally = Tally{Buckets: 1, LiveBuckets: 1, Phase: m.Phase, Paused: m.Paused, MaxPauseMS: m.PauseMS}
	switch {
	case m.Stopped:
		g.Stopped = 1
	case m.Goal == Cancel:
		g.Cancelling = 1
	case m.Goal == Hold:
		g.Held = 1
	}
	return g
}

const selectGroups = withHolders + `
	SELECT id, source, target, live, tally, progress, ` + groupDriver + `, created_at, ended_at, gathers, version, clock_timestamp() FROM bucketshift.move_group g `

func readGroups(ctx context.Context, q pg.Querier, where string, args ...any) ([]Group, error) {
	rows, _ := q.Query(ctx, selectGroups+where, args...)
	return pgx.CollectRows(rows, scanGroup)
}

func scanGroup(row pgx.CollectableRow) (g Group, err error) {
	err = row.Scan(&g.ID, &g.Source, &g.Target, &g.Live, &g.Tally, &g.Progress, &g.Driver, &g.CreatedAt, &g.EndedAt, &g.Gathers, &g.Version, &g.Now)
	g.dropStale(g.Live, g.Driver)
	return g, err
}

func (c *Catalog) groups(ctx context.Context, where string, args ...any) ([]Group, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	groups, err := readGroups(ctx, c.DB, where, args...)
	return groups, c.Explain(err)
}

// Groups reads groups by id. A group that has been joined with another no longer exists.
func (c *Catalog) Groups(ctx context.Context, ids []int64) ([]Group, error) {
	return c.groups(ctx, "WHERE id = ANY ($1) ORDER BY id", ids)
}

// LiveGroups lists the groups that have work left, oldest first.
func (c *Catalog) LiveGroups(ctx context.Context) ([]Group, error) {
	return c.groups(ctx, "WHERE live AND EXISTS (SELECT FROM bucketshift.move m WHERE m.group_id = g.id) ORDER BY id")
}

// RecentGroups lists groups of several buckets, oldest first: all that are live, and the n that ended last.
func (c *Catalog) RecentGroups(ctx context.Context, n int) ([]Group, error) {
	return readGroups(ctx, c.DB, `
		WHERE `+several+` AND (live OR id IN (SELECT id FROM bucketshift.move_group g WHERE `+several+` AND NOT live ORDER BY ended_at DESC NULLS LAST, id DESC LIMIT $1)) ORDER BY id`, n)
}

// Members lists a group's live moves.
func (c *Catalog) Members(ctx context.Context, group int64) ([]Move, error) {
	return c.moves(ctx, "WHERE m.group_id = $1 AND m.live ORDER BY m.id", group)
}

// Lone is a queued move that may be joined with others. Options is their stored text.
type Lone struct {
	ID                      int64
	Source, Target, Options string
}

// Admit lets a queued group begin if fits accepts it beside the groups that are under way. Only one process decides at a time.
// If the group gathers, join picks the moves that become one group with it.
func (c *Catalog) Admit(ctx context.Context, g Group, fits func(underWay []Group) bool, join func(id int64, queued []Lone) []int64) (admitted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	err = pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error {
		// The groups must be read after the lock is taken, in a statement of their own.
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, 0)`, lockAdmission); err != nil {
			return err
		}
		underWay, err := readGroups(ctx, tx, `WHERE live AND tally @> '{"admitted": true}' AND tally -> 'stopped' <> tally -> 'live_buckets'`)
		admitted = slices.ContainsFunc(underWay, func(other Group) bool { return other.ID == g.ID }) || fits(underWay)
		if err != nil || !admitted {
			return err
		}
		if g.Gathers {
			if err := gather(ctx, tx, g.ID, join); err != nil {
				return err
			}
		}
		return edit{of: ofMoves, ids: []int64{g.ID}, whole: true, set: "admitted = true", where: "NOT admitted"}.in(ctx, tx)
	})
	return admitted && err == nil, c.Explain(err)
}

// gather joins queued moves into one group. It may change their group ids, since no shard has seen those yet.
// The group takes the highest, which is above every id in the buckets' guards.
func gather(ctx context.Context, tx pgx.Tx, id int64, join func(int64, []Lone) []int64) error {
	queued, err := pg.Rows[Lone](ctx, tx, `
		SELECT g.id, g.source, g.target, m.options::text FROM bucketshift.move_group g JOIN bucketshift.move m USING (id)
		 WHERE g.live AND g.gathers AND g.generation = 0 AND m.goal = 'cutover' AND NOT m.admitted AND NOT m.paused AND NOT m.stopped
		 ORDER BY g.id FOR UPDATE SKIP LOCKED`)
	ids := join(id, queued)
	if err != nil || len(ids) < 2 {
		return err
	}
	_, err = tx.Exec(ctx, `
		WITH head AS (SELECT max(id) AS id FROM unnest($1::bigint[]) id),
		     joined AS (UPDATE bucketshift.move SET group_id = (TABLE head) WHERE id = ANY ($1)),
		     closed AS (UPDATE bucketshift.move_group SET gathers = false WHERE id = (TABLE head))
		DELETE FROM bucketshift.move_group WHERE id = ANY ($1) AND id <> (TABLE head)`, ids)
	return err
}

// Timing is how long a group took that never waited for a person.
type Timing struct {
	Source, Target       string
	Buckets, Rows, Bytes int64
	Seconds, PauseMS     float64
}

// Timings lists the 20 latest timings. It leaves out a group that had its own copy rate or workers, or copied only what differed.
func (c *Catalog) Timings(ctx context.Context) ([]Timing, error) {
	return pg.Rows[Timing](ctx, c.DB, `
		SELECT g.source, g.target, (tally ->> 'buckets')::bigint, p.rows_total, p.bytes_copied, extract(epoch FROM ended_at - started_at)::float8, m.pause_ms
		  FROM bucketshift.move_group g,
		       LATERAL (SELECT coalesce((g.progress ->> 'rows_total')::bigint, 0) AS rows_total, coalesce((g.progress ->> 'bytes_copied')::bigint, 0) AS bytes_copied) p,
		       LATERAL (SELECT coalesce(pause_ms, 0) AS pause_ms, options FROM bucketshift.move WHERE group_id = g.id LIMIT 1) m
		 WHERE ended_at > started_at AND tally -> 'moved' = tally -> 'buckets'
		   AND NOT m.options ?| '{max_copy_rate,copy_workers}' AND p.bytes_copied >= p.rows_total
		 ORDER BY g.id DESC LIMIT 20`)
}

var errNoGroup = errors.New("the catalog no longer has the move")
