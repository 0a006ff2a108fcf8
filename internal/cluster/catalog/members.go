package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Member has the fields of a move that decide what can be done with it.
// One Member can stand for several moves of a group that agree in those fields.
type Member struct {
	ID       int64            `json:"id"`
	Group    int64            `json:"group"`
	Bucket   string           `json:"bucket"`
	Source   string           `json:"source"`
	Target   string           `json:"target"`
	Phase    Phase            `json:"phase"`
	Goal     Goal             `json:"goal"`
	Live     bool             `json:"live"`
	Stopped  bool             `json:"stopped"`
	Paused   bool             `json:"paused"`
	Rollback bool             `json:"rollback"`
	WayBack  bool             `json:"way_back"`
	CopyKept bool             `json:"copy_kept"`
	Failure  *refusal.Refusal `json:"failure"`
	// Superseded says that the bucket has had another move since this one ended.
	Superseded bool `json:"superseded"`
	// Returning says that the bucket has a way back open, or is moving onto the copy that this move has left.
	Returning bool `json:"-"`

	Count  int      `json:"count"`  // of the moves that it stands for
	Names  []string `json:"names"`  // the first few of their buckets
	Causes int      `json:"causes"` // how many different problems they have
}

// Move has the member's fields, and no others.
func (m Member) Move() Move {
	return Move{ID: m.ID, Group: m.Group, Bucket: m.Bucket, Source: m.Source, Target: m.Target, Phase: m.Phase, Goal: m.Goal, Live: m.Live, Progress: Progress{CopyKept: m.CopyKept}}
}

// Selection picks the moves of some groups, with the pieces of their old copies, or else the copies on a shard.
// A copy that has no move has the id 0.
type Selection struct {
	Groups []int64
	Move   int64 // only this one of them, unless it is 0
	Shard  string
	Summed bool // one Member for all the moves of a group that are alike
}

// Select reads moves, in the order of their ids.
func (c *Catalog) Select(ctx context.Context, s Selection) ([]Member, error) {
	if s.Shard != "" {
		copies, err := c.Copies(ctx, Which{Shard: s.Shard, Move: s.Move})
		return seq.Map(copies, Copy.asMember), err
	}
	members, err := pg.Rows[Member](ctx, c.querier(), `
		WITH judged AS (
		  SELECT m.id, m.group_id, m.bucket, source, target, phase, goal, live, stopped, paused, is_rollback, expires_at IS NOT NULL AS way_back,
		         `+keptByCancel+` AS kept, coalesce(c.failure, m.failure) AS failure, NOT m.live AND EXISTS (
		           SELECT FROM bucketshift.move later
		            WHERE later.bucket = m.bucket AND later.group_id > m.group_id AND (later.phase <> 'cancelled' OR m.phase = 'cancelled')) AS superseded,
		         `+returning+` AS returns
		    FROM bucketshift.move m LEFT JOIN bucketshift.copy c ON `+sameKey+` WHERE m.group_id = ANY ($1::bigint[]) AND $2::bigint IN (0, m.id)),
		kind AS (
		  SELECT min(id) AS id, count(*) AS n, (array_agg(bucket ORDER BY id))[:5] AS names, count(DISTINCT failure ->> 'problem') AS causes
		    FROM judged
		   GROUP BY CASE WHEN NOT $3::boolean THEN id END, group_id, phase, goal, live, stopped, paused, way_back, kept,
		            failure IS NULL, failure ->> 'option', superseded, returns)
		SELECT * FROM judged JOIN kind USING (id) ORDER BY id`, s.Groups, s.Move, s.Summed)
	if err != nil || s.Move != 0 || !c.Space.Intervals() {
		return members, err
	}
	pieces, err := pg.Rows[Copy](ctx, c.querier(), selectCopies+`WHERE m.id IS NULL AND c.group_id = ANY ($1)`+oldestFirst, s.Groups)
	for _, piece := range seq.Map(pieces, Copy.asMember) {
		piece.Rollback = seq.Find(members, func(m Member) bool { return m.Group == piece.Group }).Rollback
		members = append(members, piece)
	}
	return members, err
}

func (c Copy) asMember() Member {
	m := c.AsMove()
	return Member{
		ID: m.ID, Group: m.Group, Bucket: m.Bucket, Source: m.Source, Target: m.Target, Phase: m.Phase, Goal: m.Goal,
		CopyKept: m.CopyKept, Failure: c.Failure, Returning: c.Returning, Count: 1, Names: []string{c.Bucket},
	}
}

// Tally reads a group's tally. That is empty if the group has been joined with another.
func (c *Catalog) Tally(ctx context.Context, group int64) (t Tally, err error) {
	err = c.querier().QueryRow(ctx, `SELECT coalesce((SELECT tally FROM bucketshift.move_group WHERE id = $1), '{}')`, group).Scan(&t)
	return t, err
}

// querier is the transaction of WithGroup, or else the pool.
func (c *Catalog) querier() interface {
	pg.Querier
	batcher
} {
	if c.tx != nil {
		return c.tx
	}
	return c.DB
}

// WithGroup keeps a group's live moves from changing while work runs. The catalog that work gets selects moves and sets goals in that one transaction.
func (c *Catalog) WithGroup(ctx context.Context, group int64, work func(*Catalog) error) error {
	return pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT FROM bucketshift.move_group WHERE id = $1 FOR NO KEY UPDATE`, group); err != nil {
			return err
		}
		locked := *c
		locked.tx = tx
		return work(&locked)
	})
}

// EndedGroups lists the n groups that ended last, and up to n more that keep a copy which waits for a person. The latest comes first.
func (c *Catalog) EndedGroups(ctx context.Context, n int) ([]Group, error) {
	return c.groups(ctx, `
		WHERE NOT live AND id IN ((SELECT id FROM bucketshift.move_group WHERE NOT live ORDER BY ended_at DESC NULLS LAST, id DESC LIMIT $1)
		                UNION ALL (SELECT DISTINCT group_id FROM bucketshift.copy c WHERE `+needsPerson+` ORDER BY 1 LIMIT $1))
		ORDER BY ended_at DESC NULLS LAST, id DESC`, n)
}

// GroupEvent is a step of a whole group, or one that some of its buckets took in the same second.
type GroupEvent struct {
	At    time.Time `json:"at"`
	Text  string    `json:"text"`
	Count int       `json:"count"` // of the buckets; 0 for the whole group
	Names []string  `json:"names"` // the first few of them
}

// GroupHistory lists the n latest steps of a group and of all its moves, the latest first.
func (c *Catalog) GroupHistory(ctx context.Context, group int64, n int) ([]GroupEvent, error) {
	return pg.Rows[GroupEvent](ctx, c.DB, `
		SELECT min(e.at), e.text, count(*) FILTER (WHERE NOT e.shared), coalesce((array_agg(m.bucket ORDER BY m.id) FILTER (WHERE NOT e.shared))[:5], '{}')
		  FROM bucketshift.move m JOIN bucketshift.event e ON e.move_id = m.id WHERE m.group_id = $1
		 GROUP BY e.text, e.shared, date_trunc('second', e.at) ORDER BY min(e.id) DESC LIMIT $2`, group, n)
}

// LastEvent rises with each step of any move.
func (c *Catalog) LastEvent(ctx context.Context) (id int64, err error) {
	err = c.DB.QueryRow(ctx, `SELECT coalesce(max(id), 0) FROM bucketshift.event`).Scan(&id)
	return id, err
}
