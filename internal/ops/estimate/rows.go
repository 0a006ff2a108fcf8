package estimate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// The rows of a table are counted by the first of these that works, and no step reads a value in TOAST:
//
//  1. An index finds the first rows. For most tenants that is all of them.
//  2. The statistics, if they are current and the buckets are so large a part of the table that ANALYZE has seen them well.
//  3. The index again, as far as the table's allowance of pages goes. That serves a tenant which the statistics do not list.
//  4. A sample of that many pages.
const (
	firstRows = 1000
	// The allowance is a table's part of totalPages, within these bounds. Steps 3 and 4 may each use it up.
	totalPages, leastPages, mostPages = 32768, 16, 4096
	// Where the statistics give the number of rows, a sample of this size gives their widths.
	widthPages = 256
	// ANALYZE reads 30,000 rows, so this part of a table is 600 of them.
	wellSeen   = 0.02
	enoughHits = 10

	// A value of more bytes is in TOAST.
	toastThreshold = 2000
	// Only text and bytea tell their length without being read. Other values are taken to compress by this much, if they are compressed.
	assumedCompression = 3
)

// tally sums up the rows that one query has found.
type tally struct {
	rows, changed, pages float64
	saved, toasted       float64   // bytes that compression has taken out, and that are in TOAST
	columns              []float64 // the stored bytes of each
}

// tableCount counts the moving rows of one table.
type tableCount struct {
	table *schema.Table
	files files

	seen      tally // the best there is for the widths
	rows      float64
	method    Method
	done      bool
	allowance float64
	// What the planner expects.
	planned, plannedWidth float64
}

// counter counts a scope's rows on one server.
type counter struct {
	scope tenancy.Set
	since string // the transaction after which a row counts as changed; "" if that does not matter
	of    map[*schema.Table]*tableCount
}

func (c counter) count(ctx context.Context, db *pgxpool.Pool, all []*tableCount) error {
	allot(all)
	// A table that follows is reached through its parents, so they go first.
	for depth := 0; slices.ContainsFunc(all, func(n *tableCount) bool { return !n.done }); depth++ {
		for _, step := range []func(*schema.Reads, *tableCount){c.askFirst, c.askPlanner, c.askIndex, c.askSample} {
			var f schema.Reads
			for _, n := range all {
				if n.table.Depth == depth && !n.done {
					step(&f, n)
				}
			}
			if err := f.To(ctx, db); err != nil {
				return err
			}
		}
	}
	return nil
}

// allot shares the pages out. What a small table does not need goes to the larger ones.
func allot(all []*tableCount) {
	left := float64(totalPages)
	for i, n := range slices.SortedFunc(slices.Values(all), func(a, b *tableCount) int { return cmp.Compare(a.pages(), b.pages()) }) {
		n.allowance = min(max(left/float64(len(all)-i), leastPages), mostPages)
		if n.table.Follows != nil { // each row of its sample costs a look-up
			n.allowance /= 4
		}
		left -= min(n.allowance, n.pages())
		n.done = n.pages() == 0
	}
}

func (n *tableCount) pages() float64 { return n.files.Bytes / pageBytes }

func (c counter) askFirst(f *schema.Reads, n *tableCount) {
	if c.indexed(n.table) {
		c.askUpTo(f, n, firstRows)
	}
}

func (c counter) askIndex(f *schema.Reads, n *tableCount) {
	if c.indexed(n.table) && n.method != FromStatistics {
		if limit := int64(n.allowance * n.seen.rows / max(n.seen.pages, 1)); limit > firstRows && n.pages() > n.allowance {
			c.askUpTo(f, n, limit)
		}
	}
}

// indexed reports whether the scope's rows can be read without reading any others.
func (c counter) indexed(t *schema.Table) bool {
	if t.Follows == nil {
		return t.Indexed() && t.By != keyspace.ByHash
	}
	return !slices.ContainsFunc(t.Follows, func(link *schema.ForeignKey) bool {
		leads := func(order []string) bool {
			first := slices.IndexFunc(order, func(column string) bool { return slices.Contains(link.Columns, column) })
			return first >= 0 && first <= len(link.When)
		}
		parent := c.of[link.Parent]
		return parent == nil || parent.method != Counted || !c.indexed(link.Parent) ||
			slices.ContainsFunc(t.Leaves(), func(leaf *schema.Table) bool { return !slices.ContainsFunc(leaf.Orders, leads) })
	})
}

func (c counter) askUpTo(f *schema.Reads, n *tableCount, limit int64) {
	f.Lock(n.table)
	// The limit would stop neither a scan of the table that has found nothing yet, nor the making of a bitmap.
	f.Add(`SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true)`)
	rows := fmt.Sprintf("%s LIMIT %d", c.reach(n.table, "t", c.sizes(n.table)), limit)
	askTally(f, n.table, rows, limit == firstRows, func(found tally) {
		n.seen, n.rows, n.done = found, found.rows, found.rows < float64(limit)
	})
}

