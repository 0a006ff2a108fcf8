package shared

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/plan"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// AskChanged queues the questions which owned rows a batch may have changed, and adds their keys to changed. A row that follows
// is named by its parent: the target knows the one that it had, and the source the one that it has.
func (c *Copier) AskChanged(source, target *pipeline.Pipeline, batch *change.Batch, changed change.Keys) {
	keys := change.Keys{}
	for t, some := range batch.Shared {
		keys.Add(t, seq.Distinct(some)...)
	}
	for t, changes := range batch.ByTable(func(c *change.Change) bool { return c.Table.Owned }) {
		keys.Add(t, change.KeysOf(changes)...)
	}
	var mu sync.Mutex // both shards answer at once
	for t, some := range keys {
		for _, q := range c.questions(t) {
			sql, args := q.sql(some)
			note := func(row pipeline.Row) {
				mu.Lock()
				defer mu.Unlock()
				changed.Add(q.view, change.RawKey(row))
			}
			target.Add(sql[1], args...).About(t).Each(note)
			if sql[0] != "" {
				source.Add(sql[0], args...).About(t).Each(note)
			}
		}
	}
}

// question turns keys of a table into keys of a view, on the source and on the target. A row that the move has not carried costs one probe.
type question struct {
	view *schema.Table
	sql  plan.ByKey[[2]string]
}

func (c *Copier) newQuestions(t *schema.Table) (all []question) {
	carried := fmt.Sprintf(" AND EXISTS (SELECT FROM bucketshift.shared_row r WHERE %s AND %d = ANY (r.moves) OFFSET 0)", receiptOf(t), c.cfg.Move)
	if t.OwnedBy {
		all = append(all, question{t.ByKey, plan.Find(t, func(find plan.Lookup) [2]string {
			return [2]string{"", fmt.Sprintf("SELECT %s FROM %s, %s t WHERE %s", schema.Select("t", t.ByKey.Key), find.Keys, t.From(), find.On+carried)}
		})})
	}
	for _, link := range t.SharedLinks {
		if !link.Parent.Owned || !c.cfg.Layout.Carries(link.Parent) {
			continue
		}
		all = append(all, question{link.ParentRows, plan.Find(t, func(find plan.Lookup) [2]string {
			sql := fmt.Sprintf("SELECT DISTINCT %s FROM %s, %s t, %s p WHERE %s AND %s AND %s", schema.Select("p", link.ParentRows.Key),
				find.Keys, t.From(), link.Parent.From(), find.On, link.On("t", "p"), link.Parent.Common("p"))
			return [2]string{sql, sql + carried}
		})})
	}
	return all
}

// Each takes keys of views, a page at a time.
type Each func(change.Keys) error

// pager gathers the keys of several views into pages.
type pager struct {
	each  Each
	page  change.Keys
	count int
	locks schema.LockTally
}

func (p *pager) add(view *schema.Table) func(pipeline.Row) error {
	return func(row pipeline.Row) error {
		if p.page == nil {
			p.page = change.Keys{}
		}
		p.page.Add(view, change.RawKey(row))
		p.locks.Add(view)
		if p.count++; p.count < change.KeysPerPage && p.locks.Count < schema.MaxLocks {
			return nil
		}
		return p.flush()
	}
}

func (p *pager) flush() error {
	page := p.page
	if *p = (pager{each: p.each}); page == nil {
		return nil
	}
	return p.each(page)
}

func (p *pager) read(ctx context.Context, db *pgxpool.Pool, reads *schema.Reads) error {
	if err := reads.To(ctx, db); err != nil {
		return err
	}
	return p.flush()
}

// FindReferred finds, on the target, the shared rows that the scope refers to and that are owned or have followers.
// For the others it is enough that the comparison finds them missing or different.
func FindReferred(ctx context.Context, target *pgxpool.Pool, layout *schema.Layout, scope tenancy.Set, each Each) error {
	var reads schema.Reads
	pages := pager{each: each}
	for _, t := range layout.Moving {
		for _, fk := range t.References {
			if fk.Shared != nil && (fk.Parent.Owned || len(fk.Parent.SharedFollowers) > 0) {
				reads.Of(t, fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s AND %s",
					schema.Select("t", t.Named(fk.Columns)), t.From(), scope.Where(t, "t"), fk.Refers("t"))).About(t).Scan(pages.add(fk.Shared))
			}
		}
	}
	return pages.read(ctx, target, &reads)
}

// Lookups finds the rows that are copied although nothing may refer to them.
type Lookups struct {
	Layout *schema.Layout
	sums   map[*schema.Table]string // of each table's rows and their followers, as of the last Find
}

// Find lists, on the source, the rows of the lookup tables that have changed since it last did. It leaves out a row that refers to a bucket's.
func (l *Lookups) Find(ctx context.Context, source *pgxpool.Pool, each Each) error {
	var reads schema.Reads
	sums := map[*schema.Table]string{}
	for _, t := range slices.Concat(l.Layout.Moving, l.Layout.Shared) {
		if t.Lookup && l.Layout.Carries(t) {
			l.askSums(&reads, t, func(row pipeline.Row) { sums[t] += string(row[0]) + " " })
		}
	}
	if err := reads.To(ctx, source); err != nil {
		return err
	}
	pages, lists := pager{each: each}, schema.Reads{}
	for t, sum := range sums {
		if sum == l.sums[t] {
			continue
		}
		if !t.ByKey.Unique() {
			lists.Of(t, "SELECT ''").Scan(pages.add(t.ByKey))
			continue
		}
		where := t.Common("t")
		for _, fk := range t.References {
			if fk.Parent.Role == schema.Moving && !fk.Parent.HasShared {
				where += " AND NOT (" + fk.Refers("t") + ")"
			}
		}
		lists.Of(t, fmt.Sprintf("SELECT %s FROM %s t WHERE %s", schema.Select("t", t.ByKey.Key), t.From(), where)).About(t).Scan(pages.add(t.ByKey))
	}
	if err := pages.read(ctx, source, &lists); err != nil {
		return err
	}
	l.sums = sums
	return nil
}

// askSums asks for a text that changes with the shared rows of a table, and of each that follows it. It reads no values.
func (l *Lookups) askSums(reads *schema.Reads, t *schema.Table, each func(pipeline.Row)) {
	reads.Of(t, fmt.Sprintf("SELECT concat(count(*), ':', sum(t.xmin::text::bigint)) FROM %s t WHERE %s", t.From(), t.Common("t"))).About(t).Each(each)
	for _, link := range t.SharedFollowers {
		if l.Layout.Carries(link.Child) {
			l.askSums(reads, link.Child, each)
		}
	}
}
