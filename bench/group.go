package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
)

const (
	tenantRows = 100 // of a small tenant; one in ten is an event
	loneMoves  = 9

	oneLarge  contender = "one tenant with as many rows"
	oneSmall  contender = "one small tenant"
	inAGroup  contender = "small tenants"
	wholeTidy           = "cleanup"
	wavePause           = "pause of a tenant"
	scans               = "passes over the table without an index"
)

// tenancy is so many tenants of so many rows. They are numbered downwards from 1, so that the ledger has them among those that move.
type tenancy struct{ tenants, rows int64 }

func (y tenancy) items() int64 { return y.rows - y.rows/10 }

// subject has items, which the key indexes by tenant, and events, which nothing does.
func (y tenancy) subject() subject {
	const rowHash = "(hashtextextended(concat(tenant_id, ' ', id), 0) >> 40)"
	return subject{
		schema: narrowSQL + `CREATE TABLE events (id bigint PRIMARY KEY, tenant_id bigint NOT NULL, payload text NOT NULL) WITH (autovacuum_enabled = false);`,
		seed: fmt.Sprintf(`
			INSERT INTO items (tenant_id, id, payload) SELECT %d, id, '' FROM generate_series(1, %d) id;
			INSERT INTO items (tenant_id, id, payload) SELECT t, id, repeat(md5(id::text), 3) FROM generate_series(%d, 1) t, generate_series(1, %d) id;
			INSERT INTO events SELECT n, 1 - n %% %d, md5(n::text) FROM generate_series(1, %d) n`,
			firstStaying, neighbourRows, 2-y.tenants, y.items(), y.tenants, y.tenants*(y.rows/10)),
		config: "bucket_column = 'tenant_id'\n" + narrowRules,
		sums: `
			SELECT count(*), coalesce(sum(row_version), 0), coalesce(sum(balance), 0), coalesce(sum(` + rowHash + ` * row_version), 0),
			       coalesce(sum(hashtextextended(payload, ` + rowHash + `) >> 32), 0)
			  FROM (SELECT tenant_id, id, row_version, balance, payload FROM items UNION ALL SELECT tenant_id, id, 0, 0, payload FROM events) rows
			 WHERE tenant_id BETWEEN $1 AND $2`,
		companions: y.tenants - 1,
	}
}

// load updates any item of any tenant, 300 times a second.
func (y tenancy) load() load {
	work := func(ctx context.Context, tx pgx.Tx, tenant int64) (sums, error) {
		var rowHash int64
		err := tx.QueryRow(ctx, `
			UPDATE items SET row_version = row_version + 1, balance = balance + m.rowHash
			  FROM (SELECT hashtextextended(concat($1::bigint, ' ', $2::bigint), 0) >> 40) m(rowHash) WHERE tenant_id = $1 AND id = $2 RETURNING m.rowHash`,
			tenant, 1+rand.Int64N(map[bool]int64{true: neighbourRows, false: y.items()}[tenant == firstStaying])).Scan(&rowHash)
		return updated(rowHash), err
	}
	return load{own: team{writers: 8, rate: 300, work: work}, others: team{writers: 2, rate: 50, work: work}, neighbour: func() int64 { return firstStaying }}
}

func (l *lab) withTenancy(ctx context.Context, y tenancy, work func(context.Context, *shipped) error) error {
	return l.withSite(ctx, y.subject(), func(ctx context.Context, s *site) error {
		return s.withClient(func(o *shipped) error { return work(ctx, o) })
	})
}

