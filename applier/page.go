package applier

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	maxPageBytes = 8 << 20
	// A passing clash ends once the stream brings the other row's change. One that outlasts this many drains is real.
	maxTries = 8
	// Clashing rows are found by halving. A page stops at this many failures, and the rest stays owed.
	maxFailures = 60
)

// page settles some of one table's owed keys in one transaction.
type page struct {
	writer
	*Settlement
	table    *schema.Table
	inserted []written
	clashing []change.Key
	failures int
}

// settle returns where the next page begins, or nil.
func (p *page) settle(ctx context.Context, after []byte) ([]byte, error) {
	t := p.table
	var keys []change.Key
	var id, key []byte
	var isDeep bool
	var suspectAt *time.Time
	deep, suspects := map[change.Key]bool{}, map[change.Key]time.Time{}
	rows, _ := p.tx.Query(ctx, `SELECT id, key, deep, suspect FROM bucketshift.owed WHERE move_id = $1 AND relation = $2 AND id > $3 ORDER BY id LIMIT $4`,
		p.Move, t.Name.SQL(), after, change.KeysPerPage)
	_, err := pgx.ForEachRow(rows, []any{&id, &key, &isDeep, &suspectAt}, func() error {
		keys, deep[change.Key(key)] = append(keys, change.Key(key)), isDeep
		if suspectAt != nil {
			suspects[change.Key(key)] = *suspectAt
		}
		return nil
	})
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	p.Touched(t, keys, false)
	// All deletes come first, so that rows can trade values of a unique index.
	removed, err := p.remove(ctx, t, keys)
	if err != nil {
		return nil, err
	}
	if err := p.copyRows(ctx, keys); err != nil {
		return nil, err
	}
	if err := p.accuse(ctx, suspects, removed); err != nil {
		return nil, err
	}
	if err := p.sweep(ctx, t, removed); err != nil {
		return nil, err
	}
	if err := p.oweFollowers(ctx, t, p.inserted, removed, deep); err != nil {
		return nil, err
	}
	if gained(p.inserted, removed) {
		if err := p.markAhead(ctx); err != nil {
			return nil, err
		}
	}
	if err := pg.Flush(ctx, p.Source); err != nil {
		return nil, err
	}
	if err := p.writeOff(ctx, after, id); err != nil || len(keys) < change.KeysPerPage {
		return nil, err
	}
	return id, nil
}

// accuse looks for a suspect key that the copy found in the bucket, and that the source no longer has there.
func (p *page) accuse(ctx context.Context, suspects map[change.Key]time.Time, removed []written) error {
	for _, key := range append(keysWritten(p.inserted), p.clashing...) {
		delete(suspects, key)
	}
	for _, row := range removed {
		if at, ok := suspects[row.key]; ok {
			p.Unguarded = &change.Unguarded{Table: p.table.String(), At: at}
			return p.record(ctx, p.Unguarded)
		}
	}
	return nil
}

func gained(inserted, removed []written) bool {
	had := make(map[change.Key]bool, len(removed))
	for _, row := range removed {
		had[row.key] = true
	}
	for _, row := range inserted {
		if !had[row.key] {
			return true
		}
	}
	return false
}

func (p *page) copyRows(ctx context.Context, keys []change.Key) error {
	t := p.table
	where := schema.Among(t.Key)
	if t.Follows == nil { // for a follower the target decides, as it does in the stream
		where += " AND " + p.Scope.Filter(t, "t")
	}
	return p.readRows(ctx, t, where, change.KeyArgs(keys, len(t.Key)), func(rows []*change.Change, bytes int64) (err error) {
		p.Bytes += bytes
		if t.Follows != nil {
			if rows, _, err = p.byParent(ctx, t, rows); err != nil {
				return err
			}
		}
		return p.insert(ctx, rows)
	})
}

// readRows passes on rows of the source, a bounded number of bytes at a time.
func (w writer) readRows(ctx context.Context, t *schema.Table, where string, args []any, each func(rows []*change.Change, bytes int64) error) error {
	var rows []*change.Change
	var bytes int64
	flush := func() error {
		full, size := rows, bytes
		rows, bytes = nil, 0
		return each(full, size)
	}
	keyPlaces := places(t, t.Key)
	sql := fmt.Sprintf("SELECT %s FROM %s t WHERE %s", schema.Select("t", t.Stored), t.From(), where)
	err := change.Scan(ctx, w.Source, sql, args, func(values [][]byte) error {
		c := &change.Change{Table: t, Row: make([]change.Value, len(values))}
		for i, value := range values {
			if c.Row[i].Kind = change.Null; value != nil {
				c.Row[i] = change.Value{Kind: change.Text, Text: string(value)}
			}
			bytes += int64(len(value))
		}
		c.Key = change.Key(pg.List(keyPlaces, "\x00", func(_, place int) string { return c.Row[place].Text }))
		if rows = append(rows, c); bytes < maxPageBytes {
			return nil
		}
		return flush()
	})
	if err != nil || len(rows) == 0 {
		return err
	}
	return flush()
}

// insert writes all the rows that it can, and notes those that clash.
func (p *page) insert(ctx context.Context, rows []*change.Change) error {
	t := p.table
	if len(rows) == 0 || p.failures >= maxFailures {
		p.clashing = append(p.clashing, keysOf(rows)...)
		return nil
	}
	var inserted []written
	err := pgx.BeginFunc(ctx, p.tx, func(pgx.Tx) (err error) {
		inserted, err = p.returning(ctx, t, insertInto(t), rowArgs(t, t.Stored, rows))
		return err
	})
	if !pg.Clash(err) {
		p.inserted, p.Rows = append(p.inserted, inserted...), p.Rows+int64(len(inserted))
		return err
	}
	if p.failures++; p.failures == 1 {
		if err := p.checkFree(ctx, t, keysOf(rows)); err != nil {
			return err
		}
	}
	if len(rows) == 1 {
		p.clashing, p.Clash = append(p.clashing, rows[0].Key), clashRefusal(t, err)
		return nil
	}
	if err := p.insert(ctx, rows[:len(rows)/2]); err != nil {
		return err
	}
	return p.insert(ctx, rows[len(rows)/2:])
}

func clashRefusal(t *schema.Table, err error) error {
	cause, _ := errors.AsType[*pgconn.PgError](err)
	return refusal.New(refusal.Refused, "a row of %s clashes with another on the target, under %s: %s",
		t, schema.Shown(cause.ConstraintName), strings.TrimSuffix(cause.Detail, ".")).
		Then("change or delete one of the two rows, and run the move again")
}

// writeOff forgets the page's keys, except those that clash.
func (p *page) writeOff(ctx context.Context, after, through []byte) error {
	var tries int
	err := p.tx.QueryRow(ctx, `
		WITH clashing AS (SELECT substr(sha256(k), 1, 16) AS id FROM unnest($5::bytea[]) k),
		     settled AS (DELETE FROM bucketshift.owed WHERE move_id = $1 AND relation = $2 AND id > $3 AND id <= $4 AND id NOT IN (TABLE clashing)),
		     tried AS (UPDATE bucketshift.owed SET tries = tries + 1 WHERE move_id = $1 AND relation = $2 AND id IN (TABLE clashing) RETURNING tries)
		SELECT coalesce(max(tries), 0) FROM tried`, p.Move, p.table.Name.SQL(), after, through, rawKeys(p.clashing)).Scan(&tries)
	if err != nil || len(p.clashing) == 0 {
		return err
	}
	p.Left, p.owing[p.table] = p.Left+len(p.clashing), true
	if tries >= maxTries {
		return p.Clash
	}
	return nil
}
