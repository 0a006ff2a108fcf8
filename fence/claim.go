package fence

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Claim is one driver's right to act for a move. A later move beats an earlier one, and
// a later generation an earlier one, so a driver that wakes up changes nothing.
type Claim struct {
	Bucket           string
	Move, Generation int64
}

// OutrankedError names the claim that a shard holds instead.
type OutrankedError struct{ Move, Generation int64 }

func (e OutrankedError) Error() string {
	return fmt.Sprintf("the shard has seen move %d, generation %d", e.Move, e.Generation)
}

func (c Claim) namePrefix() string {
	sum := sha256.Sum256([]byte(c.Bucket))
	return fmt.Sprintf("bucketshift %x ", sum[:8])
}

// Name is the application_name of the claim's connections. Names sort as claims rank.
func (c Claim) Name() string {
	return fmt.Sprintf("%s%012d.%09d", c.namePrefix(), c.Move, c.Generation)
}

// Raise records the claim on a shard, without stopping writers. It waits for an older driver's fence to commit
// or roll back, so a guard that is read afterwards tells for certain whether the cutover happened.
func (c Claim) Raise(ctx context.Context, q pg.Querier, peer string) error {
	// Before, so that a hung driver's locks go. After, for the statements that no lock can cover, such as making a slot.
	// A commit that waits for a synchronous standby is spared at first: ending it would show it before it is safe.
	if err := c.evict(ctx, q, "SyncRep"); err != nil {
		return err
	}
	var held OutrankedError
	err := q.QueryRow(ctx, `
		WITH raised AS (
		  INSERT INTO bucketshift.claim AS c VALUES ($1, $2, $3, $4)
		  ON CONFLICT (bucket) DO UPDATE SET move_id = $2, generation = $3, peer = $4 WHERE (c.move_id, c.generation) < ($2, $3)
		  RETURNING true)
		SELECT coalesce(max(move_id), $2), coalesce(max(generation), $3) FROM bucketshift.claim WHERE bucket = $1
		HAVING NOT EXISTS (TABLE raised)`, c.Bucket, c.Move, c.Generation, peer).Scan(&held.Move, &held.Generation)
	if err == nil {
		return held
	}
	if !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	return c.evict(ctx, q, "")
}

func (c Claim) evict(ctx context.Context, q pg.Querier, sparedWait string) error {
	_, err := q.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		 WHERE datname = current_database() AND starts_with(application_name, $1) AND application_name COLLATE "C" < $2
		   AND wait_event IS DISTINCT FROM $3`,
		c.namePrefix(), c.Name(), sparedWait)
	if pg.Code(err) == pg.InsufficientPrivilege {
		return nil // another role's connections end by their timeouts
	}
	return err
}

func (c Claim) hold() string {
	return fmt.Sprintf("SELECT bucketshift.hold(%s, %d, %d);", pg.Literal(c.Bucket), c.Move, c.Generation)
}

func holdGuard(bucket string, move int64, state State) string {
	return fmt.Sprintf("SELECT bucketshift.hold_guard(%s, %d, '%s');", pg.Literal(bucket), move, state)
}

// Check fails unless the claim still stands.
func (c Claim) Check(ctx context.Context, q pg.Querier) error {
	_, err := q.Exec(ctx, c.hold())
	return err
}

// Holding begins a transaction that keeps the claim standing to its end.
func (c Claim) Holding() pgx.TxOptions { return pgx.TxOptions{BeginQuery: "BEGIN;" + c.hold()} }

// Importing begins a transaction that may write the bucket's rows on the target.
func (c Claim) Importing() pgx.TxOptions {
	return pgx.TxOptions{BeginQuery: "BEGIN;" + c.hold() + holdGuard(c.Bucket, c.Move, Importing)}
}

// Deleting begins a transaction that may delete a copy, which no move can take into use before it ends.
func Deleting(g Guard) pgx.TxOptions {
	return pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s';" + holdGuard(g.Bucket, g.Move, Moved)}
}

// Migrate marks the source's guard, under the fence, so that every later write has seen it.
func (c Claim) Migrate(ctx context.Context, source pg.Querier, maxPause time.Duration) error {
	return fenced(ctx, source, c.hold(), c.Bucket, maxPause,
		fmt.Sprintf("state = 'MIGRATING', move_id = %[1]d WHERE state = 'ACTIVE' AND move_id < %[1]d", c.Move))
}

// Release returns the source's guard to ACTIVE.
func (c Claim) Release(ctx context.Context, source pg.Querier, maxPause time.Duration) error {
	update := fmt.Sprintf("state = 'ACTIVE' WHERE state = 'MIGRATING' AND move_id = %d", c.Move)
	// No writer has to stop for this, unless those at REPEATABLE READ keep the row locked between them.
	_, err := source.Exec(ctx, c.hold()+"SET LOCAL lock_timeout = '50ms';"+updateGuard(c.Bucket, update))
	if pg.Code(err) == pg.LockNotAvailable {
		return fenced(ctx, source, c.hold(), c.Bucket, maxPause, update)
	}
	return err
}

// Import marks the target's guard with a new secret token, unless this move has done so before.
// An old copy's digest is retired with it, since the move will write to those rows.
func (c Claim) Import(ctx context.Context, target *pgxpool.Pool, source Guard) error {
	return pgx.BeginTxFunc(ctx, target, c.Holding(), func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			WITH marked AS (
			  INSERT INTO bucketshift.guard AS g VALUES ($1, 'IMPORTING', $2, $3, $4, $5, $6)
			  ON CONFLICT (bucket) DO UPDATE SET state = 'IMPORTING', frozen = $2, epoch = $3, owner = $4, move_id = $5, token = $6
			  WHERE g.state = 'MOVED' AND g.move_id < $5 RETURNING true)
			UPDATE bucketshift.old_copy SET digests = NULL, stray = NULL WHERE bucket = $1 AND EXISTS (TABLE marked)`,
			c.Bucket, source.Frozen, source.Epoch, source.Owner, c.Move, rand.Text())
		return err
	})
}

// Abandon leaves the target's guard MOVED without a token, so that nothing can take it over.
func (c Claim) Abandon(ctx context.Context, target pg.Querier) error {
	_, err := target.Exec(ctx, c.hold()+
		updateGuard(c.Bucket, fmt.Sprintf("state = 'MOVED', token = NULL WHERE state = 'IMPORTING' AND move_id = %d", c.Move)))
	return err
}

// CarryFrozen sets on the target what the fence found on the source.
func (c Claim) CarryFrozen(ctx context.Context, target pg.Querier, frozen bool) error {
	_, err := target.Exec(ctx, c.hold()+
		updateGuard(c.Bucket, fmt.Sprintf("frozen = %[1]t WHERE frozen <> %[1]t AND state = 'IMPORTING' AND move_id = %[2]d", frozen, c.Move)))
	return err
}

// Throttle delays each of the bucket's writing transactions. It lapses in three seconds unless it is renewed.
func (c Claim) Throttle(ctx context.Context, source pg.Querier, delay time.Duration) error {
	statement := fmt.Sprintf("DELETE FROM bucketshift.throttle WHERE bucket = %s;", pg.Literal(c.Bucket))
	if delay > 0 {
		statement += fmt.Sprintf("INSERT INTO bucketshift.throttle VALUES (%s, %d, clock_timestamp() + '3s');", pg.Literal(c.Bucket), delay.Milliseconds())
	}
	_, err := source.Exec(ctx, "SET LOCAL synchronous_commit = off;"+c.hold()+statement)
	return err
}
