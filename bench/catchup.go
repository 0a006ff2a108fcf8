package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
)

const (
	hotKeys = 5000

	decodingAlone contender = "decoding alone"

	catchUpSpread = "catch-up, keys rarely repeated"
	catchUpHot    = "catch-up, 5,000 hot keys"
)

// measureCatchUp has each contender work off the same backlog.
func measureCatchUp(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("A backlog of %s single-row UPDATE transactions on a bucket of %s rows, with no writer running.",
		humanize.Comma(int64(l.Backlog)), humanize.Comma(l.Rows))
	return l.withSite(ctx, l.Rows, func(ctx context.Context, s *site) error {
		if err := inOrder(ctx, s.pipe, s.settle); err != nil {
			return err
		}
		// The first write to a page after a checkpoint costs more, so one round goes unreported.
		if err := s.catchUpOurs(ctx, s.backlog(s.rows, 0), func(contender, time.Duration) {}); err != nil {
			return err
		}
		for round := range l.Rounds {
			for _, name := range []string{catchUpSpread, catchUpHot} {
				ids := s.backlog(map[string]int64{catchUpSpread: s.rows, catchUpHot: min(hotKeys, s.rows)}[name], round+1)
				report := func(who contender, took time.Duration) {
					out.add(name, "transactions/s", who, float64(len(ids))/took.Seconds())
				}
				for _, turn := range rotated([]func(context.Context, []int64, stopwatch) error{s.catchUpOurs, s.catchUpNative, s.catchUpTriggers}, round) {
					if err := turn(ctx, ids, report); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}

type stopwatch func(who contender, took time.Duration)

func (s *site) backlog(keys int64, seed int) []int64 {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	ids := make([]int64, s.Backlog)
	for i := range ids {
		ids[i] = 1 + random.Int64N(keys)
	}
	return ids
}

func (s *site) writeBacklog(ctx context.Context, who contender, ids []int64) error {
	for _, id := range ids {
		s.ledger.record(id)
	}
	if _, err := s.source().db.Exec(ctx, `CALL backlog($1, $2)`, ids, who == ours); err != nil {
		return err
	}
	return pg.Flush(ctx, s.source().db)
}

// lap times work, and reports it if the target is then right.
func (s *site) lap(ctx context.Context, who contender, report stopwatch, work func(context.Context) error) error {
	took, err := timed(ctx, work)
	if err != nil {
		return err
	}
	if err = s.checkTarget(ctx); err == nil {
		report(who, took)
	}
	return err
}

func (s *site) catchUpOurs(ctx context.Context, ids []int64, report stopwatch) error {
	return s.withSlot(ctx, func(slot decoder.Slot, start pg.LSN) error {
		if err := s.writeBacklog(ctx, ours, ids); err != nil {
			return err
		}
		end, err := fence.Watermark(ctx, s.source().db, string(slot))
		if err != nil {
			return err
		}
		decoded, err := timed(ctx, statement(s.source().db, fmt.Sprintf(`
			SELECT count(*) FROM pg_logical_slot_peek_binary_changes('%[1]s', NULL, NULL, 'proto_version', '1', 'messages', 'true', 'publication_names', '%[1]s')`, slot)))
		if err != nil {
			return err
		}
		report(decodingAlone, decoded)
		return s.lap(ctx, ours, report, func(ctx context.Context) error { return s.stream(ctx, slot, start, end) })
	})
}

// stream is the mover's loop. The binary has no way to let a backlog build up.
func (s *site) stream(ctx context.Context, slot decoder.Slot, start, end pg.LSN) error {
	a, err := s.newApplier(ctx, start)
	if err != nil {
		return err
	}
	stream, err := decoder.Start(ctx, decoder.Config{
		Server: s.source().server, Slot: slot, Scope: scope, Tables: s.layout.Moving, From: change.Position{LSN: start},
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	for {
		batch, err := stream.Next(ctx)
		if err != nil {
			return err
		}
		if err := pg.AwaitVisible(ctx, s.source().byKey, batch.XIDs, func() {}); err != nil {
			return err
		}
		if _, err := a.Apply(ctx, batch); err != nil {
			return err
		}
		if stream.Ack(batch.To); batch.To.LSN >= end {
			_, err := a.Settle(ctx, nil)
			return err
		}
	}
}

func (s *site) catchUpNative(ctx context.Context, ids []int64, report stopwatch) error {
	return s.withSlot(ctx, func(slot decoder.Slot, _ pg.LSN) error {
		if err := s.writeBacklog(ctx, native, ids); err != nil {
			return err
		}
		arrived, err := s.markLastWrite(ctx)
		if err != nil {
			return err
		}
		return s.withSubscription(ctx, slot, false, func(ctx context.Context) error { return s.lap(ctx, native, report, arrived) })
	})
}

func (s *site) catchUpTriggers(ctx context.Context, ids []int64, report stopwatch) error {
	log, err := s.startCapture(ctx)
	if err != nil {
		return err
	}
	if err := s.writeBacklog(ctx, triggers, ids); err != nil {
		return err
	}
	if err := s.lap(ctx, triggers, report, log.drain); err != nil {
		return err
	}
	return log.stop(ctx)
}
