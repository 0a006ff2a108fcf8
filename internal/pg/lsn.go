package pg

import (
	"context"
	"database/sql/driver"
	"fmt"
)

// LSN is a position in the write-ahead log.
type LSN uint64

func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint64(l)>>32, uint64(l)&0xFFFFFFFF) }

// Value implements driver.Valuer.
func (l LSN) Value() (driver.Value, error) { return l.String(), nil }

// Scan implements sql.Scanner.
func (l *LSN) Scan(src any) error {
	var high, low uint64
	if _, err := fmt.Sscanf(fmt.Sprintf("%s", src), "%X/%X", &high, &low); err != nil {
		return fmt.Errorf("reading LSN %v: %w", src, err)
	}
	*l = LSN(high<<32 | low)
	return nil
}

// Inserted returns a position that lies past every commit that a snapshot has seen so far.
func Inserted(ctx context.Context, q Querier) (LSN, error) {
	var lsn LSN
	err := q.QueryRow(ctx, `SELECT pg_current_wal_insert_lsn()`).Scan(&lsn)
	return lsn, err
}

// Flush makes durable every commit that a snapshot has seen so far. With synchronous_commit off, a crash
// can undo a commit that was read, and the stream would then never correct the copy of it.
func Flush(ctx context.Context, q Querier) error {
	_, err := q.Exec(ctx, `
		SELECT set_config('synchronous_commit', 'local', true), pg_logical_emit_message(true, 'bucketshift.flush', '')
		 WHERE pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()`)
	return err
}
