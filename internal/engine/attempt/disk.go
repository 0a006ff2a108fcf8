package attempt

import (
	"context"
	"fmt"
	"sync"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// No SQL function tells how much disk a server has left, so a copy can fill it. The move therefore reserves some space on the target
// before it copies. When a write finds the disk full, it gives that back, which lets the target's own tenants write again and leaves
// room for the cancel. The space is the temporary file of a held cursor: that takes no WAL, and goes with its session.
const (
	minReserve, maxReserve = 256 << 10, 64 << 20
	reserveShare           = 4 // of the bytes to copy
	reserveRow             = 8000
)

// ReserveDisk does so for a copy of so many bytes.
func (s *Shard) ReserveDisk(ctx context.Context, bytes int64) error {
	size := min(bytes/reserveShare, maxReserve)
	if size < minReserve || s.reserved {
		return nil
	}
	s.reserved = true
	_, err := s.Bulk.Exec(ctx, fmt.Sprintf(`
		SET LOCAL work_mem = '64kB';
		DECLARE bucketshift_reserve CURSOR WITH HOLD FOR SELECT repeat(' ', %d) FROM generate_series(1, %d)`, reserveRow, size/reserveRow))
	if pg.Code(err) == pg.LimitExceeded { // temp_file_limit
		return nil
	}
	return err
}

// ReleaseDisk is for the end of an attempt, when its connections are idle.
func (s *Shard) ReleaseDisk() {
	if !s.reserved {
		return
	}
	s.reserved = false
	ctx, cancel := context.WithTimeout(context.Background(), AskTimeout)
	defer cancel()
	var closing sync.WaitGroup
	for _, conn := range s.Bulk.AcquireAllIdle(ctx) {
		closing.Go(func() {
			_, _ = conn.Exec(ctx, "CLOSE ALL") // a connection that fails is closed, and its cursor with it
			conn.Release()
		})
	}
	closing.Wait()
}
