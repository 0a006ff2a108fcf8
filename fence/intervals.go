package fence

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

func columnOf(guards []Guard, value func(Guard) string) pipeline.Arg {
	return pipeline.Column(len(guards), func(i int) (string, bool) { return value(guards[i]), true })
}

func bucketOf(g Guard) string { return g.Bucket }
func ownerOf(g Guard) string  { return g.Owner }
func epochOf(g Guard) string  { return strconv.FormatInt(g.Epoch, 10) }
func moveOf(g Guard) string   { return strconv.FormatInt(g.Move, 10) }

// SplitOrMerge splits or merges buckets on their owner, while no writer is inside. It fails with pg.Superseded unless their guards are as given.
func SplitOrMerge(ctx context.Context, owner *pgxpool.Pool, old []Guard, buckets []string, maxPause time.Duration) (epoch int64, err error) {
	var names []string
	var epochs, moves []int64
	for _, g := range old {
		names, epochs, moves = append(names, g.Bucket), append(epochs, g.Epoch), append(moves, g.Move)
	}
	err = owner.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		// With no bucket first, so that the server compiles and plans while nobody waits.
		if _, err := conn.Exec(ctx, `SELECT bucketshift.retile('{}', '{}', '{}', '{}', 1000), bucketshift.end_of($1, true)`, buckets[0]); err != nil {
			return err
		}
		return conn.QueryRow(ctx, `SELECT bucketshift.retile($1, $2, $3, $4, $5)`, names, epochs, moves, buckets, maxPause.Milliseconds()).Scan(&epoch)
	})
	return epoch, err
}

// Cut replaces MOVED guards on a move's target by others over the same keys. These need no token: the keys were taken over before they were split or merged.
func Cut(tx *pipeline.Tx, old, guards []Guard) {
	tx.Once(`SELECT set_config('idle_in_transaction_session_timeout', '5s', true), bucketshift.drop_tiles($1, $2::text[]::bigint[])`, columnOf(old, bucketOf), columnOf(old, moveOf))
	tx.Once(`
		INSERT INTO bucketshift.guard (bucket, state, epoch, owner, move_id)
		SELECT bucket, 'MOVED', epoch::bigint, owner, move::bigint FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]) t(bucket, epoch, owner, move)`,
		columnOf(guards, bucketOf), columnOf(guards, epochOf), columnOf(guards, ownerOf), columnOf(guards, moveOf))
}
