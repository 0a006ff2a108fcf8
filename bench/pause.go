package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
)

const (
	// The writers of the pause keep to this many rows, so the load is the same at every size.
	activeRows = 10_000

	uncompared contender = "triggers, less the comparison"
)

func at(what string, rows int64) string { return what + " at " + humanize.Comma(rows) + " rows" }

// measurePause moves two buckets of each size back and forth, one by each design.
func measurePause(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("%d paced writers update the newest %s rows throughout each move. A sample is the longest write around one switch.",
		writerCount, humanize.Comma(activeRows))
	var lanes []lane
	var open func(ctx context.Context) error
	open = func(ctx context.Context) error {
		if len(lanes) == 4 {
			return interleave(ctx, l.Cutovers, lanes)
		}
		name, rows, count := designs[len(lanes)%2], []int64{l.SmallRows, l.Rows}[len(lanes)/2], l.Cutovers
		if name == triggers {
			count = l.TriggerCutovers
		}
		return l.withDesign(ctx, name, rows, func(ctx context.Context, s *site, d design) error {
			lanes = append(lanes, lane{count: count, run: func(ctx context.Context) error { return cutOverOnce(ctx, s, name, d, out) }})
			return open(ctx)
		})
	}
	return open(ctx)
}

type lane struct {
	count int
	run   func(context.Context) error
}

// interleave spreads each lane's runs evenly over the rounds.
func interleave(ctx context.Context, rounds int, lanes []lane) error {
	for round := range rounds {
		for _, l := range lanes {
			if round*l.count%rounds < l.count {
				if err := l.run(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func cutOverOnce(ctx context.Context, s *site, name contender, d design, out *section) error {
	if o, ok := d.(*shipped); ok {
		o.flags = []string{"--force"} // saves reading the old copy once more before each move
	}
	var whole window
	c, err := s.withWriters(ctx, d.write, load{keys: activeRows, paced: true}, whole.during(d.move))
	if err != nil {
		return err
	}
	if err := s.checkOwner(ctx); err != nil {
		return err
	}
	own, _ := c.latencies(whole)
	out.add(at("pause", s.rows), "ms", name, ms(c.pause()))
	out.add(at("longest write of the whole move", s.rows), "ms", name, quantile(own, 1))
	if t, ok := d.(*triggered); ok {
		out.add(at("pause", s.rows), "ms", uncompared, ms(c.pause()-t.compared))
		return s.emptyTarget(ctx) // it cannot move onto an old copy
	}
	return nil
}
