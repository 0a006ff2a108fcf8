package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
)

// measureLongTransaction shows how far each design gets while an unrelated transaction that has written stays open.
func measureLongTransaction(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("A bucket of %s rows under paced writers. Another tenant's transaction stays open on the source for %s; then the move is finished.",
		humanize.Comma(l.SmallRows), l.Window)
	for round := range l.Rounds {
		for _, name := range rotated(designs, round) {
			for _, early := range []bool{false, true} {
				err := l.withDesign(ctx, name, l.SmallRows, func(ctx context.Context, s *site, d design) error {
					return s.moveBesideLongTransaction(ctx, name, d, early, out)
				})
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
	}
	return nil
}

func (s *site) moveBesideLongTransaction(ctx context.Context, name contender, d design, early bool, out *section) error {
	// It has an id and holds no lock, so that it is in the way of nothing but a snapshot's xmin.
	long, err := s.source().db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer long.Release()
	open := statement(long, "BEGIN; SELECT pg_current_xact_id()")
	var opened, written, arrived sums
	note := func(ctx context.Context) error { opened = s.ledger.read(); return open(ctx) }
	look := func(ctx context.Context) (err error) {
		written = s.ledger.read()
		arrived, err = sumsOf(ctx, s.target().db)
		return err
	}
	steps := []func(context.Context) error{d.start, d.ready, note}
	if early {
		steps = []func(context.Context) error{note, d.start}
	}
	steps = append(steps, wait(s.Window), look, statement(long, "ROLLBACK"), d.ready, d.cutOver)
	if _, err := s.withWriters(ctx, d.write, load{keys: s.rows, paced: true}, func(ctx context.Context) error { return inOrder(ctx, steps...) }); err != nil {
		return err
	}
	if err := s.checkOwner(ctx); err != nil {
		return err
	}
	if early {
		out.add("opened before the move: rows copied meanwhile", "%", name, 100*float64(arrived.Rows)/float64(s.rows))
	} else {
		out.add("opened during the move: writes applied meanwhile", "%", name,
			100*float64(max(0, arrived.Versions-opened.Versions))/float64(max(1, written.Versions-opened.Versions)))
	}
	return nil
}
