package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/retry"
)

const (
	unguarded contender = "no guard"
	migrating contender = "bucketshift, MIGRATING"

	throughput     = "throughput"
	walPerWrite    = "WAL per transaction"
	guardWAL       = "WAL of the guard alone"
	guardMultixact = "multixacts of the guard alone"
)

// measureGuard shows what the application pays while nothing moves. Short turns on the same table even out a machine's moods.
func measureGuard(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("The narrow table, and no move. 16 writers update %s rows flat out, in turns of %s. "+
		"For the line MIGRATING the tenant's guard is put in that state, and nothing reads its messages.", humanize.Comma(l.SmallRows), l.Window/2)
	return l.withSite(ctx, narrow(l.SmallRows), func(ctx context.Context, s *site) error {
		return s.withClient(func(o *shipped) error {
			a := o.app()
			routes := map[contender]route{unguarded: a.direct, ours: o.write, migrating: o.write, triggers: newTriggered(s, a).write}
			// Before any write, whose pages would be pruned meanwhile.
			err := out.inTurns(1, designs, func(who contender) error { return s.guardAlone(ctx, routes[who], who, out) })
			if err != nil {
				return err
			}
			// Both guards have statistics, so that they get the same kind of plan.
			if err := inOrder(ctx, statement(s.source.db, "ANALYZE bucketshift.guard"), a.warm); err != nil {
				return err
			}
			return out.inTurns(5*l.Rounds, []contender{unguarded, ours, migrating, triggers}, func(who contender) error {
				state := "ACTIVE"
				if who == migrating {
					state = "MIGRATING"
				}
				tag, err := s.source.db.Exec(ctx, `UPDATE bucketshift.guard SET state = $1, move_id = 1 WHERE bucket = $2`, state, s.bucket())
				if err != nil || tag.RowsAffected() != 1 {
					return cmp.Or(err, errWrongRows)
				}
				return s.flatOut(ctx, routes[who], who, s.checkOwners, out)
			})
		})
	})
}

func (a app) direct(ctx context.Context, _ int64, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, a[0], work)
}

// measureHeld shows what it pays while the target is kept in sync.
func measureHeld(ctx context.Context, l *lab, out *section) error {
	l = l.forFreshSites()
	out.Method = fmt.Sprintf("The narrow table, fresh each time. 16 writers update %s rows flat out for %s, while a move is held in sync.",
		humanize.Comma(l.SmallRows), l.Window/2)
	return out.inTurns(l.Rounds, []contender{unguarded, ours, triggers, native}, func(who contender) error {
		if who == unguarded || who == native {
			return l.withSite(ctx, narrow(l.SmallRows), func(ctx context.Context, s *site) error {
				return s.withPools(ctx, func(a app) error { return s.withoutGuard(ctx, a, who, out) })
			})
		}
		return l.whileInSync(ctx, who, out)
	})
}

// forFreshSites lengthens the samples, since each begins with new connections, and a short one would mostly time their warming up.
func (l *lab) forFreshSites() *lab {
	longer := *l
	longer.Window *= 4
	return &longer
}

// whileInSync takes one sample of a design's writers while it holds a move.
func (l *lab) whileInSync(ctx context.Context, who contender, out *section) error {
	return l.withDesign(ctx, who, l.SmallRows, func(ctx context.Context, s *site, d design) error {
		if err := s.limited(d.start, d.ready)(ctx); err != nil {
			return err
		}
		return s.flatOut(ctx, d.write, who, s.limited(d.cutOver, s.checkOwners), out)
	})
}

func (s *site) withoutGuard(ctx context.Context, a app, who contender, out *section) error {
	if who == unguarded {
		return s.flatOut(ctx, a.direct, who, s.checkOwners, out)
	}
	if err := inOrder(ctx, s.pipe, s.publish); err != nil {
		return err
	}
	return s.withSubscription(ctx, false, func(ctx context.Context) error {
		return s.flatOut(ctx, a.direct, who, s.limited(func(ctx context.Context) error {
			arrived, err := s.writeLastRow(ctx, false)
			if err == nil {
				_, err = arrived(ctx)
			}
			return err
		}), out)
	})
}

// counters are a server's, so they include whatever else it does.
type counters struct {
	wal, multixacts float64
	cpu             time.Duration
}

func (s *site) counted(ctx context.Context, work step) (counters, error) {
	var before, after counters
	read := func(c *counters) step {
		return func(ctx context.Context) (err error) {
			if c.cpu, err = s.cpu(ctx); err != nil {
				return err
			}
			return s.source.db.QueryRow(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0')::float8, mxid_age('1')::float8`).Scan(&c.wal, &c.multixacts)
		}
	}
	err := inOrder(ctx, read(&before), work, read(&after))
	return counters{after.wal - before.wal, after.multixacts - before.multixacts, after.cpu - before.cpu}, err
}

// flatOut takes one sample, which counts if check passes once the writers have stopped.
func (s *site) flatOut(ctx context.Context, through route, who contender, check step, out *section) error {
	var measured window
	var used counters
	c, err := s.withWriters(ctx, through, narrowLoad(s.SmallRows, 0), func(ctx context.Context) (err error) {
		if err = retry.Sleep(ctx, s.Window/8); err == nil {
			err = measured.during(func(ctx context.Context) (err error) {
				used, err = s.counted(ctx, wait(s.Window/2))
				return err
			})(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := check(ctx); err != nil {
		return err
	}
	own, others := measured.latencies(c.own), measured.latencies(c.others)
	out.add(throughput, "transactions/s", who, float64(len(own))/measured.seconds())
	out.add("p99 of the tenant's writes", "ms", who, quantile(own, 0.99))
	out.add(othersP99, "ms", who, quantile(others, 0.99))
	count := float64(max(1, len(own)+len(others)))
	out.add(walPerWrite, "bytes", who, used.wal/count)
	if used.cpu > 0 {
		out.add("CPU time per transaction, of the writers and their backends", "µs", who, float64(used.cpu.Microseconds())/count)
	}
	return nil
}

// guardAlone has every connection pass the guard and write nothing.
func (s *site) guardAlone(ctx context.Context, through route, who contender, out *section) error {
	each := int(s.Window / (20 * time.Millisecond))
	pass := func(ctx context.Context) error {
		var group errgroup.Group
		for range appConns {
			group.Go(func() (err error) {
				for n := 0; n < each && err == nil; n++ {
					err = through(ctx, s.tenant, func(pgx.Tx) error { return nil })
				}
				return err
			})
		}
		return group.Wait()
	}
	// The first reads of a new database's catalog prune its pages, which is not the guard's doing.
	if err := pass(ctx); err != nil {
		return err
	}
	for range s.Rounds {
		used, err := s.counted(ctx, pass)
		if err != nil {
			return err
		}
		out.add(guardWAL, "bytes/transaction", who, used.wal/float64(each*appConns))
		out.add(guardMultixact, "per transaction", who, used.multixacts/float64(each*appConns))
	}
	return nil
}
