package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// contender names a line of the report.
type contender string

const (
	ours     contender = "bucketshift"
	triggers contender = "triggers"
	native   contender = "subscription"
)

// design is a way to move a bucket under live writes.
type design interface {
	write(ctx context.Context, tenant int64, work func(pgx.Tx) error) error
	// move goes all the way, and makes the other side the site's owner.
	move(ctx context.Context) error
	// start begins a move that stays in sync until cutOver. ready waits until it has caught up.
	start(ctx context.Context) error
	ready(ctx context.Context) error
	cutOver(ctx context.Context) error
	close()
}

var designs = []contender{ours, triggers}

func (l *lab) withDesign(ctx context.Context, name contender, rows int64, work func(ctx context.Context, s *site, d design) error) error {
	return l.withSite(ctx, rows, func(ctx context.Context, s *site) error {
		open := s.openOurs
		if name == triggers {
			open = s.openTriggers
		}
		d, err := open(ctx)
		if err != nil {
			return err
		}
		defer d.close()
		return work(ctx, s, d)
	})
}

// app is an application's pools.
type app [2]*pgxpool.Pool

func (s *site) openApp(ctx context.Context) (a app, err error) {
	for i := range a {
		cfg, err := pgxpool.ParseConfig(s.sides[i].url)
		if err != nil {
			return a, err
		}
		configureApp(shardNames[i], cfg)
		if a[i], err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
			return a, err
		}
	}
	return a, a.warm(ctx)
}

// warm has every connection prepare the write, as in an application that has been running.
func (a app) warm(ctx context.Context) error {
	return bothSides(func(i int) (err error) {
		for range a[i].Config().MaxConns {
			conn, failed := a[i].Acquire(ctx)
			if failed != nil {
				return failed
			}
			defer conn.Release()
			_, failed = conn.Exec(ctx, updateSQL, 0, 0)
			err = errors.Join(err, failed)
		}
		return err
	})
}

func (a app) close() { pg.ClosePools(a[:]...) }

// task is work in the background.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func background(ctx context.Context, work func(context.Context) error) *task {
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = work(ctx)
	}()
	return t
}

func (t *task) wait(context.Context) error {
	<-t.done
	return t.err
}

func (t *task) abandon() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}
