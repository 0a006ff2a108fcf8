package standby

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Estimate runs one read whose answer nothing depends on for its safety. It changes no row, and says why if the standby was of no use.
func Estimate(ctx context.Context, server config.Server, primary *pgxpool.Pool, work Work) (fallback string, err error) {
	r := New(Config{Server: server, Primary: primary, Watermark: byPosition(primary), Report: func(why string) { fallback = why }})
	defer r.Close()
	err = r.Read(ctx, work)
	return fallback, err
}

// byPosition makes watermarks without changing a row. It tells the shard from any other, but not from a clone of it.
func byPosition(primary *pgxpool.Pool) WatermarkFunc {
	return func(ctx context.Context) (watermark Watermark, err error) {
		var f pipeline.Pipeline
		// A standby is sent whole records only, and the flushed part may end within one.
		f.Once(pg.FlushSQL)
		f.Once(`SELECT pg_current_wal_flush_lsn(), name, cluster FROM bucketshift.shard`).Each(func(row pipeline.Row) {
			watermark = Watermark(fmt.Sprintf("pg_last_wal_replay_lsn() >= %s AND EXISTS (SELECT FROM bucketshift.shard WHERE name = %s AND cluster = %s)",
				pg.Literal(string(row[0])), pg.Literal(string(row[1])), pg.Literal(string(row[2]))))
		})
		err = f.To(ctx, primary)
		return watermark, err
	}
}
