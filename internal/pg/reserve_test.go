package pg_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestBookingsCountBeforeTheirConnectionsOpen(t *testing.T) {
	db := pgtest.NewDB(t)
	cfg, err := config.Parse("test", fmt.Appendf(nil, "bucket_column = 'b'\n[shards]\ns0 = %q", db.URL))
	if err != nil {
		t.Fatal(err)
	}
	server, ctx := cfg.Shards[0], t.Context()
	var processes [2]*pgxpool.Pool
	var room pg.Connections
	for i := range processes {
		if processes[i], err = pg.Pool(server, pg.Use{}, 1); err == nil {
			defer processes[i].Close()
			err = processes[i].QueryRow(ctx, pg.ConnectionsSQL).Scan(&room.Limit, &room.Free)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	most := room.Spare() * 2 / 3
	release, err := pg.Book(ctx, "s0", processes[0], most)
	if err != nil {
		t.Fatal(err)
	}
	if also, err := pg.Book(ctx, "s0", processes[1], most); !pg.Transient(err) {
		t.Errorf("booking %d of %d spare connections twice gives: %v", most, room.Spare(), err)
		if err == nil {
			also()
		}
	}
	release()

	// A pool that grows keeps each booking only until its connection is open.
	var spares pg.Spares
	pool, err := spares.Take(server, pg.Use{}, 2)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	bookings := 0
	pool.GrowBy(func(ctx context.Context) (func(), error) {
		bookings++
		return pg.Book(ctx, "s0", processes[1], most)
	})
	for range 2 {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Release()
	}
	if bookings != 2 {
		t.Errorf("two connections have made %d bookings", bookings)
	}
	db.Await("the bookings to end", "SELECT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')")
}
