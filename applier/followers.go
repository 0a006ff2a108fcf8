package applier

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// written is a row that a statement inserted or deleted.
type written struct {
	key change.Key
	// links has, for each of the table's followers, the values by which its rows name this one; nil if one is NULL.
	links []*change.Key
}

func keysWritten(rows []written) []change.Key {
	keys := make([]change.Key, len(rows))
	for i, row := range rows {
		keys[i] = row.key
	}
	return keys
}

// returning runs a statement on t, under the alias t, and returns the rows it wrote.
func (w writer) returning(ctx context.Context, t *schema.Table, sql string, args []any) (rows []written, err error) {
	columns := slices.Clone(t.Key)
	for _, fk := range t.Followers {
		columns = append(columns, t.Named(fk.ParentColumns)...)
	}
	err = change.Scan(ctx, w.tx, sql+" RETURNING "+schema.Select("t", columns), args, func(values [][]byte) error {
		row := written{key: change.RawKey(values[:len(t.Key)]), links: make([]*change.Key, len(t.Followers))}
		values = values[len(t.Key):]
		for i, fk := range t.Followers {
			if link := values[:len(fk.Columns)]; !slices.ContainsFunc(link, func(v []byte) bool { return v == nil }) {
				row.links[i] = new(change.RawKey(link))
			}
			values = values[len(fk.Columns):]
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

func linksOf(rows []written, follower int) []change.Key {
	var links []change.Key
	for _, row := range rows {
		if link := row.links[follower]; link != nil {
			links = append(links, *link)
		}
	}
	return links
}

// sweep deletes, at every depth, the followers of removed rows that have not come back.
// It must share their transaction: afterwards nothing shows that an orphan was the bucket's.
func (w writer) sweep(ctx context.Context, t *schema.Table, removed []written) error {
	for i, fk := range t.Followers {
		links, child := linksOf(removed, i), fk.Child
		if len(links) == 0 {
			continue
		}
		parentColumns := t.Named(fk.ParentColumns)
		sql := fmt.Sprintf(`
			DELETE FROM %[1]s t WHERE (%[2]s) IN (
			  SELECT %[3]s FROM %[1]s c, (SELECT * FROM %[4]s WHERE (SELECT true FROM %[5]s p WHERE %[6]s LIMIT 1) IS NULL OFFSET 0) gone
			   WHERE %[7]s LIMIT %[8]d)`,
			child.From(), schema.Select("t", child.Key), schema.Select("c", child.Key), schema.Unnest("k", parentColumns),
			t.From(), schema.Equal("p", "k", parentColumns), fk.On("c", "gone"), change.KeysPerPage)
		for {
			orphans, err := w.returning(ctx, child, sql, change.KeyArgs(links, len(parentColumns)))
			if err != nil {
				return err
			}
			w.Touched(child, keysWritten(orphans), true)
			if err := w.sweep(ctx, child, orphans); err != nil {
				return err
			}
			if len(orphans) < change.KeysPerPage {
				break
			}
		}
	}
	return nil
}

// oweFollowers owes the rows that follow parents which are new to the target.
func (w writer) oweFollowers(ctx context.Context, t *schema.Table, inserted, removed []written, deep map[change.Key]bool) error {
	for i, fk := range t.Followers {
		known := map[change.Key]bool{}
		for _, link := range linksOf(removed, i) {
			known[link] = true
		}
		links := linksOf(slices.DeleteFunc(slices.Clone(inserted), func(row written) bool {
			return row.links[i] == nil || known[*row.links[i]] && !deep[row.key]
		}), i)
		if len(links) == 0 {
			continue
		}
		child, parentColumns := fk.Child, t.Named(fk.ParentColumns)
		sql := fmt.Sprintf("SELECT %s FROM %s c, %s WHERE %s",
			schema.Select("c", child.Key), child.From(), schema.Unnest("k", parentColumns), fk.On("c", "k"))
		err := change.ScanKeys(ctx, w.Source, sql, change.KeyArgs(links, len(parentColumns)), func(page []change.Key) error {
			return w.owe(ctx, child, page, debt{deep: true})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
