package home

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Written counts the rows that a repair has changed.
type Written struct {
	Inserted int64 `json:"inserted"`
	Updated  int64 `json:"updated"`
	Deleted  int64 `json:"deleted"`
}

// writeDifference makes some bins of the subscriber's table equal to those in the home's snapshot. Rows that are equal are not touched.
//
// Nothing here can tell a row whose DELETE the subscriber has missed from one that the home has lost, or that was written on the
// subscriber. So the transaction keeps each row that it deletes or overwrites in bucketshift.home_replaced.
func (l leaf) writeDifference(ctx context.Context, home, tx pgx.Tx, differ bins, written *Written) error {
	if err := l.fetch(ctx, home, tx, differ); err != nil {
		return err
	}
	// Each pair has the ctids of the subscriber's row and of the home's. Without a key, equal rows pair off by number.
	numbered := fmt.Sprintf(`SELECT place, key, contents, row_number() OVER (PARTITION BY key) AS n
		FROM (SELECT t.ctid AS place, %s AS key, %s AS contents FROM `, hashOf(l.key), hashOf(l.columns()))
	_, err := tx.Exec(ctx, fmt.Sprintf(`
		CREATE UNLOGGED TABLE bucketshift.home_pair AS
		  SELECT ours.place AS ours, theirs.place AS theirs
		    FROM (%[1]s %[2]s t WHERE %[3]s) r) ours FULL JOIN (%[1]s bucketshift.home_row t) r) theirs USING (key, n)
		   WHERE ours.contents IS DISTINCT FROM theirs.contents;
		ANALYZE bucketshift.home_pair;
		INSERT INTO bucketshift.home_replaced (table_name, deleted, old_row)
		  SELECT %[4]s, p.theirs IS NULL, to_json(t.*) FROM %[2]s t JOIN bucketshift.home_pair p ON t.ctid = p.ours`,
		numbered, l.From(), differ.holds(l), pg.Literal(l.String())))
	if err != nil {
		return err
	}
	var here Written
	err = tx.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE ours IS NULL), count(*) FILTER (WHERE ours IS NOT NULL AND theirs IS NOT NULL),
		       count(*) FILTER (WHERE theirs IS NULL) FROM bucketshift.home_pair`, pgx.QueryExecModeExec).Scan(&here.Inserted, &here.Updated, &here.Deleted)
	if err != nil {
		return err
	}
	*written = Written{written.Inserted + here.Inserted, written.Updated + here.Updated, written.Deleted + here.Deleted}

	// An UPDATE is better than a DELETE and an INSERT, which would fail the foreign key checks that wait for the row.
	// But rows may have swapped unique values, and an identity column cannot be set.
	if !slices.ContainsFunc(l.Stored, func(c *schema.Column) bool { return c.Always && !slices.Contains(l.key, c.Name) }) {
		err = pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error { return l.apply(ctx, savepoint, true) })
		if !pg.Clash(err) {
			return err
		}
	}
	return l.apply(ctx, tx, false)
}

// fetch copies the home's rows of some bins to a table that only this transaction sees.
func (l leaf) fetch(ctx context.Context, home, tx pgx.Tx, differ bins) error {
	columns := columnList("", l.columns())
	if _, err := tx.Exec(ctx, fmt.Sprintf(`CREATE UNLOGGED TABLE bucketshift.home_row AS SELECT %s FROM %s WITH NO DATA`, columns, l.From())); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	var read, wrote error
	_ = pipeline.Both(func() error { // each end keeps its own error
		_, read = home.Conn().PgConn().CopyTo(ctx, writer, fmt.Sprintf(`COPY (SELECT %s FROM %s t WHERE %s) TO STDOUT`, columns, l.From(), differ.holds(l)))
		return writer.CloseWithError(read)
	}, func() error {
		_, wrote = tx.Conn().PgConn().CopyFrom(ctx, reader, `COPY bucketshift.home_row FROM STDIN`)
		return reader.CloseWithError(wrote)
	})
	return errors.Join(read, wrote)
}

// apply writes the pairs, and drops both working tables.
func (l leaf) apply(ctx context.Context, tx pgx.Tx, update bool) error {
	changing := slices.DeleteFunc(l.columns(), func(name string) bool { return slices.Contains(l.key, name) })
	var f pipeline.Pipeline
	pin := pg.Unpin(&f)
	f.Once(fmt.Sprintf(`DELETE FROM %s t USING bucketshift.home_pair p WHERE t.ctid = p.ours AND (p.theirs IS NULL OR NOT $1)`, l.From()), pipeline.Bool(update))
	if update && len(changing) > 0 {
		f.Once(fmt.Sprintf(`
			UPDATE %s t SET (%s) = ROW(%s) FROM bucketshift.home_pair p JOIN bucketshift.home_row r ON r.ctid = p.theirs WHERE t.ctid = p.ours`,
			l.From(), columnList("", changing), columnList("r.", changing)))
	}
	f.Once(fmt.Sprintf(`
		INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE
		SELECT %s FROM bucketshift.home_pair p JOIN bucketshift.home_row r ON r.ctid = p.theirs WHERE p.ours IS NULL OR NOT $1`,
		l.Name.SQL(), columnList("", l.columns()), columnList("r.", l.columns())), pipeline.Bool(update))
	pin()
	f.Once(`DROP TABLE bucketshift.home_pair, bucketshift.home_row`)
	return f.Send(ctx, tx.Conn().PgConn())
}
