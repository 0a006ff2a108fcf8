package fence

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// RecordIntents records, in bucketshift.mark, that cutovers of the buckets may commit on the source's present timeline. A standby that
// has this and is promoted refuses their writers, since it cannot know whether it has missed a commit point.
// It returns a position in the WAL that lies past the intents.
func (c Claim) RecordIntents(ctx context.Context, source *pgxpool.Pool, buckets []string) (at pg.LSN, err error) {
	var f pipeline.Pipeline
	f.Add(`SELECT bucketshift.set_marks($1, $2, $3)`, append(c.args(), pipeline.Texts(buckets))...)
	f.Commit()
	f.Add(`SELECT pg_current_wal_flush_lsn()`).Scan(func(row pipeline.Row) error { return at.Scan(row[0]) })
	err = f.To(ctx, source)
	return at, err
}

// ClearIntents takes back the intents of the buckets that the source still owns beyond doubt, but for those to keep.
func (c Claim) ClearIntents(ctx context.Context, source *pgxpool.Pool, keep []string) error {
	var f pipeline.Pipeline
	f.Add(`SELECT bucketshift.clear_marks($1, $2)`, pipeline.Int(c.Move), pipeline.Texts(keep))
	f.Add(`SELECT bucketshift.claimed($1, $2)`, c.args()...) // second, or two sessions could deadlock on raising their locks
	return f.To(ctx, source)
}

const selectInDoubt = `SELECT EXISTS (SELECT FROM bucketshift.guard g WHERE bucket = ANY ($1::text[]) AND bucketshift.in_doubt(g))`

// InDoubt reports whether any of the buckets has another timeline's intent.
func InDoubt(ctx context.Context, source pg.Querier, buckets []string) (doubt bool, err error) {
	err = source.QueryRow(ctx, selectInDoubt, pgx.QueryExecModeExec, buckets).Scan(&doubt)
	return doubt, err
}

// AskInDoubt is InDoubt for a pipeline.
func AskInDoubt(f *pipeline.Pipeline, buckets []string, doubt *bool) {
	f.Once(selectInDoubt, pipeline.Texts(buckets)).Each(func(row pipeline.Row) { *doubt = row.Bool(0) })
}
