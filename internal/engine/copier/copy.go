package copier

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// Rows is some of a table's rows.
type Rows struct {
	Scope tenancy.Set
	Table *schema.Table
	Where string // under the alias t
	// Flow, if given, learns of the bytes as they pass, and may hold them up.
	Flow func(bytes int64) error
}

// Loaded counts what Load has written, once the transaction's pipeline is back.
type Loaded struct{ Rows, Bytes int64 }

// Load copies rows into a transaction on the target. When it returns, the source has durably committed all that was read.
// It takes one range, or several of tables that follow none. An error then does not say which of them it is about.
func Load(ctx context.Context, source *pgxpool.Pool, tx *pipeline.Tx, ranges ...Rows) (loaded []Loaded, err error) {
	pin := pg.Unpin(&tx.Pipeline)
	if ranges[0].Table.Follows == nil {
		loaded, err = relay(ctx, source, tx, ranges, func(r Rows) string { return r.Table.Name.SQL() })
	} else {
		loaded, err = loadFollower(ctx, source, tx, ranges[0])
	}
	if err == nil {
		pin()
	} else if len(ranges) == 1 {
		err = &pipeline.Failure{Subject: ranges[0].Table, Err: err}
	}
	return loaded, err
}

func loadFollower(ctx context.Context, source *pgxpool.Pool, tx *pipeline.Tx, rows Rows) ([]Loaded, error) {
	t := rows.Table
	// A follower may be newer than the copy of its parent. It is left out here, and comes when the parent does.
	columns := schema.Select("", t.Stored)
	loaded, err := Stage(ctx, source, tx, rows)
	if err != nil {
		return nil, err
	}
	tx.Once(fmt.Sprintf(`
		WITH kept AS (INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %[2]s FROM `+Staged+` t WHERE %s RETURNING true)
		SELECT count(*) FROM kept`, t.Name.SQL(), columns, rows.Scope.Filter(t, "t"))).Each(func(row pipeline.Row) { loaded.Rows = row.Int(0) })
	tx.Once("DROP TABLE " + Staged)
	err = tx.Flush(ctx)
	return []Loaded{loaded}, err
}

// Staged is the temporary table that Stage makes, and its caller drops.
const Staged = "pg_temp.bucketshift_chunk"

// Stage is Load into that table. It belongs after pg.Unpin.
func Stage(ctx context.Context, source *pgxpool.Pool, tx *pipeline.Tx, rows Rows) (Loaded, error) {
	tx.Once(fmt.Sprintf("CREATE TEMPORARY TABLE %s AS SELECT %s FROM %s WITH NO DATA", Staged, schema.Select("", rows.Table.Stored), rows.Table.From()))
	loaded, err := relay(ctx, source, tx, []Rows{rows}, func(Rows) string { return Staged })
	if err != nil {
		return Loaded{}, err
	}
	return loaded[0], nil
}

// These types have one binary form on every server and version. Others can hold OIDs, or have none.
var portable = regexp.MustCompile(`^(smallint|integer|bigint|real|double precision|numeric|boolean|text|character( varying)?|bytea|uuid|` +
	`date|time(stamp)? with(out)? time zone|interval|jsonb?|inet|cidr)(\[\])?$`)

func format(t *schema.Table) string {
	if slices.ContainsFunc(t.Stored, func(c *schema.Column) bool { return !portable.MatchString(c.Base) }) {
		return "(FORMAT text)"
	}
	return "(FORMAT binary)"
}

func (r Rows) copyOut() string {
	return fmt.Sprintf("COPY (SELECT %s FROM %s t WHERE %s) TO STDOUT %s", schema.Select("t", r.Table.Stored), r.Table.From(), r.Where, format(r.Table))
}

func (r Rows) copyIn(into string) string {
	return fmt.Sprintf("COPY %s (%s) FROM STDIN %s", into, schema.Select("", r.Table.Stored), format(r.Table))
}
