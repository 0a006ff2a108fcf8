// Package maintenance keeps moves from starting or cutting over while a migration runs.
//
// It is one advisory lock on every shard, held by sessions that end with this process. The fence only tries that lock, shared, inside
// its own transaction. So taking it waits for no longer than a pause, whatever becomes of the driver, and no pause begins after it.
package maintenance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Setting lets a session's writes pass the guard triggers in a copy that the shard does not own, if it is a Window's Key.
const Setting = "bucketshift.maintenance"

const pollInterval = 100 * time.Millisecond

const held pg.Locks = `locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock' AND (classid::bigint << 32 | objid::bigint) = bucketshift.maintenance_lock()`

// Running names the maintenance that holds a shard, or returns "".
func Running(ctx context.Context, shard pg.Querier) (string, error) {
	holders, err := held.Holders(ctx, shard)
	if len(holders) == 0 {
		return "", err
	}
	return fmt.Sprintf("the end of bucketshift maintain (%s)", holders), nil
}

// Await returns when no maintenance holds a shard. waiting learns the cause, and "" at the end.
func Await(ctx context.Context, shard pg.Querier, waiting func(reason string)) error {
	_, err := retry.Poll(ctx, time.Time{}, pollInterval, 5*pollInterval, func() (bool, error) {
		reason, err := Running(ctx, shard)
		waiting(reason)
		return reason == "", err
	})
	return err
}

// Window is a maintenance that is under way.
type Window struct {
	Key string // for Setting

	cluster  *cluster.Cluster
	log      zerolog.Logger
	conns    []*pgx.Conn
	copies   []*oldCopies
	watchers sync.WaitGroup
	stop     context.CancelFunc
	lost     atomic.Bool
}

// Begin waits, for at most timeout, until no other maintenance runs and no cutover is under way.
func Begin(ctx context.Context, c *cluster.Cluster, log zerolog.Logger, timeout time.Duration) (_ *Window, err error) {
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	w := &Window{Key: rand.Text(), cluster: c, log: log, stop: stop}
	defer func() {
		if err != nil {
			w.close()
		}
	}()
	deadline := time.Now().Add(timeout)
	// Always in the same order, so that two of them do not each hold a part.
	for _, name := range c.Config.ShardNames() {
		conn, err := w.lock(ctx, name, deadline)
		if err != nil {
			return nil, err
		}
		w.watchers.Go(func() { w.watch(watching, name, conn) })
	}
	if err := w.awaitCutovers(ctx, deadline); err != nil {
		return nil, err
	}
	return w, w.checkOldCopies(ctx)
}

func (w *Window) lock(ctx context.Context, name string, deadline time.Time) (*pgx.Conn, error) {
	shard, err := w.cluster.Shard(ctx, name)
	if err != nil {
		return nil, err
	}
	conn, err := pg.Connect(ctx, shard.Server, pg.Use{Name: "bucketshift maintain"})
	if err != nil {
		return nil, err
	}
	w.conns = append(w.conns, conn)
	if other, _ := Running(ctx, conn); other != "" { // a failure shows again below
		w.log.Info().Msgf("waiting for %s on %s", other, name)
	}
	_, err = conn.Exec(ctx, fmt.Sprintf(`
		SET LOCAL lock_timeout = %d;
		SELECT pg_advisory_lock(bucketshift.maintenance_lock());
		DELETE FROM bucketshift.maintenance;
		INSERT INTO bucketshift.maintenance VALUES (sha256(%s))`, max(1, time.Until(deadline).Milliseconds()), pg.Literal(w.Key)))
	if pg.Code(err) == pg.LockNotAvailable {
		return nil, refusal.New(refusal.Refused, "gave up waiting for a pause or another bucketshift maintain on %s, and did not run the command", name).
			Then("let it end, or raise --timeout")
	}
	return conn, err
}

// watch notices the end of a lock's session, which sends nothing else.
func (w *Window) watch(ctx context.Context, name string, conn *pgx.Conn) {
	if _, err := conn.WaitForNotification(ctx); ctx.Err() == nil {
		w.lost.Store(true)
		w.log.Warn().Msgf("the connection to %s is lost, so moves from there may go on while the command runs: %v", name, err)
	}
}

// awaitCutovers waits for the moves that are past their commit point. Until one has ended, its
// bucket may have no owner yet, and a write to its old copy would be taken for one that skipped the guard.
func (w *Window) awaitCutovers(ctx context.Context, deadline time.Time) error {
	var moves []catalog.Move
	tries := 0
	finished, err := retry.Poll(ctx, deadline, pollInterval, pollInterval, func() (_ bool, err error) {
		moves, err = w.unfinished(ctx)
		if tries++; tries == 10 && len(moves) > 0 {
			w.log.Info().Msgf("waiting for the move of bucket %s, which is cut over, to finish", refusal.Arg(moves[0].Bucket))
		}
		return len(moves) == 0, err
	})
	if finished || err != nil {
		return err
	}
	bucket := refusal.Arg(moves[0].Bucket)
	return refusal.New(refusal.Refused, "the move of bucket %s is cut over and not finished, so the command was not run", bucket).
		Then("if no process is running it, run: bucketshift move %s --to %s", bucket, moves[0].Target)
}

// unfinished asks the guards, since the catalog learns of a commit point only later.
func (w *Window) unfinished(ctx context.Context) ([]catalog.Move, error) {
	live, err := w.cluster.Catalog.Live(ctx)
	if err != nil {
		return nil, err
	}
	guards, failed := cluster.Gather(ctx, w.cluster, func(ctx context.Context, shard *cluster.Shard) (fence.Guards, error) {
		return shard.Guards(ctx, catalog.Buckets(live))
	})
	return catalog.Pick(live, func(m catalog.Move) bool { return guards[m.Source][m.Bucket].Is(fence.Moved, m.Group) }), w.cluster.First(failed)
}

// End records the old copies as the migration has left them, and lets moves go on.
func (w *Window) End(ctx context.Context) error {
	defer w.close()
	if w.lost.Load() {
		return refusal.New(refusal.Failed, "a connection was lost while the command ran, so a bucket may have moved meanwhile").
			Then("if the command writes rows, run it again; cleanup needs --force for an old copy that it has changed")
	}
	var failures []error
	for _, copies := range w.copies {
		if err := pg.RetryAfterGivingWay(ctx, func() error { return w.record(ctx, copies) }); err != nil {
			failures = append(failures, refusal.New(refusal.Failed, "the old copies on %s could not be checksummed again: %s", copies.shard.Name, refusal.From(err).Problem).
				Then("cleanup and rollback need --force for one that the command has changed"))
		}
	}
	failures = append(failures, w.cluster.KeepTriggers(ctx))
	moves, err := w.cluster.Catalog.Live(ctx)
	named := map[int64]bool{} // verify acts on a whole group
	for _, move := range moves {
		if move.Phase != catalog.Queued && !named[move.Group] {
			named[move.Group] = true
			w.log.Warn().Msgf("bucket %[1]s is moving to %[2]s. If the command wrote to the copy there, run: bucketshift verify %[1]s\n"+
				"  copy to %[3]s each row that it has brought into the bucket on %[2]s alone, and then run: bucketshift verify %[1]s --repair",
				refusal.Arg(move.Bucket), move.Target, move.Source)
		}
	}
	return errors.Join(append(failures, err)...)
}

func (w *Window) close() {
	w.stop()
	w.watchers.Wait()
	for _, conn := range w.conns {
		pg.Close(conn)
	}
}
