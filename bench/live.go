package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

const megabyte = 1 << 20

// measureLive follows whole moves under writes to every part of the bucket.
func measureLive(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("A bucket of %s rows moves to an empty target, while %d paced writers update any of its rows.", humanize.Comma(l.Rows), writerCount)
	for round := range l.Rounds {
		for _, name := range rotated(designs, round) {
			err := l.withDesign(ctx, name, l.Rows, func(ctx context.Context, s *site, d design) error { return s.moveLive(ctx, name, d, out) })
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func (s *site) moveLive(ctx context.Context, name contender, d design, out *section) error {
	var before, move window
	var retained float64
	c, err := s.withWriters(ctx, d.write, load{keys: s.rows, paced: true}, func(ctx context.Context) error {
		return inOrder(ctx, wait(s.Window/4), before.during(wait(s.Window/2)), move.during(s.watchingSlots(&retained, d.move)), wait(s.Window/4))
	})
	if err != nil {
		return err
	}
	if err := s.checkOwner(ctx); err != nil {
		return err
	}
	own, neighbours := c.latencies(move)
	ownBefore, _ := c.latencies(before)
	out.add("whole move", "s", name, move.to.Sub(move.from).Seconds())
	out.add("pause", "ms", name, ms(c.pause()))
	out.add("p99 of the bucket's writes before the move", "ms", name, quantile(ownBefore, 0.99))
	out.add("p99 of the bucket's writes", "ms", name, quantile(own, 0.99))
	out.add("p99 of another tenant's writes", "ms", name, quantile(neighbours, 0.99))
	out.add("peak WAL retained by a slot", "MB", name, retained/megabyte)
	out.Traces = append(out.Traces, c.trace(name, before.from, move))
	return nil
}

// watchingSlots notes the most WAL that a slot of the source retains during work.
func (s *site) watchingSlots(peak *float64, work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		db := s.source().db
		moved := background(ctx, work)
		defer moved.abandon()
		for {
			select {
			case <-moved.done:
				return moved.err
			case <-time.After(100 * time.Millisecond):
			}
			err := db.QueryRow(ctx, `
				SELECT greatest($1::float8, max(pg_current_wal_insert_lsn() - restart_lsn)) FROM pg_replication_slots WHERE database = current_database()`,
				*peak).Scan(peak)
			if err != nil {
				return err
			}
		}
	}
}

// trace is write latency over time, in seconds from the start of the move.
type trace struct {
	Contender contender `json:"contender"`
	From      float64   `json:"from"`
	End       float64   `json:"end"` // of the move
	PauseMS   float64   `json:"pause_ms"`
	LongestMS []float64 `json:"longest_ms"` // of the writes that ended in each step; 0 if none did
}

const traceStep = 25 * time.Millisecond

func (c *crowd) trace(name contender, from time.Time, move window) trace {
	t := trace{Contender: name, From: from.Sub(move.from).Seconds(), End: move.to.Sub(move.from).Seconds(), PauseMS: ms(c.pause())}
	for _, writes := range c.writes[:writerCount] {
		for _, w := range writes {
			if step := int(w.began.Add(w.took).Sub(from) / traceStep); step >= 0 {
				t.LongestMS = append(t.LongestMS, make([]float64, max(0, step+1-len(t.LongestMS)))...)
				t.LongestMS[step] = max(t.LongestMS[step], rounded(ms(w.took)))
			}
		}
	}
	return t
}
