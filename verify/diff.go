package verify

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	// A range is digested in bins, by key. Under writes a few of them always differ, and only their rows are sorted and sent.
	rowsPerBin = 32
	maxBins    = 1 << 13
)

// diff is some rows of a table, under the alias t, with both sides' digests of them.
type diff struct {
	table            *schema.Table
	from, where, bin string
	bins             [2][]Digest
}

// newDiff queues the digests of about size rows. A size of 0 gives one bin.
func newDiff(f *Pipelines, t *schema.Table, from, where string, size int64) *diff {
	count := min(maxBins, 1<<bits.Len64(uint64(size/rowsPerBin/2)))
	d := &diff{table: t, from: from, where: where, bin: "0", bins: [2][]Digest{make([]Digest, count), make([]Digest, count)}}
	var groups []string
	if count > 1 {
		d.bin = fmt.Sprintf("(%s & %d)", keyHash(t), count-1)
		groups = []string{d.bin}
	}
	for side, bins := range d.bins {
		d.ask(f.side(side), groups, func(digest Digest, group pipeline.Row) {
			if group == nil {
				bins[0] = digest
			} else {
				bins[group.Int(0)] = digest
			}
		})
	}
	return d
}

// ask queues one side's digest for each value of some expressions. Without any there is one digest, and its group is nil.
func (d *diff) ask(f *pipeline.Pipeline, groups []string, each func(digest Digest, group pipeline.Row)) {
	digest := DigestColumns(schema.Hash(d.table.Compared(), "t"))
	if groups == nil {
		f.Once(fmt.Sprintf("SELECT %s FROM %s t WHERE %s", digest, d.from, d.where)).About(d.table).Each(func(row pipeline.Row) { each(ScanDigest(row), nil) })
		return
	}
	places := pg.List(groups, ", ", func(i int, _ string) string { return strconv.Itoa(i + 1) })
	// The planner cannot know how few groups there are, and might sort the rows.
	f.Add(`SELECT set_config('enable_sort', 'off', true)`)
	f.Once(fmt.Sprintf("SELECT %s, %s FROM %s t WHERE %s GROUP BY %s", strings.Join(groups, ", "), digest, d.from, d.where, places)).
		About(d.table).Each(func(row pipeline.Row) { each(ScanDigest(row[len(groups):]), row[:len(groups)]) })
	f.Add(`SELECT set_config('enable_sort', 'on', true)`)
}

func (d *diff) equal() bool { return slices.Equal(d.bins[source], d.bins[target]) }

func (d *diff) result() Compared {
	if !d.equal() {
		var rows int64
		for _, bin := range d.bins[source] {
			rows += bin.Rows
		}
		return Compared{Source: Digest{Rows: rows}}
	}
	var sum Digest
	for _, bin := range d.bins[source] {
		sum = sum.Plus(1, bin)
	}
	return Compared{Source: sum, Equal: true}
}

// keyHash spreads rows over bins. Numbers and uuids are hashed as they are, which is several times quicker than printing them.
func keyHash(t *schema.Table) string {
	if t.Keyless() {
		return schema.Hash(t.Stored, "t")
	}
	var parts []string
	for i, c := range t.RangeColumns() {
		switch c.Base {
		case "smallint", "integer", "bigint":
			parts = append(parts, fmt.Sprintf("hashint8extended(t.%s::bigint, %d)", pg.Ident(c.Name), i))
		case "uuid":
			parts = append(parts, fmt.Sprintf("uuid_hash_extended(t.%s::uuid, %d)", pg.Ident(c.Name), i))
		default:
			return schema.Hash(t.Key, "t")
		}
	}
	return "(" + strings.Join(append(parts, "0"), " # ") + ")"
}

// printed is a column under the alias t, as text. Unlike a cast, format() spells every type as the server prints it.
func printed(c *schema.Column) string {
	return "format('%s', " + schema.Select("t", []*schema.Column{c}) + ")"
}

// differingRows selects a number, the hash and the key of each row in the bins that differ. The key is text in so many columns.
func (d *diff) differingRows(number, columns int) string {
	var differing []uint32
	for bin, digest := range d.bins[source] {
		if digest != d.bins[target][bin] {
			differing = append(differing, uint32(bin))
		}
	}
	t := d.table
	key := pg.List(t.Key, ", ", func(_ int, c *schema.Column) string { return printed(c) })
	return fmt.Sprintf("SELECT %d, %s, %s FROM %s t WHERE %s AND (%s = ANY ('%s'::bigint[])) IS TRUE",
		number, schema.Hash(t.Compared(), "t"), key+strings.Repeat(", ''", columns-len(t.Key)), d.from, d.where, d.bin, pg.OIDArray(differing))
}

// narrow finds the keys that differ, with one statement on each side for all the diffs. It merges
// the two answers in the order of the rows' hashes, on which servers agree whatever their collations.
func narrow(ctx context.Context, sides Sides, diffs []*diff, found Found) error {
	diffs = slices.DeleteFunc(slices.Clone(diffs), (*diff).equal)
	if len(diffs) == 0 {
		return nil
	}
	columns, keys := 0, make([]*change.Pager, len(diffs))
	for i, d := range diffs {
		columns, keys[i] = max(columns, len(d.table.Key)), found.pager(d.table)
	}
	sql := pg.List(diffs, " UNION ALL ", func(i int, d *diff) string { return d.differingRows(i, columns) }) + " ORDER BY 1, 2"
	var ours, theirs cursor
	defer ours.close()
	defer theirs.close()
	err := pipeline.Both(func() error { return ours.open(ctx, sides.Source, sql) }, func() error { return theirs.open(ctx, sides.Target, sql) })
	passOn := func(c *cursor) error {
		if err := keys[c.diff].Add(c.rows.RawValues()[2:][:len(diffs[c.diff].table.Key)]); err != nil {
			return err
		}
		return c.next()
	}
	for err == nil && (ours.more || theirs.more) {
		switch order := cmp.Or(cmp.Compare(ours.diff, theirs.diff), cmp.Compare(ours.hash, theirs.hash)); {
		case !theirs.more || ours.more && order < 0:
			err = passOn(&ours)
		case !ours.more || order > 0:
			err = passOn(&theirs)
		default:
			err = cmp.Or(ours.next(), theirs.next())
		}
	}
	if err != nil {
		return fmt.Errorf("comparing %s: %w", pg.List(diffs, ", ", func(_ int, d *diff) string { return d.table.String() }), err)
	}
	return flush(keys)
}

type cursor struct {
	rows       pgx.Rows
	more       bool
	diff, hash int64
}

func (c *cursor) open(ctx context.Context, db *pgxpool.Pool, sql string) (err error) {
	if c.rows, err = db.Query(ctx, sql, pgx.QueryExecModeExec); err != nil {
		return err
	}
	return c.next()
}

func (c *cursor) next() error {
	c.more = c.rows.Next()
	if !c.more {
		return c.rows.Err()
	}
	row := pipeline.Row(c.rows.RawValues())
	c.diff, c.hash = row.Int(0), row.Int(1)
	return nil
}

func (c *cursor) close() {
	if c.rows != nil {
		c.rows.Close()
	}
}
