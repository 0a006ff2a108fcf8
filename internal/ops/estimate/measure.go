package estimate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	// Sessions report their writes about once a second, so the counters are watched for at least that long.
	writeWindow = time.Second
	// A column whose correlation is at least this arrives in order.
	inOrder = 0.9
	// What a value is taken to have, where no row was seen.
	unknownColumn = 8
	// COPY sends a length before each value.
	lengthBytes = 4
)

// Group is buckets that would travel together.
type Group struct {
	Source, Target string
	Buckets        []string
}

// Measurement is a group's Facts, without their Config and Cluster.
type Measurement struct {
	Facts

	source *cluster.Shard
	counts []*tableCount
	at     time.Time // when the counters of writes were read
}

// Measure looks at a group's tables on both shards, and at its rows on the source's standby, or else on the source.
func Measure(ctx context.Context, c *cluster.Cluster, g Group) (m *Measurement, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	err = pg.RetryAfterGivingWay(ctx, func() (err error) {
		m, err = measure(ctx, c, g)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("estimating a move from %s to %s: %w", g.Source, g.Target, err)
	}
	return m, nil
}

func measure(ctx context.Context, c *cluster.Cluster, g Group) (*Measurement, error) {
	source, err := c.Shard(ctx, g.Source)
	if err != nil {
		return nil, err
	}
	target, err := c.Shard(ctx, g.Target)
	if err != nil {
		return nil, err
	}
	layout, err := c.Layout(ctx, source, g.Buckets...)
	if err != nil {
		return nil, err
	}
	var ours, theirs []*files
	err = pipeline.Both(
		func() (err error) { ours, err = readFiles(ctx, source.DB, layout.Moving); return err },
		func() (err error) { theirs, err = readFiles(ctx, target.DB, layout.Moving); return err })
	if err != nil {
		return nil, err
	}
	m := &Measurement{source: source, at: time.Now()}
	m.Facts = Facts{Source: g.Source, Target: g.Target, Buckets: len(g.Buckets), WholeTables: layout.WholeTables(), SharedTables: len(layout.Shared)}
	copied, since, err := oldCopy(ctx, c, source, g)
	if err != nil {
		return nil, err
	}
	fallback, err := standby.Estimate(ctx, source.Server, source.DB, func(ctx context.Context, from standby.Source) error {
		rows := counter{scope: c.Scope(g.Buckets...), since: since, of: map[*schema.Table]*tableCount{}}
		m.counts = make([]*tableCount, len(ours))
		for i, t := range layout.Moving {
			m.counts[i] = &tableCount{table: t, files: *cmp.Or(ours[i], &files{FillFactor: 1})}
			rows.of[t] = m.counts[i]
		}
		return rows.count(ctx, from.DB, m.counts)
	})
	if fallback != "" {
		zerolog.Ctx(ctx).Warn().Msg(fallback)
	}
	if err != nil {
		return nil, err
	}
	for i, n := range m.counts {
		m.Tables = append(m.Tables, n.facts(theirs[i], copied))
	}
	return m, nil
}

// oldCopy returns the part of the buckets of which the target keeps a copy, and the transaction by which the source took them over.
func oldCopy(ctx context.Context, c *cluster.Cluster, source *cluster.Shard, g Group) (part float64, since string, err error) {
	copies, err := c.Catalog.Copies(ctx, catalog.Which{Shard: g.Target})
	if err != nil {
		return 0, "", c.Catalog.Explain(err)
	}
	kept := c.Scope(catalog.CopiedBuckets(copies)...)
	copied := seq.Filter(g.Buckets, kept.Has)
	if c.Space.Intervals() {
		copied = c.Space.Overlapping(g.Buckets, kept.Buckets())
	}
	if len(copied) == 0 {
		return 0, "", nil
	}
	// An interval that is no bucket yet has no guard. None of its rows then counts as changed.
	err = source.DB.QueryRow(ctx, `SELECT coalesce((SELECT xmin::text FROM bucketshift.guard WHERE bucket = ANY ($1::text[]) ORDER BY age(xmin) LIMIT 1), '')`, copied).Scan(&since)
	return float64(len(copied)) / float64(len(g.Buckets)), since, err
}

// facts puts together what is known of a table. onTarget is nil if the target lacks it.
func (n *tableCount) facts(onTarget *files, copied float64) Table {
	t := Table{Rows: n.rows, Method: n.method, Leaves: len(n.table.Leaves()), FillFactor: n.files.FillFactor, Missing: onTarget == nil}
	onTarget = cmp.Or(onTarget, &files{})
	t.Empty = onTarget.Bytes == 0
	seen, widths := max(n.seen.rows, 1), map[string]float64{}
	for i, bytes := range n.seen.columns {
		widths[n.table.Stored[i].Name] = bytes / seen
		t.Stored += bytes / seen
	}
	if n.seen.rows == 0 {
		t.Stored = cmp.Or(n.plannedWidth, float64(unknownColumn*len(n.table.Stored)))
	}
	t.Toasted, t.Raw = n.seen.toasted/seen, t.Stored+n.seen.saved/seen+float64(lengthBytes*len(n.table.Stored))
	if !t.Empty {
		t.Kept = copied * t.Rows * (1 - n.seen.changed/seen)
	}
	for _, x := range n.files.Indexes {
		index := Index{BTree: x.BTree, Primary: x.Primary, Covers: x.Covers, SourceBytes: x.Bytes / n.allRows(t), TargetBytes: onTarget.indexBytes(x.Definition)}
		if !slices.Contains(x.Columns, "") {
			for _, column := range x.Columns {
				index.KeyBytes += cmp.Or(widths[column], unknownColumn)
			}
		}
		first := 0
		if bucket := n.table.Bucket; bucket != nil && x.Columns[0] == bucket.Name && n.table.By.SingleValue() {
			index.ByBucket, first = true, 1
		}
		index.Ascending = x.BTree && (first == len(x.Columns) || x.InOrder[first] >= inOrder || x.Primary && n.serial(x.Columns[first]))
		t.Indexes = append(t.Indexes, index)
	}
	return t
}

func (n *tableCount) serial(name string) bool {
	column := n.table.Column(name)
	return column != nil && (column.Base == "bigint" || column.Base == "integer")
}

// allRows counts the rows of all buckets. Without statistics, the others are taken to be as wide as those that move.
func (n *tableCount) allRows(t Table) float64 {
	return max(1, t.Rows, cmp.Or(n.files.Rows, n.files.Bytes/(rowOverhead+t.Stored-t.Toasted)))
}

// watchWrites reads the tables' counters again. Only a slot could tell whose rows were written, so each bucket gets its share by rows.
func (m *Measurement) watchWrites(ctx context.Context) error {
	if err := retry.Sleep(ctx, writeWindow-time.Since(m.at)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	tables := seq.Map(m.counts, func(n *tableCount) *schema.Table { return n.table })
	now, err := readFiles(ctx, m.source.DB, tables)
	for i, n := range m.counts {
		if t := &m.Tables[i]; now[i] != nil {
			t.Writes = max(0, now[i].Written-n.files.Written) / time.Since(m.at).Seconds()
			t.OwnWrites = t.Writes * t.Rows / n.allRows(*t)
		}
	}
	m.Watched = true
	return pg.Unreachable(m.Source, err)
}