func measureGroup(ctx context.Context, l *lab, out *section) error {
	y := tenancy{l.Tenants, tenantRows}
	out.Method = fmt.Sprintf("%s small tenants of %d rows are moved by one command and cleaned up by another, under 300 updates a second. "+
		"So is one tenant with as many rows. %d small tenants are also moved one by one, under the same load.", humanize.Comma(y.tenants), y.rows, loneMoves)
	err := out.inTurns(l.Rounds, []contender{oneLarge, inAGroup}, func(who contender) error {
		return l.moveAll(ctx, map[contender]tenancy{oneLarge: {1, y.tenants * y.rows}, inAGroup: y}[who], who, out)
	})
	if err != nil {
		return err
	}
	return out.try(oneSmall, func(contender) error {
		return l.withTenancy(ctx, y, func(ctx context.Context, o *shipped) error {
			err := o.underLoad(ctx, y, func(ctx context.Context) error {
				for n := range min(loneMoves, y.tenants) {
					if err := o.limited(o.command("move", "--to", o.target.shard, "--buckets-from", o.list(1-n, 1-n)))(ctx); err != nil {
						return err
					}
				}
				return nil
			})
			return errors.Join(err, o.addPauses(ctx, oneSmall, out))
		})
	})
}

func measureTenfoldGroup(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("As in the section on a group, with %s and with %s tenants. Each has 10 rows, so that the cost of a tenant shows.", humanize.Comma(l.Tenants), humanize.Comma(10*l.Tenants))
	return out.inTurns(1, []contender{onefold, tenfold}, func(who contender) error {
		return l.moveAll(ctx, tenancy{map[contender]int64{onefold: 1, tenfold: 10}[who] * l.Tenants, 10}, who, out)
	})
}

// moveAll moves every tenant, and deletes the old copies.
func (l *lab) moveAll(ctx context.Context, y tenancy, who contender, out *section) error {
	return l.withTenancy(ctx, y, func(ctx context.Context, o *shipped) error {
		var move, status, cleanup window
		var moved, cleaned outcome
		var passes float64
		countPasses := func(sign float64) step {
			return func(ctx context.Context) error {
				n, err := o.eventsRead(ctx)
				passes += sign * n / float64(y.tenants*(y.rows/10))
				return err
			}
		}
		err := o.underLoad(ctx, y, countPasses(-1), move.during(o.lengthy(&moved, "move", "--to", o.target.shard, "--buckets-from", o.list(o.first(), o.tenant))),
			countPasses(1), status.during(o.command("status")), cleanup.during(o.lengthy(&cleaned, "cleanup", "--all", "--now")))
		if err != nil {
			return err
		}
		o.owner = o.target
		if err := errors.Join(o.checkOwners(ctx), o.check(ctx, o.source, o.first(), o.tenant, sums{})); err != nil {
			return err
		}
		out.add(wholeMove, "s", who, move.seconds())
		out.add(wholeTidy, "s", who, cleanup.seconds())
		out.add("status --json", "s", who, status.seconds())
		out.add(scans, "", who, passes)
		out.addMemory(who, outcome{peak: max(moved.peak, cleaned.peak)})
		return o.addPauses(ctx, who, out)
	})
}

// measureSplit is the usual job: half of a server goes to another.
func measureSplit(ctx context.Context, l *lab, out *section) error {
	y := tenancy{4 * l.Tenants, tenantRows}
	out.Method = fmt.Sprintf("%s small tenants are on one server. Under 300 updates a second, rebalance evens out their count, and one cleanup follows.", humanize.Comma(y.tenants))
	return out.try(ours, func(contender) error {
		return l.withTenancy(ctx, y, func(ctx context.Context, o *shipped) error {
			var move, cleanup window
			var moved, cleaned outcome
			err := o.underLoad(ctx, y, move.during(o.lengthy(&moved, "rebalance", "--by", "count", "--threshold", "0.1%", "--yes")),
				cleanup.during(o.lengthy(&cleaned, "cleanup", "--all", "--now")))
			if err != nil {
				return err
			}
			share, err := o.checkSplit(ctx, y)
			if err != nil {
				return err
			}
			out.add(wholeMove, "s", ours, move.seconds())
			out.add(wholeTidy, "s", ours, cleanup.seconds())
			out.add(offEven, "%", ours, 100*max(share-0.5, 0.5-share))
			out.addMemory(ours, outcome{peak: max(moved.peak, cleaned.peak)})
			return o.addPauses(ctx, ours, out)
		})
	})
}

