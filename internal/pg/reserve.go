package pg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Connections is a server's limit on connections, and how many are free.
type Connections struct {
	Limit int // max_connections
	Free  int // for a role without special rights
}

// Reserve is how many of the free ones a move leaves to the application.
func (c Connections) Reserve() int { return max(3, c.Limit/20) }

// Spare is how many more a move may open.
func (c Connections) Spare() int { return c.Free - c.Reserve() }

// ConnectionsSQL reads a Connections. Without pg_read_all_stats, the workers of other roles count as clients.
const ConnectionsSQL = `
	SELECT current_setting('max_connections')::int, least(
	         current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
	           - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*),
	         (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
	           - count(*) FILTER (WHERE datname = current_database()))
	  FROM pg_stat_activity WHERE datid IS NOT NULL AND coalesce(backend_type, 'client backend') = 'client backend'`

func scanConnections(row pipeline.Row) Connections {
	return Connections{int(row.Int(0)), int(row.Int(1))}
}

// AskConnections queues the count.
func AskConnections(f *pipeline.Pipeline, c *Connections) {
	f.Add(ConnectionsSQL).Each(func(row pipeline.Row) { *c = scanConnections(row) })
}

// Roomy reports whether more than half of the limit is spare. A single connection then needs no booking.
func (c Connections) Roomy() bool { return c.Spare() > c.Limit/2 }

// checkReserve fails if the connections that were counted have cut into the reserve.
func (c Connections) checkReserve() error {
	if c.Spare() >= 0 {
		return nil
	}
	return TransientError(fmt.Sprintf("its last %d connections under max_connections are left to the application", c.Reserve()))
}

const (
	// bookingLock is the first key of a booking's advisory lock. The second is how many connections it is for.
	bookingLock = 0x62736362
	// Two bookings that are made together may both be refused where either would fit, so each is tried again for this long.
	bookingPatience = time.Second
)

// Book reserves n connections before they are opened, by asking on one of a pool that is open already. It fails if they would cut
// into the reserve. Call release once they are open, or have failed; the pool's connection is busy until then.
//
// A booking is a shared advisory lock, which waits for nobody, and which other processes and databases see in pg_locks. Each process
// takes its lock, counts the locks, and only then counts the connections. So of two that book at once, at least one sees the other.
func Book(ctx context.Context, server string, via *pgxpool.Pool, n int) (release func(), err error) {
	full := func(err error) bool { return errors.As(err, new(TransientError)) }
	err = retry.While(ctx, bookingPatience, full, func() (err error) {
		release, err = bookOnce(ctx, via, n)
		return err
	})
	if full(err) {
		return nil, fmt.Errorf("cannot connect to %s: %w", server, err)
	}
	return release, err
}

func bookOnce(ctx context.Context, via *pgxpool.Pool, n int) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := via.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	unlock := func() {
		defer conn.Release()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
		defer cancel()
		if _, err := conn.Exec(ctx, fmt.Sprintf("SELECT pg_advisory_unlock_shared(%d, %d)", bookingLock, n)); err != nil {
			Close(conn.Conn()) // which releases the lock too
		}
	}
	var p pipeline.Pipeline
	var booked int
	var room Connections
	p.Once(`SELECT pg_advisory_lock_shared($1::int, $2::int)`, pipeline.Int(bookingLock), pipeline.Int(int64(n)))
	p.Once(`SELECT sum(objid::bigint) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = $1`, pipeline.Int(bookingLock)).
		Each(func(row pipeline.Row) { booked = int(row.Int(0)) })
	AskConnections(&p, &room)
	if err = p.Send(ctx, conn.Conn().PgConn()); err == nil {
		room.Free -= booked
		err = room.checkReserve()
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return func() { go unlock() }, nil // the new connections need not wait for that round trip
}
