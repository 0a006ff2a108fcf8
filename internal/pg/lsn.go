package pg

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// LSN is a position in the write-ahead log.
type LSN = pglogrepl.LSN

// LSNArg is a position as a parameter.
func LSNArg(lsn LSN) pipeline.Arg { return pipeline.Text(lsn.String()) }

// AskInserted queues a query for a position that lies past every commit that a snapshot has seen so far.
func AskInserted(f *pipeline.Pipeline, lsn *LSN) {
	f.Add(`SELECT pg_current_wal_insert_lsn()`).Scan(func(row pipeline.Row) error { return lsn.Scan(row[0]) })
}

// FlushSQL makes durable, when its transaction ends, every commit that a snapshot has seen so far. With synchronous_commit
// off, a crash can undo a commit that was read, and the stream would then never correct the copy of it. A standby has only such commits.
const FlushSQL = `
	SELECT set_config('synchronous_commit', 'local', true), pg_logical_emit_message(true, 'bucketshift.flush', '')
	 WHERE CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn() END`

// AskVisible queues a check that the statements after it see the committed transactions xids. A commit is
// decoded before it is visible: for microseconds as a rule, and for as long as a synchronous standby stalls.
func AskVisible(f *pipeline.Pipeline, xids []uint32, visible *bool) {
	*visible = true
	if len(xids) == 0 {
		return
	}
	f.Add(`SELECT pg_snapshot_xmax(s)::xid, x::xid FROM pg_current_snapshot() s LEFT JOIN pg_snapshot_xip(s) x ON true`).Each(func(row pipeline.Row) {
		next, running := uint32(row.Int(0)), uint32(row.Int(1))
		// The stream's xids have 32 bits, so they compare on a circle.
		if slices.ContainsFunc(xids, func(xid uint32) bool { return xid-next < 1<<31 || xid == running }) {
			*visible = false
		}
	})
}
