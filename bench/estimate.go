package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"
)

// figures are what a dry run estimates, and what is then measured of the move.
type figures struct {
	DiskBytes float64 `json:"disk_bytes"`
	WALBytes  float64 `json:"wal_bytes"`
	Seconds   float64 `json:"seconds"`
	PauseMS   float64 `json:"pause_ms"`
}

var estimated = []struct {
	name, unit string
	of         func(figures) float64
}{
	{"disk", "MB", func(f figures) float64 { return f.DiskBytes / megabyte }},
	{"WAL", "MB", func(f figures) float64 { return f.WALBytes / megabyte }},
	{"time", "s", func(f figures) float64 { return f.Seconds }},
	{"pause", "ms", func(f figures) float64 { return f.PauseMS }},
}

// forecast is a move whose estimate is judged.
type forecast struct {
	what    string
	subject subject
	trip    roundTrip
	load    load
}

func (f forecast) who() contender { return contender(f.what+", ") + f.trip.contender() }

func (p plan) forecasts() (all []forecast) {
	sized := func(rows int64) shape {
		return shape{tables: p.Tables, movers: 1, tiny: p.TinyTenants / 10, rows: rows, neighboursRows: 2 * p.SmallRows}
	}
	small, large := sized(p.SmallRows), sized(p.Rows/5)
	for _, trip := range []roundTrip{0, p.NearAndFar[0]} {
		all = append(all,
			forecast{"narrow, small", narrow(p.SmallRows), trip, load{}},
			forecast{"narrow, large", narrow(p.Rows / 2), trip, narrowLoad(p.Rows/2, p.Rate)},
			forecast{"realistic, small", realistic(small), trip, small.load(p.Tables, p.Rate)},
			forecast{"realistic, large", realistic(large), trip, load{}})
	}
	return all
}

func measureEstimates(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("A dry run and then the move, each time on a new cluster whose target has just had a checkpoint. A small tenant has %d rows; "+
		"a large one has %d in the narrow table, and %d in the realistic database. The large narrow tenant and the small realistic one are written meanwhile. "+
		"Disk is the growth of the target's tables with their indexes, WAL is all that the target writes, and the pause is the one that the binary reports.",
		l.SmallRows, l.Rows/2, l.Rows/5)
	for _, f := range l.forecasts() {
		if err := out.inTurns(l.Rounds, []contender{f.who()}, func(contender) error { return l.judgeForecast(ctx, f, out) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) judgeForecast(ctx context.Context, f forecast, out *section) error {
	return l.withSite(ctx, f.subject, func(ctx context.Context, s *site) error {
		return s.withClient(func(o *shipped) error {
			var dry outcome
			var before, after figures
			var move window
			dryRun := func(ctx context.Context) (err error) {
				dry, err = o.run(ctx, "move", o.bucket(), "--to", o.target.shard, "--dry-run")
				return err
			}
			err := s.withNetwork(ctx, f.trip, func(time.Duration) error {
				_, err := o.withWriters(ctx, o.write, f.load, func(ctx context.Context) error {
					return inOrder(ctx, o.limited(dryRun), statement(s.target.db, "CHECKPOINT"), s.readTarget(&before), move.during(o.limited(o.move)), s.readTarget(&after))
				})
				return err
			})
			if err == nil {
				err = o.checkOwners(ctx)
			}
			if err != nil {
				return err
			}
			got := figures{after.DiskBytes - before.DiskBytes, after.WALBytes - before.WALBytes, move.seconds(), o.last.PauseMS}
			for _, e := range estimated {
				out.add(e.name+", estimated", e.unit, f.who(), e.of(dry.Estimate))
				out.add(e.name+", measured", e.unit, f.who(), e.of(got))
			}
			return nil
		})
	})
}

func (s *site) readTarget(into *figures) step {
	return func(ctx context.Context) error {
		return s.target.db.QueryRow(ctx, `
			SELECT (pg_current_wal_insert_lsn() - '0/0')::float8, coalesce(sum(pg_total_relation_size(relid)), 0)::float8
			  FROM pg_stat_user_tables WHERE schemaname <> 'bucketshift'`).Scan(&into.WALBytes, &into.DiskBytes)
	}
}

// estimateTargets judges each figure by the move for which it is furthest off, in either direction.
func estimateTargets(s *section) (all []target) {
	for _, e := range estimated {
		worst, where := figure{value: 1, measured: true}, contender("")
		for _, f := range s.Plan.forecasts() {
			off := s.median(e.name+", estimated", f.who()).over(s.median(e.name+", measured", f.who()))
			worst.measured, worst.unended = worst.measured && off.measured, worst.unended || off.unended
			if factor := math.Max(off.value, 1/off.value); factor > worst.value {
				worst.value, where = factor, f.who()
			}
		}
		what := strings.TrimSuffix(fmt.Sprintf("how far a dry run's %s is off, at worst: %s", e.name, where), ": ")
		all = append(all, target{what, worst, atMost, 2, "x"})
	}
	return all
}
