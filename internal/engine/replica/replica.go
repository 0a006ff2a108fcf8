// Package replica makes and keeps the target's copy of some buckets, and proves it equal to the source. It does not know the catalog.
//
// One goroutine owns both streams, the checkpoint, the tables' states and the keys that need work. Whoever else has to touch
// them sends it a function. So no batch is applied between the reading of a row and its writing or comparing.
// Only work in bulk runs beside it, on connections of its own: the copying and the comparing of chunks.
//
// A replica lasts for one attempt, and the tables' definitions never change within one. All that the next attempt needs is on the target.
package replica

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// Config is what a replica works with.
type Config struct {
	attempt.Pair
	Memory *Memory
	Forced []string // the buckets that may overwrite whatever the target has of them
	// Terms is asked whenever it matters, since a person may change them at any time.
	Terms func() Terms
	// Home connects to a shard that is the home of tables. Cluster is part of the names of their subscriptions.
	Home    func(ctx context.Context, name string) (*pgxpool.Pool, error)
	Cluster string
}

// Terms is what a person has allowed.
type Terms struct {
	AllowDrift bool // shared rows may differ
	MaxPause   time.Duration
}

// Memory is what one attempt's replica leaves to the next.
type Memory struct {
	Rules survey.Rules // the file's latest, if a table has had a problem
	// Distrust says why neither stream can go on from its position.
	Distrust error
	shown    map[string]bool // tables in which the stream has shown DDL
}

// Learn takes in the error that has ended an attempt. It reports whether the next one will not meet it again, and may begin at once.
func (m *Memory) Learn(err error) (resolved bool) {
	redefined, isRedefined := errors.AsType[decoder.RedefinedError](err)
	switch {
	case isRedefined && !m.shown[redefined.Table.ID()]:
		if m.shown == nil {
			m.shown = map[string]bool{}
		}
		m.shown[redefined.Table.ID()] = true
		return true
	case errors.Is(err, decoder.ErrTooLarge):
		m.Distrust = decoder.ErrTooLarge
	case errors.Is(err, attempt.ErrRewound):
		m.Distrust = attempt.ErrRewound
	case pg.NoPartition(err):
		return m.Rules.NoteUnfit(applier.Culprit(err), err)
	}
	return false
}

// Replica is running from Setup.Start until its attempt ends.
type Replica struct {
	cfg      Config
	layout   *schema.Layout
	provable bool // see survey.Survey
	verifier verify.Verifier
	stages   stages
	requests chan request
	deferred deferred
	applied  atomic.Uint64 // the checkpoint's LSN
	// neighbours is set while nine in ten changes of a large batch are other buckets', most of them in this table.
	neighbours atomic.Pointer[schema.Table]

	// Only the replica's goroutine uses the rest.
	survey       *survey.Survey
	applier      *applier.Applier
	tables       *tablesync.Set
	lists        tablesync.Lists
	dirty        *verify.Dirty
	suspicions   *tablesync.Suspicions
	departures   *copies.Departures
	digests      proofDigests
	unclassified unclassified
	shared       sharedRows
	readers      []string // see awaitReaders

	checkpoint applier.Checkpoint
	stored     applier.Checkpoint // as the target has it
	unsent     pipeline.Pipeline  // bookkeeping, for the next transaction that commits
	nonce      string             // of the last watermark that was applied
	watchNonce string             // and of the last that the target's stream has shown

	restUntil time.Time // see rest

	tracking bool // some range is proven or being compared, so changed keys are dirty
	caughtUp bool // in this attempt
	clashing bool // the last pass has left keys pending
	behind   bool // a subscription or another reader has yet to catch up
	retired  bool // no further wave follows, and the streams are left to the sealing
}

// request is work for the replica's goroutine.
type request struct {
	ctx  context.Context
	work func() error
	done chan error
}

// do runs work on the replica's goroutine.
func (r *Replica) do(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	select {
	case r.requests <- request{ctx, work, done}:
		return <-done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// look is do for work that asks no server.
func (r *Replica) look(ctx context.Context, work func()) error {
	return r.do(ctx, func() error { work(); return nil })
}

// run is the replica's goroutine. Any failure ends the attempt, since later work would build on what may not have been stored.
func (r *Replica) run(ctx context.Context) error {
	ticks := time.NewTicker(decoder.PollInterval)
	defer ticks.Stop()
	for ctx.Err() == nil {
		due, tick := r.cfg.Source.Stream.Due(), ticks.C
		if r.retired {
			due, tick = nil, nil
		}
		select {
		case <-ctx.Done():
			return nil
		case req := <-r.requests:
			err := req.ctx.Err()
			if err == nil {
				err = req.work()
			}
			if err != nil && req.ctx.Err() == nil {
				r.cfg.Tasks.End(err)
			}
			req.done <- err
			continue
		case <-due:
		case <-tick:
			if time.Now().Before(r.restUntil) {
				continue
			}
		}
		if err := r.keepUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// rest lets changes gather for some times as long as the last batch took, unless a batch fills or a request needs them. Over a
// slow network batches would otherwise follow each other without a gap, and every request would wait behind one.
// A large batch is part of a backlog, whose end should not wait.
func (r *Replica) rest(after *change.Batch, began time.Time) {
	const factor, longest = 10, time.Second
	if r.restUntil = time.Now(); after.Seen < change.KeysPerPage {
		r.restUntil = r.restUntil.Add(min(factor*time.Since(began), longest))
	}
}

// The position in the target's stream is stored with the next batch, or by itself once it has moved this far.
const maxUnstoredWatch = 1 << 20

// keepUp takes whatever the streams have ready.
func (r *Replica) keepUp(ctx context.Context) error {
	if err := r.pollWatch(ctx); err != nil {
		return err
	}
	batch, err := r.cfg.Source.Stream.Poll()
	if err != nil {
		return err
	}
	if batch != nil {
		err = r.step(ctx, step{batch: batch})
	} else if r.dirty.Pending() || r.checkpoint.Watch.At-r.stored.Watch.At > maxUnstoredWatch {
		err = r.store(ctx)
	}
	if err == nil && r.deferred.keys >= change.KeysPerPage { // fewer can wait for the end of the copy
		_, err = r.probeDeferred(ctx)
	}
	if err != nil {
		return err
	}
	return r.locateChanges(ctx, change.KeysPerPage)
}

// Provable is false while a table refers to one that has been suspended. The attempt ends when that is over.
func (r *Replica) Provable() bool { return r.provable }

// Lag returns how far the source's stream has been applied, and a table whose other buckets fill that stream, or nil.
func (r *Replica) Lag() (applied pg.LSN, neighbours *schema.Table) {
	return pg.LSN(r.applied.Load()), r.neighbours.Load()
}

// Copying reports whether some table is still to be copied.
func (r *Replica) Copying(ctx context.Context) (copying bool, err error) {
	err = r.look(ctx, func() { copying = len(r.tables.Copying()) > 0 })
	return copying, err
}

// Behind reports whether the last round has waited in vain for a subscription or another reader.
func (r *Replica) Behind(ctx context.Context) (behind bool, err error) {
	err = r.look(ctx, func() { behind = r.behind && !r.retired })
	return behind, err
}

// Survey returns the latest one.
func (r *Replica) Survey(ctx context.Context) (s *survey.Survey, err error) {
	err = r.look(ctx, func() { s = r.survey })
	return s, err
}
