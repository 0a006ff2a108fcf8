package verify

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Found takes keys of a table, a page at a time.
type Found func(t *schema.Table, keys []change.Key) error

// Diff finds the keys of a range whose rows are not the same on both sides. It returns how many rows the source has there.
func (v Verifier) Diff(ctx context.Context, sides Sides, r schema.Range, size int64, found Found) (rows int64, err error) {
	var f Pipelines
	d := newDiff(&f, r.Table, r.Table.From(), v.Scope.InRange(r, "t"), size)
	if err := f.To(ctx, sides); err != nil {
		return 0, err
	}
	return d.result().Source.Rows, narrow(ctx, sides, []*diff{d}, found)
}

// Expected is what a caller knows of a range before it is compared.
type Expected struct {
	Range schema.Range
	Rows  int64
	// Since is a transaction that the stream has shown lately, or 0 if it has shown no change of the table.
	Since uint32
	// Deletes says that it has shown a row leave the table, so the recent rows are unlikely to explain a difference.
	Deletes bool
}

const (
	// A range of fewer rows is cheap to read twice.
	rowsWorthOneReading = 10_000
	// If one sum of up to this many rows differs, sending them all costs less than the round trip for the sums of their bins.
	rowsSentUnbinned = 1000
)

// Compared is what the digests of a range have shown.
type Compared struct {
	Source Digest // only its count, unless the two are equal
	Equal  bool
}

// Compare is Diff for the proof, on ranges that share their round trips.
// It also finds the rows that break a constraint on the target, and the shared rows that differ.
func (v Verifier) Compare(ctx context.Context, sides Sides, ranges []Expected, found Found) ([]Compared, error) {
	var f Pipelines
	var shared []*diff
	own, recent, broken := make([]*diff, len(ranges)), map[int]*recentDiff{}, make([]*change.Pager, len(ranges))
	for i, r := range ranges {
		t, where := r.Range.Table, v.Scope.InRange(r.Range, "t")
		switch broken[i] = found.pager(t); {
		case r.Since == 0:
			own[i] = newDiff(&f, t, t.From(), where, 0)
		case r.Deletes || r.Rows < rowsWorthOneReading || t.Keyless():
			own[i] = newDiff(&f, t, t.From(), where, r.Rows)
		default:
			recent[i] = newRecentDiff(&f, t, where, r.Since)
			own[i] = recent[i].diff
		}
		for _, fk := range t.References {
			if fk.Shared != nil {
				shared = append(shared, newDiff(&f, fk.Shared, v.referred(r.Range, fk), fk.Shared.Common("t"), r.Rows/rowsPerBin))
			}
		}
		for _, rule := range rulesOf(t) {
			f.Target.Once(fmt.Sprintf("SELECT %s FROM %s t WHERE %s AND %s", schema.Select("t", t.Key), t.From(), where, rule.broken)).
				About(t).Scan(broken[i].Add)
		}
	}
	if err := v.sendWithRecent(ctx, sides, &f, recent); err != nil {
		return nil, err
	}
	unexplained := shared
	for i, d := range own {
		if d.equal() {
			continue
		}
		if recent[i] != nil {
			if keys, restEqual := recent[i].differing(); restEqual {
				if err := found(d.table, keys); err != nil {
					return nil, err
				}
				continue
			}
		}
		if rows := ranges[i].Rows; len(d.bins[source]) == 1 && rows > rowsSentUnbinned {
			own[i] = newDiff(&f, d.table, d.from, d.where, rows)
		}
		unexplained = append(unexplained, own[i])
	}
	if err := f.To(ctx, sides); err != nil {
		return nil, err
	}
	if err := narrow(ctx, sides, unexplained, found); err != nil {
		return nil, err
	}
	return seq.Map(own, (*diff).result), flush(broken)
}

// referred is a subquery for the rows of a shared table that a range refers to. It probes for each, as dangles does.
func (v Verifier) referred(r schema.Range, fk *schema.ForeignKey) string {
	t := r.Table
	values := schema.Select("c", t.Named(fk.Columns))
	return fmt.Sprintf(`(
		SELECT p.* FROM (SELECT DISTINCT %[1]s FROM %[2]s c WHERE %[3]s) c, LATERAL (SELECT * FROM %[4]s p WHERE (%[5]s) = (%[1]s) OFFSET 0) p)`,
		values, t.From(), v.Scope.InRange(r, "c")+within(t, fk, "c"), fk.Shared.From(), schema.Select("p", fk.Shared.Key))
}

// Lacking finds the shared rows that ranges refer to and that the target lacks, by view.
func (v Verifier) Lacking(ctx context.Context, db *pgxpool.Pool, ranges []schema.Range, found Found) error {
	var f pipeline.Pipeline
	var pagers []*change.Pager
	for _, r := range ranges {
		t := r.Table
		for _, fk := range t.References {
			if fk.Shared == nil {
				continue
			}
			p := found.pager(fk.Shared)
			pagers = append(pagers, p)
			f.Once(fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s AND %s",
				schema.Select("t", t.Named(fk.Columns)), t.From(), v.Scope.InRange(r, "t"), dangles(t, fk))).About(t).Scan(p.Add)
		}
	}
	if err := f.To(ctx, db); err != nil {
		return err
	}
	return flush(pagers)
}

// Homeless finds rows on the target that refer to a row of a home table which is not there, up to a report's worth for each key.
func (v Verifier) Homeless(ctx context.Context, db *pgxpool.Pool, found Found) error {
	for _, t := range v.Layout.Moving {
		var f pipeline.Pipeline
		keys := found.pager(t)
		for _, r := range rulesOf(t) {
			if r.fk != nil && r.fk.Parent.Role == schema.Home {
				f.Once(fmt.Sprintf("WITH r AS MATERIALIZED (SELECT %s FROM %s t WHERE %s AND %s) TABLE r LIMIT %d",
					schema.Select("t", t.Key), t.From(), v.Scope.Where(t, "t"), r.broken, MaxListed)).About(t).Scan(keys.Add)
			}
		}
		if err := f.To(ctx, db); err != nil {
			return err
		}
		if err := keys.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func (found Found) pager(t *schema.Table) *change.Pager {
	return &change.Pager{Each: func(keys []change.Key) error { return found(t, keys) }}
}

func flush(pagers []*change.Pager) error {
	for _, p := range pagers {
		if err := p.Flush(); err != nil {
			return err
		}
	}
	return nil
}
