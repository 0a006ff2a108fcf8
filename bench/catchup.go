package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const (
	hotKeys = 5000
	catchUp = "catch-up"
)

func measureHotCatchUp(ctx context.Context, l *lab, out *section) error {
	return measureCatchUp(ctx, l, min(hotKeys, l.Rows), out)
}

func measureUniformCatchUp(ctx context.Context, l *lab, out *section) error {
	return measureCatchUp(ctx, l, l.Rows, out)
}

// follower keeps the target in sync, and can be stopped.
type follower struct {
	// sync makes the first copy, and stops.
	sync step
	// resume starts again, runs timed from the moment at which the contender's clock starts, and stops.
	resume func(ctx context.Context, timed step) error
}

// measureCatchUp has each contender work off the same backlogs. They take no turns, as each slot would have to read the others' WAL.
func measureCatchUp(ctx context.Context, l *lab, keys int64, out *section) error {
	out.Method = fmt.Sprintf("The narrow table. A move of %s rows is stopped, and %s transactions each update one of %s rows. "+
		"bucketshift is timed from the start of the command that resumes it, until the target has every write.",
		humanize.Comma(l.Rows), humanize.Comma(int64(l.Backlog)), humanize.Comma(keys))
	return out.inTurns(1, []contender{ours, native, triggers}, func(who contender) error {
		return l.withBinary(ctx, narrow(l.Rows), func(ctx context.Context, o *shipped) error {
			f := o.follower(who)
			if err := o.limited(f.sync)(ctx); err != nil {
				return err
			}
			for round := range (l.Rounds + 1) / 2 { // fewer, since a backlog takes longer to write than to apply
				arrived, err := o.writeBacklog(ctx, who == ours, keys, round)
				if err != nil {
					return err
				}
				var took, sending time.Duration
				err = within(ctx, l.Limit, func(ctx context.Context) error {
					return f.resume(ctx, func(ctx context.Context) error {
						began := time.Now()
						at, err := arrived(ctx)
						if took = at.Sub(began); err == nil {
							sending, err = o.backendsCPU(ctx, "backend_type", "walsender")
						}
						return err
					})
				})
				if err != nil {
					return err
				}
				out.add(catchUp, "transactions/s", who, float64(l.Backlog)/took.Seconds())
				if sending > 0 {
					out.add("the most that the source's walsender could send, by its CPU time", "transactions/s", who, float64(l.Backlog)/sending.Seconds())
				}
			}
			return nil
		})
	})
}

func (o *shipped) follower(who contender) follower {
	switch who {
	case ours:
		return follower{
			sync: func(ctx context.Context) error { return inOrder(ctx, o.start, o.ready, o.trimSlot, o.stop) },
			resume: func(ctx context.Context, timed step) error {
				return inOrder(ctx, o.start, o.whileHeld(timed), o.ready, o.trimSlot, o.stop)
			},
		}
	case native:
		return follower{
			sync: func(ctx context.Context) error {
				return inOrder(ctx, o.pipe, statement(o.target.db, "ANALYZE items"), o.publish)
			},
			resume: func(ctx context.Context, timed step) error {
				if err := o.withSubscription(ctx, false, timed); err != nil {
					return err
				}
				// With the old slot, the next round would read this backlog again.
				return inOrder(ctx, o.dropSlots, o.createSlot)
			},
		}
	default:
		t := newTriggered(o.site, app{})
		return follower{
			sync: t.copyAndCatchUp,
			resume: func(ctx context.Context, timed step) error {
				group, ctx := errgroup.WithContext(ctx)
				group.Go(func() error { return timed(ctx) })
				group.Go(func() error { return t.log.drain(ctx) })
				return group.Wait()
			},
		}
	}
}

// trimSlot gives the move's slot a moment to let go of the WAL so far, which the next round would otherwise read again.
// A slot restarts from a record of the running transactions. The server writes one every 15 s, or for a new slot.
func (s *site) trimSlot(ctx context.Context) error {
	var end string
	if err := s.source.db.QueryRow(ctx, `SELECT pg_current_wal_lsn()::text`).Scan(&end); err != nil {
		return err
	}
	for trimmed, began := false, time.Now(); !trimmed && time.Since(began) < 2*s.Window; {
		err := inOrder(ctx, statement(s.source.db, `
			SELECT pg_drop_replication_slot(slot_name) FROM pg_create_logical_replication_slot(current_database(), 'pgoutput', true)`), wait(s.Window/4))
		if err != nil {
			return err
		}
		err = s.source.db.QueryRow(ctx, `
			SELECT coalesce(bool_and(restart_lsn >= $1::text::pg_lsn), true) FROM pg_replication_slots WHERE database = current_database()`, end).Scan(&trimmed)
		if err != nil {
			return err
		}
	}
	return nil
}

// arrival waits until the target has every write, and says when it had.
type arrival func(context.Context) (time.Time, error)

func (s *site) writeBacklog(ctx context.Context, guarded bool, keys int64, seed int) (arrival, error) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	ids := make([]int64, s.Backlog)
	for i := range ids {
		ids[i] = 1 + random.Int64N(keys)
		s.ledger.record(s.tenant, updated(ids[i]))
	}
	if _, err := s.source.db.Exec(ctx, `CALL backlog($1, $2)`, ids, guarded); err != nil {
		return nil, err
	}
	return s.writeLastRow(ctx, guarded)
}

// writeLastRow writes once more, which also flushes the WAL. That row is cheap to watch, and the ledger then decides.
func (s *site) writeLastRow(ctx context.Context, guarded bool) (arrival, error) {
	var version int64
	var pipeline pgx.Batch
	if guarded {
		pipeline.Queue("SELECT bucketshift.enter($1)", s.bucket())
	}
	pipeline.Queue(updateItem+" RETURNING row_version", s.tenant, 1).QueryRow(func(row pgx.Row) error { return row.Scan(&version) })
	if err := s.source.db.SendBatch(ctx, &pipeline).Close(); err != nil {
		return nil, err
	}
	s.ledger.record(s.tenant, updated(1))
	return func(ctx context.Context) (time.Time, error) {
		for {
			err := await(ctx, s.target.db, 5*time.Millisecond, `SELECT EXISTS (SELECT FROM items WHERE tenant_id = 1 AND id = 1 AND row_version >= $1)`, version)
			if err != nil {
				return time.Time{}, err
			}
			at := time.Now() // of the check's snapshot
			if err := s.checkTarget(ctx); !errors.Is(err, errWrongRows) {
				return at, err
			}
		}
	}, nil
}
