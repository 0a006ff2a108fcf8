// Package fence changes guard rows, and stops a bucket's writers for the instant that takes.
// It is a part of the program, not an API.
//
// Writers hold an advisory lock in shared mode, and the fence queues for it. Locking the guard row
// FOR SHARE would seem to do, but new sharers overtake a waiting UPDATE: with 16 writers, three
// freezes of four were still waiting after 3 s. It also writes WAL and a multixact for each transaction.
//
// Every change is a compare-and-set on the state and the move's id, under the driver's Claim.
package fence

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// State is a guard's state. Frozen is a separate fact, so a frozen bucket can move.
type State string

// The states.
const (
	Absent    State = ""
	Active    State = "ACTIVE"
	Migrating State = "MIGRATING"
	Importing State = "IMPORTING"
	Moved     State = "MOVED"
)

// Guard is one shard's word on one bucket.
type Guard struct {
	Bucket string
	State  State
	Frozen bool
	Epoch  int64
	Owner  string
	Move   int64
	Token  string // only once the source has committed the cutover
	Peer   string // the other shard of Move
}

// Owns reports whether the shard is the bucket's owner.
func (g Guard) Owns() bool { return g.State == Active || g.State == Migrating }

// Is reports whether a move has put the guard in a state.
func (g Guard) Is(state State, move int64) bool { return g.State == state && g.Move == move }

const selectGuards = `
	SELECT g.bucket, g.state, g.frozen, g.epoch, g.owner, g.move_id, coalesce(g.token, ''), coalesce(c.peer, '')
	  FROM bucketshift.guard g LEFT JOIN bucketshift.claim c ON c.move_id = g.move_id`

// Read returns a bucket's guard, which is Absent if the shard has none.
func Read(ctx context.Context, q pg.Querier, bucket string) (Guard, error) {
	guards, err := ReadMany(ctx, q, []string{bucket})
	return guards[bucket], err
}

// Guards are by bucket.
type Guards map[string]Guard

// ReadMany is Read for several buckets.
func ReadMany(ctx context.Context, q pg.Querier, buckets []string) (Guards, error) {
	guards := absent(buckets)
	var g Guard
	rows, _ := q.Query(ctx, selectGuards+" WHERE g.bucket = ANY ($1::text[])", pgx.QueryExecModeExec, buckets)
	_, err := pgx.ForEachRow(rows, []any{&g.Bucket, &g.State, &g.Frozen, &g.Epoch, &g.Owner, &g.Move, &g.Token, &g.Peer}, func() error {
		guards[g.Bucket] = g
		return nil
	})
	return guards, err
}

// Ask queues a read of the buckets' guards, or with nil of all. The result is filled once the pipeline is back.
func Ask(f *pipeline.Pipeline, buckets []string) Guards {
	guards, where, args := absent(buckets), " WHERE g.bucket = ANY ($1::text[])", []pipeline.Arg{pipeline.Texts(buckets)}
	if buckets == nil {
		where, args = "", nil
	}
	f.Once(selectGuards+where, args...).Each(func(row pipeline.Row) {
		guards[string(row[0])] = Guard{string(row[0]), State(row[1]), row.Bool(2), row.Int(3), string(row[4]), row.Int(5), string(row[6]), string(row[7])}
	})
	return guards
}

func absent(buckets []string) Guards {
	guards := make(Guards, len(buckets))
	for _, bucket := range buckets {
		guards[bucket] = Guard{Bucket: bucket}
	}
	return guards
}

// Of lists some of them.
func (all Guards) Of(buckets []string) []Guard {
	return seq.Map(buckets, func(bucket string) Guard { return all[bucket] })
}

// Buckets lists those of some guards.
func Buckets(guards []Guard) []string {
	return seq.Map(guards, bucketOf)
}

// ReadAll returns every guard of a shard.
func ReadAll(ctx context.Context, q pg.Querier) ([]Guard, error) {
	return pg.Rows[Guard](ctx, q, selectGuards)
}

// Add writes guards for buckets that have none. Of each it takes the state, the epoch and the owner.
func Add(ctx context.Context, q pg.Querier, guards []Guard) error {
	var buckets, states, owners []string
	var epochs []int64
	for _, g := range guards {
		buckets, states, owners, epochs = append(buckets, g.Bucket), append(states, string(g.State)), append(owners, g.Owner), append(epochs, g.Epoch)
	}
	_, err := q.Exec(ctx, `
		INSERT INTO bucketshift.guard (bucket, state, owner, epoch)
		SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[]) ON CONFLICT DO NOTHING`, buckets, states, owners, epochs)
	return err
}

// Unfinished lists the buckets that a move has begun to take from this shard, and whose old copies it has yet to record.
func Unfinished(ctx context.Context, source pg.Querier, move int64) ([]string, error) {
	return pg.Column[string](ctx, source, `
		SELECT bucket FROM bucketshift.guard g WHERE move_id = $1
		   AND (state = 'MIGRATING' OR state = 'MOVED' AND token IS NOT NULL AND NOT EXISTS (SELECT FROM bucketshift.old_copy o WHERE o.bucket = g.bucket AND o.move_id = $1))`,
		pgx.QueryExecModeExec, move)
}
