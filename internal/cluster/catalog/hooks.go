package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// SetAfterDue records whether after_cutover has yet to succeed for some of the group's buckets.
func (l *Lease) SetAfterDue(buckets []string, due bool) error {
	return l.send(func(batch *pgx.Batch) {
		edit{
			of: ofGroups, ids: []int64{l.group}, quiet: true, set: "after_due = $3", where: "bucket = ANY ($2) AND after_due <> $3", args: []any{buckets, due},
		}.queue(batch)
	})
}

// AfterDue lists the live moves for which after_cutover has yet to succeed.
func (l *Lease) AfterDue() (moves []Move, err error) {
	err = l.use(func(ctx context.Context) error {
		moves, err = readMoves(ctx, l.conn, "WHERE m.group_id = $1 AND m.live AND m.after_due ORDER BY m.id", l.group)
		return err
	})
	return moves, err
}