const offEven = "tenants on the target, away from half"

// checkSplit wants each tenant whole on its owner and nowhere else, and both servers together as the ledger says. It returns the target's share.
func (o *shipped) checkSplit(ctx context.Context, y tenancy) (float64, error) {
	var total sums
	var tenants [2]int64
	for i, d := range o.sides() {
		var wrong int64
		err := d.db.QueryRow(ctx, `
			SELECT count(*), count(*) FILTER (WHERE rows <> $2 OR NOT bucketshift.owns(tenant_id::text))
			  FROM (SELECT tenant_id, count(*) AS rows FROM (SELECT tenant_id FROM items UNION ALL SELECT tenant_id FROM events) a WHERE tenant_id <= $1 GROUP BY 1) t`,
			o.tenant, y.rows).Scan(&tenants[i], &wrong)
		if err != nil {
			return 0, err
		}
		if wrong > 0 {
			return 0, fmt.Errorf("%w on %s: %d tenants are not whole, or not its own", errWrongRows, d.shard, wrong)
		}
		got, err := o.sumsOf(ctx, d, o.first(), firstStaying)
		if err != nil {
			return 0, err
		}
		total.add(got)
	}
	want := o.ledger.moving
	if want.add(o.ledger.staying); total != want {
		return 0, fmt.Errorf("%w: the servers have %+v, and the writers were told %+v", errWrongRows, total, want)
	}
	return float64(tenants[1]) / float64(y.tenants), nil
}

// underLoad runs steps beside writers who may end on either server.
func (o *shipped) underLoad(ctx context.Context, y tenancy, steps ...step) error {
	c := o.startWriters(ctx, o.write, y.load())
	err := inOrder(c.running, append([]step{func(context.Context) error { return c.awaitAllOn(o.source.shard) }}, steps...)...)
	return errors.Join(c.stop(), err)
}

// lengthy is a command that may take as long as ten moves.
func (o *shipped) lengthy(result *outcome, args ...string) step {
	return func(ctx context.Context) error {
		return within(ctx, 10*o.Limit, func(ctx context.Context) (err error) {
			*result, err = o.run(ctx, args...)
			return err
		})
	}
}

// list writes a file of tenants. If it cannot, the binary says that the file is missing.
func (o *shipped) list(first, last int64) string {
	var text strings.Builder
	for tenant := first; tenant <= last; tenant++ {
		text.WriteString(strconv.FormatInt(tenant, 10) + "\n")
	}
	path := filepath.Join(filepath.Dir(o.configPath), fmt.Sprintf("tenants%d.%d", first, last))
	_ = os.WriteFile(path, []byte(text.String()), 0o600)
	return path
}

// addPauses takes the binary's word, since few tenants are written during their own pause.
func (o *shipped) addPauses(ctx context.Context, who contender, out *section) error {
	var median, longest float64
	err := o.source.db.QueryRow(ctx, `SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY pause_ms), max(pause_ms) FROM bucketshift.move`).Scan(&median, &longest)
	if err == nil {
		out.add(wavePause, "ms", who, median)
		out.add("longest "+wavePause, "ms", who, longest)
	}
	return err
}

// eventsRead waits for the binary's backends to go, and so to report their counts.
func (o *shipped) eventsRead(ctx context.Context) (rows float64, err error) {
	err = await(ctx, o.source.db, 10*time.Millisecond, `
		SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'bucketshift%')`)
	if err != nil {
		return 0, err
	}
	o.source.db.Reset()
	err = o.source.db.QueryRow(ctx, `
		SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'events') FROM pg_stat_user_tables WHERE relname = 'events'`).Scan(&rows)
	return rows, err
}