// reach selects from the scope's rows of t, under alias. OFFSET 0 makes the server go from the parents to their children.
func (c counter) reach(t *schema.Table, alias, list string) string {
	from := fmt.Sprintf("SELECT %s FROM %s %s WHERE ", list, t.From(), alias)
	if t.Follows == nil {
		return from + c.scope.Column(t, alias)
	}
	parent := alias + "p"
	return pg.List(t.Follows, " UNION ALL ", func(_ int, link *schema.ForeignKey) string {
		return fmt.Sprintf("SELECT child.* FROM (%s) %s, LATERAL (%s OFFSET 0) child", c.reach(link.Parent, parent, parent+".*"), parent, from+link.On(alias, parent))
	})
}

func (c counter) askPlanner(f *schema.Reads, n *tableCount) {
	t := n.table
	if n.pages() <= n.allowance {
		return // the sample will be all of it
	}
	f.Of(t, fmt.Sprintf("EXPLAIN (FORMAT JSON) SELECT t.* FROM %s t WHERE %s", t.From(), c.scope.Where(t, "t"))).Scan(func(row pipeline.Row) error {
		var plans [1]struct {
			Plan struct {
				Rows  float64 `json:"Plan Rows"`
				Width float64 `json:"Plan Width"`
			}
		}
		err := json.Unmarshal(row[0], &plans)
		n.planned, n.plannedWidth = plans[0].Plan.Rows*c.scope.Misjudged(), plans[0].Plan.Width
		known := t.Follows == nil && n.files.Current && n.files.Rows > 0 && n.files.Stale < n.planned/4
		if known && n.planned >= max(n.rows, wellSeen*n.files.Rows) && t.By != keyspace.ByHash {
			n.rows, n.method, n.allowance = n.planned, FromStatistics, min(n.allowance, widthPages)
		}
		return err
	})
}

func (c counter) askSample(f *schema.Reads, n *tableCount) {
	t, part := n.table, min(1, n.allowance/n.pages())
	rows := fmt.Sprintf("SELECT %s FROM %s t TABLESAMPLE SYSTEM (%g) REPEATABLE (0) WHERE %s", c.sizes(t), t.From(), 100*part, c.scope.Filter(t, "t"))
	askTally(f, t, rows, false, func(found tally) {
		// The rows that the index has given are the oldest, and may be narrower than the rest.
		if found.rows >= min(n.seen.rows, firstRows/4) {
			n.seen = found
		}
		switch n.done = true; {
		case n.method == FromStatistics:
		case part == 1:
			n.rows = found.rows
		case found.rows >= enoughHits:
			n.rows, n.method = max(n.rows, found.rows/part), Sampled
		default: // with 3 rows more in the sample than it had, it would hardly have had so few
			n.rows, n.method = max(n.rows, min(max(n.planned, found.rows/part), (found.rows+3)/part)), Guessed
		}
	})
}

// sizes lists what askTally sums up, of the row under the alias t.
func (c counter) sizes(t *schema.Table) string {
	changed, saved, toasted := "false", []string{"0::bigint"}, []string{"0::bigint"}
	if c.since != "" {
		changed = fmt.Sprintf("age(t.xmin) < age(%s::xid)", pg.Literal(c.since))
	}
	stored := pg.List(t.Stored, "", func(i int, column *schema.Column) string {
		value := "t." + pg.Ident(column.Name)
		size := fmt.Sprintf("coalesce(pg_column_size(%s), 0)", value)
		switch column.Base {
		case "smallint", "integer", "bigint", "real", "double precision", "boolean", "uuid", "date", "timestamp with time zone", "timestamp without time zone", "enum":
			return fmt.Sprintf(", %s AS c%d", size, i)
		case "text", "character varying", "bytea":
			saved = append(saved, fmt.Sprintf("coalesce(octet_length(%s), 0) - %s", value, size))
		default:
			saved = append(saved, fmt.Sprintf("CASE WHEN pg_column_compression(%s) IS NULL THEN 0 ELSE %d::bigint * %s END", value, assumedCompression-1, size))
		}
		toasted = append(toasted, fmt.Sprintf("CASE WHEN %[1]s > %[2]d THEN %[1]s ELSE 0 END", size, toastThreshold))
		return fmt.Sprintf(", %s AS c%d", size, i)
	})
	return fmt.Sprintf("t.ctid AS place, %s AS changed, %s AS saved, %s AS toasted%s", changed, strings.Join(saved, " + "), strings.Join(toasted, " + "), stored)
}

func askTally(f *schema.Reads, t *schema.Table, rows string, withPages bool, found func(tally)) {
	pages := "0"
	if withPages {
		pages = "count(DISTINCT (place::text::point)[0])"
	}
	sums := pg.List(t.Stored, "", func(i int, _ *schema.Column) string { return fmt.Sprintf(", sum(c%d)", i) })
	f.Of(t, fmt.Sprintf("SELECT count(*), count(*) FILTER (WHERE changed), %s, sum(saved), sum(toasted)%s FROM (%s) r", pages, sums, rows)).Each(func(row pipeline.Row) {
		values := make([]float64, len(row))
		for i := range row {
			values[i], _ = strconv.ParseFloat(string(row[i]), 64) // the sum of no rows is NULL, and so 0
		}
		found(tally{rows: values[0], changed: values[1], pages: values[2], saved: values[3], toasted: values[4], columns: values[5:]})
	})
}
