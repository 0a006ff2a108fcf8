package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/discover"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	// sampleRows is how many of a table's references a check reads that is not thorough.
	sampleRows = 1000
	// maxWanted bounds the rows of tables that stay which a check keeps in mind, to follow their own references.
	maxWanted = 500_000
)

// wanted is rows of a table that stays, which arriving rows refer to and the target lacks.
type wanted struct {
	fk     *schema.ForeignKey
	values values
}

// references checks each foreign key of the arriving rows on the target.
func (e *examiner) references(a arriving) (probes []*probe) {
	for _, fk := range a.table.References {
		if slices.Contains(a.table.Named(fk.Columns), nil) {
			continue // the columns differ, which is an error of its own
		}
		if fk.Parent.WholeIn != "" {
			continue // all its rows arrive, or it is another bucket's, which is an error of its own
		}
		where := a.where + " AND " + fk.Refers("t")
		if fk.Child != a.table {
			where += within(fk.Child.Name)
		}
		switch role := fk.Parent.Role; {
		case slices.Contains(a.table.Follows, fk), role == schema.Home: // the subscription brings all that the source has
		case role == schema.Unrelated || role == schema.Ignored:
			if fk.Valid || a.fetched {
				probes = append(probes, e.lacking(a, fk, where, func(row pipeline.Row) { e.stays(a, fk, row) }))
			}
		case !e.request.Thorough:
		case role == schema.Shared && !fk.Period:
			probes = append(probes, e.shared(a, fk, where)...)
		default:
			if fk.Parent.SharesNulls && !fk.Period {
				common := fmt.Sprintf("EXISTS (SELECT FROM %s p WHERE %s AND %s)", fk.Parent.From(), fk.On("t", "p"), fk.Parent.Common("p"))
				probes, where = append(probes, e.shared(a, fk, where+" AND "+common)...), where+" AND NOT "+common
			}
			if role == schema.Moving {
				where += " AND " + fk.Unmatched("t", "p", " AND "+e.scope.Filter(fk.Parent, "p")) // the parent does not move with them
			}
			if fk.Valid || a.fetched {
				p := e.lacking(a, fk, where, func(row pipeline.Row) { e.outside(a, fk, row) })
				p.firstOnly, probes = true, append(probes, p)
			}
		}
		if e.request.Thorough && (fk.TargetOnly || fk.Parent.Role == schema.Home) && fk.Valid && e.source.layout.Table(fk.Parent.ID()) == fk.Parent && fk.Parent.Role != schema.Shared {
			probes = append(probes, e.danglesHere(a, fk))
		}
	}
	if !a.fetched {
		probes = append(probes, e.parentless(a.table)...)
	}
	if e.request.Thorough && !a.fetched && a.table.WholeIn == "" {
		probes = slices.Concat(probes, e.referrers(a.table), e.orphans(a))
	}
	return probes
}

// shared finds the shared rows that would be fetched, and compares those that the target has already with the source's.
func (e *examiner) shared(a arriving, fk *schema.ForeignKey, where string) []*probe {
	probes := []*probe{e.lacking(a, fk, where, func(row pipeline.Row) { e.want(fk, row) })}
	if !a.fetched && e.occupied[fk.Parent] {
		probes = append(probes, e.drifted(a, fk, where))
	}
	return probes
}

// lacking finds the values of a foreign key, in the rows for which where is true, that have no parent on the target.
func (e *examiner) lacking(a arriving, fk *schema.ForeignKey, where string, found func(pipeline.Row)) *probe {
	t, columns := a.table, a.table.Named(fk.Columns)
	from := fmt.Sprintf("SELECT %s FROM %s t WHERE %s", schema.Select("t", columns), t.From(), where)
	read := fmt.Sprintf("SELECT DISTINCT * FROM (%s) r", from)
	if !e.request.Thorough {
		// Materialized, or the planner would hope for an early hit in a scan of the whole table. A row that refers to nothing counts too.
		read = fmt.Sprintf("WITH r AS MATERIALIZED (SELECT %s, %s AS xmin FROM %s t WHERE %s) SELECT DISTINCT %[1]s FROM (TABLE r LIMIT %[5]d) t WHERE t.xmin",
			schema.Select("t", columns), strings.TrimPrefix(where, a.where+" AND "), t.From(), a.where, sampleRows)
	}
	return &probe{
		table: t, read: read, args: a.args, found: found,
		ask: fmt.Sprintf("SELECT %s FROM %s WHERE %s", schema.Select("t", columns), schema.Unnest("t", columns), fk.Dangles("t")),
	}
}

