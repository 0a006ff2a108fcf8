package applier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	// Rows go on to the target once this much has been read.
	maxHeldBytes = 8 << 20
	// A larger row goes by COPY, which holds it in memory once.
	maxRowBytes = 2 << 20
	// A passing clash ends once the stream brings the other row's change. One that outlasts this many drains is real.
	maxTries = 8
	// Clashing rows are found by halving. A page stops at this many failures in a table, and the rest stays pending.
	maxFailures = 60
)

// part is one table's keys in a page.
type part struct {
	applier       *Applier
	tx            *pipeline.Tx
	page          *Page
	table         *schema.Table
	plan          *tablePlan
	savepoints    bool
	keys          []change.Key
	from, through string              // the ids of the first and the last
	withFollowers map[change.Key]bool // see Pending
	skipped       map[change.Key]time.Time

	held              []*change.Change
	large, clashing   []change.Key
	removed, inserted []written
	failures          int
	clash             *refusal.Refusal
	lagging           *string               // see askLagging
	bucketOf          map[change.Key]string // of the skipped keys that the target had
}

// remove comes before any insert, so that rows can trade values of a unique index.
func (p *part) remove() {
	t := p.table
	p.page.Touched.Add(t, p.keys...)
	if p.savepoints {
		p.applier.askLagging(p.tx, t, p.applier.clashedAt[t], &p.lagging)
	}
	if skipped, rows := slices.Collect(maps.Keys(p.skipped)), p.applier.scope; len(skipped) > 0 {
		p.bucketOf = map[change.Key]string{}
		sql, args := p.plan.readBuckets(skipped)
		p.tx.Add(sql, args...).
			Each(func(row pipeline.Row) { p.bucketOf[skipped[row.Int(0)-1]], _ = rows.Find(string(row[1])) })
	}
	sql, args := p.plan.delete(p.keys)
	p.queue(sql, args, &p.removed)
}

// queue adds a statement on the table. It takes the form that returns linkColumns only if something depends on the rows.
func (p *part) queue(sql write, args []pipeline.Arg, rows *[]written) {
	if p.needsRows() {
		returning(p.tx, p.table, sql.returning, args, rows)
	} else {
		p.tx.Add(sql.plain, args...).About(p.table)
	}
}

func (p *part) needsRows() bool { return len(p.table.Followers) > 0 || len(p.skipped) > 0 }

func (p *part) askRows(ctx context.Context, source *pipeline.Pipeline) {
	t := p.table
	sql, args := p.plan.readRows(p.keys)
	spellings := map[change.Key]bool{} // 1.0 and 1.00 are one key
	keyPlaces := change.Places(t, t.Key)
	source.Add(sql, args...).Scan(func(row pipeline.Row) error {
		key := p.keys[row.Int(1)-1]
		if row.Bool(0) {
			if !slices.Contains(p.large, key) {
				p.large = append(p.large, key)
			}
			return nil
		}
		c, bytes := change.Scanned(t, row[2:])
		c.Key = key
		if !t.Keyless() {
			c.Key = c.KeyAt(keyPlaces)
			if spellings[c.Key] {
				return nil
			}
		}
		spellings[c.Key], p.held = true, append(p.held, c)
		before := p.page.Bytes
		p.page.Bytes += bytes
		if before/maxHeldBytes == p.page.Bytes/maxHeldBytes {
			return nil
		}
		return p.page.passOn(ctx)
	})
	p.page.parts = append(p.page.parts, p)
}

// passOn sends every table's held rows.
func (page *Page) passOn(ctx context.Context) error {
	for _, p := range page.parts {
		if err := p.insertHeld(ctx); err != nil {
			return err
		}
	}
	return page.parts[0].tx.Flush(ctx)
}

func (p *part) insertHeld(ctx context.Context) error {
	rows := p.held
	p.held = nil
	if t := p.table; t.HasShared && !t.Keyless() && len(rows) > 0 {
		p.tx.Add(p.plan.makeWay(), change.RowArgs(t, p.plan.placing(), rows)...).About(t)
	}
	return p.insert(ctx, rows)
}

// insert writes all the rows that it can, and notes those that clash.
func (p *part) insert(ctx context.Context, rows []*change.Change) error {
	if len(rows) == 0 {
		return nil
	}
	t := p.table
	clashed, err := p.try(ctx, func() error {
		defer pg.Unpin(&p.tx.Pipeline)()
		p.queue(p.plan.insertRows(), change.RowArgs(t, t.Stored, rows), &p.inserted)
		return nil
	})
	if err != nil || !clashed {
		return err
	}
	if len(rows) == 1 || p.failures >= maxFailures {
		p.clashing = append(p.clashing, change.KeysOf(rows)...)
		return nil
	}
	if err := p.insert(ctx, rows[:len(rows)/2]); err != nil {
		return err
	}
	return p.insert(ctx, rows[len(rows)/2:])
}

