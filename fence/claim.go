package fence

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Claim is one driver's right to act for a move, of one bucket or of a group. A later
// generation beats an earlier one, so a driver that wakes up changes nothing.
type Claim struct{ Move, Generation int64 }

// OutrankedError names the claim that a shard holds instead.
type OutrankedError Claim

func (e OutrankedError) Error() string {
	return fmt.Sprintf("the shard has seen move %d, generation %d", e.Move, e.Generation)
}

func (c Claim) namePrefix() string { return fmt.Sprintf("bucketshift %016d ", c.Move) }

// Name is the application_name of the claim's connections. Names sort as claims rank.
func (c Claim) Name() string { return fmt.Sprintf("%s%09d", c.namePrefix(), c.Generation) }

// Raise records the claim on a shard, without stopping writers. It waits for an older driver's fence to commit
// or roll back, so a guard that is read afterwards tells for certain whether the cutover happened.
//
// It returns when the server was started. The claim lapses with the next start, after which the server may be a restored one.
func (c Claim) Raise(ctx context.Context, db *pgxpool.Pool, peer string) (started string, err error) {
	// Before, so that a hung driver's locks go. After, for the statements that no lock can cover, such as making a slot.
	// A commit that waits for a synchronous standby is spared at first: ending it would show it before it is safe.
	if err := c.evict(ctx, db, "SyncRep"); err != nil {
		return "", err
	}
	var held OutrankedError
	var f pipeline.Pipeline
	f.Add(`
		INSERT INTO bucketshift.claim AS c VALUES ($1, $2, $3, pg_postmaster_start_time())
		ON CONFLICT (move_id) DO UPDATE SET generation = $2, peer = $3, started = excluded.started
		WHERE c.generation < $2 RETURNING started`, append(c.args(), pipeline.Text(peer))...).
		Each(func(row pipeline.Row) { started = string(row[0]) })
	f.Add(`SELECT move_id, generation FROM bucketshift.claim WHERE move_id = $1`, pipeline.Int(c.Move)).
		Each(func(row pipeline.Row) { held = OutrankedError{row.Int(0), row.Int(1)} })
	f.Once(`SELECT bucketshift.review_hindrances()`)
	if err := f.To(ctx, db); err != nil {
		return "", err
	}
	if started == "" {
		return "", held
	}
	return started, c.evict(ctx, db, "")
}

func (c Claim) evict(ctx context.Context, db *pgxpool.Pool, sparedWait string) error {
	if c.Generation == 1 { // no name sorts before the first's
		return nil
	}
	var f pipeline.Pipeline
	f.Add(`
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		 WHERE datname = current_database() AND starts_with(application_name, $1) AND application_name COLLATE "C" < $2
		   AND wait_event IS DISTINCT FROM $3`, pipeline.Text(c.namePrefix()), pipeline.Text(c.Name()), pipeline.Text(sparedWait))
	err := f.To(ctx, db)
	if pg.Code(err) == pg.InsufficientPrivilege {
		return nil // another role's connections end by their timeouts
	}
	return err
}

func (c Claim) args() []pipeline.Arg {
	return []pipeline.Arg{pipeline.Int(c.Move), pipeline.Int(c.Generation)}
}

// Check fails unless the claim still stands.
func (c Claim) Check(ctx context.Context, q pg.Querier) error {
	_, err := q.Exec(ctx, c.Standing())
	return err
}

// Standing is a statement that keeps the claim standing to the end of its transaction.
func (c Claim) Standing() string {
	return fmt.Sprintf("SELECT bucketshift.claimed(%d, %d);", c.Move, c.Generation)
}

// Holding is Standing for a transaction of pipelines.
func (c Claim) Holding() pipeline.Opening {
	return pipeline.Opening{SQL: `SELECT bucketshift.claimed($1, $2)`, Args: c.args()}
}

// Importing opens a transaction that may write the buckets' rows on the target.
func (c Claim) Importing() pipeline.Opening {
	return pipeline.Opening{SQL: `SELECT bucketshift.importing($1, $2)`, Args: c.args()}
}

// ImportingAfter is Importing for the first write since a wave was taken over. Until then, every write fails.
func (c Claim) ImportingAfter(taken []string) pipeline.Opening {
	return pipeline.Opening{SQL: `SELECT bucketshift.importing_after($1, $2, $3)`, Args: append(c.args(), pipeline.Texts(taken))}
}

// Deleting opens a transaction that may delete copies, which no move can take into use before it ends.
// It takes their tokens away, so recover knows a copy with one to be whole.
// The message keeps other moves to this shard from taking the deletes for a stranger's.
func Deleting(guards []Guard) pipeline.Opening {
	return pipeline.Opening{
		SQL: `
			WITH spent AS (UPDATE bucketshift.guard SET token = NULL WHERE bucket = ANY ($1::text[]) AND state = 'MOVED' AND token IS NOT NULL)
			SELECT set_config('idle_in_transaction_session_timeout', '5s', true), bucketshift.pin_guards($1, $2::text[]::bigint[], 'MOVED'),
			       (SELECT pg_logical_emit_message(true, 'bucketshift.move', bucketshift.signed('bucketshift.move', move, move::text))
			          FROM (SELECT max(m) FROM unnest($2::text[]::bigint[]) m) latest(move) WHERE move IS NOT NULL)`,
		Args: []pipeline.Arg{columnOf(guards, bucketOf), columnOf(guards, moveOf)},
	}
}

// Throttle delays each writing transaction of the move's buckets. It lapses in three seconds unless it is renewed.
func (c Claim) Throttle(ctx context.Context, source pg.Querier, delay time.Duration) error {
	statement := fmt.Sprintf("DELETE FROM bucketshift.throttle WHERE move_id = %d OR until < clock_timestamp() - interval '1h';", c.Move)
	if delay > 0 {
		statement += fmt.Sprintf("INSERT INTO bucketshift.throttle (move_id, delay_ms, until) VALUES (%d, %d, clock_timestamp() + '3s');", c.Move, delay.Milliseconds())
	}
	_, err := source.Exec(ctx, "SET LOCAL synchronous_commit = off;"+c.Standing()+statement+"SELECT bucketshift.review_hindrances()")
	return err
}