// stays names a table that needs a rule, once. It goes on as if the table were shared, since those that it refers to would need one next.
func (e *examiner) stays(a arriving, fk *schema.ForeignKey, row pipeline.Row) {
	parent := fk.Parent.Root()
	if !e.named[parent] && !slices.Contains(e.source.unclassified, parent) { // which has been given a rule already
		e.named[parent] = true
		e.add(Error, e.target.Name, found("%s stays on %s, and the bucket refers to rows of it that %s lacks", parent, e.source.Name, e.target.Name).
			Then("# %s refers to %s\n%s", a.table, change.RawKey(row).ShowAs(fk.ParentColumns), e.ruleFor(parent, e.source.Name)))
	}
	if e.source.layout.Table(fk.Parent.ID()) == fk.Parent && !fk.Period {
		e.want(fk, row)
	}
}

// want notes a row that would be fetched.
func (e *examiner) want(fk *schema.ForeignKey, row pipeline.Row) {
	id := fmt.Sprint(fk.Parent.OID, fk.ParentColumns, change.RawKey(row))
	if e.seen[id] {
		return
	}
	if len(e.seen) >= maxWanted {
		e.add(Warning, e.target.Name, found("the bucket refers to over %d shared rows that are not here yet, and the rest were not checked", maxWanted).
			Then("the move checks the others before its cutover"))
		return
	}
	e.seen[id] = true
	i := slices.IndexFunc(e.wanted, func(w *wanted) bool {
		return w.fk.Parent == fk.Parent && slices.Equal(w.fk.ParentColumns, fk.ParentColumns) && len(w.values) < pageRows
	})
	if i < 0 {
		i, e.wanted = len(e.wanted), append(e.wanted, &wanted{fk: fk})
	}
	e.wanted[i].values.add(row)
}

func (e *examiner) nextRound() (round []arriving) {
	for _, w := range e.wanted {
		t := w.fk.Parent
		round = append(round, arriving{table: t, where: schema.Among(t.Named(w.fk.ParentColumns)), args: w.values.args(), fetched: true})
	}
	e.wanted = nil
	return round
}

// outside names a reference to a row that is in a table which moves, and is not the bucket's.
func (e *examiner) outside(a arriving, fk *schema.ForeignKey, row pipeline.Row) {
	remedy := "clear that reference, or point it at a row of the bucket"
	switch parent := fk.Parent; {
	case parent.Role != schema.Moving:
		remedy = "add that row on " + e.target.Name
	case parent.Bucket != nil && !parent.Bucket.NotNull && !parent.SharesNulls:
		remedy += fmt.Sprintf(". If the row has no bucket:\n%s\nshared = \"where_null\"", parent.Section())
	}
	e.add(Error, e.target.Name, found("%s refers by %s to %s of %s, which is not the bucket's and which %s lacks",
		a.table, schema.Shown(fk.Name), change.RawKey(row).ShowAs(fk.ParentColumns), fk.Parent, e.target.Name).Then("%s", remedy))
}

// danglesHere finds a row that breaks a key on the source: one that only the target has, to which a rollback
// would hold the source too, or one to a home table, whose deletes fire no cascade here.
func (e *examiner) danglesHere(a arriving, fk *schema.ForeignKey) *probe {
	return &probe{
		table: a.table, args: a.args, firstOnly: true,
		read: fmt.Sprintf("SELECT %s FROM %s t WHERE %s AND %s", schema.Select("t", a.table.Named(fk.Columns)), a.table.From(), a.where, fk.Dangles("t")),
		found: func(row pipeline.Row) {
			e.add(Error, e.source.Name, found("%s refers by %s to %s of %s, which %s lacks", a.table, schema.Shown(fk.Name),
				change.RawKey(row).ShowAs(fk.ParentColumns), fk.Parent, e.source.Name).Then("clear that reference, or bring the row back"))
		},
	}
}

// drifted finds a shared row that is something else on the target, and the columns that make it so. The move overwrites one that only the source has changed.
func (e *examiner) drifted(a arriving, fk *schema.ForeignKey, where string) *probe {
	t, key := fk.Parent, fk.Parent.Named(fk.ParentColumns)
	hashes := "ARRAY[" + pg.List(t.Compared(), ", ", func(_ int, c *schema.Column) string { return schema.Hash([]*schema.Column{c}, "t") }) + "]"
	level, option := Error, refusal.AllowSharedDrift
	remedy := refusal.Advise("make them equal; or, if they stand for the same things, add %s", refusal.Flag(refusal.AllowSharedDrift))
	if e.request.AllowDrift {
		level, option, remedy = Warning, "", refusal.Advise("make them equal, unless they stand for the same things")
	}
	return &probe{
		table: t, firstOnly: true,
		read: fmt.Sprintf("SELECT %s, %s FROM %s t WHERE (%[1]s) IN (SELECT %[4]s FROM %s t WHERE %s)",
			schema.Select("t", key), hashes, t.From(), schema.Select("t", a.table.Named(fk.Columns)), a.table.From(), where),
		ask: fmt.Sprintf("SELECT k.xmin, %s, %s FROM %s JOIN %s t ON %s WHERE k.xmin <> %[1]s AND NOT %[6]s LIMIT 1", hashes, schema.Select("k", key),
			schema.Unnest("k", append(slices.Clone(key), &schema.Column{Name: "xmin", Type: "bigint[]"})), t.From(), schema.Equal("k", "t", key),
			shared.Unchanged(t, pg.Literal(e.source.Name))),
		found: func(row pipeline.Row) {
			if e.named[t] {
				return
			}
			e.named[t] = true
			var differing []string
			ours, theirs := strings.Split(strings.Trim(string(row[0]), "{}"), ","), strings.Split(strings.Trim(string(row[1]), "{}"), ",")
			for i, c := range t.Compared() {
				if ours[i] != theirs[i] {
					differing = append(differing, schema.Shown(c.Name))
				}
			}
			e.add(level, e.target.Name, found("%s in row %s of %s is shared, and differs on %s, so the bucket may refer to something else there",
				few(differing), change.RawKey(row[2:]).ShowAs(fk.ParentColumns), t, e.target.Name).Then("%s", remedy).Offering(option))
		},
	}
}

