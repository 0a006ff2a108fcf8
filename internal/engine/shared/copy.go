package shared

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/plan"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Rows go on to the target once this much has been read.
const maxHeldBytes = 8 << 20

// Config says between which shards rows are copied.
type Config struct {
	Move   int64
	Peer   string // the source's name
	Layout *schema.Layout
}

// Copier copies one move's shared rows. Its caller owns the transactions, and makes one call at a time.
type Copier struct {
	cfg       Config
	plans     func(view *schema.Table) *viewPlan
	questions func(*schema.Table) []question
}

// New returns a copier for a paired layout.
func New(cfg Config) *Copier {
	c := &Copier{cfg: cfg}
	c.plans, c.questions = plan.Cached(c.newPlan), plan.Cached(c.newQuestions)
	return c
}

// Reason is why rows are asked for.
type Reason int

// The reasons.
const (
	Referred Reason = iota // the bucket refers to them
	Lacking                // the same, and the target lacks them
	Changed                // the stream has shown them, and they matter only if the move has carried them before
	Listed                 // they are in a lookup table, and the bucket does not need them yet
)

// UnwritableError says why some of a view's keys cannot be written.
type UnwritableError struct {
	View  *schema.Table
	Keys  []change.Key
	Cause string
}

func (e UnwritableError) Error() string { return e.Cause }

// Copy makes the target's rows of some views' keys equal to the source's, with the rows that they refer to and those that follow them.
// It adds to differing the keys whose rows it leaves otherwise, and that the bucket depends on unless they are only Listed.
// Each step away from the first rows takes two round trips, and a third if there are rows to write.
// The connections to the target, and to a source that is a primary, should have pg.Use.ByKey.
func (c *Copier) Copy(ctx context.Context, from standby.Source, tx *pipeline.Tx, reason Reason, keys, differing change.Keys) error {
	w := &walk{Copier: c, from: from, tx: tx, reason: reason, differing: differing, seen: map[viewKey]bool{}, next: change.Keys{}}
	for view, some := range keys {
		for _, key := range some {
			w.visit(view, key)
		}
	}
	tx.Add(lockSQL)
	err := w.run(ctx)
	if err == nil {
		return from.Confirm()
	}
	if failure, ok := errors.AsType[*pipeline.Failure](err); ok {
		if p, ours := failure.Subject.(*part); ours {
			return p.explain(failure.Err)
		}
	}
	return err
}

// explain tells the errors that are about some rows from those that end the attempt. No lookup row that the target refuses may do that.
func (p *part) explain(err error) error {
	switch cause, _ := errors.AsType[*pgconn.PgError](err); {
	case pg.Clash(err):
		return p.unwritable("a row of %s clashes with another on the target, under %s: %s",
			p.view, schema.Shown(cause.ConstraintName), strings.TrimSuffix(cause.Detail, "."))
	case p.reason == Listed && cause != nil && (strings.HasPrefix(cause.Code, "22") || strings.HasPrefix(cause.Code, "23")):
		return p.unwritable("the target refuses a row of %s: %s", p.view, cause.Message)
	}
	return &pipeline.Failure{Subject: p.view.Of, Err: err}
}

type viewKey struct {
	view *schema.Table
	key  change.Key
}

// walk is one call of Copy. It goes breadth first, so that all tables share the round trips.
type walk struct {
	*Copier
	from      standby.Source
	tx        *pipeline.Tx
	reason    Reason
	differing change.Keys
	seen      map[viewKey]bool
	next      change.Keys
	written   []*part
}

func (w *walk) visit(view *schema.Table, key change.Key) {
	if view != nil && !w.seen[viewKey{view, key}] && w.cfg.Layout.Carries(view.Of) {
		w.seen[viewKey{view, key}] = true
		w.next.Add(view, key)
	}
}