// try makes a write. In a table that needs savepoints it does so at once and under a savepoint, and reports a clash instead of failing.
func (p *part) try(ctx context.Context, write func() error) (clashed bool, err error) {
	if !p.savepoints {
		return false, write()
	}
	p.tx.Once("SAVEPOINT try")
	if err := p.tx.Flush(ctx); err != nil {
		return false, err
	}
	before := len(p.inserted)
	if err = write(); err == nil {
		p.tx.Once("RELEASE try")
		err = p.tx.Flush(ctx)
	}
	if !pg.Clash(err) {
		return false, err
	}
	p.inserted, p.clash, p.failures = p.inserted[:before], clashRefusal(p.table, err), p.failures+1
	p.tx.Once("ROLLBACK TO try")
	p.tx.Once("RELEASE try")
	return true, p.tx.Flush(ctx)
}

func clashRefusal(t *schema.Table, err error) *refusal.Refusal {
	cause, _ := errors.AsType[*pgconn.PgError](err)
	return refusal.New(refusal.Refused, "a row of %s clashes with another on the target, under %s: %s",
		t, schema.Shown(cause.ConstraintName), strings.TrimSuffix(cause.Detail, ".")).
		Then("change or delete one of the two rows, and run the move again")
}

func (p *part) copyLarge(ctx context.Context, key change.Key) error {
	t, keys, where := p.table, []change.Key{key}, p.plan.inScope()
	for i, part := range key.Parts() {
		if part != "" || !t.Keyless() { // there it may be NULL, and the digest decides
			where += fmt.Sprintf(" AND %s = %s::%s", schema.Select("t", t.Key[i:i+1]), pg.Literal(part), t.Key[i].Type)
		}
	}
	if t.Keyless() { // a twin of the row may be stored so that it was not taken for large
		sql, args := p.plan.delete(keys)
		p.tx.Add(sql.plain, args...).About(t)
	}
	clashed, err := p.try(ctx, func() error {
		loaded, err := copier.Load(ctx, p.applier.source, p.tx, copier.Rows{Scope: p.applier.scope, Table: t, Where: where})
		if err != nil {
			return err
		}
		if p.page.Bytes += loaded[0].Bytes; p.needsRows() {
			sql, args := p.plan.links(keys)
			returning(p.tx, t, sql, args, &p.inserted)
		}
		return nil
	})
	if clashed {
		p.clashing = append(p.clashing, key)
	}
	return err
}

func (p *part) finish(ctx context.Context) error {
	if err := p.insertHeld(ctx); err != nil {
		return err
	}
	for _, key := range p.large {
		if err := p.copyLarge(ctx, key); err != nil {
			return err
		}
	}
	if len(p.large) > 0 { // they were read later than the rest
		var source pipeline.Pipeline
		pg.AskInserted(&source, &p.page.Ahead)
		if err := source.To(ctx, p.applier.source); err != nil {
			return err
		}
	}
	if p.needsRows() {
		if err := p.tx.Flush(ctx); err != nil {
			return err
		}
		p.findUnguarded()
		if err := p.deleteOrphans(ctx, p.table, p.removed); err != nil {
			return err
		}
		if err := p.addFollowers(ctx); err != nil {
			return err
		}
	}
	return p.clearPending(ctx)
}

// findUnguarded looks for a key whose tombstone skipped the guard, that the copy found in the bucket, and that the source no longer has there.
func (p *part) findUnguarded() {
	for _, key := range append(keysWritten(p.inserted), p.clashing...) {
		delete(p.skipped, key)
	}
	for key, bucket := range p.bucketOf {
		if at, ok := p.skipped[key]; ok {
			p.page.Unguarded[bucket] = change.Unguarded{Table: p.table.String(), At: at}
		}
	}
}

// clearPending forgets the keys, except those that clash. While another move lags, no try at those counts beyond the first.
func (p *part) clearPending(ctx context.Context) error {
	var lasting []change.Key
	p.tx.Add(`
		WITH clashing AS (SELECT substr(sha256(k), 1, 16) AS id FROM unnest($5::bytea[]) k),
		     written AS (DELETE FROM bucketshift.owed WHERE move_id = $1 AND relation = $2 AND id >= $3 AND id <= $4 AND id NOT IN (TABLE clashing)),
		     tried AS (UPDATE bucketshift.owed SET tries = CASE WHEN $7::boolean THEN tries + 1 ELSE greatest(tries, 1) END
		                WHERE move_id = $1 AND relation = $2 AND id IN (TABLE clashing) RETURNING tries, key)
		SELECT key FROM tried WHERE $7::boolean AND tries >= $6`,
		pipeline.Int(p.applier.move), pipeline.Text(p.table.ID()), pipeline.Text(p.from), pipeline.Text(p.through),
		pipeline.Bytes(p.clashing), pipeline.Int(maxTries), pipeline.Bool(p.lagging == nil)).
		Scan(func(row pipeline.Row) error {
			key, err := row.Bytes(0)
			lasting = append(lasting, change.Key(key))
			return err
		})
	if len(p.clashing) == 0 {
		return nil
	}
	p.page.Left += len(p.clashing)
	p.applier.added[p.table]++
	if p.lagging != nil {
		p.page.Awaited = p.lagging
	} else {
		p.applier.clashedAt[p.table] = p.page.Ahead
	}
	if err := p.applier.CheckFree(ctx, p.tx, p.table, p.clashing); err != nil || len(lasting) == 0 {
		return err
	}
	return ClashError{p.table, lasting, p.clash}
}