// referrers finds rows outside the bucket that refer into it. They would keep cleanup from deleting the old copy.
func (e *examiner) referrers(t *schema.Table) (probes []*probe) {
	for _, fk := range t.ReferencedBy {
		// A table without a rule that refers to a moving one is an error of its own.
		read := copies.Copy{Scope: e.scope, Layout: e.source.layout}.Referenced(t, fk, e.scope)
		if read == "" || fk.Child.Role == schema.Unrelated && !fk.Child.IsPartition {
			continue
		}
		probes = append(probes, &probe{table: t, read: read, firstOnly: true, found: func(pipeline.Row) {
			e.add(Warning, e.source.Name, found("%s of %s refers into the bucket from rows that stay, so cleanup would refuse to delete the old copy",
				schema.Shown(fk.Name), fk.Child).Then("delete those rows or clear their reference, before the cleanup"))
		}})
	}
	return probes
}

// orphans finds rows on the target that have lost their parent, and would follow an arriving row with the same key.
func (e *examiner) orphans(a arriving) (probes []*probe) {
	for _, link := range a.table.Followers {
		if !link.Unchecked || !e.mayClash(link.Child) {
			continue
		}
		key := a.table.Named(link.ParentColumns)
		probes = append(probes, &probe{
			table: link.Child, firstOnly: true,
			read: fmt.Sprintf("SELECT %s FROM %s t WHERE %s", schema.Select("t", key), a.table.From(), a.where),
			ask: fmt.Sprintf("SELECT %s FROM %s, %s c WHERE %s AND %s LIMIT 1",
				schema.Select("c", link.Child.Named(link.Columns)), schema.Unnest("k", key), link.Child.From(), link.On("c", "k"), link.Dangles("c")),
			found: func(row pipeline.Row) {
				e.add(Error, e.target.Name, found("%s in %s has no parent on %s, and would follow a row of the bucket that has this key",
					change.RawKey(row).ShowAs(link.Columns), link.Child, e.target.Name).
					Then("delete it on %s, and any other row of that table whose parent has gone", e.target.Name))
			},
		})
	}
	return probes
}

// parentless finds rows of a follower whose followed key is NULL, and that another foreign key shows to be the bucket's.
func (e *examiner) parentless(t *schema.Table) (probes []*probe) {
	if t.Follows == nil || slices.ContainsFunc(t.Follows, func(link *schema.ForeignKey) bool { return link.When == nil && link.NeverNull() }) {
		return nil
	}
	for _, fk := range t.References {
		followed := slices.ContainsFunc(t.Follows, func(link *schema.ForeignKey) bool { return slices.Equal(link.Columns, fk.Columns) })
		if followed || fk.Child != t || fk.Period || fk.TargetOnly || fk.Parent.Role != schema.Moving || fk.Parent.Descends(t) ||
			!slices.Contains(e.source.layout.Moving, fk.Parent) {
			continue
		}
		probes = append(probes, &probe{
			table: t, firstOnly: true,
			read: fmt.Sprintf("SELECT FROM %s c JOIN %s p ON %s WHERE %s AND %s LIMIT 1",
				t.From(), fk.Parent.From(), fk.On("c", "p"), t.Undecided("c"), e.scope.Where(fk.Parent, "p")),
			found: func(pipeline.Row) {
				if e.named[t] {
					return
				}
				e.named[t] = true
				e.add(Error, e.source.Name, found("%s has rows that refer to the bucket by %s, and would stay behind, since the key that they follow is NULL",
					t, schema.Shown(fk.Name)).Then("# in place of its rule\n%s", discover.Section(t, append(discover.Entries(t), fk))))
			},
		})
	}
	return probes
}