func (w *walk) run(ctx context.Context) error {
	for first := true; len(w.next) > 0; first = false {
		var parts []*part
		for view, keys := range w.next {
			parts = append(parts, newPart(w, view, keys, first))
		}
		w.next = change.Keys{}
		if err := w.copyParts(ctx, parts); err != nil {
			return err
		}
	}
	// The target's own rows may refer to these too, so none is left without its parent.
	for _, p := range w.written {
		p.askParents()
		p.askResult()
	}
	if len(w.written) == 0 {
		return nil
	}
	if err := w.tx.Flush(ctx); err != nil {
		return err
	}
	for _, p := range w.written {
		if err := p.checkResult(); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) copyParts(ctx context.Context, parts []*part) error {
	var source pipeline.Pipeline
	for _, p := range parts {
		p.askTarget()
		p.askSource(&source)
	}
	// The source is read second. So what it has is never older than what another move has written to the target.
	err := w.tx.Flush(ctx)
	if err == nil {
		err = w.from.CatchUp()
	}
	if err == nil {
		err = source.To(ctx, w.from.DB)
	}
	if err != nil {
		return err
	}
	for _, p := range parts {
		p.decide()
		if err := p.deleteGone(ctx); err != nil { // before any insert, so that rows can trade unique values
			return err
		}
	}
	if err := w.spareDeleted(ctx, parts); err != nil {
		return err
	}
	for _, p := range parts {
		p.askValues(ctx, &source)
	}
	if err := source.To(ctx, w.from.DB); err != nil {
		return err
	}
	for _, p := range parts {
		p.write()
		w.storeReceipts(w.tx, p.view.Of, p.receipts)
	}
	return nil
}

// spareDeleted keeps rows from coming back that the target has had, and where someone has deleted them. One that the bucket refers to must.
func (w *walk) spareDeleted(ctx context.Context, parts []*part) error {
	asked := false
	for _, p := range parts {
		if len(p.wanted) == 0 || p.view.Owned || p.view.Via == nil && (w.reason != Listed || !p.first) {
			continue
		}
		asked = true
		w.tx.Add(`SELECT name FROM bucketshift.shared_row WHERE relation = $1::text AND name = ANY ($2::text[]) AND peer = $3::text`,
			pipeline.Text(p.view.Of.ID()), pipeline.Texts(slices.Collect(maps.Keys(p.wanted))), pipeline.Text(w.cfg.Peer)).Each(func(row pipeline.Row) {
			if name := string(row[0]); p.wanted[name] == nil {
				delete(p.wanted, name)
				p.noteDiffering(p.keyOf[name])
			}
		})
	}
	if !asked {
		return nil
	}
	return w.tx.Flush(ctx)
}

// viewPlan is a view's statements. All but insert and update take its keys.
type viewPlan struct {
	edges                                              []edge
	readTarget, readSource, readValues, insert, update string
}

func (c *Copier) newPlan(view *schema.Table) *viewPlan {
	t := view.Of
	p := &viewPlan{edges: edgesOf(t, view.Via)}
	keys, row := schema.Unnest("k", view.Key), fmt.Sprintf("k.%s, %s, %s, t.xmin", schema.Ordinal, nameOf(t), hashOf(t))
	vouched := "r.written = t.xmin" // an equal hash may come from a write that has restored an earlier value
	if t.Owned {                    // a bucket may come back to its old copy by way of a third shard
		vouched = unchanged(t) + fmt.Sprintf(` OR EXISTS (
			SELECT FROM bucketshift.shared_row r WHERE %s AND %s AND r.moves && ARRAY(
			  SELECT DISTINCT o.move_id FROM bucketshift.old_copy o JOIN bucketshift.guard g USING (bucket) WHERE g.move_id = %d) OFFSET 0)`,
			receiptOf(t), unchanged(t), c.cfg.Move)
	}
	p.readTarget = fmt.Sprintf(`
		SELECT %s, %s, r.written = t.xmin, %d = ANY (r.moves)
		  FROM %s JOIN %s t ON %s LEFT JOIN bucketshift.shared_row r ON %s AND r.peer = %s`,
		row, vouched, c.cfg.Move, keys, t.From(), view.Match(), receiptOf(t), pg.Literal(c.cfg.Peer))
	source := fmt.Sprintf("FROM %s JOIN %s t ON %s WHERE %s", keys, t.From(), view.Match(), t.Common("t"))
	p.readSource = fmt.Sprintf("SELECT %s%s %s", row, edgeColumns(p.edges), source)
	p.readValues = fmt.Sprintf("SELECT %s%s, %s %s", row, edgeColumns(p.edges), schema.Select("t", t.Stored), source)
	p.insert = fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
		t.Name.SQL(), schema.Select("", t.Stored), schema.Select("r", t.Stored), schema.Unnest("r", t.Stored))
	p.update = updateSQL(t)
	return p
}

// updateSQL takes rows, and then the xmins that their present versions have. It changes no value that another row may
// refer to. An UPDATE is better than a DELETE and an INSERT, which would fail the foreign key checks that wait for the row.
func updateSQL(t *schema.Table) string {
	fixed := t.RowKey()
	set := slices.DeleteFunc(slices.Clone(t.Stored), func(c *schema.Column) bool { return c.Always || slices.Contains(fixed, c) })
	if fixed == nil || len(set) == 0 {
		return ""
	}
	where := schema.Equal("t", "r", fixed)
	for _, c := range t.Stored {
		referred := slices.ContainsFunc(t.ReferencedBy, func(fk *schema.ForeignKey) bool { return slices.Contains(fk.ParentColumns, c.Name) })
		if (referred || c.Always) && !slices.Contains(fixed, c) {
			where += fmt.Sprintf(" AND t.%[1]s IS NOT DISTINCT FROM r.%[1]s", pg.Ident(c.Name))
		}
	}
	return fmt.Sprintf("UPDATE %s t SET (%s) = ROW(%s) FROM %s WHERE %s AND t.xmin = ANY ($%d::text[]::xid[])",
		t.From(), schema.Select("", set), schema.Select("r", set), schema.Unnest("r", t.Stored), where, len(t.Stored)+1)
}

func (p *part) unwritable(format string, args ...any) UnwritableError {
	return UnwritableError{View: p.view, Keys: p.keys, Cause: refusal.New(refusal.Refused, format, args...).Problem}
}
