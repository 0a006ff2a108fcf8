package client

import (
	"math/rand/v2"

	"github.com/jackc/pgx/v5"
)

// shortcuts pass the guard without calling PL/pgSQL. The first is for a bucket at rest, and the second for a moving bucket.
// Either is right for any bucket, since it calls enter if its view does not admit the writer. Only then does it return a row.
// sql/shortcuts.sql says why they must be bound, and never sent with literals.
var shortcuts = [...]string{shortcut("guard_at_rest"), shortcut("guard_moving")}

// The first cast gives the parameter its type. The application's search_path may have other operators.
func shortcut(view string) string {
	return `SELECT bucketshift.enter($1::bucketshift.locked_bucket, $2::bigint) WHERE NOT EXISTS (SELECT FROM bucketshift.` + view +
		` WHERE bucket OPERATOR(pg_catalog.=) $1 AND epoch OPERATOR(pg_catalog.=) $2 AND bucketshift.note_entered($1))`
}

// Once both shortcuts have had to call enter, about this many of the bucket's transactions call it directly.
// Then the first shortcut is tried again.
const shortcutRest = 100

const lacksShortcutsKey = "bucketshift.lacksShortcuts"

// takesShortcut reports whether the route's shortcut is worth trying.
func (c *call) takesShortcut(conn *pgx.Conn) bool {
	hint, level := &c.search.Next, c.options.IsoLevel
	if !c.writes || hint.Epoch == 0 || level != "" && level != pgx.ReadCommitted || !c.client.routes.Space().KeyIsName() ||
		conn.PgConn().CustomData()[lacksShortcutsKey] != nil {
		return false
	}
	if int(hint.Shortcut) == len(shortcuts) && rand.N(shortcutRest) == 0 {
		hint.Shortcut = 0
	}
	return int(hint.Shortcut) < len(shortcuts)
}

// lacksShortcuts reports whether the shard's schema is of an earlier release, or the role may not run a function of theirs.
// A statement that was prepared before an uninstall fails with an internal error, since its parameter's type is gone.
func lacksShortcuts(err error) bool {
	const undefinedTable, undefinedObject, insufficientPrivilege, internalError = "42P01", "42704", "42501", "XX000"
	return hasCode(err, undefinedTable, undefinedObject, insufficientPrivilege, internalError)
}
